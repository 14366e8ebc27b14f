//! Times as people type them.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{Offset, TimeZone};
use jiff::{Span, SpanRelativeTo, Timestamp};

/// RFC 3339, the start of a day in UTC, or a span before now.
pub fn past_time(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    read(text.trim(), now).ok_or_else(|| {
        "give a time as 2026-03-04T17:00:00Z, a date as 2026-03-04, or a span as 90m, 2h or 7d".to_owned()
    })
}

/// RFC 3339, a date and a time in `zone`, the next time that its clocks show `HH:MM`, or a span from now.
pub fn future_time(text: &str, zone: &TimeZone, now: Timestamp) -> Result<Timestamp, String> {
    let text = text.trim();
    let today = zone.to_datetime(now).date();
    let next = |time: Time| {
        let days = [Some(today), today.tomorrow().ok()].into_iter().flatten();
        days.filter_map(|day| zone.to_timestamp(day.to_datetime(time)).ok()).find(|moment| *moment > now)
    };
    // jiff also reads `03:00:00` as a span, so the time of day goes first.
    let time_of_day = ["%H:%M", "%H:%M:%S"].iter().find_map(|form| Time::strptime(form, text).ok());
    let found = if let Some(time) = time_of_day {
        next(time)
    } else if let Ok(span) = text.parse::<Span>() {
        let duration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok();
        duration.filter(|duration| duration.is_positive()).and_then(|duration| now.checked_add(duration).ok())
    } else if let Ok(local) = DateTime::strptime("%F %H:%M", text.replacen('T', " ", 1)) {
        zone.to_timestamp(local).ok()
    } else {
        text.parse().ok()
    };
    found.ok_or_else(|| {
        "give a time as 03:00, as '2026-03-04 03:00', as 2026-03-04T03:00:00Z, or a span as 90m or 2h".to_owned()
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
    fn a_time_of_day_is_the_next_one_in_the_zone() {
        let berlin = jiff::tz::TimeZone::get("Europe/Berlin").unwrap();
        for (text, expected) in [
            ("23:30", Some("2026-03-28T22:30:00Z")),
            ("03:00", Some("2026-03-29T01:00:00Z")),
            ("3:00:00", Some("2026-03-29T01:00:00Z")),
            ("2h", Some("2026-03-28T22:00:00Z")),
            ("2026-04-01 03:00", Some("2026-04-01T01:00:00Z")),
            ("2026-04-01T03:00:00+00:00", Some("2026-04-01T03:00:00Z")),
            ("-2h", None),
            ("25:00", None),
        ] {
            let found = super::future_time(text, &berlin, "2026-03-28T20:00:00Z".parse().unwrap()).ok();
            assert_eq!(found.map(|time| time.to_string()).as_deref(), expected, "{text}");
        }
    }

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
