//! A plan: what was asked, what came of it, and how far its apply got.

pub mod caution;
pub mod expiry;
pub mod hand_over;
pub mod inputs;
pub mod kind;
pub mod lifecycle;
pub mod moving;
pub mod override_request;
pub mod planning;
pub mod readers;
pub mod resurvey;
pub mod review;
pub mod summary;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use self::caution::FailedUpstream;
use self::expiry::Expiry;
use self::hand_over::HandOver;
use super::apply::schedule::Schedule;
use super::blob::digest;
use super::policy::Judgment;
use super::verification::health::{Check, Verification};
use super::verification::proof::Proof;
use super::verification::verify::Verify;
use super::{
    Approval, Blob, Caution, Commit, Digest, Inputs, Journal, Kind, OverrideRequest, PlanId, Refusal, RolloutId,
    Settings, Summary, Trouble, WorkspaceId, diagnostics,
};
use crate::model::{
    AutoApply, Change, Claims, Diagnostic, OutputChange, Script, State, Status, VerificationStatus, Written,
};
use crate::readers::Impact;

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub id: PlanId,
    pub workspace_id: WorkspaceId,
    pub workspace: String,
    /// It is only kept to be read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_of_deleted_workspace: bool,
    pub status: Status,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,

    #[serde(flatten)]
    pub kind: Kind,
    pub adopt: bool,
    /// Whoever asked for it wants to see it first, so only a person's approval lets it apply itself.
    #[serde(rename = "hold")]
    pub review_first: bool,
    /// A responder has asked for it to count as approved.
    #[serde(default)]
    pub break_glass: bool,
    /// Its request allows it to break the readers that it shows as broken.
    #[serde(default)]
    pub break_readers: bool,
    pub comment: String,
    pub requested_by: String,
    /// Whose approval would be of their own work.
    pub authors: BTreeSet<String>,
    #[serde(flatten)]
    pub inputs: Inputs,
    #[serde(default, rename = "orders")]
    pub override_request: Option<Blob<OverrideRequest>>,
    /// When its overrides end by themselves.
    #[serde(default)]
    pub expiry: Option<Expiry>,
    /// A repair that a person asks for leaves strays alone, unless this is set.
    #[serde(default)]
    pub deletes_strays: bool,

    #[serde(default)]
    pub rollout: Option<RolloutId>,
    /// How its apply will be verified. It is fixed when the plan is made, since it is part of what is approved.
    #[serde(default)]
    pub verify: Option<Verify>,
    /// It brings no untried value, so its verification only sees that the readers take it, and passes no value.
    #[serde(default)]
    pub only_delivers: bool,
    /// The readers that its verification follows.
    #[serde(default)]
    pub proof: Option<Proof>,

    pub outcome: Option<Outcome>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hand_over: Option<HandOver>,
    /// The workspaces with which the plan that it replaces was to hand keys over.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub expected_partners: BTreeSet<WorkspaceId>,
    /// For people to read. No rule looks here.
    #[serde(with = "super::diagnostics")]
    pub diagnostics: Vec<Diagnostic>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub judgments: Vec<Judgment>,
    #[serde(default)]
    pub readers: Readers,
    #[serde(default)]
    pub cautions: BTreeSet<Caution>,
    #[serde(default)]
    pub failed_upstream: FailedUpstream,
    #[serde(default)]
    pub trouble: Option<Trouble>,
    /// What keeps it from going on. It is shown as a diagnostic, and ends with the status.
    #[serde(default, with = "diagnostics::optional")]
    pub waiting_for: Option<Diagnostic>,
    /// It tries again to apply itself when its blockers have cleared.
    #[serde(default)]
    pub waits_its_turn: bool,
    /// It is applied at this time, and not by itself before.
    #[serde(default)]
    pub schedule: Option<Schedule>,

    pub approvals: Vec<Approval>,
    pub rejection: Option<Approval>,
    pub applied_by: Option<String>,
    pub canceled_by: Option<String>,
    #[serde(default)]
    pub apply_ended_at: Option<Timestamp>,
    /// Set by the preflight. Until then no batch can have been sent.
    pub journal: Option<Blob<Journal>>,
    /// The turns of the writes known to be made.
    #[serde(rename = "made")]
    pub written_turns: Vec<Range<u32>>,
    /// The health before the first write, until the verification starts.
    #[serde(default)]
    pub baseline: Vec<Check>,
    #[serde(default)]
    pub verification: Option<Verification>,
}

/// What planning found. It never changes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Outcome {
    /// A restore can make a plan be made a second time under its id. This tells the two apart.
    pub revision: Uuid,
    pub base_serial: u64,
    /// The highest serial in the workspace's markers. `adopt` takes over the applies up to there, and no later one.
    pub marker_serial: u64,
    pub base_state: Option<Blob<State>>,
    pub script: Blob<Script>,
    pub outputs: Option<Blob<Vec<OutputChange>>>,
    /// A plan that cannot be applied keeps neither of these two.
    pub state: Option<Blob<State>>,
    pub claims: Option<Blob<Claims>>,
    pub summary: Summary,
    pub atomic: bool,
    /// It replaces drift, or a value that kvplan never wrote.
    #[serde(default)]
    pub overwrites: bool,
    /// Each datacenter of either state, and whether the plan writes there.
    pub datacenters: BTreeMap<String, bool>,
    /// The first of the paths that change.
    pub paths: Vec<String>,
    /// The folder that all the workspace's keys share. A rollout compares its plans' paths from there on.
    #[serde(default)]
    pub folder: String,
}

/// What a plan keeps of its last survey of the programs that read its keys.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Readers {
    /// The worst come first. `None` if no source of readers was asked.
    pub impacts: Option<Blob<Vec<Impact>>>,
    /// The readers that it showed as broken when it was made. Only those can have been accepted.
    pub shown_as_broken: BTreeSet<String>,
    /// It breaks a reader that it may not.
    pub is_stopped: bool,
    /// A source has not answered, so the impacts are those on the readers that were last known.
    pub are_unknown: bool,
}

impl Plan {
    pub fn summary(&self) -> Summary {
        self.outcome.as_ref().map(|outcome| outcome.summary).unwrap_or_default()
    }

    pub fn revision(&self) -> Option<String> {
        self.outcome.as_ref().map(|outcome| outcome.revision.to_string())
    }

    pub fn verification_status(&self) -> Option<VerificationStatus> {
        self.verification.as_ref().map(|verification| verification.status)
    }

    /// The author of its commit, or else whoever asked for it.
    pub fn author(&self) -> &str {
        self.inputs.commit.as_ref().map_or(&self.requested_by, |commit| &commit.author)
    }

    /// Each state that it keeps.
    pub fn states_mut(&mut self) -> Vec<&mut Option<Blob<State>>> {
        let own = self.outcome.iter_mut().flat_map(|outcome| [&mut outcome.base_state, &mut outcome.state]);
        own.chain(self.hand_over.iter_mut().map(|hand_over| &mut hand_over.state_before)).collect()
    }

    /// For a plan that is over. Its verification may have changed it since.
    pub fn ended_at(&self) -> Timestamp {
        self.apply_ended_at.unwrap_or(self.updated_at)
    }

    /// Whether it is made for someone who may not learn the workspace's secrets.
    pub fn is_preview(&self) -> bool {
        self.kind.pull_request().is_some() || (self.kind.is_speculative() && self.inputs.is_untrusted)
    }

    pub fn needs_no_approval(&self) -> bool {
        self.break_glass || self.kind.follows_from_earlier_plan()
    }

    pub fn written(&self) -> Written {
        Written(self.written_turns.clone())
    }

    /// Whether it could not be made because Consul was away.
    pub fn has_missed_consul(&self) -> bool {
        self.status == Status::Errored && self.trouble == Some(Trouble::ConsulUnavailable)
    }

    /// Whether it could not be made because Consul or Vault was away. Nobody asked for it, so a sync makes it again.
    pub fn is_push_that_met_an_outage(&self) -> bool {
        self.kind == Kind::Push
            && self.status == Status::Errored
            && matches!(self.trouble, Some(Trouble::ConsulUnavailable | Trouble::VaultUnavailable))
    }

    /// Whether it was made for a rollout that someone has to start.
    pub fn awaits_start(&self) -> bool {
        self.rollout.is_some() && self.kind != Kind::Push
    }

    /// Whether it is applied unasked once it has no blockers.
    pub fn wants_to_apply_itself(&self, settings: &Settings) -> bool {
        let is_wanted = match settings.auto_apply {
            AutoApply::Off => false,
            AutoApply::WithoutDeletes => self.summary().delete == 0,
            AutoApply::Always => true,
        };
        let is_unseen =
            self.review_first && self.status == Status::Approved && (self.approvals.is_empty() || self.break_glass);
        let is_left_to_a_person =
            self.adopt || self.break_readers || is_unseen || self.awaits_start() || self.schedule.is_some();
        self.kind.follows_from_earlier_plan() || (is_wanted && self.kind.may_apply_itself() && !is_left_to_a_person)
    }

    /// Whether it would replace what someone else wrote, with nobody having seen that. A repair is asked to do so.
    pub(super) fn overwrites_unseen(&self, settings: &Settings) -> bool {
        self.outcome.as_ref().is_some_and(|outcome| outcome.overwrites)
            && !matches!(self.kind, Kind::Repair | Kind::Recovery(_))
            && self.valid_approvals(settings) == 0
    }

    /// Whether Consul has seen, or may have seen, writes that the database has no record of.
    pub fn is_behind(&self) -> bool {
        self.status != Status::Applied && self.trouble == Some(Trouble::StateBehind)
    }

    /// Whether the change has taken effect.
    pub fn has_applied(&self, written: &Written, change: &Change) -> bool {
        self.status == Status::Applied || written.includes(change)
    }

    /// The commit whose status follows this plan.
    pub fn reported_commit(&self) -> Option<&Commit> {
        if self.kind.reports_on_commit() { self.inputs.commit.as_ref() } else { None }
    }

    pub fn is_approved_by(&self, subject: &str) -> bool {
        self.approvals.iter().any(|approval| approval.subject == subject && !self.is_outdated(approval))
    }

    /// Whether it was given before the plan's values failed in an earlier stage.
    pub fn is_outdated(&self, approval: &Approval) -> bool {
        self.failed_upstream.since.is_some_and(|since| approval.time < since)
    }

    pub fn counts(&self, approval: &Approval, settings: &Settings) -> bool {
        self.counts_approval_of(&approval.subject, settings) && !self.is_outdated(approval)
    }

    pub fn counts_approval_of(&self, subject: &str, settings: &Settings) -> bool {
        // A commit's author is kept as an address in lower case.
        let wrote_a_commit = subject.contains('@') && self.authors.contains(&subject.to_ascii_lowercase());
        settings.allow_self_approval || self.break_glass || !(self.authors.contains(subject) || wrote_a_commit)
    }

    /// The approvals that count under today's settings.
    pub fn valid_approvals(&self, settings: &Settings) -> usize {
        self.approvals.iter().filter(|approval| self.counts(approval, settings)).count()
    }

    pub(super) fn lacking_approvals(&self, settings: &Settings) -> usize {
        let required = if self.needs_no_approval() { 0 } else { settings.required_approvals as usize };
        required.saturating_sub(self.valid_approvals(settings))
    }

    pub(super) fn status_by_approvals(&self, settings: &Settings) -> Status {
        let lacks_none = self.lacking_approvals(settings) == 0 && self.lacking_groups(settings).is_empty();
        if lacks_none { Status::Approved } else { Status::Planned }
    }

    /// `read` is the revision that the caller has looked at, if they say.
    pub fn check_revision(&self, read: Option<&str>) -> Result<(), Refusal> {
        if read.is_none() || read == self.revision().as_deref() { Ok(()) } else { Err(Refusal::RevisionMismatch) }
    }

    /// `verb` is what is to be done to it: "approved".
    pub(super) fn check_open(&self, verb: &'static str) -> Result<(), Refusal> {
        match self.status {
            _ if self.kind.is_speculative() => Err(Refusal::Speculative { verb }),
            Status::Planned | Status::Approved => Ok(()),
            Status::Stale => {
                let causes = self.diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).cloned().collect();
                Err(Refusal::Stale { verb, causes })
            }
            Status::Errored if self.breaks_policy() => {
                let causes = self.violations().filter(|diagnostic| diagnostic.is_error());
                // A detail may quote a value that has become sensitive since.
                let causes = causes.map(|cause| cause.clone().detail("")).collect();
                Err(Refusal::BreaksPolicy { verb, causes })
            }
            Status::Errored if self.readers.is_stopped => {
                let causes = self.diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).cloned().collect();
                Err(Refusal::BreaksReader { verb, causes })
            }
            status => Err(Refusal::WrongStatus { status, verb }),
        }
    }

    /// The blobs that it needs. Every field is named, so that a new blob cannot be forgotten and then pruned.
    pub fn blobs(&self) -> impl Iterator<Item = Digest> {
        let Self {
            inputs,
            override_request,
            outcome,
            journal,
            readers,
            hand_over,
            expected_partners: _,
            id: _,
            break_readers: _,
            workspace_id: _,
            workspace: _,
            is_of_deleted_workspace: _,
            status: _,
            created_at: _,
            updated_at: _,
            kind: _,
            adopt: _,
            review_first: _,
            break_glass: _,
            comment: _,
            requested_by: _,
            authors: _,
            diagnostics: _,
            judgments: _,
            cautions: _,
            failed_upstream: _,
            trouble: _,
            waiting_for: _,
            approvals: _,
            rejection: _,
            applied_by: _,
            canceled_by: _,
            apply_ended_at: _,
            written_turns: _,
            rollout: _,
            expiry: _,
            deletes_strays: _,
            schedule: _,
            verify: _,
            only_delivers: _,
            proof: _,
            waits_its_turn: _,
            baseline: _,
            verification: _,
        } = self;
        inputs
            .blobs()
            .chain(outcome.iter().flat_map(Outcome::blobs))
            .chain(digest(journal))
            .chain(digest(override_request))
            .chain(digest(&readers.impacts))
            .chain(hand_over.iter().filter_map(|hand_over| digest(&hand_over.state_before)))
    }
}

impl Outcome {
    fn blobs(&self) -> impl Iterator<Item = Digest> {
        let Self {
            base_state,
            script,
            outputs,
            state,
            claims,
            revision: _,
            base_serial: _,
            marker_serial: _,
            summary: _,
            atomic: _,
            overwrites: _,
            datacenters: _,
            paths: _,
            folder: _,
        } = self;
        [digest(base_state), Some(script.digest), digest(outputs), digest(state), digest(claims)].into_iter().flatten()
    }
}
