//! What follows each event: the audit log, announcements, the forge's statuses, jobs, and planning again.

use serde_json::{Value, json};

use super::apply::{gates, scheduling};
use super::jobs::follow_ups::{
    ApplyOnTime, ApplyPlan, AwaitReaders, Conduct, DeleteMarkers, JudgePlan, MakePlan, PlanRepair, ReleaseOnTime,
    ReportInvalid, ReportPlan, SettleApply, SyncRepository, VerifyApply, WriteComment,
};
use super::plan::{planning, resurvey, review};
use super::promotion::after::is_glob;
use super::verification::proof::orders::Replacement;
use super::verification::{automatic_revert, delivery, verdict};
use super::workspace::{desired, drift, expiring};
use super::{Edit, Event, Goal, Job, JobRequest, Kind, Plan, PlanId, Refusal, SYSTEM, Settings, Topic, Trouble};
use crate::model::{AutoApply, Status, VerificationStatus};

/// What the service is to do, in the edit's own transaction.
pub enum Effect {
    /// `detail` is stored in the clear.
    Audit {
        subject: String,
        action: &'static str,
        target: String,
        detail: Value,
    },
    /// Tell the event stream, the requests that wait, and the workspace's receivers.
    Announce(Topic, Option<PlanId>),
    Enqueue(JobRequest),
    /// With the job's name. Whoever is running it can write nothing more.
    Revoke(String),
    /// Claim only what the state holds, less what is ignored now.
    ShrinkClaims,
    /// Claim the plan's keys and start its apply, or else hold it back.
    AutoApply(PlanId),
}

struct Consequences<'a> {
    edit: &'a mut Edit,
    effects: Vec<Effect>,
}

/// Follows the recorded events, and those that they cause in turn.
pub fn conclude(edit: &mut Edit) -> Result<Vec<Effect>, Refusal> {
    let mut consequences = Consequences { edit, effects: Vec::new() };
    while let Some(event) = consequences.edit.next_event() {
        consequences.follow(event)?;
    }
    delivery::release_jobs(consequences.edit);
    Ok(consequences.effects)
}

impl Consequences<'_> {
    fn follow(&mut self, event: Event) -> Result<(), Refusal> {
        let workspace = &self.edit.workspace;
        let name = workspace.name.clone();
        match event {
            Event::WorkspaceCreated => self.audit("workspace.create", name, json!({})),
            Event::WorkspaceDeleted { dependents } => {
                let cluster = workspace.settings.cluster.clone();
                let keys_left = workspace.key_count;
                self.unmark(cluster);
                self.audit("workspace.delete", name, json!({"keys_left": keys_left, "dependents": dependents.len()}));
            }
            Event::Renamed { from } => {
                self.audit("workspace.rename", name, json!({"from": from}));
                self.outdate_plans("the workspace was renamed")?;
                self.enqueue(Conduct);
            }
            Event::ConfigSaved => {
                let Some(config) = workspace.config.clone() else { return Ok(()) };
                let version = config.version;
                let commit = config.commit.map(|commit| commit.id);
                self.audit(
                    "config.put",
                    version,
                    json!({"version": version, "format": config.format, "commit": commit, "modules": config.modules}),
                );
                self.outdate_plans(&format!("configuration version {version} was saved"))?;
            }
            Event::VariableSet { name, sensitive } => {
                self.audit("variable.put", &name, json!({"sensitive": sensitive}));
                self.outdate_plans(&format!("the variable {name:?} was changed"))?;
            }
            Event::VariableDeleted { name } => {
                self.audit("variable.delete", &name, json!({}));
                self.outdate_plans(&format!("the variable {name:?} was changed"))?;
            }
            Event::SetChanged { set, names } => {
                self.audit("variable.inherit", &set, json!({"variables": names}));
                self.outdate_plans(&format!("the variable set {set:?} was changed"))?;
                self.retry_errored_push();
            }
            Event::SecretsRotated(names) => {
                self.audit("variable.rotate", name, json!({"variables": names}));
                self.outdate_plans("a secret has changed in Vault")?;
            }
            Event::PoliciesChanged => self.retry_errored_push(),
            Event::SettingsChanged { old } => self.settings_changed(&old)?,
            Event::ClusterChanged => self.outdate_plans("its cluster was changed")?,
            Event::TeamChanged => self.outdate_plans("its team was changed")?,
            Event::DatabaseRestored => {
                verdict::interrupt(self.edit, "the database was restored".to_owned())?;
                for id in self.edit.plans_where(|plan| plan.status.is_open()) {
                    planning::supersede(self.edit, id, "the database was restored")?;
                }
            }
            Event::Locked { reason } => self.audit("lock.put", name, json!({"reason": reason})),
            Event::Unlocked { holder } => self.audit("lock.delete", name, json!({"holder": holder})),
            Event::OutputsRevealed { names } => self.audit("outputs.reveal", name, json!({"outputs": names})),

            Event::PlanQueued(id) => {
                let plan = self.edit.plan(id)?;
                let mut detail = json!({
                    "mode": plan.kind.mode(), "speculative": plan.kind.is_speculative(), "adopt": plan.adopt,
                    "config_version": plan.inputs.config_version, "pin": plan.kind.pins(), "break_glass": plan.break_glass,
                });
                if plan.break_readers {
                    detail["break_readers"] = json!(true);
                }
                self.audit_as(plan.requested_by.clone(), "plan.create", id, detail);
                self.effects.push(Effect::Enqueue(MakePlan::request_for(self.edit.plan(id)?, &self.edit.workspace)));
            }
            Event::PlanMoved(id, status) => self.plan_moved(id, status)?,
            Event::PlanProgressed(id) => self.effects.push(Effect::Announce(Topic::Progress, Some(id))),
            Event::ApprovalGiven { plan, comment } => self.audit("plan.approve", plan, json!({"comment": comment})),
            Event::PlanCleared(id) => self.plan_cleared(id)?,
            Event::GlassBroken(id) => {
                let plan = self.edit.plan(id)?;
                let detail = json!({"comment": plan.comment, "summary": plan.summary()});
                self.audit_as(plan.requested_by.clone(), "plan.break_glass", id, detail);
                self.effects.push(Effect::Announce(Topic::BreakGlass, Some(id)));
            }
            Event::JudgmentDue(plan) => self.enqueue(JudgePlan { plan }),
            Event::JudgedAgain { plan: id, was } => {
                let status = self.edit.plan(id)?.status;
                self.rewrite_comment(id)?;
                self.effects.push(Effect::Announce(Topic::Progress, Some(id)));
                if status != was {
                    self.audit("plan.judge", id, json!({"was": was, "status": status}));
                }
            }
            Event::PlanRejected { plan, comment } => self.audit("plan.reject", plan, json!({"comment": comment})),
            Event::PlanCanceled { plan, was } => {
                self.audit("plan.cancel", plan, json!({"status": was}));
                match self.edit.plan(plan)?.status {
                    // The apply may be resting between tries, and is to stop now.
                    Status::Applying => self.enqueue_apply(plan)?,
                    _ => self.revoke(MakePlan { plan }),
                }
            }
            Event::PlanOvertaken(id) => {
                planning::supersede(self.edit, id, "the workspace changed while it was being made")?;
                let is_destroyed = self.edit.workspace.applied.is_none() && self.edit.workspace.last_apply.is_some();
                self.plan_again(id, is_destroyed)?;
            }
            Event::Scheduled(plan, at) => {
                self.audit("plan.schedule", plan, json!({"at": at}));
                self.effects.push(Effect::Announce(Topic::Progress, Some(plan)));
                self.enqueue(ApplyOnTime { plan });
            }
            Event::Unscheduled(plan, at) => {
                self.audit("plan.unschedule", plan, json!({"at": at}));
                self.effects.push(Effect::Announce(Topic::Progress, Some(plan)));
            }
            Event::ScheduleMissed(plan, at) => {
                self.audit_as(SYSTEM.to_owned(), "plan.schedule_missed", plan, json!({"at": at}));
                self.effects.push(Effect::Announce(Topic::ScheduleMissed, Some(plan)));
            }
            Event::KeysMoved(id) => {
                let transfers = self.edit.plan(id)?.transfers().iter().map(|transfer| {
                    json!({if transfer.is_giving { "to" } else { "from" }: transfer.other_name, "keys": transfer.key_count})
                });
                self.audit("plan.hand_over", id, json!({"transfers": Vec::from_iter(transfers)}));
                self.effects.push(Effect::Announce(Topic::Progress, Some(id)));
                self.outdate_plans(&format!("plan {id} has handed keys over"))?;
            }
            Event::OverridesArrived(plan) => {
                if self.edit.plan(plan)?.expiry.is_some() {
                    self.enqueue(ReleaseOnTime { plan });
                }
            }
            Event::HandOverOutdated(id) => self.plan_again(id, false)?,
            Event::ApplyStarted(id) => {
                let plan = self.edit.plan(id)?;
                let approvers: Vec<&str> = plan.approvals.iter().map(|approval| &*approval.subject).collect();
                let mut detail = json!({"approvers": approvers, "summary": plan.summary()});
                if plan.kind.goal().is_narrow()
                    && let Some(outcome) = plan.outcome.as_ref()
                {
                    detail["paths"] = json!(outcome.paths);
                    detail["comment"] = json!(plan.comment);
                }
                if !plan.readers.shown_as_broken.is_empty() {
                    detail["broken_readers"] = json!(plan.readers.shown_as_broken);
                }
                self.audit_as(plan.applied_by.clone().unwrap_or_default(), "plan.apply", id, detail);
                self.enqueue_apply(id)?;
            }
            Event::ApplyAbandoned(plan) => self.audit("plan.abandon", plan, json!({})),
            Event::ApplyUnsettled(plan) => {
                self.revoke(ApplyPlan { plan });
                self.enqueue(SettleApply { plan });
            }
            Event::ApplyEnded { plan, status, writes } => {
                let has_changed_state = workspace.last_apply.as_ref().is_some_and(|last| last.plan == plan);
                self.revoke(ApplyPlan { plan });
                self.revoke(SettleApply { plan });
                self.effects.extend((!has_changed_state).then_some(Effect::ShrinkClaims));
                self.audit("plan.finish", plan, json!({"status": status, "writes": writes}));
            }
            Event::StateChanged(id) => self.state_changed(id)?,
            Event::PlanHeldBack(id) => {
                let plan = self.edit.plan(id)?;
                match plan.kind {
                    _ if plan.waits_its_turn => {}
                    Kind::Expiry(_) => self.effects.push(Effect::Announce(Topic::NotReleased, Some(id))),
                    Kind::Recovery(_) => automatic_revert::leave_to_a_person(self.edit),
                    _ => {}
                }
                self.effects.push(Effect::Announce(Topic::Progress, Some(id)));
                self.enqueue(Conduct);
            }
            Event::UpstreamFailed(id) => {
                let plan = self.edit.plan(id)?;
                let outdated = plan.approvals.iter().filter(|approval| plan.is_outdated(approval));
                let approvers = Vec::from_iter(outdated.map(|approval| &approval.subject));
                self.audit_as(SYSTEM.to_owned(), "plan.failed_upstream", id, json!({"approvals_ended": approvers}));
                self.effects.push(Effect::Announce(Topic::Progress, Some(id)));
            }
            Event::VerificationStarted(plan) => self.enqueue(VerifyApply { plan }),
            Event::VerificationEnded(id, status) => {
                let plan = self.edit.plan(id)?;
                let reason = plan.verification.as_ref().and_then(|verification| verification.reason.clone());
                let has_revert_failed = plan.kind.is_recovery() && status == VerificationStatus::Failed;
                if plan.reported_commit().is_some() {
                    self.enqueue(ReportPlan { plan: id });
                }
                self.effects.push(Effect::Announce(Topic::Verification(status), Some(id)));
                if has_revert_failed {
                    self.effects.push(Effect::Announce(Topic::RevertDidNotHelp, Some(id)));
                    self.audit("plan.revert_did_not_help", id, json!({"reason": reason}));
                }
                // The verdict may halt a rollout, or add or end a warning in the stages after this one.
                self.enqueue(Conduct);
                self.audit("plan.verify", id, json!({"status": status, "reason": reason}));
            }
            Event::InstanceReplaced { plan, replacement } => {
                let Replacement { job, instance } = *replacement;
                let detail = json!({"job": job.to_string(), "allocation": instance.id, "name": instance.name});
                self.audit("plan.replace", plan, detail);
            }
            Event::StepsPaused { plan, is_paused } => {
                self.audit(if is_paused { "plan.pause" } else { "plan.resume" }, plan, json!({}));
                self.effects.push(Effect::Announce(Topic::Progress, Some(plan)));
            }
            Event::WatchesWaived { plan, comment } => self.audit("plan.waive_watch", plan, json!({"comment": comment})),

            Event::DriftDetected => {
                self.effects.push(Effect::Announce(Topic::DriftDetected, None));
                self.repair_drift();
            }
            Event::DriftCleared => {
                self.effects.push(Effect::Announce(Topic::DriftCleared, None));
                drift::supersede_repairs(self.edit, "the drift has cleared")?;
            }
            Event::SourceFailed(commit) => {
                self.effects.push(Effect::Announce(Topic::SourceFailed, None));
                if let Some(commit) = commit {
                    self.enqueue(ReportInvalid { workspace: name, commit });
                }
            }
        }
        Ok(())
    }

    fn settings_changed(&mut self, old: &Settings) -> Result<(), Refusal> {
        let new = self.edit.workspace.settings.clone();
        self.audit("settings.update", self.edit.workspace.name.clone(), new.changes_from(old));
        if new.cluster != old.cluster {
            self.unmark(old.cluster.clone());
        }
        if new.source != old.source
            && let Some(source) = new.source.as_ref()
        {
            self.enqueue(SyncRepository { repository: source.repository.clone() });
        }
        if (&new.ignore, &new.sensitive) != (&old.ignore, &old.sensitive) {
            self.effects.push(Effect::ShrinkClaims);
        }
        if new.after != old.after {
            self.enqueue(Conduct);
        }
        if new.on_drift != old.on_drift {
            self.repair_drift();
        }
        verdict::stop_forbidden_steps(self.edit)?;
        self.outdate_plans("a setting that bears on it was changed")?;
        review::recount(self.edit)
    }

    fn plan_cleared(&mut self, id: PlanId) -> Result<(), Refusal> {
        let settings = &self.edit.workspace.settings;
        let plan = self.edit.plan(id)?;
        if plan.status != Status::Approved || !plan.wants_to_apply_itself(settings) {
            return Ok(());
        }
        // A rollout or a glob can stand for thousands of workspaces. The conductor reads those once for all plans.
        let has_many_to_heed = plan.rollout.is_some() || settings.after.iter().any(|entry| is_glob(entry));
        // Only the conductor can lock the other workspaces of a hand-over.
        if (has_many_to_heed && plan.kind.applies_configuration()) || plan.awaits_move() {
            return gates::wait_its_turn(self.edit, id);
        }
        self.effects.push(Effect::AutoApply(id));
        Ok(())
    }

    fn plan_moved(&mut self, id: PlanId, status: Status) -> Result<(), Refusal> {
        let plan = self.edit.plan(id)?;
        let Plan { kind, trouble, rollout, .. } = *plan;
        let awaits_readers = resurvey::is_due(plan);
        let awaits_move = plan.awaits_move();
        if plan.reported_commit().is_some() && status != Status::Planning {
            if !status.is_running() {
                self.rewrite_comment(id)?;
            }
            self.enqueue(ReportPlan { plan: id });
        }
        self.effects.push(Effect::Announce(Topic::Plan(status), Some(id)));
        if awaits_readers {
            self.enqueue(AwaitReaders { plan: id });
        }
        if (rollout.is_some() && status.has_ended_badly()) || awaits_move {
            self.enqueue(Conduct);
        }
        if let Kind::Expiry(made_by) = kind
            && expiring::note_end(self.edit, id, made_by)?
        {
            self.effects.push(Effect::Announce(Topic::NotReleased, Some(id)));
        }
        if matches!(status, Status::Stale | Status::Errored)
            && let Some(schedule) = &self.edit.plan(id)?.schedule
        {
            let at = schedule.at;
            // A plan that takes its place is not scheduled, so nothing will be written at that time.
            scheduling::miss(self.edit, id, at, &format!("The plan is {status}."))?;
        }
        // The drift was announced already, so no later event would plan its repair again.
        if (kind, status, trouble) == (Kind::Repair, Status::Errored, Some(Trouble::ConsulUnavailable)) {
            self.repair_drift();
        }
        if let Kind::Recovery(plan) = kind
            && automatic_revert::after_status_change(self.edit, status, trouble)
        {
            self.enqueue(VerifyApply { plan });
        }
        Ok(())
    }

    fn state_changed(&mut self, id: PlanId) -> Result<(), Refusal> {
        let applied = self.edit.plan(id)?.clone();
        let goal = applied.kind.goal();
        let is_whole = applied.status == Status::Applied;
        for plan in expiring::overdue_after(self.edit, &applied).into_iter().chain(applied.expiry.map(|_| id)) {
            self.enqueue(ReleaseOnTime { plan });
        }
        if let Kind::Requested(Goal::Before(_)) = applied.kind {
            // Auto-apply is turned off, so that the next push does not write again what has just been undone.
            let settings = Settings { auto_apply: AutoApply::Off, ..self.edit.workspace.settings.clone() };
            desired::save_settings(self.edit, settings);
        } else if is_whole && !applied.kind.is_recovery() && drift::is_ended_by(&self.edit.workspace, &applied) {
            drift::clear(self.edit);
        }
        for lost in self.edit.plans_where(|plan| plan.status.is_open()) {
            planning::supersede(self.edit, lost, &format!("plan {id} changed the state"))?;
            // A destroy, or an apply that someone may have stopped, must not be undone with nobody looking.
            let is_newer = self.edit.plan(lost)?.inputs.generation > applied.inputs.generation;
            if !self.edit.workspace.is_desired_applied() {
                self.plan_again(lost, goal == Goal::Nothing || !(is_whole || is_newer))?;
            }
        }
        Ok(())
    }

    /// Makes the open plans of an earlier generation stale.
    fn outdate_plans(&mut self, cause: &str) -> Result<(), Refusal> {
        let generation = self.edit.workspace.generation;
        for id in self.edit.plans_where(|plan| plan.status.is_open() && plan.inputs.generation < generation) {
            planning::supersede(self.edit, id, cause)?;
            self.plan_again(id, false)?;
        }
        Ok(())
    }

    /// Replaces a stale plan that nobody would ask for again: a repair, or one of what git holds.
    fn plan_again(&mut self, stale: PlanId, review_first: bool) -> Result<(), Refusal> {
        let workspace = &self.edit.workspace;
        let stale = self.edit.plan(stale)?;
        if stale.kind == Kind::Repair {
            self.repair_drift();
            return Ok(());
        }
        // A new commit, and a new source, bring a plan of their own.
        let is_of_head = workspace.source_status.commit.is_some()
            && stale.inputs.config_version == workspace.config.as_ref().map(|config| config.version);
        let successors = self.edit.plans_where(|plan| {
            (plan.status.is_running() || plan.status.is_open())
                && plan.kind.applies_configuration()
                && plan.inputs.generation == workspace.generation
        });
        if !stale.kind.applies_configuration() || !is_of_head || !successors.is_empty() {
            return Ok(());
        }
        let mut plan = planning::draft_again(self.edit, stale);
        plan.review_first |= review_first;
        planning::queue(self.edit, plan).map(drop)
    }

    /// A sync plans the branch's head again if its plan has errored, and what made it error may have changed since.
    fn retry_errored_push(&mut self) {
        let workspace = &self.edit.workspace;
        let is_at_work =
            workspace.latest_plan.is_some_and(|id| self.edit.plan(id).is_ok_and(|plan| plan.status != Status::Errored));
        if let Some(source) = &workspace.settings.source
            && !workspace.is_desired_applied()
            && !is_at_work
        {
            self.enqueue(SyncRepository { repository: source.repository.clone() });
        }
    }

    fn repair_drift(&mut self) {
        if drift::wants_repair(&self.edit.workspace) {
            self.enqueue(PlanRepair { workspace: self.edit.workspace.id });
        }
    }

    /// Has a job remove the workspace's markers from a cluster that it has left.
    fn unmark(&mut self, cluster: String) {
        let datacenters = Vec::from_iter(std::mem::take(&mut self.edit.workspace.marked));
        if !datacenters.is_empty() {
            self.enqueue(DeleteMarkers { workspace: self.edit.workspace.id, cluster, datacenters });
        }
    }

    /// For the plan of a pull request. Any other has no comment.
    fn rewrite_comment(&mut self, id: PlanId) -> Result<(), Refusal> {
        let plan = self.edit.plan(id)?;
        if let (Some(commit), Some(number)) = (plan.reported_commit(), plan.kind.pull_request()) {
            self.enqueue(WriteComment { repository: commit.repository.clone(), number });
        }
        Ok(())
    }

    fn enqueue(&mut self, job: impl Job) {
        self.effects.push(Effect::Enqueue(job.request(Some(&self.edit.workspace))));
    }

    fn enqueue_apply(&mut self, id: PlanId) -> Result<(), Refusal> {
        self.effects.push(Effect::Enqueue(ApplyPlan::request_for(self.edit.plan(id)?, &self.edit.workspace)));
        Ok(())
    }

    fn revoke(&mut self, job: impl Job) {
        self.effects.push(Effect::Revoke(job.name()));
    }

    fn audit(&mut self, action: &'static str, target: impl ToString, detail: Value) {
        self.audit_as(self.edit.subject.clone(), action, target, detail);
    }

    fn audit_as(&mut self, subject: String, action: &'static str, target: impl ToString, detail: Value) {
        self.effects.push(Effect::Audit { subject, action, target: target.to_string(), detail });
    }
}
