//! A rollout's stages from left to right: each plan with its approvals, its blockers and its health.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use maud::{Markup, html};

use crate::domain::Plan;
use crate::domain::apply::blocker::Blocker;
use crate::domain::promotion::rollout;
use crate::features::plans::pages::shared;
use crate::features::rollouts::RolloutView;
use crate::features::rollouts::changes::SharedChange;
use crate::model::{Status, VerificationStatus};
use crate::ui::Result;
use crate::ui::parts::{self, Icon, Tone, count, one_line};
use crate::ui::visit::Visit;

const MOST_DIAGNOSTICS: usize = 3;
/// A stage with more takes a row of its own, and does not draw a health that has passed.
const MOST_IN_A_COLUMN: usize = 2;
/// So many plans are drawn at a time, shared among the stages on the page.
const MOST_MEMBERS: usize = 300;
const STAGES_PER_PAGE: usize = 30;

pub(super) fn show(visit: &Visit, view: &RolloutView, groups: &[SharedChange]) -> Result<Markup> {
    let odd = HashSet::<&str>::from_iter(groups.iter().flat_map(|group| &group.odd).map(|(name, _)| &**name));
    let yet_to_pass =
        HashSet::from_iter(view.plans().filter(|plan| !rollout::is_through(plan)).map(|plan| &*plan.workspace));
    let stages = visit.page_in("stages_page", STAGES_PER_PAGE)?.of(Vec::from_iter((1..).zip(&view.stages)));
    let most_members = MOST_MEMBERS / stages.items.len().max(1);
    let card = |number: usize, stage: &[Arc<Plan>]| -> Result<Markup> {
        let is_large = stage.len() > MOST_IN_A_COLUMN;
        let is_paged = stage.len() > most_members;
        let mut members = Vec::from_iter(stage.iter().map(Arc::as_ref));
        if is_paged {
            members.sort_by_cached_key(|plan| {
                (urgency(view, plan), !odd.contains(&*plan.workspace), plan.diagnostics.is_empty())
            });
        }
        let field = format!("stage_{number}_page");
        let members = visit.page_in(&field, most_members)?.of(members);
        let mut notes = Vec::from_iter(members.items.iter().map(|plan| notes(view, plan, &yet_to_pass)));
        let for_all = take_shared(&mut notes);
        Ok(html! {
            li.card.large[is_large] {
                .caption {
                    .heading { h2 { "Stage " (number) } span.muted { (count(stage.len(), "workspace")) } }
                    @if is_paged { p.hint { (tally(stage)) ". Those that need a look come first." } }
                    @for note in for_all { (note) }
                }
                .members {
                    @for (plan, notes) in members.items.iter().zip(notes) {
                        .member {
                            .heading { a.title href={ "/plans/" (plan.id) } { (plan.workspace) } (parts::status_badge(plan)) }
                            (facts(view, plan, odd.contains(&*plan.workspace)))
                            @for note in notes { (note) }
                            @if !is_large || plan.verification_status() != Some(VerificationStatus::Passed) { (parts::health(plan)) }
                        }
                    }
                }
                (visit.pager_in(&field, &members))
            }
        })
    };
    Ok(html! {
        ol #stages .stages aria-label="Stages" { @for (number, stage) in &stages.items { (card(*number, stage)?) } }
        (visit.pager_in("stages_page", &stages))
    })
}

/// The most urgent is 0.
fn urgency(view: &RolloutView, plan: &Plan) -> u8 {
    match plan.status {
        _ if rollout::is_through(plan) => 4,
        _ if rollout::is_under_way(plan) => 2,
        Status::Planned | Status::Approved if view.blockers_of(plan).iter().any(Blocker::needs_person) => 1,
        Status::Planned | Status::Approved | Status::Queued | Status::Planning => 3,
        _ => 0,
    }
}

/// Such as "Approved: 2,498. Errored: 2".
fn tally(stage: &[Arc<Plan>]) -> String {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for plan in stage {
        *counts.entry(parts::status_look(plan).2).or_default() += 1;
    }
    Vec::from_iter(counts.into_iter().map(|(status, count)| format!("{status}: {}", parts::number(count)))).join(". ")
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
fn notes(view: &RolloutView, plan: &Plan, yet_to_pass: &HashSet<&str>) -> Vec<Markup> {
    let summaries = plan.diagnostics.iter().take(MOST_DIAGNOSTICS).map(|found| one_line(&found.summary, 200));
    let mut notes =
        Vec::from_iter(summaries.map(|words| html! { p.caution { (Icon::Warning) (parts::sentence(&words)) } }));
    if plan.diagnostics.len() > MOST_DIAGNOSTICS {
        notes
            .push(html! { p.hint { "And " (plan.diagnostics.len() - MOST_DIAGNOSTICS) " more, on the plan's page." } });
    }
    notes.extend(blockers_to_tell(view, plan, yet_to_pass).into_iter().map(|blocker| parts::blockers([blocker])));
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
fn blockers_to_tell<'a>(view: &'a RolloutView, plan: &Plan, yet_to_pass: &HashSet<&str>) -> Vec<&'a Blocker> {
    let is_news = |blocker: &&Blocker| match blocker {
        Blocker::Approvals(_) | Blocker::GroupApprovals(_) => false,
        Blocker::Order(_) => !blocker.workspace().is_some_and(|name| yet_to_pass.contains(name)),
        _ => true,
    };
    view.blockers_of(plan).iter().filter(is_news).collect()
}
