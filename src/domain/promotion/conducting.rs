//! What a rollout does next, given its plans and their blockers.

use jiff::Timestamp;

use super::halt::Halt;
use super::rollout::{self, Plans, Rollout};
use crate::domain::Plan;
use crate::domain::apply::blocker::Blocker;
use crate::domain::apply::blockers::{self, Surroundings};
use crate::model::{BlockerKind, RolloutMode, RolloutStatus};

pub enum Step<'a> {
    Wait,
    Apply(Vec<&'a Plan>),
    Halt(Halt),
    Finish,
}

/// For a rollout that has been started, or that goes by itself.
pub fn next_step<'a>(rollout: &Rollout, plans: &'a Plans, around: &Surroundings, now: Timestamp) -> Step<'a> {
    let status = rollout.status(plans);
    match rollout.why_halted(plans) {
        _ if status.is_over() => return Step::Finish,
        Some(halt) if !halt.ends_by_itself => return Step::Halt(halt),
        _ if matches!(status, RolloutStatus::Planning | RolloutStatus::Halted) => return Step::Wait,
        _ => {}
    }
    let blockers_of = |plan: &Plan| {
        let workspace = around.order.get(&plan.workspace);
        let mut blockers = workspace.map_or_else(Vec::new, |workspace| blockers::of_plan(workspace, plan, around, now));
        blockers.retain(|blocker| blocker.kind() != BlockerKind::Rollout);
        blockers
    };
    let halt_at = |plan: &Plan| blockers_of(plan).iter().find_map(|blocker| halt_for(plan, blocker));
    let next = rollout.next_stage(plans);
    if rollout.start.is_some() {
        let is_known = |plan: &Plan| around.order.get(&plan.workspace).is_some();
        let is_clear = |plan: &&Plan| plan.status.is_open() && is_known(plan) && blockers_of(plan).is_empty();
        if rollout.mode == RolloutMode::Repair {
            let is_started = |plan: &&Plan| rollout.start.as_ref().is_some_and(|start| start.covers(plan));
            let goes_on = |plan: &&Plan| {
                plan.status.is_running() || (plan.status.is_open() && is_started(plan) && halt_at(plan).is_none())
            };
            if next.iter().any(goes_on) {
                return Step::Apply(next.into_iter().filter(is_started).filter(is_clear).collect());
            }
            let halt = |plan: &&Plan| rollout.halt_at(plan).or_else(|| halt_at(plan));
            return next.iter().find_map(halt).map_or(Step::Wait, Step::Halt);
        }
        return match next.iter().find_map(|plan| halt_at(plan)) {
            Some(halt) => Step::Halt(halt),
            None => Step::Apply(next.into_iter().filter(is_clear).collect()),
        };
    }

    // A push's plans go their own ways, and may wait for their review. So it halts only when none of them can go on.
    let is_about_review = |blocker: &Blocker| matches!(blocker.kind(), BlockerKind::Approvals | BlockerKind::HandOver);
    let is_stuck = |plan: &&Plan| {
        let awaits_review = blockers_of(plan).iter().any(is_about_review);
        plan.waiting_for.is_some() && !awaits_review && halt_at(plan).is_some()
    };
    let goes_on = |plan: &Plan| rollout::is_under_way(plan) || (plan.waits_its_turn && halt_at(plan).is_none());
    if plans.iter().any(goes_on) || !next.iter().all(is_stuck) {
        return Step::Wait;
    }
    next.first().and_then(|plan| halt_at(plan)).map_or(Step::Wait, Step::Halt)
}

/// What refuses a start. `next` are the plans of the next stage. A repair starts if any of its plans can.
pub fn obstacle_to_start<'a>(mode: RolloutMode, next: &[(&'a Plan, &'a [Blocker])]) -> Option<(&'a Plan, &'a Blocker)> {
    let obstacle = |(plan, blockers): &(&'a Plan, &'a [Blocker])| {
        Some((*plan, blockers.iter().find(|blocker| blocker.keeps_rollout_from_starting())?))
    };
    if mode == RolloutMode::Repair && next.iter().any(|one| one.0.status.is_open() && obstacle(one).is_none()) {
        return None;
    }
    next.iter().find_map(obstacle)
}

/// What is true now of a halt on record. `next` are the plans of the next stage, each with its blockers.
pub fn present_cause(halt: Halt, next: &[(&Plan, &[Blocker])]) -> Halt {
    let halt_at = |(plan, blockers): &(&Plan, &[Blocker])| blockers.iter().find_map(|blocker| halt_for(plan, blocker));
    let own = next.iter().find(|(plan, _)| Some(plan.id) == halt.plan);
    if halt.is_cause_hidden && own.is_some() {
        return halt;
    }
    let over = Halt { why: "what halted it there is over; start the rollout again".to_owned(), upstream: None, ..halt };
    own.and_then(halt_at).or_else(|| next.iter().find_map(halt_at)).unwrap_or(over)
}

/// A rollout waits out a freeze, even one with no end.
fn halt_for(plan: &Plan, blocker: &Blocker) -> Option<Halt> {
    let remedy = match blocker {
        Blocker::Locked { .. } => "; unlock it, and start the rollout again",
        Blocker::Order(_) => ", and start the rollout again",
        Blocker::Warning(_) => "; apply that plan by hand, or start the rollout again",
        _ => "",
    };
    let halts = blocker.needs_person() && blocker.kind() != BlockerKind::Freeze;
    let upstream = blocker.workspace().map(str::to_owned);
    let is_cause_hidden = blocker.kind() == BlockerKind::Warning;
    halts.then(|| Halt { upstream, is_cause_hidden, ..Halt::new(plan, format!("{blocker}{remedy}")) })
}
