//! Getting a change to the readers: who may replace an allocation now, and who takes over from whom.
//!
//! The promise: a configured value that has not passed reaches more instances than a step allows only after that step's
//! watch, unless a person passes it or breaks the glass. No allocation is replaced twice, and none of a job that another
//! workspace holds.

use std::collections::BTreeSet;

use super::proof::Proof;
use super::proof::orders::{Hold, Order};
use super::{Delivery, JobHolder, JobHolders};
use crate::domain::{Edit, Event, Plan, PlanId, Refusal, Workspace};
use crate::model::VerificationStatus::{self, Running};
use crate::model::{Code, Diagnostic};
use crate::readers::JobName;

impl Workspace {
    pub fn as_job_holder(&self) -> JobHolder {
        let is_stepping = self.delivery.as_ref().is_some_and(|it| it.status == Running && it.paused_by.is_none());
        let awaits_revert = self.unverified.as_ref().is_some_and(|it| it.revert_tries.is_some());
        let goes_on = self.apply.is_some() || (self.lock.is_none() && (is_stepping || awaits_revert));
        JobHolder { workspace: self.name.clone(), needs_person: !goes_on }
    }

    /// Whether its settings allow it to replace the job's allocations now.
    fn may_step_through(&self, job: &JobName) -> bool {
        self.settings.verify.iter().flat_map(|verify| &verify.canary).any(|canary| canary.lists(job))
    }

    /// A job that its plan steps through, and that the settings no longer allow.
    pub(super) fn forbidden_job(&self) -> Option<&JobName> {
        self.delivery.as_ref()?.jobs.iter().find(|job| !self.may_step_through(job))
    }

    /// Whether the plan may still replace instances, and has some left to.
    pub fn has_steps_left(&self, plan: &Plan) -> bool {
        self.delivery.as_ref().is_some_and(|delivery| delivery.plan == plan.id)
            && self.forbidden_job().is_none()
            && plan.proof.as_ref().is_some_and(Proof::has_steps_left)
    }

    /// Whether this plan's steps are under way, so that they can be paused.
    pub fn is_stepping(&self, plan: PlanId) -> bool {
        self.delivery.as_ref().is_some_and(|it| it.plan == plan && it.status == Running && !it.jobs.is_empty())
    }
}

impl Plan {
    pub fn stepped_jobs(&self) -> BTreeSet<JobName> {
        self.proof.as_ref().map(Proof::stepped_jobs).unwrap_or_default()
    }

    /// The jobs that it must hold before it writes, or the steps of their holder would spread its untried values. Any
    /// other plan answers trouble, so it writes at once, and only its steps wait.
    pub fn jobs_needed_to_apply(&self) -> BTreeSet<JobName> {
        if self.kind.applies_configuration() && !self.break_glass { self.stepped_jobs() } else { BTreeSet::new() }
    }
}

/// Decides which allocations to replace now, and returns all that Nomad is to be asked once the edit is stored.
pub fn order(edit: &mut Edit, id: PlanId, holders: &JobHolders) -> Result<Vec<Order>, Refusal> {
    if !edit.workspace.is_stepping(id) {
        return Ok(Vec::new());
    }
    let plan = edit.plan(id)?;
    let is_at_once = plan.break_glass;
    let jobs = plan.stepped_jobs();
    let (Some(verify), Some(mut proof)) = (plan.verify.clone(), plan.proof.clone()) else { return Ok(Vec::new()) };
    let held = jobs.iter().find(|job| holders.get(job).is_some_and(|holder| holder.workspace != edit.workspace.name));
    if held.is_none() {
        edit.workspace.held_jobs.extend(jobs.iter().cloned());
    }
    let wait_for_holder = if is_at_once { None } else { held.cloned().map(Hold::JobIsHeld) };
    proof.hold = own_hold(&edit.workspace).or(wait_for_holder);
    let (replacements, orders) =
        if proof.hold.is_none() { proof.choose(&verify, is_at_once) } else { Default::default() };
    for replacement in replacements {
        edit.record(Event::InstanceReplaced { plan: id, replacement: Box::new(replacement) });
    }
    edit.plan_mut(id)?.proof = Some(proof);
    Ok(orders)
}

/// The watch goes on meanwhile, so harm still fails the verification.
pub fn pause(edit: &mut Edit, id: PlanId, is_paused: bool) -> Result<(), Refusal> {
    let is_stepping = edit.workspace.is_stepping(id);
    let Some(delivery) = edit.workspace.delivery.as_mut() else { return Err(Refusal::NoSteps) };
    if !is_stepping {
        return Err(Refusal::NoSteps);
    } else if delivery.paused_by.is_some() == is_paused {
        return Ok(());
    }
    delivery.paused_by = is_paused.then(|| edit.subject.clone());
    let hold = own_hold(&edit.workspace);
    if let Some(proof) = &mut edit.plan_mut(id)?.proof {
        proof.hold = hold;
    }
    edit.record(Event::StepsPaused { plan: id, is_paused });
    Ok(())
}

/// For a plan that has just been made.
pub(in crate::domain) fn warning_of_pause(workspace: &Workspace, plan: &Plan) -> Option<Diagnostic> {
    let paused_by = workspace.delivery.as_ref()?.paused_by.as_ref()?;
    (!plan.is_way_out() && !plan.stepped_jobs().is_empty()).then(|| {
        Diagnostic::warning(Code::Waiting, format!("{paused_by} has paused the workspace's steps"))
            .detail("This plan takes them over, and replaces no instance until someone resumes it.")
    })
}

fn own_hold(workspace: &Workspace) -> Option<Hold> {
    let pause = workspace.delivery.as_ref().and_then(|delivery| delivery.paused_by.clone()).map(Hold::Paused);
    let lock = workspace.lock.as_ref().map(|lock| Hold::Locked(lock.holder.clone()));
    pause.or(lock).or(workspace.apply.is_some().then_some(Hold::Applying))
}

/// The proof whose unfinished work the workspace's next plan takes over.
pub(in crate::domain) fn unfinished(edit: &Edit) -> Option<&Proof> {
    edit.plan(edit.workspace.delivery.as_ref()?.plan).ok()?.proof.as_ref()
}

/// Makes the plan, which has just written, the one that is being delivered.
pub(super) fn begin(edit: &mut Edit, plan: &Plan, undone: &[PlanId]) -> Result<(), Refusal> {
    let earlier = edit.workspace.delivery.take();
    // After a failure, the trouble of an instance that lacks this change is that of the earlier one.
    let judges_old_instances = !plan.only_delivers && earlier.as_ref().is_none_or(|earlier| earlier.status == Running);
    if let Some(proof) = &mut edit.plan_mut(plan.id)?.proof {
        proof.begin(plan.id, undone, judges_old_instances);
    }
    edit.workspace.delivery = Some(Delivery {
        plan: plan.id,
        status: VerificationStatus::Inconclusive,
        jobs: plan.stepped_jobs(),
        paused_by: if plan.is_way_out() { None } else { earlier.and_then(|earlier| earlier.paused_by) },
    });
    Ok(())
}

pub(super) fn note_status(edit: &mut Edit, id: PlanId, status: VerificationStatus) {
    let Some(delivery) = edit.workspace.delivery.as_mut().filter(|delivery| delivery.plan == id) else { return };
    delivery.status = status;
    if status != Running {
        delivery.paused_by = None;
    }
    if status == VerificationStatus::Passed {
        edit.workspace.delivery = None;
    }
}

/// A workspace holds a job from its apply until all instances agree again. That is so even if it may no longer step
/// through the job, since another workspace's steps would spread its untried values.
pub(in crate::domain) fn release_jobs(edit: &mut Edit) {
    let workspace = &edit.workspace;
    if workspace.held_jobs.is_empty() {
        return;
    }
    let applying = workspace.apply.as_ref().and_then(|apply| edit.plan(apply.plan).ok());
    let mut needed = applying.map(Plan::stepped_jobs).unwrap_or_default();
    needed.extend(workspace.delivery.iter().flat_map(|delivery| delivery.jobs.iter().cloned()));
    edit.workspace.held_jobs.retain(|job| needed.contains(job));
}
