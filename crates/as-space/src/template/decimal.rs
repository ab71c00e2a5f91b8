use std::cmp::Ordering;

/// A decimal number of any length, for exact comparison: `0.DIGITS` times ten to the `exponent`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Decimal {
    sign: i8,
    exponent: i64,
    /// With no zero at either end.
    digits: String,
}

impl Decimal {
    /// Reads an optional sign, digits with an optional point, and an optional exponent.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.strip_prefix(['+', '-']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        if whole.len() + fraction.len() == 0 || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit())
        {
            return None;
        }
        let all = [whole, fraction].concat();
        let significant = all.trim_start_matches('0');
        let exponent = i64::from(exponent.parse::<i32>().ok()?) + significant.len() as i64 - fraction.len() as i64;
        Some(match significant.trim_end_matches('0') {
            "" => Self { sign: 0, exponent: 0, digits: String::new() },
            digits => Self { sign: if text.starts_with('-') { -1 } else { 1 }, exponent, digits: digits.into() },
        })
    }

    /// A key that never orders two numbers wrongly, though it may tie those that differ past a double's precision.
    pub(crate) fn rough(&self) -> i64 {
        let magnitude: f64 = format!("0.{}0e{}", self.digits, self.exponent).parse().unwrap_or(f64::INFINITY);
        i64::from(self.sign) * magnitude.to_bits().cast_signed()
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let magnitude = (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits));
        self.sign.cmp(&other.sign).then(if self.sign < 0 { magnitude.reverse() } else { magnitude })
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
