//! Functions on numbers.

use bigdecimal::num_bigint::{BigInt, Sign};
use bigdecimal::{BigDecimal, RoundingMode};

use super::definition::{ANY_NUMBER, Arguments, Function, function};
use crate::hcl::number::MOST_DIGITS;
use crate::hcl::{Number, Result, Value};

pub const FUNCTIONS: &[Function] = &[
    function("abs", 1..=1, |a| Ok(a.number(0)?.negate()?.max(a.number(0)?).into())),
    function("ceil", 1..=1, |a| Ok(a.number(0)?.rounded(RoundingMode::Ceiling)?.into())),
    function("floor", 1..=1, |a| Ok(a.number(0)?.rounded(RoundingMode::Floor)?.into())),
    function("log", 2..=2, log),
    function("max", 1..=ANY_NUMBER, |a| extreme(a, Number::max)),
    function("min", 1..=ANY_NUMBER, |a| extreme(a, Number::min)),
    function("parseint", 2..=2, parseint),
    function("pow", 2..=2, pow),
    function("signum", 1..=1, |a| Ok(Number::Small(a.integer(0)?.signum()).into())),
    function("sum", 1..=1, sum),
];

fn extreme(a: &Arguments<'_>, pick: fn(Number, Number) -> Number) -> Result<Value> {
    (1..a.len()).try_fold(a.number(0)?, |best, index| Ok(pick(best, a.number(index)?))).map(Value::from)
}

fn log(a: &Arguments<'_>) -> Result<Value> {
    let result = a.number(0)?.to_float().ln() / a.number(1)?.to_float().ln();
    if result.is_finite() { Ok(Number::from_float(result)?.into()) } else { Err(a.failed("There is no such number.")) }
}

fn pow(a: &Arguments<'_>) -> Result<Value> {
    let base = a.number(0)?.to_float();
    let exponent = a.number(1)?.to_float();
    if base == 0.0 && exponent < 0.0 {
        return Err(a.failed("Zero has no negative powers."));
    }
    Ok(Number::from_float(power(base, exponent))?.into())
}

/// Squares and multiplies as Go does, since the last digit of an inexact power depends on the order.
fn power(base: f64, exponent: f64) -> f64 {
    if exponent.fract() != 0.0 || exponent.abs() > 1024.0 {
        return base.powf(exponent);
    }
    let mut result = 1.0;
    let mut square = base;
    let mut bits = exponent.abs() as u32;
    while bits > 0 {
        if bits & 1 == 1 {
            result *= square;
        }
        square = square * square;
        bits >>= 1;
    }
    if exponent < 0.0 { 1.0 / result } else { result }
}

fn parseint(a: &Arguments<'_>) -> Result<Value> {
    let text = a[0].as_string().ok_or_else(|| a.wrong_kind(0, "a string"))?;
    let base = u32::try_from(a.integer(1)?).ok().filter(|base| (2..=62).contains(base));
    let base = base.ok_or_else(|| a.invalid(1, "The base must lie between 2 and 62."))?;
    let digit = |character: char| {
        let past_lower_case = if base > 36 && character.is_ascii_uppercase() { 26 } else { 0 };
        character.to_digit(36).map(|digit| digit + past_lower_case).filter(|digit| *digit < base).map(|d| d as u8)
    };
    let digits: Option<Vec<u8>> = text.strip_prefix(['+', '-']).unwrap_or(text).chars().map(digit).collect();
    let invalid = || a.invalid(0, format!("It is not a whole number in base {base}."));
    let digits = digits.filter(|digits| !digits.is_empty()).ok_or_else(invalid)?;
    if digits.len() > 4 * MOST_DIGITS {
        return Err(Number::too_long());
    }
    let sign = if text.starts_with('-') { Sign::Minus } else { Sign::Plus };
    let whole = BigInt::from_radix_be(sign, &digits, base).ok_or_else(invalid)?;
    Ok(Number::from_decimal(&BigDecimal::from(whole))?.into())
}

fn sum(a: &Arguments<'_>) -> Result<Value> {
    let items = a.items(0)?;
    if items.is_empty() {
        return Err(a.invalid(0, "An empty list has no sum."));
    }
    a.context.work(a[0].weight())?;
    let add = |total: Number, item| total.add(&a.context.number(item).map_err(|error| a.blame(0, error))?);
    items.iter().try_fold(Number::ZERO, add).map(Value::from)
}
