//! Judges an apply by readings of health: whether it has hurt a service, and whether that can be told at all.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::instances::{Instances, Registered};
use super::verify::{Subject, Verify};
use crate::domain::{Approval, PlanId};
use crate::model::VerificationStatus;

/// Readings that are further apart than this say nothing of the time between them.
const LONGEST_GAP: Duration = Duration::from_secs(5);
/// An election of Consul's must not make a verification inconclusive, however short its grace.
const BLINK_MS: u64 = 5000;
const MOST_POINTS: usize = 200;
const INSTANCES_NAMED: usize = 3;

#[derive(Clone)]
pub enum Health {
    Instances(Registered),
    /// How many series a query returns.
    Series(u32),
}

/// The health of one subject, or else why it could not be read.
pub type Reading = Result<Health, String>;

/// The health that an apply is measured against, by the id of each subject.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline(BTreeMap<String, KnownHealth>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct KnownHealth {
    passing: BTreeSet<String>,
    /// A change has been applied since, and no verification has passed.
    is_held: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub subject: Subject,
    /// The passing instances or the series of the baseline.
    pub before: Result<u32, String>,
    pub now: Result<u32, String>,
    /// Each change of the count, with the seconds that had been watched by then.
    pub history: Vec<(u32, Option<u32>)>,
    /// A query counts as one instance, which passes while the query is empty.
    #[serde(default)]
    pub(in crate::domain) instances: Instances,
    /// For how long it has been unreadable without a break.
    blind_ms: Option<u64>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Verification {
    pub status: VerificationStatus,
    /// While it runs, why it can no longer pass.
    pub reason: Option<String>,
    pub checks: Vec<Check>,
    pub watched_ms: u64,
    pub ended_by: Option<Approval>,
    /// The newest automatic revert.
    pub revert: Option<PlanId>,
    /// A revert has undone the plan, so no verdict can pass it.
    #[serde(default)]
    pub is_reverted: bool,
}

impl Health {
    pub fn count(&self) -> u32 {
        match self {
            Self::Instances(registered) => registered.values().filter(|is_passing| **is_passing).count() as u32,
            Self::Series(count) => *count,
        }
    }

    pub(in crate::domain) fn registered(self) -> Registered {
        match self {
            Self::Instances(registered) => registered,
            Self::Series(count) => Registered::from([(String::new(), count == 0)]),
        }
    }
}

impl Baseline {
    /// Keeps the checks' baseline until a verification passes, so that harm never becomes the norm.
    pub(in crate::domain) fn hold(&mut self, checks: &[Check]) {
        for check in checks.iter().filter(|check| check.flaw().is_none()) {
            self.0.insert(check.subject.id(), KnownHealth { passing: check.instances.baseline(), is_held: true });
        }
    }

    /// The health with which these checks have just passed.
    pub(super) fn passed_with(checks: &[Check]) -> Self {
        let known = |check: &Check| KnownHealth { passing: check.instances.passing(), is_held: false };
        Self(checks.iter().map(|check| (check.subject.id(), known(check))).collect())
    }

    /// The instances that must pass after an apply. `None` if there is no telling.
    fn expected(&self, subject: &Subject, before: Option<&Registered>) -> Option<BTreeSet<String>> {
        let known = self.0.get(&subject.id());
        if let Some(known) = known.filter(|known| known.is_held) {
            return Some(known.passing.clone());
        }
        // An instance that has left while all had passed was scaled down. One that has begun to fail is still owed.
        let has_passed = |id: &String| known.is_some_and(|known| known.passing.contains(id));
        let owed = before?.iter().filter(|(id, is_passing)| **is_passing || has_passed(id));
        Some(owed.map(|(id, _)| id.clone()).collect())
    }
}

impl Check {
    /// `reading` was taken just before the apply's first write.
    pub fn new(subject: Subject, reading: Reading, baseline: &Baseline) -> Self {
        let now = reading.as_ref().map(Health::count).map_err(String::clone);
        let registered = reading.ok().map(Health::registered);
        let expected = baseline.expected(&subject, registered.as_ref()).unwrap_or_default();
        let before = match subject {
            _ if expected.is_empty() => now.clone(),
            Subject::Service { .. } => Ok(expected.len() as u32),
            Subject::Query(_) => Ok(0),
        };
        let instances = Instances::new(&expected, &registered.unwrap_or_default());
        Self { subject, before, history: vec![(0, now.clone().ok())], now, instances, blind_ms: None }
    }

    /// What is wrong now, if anything is.
    pub fn harm(&self, verify: &Verify) -> Option<String> {
        let (Ok(before), Ok(now)) = (&self.before, &self.now) else { return None };
        if self.flaw().is_some() || !self.instances.are_harmed(self.tolerance(verify)) {
            return None;
        }
        let failing = Vec::from_iter(self.instances.failing().into_iter().take(INSTANCES_NAMED)).join(", ");
        let subject = &self.subject;
        Some(match subject {
            Subject::Query(_) => format!("{subject} returned {now} series"),
            _ if failing.is_empty() => format!("the passing instances of {subject} fell from {before} to {now}"),
            _ if now < before => {
                format!("the passing instances of {subject} fell from {before} to {now} (not passing: {failing})")
            }
            _ => format!("instances of {subject} stopped passing: {failing}"),
        })
    }

    /// Why no later reading could show harm.
    fn flaw(&self) -> Option<String> {
        match (&self.subject, &self.before) {
            (subject, Err(why)) => Some(format!("{subject} could not be measured before the apply: {why}")),
            (subject @ Subject::Service { .. }, Ok(0)) => {
                Some(format!("{subject} had no passing instance before the apply"))
            }
            (subject @ Subject::Query(_), Ok(1..)) => Some(format!("{subject} returned a series before the apply")),
            _ => None,
        }
    }

    fn failure(&self, verify: &Verify, is_time_up: bool) -> Option<String> {
        let harm = self.harm(verify)?;
        let tolerance = self.tolerance(verify);
        if self.instances.have_used_up_grace(u64::from(verify.grace_seconds) * 1000, tolerance) {
            Some(harm)
        } else if is_time_up && self.instances.are_awaited(tolerance) {
            Some(format!("the health that last passed did not come back: {harm}"))
        } else {
            None
        }
    }

    fn tolerance(&self, verify: &Verify) -> u32 {
        match self.subject {
            Subject::Service { .. } => verify.tolerance,
            Subject::Query(_) => 0,
        }
    }

    fn observe(&mut self, verify: &Verify, reading: Reading, elapsed_ms: u64, watched_ms: u64) {
        let now = reading.as_ref().map(Health::count).map_err(String::clone);
        if self.now.as_ref().ok() != now.as_ref().ok() {
            self.history.truncate(MOST_POINTS - 1);
            self.history.push(((watched_ms / 1000) as u32, now.clone().ok()));
        }
        self.now = now;
        match reading {
            Ok(health) => {
                self.blind_ms = None;
                self.instances.observe(&health.registered(), elapsed_ms, self.tolerance(verify));
            }
            Err(_) => self.blind_ms = Some(self.blind_ms.map_or(0, |so_far| so_far + elapsed_ms)),
        }
    }
}

impl Verification {
    /// It is inconclusive at once if no check could show harm.
    pub fn new(checks: Vec<Check>) -> Self {
        let can_tell = checks.iter().any(|check| check.flaw().is_none());
        let reason = checks.iter().find_map(Check::flaw).or((!can_tell).then(|| "nothing was measured".to_owned()));
        let status = if can_tell { VerificationStatus::Running } else { VerificationStatus::Inconclusive };
        Self { status, reason, checks, watched_ms: 0, ended_by: None, revert: None, is_reverted: false }
    }

    /// For an apply that is watched together with an earlier one.
    pub(in crate::domain) fn join(&mut self, earlier: &Self) {
        for check in &mut self.checks {
            if let Some(known) = earlier.checks.iter().find(|known| known.subject.id() == check.subject.id()) {
                check.instances.await_only_those_of(&known.instances);
            }
        }
    }

    /// Takes in one reading for each check, made `elapsed` after the last by the same watcher.
    pub fn observe(&mut self, verify: &Verify, readings: Vec<Reading>, elapsed: Duration) {
        let elapsed_ms = if elapsed > LONGEST_GAP { 0 } else { elapsed.as_millis() as u64 };
        let was_blind = self.checks.iter().any(|check| check.now.is_err());
        // Once it cannot pass, it goes on only to see whether it fails, and any time counts.
        if self.reason.is_some() || !(was_blind || readings.iter().any(Result::is_err)) {
            self.watched_ms += elapsed_ms;
        }
        for (check, reading) in self.checks.iter_mut().zip(readings) {
            check.observe(verify, reading, elapsed_ms, self.watched_ms);
        }
        let is_time_up = self.seconds_left(verify) == 0;
        if let Some(failure) = self.checks.iter().find_map(|check| check.failure(verify, is_time_up)) {
            self.end(VerificationStatus::Failed, failure);
            return;
        }
        let patience_ms = BLINK_MS.max(u64::from(verify.grace_seconds) * 1000);
        let lost = self.checks.iter().find(|check| check.blind_ms.is_some_and(|blind_ms| blind_ms >= patience_ms));
        if let Some(Check { subject, now: Err(why), .. }) = lost {
            self.reason.get_or_insert_with(|| format!("{subject} could not be measured: {why}"));
        }
        let is_undecided = |check: &Check| match check.now {
            Ok(_) => check.harm(verify).is_some(),
            Err(_) => self.reason.is_none(),
        };
        if is_time_up && !self.checks.iter().any(is_undecided) {
            self.status =
                if self.reason.is_some() { VerificationStatus::Inconclusive } else { VerificationStatus::Passed };
        }
    }

    pub fn end(&mut self, status: VerificationStatus, reason: String) {
        self.status = status;
        self.reason = Some(reason);
    }

    pub fn seconds_left(&self, verify: &Verify) -> u32 {
        verify.seconds.saturating_sub((self.watched_ms / 1000) as u32)
    }

    /// Where it stands, as a clause.
    pub fn in_words(&self) -> String {
        let status = match self.status {
            VerificationStatus::Running => return "its verification is running".to_owned(),
            VerificationStatus::Passed => "passed",
            VerificationStatus::Failed => "failed",
            VerificationStatus::Inconclusive => "was inconclusive",
        };
        format!("its verification {status}{}", self.reason.as_ref().map(|why| format!(": {why}")).unwrap_or_default())
    }
}
