//! A policy's freezes: the times at which no apply starts. A workspace's own lock is in `lock`.

use std::fmt;
use std::ops::Range;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const FORMS: &str = "write a day of the week as Fri 16:00, or a date as 2026-12-24 or 2026-12-24 16:00";
/// Weekly freezes can follow each other for ever.
pub(super) const MOST_IN_A_ROW: usize = 100;
const DAY: i64 = 24 * 60;
const WEEK: i64 = 7 * DAY;

/// A time in which no apply starts: every week, or once.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = FreezeWindow)]
pub struct Window {
    /// `Fri 16:00`, `2026-12-24`, `2026-12-24 16:00` or RFC 3339. Without it, a freeze up to a date starts at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The same. A day without a time is frozen to its end.
    pub to: String,
    /// A name in the IANA database.
    #[serde(default = "utc")]
    pub zone: String,
    #[serde(default)]
    pub reason: String,
}

/// The freeze that a workspace is in.
#[derive(Clone, Debug, PartialEq)]
pub struct InForce {
    pub policy: String,
    pub reason: String,
    /// The first time at which no freeze holds, if there is one.
    pub until: Option<Timestamp>,
    pub(super) zone: String,
}

/// Which field is wrong, and how.
type Mistake = (&'static str, String);

pub enum Schedule {
    Once(Range<Timestamp>),
    /// On the zone's clocks, in minutes after the start of a Monday. The end may lie in the week after.
    Weekly(Range<i64>, TimeZone),
}

enum Moment {
    Exact(Timestamp),
    Local(DateTime),
    Weekly(i64),
}

#[derive(Clone, Copy, PartialEq)]
enum Edge {
    Start,
    End,
}

impl Window {
    /// From now on. `until` may also be a span, and a day of the week is the next one.
    pub fn until(until: &str, zone: &str, reason: String, now: Timestamp) -> Result<Self, Mistake> {
        let clocks = time_zone(zone)?;
        let end = match (until.trim().parse::<Span>(), moment(until, Edge::End)) {
            (Ok(span), _) => now.to_zoned_datetime(clocks.clone()).checked_add(span).ok().map(|end| end.timestamp()),
            (_, Some(Moment::Weekly(minute))) => [minute - WEEK, minute, minute + WEEK]
                .into_iter()
                .filter_map(|minute| in_week_of(now, minute, Edge::End, &clocks))
                .find(|end| *end > now),
            (_, moment) => moment.and_then(|moment| moment.once(Edge::End, &clocks)),
        };
        let end = end.ok_or_else(|| ("until", format!("{until:?} is not a time; {FORMS}, or a span as 2h")))?;
        if end <= now {
            return Err(("until", format!("{until:?} is over already")));
        }
        let to = format!("{:.0}", end.display_with_offset(clocks.to_offset(end)));
        Ok(Self { from: None, to, zone: zone.to_owned(), reason })
    }

    pub fn check(&self) -> Result<(), Mistake> {
        self.schedule().map(drop)
    }

    /// For a freeze that is not saved yet. One that is saved may stay after its end.
    pub fn check_new(&self, now: Timestamp) -> Result<(), Mistake> {
        let has_short_year = |text: &str| text.trim().split_once('-').is_some_and(|(year, _)| year.len() < 4);
        for (field, text) in [("from", self.from.as_deref().unwrap_or_default()), ("to", &self.to)] {
            if has_short_year(text) {
                return Err((field, format!("{text:?} does not start with a year of four digits; {FORMS}")));
            }
        }
        match self.schedule()? {
            Schedule::Once(range) if range.end <= now => {
                Err(("to", format!("{:?} is over already, so it would freeze nothing", self.to)))
            }
            _ => Ok(()),
        }
    }

    pub fn holds_at(&self, time: Timestamp) -> bool {
        self.end_at(time).is_some()
    }

    /// Whether it will never hold again.
    pub fn is_over(&self, now: Timestamp) -> bool {
        matches!(self.schedule(), Ok(Schedule::Once(range)) if range.end <= now)
    }

    /// When it ends, if it holds at this time.
    pub fn end_at(&self, time: Timestamp) -> Option<Timestamp> {
        self.schedule().ok()?.end_at(time)
    }

    pub(super) fn schedule(&self) -> Result<Schedule, Mistake> {
        let zone = time_zone(&self.zone)?;
        let read = |field, text: &str, edge| {
            moment(text, edge).ok_or_else(|| (field, format!("{text:?} is not a time; {FORMS}")))
        };
        let from = self.from.as_deref().map(|from| read("from", from, Edge::Start)).transpose()?;
        match (from.unwrap_or(Moment::Exact(Timestamp::MIN)), read("to", &self.to, Edge::End)?) {
            (Moment::Weekly(from), Moment::Weekly(to)) => match (to - from).rem_euclid(WEEK) {
                0 if to == from && self.to.contains(':') => Err(("to", "it is the same as from".to_owned())),
                0 => Ok(Schedule::Weekly(from..from + WEEK, zone)),
                length => Ok(Schedule::Weekly(from..from + length, zone)),
            },
            (Moment::Weekly(_), _) | (_, Moment::Weekly(_)) => {
                Err(("from", "a weekly freeze needs a day of the week in both from and to".to_owned()))
            }
            (from, to) => match (from.once(Edge::Start, &zone), to.once(Edge::End, &zone)) {
                (Some(from), Some(to)) if from < to => Ok(Schedule::Once(from..to)),
                _ => Err(("to", "it must be later than from".to_owned())),
            },
        }
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.from {
            Some(from) => write!(f, "from {from} to {}, {}", self.to, self.zone),
            None => write!(f, "until {}, {}", self.to, self.zone),
        }
    }
}

impl InForce {
    /// "until Mon 2027-01-04 08:00 Europe/Berlin", or the like.
    pub fn end_in_words(&self) -> String {
        match self.until.zip(time_zone(&self.zone).ok()) {
            Some((end, zone)) => format!("until {} {}", end.to_zoned_datetime(zone).strftime("%a %F %H:%M"), self.zone),
            None => "with no end".to_owned(),
        }
    }
}

impl fmt::Display for InForce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the policy {:?} freezes the workspace {}", self.policy, self.end_in_words())?;
        self.until.iter().try_for_each(|end| write!(f, " ({end:.0})"))?;
        if self.reason.is_empty() { Ok(()) } else { write!(f, ": {}", self.reason) }
    }
}

impl Schedule {
    /// The end of the freeze that holds at this time, if one does.
    pub(super) fn end_at(&self, time: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Once(range) => range.contains(&time).then_some(range.end),
            Self::Weekly(minutes, zone) => [0, -WEEK].into_iter().find_map(|shift| {
                let start = in_week_of(time, minutes.start + shift, Edge::Start, zone)?;
                in_week_of(time, minutes.end + shift, Edge::End, zone).filter(|end| (start..*end).contains(&time))
            }),
        }
    }
}

impl Moment {
    fn once(self, edge: Edge, zone: &TimeZone) -> Option<Timestamp> {
        match self {
            Self::Exact(time) => Some(time),
            Self::Local(local) => on_clocks(local, edge, zone),
            Self::Weekly(_) => None,
        }
    }
}

fn in_week_of(time: Timestamp, minute: i64, edge: Edge, zone: &TimeZone) -> Option<Timestamp> {
    let today = zone.to_datetime(time).date();
    let ahead = minute - i64::from(today.weekday().to_monday_zero_offset()) * DAY;
    on_clocks(after_midnight(today, ahead)?, edge, zone)
}

/// Of a time that the clocks show twice, a freeze starts at the first and ends at the second.
fn on_clocks(local: DateTime, edge: Edge, zone: &TimeZone) -> Option<Timestamp> {
    let ambiguous = zone.to_ambiguous_timestamp(local);
    if edge == Edge::Start { ambiguous.compatible() } else { ambiguous.later() }.ok()
}

fn after_midnight(day: Date, minutes: i64) -> Option<DateTime> {
    day.to_datetime(Time::midnight()).checked_add(jiff::SignedDuration::from_mins(minutes)).ok()
}

fn moment(text: &str, edge: Edge) -> Option<Moment> {
    let text = text.trim().to_lowercase();
    if let Ok(exact) = text.parse() {
        return Some(Moment::Exact(exact));
    }
    let (day, clock) = text.split_once(' ').map_or((&*text, None), |(day, clock)| (day, Some(clock.trim())));
    let minute = match clock {
        None if edge == Edge::Start => Some(0),
        None | Some("24:00") => Some(DAY),
        Some(clock) => Time::strptime("%H:%M", clock).ok().map(|at| i64::from(at.hour()) * 60 + i64::from(at.minute())),
    };
    if let Some(weekday) = WEEKDAYS.iter().position(|name| day.len() >= 3 && name.starts_with(day)) {
        return Some(Moment::Weekly(weekday as i64 * DAY + minute?));
    }
    match Date::strptime("%F", day).ok().zip(minute) {
        Some((date, minute)) => after_midnight(date, minute),
        None if text.contains('[') => None,
        None => text.parse().ok(),
    }
    .map(Moment::Local)
}

fn time_zone(name: &str) -> Result<TimeZone, Mistake> {
    let known = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown());
    known.ok_or_else(|| ("zone", format!("{name:?} is not a time zone; name one as Europe/Berlin or UTC")))
}

fn utc() -> String {
    "UTC".to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::policy::{Cover, in_force};

    /// `from to`, in Berlin.
    fn window(range: &str) -> Window {
        let (from, to) = range.split_once(" to ").unwrap();
        Window {
            from: Some(from.to_owned()),
            to: to.to_owned(),
            zone: "Europe/Berlin".to_owned(),
            reason: String::new(),
        }
    }

    fn at(time: &str) -> Timestamp {
        format!("2026-{time}Z").parse().unwrap()
    }

    fn holding(ranges: &[&str], time: &str) -> Option<InForce> {
        let freezes = ranges.iter().map(|range| window(range)).collect();
        in_force(&[Cover { policy: "p".to_owned(), revision: None, freezes, is_spot_freeze: false }], at(time))
    }

    /// Times are in UTC. In 2026, January 5 is a Monday, and Berlin's clocks change on March 29 and October 25.
    #[test]
    fn a_freeze_holds_from_its_start_up_to_its_end() {
        for (range, time, end) in [
            ("Fri 16:00 to Mon 08:00", "01-09 14:59:59", None),
            ("Fri 16:00 to Mon 08:00", "01-09 15:00", Some("01-12 07:00")),
            ("Fri 16:00 to Mon 08:00", "01-11 23:30", Some("01-12 07:00")),
            ("Fri 16:00 to Mon 08:00", "01-12 06:59:59", Some("01-12 07:00")),
            ("Fri 16:00 to Mon 08:00", "01-12 07:00", None),
            ("Fri 16:00 to Mon 08:00", "01-07 12:00", None),
            // Midnight, and the end of the week.
            ("tuesday 22:00 to WED 2:00", "01-06 23:30", Some("01-07 01:00")),
            ("Sun 23:00 to Mon 01:00", "01-11 23:00", Some("01-12 00:00")),
            ("Sat to Sun", "01-11 22:59", Some("01-11 23:00")),
            ("Sat 00:00 to Sun 24:00", "01-11 23:00", None),
            ("Sun 24:00 to Mon 08:00", "01-12 06:00", Some("01-12 07:00")),
            ("Wed 12:00 to Wed 11:00", "01-07 09:00", Some("01-07 10:00")),
            ("Wed 12:00 to Wed 11:00", "01-07 10:30", None),
            // The clocks change.
            ("Fri 16:00 to Mon 08:00", "03-27 15:00", Some("03-30 06:00")),
            ("Fri 16:00 to Mon 08:00", "03-30 06:30", None),
            ("Fri 16:00 to Mon 08:00", "10-23 14:00", Some("10-26 07:00")),
            ("Sat 22:00 to Sun 02:30", "03-29 00:30", Some("03-29 01:30")),
            ("Sat 22:00 to Sun 02:30", "10-25 00:45", Some("10-25 01:30")),
            ("Sun 02:30 to Sun 06:00", "10-25 00:30", Some("10-25 05:00")),
            // Dates.
            ("2026-12-24 to 2026-12-26", "12-23 22:59", None),
            ("2026-12-24 to 2026-12-26", "12-23 23:00", Some("12-26 23:00")),
            ("2026-07-01 09:00 to 2026-07-01T17:00:00", "07-01 07:00", Some("07-01 15:00")),
            ("2026-07-01T09:00:00Z to 2026-07-01T17:00:00-04:00", "07-01 09:00", Some("07-01 21:00")),
        ] {
            assert_eq!(window(range).check(), Ok(()), "{range}");
            assert_eq!(
                holding(&[range], time).map(|found| found.until),
                end.map(|end| Some(at(end))),
                "{range} at {time}"
            );
        }
    }

    #[test]
    fn freezes_that_follow_each_other_end_together() {
        let until = |ranges: &[&str]| holding(ranges, "01-10 12:00").unwrap().until;
        assert_eq!(until(&["Fri 16:00 to Mon 08:00", "2026-01-12 to 2026-01-13"]), Some(at("01-13 23:00")));
        assert_eq!(until(&["Mon to Thu", "Fri to Sun"]), None);
        assert_eq!(until(&["Mon to Sun"]), None);
    }

    #[test]
    fn a_freeze_on_the_spot_ends_at_the_next_such_time() {
        let until = |text: &str| Window::until(text, "Europe/Berlin", String::new(), at("03-27 15:00")).map(|it| it.to);
        for (text, end) in [
            ("Mon 08:00", "2026-03-30T08:00:00+02:00"),
            ("Fri 16:00", "2026-04-03T16:00:00+02:00"),
            ("fri", "2026-03-28T00:00:00+01:00"),
            ("90m", "2026-03-27T17:30:00+01:00"),
            ("2026-04-01 12:00", "2026-04-01T12:00:00+02:00"),
        ] {
            assert_eq!(until(text).as_deref(), Ok(end));
        }
        assert!(["2026-03-01", "-2h", "soon", ""].iter().all(|text| until(text).is_err()));
    }

    #[test]
    fn a_new_freeze_must_freeze_something() {
        for (range, mistake) in [
            ("26-12-24 to 27-01-02", Some(("from", "four digits"))),
            ("26-12-24 to 2027-01-02", Some(("from", "four digits"))),
            ("2026-01-01 to 2026-03-27 16:00", Some(("to", "over already"))),
            ("2026-01-01 to 2026-03-27", None),
            ("Mon to Tue", None),
        ] {
            match (window(range).check_new(at("03-27 15:00")), mistake) {
                (Err((field, problem)), Some((expected, words))) => {
                    assert!(field == expected && problem.contains(words), "{range}: {field}: {problem}");
                }
                (result, _) => assert_eq!(result.is_err(), mistake.is_some(), "{range}"),
            }
        }
    }

    #[test]
    fn a_mistake_names_its_field() {
        for (range, field) in [
            ("Fr 16:00 to Mon 08:00", "from"),
            ("Fri 16:00 to Mon 25:00", "to"),
            ("Fri 16:00 to Fri 16:00", "to"),
            ("Fri 16:00 to 2026-12-24", "from"),
            ("2026-02-30 to 2026-03-01", "from"),
            ("2026-12-24 to 2026-12-23", "to"),
            ("2026-12-24 to 9999-12-31", "to"),
        ] {
            assert_eq!(window(range).check().map_err(|(field, _)| field), Err(field), "{range}");
        }
        for zone in ["Europe/Berlim", "", "../../etc/passwd", "Etc/Unknown"] {
            assert_eq!(Window { zone: zone.to_owned(), ..window("Sat to Sun") }.check().unwrap_err().0, "zone");
        }
    }
}
