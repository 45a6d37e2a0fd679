//! Rows in the text format of COPY, which takes about half the bytes of the binary one for the usual numbers and dates.

use bytes::{Buf, BytesMut};
use postgres_protocol::message::backend::COPY_DATA_TAG;
use tukwila_monitor::Fault;

use super::wire::garbled;
use crate::database::decode::Decoder;

/// Decodes the whole rows at the front of `input`, each a message, until the decoder is full.
pub fn decode_rows(input: &mut BytesMut, decoder: &mut Decoder) -> Result<(), Fault> {
    let mut rest = &input[..];
    while let [COPY_DATA_TAG, a, b, c, d, body @ ..] = rest
        && let Some((row, after)) =
            body.split_at_checked((u32::from_be_bytes([*a, *b, *c, *d]) as usize).wrapping_sub(4))
        && !decoder.is_full()
    {
        decode_row(row, decoder).ok_or_else(|| garbled("a row has the wrong shape"))?;
        rest = after;
    }
    input.advance(input.len() - rest.len());
    Ok(())
}

fn decode_row(mut row: &[u8], decoder: &mut Decoder) -> Option<()> {
    let has_escapes = memchr::memchr(b'\\', row).is_some();
    for column in 0..decoder.width() {
        let end = if column + 1 == decoder.width() { row.len().checked_sub(1)? } else { next_tab(row)? };
        match &row[..end] {
            text if !has_escapes => decoder.text(column, text),
            br"\N" => decoder.null(column),
            [b'\\', b'\\', b'x', digits @ ..] if decoder.is_binary(column) => {
                decoder.text(column, &hex::decode(digits).ok()?)
            }
            text if text.contains(&b'\\') => decoder.text(column, &unescape(text)),
            text => decoder.text(column, text),
        }
        row = &row[end + 1..];
    }
    decoder.end_row();
    Some(())
}

/// Most values are too short for a vector search to pay.
#[inline]
fn next_tab(row: &[u8]) -> Option<usize> {
    let (near, far) = row.split_at(row.len().min(12));
    near.iter().position(|byte| *byte == b'\t').or_else(|| Some(near.len() + memchr::memchr(b'\t', far)?))
}

fn unescape(text: &[u8]) -> Vec<u8> {
    let mut bytes = text.iter().copied();
    let next = || match bytes.next()? {
        b'\\' => bytes.next().map(|escaped| match escaped {
            b'b' => 8,
            b't' => b'\t',
            b'n' => b'\n',
            b'v' => 11,
            b'f' => 12,
            b'r' => b'\r',
            other => other,
        }),
        byte => Some(byte),
    };
    std::iter::from_fn(next).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::datatypes::{DataType, Field, IntervalUnit, Schema, TimeUnit};
    use datafusion::arrow::util::display::array_value_to_string;

    use super::*;

    /// The other databases' values go through the same decoder. Each is refused, or is one that its type can hold.
    #[test]
    fn fuzz_database_values() {
        use DataType::*;
        let samples = [
            "-9223372036854775808\n",
            "-1234567890123456789012.5000\n",
            "127\n",
            "1.5e-7\n",
            "t\n",
            "2024-02-29\n",
            "2024-02-29 23:59:59.123456+05:30\n",
            "23:59:59.5\n",
            "P1Y-2M3DT4H5M-6.5S\n",
            "{1,NULL,\"2\",\"a \\\\\"b\"}\n",
            "\\\\x00ff\n",
        ];
        let words =
            ["9", "0", "-", "+", ".", ":", "e", "\\", "\\N", "\t", "{", "}", ",", "\"", "é", "99999999999999999999"];
        let list = |of| List(Arc::new(Field::new_list_field(of, true)));
        let numbers = [Int8, Int64, UInt64, Float32, Float64, Decimal128(5, 2), Decimal128(38, 10), Decimal256(76, 20)];
        let times = [Date32, Timestamp(TimeUnit::Microsecond, None), Time64(TimeUnit::Microsecond)];
        let others = [Interval(IntervalUnit::MonthDayNano), Boolean, Utf8View, Binary, list(Int32), list(Utf8View)];
        let types = [&numbers[..], &times, &others].concat();
        for row in tukwila_mutate::inputs(1000, &samples, &words) {
            for data_type in &types {
                let mut decoder =
                    Decoder::new(Arc::new(Schema::new(vec![Field::new("c", data_type.clone(), true)])), "t", 1);
                let Some(Ok(batch)) = decode_row(&row, &mut decoder).map(|()| decoder.finish()) else { continue };
                batch.column(0).to_data().validate_full().unwrap();
                if let (Int8 | Int64 | UInt64 | Decimal128(..) | Decimal256(..), Ok(sent)) =
                    (data_type, row.text().trim_end().parse::<f64>())
                    && row.ends_with(b"\n")
                {
                    let read: f64 = array_value_to_string(batch.column(0), 0).unwrap().parse().unwrap();
                    assert_eq!(read, sent, "{data_type}");
                }
            }
        }
    }
}
