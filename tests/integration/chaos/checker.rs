//! Compares what people were told with what the witness saw. It shares no code with kvplan.
//!
//! A restore erases the records of the time since its backup. A round that reaches into that time is *erased*: its
//! plans may be gone, or not know all that they wrote. What they may write is checked like any other plan's.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Instant;

use serde_json::Value;

use super::people::{Account, Attempt, Round};
use super::witness::{Record, Write};
use super::{Keys, OPERATIONS};
use crate::support::codes;

/// Everything that was seen in a run.
pub struct History {
    /// Each team's rounds, in order.
    pub teams: Vec<Vec<Round>>,
    /// With its writes sorted by plan, and then by time.
    pub record: Record,
    /// For each restore, the time from the start of its backup to the death of the servers.
    pub erased: Vec<Range<Instant>>,
    pub live: Keys,
}

impl History {
    /// Each violation, as a sentence.
    pub fn violations(&self) -> BTreeSet<String> {
        let mut violations = BTreeSet::new();
        if self.live != self.record.live {
            violations.insert("Consul holds something that the witness did not see written".to_owned());
        }
        let asked: BTreeSet<&str> = self.attempts().map(|attempt| &*attempt.id).collect();
        let writers: BTreeSet<&str> = self.record.writes.iter().map(|write| &*write.plan).collect();
        violations
            .extend(writers.difference(&asked).map(|id| format!("plan {id:?} wrote, and nobody had asked for it")));

        for round in self.teams.iter().flatten() {
            for attempt in &round.plans {
                let wrongs = [
                    self.check_writes(round, attempt),
                    self.check_folders(attempt),
                    self.check_account(round, attempt),
                ]
                .concat();
                violations.extend(wrongs.iter().map(|wrong| format!("plan {} {wrong}", attempt.id)));
            }
        }
        for rounds in &self.teams {
            let wrongs = [
                self.check_turns(rounds),
                self.check_states(rounds),
                self.check_adoption(rounds),
                self.check_overrides(rounds),
            ]
            .concat();
            violations.extend(wrongs.iter().map(|wrong| format!("{}: {wrong}", rounds[0].workspace)));
        }
        violations
    }

    /// How many applies ended in each way.
    pub fn endings(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        for attempt in self.attempts().filter(|attempt| attempt.has_started) {
            let ending = match attempt.kept.as_ref().map(|kept| &kept.plan) {
                Some(plan) if codes(plan).contains(&"state_behind") => "state_behind",
                Some(plan) if !plan["applied_by"].is_null() => plan["status"].as_str().unwrap(),
                _ => "erased",
            };
            *counts.entry(ending).or_default() += 1;
        }
        counts
    }

    /// How many repairs, and how many applies at a chosen time, have written a key.
    pub fn repairs_and_scheduled(&self) -> (usize, usize) {
        let has_written = |attempt: &&Attempt| self.writes(attempt).next().is_some();
        let repairs = self.teams.iter().flatten().filter(|round| round.orders.is_repair).flat_map(|round| &round.plans);
        let scheduled = self.attempts().filter(|attempt| attempt.not_before.is_some());
        (repairs.filter(has_written).count(), scheduled.filter(has_written).count())
    }

    /// Guarantees 1, 2 and 5, and that deletes come last.
    fn check_writes(&self, round: &Round, attempt: &Attempt) -> Vec<String> {
        let (mut wrongs, mut written) = (Vec::new(), BTreeSet::new());
        let mut unwritten = attempt.approved.iter().flatten().filter(|change| is_put(change)).count();
        for Write { path, before, after, at, .. } in self.writes(attempt) {
            match attempt.approved.iter().flatten().find(|change| is_write(change) && change["path"] == **path) {
                Some(shown) if side(shown, "after") != *after => {
                    wrongs.push(format!("wrote {after:?} to {path}, not {shown}"))
                }
                // Consul takes the deletion of a key that is gone already, and nothing is lost by it.
                Some(_) if before.is_none() && after.is_none() => {}
                Some(shown) if side(shown, "before") != *before => {
                    wrongs.push(format!("destroyed {before:?} in {path} unseen"))
                }
                Some(_) => {}
                None => wrongs.push(format!("wrote {path} without an approval")),
            }
            if round.orders.is_repair {
                if !self.is_erased(round) && round.state_before.get(path) != after.as_ref() {
                    wrongs.push(format!("is a repair, and wrote {after:?} to {path}, which was not applied"));
                }
            } else if !round.orders.is_empty() && !round.orders.names(path) {
                wrongs.push(format!("is an override, and wrote {path}, which it does not name"));
            }
            if attempt.not_before.is_some_and(|time| *at < time) {
                wrongs.push(format!("wrote {path} before its time"));
            }
            match after {
                Some(_) => unwritten = unwritten.saturating_sub(1),
                None if unwritten > 0 => wrongs.push(format!("deleted {path} with {unwritten} writes still to make")),
                None => {}
            }
            if !written.insert(path) {
                wrongs.push(format!("wrote {path} twice"));
            }
            let erases_end =
                |time: &Range<Instant>| overlap(time, &(round.span.start..attempt.ended_at)) && time.end < *at;
            if *at > attempt.ended_at && !self.erased.iter().any(erases_end) {
                wrongs.push(format!("wrote {path} after it had ended"));
            }
        }
        wrongs
    }

    /// Guarantee 6. The writes of one transaction were all passed on at the same instant.
    fn check_folders(&self, attempt: &Attempt) -> Vec<String> {
        let mut planned: BTreeMap<(&str, bool), usize> = BTreeMap::new();
        for change in attempt.approved.iter().flatten().filter(|change| is_write(change)) {
            let path = change["path"].as_str().unwrap();
            for (slash, _) in path.match_indices('/') {
                *planned.entry((&path[..=slash], is_put(change))).or_default() += 1;
            }
        }
        let mut wrongs = Vec::new();
        for ((folder, puts), count) in planned.into_iter().filter(|(_, count)| *count < OPERATIONS) {
            let made =
                self.writes(attempt).filter(|write| write.path.starts_with(folder) && write.after.is_some() == puts);
            let times: Vec<Instant> = made.map(|write| write.at).collect();
            if times.first().is_some_and(|first| times != vec![*first; count]) {
                wrongs.push(format!("parted the {count} {} in {folder}", if puts { "writes" } else { "deletes" }));
            }
        }
        wrongs
    }

    /// Guarantees 3 and 4, of the plan's own record.
    fn check_account(&self, round: &Round, attempt: &Attempt) -> Vec<String> {
        let written: BTreeSet<&str> = self.writes(attempt).map(|write| &*write.path).collect();
        let is_erased = self.is_erased(round);
        let mut wrongs = Vec::new();
        for account in [&attempt.told, &attempt.kept] {
            let Some(account) = account else {
                wrongs.extend((!is_erased).then(|| "is gone".to_owned()));
                continue;
            };
            let (claimed, status) = (account.claimed(), account.plan["status"].as_str().unwrap());
            if !claimed.is_subset(&written) || (claimed != written && !is_erased) {
                wrongs.push(format!("says that it wrote {claimed:?}, and wrote {written:?}"));
            }
            let planned = account.changes.iter().filter(|change| is_write(change)).count();
            if !is_erased && status != "failed" && written.len() != if status == "applied" { planned } else { 0 } {
                wrongs.push(format!("is {status} after {} of {planned} writes", written.len()));
            }
            if codes(&account.plan).contains(&"marker_missing") {
                wrongs.push("warns that its marker is gone, and nobody has deleted one".to_owned());
            }
        }
        wrongs
    }

    /// Plans write one after another, and never after one of a later round. No restore excuses that.
    fn check_turns(&self, rounds: &[Round]) -> Vec<String> {
        let mut turns = Vec::new();
        for (number, round) in rounds.iter().enumerate() {
            for attempt in &round.plans {
                let times: Vec<Instant> = self.writes(attempt).map(|write| write.at).collect();
                turns.extend(times.first().zip(times.last()).map(|(first, last)| (number, *first, *last, &attempt.id)));
            }
        }
        turns.sort();
        let overlaps = turns.array_windows().filter(|[(_, _, last, _), (_, first, ..)]| last > first);
        overlaps.map(|[(.., earlier), (.., later)]| format!("plan {earlier} wrote after plan {later}")).collect()
    }

    /// Guarantee 4, of the state: it is what the surviving plans made. In the end, Consul is as declared.
    fn check_states(&self, rounds: &[Round]) -> Vec<String> {
        let (mut wrongs, mut state) = (Vec::new(), Keys::new());
        for round in rounds {
            let kept = || round.plans.iter().flat_map(|attempt| &attempt.kept);
            for change in kept().flat_map(|kept| &kept.changes).filter(|change| change["applied"] == true) {
                let path = change["path"].as_str().unwrap().to_owned();
                match side(change, "after").filter(|_| change["action"] != "forget") {
                    Some(value) => state.insert(path, value),
                    None => state.remove(&path),
                };
            }
            let is_applied = round.orders.is_empty() && kept().any(|kept| kept.plan["status"] == "applied");
            let mut wanted = round.declared.clone();
            wanted.retain(|path, _| !round.held_after.contains_key(path));
            wanted.extend(round.held_after.iter().filter_map(|(path, value)| Some((path.clone(), value.clone()?))));
            if !self.is_erased(round) && (state != round.state_after || (is_applied && state != wanted)) {
                wrongs.push(format!("the state is {:?}, not {state:?}", round.state_after));
                state.clone_from(&round.state_after);
            }
        }
        let Round { workspace, declared, .. } = rounds.last().unwrap();
        if !self.live.iter().filter(|(path, _)| path.starts_with(&format!("{workspace}/"))).eq(declared) {
            wrongs.push("Consul did not end up as declared".to_owned());
        }
        wrongs
    }

    /// An override starts and ends only as an apply says, and the state holds its key at its value.
    fn check_overrides(&self, rounds: &[Round]) -> Vec<String> {
        let mut wrongs = Vec::new();
        for round in rounds.iter().filter(|round| !self.is_erased(round)) {
            let Round { orders, declared, held_after, .. } = round;
            let mut held = round.held_before.clone();
            for kept in round.plans.iter().flat_map(|attempt| &attempt.kept) {
                let is_done = |path: &String| kept.plan["status"] == "applied" || kept.claimed().contains(&**path);
                let agrees =
                    |path: &String, value: &Option<String>| orders.is_empty() && declared.get(path) == value.as_ref();
                held.retain(|path, value| !(is_done(path) && (orders.release.contains(path) || agrees(path, value))));
                held.extend(orders.hold.clone().into_iter().filter(|(path, _)| is_done(path)));
            }
            if held != *held_after || held.iter().any(|(path, value)| round.state_after.get(path) != value.as_ref()) {
                wrongs.push(format!(
                    "the overrides are {held_after:?}, not {held:?}, with the state {:?}, after the plans {:?}",
                    round.state_after,
                    Vec::from_iter(
                        round.plans.iter().flat_map(|attempt| &attempt.kept).map(|kept| kept.plan.to_string())
                    ),
                ));
            }
        }
        wrongs
    }

    /// After a write that the database has forgotten, the next plan to write adopts, and was made with it in view.
    fn check_adoption(&self, rounds: &[Round]) -> Vec<String> {
        let attempts = || rounds.iter().flat_map(|round| &round.plans);
        let has_adopted = |attempt: &Attempt, forgotten: &Write| {
            let changed_state = |kept: &Account| kept.plan["status"] == "applied" || !kept.claimed().is_empty();
            attempt.shown_at > forgotten.at
                && attempt.kept.as_ref().is_some_and(|kept| kept.plan["adopt"] == true && changed_state(kept))
        };
        let mut wrongs = Vec::new();
        for culprit in attempts() {
            let claimed = culprit.kept.as_ref().map(Account::claimed).unwrap_or_default();
            let Some(forgotten) = self.writes(culprit).find(|write| !claimed.contains(&*write.path)) else { continue };
            let later =
                attempts().filter(|attempt| attempt.kept.as_ref().is_some_and(|kept| !kept.claimed().is_empty()));
            let later = later.filter_map(|attempt| Some((self.writes(attempt).next()?.at, attempt)));
            let next = later.filter(|(first, _)| *first > forgotten.at).min_by_key(|(first, _)| *first);
            if let Some((first, next)) = next
                && !attempts().any(|attempt| attempt.shown_at < first && has_adopted(attempt, forgotten))
            {
                wrongs.push(format!("plan {} wrote though the state was behind plan {}", next.id, culprit.id));
            }
        }
        wrongs
    }

    fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.teams.iter().flatten().flat_map(|round| &round.plans)
    }

    fn writes(&self, attempt: &Attempt) -> impl Iterator<Item = &Write> {
        let writes = &self.record.writes;
        let first = writes.partition_point(|write| write.plan < attempt.id);
        writes[first..].iter().take_while(|write| write.plan == attempt.id)
    }

    fn is_erased(&self, round: &Round) -> bool {
        self.erased.iter().any(|time| overlap(time, &round.span))
    }
}

impl Account {
    /// The paths that the plan says it wrote.
    fn claimed(&self) -> BTreeSet<&str> {
        let made = self.changes.iter().filter(|change| is_write(change) && change["applied"] == true);
        made.map(|change| change["path"].as_str().unwrap()).collect()
    }
}

fn overlap(one: &Range<Instant>, other: &Range<Instant>) -> bool {
    one.start < other.end && other.start < one.end
}

fn is_write(change: &Value) -> bool {
    matches!(change["action"].as_str(), Some("create" | "update" | "delete"))
}

fn is_put(change: &Value) -> bool {
    is_write(change) && change["action"] != "delete"
}

fn side(change: &Value, side: &str) -> Option<String> {
    change[side]["value"].as_str().map(str::to_owned)
}
