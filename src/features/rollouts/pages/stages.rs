//! A rollout's stages from left to right: each plan with its approvals, its blockers and its health.

use std::collections::BTreeSet;

use maud::{Markup, html};

use crate::domain::Plan;
use crate::domain::apply::blocker::Blocker;
use crate::domain::promotion::rollout;
use crate::features::plans::pages::shared;
use crate::features::rollouts::RolloutView;
use crate::features::rollouts::changes::SharedChange;
use crate::model::{Status, VerificationStatus};
use crate::ui::parts::{self, Icon, Tone, count, one_line};

const MOST_DIAGNOSTICS: usize = 3;
/// A stage with more takes a row of its own, and does not draw a health that has passed.
const MOST_IN_A_COLUMN: usize = 2;

pub(super) fn show(view: &RolloutView, groups: &[SharedChange]) -> Markup {
    let odd = BTreeSet::from_iter(groups.iter().flat_map(|group| &group.odd).map(|(name, _)| name));
    html! {
        ol #stages .stages aria-label="Stages" {
            @for (number, stage) in (1..).zip(&view.stages) {
                @let is_large = stage.len() > MOST_IN_A_COLUMN;
                @let mut notes = Vec::from_iter(stage.iter().map(|plan| notes(view, plan)));
                @let for_all = take_shared(&mut notes);
                li.card.large[is_large] {
                    .caption {
                        .heading { h2 { "Stage " (number) } span.muted { (count(stage.len(), "workspace")) } }
                        @for note in for_all { (note) }
                    }
                    .members {
                        @for (plan, notes) in stage.iter().zip(notes) {
                            .member {
                                .heading { a.title href={ "/plans/" (plan.id) } { (plan.workspace) } (parts::status_badge(plan)) }
                                (facts(view, plan, odd.contains(&plan.workspace)))
                                @for note in notes { (note) }
                                @if !is_large || plan.verification_status() != Some(VerificationStatus::Passed) { (parts::health(plan)) }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn facts(view: &RolloutView, plan: &Plan, is_odd: bool) -> Markup {
    let approvers = plan.approvals.iter().filter(|given| !plan.is_outdated(given)).map(|given| &*given.subject);
    let approvers = Vec::from_iter(approvers).join(", ");
    html! {
        p.meta {
            (parts::counts(&plan.summary()))
            @if plan.status.is_open() && let Some(workspace) = view.workspace_of(plan) {
                span.approvals.lacking[plan.status == Status::Planned] {
                    (shared::approvals(plan, &workspace.settings))
                    @if !approvers.is_empty() { " (" (one_line(&approvers, 80)) ")" }
                }
            }
            @if is_odd { (parts::tag(Tone::Warning, "unlike the others")) }
        }
    }
}

/// A plan's warnings and blockers, and what will be watched after its apply.
fn notes(view: &RolloutView, plan: &Plan) -> Vec<Markup> {
    let summaries = plan.diagnostics.iter().take(MOST_DIAGNOSTICS).map(|found| one_line(&found.summary, 200));
    let mut notes =
        Vec::from_iter(summaries.map(|words| html! { p.caution { (Icon::Warning) (parts::sentence(&words)) } }));
    if plan.diagnostics.len() > MOST_DIAGNOSTICS {
        notes
            .push(html! { p.hint { "And " (plan.diagnostics.len() - MOST_DIAGNOSTICS) " more, on the plan's page." } });
    }
    notes.extend(blockers_to_tell(view, plan).into_iter().map(|blocker| parts::blockers([blocker])));
    if plan.verify.is_some() && plan.status.is_open() {
        notes.push(html! { p.hint { (plan.promise().join(" ")) } });
    }
    notes
}

/// What every plan of a stage has, such as a freeze, is said once.
fn take_shared(notes: &mut [Vec<Markup>]) -> Vec<Markup> {
    let [first, others @ ..] = notes else { return Vec::new() };
    let is_shared =
        |note: &mut Markup| !others.is_empty() && others.iter().all(|own| own.iter().any(|it| it.0 == note.0));
    let shared = Vec::from_iter(first.extract_if(.., is_shared));
    for own in others {
        own.retain(|note| shared.iter().all(|told| told.0 != note.0));
    }
    shared
}

/// Approvals are counted beside the plan. That a stage waits for this rollout's earlier ones goes without saying.
fn blockers_to_tell<'a>(view: &'a RolloutView, plan: &Plan) -> Vec<&'a Blocker> {
    let is_yet_to_pass = |name: &str| view.plans().any(|other| other.workspace == name && !rollout::is_through(other));
    let is_news = |blocker: &&Blocker| match blocker {
        Blocker::Approvals(_) | Blocker::GroupApprovals(_) => false,
        Blocker::Order(_) => !blocker.workspace().is_some_and(is_yet_to_pass),
        _ => true,
    };
    view.blockers_of(plan).iter().filter(is_news).collect()
}
