//! PostgreSQL's types as the engine's. The numbers are the fixed ones of `pg_type`.

use datafusion::arrow::datatypes::{DataType, IntervalUnit, TimeUnit};

use crate::database::retype::GUESSED_DECIMAL;
use crate::database::sql::Form;

const NUMERIC: u32 = 1700;

/// Each array type that is read as a list, and its element.
const ARRAYS: [(u32, u32); 16] = [
    (1000, 16),
    (1005, 21),
    (1007, 23),
    (1016, 20),
    (1021, 700),
    (1022, 701),
    (1231, NUMERIC),
    (1009, 25),
    (1015, 1043),
    (1182, 1082),
    (1183, 1083),
    (1115, 1114),
    (1185, 1184),
    (1187, 1186),
    (2951, 2950),
    (3807, 3802),
];

/// `collated` is the form of `text` in the column's collation. A domain comes as its base type.
pub fn map(oid: u32, modifier: i32, collated: Form) -> (DataType, Form) {
    use DataType::*;
    match oid {
        16 => (Boolean, Form::Plain),
        21 => (Int16, Form::Plain),
        23 => (Int32, Form::Plain),
        20 => (Int64, Form::Plain),
        26 => (UInt32, Form::Opaque),
        700 => (Float32, Form::Plain),
        701 => (Float64, Form::Plain),
        NUMERIC => numeric(modifier),
        25 | 1043 => (Utf8View, collated),
        1042 => match collated {
            Form::Collated(collation) => (Utf8View, Form::Padded(collation)),
            Form::Plain => (Utf8View, Form::Padded("default".into())),
            _ => (Utf8View, Form::Printed),
        },
        2950 => (Utf8View, Form::Uuid),
        17 => (Binary, Form::Opaque),
        1082 => (Date32, Form::Plain),
        1083 => (Time64(TimeUnit::Microsecond), Form::Opaque),
        1114 => (Timestamp(TimeUnit::Microsecond, None), Form::Plain),
        1184 => (Timestamp(TimeUnit::Microsecond, Some("UTC".into())), Form::Plain),
        1186 => (Interval(IntervalUnit::MonthDayNano), Form::Opaque),
        _ => match ARRAYS.iter().find(|(array, _)| *array == oid) {
            Some((_, element)) => (DataType::new_list(map(*element, modifier, collated).0, true), Form::Opaque),
            None => (Utf8View, Form::Printed),
        },
    }
}

pub fn is_guessed(oid: u32, modifier: i32) -> bool {
    oid == NUMERIC && modifier < 4
}

/// The modifier is 4 more than the precision in the upper half and the scale, which may be negative, in 11 bits.
fn numeric(modifier: i32) -> (DataType, Form) {
    if modifier < 4 {
        return (GUESSED_DECIMAL, Form::Plain);
    }
    let (precision, scale) = ((modifier - 4) >> 16, (((modifier - 4) & 0x7ff) ^ 1024) - 1024);
    match ((precision - scale.min(0)).max(scale), scale.max(0)) {
        (digits @ ..=38, scale) => (DataType::Decimal128(digits as u8, scale as i8), Form::Plain),
        (digits @ ..=76, scale) => (DataType::Decimal256(digits as u8, scale as i8), Form::Opaque),
        _ => (DataType::Utf8View, Form::Printed),
    }
}
