//! Arrow's types as PostgreSQL's.

use datafusion::arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use postgres_types::Kind;
use postgres_types::Type;

/// Each type that is sent, its arrays, and its name in SQL.
const TYPES: [(Type, Type, &str); 16] = [
    (Type::BOOL, Type::BOOL_ARRAY, "boolean"),
    (Type::INT2, Type::INT2_ARRAY, "smallint"),
    (Type::INT4, Type::INT4_ARRAY, "integer"),
    (Type::INT8, Type::INT8_ARRAY, "bigint"),
    (Type::FLOAT4, Type::FLOAT4_ARRAY, "real"),
    (Type::FLOAT8, Type::FLOAT8_ARRAY, "double precision"),
    (Type::NUMERIC, Type::NUMERIC_ARRAY, "numeric"),
    (Type::TEXT, Type::TEXT_ARRAY, "text"),
    (Type::VARCHAR, Type::VARCHAR_ARRAY, "character varying"),
    (Type::BYTEA, Type::BYTEA_ARRAY, "bytea"),
    (Type::DATE, Type::DATE_ARRAY, "date"),
    (Type::TIME, Type::TIME_ARRAY, "time without time zone"),
    (Type::TIMESTAMP, Type::TIMESTAMP_ARRAY, "timestamp without time zone"),
    (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY, "timestamp with time zone"),
    (Type::INTERVAL, Type::INTERVAL_ARRAY, "interval"),
    (Type::JSONB, Type::JSONB_ARRAY, "jsonb"),
];

/// PostgreSQL counts from the year 2000.
pub const EPOCH_DAYS: i32 = 10_957;
pub const EPOCH_MICROSECONDS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

/// The type that can hold all values of `of`. Structs, maps and lists of lists are JSON.
pub fn postgres(of: &DataType) -> Type {
    use DataType::*;
    match of {
        Boolean => Type::BOOL,
        Int8 | UInt8 | Int16 => Type::INT2,
        UInt16 | Int32 => Type::INT4,
        UInt32 | Int64 => Type::INT8,
        Float16 | Float32 => Type::FLOAT4,
        Float64 => Type::FLOAT8,
        UInt64 | Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => Type::NUMERIC,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Type::BYTEA,
        Date32 | Date64 => Type::DATE,
        Time32(_) | Time64(_) => Type::TIME,
        Timestamp(_, None) => Type::TIMESTAMP,
        Timestamp(_, Some(_)) => Type::TIMESTAMPTZ,
        Interval(_) | Duration(_) => Type::INTERVAL,
        Dictionary(_, value) => postgres(value),
        List(item) | LargeList(item) | FixedSizeList(item, _) if !item.data_type().is_nested() => {
            let item = postgres(item.data_type());
            TYPES.into_iter().find(|(own, ..)| *own == item).map_or(Type::JSONB, |(_, array, _)| array)
        }
        List(_) | LargeList(_) | FixedSizeList(..) | Struct(_) | Map(..) => Type::JSONB,
        _ => Type::TEXT,
    }
}

/// The other way. `zone` is the session's.
pub fn arrow(of: &Type, zone: &str) -> DataType {
    match *of {
        Type::BOOL => DataType::Boolean,
        Type::INT2 => DataType::Int16,
        Type::INT4 => DataType::Int32,
        Type::INT8 | Type::OID => DataType::Int64,
        Type::FLOAT4 => DataType::Float32,
        Type::FLOAT8 => DataType::Float64,
        Type::NUMERIC => DataType::Decimal128(38, 10),
        Type::BYTEA => DataType::Binary,
        Type::DATE => DataType::Date32,
        Type::TIME => DataType::Time64(TimeUnit::Microsecond),
        Type::TIMESTAMP => DataType::Timestamp(TimeUnit::Microsecond, None),
        Type::TIMESTAMPTZ => DataType::Timestamp(TimeUnit::Microsecond, Some(zone.into())),
        Type::INTERVAL => DataType::Interval(IntervalUnit::MonthDayNano),
        _ => element(of).map_or(DataType::Utf8, |item| DataType::new_list(arrow(item, zone), true)),
    }
}

pub fn element(of: &Type) -> Option<&Type> {
    if let Kind::Array(item) = of.kind() { Some(item) } else { None }
}

/// The bytes of each value, or -1 if they vary.
pub fn length(of: &Type) -> i16 {
    match *of {
        Type::BOOL => 1,
        Type::INT2 => 2,
        Type::INT4 | Type::FLOAT4 | Type::DATE => 4,
        Type::INT8 | Type::FLOAT8 | Type::TIME | Type::TIMESTAMP | Type::TIMESTAMPTZ => 8,
        Type::INTERVAL => 16,
        _ => -1,
    }
}

/// A decimal's precision and scale, packed as PostgreSQL does it.
pub fn modifier(of: &DataType) -> i32 {
    match *of {
        DataType::Decimal128(precision, scale @ 0..) | DataType::Decimal256(precision, scale @ 0..) => {
            (i32::from(precision) << 16 | i32::from(scale)) + 4
        }
        _ => -1,
    }
}

/// As `format_type` gives it.
pub fn name(of: &Type, modifier: i32) -> String {
    match element(of) {
        Some(item) => name(item, modifier) + "[]",
        None if *of == Type::NUMERIC && modifier >= 4 => {
            format!("numeric({},{})", (modifier - 4) >> 16, (modifier - 4) & 0xffff)
        }
        None => TYPES.iter().find(|(own, ..)| own == of).map_or(of.name(), |(.., name)| name).into(),
    }
}

pub fn named(name: &str) -> Option<Type> {
    // All built-in types are below this.
    const OIDS: u32 = 6200;
    let name = name.to_lowercase();
    let name = match name.trim_start_matches("pg_catalog.") {
        "int" => "int4",
        "decimal" => "numeric",
        "float" => "float8",
        other => other,
    };
    (0..OIDS).filter_map(Type::from_oid).find(|of| of.name() == name || self::name(of, -1) == name)
}
