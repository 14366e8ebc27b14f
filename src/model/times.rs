//! Times as people type them.

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{Span, SpanRelativeTo, Timestamp};

/// RFC 3339, the start of a day in UTC, or a span before now.
pub fn past_time(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    read(text.trim(), now).ok_or_else(|| {
        "give a time as 2026-03-04T17:00:00Z, a date as 2026-03-04, or a span as 90m, 2h or 7d".to_owned()
    })
}

fn read(text: &str, now: Timestamp) -> Option<Timestamp> {
    if let Ok(span) = text.parse::<Span>() {
        return now.checked_sub(span.abs().to_duration(SpanRelativeTo::days_are_24_hours()).ok()?).ok();
    }
    match Date::strptime("%F", text) {
        Ok(date) => Offset::UTC.to_timestamp(date.into()).ok(),
        Err(_) => text.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_time_is_exact_a_date_or_a_span() {
        for (text, expected) in [
            ("2026-03-04T17:00:00+01:00", Some("2026-03-04T16:00:00Z")),
            ("2026-03-04", Some("2026-03-04T00:00:00Z")),
            ("1d2h", Some("2026-03-08T22:00:00Z")),
            ("90m", Some("2026-03-09T22:30:00Z")),
            ("2026-03-04T17:00", None),
            ("yesterday", None),
        ] {
            let found = super::read(text, "2026-03-10T00:00:00Z".parse().unwrap());
            assert_eq!(found.map(|time| time.to_string()).as_deref(), expected, "{text}");
        }
    }
}
