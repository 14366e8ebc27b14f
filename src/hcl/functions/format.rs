//! `format` and `formatlist`.

use std::cmp::Ordering;

use bigdecimal::num_bigint::BigUint;
use bigdecimal::{BigDecimal, RoundingMode, Zero};

use super::definition::{ANY_NUMBER, Arguments, Function, function};
use super::string::{character_count, split_characters};
use crate::hcl::context::Text;
use crate::hcl::{Data, Number, Result, Type, Value, to_json};

pub const FUNCTIONS: &[Function] = &[
    function("format", 1..=ANY_NUMBER, |a| format(a, &a.text(0)?, &a.values[1..])).nullable_from(1),
    function("formatlist", 1..=ANY_NUMBER, formatlist).nullable_from(1),
];

/// One `%…` of a format string.
struct Verb<'a> {
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
    /// From 1.
    argument: Option<usize>,
    letter: char,
}

fn formatlist(a: &Arguments<'_>) -> Result<Value> {
    let template = a.text(0)?;
    let values = &a.values[1..];
    let mut lengths = values.iter().filter_map(Value::items).map(<[_]>::len);
    let count = lengths.next().unwrap_or(1);
    if lengths.any(|length| length != count) {
        return Err(a.failed("All lists must have the same length."));
    }
    a.context.charge_elements(count)?;
    let rows = (0..count).map(|row| {
        let values: Vec<Value> =
            values.iter().map(|value| value.items().map_or(value, |all| &all[row]).clone()).collect();
        format(a, &template, &values)
    });
    Ok(Value::list(Type::String, rows.collect::<Result<_>>()?))
}

fn format(a: &Arguments<'_>, mut template: &str, values: &[Value]) -> Result<Value> {
    let mut out = Text::new(a.context);
    let mut next = 1;
    let mut used = 0;
    while let Some((literal, rest)) = template.split_once('%') {
        out.push(literal)?;
        if let Some(rest) = rest.strip_prefix('%') {
            out.push("%")?;
            template = rest;
            continue;
        }
        let verb;
        (verb, template) = Verb::parse(rest).ok_or_else(|| a.invalid(0, "A % is not followed by a verb. Write %%."))?;
        let number = verb.argument.unwrap_or(next);
        let value = values.get(number - 1).ok_or_else(|| a.failed("There are too few values for the verbs."))?;
        next = number + 1;
        used = used.max(number);
        a.context.check_string(verb.width.max(verb.precision.unwrap_or(0)))?;
        verb.write(a, value, &mut out).map_err(|error| a.blame(number, error))?;
    }
    if used < values.len() {
        return Err(a.invalid(used + 1, "No verb uses it."));
    }
    out.push(template)?;
    Ok(out.into_value())
}

impl<'a> Verb<'a> {
    fn parse(text: &'a str) -> Option<(Self, &'a str)> {
        let number = |text: &'a str| {
            let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
            (if digits.is_empty() { 0 } else { digits.parse().unwrap_or(usize::MAX) }, rest)
        };
        let (flags, rest) = text.split_at(text.bytes().take_while(|flag| b"0#-+ ".contains(flag)).count());
        let (width, mut rest) = number(rest);
        let mut precision = None;
        let mut argument = None;
        if let Some((digits, after)) = rest.strip_prefix('.').map(number) {
            precision = Some(digits);
            rest = after;
        }
        if let Some((index, after)) = rest.strip_prefix('[').map(number) {
            if index == 0 {
                return None;
            }
            argument = Some(index);
            rest = after.strip_prefix(']')?;
        }
        let letter = rest.chars().next().filter(char::is_ascii_alphabetic)?;
        Some((Self { flags, width, precision, argument, letter }, &rest[1..]))
    }

    fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    fn write(&self, a: &Arguments<'_>, value: &Value, out: &mut Text<'_>) -> Result<()> {
        let context = a.context;
        match (self.letter, &value.data) {
            ('v', Data::String(text)) if !self.has('#') => self.pad(text, out),
            ('v', Data::Number(number)) if !self.has('#') => {
                let sign = if *number < Number::ZERO { "-" } else { "" };
                self.pad(&format!("{sign}{}", general(&number.decimal().abs(), None)), out)
            }
            ('v', _) => self.pad(&to_json(context, value)?, out),
            ('t', _) => out.push(&context.truth(value)?.to_string()),
            ('s' | 'q', _) => {
                let text = context.text(value)?;
                let text = self.precision.filter(|most| *most > 0).map_or(&*text, |n| split_characters(&text, n).0);
                if self.letter == 's' {
                    self.pad(text, out)
                } else {
                    self.pad(&to_json(context, &Value::string(text))?, out)
                }
            }
            ('b' | 'd' | 'o' | 'x' | 'X', _) => self.write_whole(a, &context.number(value)?, out),
            ('e' | 'E' | 'f' | 'g' | 'G', _) => {
                let number = context.number(value)?;
                let size = number.decimal().abs();
                let digits = match self.letter {
                    'f' => fixed(&size, self.precision.unwrap_or(6)),
                    'e' | 'E' => scientific(&size, self.precision.unwrap_or(6)),
                    _ => general(&size, self.precision),
                };
                self.write_number(&number, "", digits, self.has('0'), out)
            }
            (letter, _) => Err(a.failed(format!("There is no verb %{letter}."))),
        }
    }

    fn write_whole(&self, a: &Arguments<'_>, number: &Number, out: &mut Text<'_>) -> Result<()> {
        if !number.is_whole() {
            return Err(a.failed(format!("%{} needs a whole number.", self.letter)));
        }
        let (radix, prefix) = match self.letter {
            'b' => (2, "0b"),
            'o' => (8, "0"),
            'x' => (16, "0x"),
            'X' => (16, "0X"),
            _ => (10, ""),
        };
        let digits = match number {
            Number::Small(small) if radix == 10 => small.unsigned_abs().to_string(),
            _ => number.decimal().with_scale(0).into_bigint_and_scale().0.magnitude().to_str_radix(radix),
        };
        let digits = "0".repeat(self.precision.unwrap_or(0).saturating_sub(digits.len())) + &digits;
        let zeros = self.has('0') && self.precision.is_none() && !self.has('-');
        self.write_number(number, if self.has('#') { prefix } else { "" }, digits, zeros, out)
    }

    fn write_number(
        &self,
        number: &Number,
        prefix: &str,
        digits: String,
        zeros: bool,
        out: &mut Text<'_>,
    ) -> Result<()> {
        let digits = if self.letter.is_ascii_uppercase() { digits.to_ascii_uppercase() } else { digits };
        let positive = ["+", " "].into_iter().find(|sign| self.flags.contains(sign)).unwrap_or("");
        let sign = if *number < Number::ZERO { "-" } else { positive };
        let padding = self.width.saturating_sub(sign.len() + prefix.len() + digits.len());
        let (before, between, after) = match (zeros, self.has('-')) {
            (true, _) => (0, padding, 0),
            (_, true) => (0, 0, padding),
            _ => (padding, 0, 0),
        };
        let parts = [(" ", before), (sign, 1), (prefix, 1), ("0", between), (&digits, 1), (" ", after)];
        parts.into_iter().try_for_each(|(part, times)| out.repeat(part, times))
    }

    fn pad(&self, text: &str, out: &mut Text<'_>) -> Result<()> {
        let padding = if self.width == 0 { 0 } else { self.width.saturating_sub(character_count(text)) };
        let filler = if self.has('0') { "0" } else { " " };
        let (before, after) = if self.has('-') { (0, padding) } else { (padding, 0) };
        [(filler, before), (text, 1), (filler, after)].into_iter().try_for_each(|(part, times)| out.repeat(part, times))
    }
}

fn fixed(size: &BigDecimal, decimals: usize) -> String {
    let kept = decimals.min(size.fractional_digit_count().max(0) as usize);
    let point = if kept == 0 && decimals > 0 { "." } else { "" };
    round(size, kept as i64).to_plain_string() + point + &"0".repeat(decimals - kept)
}

fn scientific(size: &BigDecimal, decimals: usize) -> String {
    let (digits, exponent) = significant(size, decimals + 1);
    let point = if decimals > 0 { "." } else { "" };
    let zeros = "0".repeat((decimals + 1).saturating_sub(digits.len()));
    format!("{}{point}{}{zeros}e{exponent:+03}", &digits[..1], &digits[1..])
}

/// The shorter of the two forms, by Go's rule.
fn general(size: &BigDecimal, precision: Option<usize>) -> String {
    let count = precision.map_or(size.digits() as usize, |count| count.max(1));
    let (digits, exponent) = significant(size, count);
    let length = digits.len() as i64;
    let threshold = match precision {
        None => 6,
        Some(_) if count as i64 > length && length > exponent => length,
        Some(_) => count as i64,
    };
    if exponent < -4 || exponent >= threshold {
        scientific(size, digits.len() - 1)
    } else {
        fixed(size, (length - exponent - 1).max(0) as usize)
    }
}

/// At most `count` leading digits, rounded and without trailing zeros, and the power of ten of the first.
fn significant(size: &BigDecimal, count: usize) -> (String, i64) {
    let dropped = size.digits().saturating_sub(count as u64) as i64;
    let (digits, scale) = round(size, size.fractional_digit_count() - dropped).normalized().into_bigint_and_scale();
    let text = digits.to_string();
    let exponent = if digits.is_zero() { 0 } else { text.len() as i64 - 1 - scale };
    (text, exponent)
}

/// Terraform holds 2.675 in 512 binary digits, a hair above or below it, and that decides which way a tie goes.
fn round(size: &BigDecimal, scale: i64) -> BigDecimal {
    let (digits, own_scale) = size.as_bigint_and_scale();
    let power = match u32::try_from(own_scale) {
        Ok(power) if own_scale > scale => power,
        _ => return size.with_scale_round(scale, RoundingMode::HalfEven),
    };
    let divisor = BigUint::from(10u8).pow(power);
    let scaled = digits.magnitude() << (1024 + divisor.bits());
    let surplus = (&scaled / &divisor).bits().saturating_sub(512);
    let unit = divisor << surplus;
    let rest = scaled % &unit;
    size.with_scale_round(
        scale,
        match (&rest * 2u8).cmp(&unit) {
            _ if rest.is_zero() => RoundingMode::HalfEven,
            Ordering::Less => RoundingMode::HalfDown,
            _ => RoundingMode::HalfUp,
        },
    )
}
