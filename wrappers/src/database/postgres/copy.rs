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
