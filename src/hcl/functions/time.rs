//! Functions on RFC 3339 timestamps.

use std::fmt;

use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::definition::{Arguments, Function, function};
use crate::hcl::context::Text;
use crate::hcl::{Number, Result, Value};

pub const FUNCTIONS: &[Function] = &[
    function("formatdate", 2..=2, formatdate),
    function("plantimestamp", 0..=0, now),
    function("timeadd", 2..=2, timeadd),
    function("timecmp", 2..=2, |a| {
        Ok(Number::Small(moment(a, 0)?.instant().cmp(&moment(a, 1)?.instant()) as i64).into())
    }),
    function("timestamp", 0..=0, now),
];

pub struct Moment {
    local: DateTime,
    /// Minutes east of UTC.
    offset: i32,
}

impl Moment {
    pub fn parse(text: &str) -> Option<Self> {
        let fits = |text: &str, form: &str| {
            text.len() == form.len()
                && text
                    .bytes()
                    .zip(form.bytes())
                    .all(|(got, want)| if want == b'0' { got.is_ascii_digit() } else { got == want })
        };
        let (local, zone) = text.split_at(text.rfind(['Z', '+', '-'])?);
        let (whole, fraction) = local.split_once('.').unwrap_or((local, "0"));
        if !fits(whole, "0000-00-00T00:00:00") || whole.ends_with("60") || !fraction.bytes().all(|b| b.is_ascii_digit())
        {
            return None;
        }
        let offset = match zone {
            "Z" => 0,
            _ if fits(zone, "+00:00") || fits(zone, "-00:00") => {
                let hours = zone[1..3].parse::<i32>().ok().filter(|hours| *hours < 24)?;
                let minutes = zone[4..].parse::<i32>().ok().filter(|minutes| *minutes < 60)?;
                (hours * 60 + minutes) * if zone.starts_with('-') { -1 } else { 1 }
            }
            _ => return None,
        };
        Some(Self { local: format!("{whole}.{fraction:.9}").parse().ok()?, offset })
    }

    fn instant(&self) -> SignedDuration {
        self.local.duration_since(DateTime::ZERO) - SignedDuration::from_mins(self.offset.into())
    }

    fn zone(&self, separator: &str, utc: Option<&str>) -> String {
        let sign = if self.offset < 0 { '-' } else { '+' };
        let minutes = self.offset.abs();
        match utc {
            Some(name) if minutes == 0 => name.to_owned(),
            _ => format!("{sign}{:02}{separator}{:02}", minutes / 60, minutes % 60),
        }
    }

    /// What a run of one letter in `formatdate` stands for.
    fn field(&self, run: &str) -> Option<String> {
        let directive = match run {
            "Z" => return Some(self.zone(":", Some("Z"))),
            "ZZZ" => return Some(self.zone("", Some("UTC"))),
            "ZZZZ" => return Some(self.zone("", None)),
            "ZZZZZ" => return Some(self.zone(":", None)),
            "YY" => return Some(format!("{:02}", self.local.year() % 100)),
            "YYYY" => "%Y",
            "M" => "%-m",
            "MM" => "%m",
            "MMM" => "%b",
            "MMMM" => "%B",
            "D" => "%-d",
            "DD" => "%d",
            "EEE" => "%a",
            "EEEE" => "%A",
            "h" => "%-H",
            "hh" => "%H",
            "H" => "%-I",
            "HH" => "%I",
            "AA" => "%p",
            "aa" => "%P",
            "m" => "%-M",
            "mm" => "%M",
            "s" => "%-S",
            "ss" => "%S",
            _ => return None,
        };
        jiff::fmt::strtime::format(directive, self.local).ok()
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}{}", self.local, self.zone(":", Some("Z")))
    }
}

fn moment(a: &Arguments<'_>, index: usize) -> Result<Moment> {
    Moment::parse(&a.text(index)?).ok_or_else(|| a.invalid(index, "It must look like 2026-01-31T23:00:00Z."))
}

fn now(a: &Arguments<'_>) -> Result<Value> {
    Ok(Moment { local: Offset::UTC.to_datetime(a.context.surroundings.now), offset: 0 }.to_string().into())
}

fn timeadd(a: &Arguments<'_>) -> Result<Value> {
    let Moment { local, offset } = moment(a, 0)?;
    let duration = duration(&a.text(1)?).ok_or_else(|| a.invalid(1, "It must look like 1h30m or -10s."))?;
    let local = local.checked_add(duration).map_err(|_| a.failed("The result is out of range."))?;
    Ok(Moment { local, offset }.to_string().into())
}

/// Go's form: a sign, then numbers with units.
fn duration(text: &str) -> Option<SignedDuration> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let mut nanoseconds = 0i64;
    if rest == "0" {
        return Some(SignedDuration::ZERO);
    }
    loop {
        let (number, tail) = rest.split_at(rest.find(|character| !is_numeric(character))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" => 1_000_000_000,
            "m" => 60_000_000_000,
            "h" => 3_600_000_000_000,
            _ => return None,
        };
        let amount = Number::parse(number).ok()??.multiply(&Number::Small(unit)).ok()?;
        nanoseconds = nanoseconds.checked_add(amount.rounded(bigdecimal::RoundingMode::Down).ok()?.to_i64()?)?;
        if tail.is_empty() {
            return Some(SignedDuration::from_nanos(if text.starts_with('-') { -nanoseconds } else { nanoseconds }));
        }
        rest = tail;
    }
}

fn formatdate(a: &Arguments<'_>) -> Result<Value> {
    let form = a.text(0)?;
    let moment = moment(a, 1)?;
    let mut out = Text::new(a.context);
    let mut rest = &*form;
    let mut in_quotes = false;
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        if rest.starts_with("''") {
            out.push("'")?;
            length = 2;
        } else if first == '\'' {
            in_quotes = !in_quotes;
        } else if in_quotes || !first.is_ascii_alphabetic() {
            out.push(&rest[..length])?;
        } else {
            length = rest.len() - rest.trim_start_matches(first).len();
            let unknown =
                || a.invalid(0, format!("{:.20} stands for nothing. Put text in single quotes.", &rest[..length]));
            out.push(&moment.field(&rest[..length]).ok_or_else(unknown)?)?;
        }
        rest = &rest[length..];
    }
    if in_quotes { Err(a.invalid(0, "A quote is not closed.")) } else { Ok(out.into_value()) }
}
