//! Why a plan is not applied. Auto-apply, rollouts, the API, the command line and the dashboard all ask here.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::blocker::Blocker;
use super::partner_not_ready::{PartnerNotReady, Why};
use super::partners::{self, Partners};
use crate::domain::policy::{self, judgment};
use crate::domain::promotion::order::Order;
use crate::domain::promotion::rollout::Rollout;
use crate::domain::verification::JobHolders;
use crate::domain::{Actor, Caution, Permission, Plan, RolloutId, RunningApply, Workspace};
use crate::model::{BlockerKind, Status, VerificationStatus};

/// What the blockers need to know beyond a plan's own workspace.
#[derive(Default)]
pub struct Surroundings {
    pub order: Order,
    /// Those of the plans that are asked about.
    pub rollouts: BTreeMap<RolloutId, Rollout>,
    /// Who holds the jobs that those plans step through.
    pub job_holders: JobHolders,
    pub partners: Partners,
}

/// All that keeps the plan from being applied now, in the order in which refusals name them.
pub fn of_plan(workspace: &Workspace, plan: &Plan, around: &Surroundings, now: Timestamp) -> Vec<Blocker> {
    if !plan.status.is_open() || plan.kind.is_speculative() {
        return Vec::new();
    }
    let rollout = around.rollout_of(plan);
    let start = rollout.and_then(|rollout| rollout.start.as_ref());
    let applies_itself = start.is_none() && plan.wants_to_apply_itself(&workspace.settings);
    // Whoever started the rollout, or chose the time, has accepted only the warnings that the plan had then.
    let accepted_at = start.map(|start| start.at).or(plan.schedule.as_ref().map(|schedule| Some(schedule.since)));
    let mut blockers = within_workspace(workspace, plan, applies_itself, now);
    blockers.extend(held_job(workspace, plan, &around.job_holders));
    if plan.awaits_move() {
        blockers.extend(partners_not_ready(workspace, plan, around, now).into_iter().map(Blocker::HandOver));
    }
    if applies_itself {
        blockers.extend(plan.cautions.iter().copied().map(Blocker::Warning));
        if plan.readers.are_unknown && !plan.is_urgent() {
            blockers.push(Blocker::ReadersUnknown);
        }
    } else if accepted_at.is_some_and(|at| plan.failed_upstream.since > at) {
        blockers.push(Blocker::Warning(Caution::FailedUpstream));
    }
    if (applies_itself || accepted_at.is_some()) && !plan.kind.is_recovery() {
        let is_waited_for =
            |blocker: &Blocker| plan.kind.applies_configuration() || matches!(blocker, Blocker::RevertFirst(_));
        blockers.extend(verification(workspace).filter(is_waited_for));
    }
    if plan.kind.applies_configuration() {
        blockers.extend(around.order.unready_for(workspace).map(Blocker::Order));
    }
    blockers.extend(rollout.and_then(|rollout| of_rollout(rollout, plan)));
    blockers.extend(plan.schedule.clone().filter(|schedule| now < schedule.at).map(Blocker::Scheduled));
    blockers
}

/// The blockers of the workspace's open plan. Without one, those that its next plan would meet.
pub fn of_workspace(workspace: &Workspace, open: Option<&Plan>, around: &Surroundings, now: Timestamp) -> Vec<Blocker> {
    if let Some(plan) = open {
        return of_plan(workspace, plan, around, now);
    }
    let mut blockers = Vec::from_iter(policy::in_force(&workspace.policies, now).map(Blocker::Freeze));
    blockers.extend(locks(workspace));
    blockers.extend(verification(workspace));
    if !workspace.is_desired_applied() {
        blockers.extend(around.order.unready_for(workspace).map(Blocker::Order));
    }
    blockers
}

/// A job that the plan needs, and that another workspace holds.
pub fn held_job(workspace: &Workspace, plan: &Plan, holders: &JobHolders) -> Option<Blocker> {
    plan.jobs_needed_to_apply().into_iter().find_map(|job| {
        let holder = holders.get(&job).filter(|holder| holder.workspace != workspace.name)?;
        Some(Blocker::JobIsHeld { job, holder: Some(holder.workspace.clone()), needs_person: holder.needs_person })
    })
}

impl Surroundings {
    pub fn rollout_of(&self, plan: &Plan) -> Option<&Rollout> {
        self.rollouts.get(&plan.rollout?)
    }
}

impl Blocker {
    /// Without what it says of workspaces that the actor may not view.
    pub fn seen_by(self, actor: &Actor) -> Self {
        match self {
            Self::Order(mut unready) => {
                unready.cause.take_if(|cause| !actor.can(Permission::View, &cause.workspace));
                Self::Order(unready)
            }
            Self::RolloutHalted(halt) => Self::RolloutHalted(halt.seen_by(actor)),
            Self::JobIsHeld { job, holder, needs_person } => {
                Self::JobIsHeld { job, holder: holder.filter(|name| actor.can(Permission::View, name)), needs_person }
            }
            other => other,
        }
    }
}

/// The policies, approvals, freezes and locks. They also hold up a hand-over that another workspace's plan would start.
fn within_workspace(workspace: &Workspace, plan: &Plan, applies_itself: bool, now: Timestamp) -> Vec<Blocker> {
    let mut blockers = Vec::new();

    // No policy could stop an automatic revert, so that one need not wait to be judged.
    if judgment::is_due(workspace, plan) && !plan.kind.is_recovery() {
        blockers.push(Blocker::PolicyPending);
    }
    blockers.extend(lacking_approval(workspace, plan, applies_itself));
    if !plan.passes_freezes() {
        blockers.extend(policy::in_force(&workspace.policies, now).map(Blocker::Freeze));
    }
    blockers.extend(locks(workspace));
    blockers
}

/// Why the keys of a plan that awaits their move cannot move now.
fn partners_not_ready(
    workspace: &Workspace,
    plan: &Plan,
    around: &Surroundings,
    now: Timestamp,
) -> Vec<PartnerNotReady> {
    let members = match partners::circle(workspace, plan, &around.partners) {
        Ok(members) => members,
        Err(not_ready) => return vec![not_ready],
    };
    // Whoever starts a rollout may apply each of its plans.
    let is_rollout_asked = around.rollout_of(plan).is_some_and(|it| it.start.is_some() || it.scheduled.is_some());
    let why_not = |(other, theirs): &(&Workspace, &Plan)| {
        if other.is_being_verified() {
            return Some(Why::Busy);
        }
        // The giver would go on holding the job, and its steps would spread a value that only the taker could mend.
        let is_giving = theirs.transfers().iter().any(|transfer| transfer.is_giving);
        if is_giving && other.apply.is_none() && !other.held_jobs.is_empty() {
            return Some(Why::Undelivered);
        } else if theirs.id == plan.id {
            return None;
        }
        let applies_itself = theirs.wants_to_apply_itself(&other.settings) && theirs.cautions.is_empty();
        let is_asked = theirs.valid_approvals(&other.settings) > 0
            || applies_itself
            || theirs.schedule.is_some()
            || (is_rollout_asked && theirs.rollout == plan.rollout);
        match within_workspace(other, theirs, false, now).first() {
            Some(Blocker::Freeze(freeze)) => Some(Why::Frozen { has_end: freeze.until.is_some() }),
            Some(Blocker::Locked { .. }) => Some(Why::Locked),
            Some(blocker) if blocker.kind() == BlockerKind::Approvals => Some(Why::Unapproved),
            Some(_) => Some(Why::Busy),
            None => (!is_asked).then_some(Why::Unasked),
        }
    };
    let describe = |member: &(&Workspace, &Plan)| {
        let why = why_not(member)?;
        let named = if member.1.id == plan.id { members.get(1).unwrap_or(member) } else { member };
        Some(PartnerNotReady { workspace: named.0.name.clone(), plan: Some(named.1.id), why })
    };
    members.iter().filter_map(describe).collect()
}

fn lacking_approval(workspace: &Workspace, plan: &Plan, applies_itself: bool) -> Option<Blocker> {
    let settings = &workspace.settings;
    if let Some(lacking) = plan.lacking_groups_in_words(settings) {
        return Some(Blocker::GroupApprovals(lacking));
    }
    let lacking = plan.lacking_approvals(settings);
    if lacking > 0 || plan.status != Status::Approved {
        return Some(Blocker::Approvals(lacking.max(1)));
    }
    (applies_itself && plan.overwrites_unseen(settings)).then_some(Blocker::Overwrites)
}

fn locks(workspace: &Workspace) -> impl Iterator<Item = Blocker> {
    let apply = workspace.apply.as_ref().map(|RunningApply { plan, by, abandoned, .. }| match abandoned {
        true => Blocker::Unsettled(*plan),
        false => Blocker::Applying { plan: *plan, by: by.clone() },
    });
    workspace.lock.as_ref().map(|lock| lock.blocker()).into_iter().chain(apply)
}

fn verification(workspace: &Workspace) -> Option<Blocker> {
    let unverified = workspace.unverified.as_ref()?;
    if unverified.revert_tries.is_some() {
        return Some(Blocker::RevertFirst(unverified.plan));
    }
    (unverified.status == VerificationStatus::Running).then_some(Blocker::Verifying(unverified.plan))
}

fn of_rollout(rollout: &Rollout, plan: &Plan) -> Option<Blocker> {
    if let Some(halt) = &rollout.halt {
        Some(Blocker::RolloutHalted(halt.clone()))
    } else if let Some(scheduled) = &rollout.scheduled {
        Some(Blocker::Scheduled(scheduled.schedule.clone()))
    } else if rollout.start.is_some() {
        Some(Blocker::RolloutTurn)
    } else if rollout.goes_by_itself() && !plan.awaits_start() {
        None
    } else {
        Some(Blocker::RolloutNotStarted)
    }
}
