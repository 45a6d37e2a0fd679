//! Numbers as people write them. One that would not survive as a number, such as `0042`, is refused.

/// How the numbers of one column are written.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Numerals {
    /// A point or a comma.
    pub mark: u8,
    /// Thousands may be set apart.
    pub grouped: bool,
    /// The user asked for numbers, so leading zeros may go, and so may digits beyond a double's.
    pub declared: bool,
}

/// Every number of this many digits survives as a double.
const DOUBLE_DIGITS: usize = 15;
const POWERS_OF_TEN: [f64; DOUBLE_DIGITS + 1] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];

impl Numerals {
    pub const PLAIN: Self = Self { mark: b'.', grouped: false, declared: false };

    #[inline(always)]
    pub fn integer(self, text: &str) -> Option<i64> {
        match Short::read(text, self.mark) {
            Some(Short { negative, digits, scale: 0 }) => Some(if negative { -digits } else { digits }),
            _ => self.long_integer(text),
        }
    }

    fn long_integer(self, text: &str) -> Option<i64> {
        if self.declared { self.decimal(text, 0)?.try_into().ok() } else { self.plain(text)?.parse().ok() }
    }

    #[inline(always)]
    pub fn double(self, text: &str) -> Option<f64> {
        let Some(Short { negative, digits, scale }) = Short::read(text, self.mark) else {
            return self.long_double(text);
        };
        // Both operands are exact, so the quotient is the nearest double.
        let size = digits as f64 / POWERS_OF_TEN[scale];
        Some(if negative { -size } else { size })
    }

    fn long_double(self, text: &str) -> Option<f64> {
        let Some(plain) = self.plain(text) else {
            let word = text.trim_start_matches(['-', '+']);
            return word.bytes().all(|byte| byte.is_ascii_alphabetic()).then(|| text.parse().ok())?;
        };
        let value: f64 = plain.parse().ok()?;
        let scale = plain.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        let digits = plain.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
        let survives = match plain.split_once(['e', 'E']) {
            Some((mantissa, _)) => value != 0.0 || mantissa.trim_matches(['-', '0', '.']).is_empty(),
            None => digits <= DOUBLE_DIGITS || (scale < 400 && format!("{value:.scale$}") == plain),
        };
        (value.is_finite() && (survives || self.declared)).then_some(value)
    }

    /// In units of the `scale`th decimal place.
    pub fn decimal(self, text: &str, scale: usize) -> Option<i128> {
        let plain = self.plain(text)?;
        let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
        let fraction = fraction.trim_end_matches('0');
        (fraction.len() <= scale).then(|| format!("{whole}{fraction:0<scale$}").parse().ok())?
    }

    /// The decimal places of a number.
    pub fn scale(self, text: &str) -> usize {
        text.trim().rsplit_once(char::from(self.mark)).map_or(0, |(_, fraction)| fraction.len())
    }

    /// The number as Rust writes it.
    fn plain(self, text: &str) -> Option<String> {
        let amount = self.declared.then(|| amount(text)).flatten();
        let text = amount.as_deref().unwrap_or(text);
        let unsigned = text.strip_prefix(['-', '−', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
        let (whole, fraction) = mantissa.split_once(char::from(self.mark)).unwrap_or((mantissa, ""));
        let digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
        let other_mark = if self.mark == b'.' { ',' } else { '.' };
        let mut groups = whole.split([other_mark, ' ', '\'', '’', '\u{a0}', '\u{202f}']);
        let first = groups.next()?;
        let may_group = self.grouped && (1..=3).contains(&first.len()) && !first.starts_with('0');
        let well_formed = digits(first)
            && groups.all(|group| may_group && group.len() == 3 && digits(group))
            && digits(fraction)
            && !(first.is_empty() && fraction.is_empty());
        // Postal codes and telephone numbers.
        let is_code = (first.len() > 1 && first.starts_with('0'))
            || (fraction.is_empty() && (text.starts_with('+') || whole.contains(' ')));
        if !well_formed || (is_code && !self.declared) {
            return None;
        }
        let mut plain = String::with_capacity(text.len() + 1);
        plain.extend(text.starts_with(['-', '−']).then_some('-'));
        plain.extend(first.is_empty().then_some('0'));
        plain.extend(whole.chars().filter(char::is_ascii_digit));
        plain.extend((!fraction.is_empty()).then_some('.'));
        Some(plain + fraction + exponent)
    }
}

/// An amount as accounts write it, with a currency's sign or with brackets or a final minus, as a number.
pub fn amount(text: &str) -> Option<String> {
    let bracketed = text.strip_prefix('(').and_then(|text| text.strip_suffix(')'));
    let negative = bracketed.or(text.strip_suffix('-')).or(text.strip_prefix('-'));
    let digits = negative.unwrap_or(text).trim_matches(['$', '€', '£', '¥', '₹', ' ', '\u{a0}']);
    let number = format!("{}{digits}", if negative.is_some() { "-" } else { "" });
    (number != text && digits.contains(|char: char| char.is_ascii_digit())).then_some(number)
}

/// The usual number: a few digits, with at most a minus sign and a decimal mark.
struct Short {
    negative: bool,
    digits: i64,
    scale: usize,
}

impl Short {
    #[inline(always)]
    fn read(text: &str, mark: u8) -> Option<Self> {
        let (negative, text) = match text.as_bytes() {
            [b'-', rest @ ..] => (true, rest),
            text => (false, text),
        };
        if text.is_empty() || text.len() > DOUBLE_DIGITS || matches!(text, [b'0', b'0'..=b'9', ..]) {
            return None;
        }
        let (mut digits, mut scale) = (0, 0);
        for (position, byte) in text.iter().enumerate() {
            if byte.is_ascii_digit() {
                digits = digits * 10 + i64::from(byte - b'0');
            } else if *byte == mark && scale == 0 && position + 1 < text.len() {
                scale = text.len() - position - 1;
            } else {
                return None;
            }
        }
        Some(Self { negative, digits, scale })
    }
}
