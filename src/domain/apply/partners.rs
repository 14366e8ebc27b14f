//! Whether the other workspaces of a hand-over are ready for the move.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::blocker::Blocker;
use super::blockers::{self, Surroundings};
use crate::domain::plan::hand_over::Transfer;
use crate::domain::{Kind, Plan, PlanId, Refusal, Workspace, WorkspaceId};
use crate::model::{BlockerKind, Code, Status};

/// The workspaces that some plans hand keys to or take keys from, and theirs in turn.
pub type Partners = BTreeMap<WorkspaceId, Partner>;

pub struct Partner {
    pub workspace: Workspace,
    /// Those that are unfinished, and the latest.
    pub plans: Vec<Plan>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the plan hands keys over together with the workspace {workspace:?}, {why}")]
pub struct PartnerNotReady {
    pub workspace: String,
    pub plan: Option<PlanId>,
    pub why: Why,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Why {
    #[error("which has changed since, so the plan is about to go stale")]
    Changed,
    #[error("whose plan is being made")]
    Planning,
    #[error("which has no open plan that does its part; mend it if need be, and plan it again")]
    NoPlan,
    #[error("whose plan needs approval too")]
    Unapproved,
    #[error("whose plan nobody has approved or asked to apply; approve it, or apply this one as an operator of both")]
    Unasked,
    #[error("which is frozen")]
    Frozen { has_end: bool },
    #[error("which is locked")]
    Locked,
    #[error("and waits for an apply, a verification or a policy's check")]
    Busy,
    #[error("and the giver's canary has stopped midway; revert its change, or pass it, before its keys leave")]
    Undelivered,
    #[error("and the keys have yet to move; try again shortly")]
    NotMoved,
}

impl Why {
    pub fn needs_person(self) -> bool {
        matches!(
            self,
            Self::NoPlan
                | Self::Unapproved
                | Self::Unasked
                | Self::Locked
                | Self::Undelivered
                | Self::Frozen { has_end: false }
        )
    }
}

/// Each plan that must take part in the move, with `plan` first. A plan is made from its state after all its transfers,
/// so the move reaches as far as they do.
pub fn circle<'a>(
    workspace: &'a Workspace,
    plan: &'a Plan,
    partners: &'a Partners,
) -> Result<Vec<(&'a Workspace, &'a Plan)>, PartnerNotReady> {
    let mut members = vec![(workspace, plan)];
    let mut visited = 0;
    while let Some(&(_, own)) = members.get(visited) {
        visited += 1;
        for transfer in own.transfers() {
            let not_ready = |workspace: &str, why| PartnerNotReady { workspace: workspace.to_owned(), plan: None, why };
            let partner = current(transfer, partners).ok_or_else(|| not_ready(&transfer.other_name, Why::Changed))?;
            let known = members.iter().find(|(workspace, _)| workspace.id == transfer.other);
            match (known, partner.counterpart(own, transfer)) {
                (Some((_, known)), _) if mirrors(known, own, transfer) => {}
                (None, Some(found)) => members.push((&partner.workspace, found)),
                _ if partner.is_planning()
                    || partner.unaware_plan(own).is_some()
                    || partner.has_outdated_plan(partners) =>
                {
                    return Err(not_ready(&partner.workspace.name, Why::Planning));
                }
                _ => return Err(not_ready(&partner.workspace.name, Why::NoPlan)),
            }
        }
    }
    Ok(members)
}

/// Why the keys of a plan that awaits their move cannot move now.
pub(super) fn not_ready(
    workspace: &Workspace,
    plan: &Plan,
    around: &Surroundings,
    now: Timestamp,
) -> Vec<PartnerNotReady> {
    let members = match circle(workspace, plan, &around.partners) {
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
        match blockers::within_workspace(other, theirs, false, now).first() {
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

/// Refuses to start an apply from a state that the workspace does not have yet.
pub fn check_moved(plan: &Plan) -> Result<(), Refusal> {
    if plan.awaits_move() { Err(not_moved(plan)) } else { Ok(()) }
}

pub fn not_moved(plan: &Plan) -> Refusal {
    let workspace = plan.transfers().first().map(|transfer| transfer.other_name.clone()).unwrap_or_default();
    Refusal::Blocked(Blocker::HandOver(PartnerNotReady { workspace, plan: None, why: Why::NotMoved }))
}

/// For a plan that awaits its move: the plans to make again so that the sides fit, each with the side that it misses.
pub fn misfits<'a>(plan: &'a Plan, partners: &'a Partners) -> Vec<(&'a Plan, WorkspaceId)> {
    if let Some(transfer) = plan.transfers().iter().find(|transfer| current(transfer, partners).is_none()) {
        return vec![(plan, transfer.other)];
    }
    let unaware = |transfer: &Transfer| {
        let partner = current(transfer, partners).filter(|partner| partner.counterpart(plan, transfer).is_none())?;
        Some((partner.unaware_plan(plan)?, plan.workspace_id))
    };
    plan.transfers().iter().filter_map(unaware).collect()
}

impl Partner {
    /// Of several, one that people have approved, and then the newest.
    fn counterpart(&self, own: &Plan, transfer: &Transfer) -> Option<&Plan> {
        let fits =
            |plan: &&Plan| plan.awaits_move() && self.workspace.is_as_found_by(plan) && mirrors(plan, own, transfer);
        let rank = |plan: &&Plan| (plan.status == Status::Approved, plan.approvals.len(), plan.created_at);
        self.plans.iter().filter(fits).max_by_key(rank)
    }

    fn is_planning(&self) -> bool {
        self.plans.iter().any(|plan| plan.kind.applies_configuration() && plan.status.is_being_made())
    }

    fn has_outdated_plan(&self, partners: &Partners) -> bool {
        let mut transfers = self.plans.iter().filter(|plan| plan.awaits_move()).flat_map(Plan::transfers);
        transfers.any(|transfer| current(transfer, partners).is_none())
    }

    /// Its plan of the same branch or rollout, if that was made without knowing of `own`. It is made again only once.
    fn unaware_plan(&self, own: &Plan) -> Option<&Plan> {
        let is_unaware = |plan: &&Plan| {
            let has_met_the_keys = plan.diagnostics.iter().any(|it| Code::ABOUT_FOREIGN_KEYS.contains(&it.code));
            let is_worth_it = match plan.status {
                Status::Errored => {
                    plan.kind == Kind::Push && has_met_the_keys && self.workspace.latest_plan == Some(plan.id)
                }
                status => {
                    status.is_open()
                        && (plan.kind == Kind::Push || (plan.rollout.is_some() && plan.rollout == own.rollout))
                }
            };
            let is_second_try = plan.expected_partners.contains(&own.workspace_id)
                && (plan.created_at > own.created_at || plan.status == Status::Errored);
            is_worth_it && !is_second_try && plan.transfers().iter().all(|transfer| transfer.other != own.workspace_id)
        };
        self.plans.iter().find(is_unaware)
    }
}

/// The other side, unless it is gone or has changed since the plan was made.
fn current<'a>(transfer: &Transfer, partners: &'a Partners) -> Option<&'a Partner> {
    let is_unchanged =
        |it: &Workspace| (it.generation, it.serial) == (transfer.other_generation, transfer.other_serial);
    partners.get(&transfer.other).filter(|partner| is_unchanged(&partner.workspace))
}

/// Whether `theirs` does the other half of a transfer of `own`.
fn mirrors(theirs: &Plan, own: &Plan, transfer: &Transfer) -> bool {
    let wanted = (!transfer.is_giving, own.workspace_id, transfer.parcel);
    theirs.transfers().iter().any(|half| (half.is_giving, half.other, half.parcel) == wanted)
}
