//! A workspace, with its two sides: what it is meant to be, and what is applied.

pub mod desired;
pub mod drift;
pub mod expiring;
pub mod lock;
pub mod membership;
pub mod naming;
pub mod reach;
pub mod reverted;
pub mod rotation;
pub mod settings;
pub mod source;
pub mod standing;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::access::team::Membership;
use super::apply::blocker::Blocker;
use super::blob::digest;
use super::plan::hand_over::Inheritance;
use super::policy::Cover;
use super::promotion::Promotion;
use super::sets::{Share, VaultReading};
use super::verification::Delivery;
use super::verification::Unverified;
use super::{
    Applied, Blob, Caution, Commit, Destination, Digest, Goal, Inputs, Plan, PlanId, Refusal, Reverted, Settings,
    Variables, WorkspaceId,
};
use crate::model::{Diagnostic, Document, KeyLines, Script, State, Status, VerificationStatus};
use crate::readers::JobName;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Workspace {
    pub id: WorkspaceId,
    pub name: String,
    pub created_at: Timestamp,
    /// Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<FormerName>,
    /// Set on what is kept of a deleted workspace.
    #[serde(default)]
    pub deleted_at: Option<Timestamp>,
    /// Applies up to this time have been pruned, so earlier states are unknown.
    #[serde(default)]
    pub history_since: Option<Timestamp>,

    // The desired side.
    pub settings: Settings,
    #[serde(default)]
    pub settings_version: u64,
    pub config: Option<ConfigVersion>,
    /// Those of `config`, in the layout in which it last came.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_lines: Option<Blob<KeyLines>>,
    pub variables: Option<Blob<Variables>>,
    #[serde(default)]
    pub share: Share,
    #[serde(default)]
    pub vault_reading: VaultReading,
    /// The plans whose overrides have outlasted their time, since the release was refused.
    #[serde(default)]
    pub overdue: BTreeSet<PlanId>,
    #[serde(default)]
    pub reach: Reach,
    /// Goes up with each change of configuration, variable or setting that bears on the diff.
    pub generation: u64,
    /// The generation at which an `ignore` glob was last removed. Only an apply takes its paths back.
    #[serde(default)]
    pub(super) uncovered_at: u64,
    /// The generation at which it was last renamed while its configuration used the name.
    #[serde(default)]
    pub(super) renamed_at: u64,
    /// Who has made an edit that is not applied yet, and the generation that they last made.
    pub(super) editors: BTreeMap<String, u64>,
    /// The same by variable, since a request can override one and so leave its edit unapplied.
    #[serde(default)]
    pub(super) variable_editors: BTreeMap<String, (String, u64)>,
    pub source_status: SourceStatus,
    /// By the number of the pull request.
    pub previews: BTreeMap<u64, Preview>,

    // The applied side.
    #[serde(default)]
    pub applied: Option<Applied>,
    /// The plan that stopped midway, if no plan has finished or undone it since.
    #[serde(default)]
    pub half_applied: Option<PlanId>,
    /// The workspaces that a plan was to hand keys to, until those move or a configuration is applied.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub intended_takers: BTreeSet<WorkspaceId>,
    /// Its history then has keys whose secrecy is another workspace's to decide.
    #[serde(default)]
    pub has_given_keys_away: bool,
    pub state: Option<Blob<State>>,
    /// Goes up with each apply that changes the state.
    pub serial: u64,
    pub key_count: usize,
    #[serde(default)]
    pub override_count: usize,
    /// Format 2 set this while overrides hid a change. The upgrade turns it into evidence.
    #[serde(default, skip_serializing)]
    pub(super) masks_change: bool,
    #[serde(default)]
    pub promotion: Promotion,
    pub last_apply: Option<LastApply>,
    #[serde(default)]
    pub reverted: Option<Blob<Reverted>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inheritance: Option<Blob<Inheritance>>,
    /// The datacenters that may hold the workspace's marker.
    pub marked: BTreeSet<String>,
    /// Those of them in which an apply has written, and so has certainly left one.
    #[serde(default)]
    pub written_to: BTreeSet<String>,

    /// In order of name. Only a transaction that saves or deletes a policy changes it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<Cover>,
    /// Only a transaction that holds the registry's lock changes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<Membership>,

    // What is going on.
    /// While this is set, no other apply may start.
    pub apply: Option<RunningApply>,
    /// The newest plan that is not speculative.
    pub latest_plan: Option<PlanId>,
    #[serde(default, rename = "soak")]
    pub unverified: Option<Unverified>,
    #[serde(default)]
    pub delivery: Option<Delivery>,
    /// The jobs that no other workspace may step through now.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub held_jobs: BTreeSet<JobName>,
    #[serde(rename = "freeze")]
    pub lock: Option<Lock>,
    pub drift: Option<Drift>,
    pub drift_plans: Option<DriftPlans>,
    /// Why the watcher cannot read the workspace's keys.
    #[serde(default)]
    pub unreadable: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct FormerName {
    pub name: String,
    pub until: Timestamp,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ConfigVersion {
    pub version: u64,
    pub format: String,
    pub document: Blob<Document>,
    pub created_by: String,
    pub created_at: Timestamp,
    pub commit: Option<Commit>,
    #[serde(default)]
    pub modules: Vec<ModuleCommit>,
    /// An admin on `*` has saved it, or has set the source at its commit.
    #[serde(default)]
    pub is_vouched: bool,
}

/// What the `ref` in a module's source led to.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ModuleCommit {
    pub url: String,
    pub reference: Option<String>,
    pub commit: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RunningApply {
    pub plan: PlanId,
    pub by: String,
    pub since: Timestamp,
    /// The plan has ended, but a batch is in doubt until Consul answers again.
    pub abandoned: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LastApply {
    pub plan: PlanId,
    pub at: Timestamp,
    /// What a revert of it goes back to.
    #[serde(default)]
    pub applied_before: Option<Applied>,
    #[serde(default)]
    pub half_applied_before: Option<PlanId>,
    /// Whether a revert of it brings back only values that have passed.
    #[serde(default)]
    pub had_all_passed_before: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Lock {
    pub holder: String,
    pub reason: String,
    pub since: Timestamp,
}

/// The drift that was last announced.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Drift {
    /// Of what differs, so that the same drift is not announced twice.
    pub fingerprint: Digest,
    pub count: usize,
    /// The first of them.
    pub paths: Vec<String>,
    pub since: Timestamp,
    /// The workspace's marker has gone too, as when Consul has been rebuilt.
    #[serde(default)]
    pub is_marker_missing: bool,
}

/// How often drift has started a plan lately.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct DriftPlans {
    pub streak: u32,
    pub last: Timestamp,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceStatus {
    /// The head of the branch when it was last fetched.
    pub commit: Option<Commit>,
    /// Why the last fetch gave no configuration.
    #[serde(with = "super::diagnostics")]
    pub errors: Vec<Diagnostic>,
    /// The next fetch looks the modules' refs up again, even if the branch has not moved.
    #[serde(default)]
    pub rechecks_modules: bool,
    /// `commit` is the one at which the source was set, and has given no configuration yet.
    #[serde(default)]
    pub awaits_first_commit: bool,
}

/// What the newest commit of a pull request would do to the workspace.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Preview {
    pub commit: String,
    /// There is none if the commit has errors, or no longer touches the workspace.
    pub plan: Option<PlanId>,
    #[serde(with = "super::diagnostics")]
    pub errors: Vec<Diagnostic>,
}

impl Workspace {
    pub fn new(id: WorkspaceId, name: String, now: Timestamp) -> Self {
        Self {
            id,
            name,
            created_at: now,
            former_names: Vec::new(),
            deleted_at: None,
            history_since: None,
            settings: Settings::default(),
            settings_version: 1,
            config: None,
            key_lines: None,
            variables: None,
            share: Share::default(),
            vault_reading: VaultReading::default(),
            overdue: BTreeSet::new(),
            reach: Reach::default(),
            generation: 0,
            uncovered_at: 0,
            renamed_at: 0,
            editors: BTreeMap::new(),
            variable_editors: BTreeMap::new(),
            source_status: SourceStatus::default(),
            previews: BTreeMap::new(),
            applied: None,
            half_applied: None,
            intended_takers: BTreeSet::new(),
            has_given_keys_away: false,
            state: None,
            serial: 0,
            key_count: 0,
            override_count: 0,
            masks_change: false,
            promotion: Promotion::default(),
            last_apply: None,
            reverted: None,
            inheritance: None,
            marked: BTreeSet::new(),
            written_to: BTreeSet::new(),
            policies: Vec::new(),
            team: None,
            apply: None,
            latest_plan: None,
            unverified: None,
            delivery: None,
            held_jobs: BTreeSet::new(),
            lock: None,
            drift: None,
            drift_plans: None,
            unreadable: None,
        }
    }

    /// What a plan is made from, unless its request says otherwise.
    pub fn desired(&self) -> Inputs {
        let config = self.config.as_ref();
        Inputs {
            config_version: config.map(|config| config.version),
            document: config.map(|config| config.document),
            key_lines: self.key_lines,
            commit: config.and_then(|config| config.commit.clone()),
            variables: self.variables,
            own_variables: self.variables,
            taken: self.share.taken.clone(),
            is_vouched: self.has_vouched_config() && self.has_vouched_variables(),
            ..Inputs::none(self.generation)
        }
    }

    /// What of the desired side is not applied, as a clause. Content counts, so an edit that is undone is no edit.
    pub fn unapplied(&self) -> Option<String> {
        let Some(config) = &self.config else {
            return self.settings.source.as_ref().map(|_| "its branch is not fetched yet".to_owned());
        };
        let applied = match &self.applied {
            Some(applied) if self.half_applied.is_none() => Some(&applied.inputs),
            _ => None,
        };
        let Some(applied) = applied.filter(|applied| applied.document == Some(config.document)) else {
            return Some(format!("configuration version {} is not applied", config.version));
        };
        let is_overridden = self.variable_editors.keys().any(|name| applied.overridden_variables.contains(name));
        if applied.own_variables != self.variables || is_overridden {
            return Some("a change to its variables is not applied".to_owned());
        }
        if applied.taken != self.share.taken {
            return Some("a change to a variable set is not applied".to_owned());
        }
        let is_rotated = |(name, value)| self.vault_reading.values.get(name).is_some_and(|newest| newest != value);
        if applied.vault_values.iter().any(is_rotated) {
            return Some("a secret has changed in Vault, and is not applied".to_owned());
        }
        if self.has_unapplied_name() {
            return Some("its configuration uses its name, and the new name is not applied".to_owned());
        }
        (applied.generation < self.uncovered_at).then(|| "the removal of an `ignore` glob is not applied".to_owned())
    }

    pub(super) fn has_unapplied_name(&self) -> bool {
        self.applied.as_ref().is_some_and(|applied| applied.inputs.generation < self.renamed_at)
    }

    /// Whether a verification is watching or replacing instances, or its automatic revert is yet to come.
    pub fn is_being_verified(&self) -> bool {
        self.unverified.as_ref().is_some_and(Unverified::is_under_way)
            || self.delivery.as_ref().is_some_and(|delivery| delivery.status == VerificationStatus::Running)
    }

    /// The plans that its record names, which must stay however old they are.
    pub fn plans_in_use(&self) -> impl Iterator<Item = PlanId> {
        let named = [
            self.applied.as_ref().map(|applied| applied.plan),
            self.last_apply.as_ref().map(|last| last.plan),
            self.apply.as_ref().map(|apply| apply.plan),
            self.half_applied,
            self.latest_plan,
        ];
        named.into_iter().flatten().chain(self.plans_in_play()).chain(self.overdue.clone())
    }

    pub fn is_desired_applied(&self) -> bool {
        self.unapplied().is_none()
    }

    /// Whether nothing that the plan rests on has changed since it was made.
    pub fn is_as_found_by(&self, plan: &Plan) -> bool {
        let base_serial = plan.outcome.as_ref().map(|outcome| outcome.base_serial);
        (plan.inputs.generation, base_serial) == (self.generation, Some(self.serial))
    }

    /// The part of Consul that its work waits on. The datacenters are known from its first apply on.
    pub fn destination(&self) -> Destination {
        self.plan_destination(Goal::State)
    }

    /// What making a plan waits on. One that needs no Vault, such as an override, does not wait behind those that do.
    pub fn plan_destination(&self, goal: Goal) -> Destination {
        let vaults =
            if goal == Goal::Configuration { self.share.vaults.iter().cloned().collect() } else { BTreeSet::new() };
        Destination::Consul {
            cluster: self.settings.cluster.clone(),
            datacenters: self.marked.clone(),
            vaults,
            prometheus: BTreeSet::new(),
        }
    }

    /// The plans that have ended, and that an edit of the workspace may still have to change.
    pub fn plans_in_play(&self) -> BTreeSet<PlanId> {
        let unverified = self.unverified.iter().flat_map(Unverified::plans);
        unverified.chain(self.delivery.as_ref().map(|delivery| delivery.plan)).collect()
    }

    /// The apply that a revert would undo. It must be `named`, if one is.
    pub fn revertible(&self, named: Option<PlanId>) -> Result<PlanId, Refusal> {
        let last = self.last_apply.as_ref().ok_or(Refusal::NothingToRevert)?.plan;
        if named.is_none_or(|named| named == last) { Ok(last) } else { Err(Refusal::NotLastApply(last)) }
    }

    /// `what` is the thing that would go round git.
    pub fn check_no_source(&self, what: &'static str) -> Result<(), Refusal> {
        let Some(source) = self.settings.source.clone() else { return Ok(()) };
        Err(Refusal::ManagedByGit { repository: source.repository, branch: source.branch, what })
    }

    /// The blobs that it needs. Every field is named, so that a new blob cannot be forgotten and then pruned.
    pub fn blobs(&self) -> impl Iterator<Item = Digest> {
        let Self {
            config,
            variables,
            applied,
            key_lines,
            state,
            last_apply,
            reverted,
            inheritance,
            promotion,
            unverified,
            reach: Reach { vouched_document, applied_script, unvouched_variables: _, has_teams_source: _ },
            id: _,
            name: _,
            created_at: _,
            settings: _,
            settings_version: _,
            share: _,
            vault_reading: _,
            overdue: _,
            generation: _,
            uncovered_at: _,
            renamed_at: _,
            former_names: _,
            deleted_at: _,
            history_since: _,
            editors: _,
            variable_editors: _,
            source_status: _,
            previews: _,
            half_applied: _,
            intended_takers: _,
            has_given_keys_away: _,
            serial: _,
            key_count: _,
            override_count: _,
            masks_change: _,
            marked: _,
            written_to: _,
            policies: _,
            team: _,
            apply: _,
            latest_plan: _,
            delivery: _,
            held_jobs: _,
            lock: _,
            drift: _,
            drift_plans: _,
            unreadable: _,
        } = self;
        let before_last = last_apply.iter().flat_map(|last| &last.applied_before);
        let way_back = unverified.iter().flat_map(|it| &it.way_back).flat_map(|way_back| &way_back.applied);
        let sides = applied.iter().chain(before_last).chain(way_back).flat_map(|side| side.inputs.blobs());
        let own = [digest(key_lines), digest(variables), digest(state), digest(reverted), digest(&promotion.evidence)]
            .into_iter()
            .flatten();
        let reach = [digest(vouched_document), digest(applied_script)].into_iter().flatten();
        own.chain(digest(inheritance)).chain(reach).chain(sides).chain(config.iter().flat_map(ConfigVersion::blobs))
    }

    /// Those whose approval of a plan of the desired side would be of their own work.
    pub(super) fn editors(&self) -> BTreeSet<String> {
        self.editors.keys().chain(self.variable_editors.values().map(|(subject, _)| subject)).cloned().collect()
    }

    /// For a plan that has just changed the state.
    pub(super) fn note_apply(&mut self, plan: &Plan, at: Timestamp, had_all_passed_before: bool) {
        let applied_before = self.applied.clone();
        let half_applied_before = self.half_applied;
        self.take_applied_side_from(plan);
        self.note_reach_of(plan);
        // A person has looked, and has accepted that the old markers are gone.
        if plan.cautions.contains(&Caution::MarkerMissing) {
            self.written_to.clear();
        }
        if plan.status == Status::Applied {
            let datacenters = plan.outcome.iter().flat_map(|found| &found.datacenters);
            self.written_to.extend(datacenters.filter(|(_, is_written)| **is_written).map(|(name, _)| name.clone()));
        }
        self.last_apply =
            Some(LastApply { plan: plan.id, at, applied_before, half_applied_before, had_all_passed_before });
    }

    /// For a plan that has changed the state, or has found that it need not.
    pub(super) fn take_applied_side_from(&mut self, plan: &Plan) {
        match (plan.status, plan.kind.goal()) {
            _ if plan.kind.is_speculative() => {}
            (_, Goal::State | Goal::Overrides | Goal::Pinned(_)) => {}
            (Status::NoChanges, Goal::Configuration) if self.has_nothing_newer_than(plan) => self.take_inputs_of(plan),
            (Status::NoChanges, _) => {}
            (Status::Applied, Goal::Configuration) => {
                self.forget_editors_of(&plan.inputs);
                self.take_inputs_of(plan);
            }
            (Status::Applied, Goal::Nothing) => {
                self.applied = None;
                self.half_applied = None;
            }
            (Status::Applied, Goal::Before(undone)) => self.go_back_by(plan, undone),
            _ => self.half_applied = Some(plan.id),
        }
    }

    fn take_inputs_of(&mut self, plan: &Plan) {
        self.applied = Some(Applied { plan: plan.id, inputs: plan.inputs.clone() });
        self.intended_takers.clear();
        self.half_applied = None;
        self.promotion.reverted_failure = None;
    }

    fn go_back_by(&mut self, revert: &Plan, undone: PlanId) {
        let (applied, half_applied) = match (self.way_back_from(undone), &self.last_apply) {
            (Some(way_back), _) if revert.kind.is_recovery() => (way_back.applied.clone(), way_back.half_applied),
            (_, Some(last)) if last.plan == undone => (last.applied_before.clone(), last.half_applied_before),
            // What came before is no longer on record, so only a new plan can say what is applied.
            _ => (self.applied.clone(), Some(revert.id)),
        };
        self.applied = applied.map(|before| Applied { plan: revert.id, ..before });
        self.half_applied = half_applied;
    }

    /// Whether neither the state nor the applied side has moved past the plan while it was being made.
    fn has_nothing_newer_than(&self, plan: &Plan) -> bool {
        plan.outcome.as_ref().is_some_and(|outcome| outcome.base_serial == self.serial)
            && self.applied.as_ref().is_none_or(|applied| applied.inputs.generation <= plan.inputs.generation)
    }

    /// An edit stops counting for self-approval once a plan that holds it has been applied.
    fn forget_editors_of(&mut self, applied: &Inputs) {
        // Nobody has reviewed the newest edits in a plan of an older version.
        if applied.config_version == self.config.as_ref().map(|config| config.version) {
            self.editors.retain(|_, generation| *generation > applied.generation);
            self.variable_editors.retain(|name, (_, generation)| {
                *generation > applied.generation || applied.overridden_variables.contains(name)
            });
        }
    }
}

impl ConfigVersion {
    pub fn blobs(&self) -> impl Iterator<Item = Digest> {
        let Self {
            document,
            version: _,
            format: _,
            created_by: _,
            created_at: _,
            commit: _,
            modules: _,
            is_vouched: _,
        } = self;
        [document.digest].into_iter()
    }
}

impl Lock {
    pub(super) fn blocker(&self) -> Blocker {
        Blocker::Locked { holder: self.holder.clone(), reason: self.reason.clone() }
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Reach {
    /// The last configuration that was vouched for. Its paths stay in reach through others' edits, until the next apply.
    pub vouched_document: Option<Blob<Document>>,
    /// The variables that someone else has set. Any of them could steer a path.
    pub unvouched_variables: BTreeSet<String>,
    /// That of the last apply of a configuration, for what it read.
    pub applied_script: Option<Blob<Script>>,
    /// The source was set while the workspace was a team's, so perhaps not by an admin on `*`.
    #[serde(default)]
    pub has_teams_source: bool,
}
