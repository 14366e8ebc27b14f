//! Decimal numbers, with a fast path for the integers that nearly all of them are.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};

use super::{Error, Result};
use crate::model::Code;

/// Each number has one form, so equal numbers have equal forms.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Number {
    Small(i64),
    Large(Arc<BigDecimal>),
}

/// The most digits on either side of the point. It keeps each operation quick.
pub const MOST_DIGITS: usize = 1000;
/// A quotient has 100 digits. Later results keep a few fewer, so that `1 / 3 * 3` is 1.
const FRACTION_PRECISION: u64 = 96;

impl Number {
    pub const ZERO: Self = Self::Small(0);

    /// Reads a decimal such as `-1.5e3`. `None` if it is not one.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        if let Ok(small) = text.parse() {
            return Ok(Some(Self::Small(small)));
        }
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let power = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
        let all_digits = [whole, fraction, power].iter().all(|part| part.bytes().all(|byte| byte.is_ascii_digit()));
        if !all_digits || power.is_empty() || (whole.is_empty() && fraction.is_empty()) {
            return Ok(None);
        }
        if mantissa.len() > 2 * MOST_DIGITS {
            return Err(Self::too_long());
        }
        let exponent = exponent.parse::<i32>().map_err(|_| Self::too_long())?;
        let scale = fraction.len() as i64 - i64::from(exponent);
        let sign = if text.starts_with('-') { "-" } else { "" };
        let digits = format!("{sign}{whole}{fraction}").parse().ok();
        digits.map(|digits| Self::from_decimal(&BigDecimal::new(digits, scale))).transpose()
    }

    pub fn from_decimal(decimal: &BigDecimal) -> Result<Self> {
        let decimal = decimal.normalized();
        let scale = decimal.fractional_digit_count();
        if scale.max(decimal.digits() as i64 - scale) > MOST_DIGITS as i64 {
            return Err(Self::too_long());
        }
        let small = if scale <= 0 { decimal.to_i64() } else { None };
        Ok(small.map_or_else(|| Self::Large(Arc::new(decimal)), Self::Small))
    }

    pub fn from_float(float: f64) -> Result<Self> {
        if float.is_infinite() {
            return Err(Self::too_long());
        }
        // Terraform takes the gap below a power of two to be as wide as the one above, and so may print a digit less.
        let shorter = format!("{float:.15e}");
        if let (Ok(exact), Ok(near), Ok(gap)) = (
            BigDecimal::try_from(float),
            shorter.parse::<BigDecimal>(),
            BigDecimal::try_from(float.abs().next_up() - float.abs()),
        ) && float.to_bits().trailing_zeros() >= 52
            && (&exact - &near).abs() <= gap.half()
        {
            return Self::from_decimal(&near);
        }
        Self::parse(&format!("{float:e}"))?.ok_or_else(|| Error::value("The result is not a number"))
    }

    pub fn too_long() -> Error {
        Error::new(Code::LimitExceeded, "The number is too large or too fine")
            .detail(format!("A number may have {MOST_DIGITS} digits on each side of the point, and a power 308."))
            .fatal()
    }

    pub fn decimal(&self) -> Cow<'_, BigDecimal> {
        match self {
            Self::Small(small) => Cow::Owned(BigDecimal::from(*small)),
            Self::Large(large) => Cow::Borrowed(large),
        }
    }

    pub fn to_i64(&self) -> Option<i64> {
        match self {
            Self::Small(small) => Some(*small),
            Self::Large(_) => None,
        }
    }

    pub fn to_u64(&self) -> Option<u64> {
        match self {
            Self::Small(small) => u64::try_from(*small).ok(),
            Self::Large(large) if self.is_whole() => large.to_u64(),
            Self::Large(_) => None,
        }
    }

    pub fn to_float(&self) -> f64 {
        self.to_string().parse().unwrap_or(f64::NAN)
    }

    pub fn is_whole(&self) -> bool {
        match self {
            Self::Small(_) => true,
            Self::Large(large) => large.fractional_digit_count() <= 0,
        }
    }

    /// About how long its text is, beyond what any value takes.
    pub fn weight(&self) -> usize {
        match self {
            Self::Small(_) => 0,
            Self::Large(large) => {
                let (digits, scale) = large.as_bigint_and_scale();
                64 + (digits.bits() / 3 + scale.unsigned_abs()) as usize
            }
        }
    }

    pub fn add(&self, other: &Self) -> Result<Self> {
        self.combine(other, i64::checked_add, |a, b| a + b)
    }

    pub fn subtract(&self, other: &Self) -> Result<Self> {
        self.combine(other, i64::checked_sub, |a, b| a - b)
    }

    pub fn multiply(&self, other: &Self) -> Result<Self> {
        self.combine(other, i64::checked_mul, |a, b| a * b)
    }

    pub fn divide(&self, other: &Self) -> Result<Self> {
        match (self, other) {
            (_, Self::Small(0)) => Err(Error::value("Division by zero")),
            (Self::Small(a), Self::Small(b)) if a.checked_rem(*b) == Some(0) => Ok(Self::Small(a / b)),
            _ => Self::from_decimal(&(&*self.decimal() / &*other.decimal())),
        }
    }

    /// As in Terraform, the remainder of a division by zero is the dividend.
    pub fn remainder(&self, other: &Self) -> Result<Self> {
        self.combine(other, i64::checked_rem, |a, b| if b.is_zero() { a.clone() } else { a % b })
    }

    pub fn negate(&self) -> Result<Self> {
        Self::ZERO.subtract(self)
    }

    pub fn rounded(&self, mode: RoundingMode) -> Result<Self> {
        match self {
            Self::Small(_) => Ok(self.clone()),
            Self::Large(large) => Self::from_decimal(&large.with_scale_round(0, mode)),
        }
    }

    fn combine(
        &self,
        other: &Self,
        small: fn(i64, i64) -> Option<i64>,
        large: fn(&BigDecimal, &BigDecimal) -> BigDecimal,
    ) -> Result<Self> {
        if let (Self::Small(a), Self::Small(b)) = (self, other)
            && let Some(result) = small(*a, *b)
        {
            return Ok(Self::Small(result));
        }
        let result = large(&self.decimal(), &other.decimal());
        let scale = result.fractional_digit_count();
        let excess = (result.digits().saturating_sub(FRACTION_PRECISION) as i64).min(scale).max(0);
        Self::from_decimal(&result.with_scale_round(scale - excess, RoundingMode::HalfEven))
    }
}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Small(a), Self::Small(b)) => a.cmp(b),
            _ => self.decimal().cmp(&other.decimal()),
        }
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl From<u64> for Number {
    fn from(number: u64) -> Self {
        i64::try_from(number).map_or_else(|_| Self::Large(Arc::new(BigDecimal::from(number).normalized())), Self::Small)
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Small(small) => small.fmt(f),
            Self::Large(large) => large.write_plain_string(f),
        }
    }
}
