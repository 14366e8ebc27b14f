//! How Go and JavaScript read and print scalars, which the presets must match byte for byte.

use std::sync::LazyLock;

use regex::Regex;

use crate::config::data::yaml::is_null;
use crate::hcl::data::GoTime;

/// `fmt.Sprint` of a `float64`.
pub fn go_float(number: f64) -> String {
    match exponent_form(number) {
        _ if number.is_infinite() => if number > 0.0 { "+Inf" } else { "-Inf" }.to_owned(),
        Some((digits, exponent)) if !(-4..6).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        _ => number.to_string(),
    }
}

/// JavaScript's `String(number)`.
pub fn js_number(number: f64) -> String {
    match exponent_form(number) {
        _ if number.is_infinite() => if number > 0.0 { "Infinity" } else { "-Infinity" }.to_owned(),
        _ if number == 0.0 => "0".to_owned(),
        Some((digits, exponent)) if !(-6..21).contains(&exponent) => format!("{digits}e{exponent:+}"),
        _ => number.to_string(),
    }
}

/// A scalar's type in Go, as far as gonsul tells them apart, with what `fmt.Sprint` prints for it.
#[derive(Debug, PartialEq)]
pub enum GoScalar {
    Nil,
    String(String),
    Time(String),
    /// Too large for an `int`.
    Unsigned(String),
    /// A boolean or another number.
    Other(String),
}

impl GoScalar {
    pub fn printed(&self) -> &str {
        match self {
            Self::Nil => "<nil>",
            Self::String(text) | Self::Time(text) | Self::Unsigned(text) | Self::Other(text) => text,
        }
    }
}

/// An unquoted scalar as Go's yaml.v3 reads it.
pub fn go_yaml(plain: &str) -> GoScalar {
    if is_null(plain) {
        return GoScalar::Nil;
    } else if matches!(plain, "true" | "True" | "TRUE" | "false" | "False" | "FALSE") {
        return GoScalar::Other(plain.to_ascii_lowercase());
    } else if let Some(time) = GoTime::parse(plain) {
        return GoScalar::Time(time.to_string());
    }
    let digits = if plain.starts_with(['_', '.']) { plain.to_owned() } else { plain.replace('_', "") };
    let radixes = [("0x", 16), ("0X", 16), ("0o", 8), ("0O", 8), ("0b", 2), ("0B", 2), ("0", 8), ("", 10)];
    match integer(&digits, &radixes) {
        Some(whole) if i64::try_from(whole).is_ok() => GoScalar::Other(whole.to_string()),
        Some(whole) if u64::try_from(whole).is_ok() && !digits.starts_with('+') => {
            GoScalar::Unsigned(whole.to_string())
        }
        _ => match special_float(plain).or_else(|| decimal(&digits).filter(|number| number.is_finite())) {
            Some(number) => GoScalar::Other(go_float(number)),
            None => GoScalar::String(plain.to_owned()),
        },
    }
}

/// An unquoted scalar as js-yaml 3 reads it and `String` prints it, or `None` for a date.
pub fn js_yaml(plain: &str) -> Option<String> {
    static SHAPES: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        let time = r"(?:[Tt]|[ \t]+)\d\d?:\d\d:\d\d(?:\.\d*)?(?:[ \t]*(?:Z|[-+]\d\d?(?::\d\d)?))?";
        [
            format!(r"\d{{4}}-(?:\d\d-\d\d|\d\d?-\d\d?{time})"),
            r"[-+]?(?:0|[1-9]\d*)(?:\.\d*)?(?:[eE][-+]?\d+)?|\.\d+(?:[eE][-+]?\d+)?".to_owned(),
            r"[-+]?(?:[1-9]\d*(?::[0-5]?\d)+|\d+(?::[0-5]?\d)+\.\d*)".to_owned(),
        ]
        .map(|shape| Regex::new(&format!("(?-u)^(?:{shape})$")).expect("the pattern is valid"))
    });
    let [date, float, base_sixty] = &*SHAPES;
    if matches!(plain, "true" | "True" | "TRUE" | "false" | "False" | "FALSE") {
        return Some(plain.to_ascii_lowercase());
    } else if date.is_match(plain) {
        return None;
    }
    let digits = if plain.starts_with('_') || plain.ends_with('_') { String::new() } else { plain.replace('_', "") };
    let number = if base_sixty.is_match(&digits) {
        let places = digits.trim_start_matches(['-', '+']).split(':').filter_map(decimal);
        Some(places.fold(0.0, |sum, place| sum * 60.0 + place) * if digits.starts_with('-') { -1.0 } else { 1.0 })
    } else if float.is_match(&digits) {
        decimal(&digits)
    } else {
        integer(&digits, &[("0x", 16), ("0b", 2), ("0", 8)]).map(|whole| whole as f64).or_else(|| special_float(plain))
    };
    Some(number.map_or_else(|| plain.to_owned(), js_number))
}

/// A property as the npm package `properties` casts it and `String` prints it.
pub fn js_property(text: &str) -> String {
    let radixes = [("0x", 16), ("0X", 16), ("0o", 8), ("0O", 8), ("0b", 2), ("0B", 2)];
    let trimmed = text.trim();
    let whole = || if trimmed.starts_with('0') { integer(trimmed, &radixes).map(|whole| whole as f64) } else { None };
    match decimal(trimmed).or_else(whole) {
        Some(number) => js_number(number),
        None if text == "null" => String::new(),
        None => text.to_owned(),
    }
}

/// The shortest digits that name `number`, as in `1.5`, and their power of ten.
fn exponent_form(number: f64) -> Option<(String, i32)> {
    let text = format!("{number:e}");
    let (digits, exponent) = text.split_once('e')?;
    Some((digits.to_owned(), exponent.parse().ok()?))
}

/// Rust would also read `inf` and `nan`.
fn decimal(text: &str) -> Option<f64> {
    text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte)).then(|| text.parse().ok()).flatten()
}

/// A signed integer in the base that the first fitting one of `radixes` gives.
fn integer(text: &str, radixes: &[(&str, u32)]) -> Option<i128> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let fitting =
        |(mark, radix): &(&str, u32)| Some((unsigned.strip_prefix(mark).filter(|rest| !rest.is_empty())?, *radix));
    let (digits, radix) = radixes.iter().find_map(fitting).filter(|(digits, _)| !digits.starts_with(['-', '+']))?;
    let size = i128::from_str_radix(digits, radix).ok()?;
    Some(if text.starts_with('-') { -size } else { size })
}

fn special_float(plain: &str) -> Option<f64> {
    match plain.strip_prefix('+').unwrap_or(plain) {
        ".inf" | ".Inf" | ".INF" => Some(f64::INFINITY),
        "-.inf" | "-.Inf" | "-.INF" => Some(f64::NEG_INFINITY),
        ".nan" | ".NaN" | ".NAN" => Some(f64::NAN),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_print_as_each_language_prints_them() {
        for (number, go, js) in [
            (1.5, "1.5", "1.5"),
            (999_999.0, "999999", "999999"),
            (1e6, "1e+06", "1000000"),
            (1_234_567.0, "1.234567e+06", "1234567"),
            (0.0001, "0.0001", "0.0001"),
            (0.00001, "1e-05", "0.00001"),
            (1e-7, "1e-07", "1e-7"),
            (1e21, "1e+21", "1e+21"),
            (-0.0, "-0", "0"),
        ] {
            assert_eq!((go_float(number).as_str(), js_number(number).as_str()), (go, js));
        }
    }

    #[test]
    fn yaml_scalars_resolve_as_each_library_resolves_them() {
        for (plain, go, js) in [
            ("yes", "yes", Some("yes")),
            ("NO", "NO", Some("NO")),
            ("True", "true", Some("true")),
            ("0", "0", Some("0")),
            ("010", "8", Some("8")),
            ("089", "89", Some("089")),
            ("0x1F", "31", Some("31")),
            ("1_000_000", "1000000", Some("1000000")),
            ("1.10", "1.1", Some("1.1")),
            ("1:30", "1:30", Some("90")),
            ("1.2.3", "1.2.3", Some("1.2.3")),
            ("inf", "inf", Some("inf")),
            ("2026-01-02", "2026-01-02 00:00:00 +0000 UTC", None),
            ("2026-1-2T3:4:5.60+01:00", "2026-01-02 03:04:05.6 +0100 +0100", Some("2026-1-2T3:4:5.60+01:00")),
            ("2026-02-30", "2026-02-30", None),
        ] {
            assert_eq!((go_yaml(plain).printed(), js_yaml(plain).as_deref()), (go, js), "{plain}");
        }
    }
}
