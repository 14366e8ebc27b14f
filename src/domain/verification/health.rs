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
pub(super) const BLINK_MS: u64 = 5000;
const MOST_POINTS: usize = 200;
const INSTANCES_NAMED: usize = 3;

#[derive(Clone)]
pub enum Health {
    Instances(Registered),
    /// How many series a query returns.
    Series(u32),
    /// Whether an address gives the answer that is expected.
    Answer(bool),
}

/// How far the change has reached the readers. It decides what the time of a watch counts for.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// Harm counts, and the time does not.
    Loading,
    BeforeLastStep,
    Last,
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
    /// The part of that time which went to a canary's earlier steps.
    #[serde(default)]
    pub earlier_steps_ms: u64,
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
            Self::Answer(is_expected) => u32::from(*is_expected),
        }
    }

    pub(in crate::domain) fn registered(self) -> Registered {
        match self {
            Self::Instances(registered) => registered,
            Self::Series(count) => Registered::from([(String::new(), count == 0)]),
            Self::Answer(is_expected) => Registered::from([(String::new(), is_expected)]),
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
            Subject::Service { .. } | Subject::Probe(_) => Ok(expected.len() as u32),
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
            Subject::Probe(_) => format!("{subject} did not give the answer that is expected"),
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

    /// An address may await the very change that is applied, so only the end tells that it proves nothing.
    fn has_never_answered(&self) -> bool {
        matches!(self.subject, Subject::Probe(_)) && self.before == Ok(0) && self.instances.passing().is_empty()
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
            Subject::Query(_) | Subject::Probe(_) => 0,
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
    /// It is inconclusive at once if nothing could show harm.
    pub fn new(checks: Vec<Check>, follows_readers: bool) -> Self {
        let can_tell = follows_readers || checks.iter().any(|check| check.flaw().is_none());
        let reason = checks.iter().find_map(Check::flaw).or((!can_tell).then(|| "nothing was measured".to_owned()));
        let status = if can_tell { VerificationStatus::Running } else { VerificationStatus::Inconclusive };
        Self {
            status,
            reason,
            checks,
            watched_ms: 0,
            earlier_steps_ms: 0,
            ended_by: None,
            revert: None,
            is_reverted: false,
        }
    }

    /// For a canary that has stopped with no verdict. What could not be measured since the apply is asked again.
    pub(super) fn take_up_again(&mut self) {
        self.begin_next_step();
        self.reason = None;
        self.checks.iter_mut().for_each(|check| check.blind_ms = None);
    }

    /// Whether something was wrong before the apply, so that no reading can make it pass.
    pub(super) fn lacks_baseline(&self) -> bool {
        self.checks.iter().any(|check| check.flaw().is_some())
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
    pub fn observe(&mut self, verify: &Verify, readings: Vec<Reading>, elapsed: Duration, phase: Phase) {
        let elapsed_ms = counted_ms(elapsed);
        let was_blind = self.checks.iter().any(|check| check.now.is_err());
        // Once it cannot pass, it goes on only to see whether it fails, and any time counts.
        let counts = self.reason.is_some() || !(was_blind || readings.iter().any(Result::is_err));
        if counts && phase != Phase::Loading {
            self.watched_ms += elapsed_ms;
        }
        for (check, reading) in self.checks.iter_mut().zip(readings) {
            check.observe(verify, reading, elapsed_ms, self.watched_ms);
        }
        let is_time_up = phase != Phase::Loading && self.seconds_left(verify) == 0;
        // Health that was lost before the apply may come back only with the last instance that takes the change.
        let is_last = phase == Phase::Last;
        if let Some(failure) = self.checks.iter().find_map(|check| check.failure(verify, is_time_up && is_last)) {
            self.end(VerificationStatus::Failed, failure);
            return;
        }
        let patience_ms = BLINK_MS.max(u64::from(verify.grace_seconds) * 1000);
        let lost = self.checks.iter().find(|check| check.blind_ms.is_some_and(|blind_ms| blind_ms >= patience_ms));
        if let Some(Check { subject, now: Err(why), .. }) = lost {
            self.reason.get_or_insert_with(|| format!("{subject} could not be measured: {why}"));
        }
        let is_undecided = |check: &Check| match check.now {
            Ok(_) if !is_last && check.instances.are_all_lost_awaited() => false,
            Ok(_) => check.harm(verify).is_some(),
            Err(_) => self.reason.is_none(),
        };
        if !is_time_up || self.checks.iter().any(is_undecided) {
            return;
        }
        if is_last && let Some(check) = self.checks.iter().find(|check| check.has_never_answered()) {
            self.reason.get_or_insert_with(|| format!("{} never gave the answer that is expected", check.subject));
        }
        self.finish();
    }

    /// For a verification that has found no harm.
    pub(super) fn finish(&mut self) {
        self.status = if self.reason.is_some() { VerificationStatus::Inconclusive } else { VerificationStatus::Passed };
    }

    /// The next step of a canary is watched for as long as the last one.
    pub(super) fn begin_next_step(&mut self) {
        self.status = VerificationStatus::Running;
        self.earlier_steps_ms = self.watched_ms;
    }

    /// Stops following the instances that `is_retired` picks, and takes them out of the readings.
    pub(super) fn retire(&mut self, readings: &mut [Reading], is_retired: impl Fn(&str) -> bool) {
        for (check, reading) in self.checks.iter_mut().zip(readings) {
            check.instances.forget(&is_retired);
            if let Ok(Health::Instances(registered)) = reading {
                registered.retain(|id, _| !is_retired(id));
            }
        }
    }

    pub fn end(&mut self, status: VerificationStatus, reason: String) {
        self.status = status;
        self.reason = Some(reason);
    }

    pub fn seconds_left(&self, verify: &Verify) -> u32 {
        verify.seconds.saturating_sub(((self.watched_ms - self.earlier_steps_ms) / 1000) as u32)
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

/// How much of the time between two readings counts.
pub(super) fn counted_ms(elapsed: Duration) -> u64 {
    if elapsed > LONGEST_GAP { 0 } else { elapsed.as_millis() as u64 }
}
