//! Dates and times as people write them.

use chrono::format::{Parsed, StrftimeItems, parse_and_remainder};
use chrono::{Datelike, NaiveDate, Timelike};

/// A date, maybe with a time of day and an offset from UTC.
pub struct Moment {
    /// Since 1970.
    pub days: i32,
    /// Since midnight.
    pub nanoseconds: Option<i64>,
    /// Seconds east of UTC.
    pub offset: Option<i32>,
}

const SECOND: i64 = 1_000_000_000;

impl Moment {
    /// Reads a date in `format`, or else as ISO 8601 has it, and the time that may follow.
    #[inline(always)]
    pub fn read(text: &str, format: Option<&str>) -> Option<Self> {
        let (date, rest) = match format {
            // Setting up the parser costs more than all else in inferring a column of short words or numbers.
            Some(_) if text.len() < 6 => return None,
            Some(format) => Self::formatted(text, format)?,
            None => (Self { days: iso_days(text)?, nanoseconds: None, offset: None }, text.get(10..)?),
        };
        if rest.is_empty() { Some(date) } else { date.at(rest) }
    }

    pub fn nanoseconds_since_1970(&self) -> i128 {
        let seconds = i64::from(self.days) * 86_400 - i64::from(self.offset.unwrap_or(0));
        i128::from(seconds) * i128::from(SECOND) + i128::from(self.nanoseconds.unwrap_or(0))
    }

    fn formatted<'a>(text: &'a str, format: &str) -> Option<(Self, &'a str)> {
        let mut parsed = Parsed::new();
        let rest = parse_and_remainder(&mut parsed, text, StrftimeItems::new(format)).ok()?;
        // `%Y` takes a single digit too, which would make a date of version 1.2.3.
        let date = parsed.to_naive_date().ok().filter(|date| date.year() >= 1000)?;
        let time = parsed.to_naive_time().ok();
        let nanoseconds =
            time.map(|time| i64::from(time.num_seconds_from_midnight()) * SECOND + i64::from(time.nanosecond()));
        Some((Self { days: date.to_epoch_days(), nanoseconds, offset: parsed.offset() }, rest))
    }

    /// Adds a time such as `T08:30:00.25+02:00` or ` 8:30 PM`.
    fn at(self, text: &str) -> Option<Self> {
        let (mut hour, rest) = digits(text.strip_prefix(", ").or(text.strip_prefix(['T', ' ']))?, 1..=2)?;
        let (minute, rest) = digits(rest.strip_prefix(':')?, 2..=2)?;
        let (second, rest) = rest.strip_prefix(':').map_or(Some((0, rest)), |rest| digits(rest, 2..=2))?;
        let (fraction, after) = rest.strip_prefix(['.', ',']).map_or(Some((0, rest)), |rest| digits(rest, 1..=9))?;
        let fraction = fraction * 10i64.pow(9 - (rest.len() - after.len()).saturating_sub(1) as u32);
        let mut zone = after.trim_start();
        if let Some((half @ ("AM" | "am" | "PM" | "pm"), rest)) = zone.split_at_checked(2) {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + if half.starts_with(['P', 'p']) { 12 } else { 0 })?;
            zone = rest.trim_start();
        }
        let offset = match zone {
            "" => None,
            "Z" | "UTC" | "GMT" => Some(0),
            _ => Some(offset(zone)?),
        };
        let nanoseconds = Some(((hour * 60 + minute) * 60 + second) * SECOND + fraction);
        (hour < 24 && minute < 60 && second < 60 && self.nanoseconds.is_none()).then_some(Self {
            nanoseconds,
            offset,
            ..self
        })
    }
}

#[inline(always)]
fn iso_days(text: &str) -> Option<i32> {
    let [y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = *text.as_bytes().first_chunk()? else { return None };
    let digits = [y1, y2, y3, y4, m1, m2, d1, d2].map(|digit| u32::from(digit.wrapping_sub(b'0')));
    let [y1, y2, y3, y4, m1, m2, d1, d2] = digits;
    let (year, month, day) = (y1 * 1000 + y2 * 100 + y3 * 10 + y4, m1 * 10 + m2, d1 * 10 + d2);
    if !(digits.iter().all(|digit| *digit < 10) && (1..=12).contains(&month) && day > 0) {
        return None;
    } else if day > [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month as usize - 1] {
        return Some(NaiveDate::from_ymd_opt(year as i32, month, day)?.to_epoch_days());
    }
    // Counted from March of the year -400, so that leap days come last. Going through chrono takes twice as long.
    let (year, month) = (year + 400 - u32::from(month < 3), (month + 9) % 12);
    Some((year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day) as i32 - 865_566)
}

/// `+02`, `+0200` or `+02:00`.
fn offset(text: &str) -> Option<i32> {
    let (hours, rest) = digits(text.strip_prefix(['+', '-'])?, 2..=2)?;
    let (minutes, rest) = if rest.is_empty() { (0, rest) } else { digits(rest.trim_start_matches(':'), 2..=2)? };
    let seconds = (hours * 3600 + minutes * 60) as i32;
    (rest.is_empty() && hours < 24 && minutes < 60).then_some(if text.starts_with('-') { -seconds } else { seconds })
}

/// The number that `text` starts with, and what follows it.
fn digits(text: &str, count: std::ops::RangeInclusive<usize>) -> Option<(i64, &str)> {
    let digits = text.bytes().take(*count.end()).take_while(u8::is_ascii_digit);
    let (len, value) = digits.fold((0, 0), |(len, value), digit| (len + 1, value * 10 + i64::from(digit - b'0')));
    count.contains(&len).then(|| (value, &text[len..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn iso_dates_agree_with_chrono() {
        for (year, month, day) in itertools::iproduct!([0, 1900, 1970, 2000, 2023, 2024, 9999], 0..=13, 0..=32) {
            let expected = NaiveDate::from_ymd_opt(year, month, day).map(|date| date.to_epoch_days());
            assert_eq!(iso_days(&format!("{year:04}-{month:02}-{day:02}")), expected);
        }
    }
}
