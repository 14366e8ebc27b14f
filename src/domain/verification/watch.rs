//! One reading after another, until there is a verdict. It joins the health with the proof of the readers.

use std::time::Duration;

use super::health::{Phase, Reading, Verification, counted_ms};
use super::proof::Proof;
use super::proof::judgement::Standing;
use super::proof::orders::Hold;
use super::proof::reading::ReaderReadings;
use super::verify::Verify;
use crate::domain::Plan;
use crate::model::VerificationStatus::{Failed, Inconclusive, Passed, Running};

/// What a job has seen of a running verification, of which only a part is on record yet.
#[derive(Clone)]
pub struct Watch {
    pub verify: Verify,
    pub verification: Verification,
    pub proof: Option<Proof>,
    /// An operator has passed it, and only the remaining steps keep it running.
    pub(super) is_vouched_for: bool,
    only_delivers: bool,
    is_automatic_revert: bool,
    is_at_once: bool,
}

#[derive(Default)]
pub struct Readings {
    /// One for each check.
    pub health: Vec<Reading>,
    pub readers: ReaderReadings,
}

impl Watch {
    /// `None` unless the plan's verification is running.
    pub fn of(plan: &Plan) -> Option<Self> {
        let verification = plan.verification.clone().filter(|found| found.status == Running)?;
        Some(Self {
            verify: plan.verify.clone()?,
            proof: plan.proof.clone(),
            is_vouched_for: verification.ended_by.is_some(),
            only_delivers: plan.only_delivers,
            is_automatic_revert: plan.kind.is_recovery(),
            is_at_once: plan.break_glass,
            verification,
        })
    }

    /// Whether its pass would pass values, which Consul must then still hold.
    pub fn is_passing_values(&self) -> bool {
        self.verification.status == Passed && !self.only_delivers && !self.is_vouched_for
    }

    /// What a page shows of it besides the time, so that a change can be recorded at once.
    pub fn shown(&self) -> impl PartialEq + use<> {
        let counts = Vec::from_iter(self.verification.checks.iter().map(|check| check.now.clone()));
        let instances = self.proof.iter().flat_map(|proof| &proof.groups).flat_map(|group| &group.instances);
        (counts, Vec::from_iter(instances.map(|one| one.state())), self.proof.as_ref().map(Proof::progress_in_words))
    }

    pub fn has_orders(&self) -> bool {
        self.proof.as_ref().is_some_and(|proof| proof.has_orders(&self.verify, self.is_at_once))
    }

    /// For a verification that a later apply ends. A revert has done its work if all is healthy by then.
    pub(super) fn cut_short(&mut self, why: String) {
        let Self { verify, verification, proof, .. } = self;
        let is_delivered = proof.as_ref().map(Proof::progress).is_none_or(|(have_it, all)| have_it == all);
        let is_healthy = verification.checks.iter().all(|check| check.now.is_ok() && check.harm(verify).is_none());
        verification.ended_by = None;
        if self.only_delivers && verification.watched_ms > 0 && is_delivered && is_healthy {
            verification.finish();
        } else {
            verification.end(Inconclusive, why);
        }
    }

    /// Takes in readings that the same watcher has made `elapsed` after its last.
    pub fn observe(&mut self, Readings { mut health, readers }: Readings, elapsed: Duration) {
        let Self { verify, verification, .. } = self;
        let Some(proof) = &mut self.proof else { return verification.observe(verify, health, elapsed, Phase::Last) };
        // No person may be there to take up an automatic revert that has given up halfway.
        let never_gives_up = self.is_automatic_revert && proof.has_steps_left();
        let standing = proof.observe(verify, &readers, counted_ms(elapsed), never_gives_up);
        if let Some(doubt) = proof.doubt() {
            verification.reason.get_or_insert_with(|| doubt.clone());
        }
        let waits_for_holder = matches!(proof.hold, Some(Hold::JobIsHeld(_))) && self.only_delivers;
        let phase = match standing {
            // Until the job is free, what hurts its instances is the holder's change.
            Standing::Harmed(_) if waits_for_holder => {
                proof.overlook_harm();
                Phase::Loading
            }
            Standing::Harmed(why) => {
                verification.end(Failed, why);
                Phase::Loading
            }
            Standing::Loading => Phase::Loading,
            Standing::Ready if proof.has_steps_left() && !proof.is_given_up() => Phase::BeforeLastStep,
            Standing::Ready => Phase::Last,
        };
        let is_watched = match phase {
            _ if self.is_vouched_for || verification.status == Failed => false,
            Phase::Last => !self.only_delivers || self.is_automatic_revert,
            Phase::Loading | Phase::BeforeLastStep => !self.only_delivers,
        };
        if is_watched {
            verification.retire(&mut health, |instance| readers.is_retired(instance));
            verification.observe(verify, health, elapsed, phase);
        }
        match phase {
            Phase::BeforeLastStep if !is_watched || verification.status == Passed => {
                verification.begin_next_step();
                proof.advance();
            }
            Phase::Last if !is_watched => verification.finish(),
            _ => {}
        }
        if verification.status == Passed && !self.only_delivers && !self.is_vouched_for && proof.has_tried_no_instance()
        {
            verification.end(Inconclusive, "no instance of the canary's jobs runs with the change".to_owned());
        }
        // An operator who has passed it has not given any other verdict.
        if verification.status != Running && verification.status != Passed {
            verification.ended_by = None;
        }
    }
}
