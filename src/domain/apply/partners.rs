//! The plans that make a hand-over together, and whether they fit each other.

use std::collections::BTreeMap;

use super::blocker::Blocker;
use super::partner_not_ready::{PartnerNotReady, Why};
use crate::domain::plan::hand_over::Transfer;
use crate::domain::{Kind, Plan, Refusal, Workspace, WorkspaceId};
use crate::model::{Code, Status};

/// The workspaces that some plans hand keys to or take keys from, and theirs in turn.
pub type Partners = BTreeMap<WorkspaceId, Partner>;

pub struct Partner {
    pub workspace: Workspace,
    /// Those that are unfinished, and the latest.
    pub plans: Vec<Plan>,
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
