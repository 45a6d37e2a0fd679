//! The delimiter and the quote of a file.

use csv_nose::{Quote, SampleSize, Sniffer};
use itertools::Itertools;

use super::grid::Grid;
use crate::text::Options;

#[derive(Debug, Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    /// A space follows each delimiter, and is no part of the field.
    pub padded: bool,
}

/// The sniffer also offers the space and the slash, which would split a single column of names or dates.
const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
const SNIFFED_RECORDS: usize = 100;

impl Dialect {
    /// What `options` say, or else what `text` shows.
    pub fn of(text: &str, options: &Options) -> Result<Self, String> {
        let quote = match options.quote.as_deref().map(str::as_bytes) {
            None => Some(b'"'),
            Some([]) => None,
            Some([quote @ b'!'..=b'~']) => Some(*quote),
            Some(_) => return Err("`quote` must be one ASCII character, or empty".into()),
        };
        let delimiter = match options.delimiter {
            None => Self { delimiter: b',', quote, padded: false }.sniff(text),
            Some(delimiter @ ('\x01'..='\t' | '\x0e'..='~')) if Some(delimiter as u8) != quote => delimiter as u8,
            Some(_) => return Err("`delimiter` must be an ASCII character other than the quote or a line break".into()),
        };
        let padded = Self { delimiter, quote, padded: true };
        Ok(Self { padded: padded.is_padded(text), ..padded })
    }

    fn is_padded(self, text: &str) -> bool {
        let grid = Grid::new(text, self, false);
        let later_fields =
            grid.records(0).flat_map(|record| (1..record.width).map(move |field| record.first as usize + field));
        let is_bare = |raw: &&str| raw.bytes().next().is_some_and(|first| Some(first) != self.quote);
        let mut filled = later_fields.map(|field| grid.raw(field)).filter(is_bare);
        self.delimiter != b' '
            && filled.next().is_some_and(|raw| raw.starts_with(' '))
            && filled.all(|raw| raw.starts_with(' '))
    }

    fn sniff(self, text: &str) -> u8 {
        let text = &text[..text.rfind(['\n', '\r']).map_or(text.len(), |end| end + 1)];
        if self.is_evident(text) {
            return self.delimiter;
        }
        let mut sniffer = Sniffer::new();
        sniffer.sample_size(SampleSize::Records(SNIFFED_RECORDS)).quote(self.quote.map_or(Quote::None, Quote::Some));
        let sniffed = sniffer.sniff_bytes(text.as_bytes()).map(|metadata| metadata.dialect.delimiter);
        let sniffed = sniffed.ok().filter(|delimiter| DELIMITERS.contains(&char::from(*delimiter)));
        // Under a title, the sniffer takes decimal commas for delimiters, though the header has none.
        match sniffed.unwrap_or(self.delimiter) {
            b',' => {
                let even_rows = |delimiter: &u8| Self { delimiter: *delimiter, ..self }.even_rows(text);
                (*b"|\t;,").into_iter().max_by_key(even_rows).unwrap_or(b',')
            }
            other => other,
        }
    }

    /// How many records in a row end the sample with the same several fields, if they are most of it.
    fn even_rows(self, text: &str) -> usize {
        let grid = Grid::new(text, self, true);
        let widths = grid.records(0).take(SNIFFED_RECORDS).map(|record| record.width).collect_vec();
        let rows = widths.iter().rev().take_while(|width| **width > 1 && Some(*width) == widths.last()).count();
        if 2 * rows > widths.len() { rows } else { 0 }
    }

    /// Whether no other delimiter is in question. That spares the sniffer, whose start-up takes milliseconds.
    fn is_evident(self, text: &str) -> bool {
        let has_rival = |text: &str| memchr::memchr3(b';', b'\t', b'|', text.as_bytes()).is_some();
        let grid = Grid::new(text, self, true);
        let uniform = grid.records(0).map(|record| record.width).all_equal_value().is_ok_and(|width| width > 1);
        !has_rival(text)
            || (uniform && grid.records(0).next().is_some_and(|first| !has_rival(&text[..grid.end(first)])))
    }
}
