//! All that has happened to a rollout, oldest first: who decided what, each comment, and each halt.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use maud::{Markup, html};

use super::review;
use crate::domain::Approval;
use crate::domain::promotion::decision::Decision;
use crate::features::plans::pages::shared::{activity_entry, verdict_in_words};
use crate::features::rollouts::RolloutView;
use crate::model::RolloutAction;
use crate::ui::parts::{Icon, Tone, ago, count, one_line, with_short_ids};

const MOST_NAMED: usize = 3;

pub(super) fn show(view: &RolloutView) -> Markup {
    let rollout = &view.rollout;
    let asked = html! { b { (rollout.requested_by) } " asked " span.muted { (ago(rollout.created_at)) } };
    let mut entries = vec![(rollout.created_at, activity_entry(Tone::Neutral, Icon::Commit, asked))];
    for halt in &rollout.halts {
        let at = halt.at.unwrap_or(rollout.created_at);
        // What to do about it is in the banner, for as long as that holds.
        let cause = halt.to_string();
        let cause = cause.rsplit_once("; ").map_or(&*cause, |(cause, _)| cause);
        let words = html! {
            .halt { "It halted at " (one_line(&with_short_ids(cause), 500)) ". " span.muted { (ago(at)) } }
            @if let Some(plan) = halt.plan { a href={ "/plans/" (plan) } { "See that plan" } }
        };
        entries.push((at, activity_entry(Tone::Bad, Icon::Warning, words)));
    }
    entries.extend(rollout.decisions.iter().map(|decision| (decision.at, decided(decision))));
    entries.extend(on_single_plans(view));
    entries.sort_by_key(|(time, _)| *time);
    html! { ol.activity { @for (_, entry) in entries { (entry) } } }
}

fn decided(Decision { action, by, at, comment, workspaces, passed_over }: &Decision) -> Markup {
    let (tone, icon, verb) = match action {
        RolloutAction::Approve => (Tone::Good, Icon::Check, format!("approved {}", which(workspaces))),
        RolloutAction::Start => (Tone::Neutral, Icon::Commit, "started it".to_owned()),
        RolloutAction::Schedule => (Tone::Neutral, Icon::Commit, "scheduled its start".to_owned()),
        RolloutAction::Unschedule => (Tone::Neutral, Icon::Cross, "called its time off".to_owned()),
        RolloutAction::Replan => (Tone::Neutral, Icon::Commit, format!("planned {} again", which(workspaces))),
        RolloutAction::Cancel => (Tone::Neutral, Icon::Cross, "canceled it".to_owned()),
    };
    let verdict = Approval { subject: by.clone(), comment: comment.clone(), time: *at, groups: Vec::new() };
    let words = html! {
        (verdict_in_words(&verb, &verdict))
        @if !passed_over.is_empty() {
            details.more { summary { "It passed over " (count(passed_over.len(), "plan")) } (review::reasons(&Vec::from_iter(passed_over))) }
        }
    };
    activity_entry(tone, icon, words)
}

/// The verdicts that were given on a plan's own page. Those that say the same share an entry.
fn on_single_plans(view: &RolloutView) -> Vec<(Timestamp, Markup)> {
    let approvals = view.rollout.decisions.iter().filter(|it| it.action == RolloutAction::Approve);
    let approvals = Vec::from_iter(approvals.map(|it| (it, HashSet::<&String>::from_iter(&it.workspaces))));
    let mut alike: BTreeMap<(&str, &String, &String), (&Approval, Vec<String>)> = BTreeMap::new();
    for plan in view.plans_ever() {
        let is_of_the_rollout = |given: &Approval| {
            let mut own = approvals.iter().filter(|(it, _)| it.by == given.subject && it.comment == given.comment);
            own.any(|(it, workspaces)| it.at <= given.time && workspaces.contains(&plan.workspace))
        };
        let approvals =
            plan.approvals.iter().filter(|given| !is_of_the_rollout(given)).map(|given| ("approved", given));
        let rejection = plan.rejection.iter().map(|given| ("rejected", given));
        let verdict = plan.verification.iter().flat_map(|it| &it.ended_by).map(|given| ("judged the health of", given));
        for (verb, given) in approvals.chain(rejection).chain(verdict) {
            let (_, workspaces) = alike.entry((verb, &given.subject, &given.comment)).or_insert((given, Vec::new()));
            workspaces.push(plan.workspace.clone());
        }
    }
    let entry = |((verb, ..), (given, workspaces)): ((&str, _, _), (&Approval, Vec<String>))| {
        let (tone, icon) = match verb {
            "approved" => (Tone::Good, Icon::Check),
            "rejected" => (Tone::Bad, Icon::Cross),
            _ => (Tone::Neutral, Icon::Info),
        };
        (given.time, activity_entry(tone, icon, verdict_in_words(&format!("{verb} {}", which(&workspaces)), given)))
    };
    alike.into_iter().map(entry).collect()
}

fn which(workspaces: &[String]) -> String {
    match workspaces.len() {
        0 => "workspaces that you may not view".to_owned(),
        1..=MOST_NAMED => workspaces.join(", "),
        many => count(many, "workspace"),
    }
}
