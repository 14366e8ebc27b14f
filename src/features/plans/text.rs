//! A whole plan as text: a heading, the changes, and what to do next.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::views::PlanView;
use crate::app::App;
use crate::app::compute::compute;
use crate::app::consul::secrecy::{Secrecy, ShownChange};
use crate::app::error::Result;
use crate::domain::apply::blocker::Blocker;
use crate::domain::{Goal, Kind, Plan};
use crate::features::readers::impacts;
use crate::model::{BlockerKind, Scope, Status};
use crate::planner::text::{self, Tense, printable};

pub async fn render(app: &App, view: PlanView) -> Result<String> {
    let script = app.store.read().script(&view.plan).await?;
    let secrecy = Secrecy::of(&app.store, &view.workspace).await?;
    let readers = impacts::lines(app, &view.plan).await?;
    compute(move || {
        let plan = &view.plan;
        let written = view.plan.written();
        let mut out = heading(plan);
        let affects_no_reader = readers == [impacts::NO_KNOWN_READER];
        if affects_no_reader {
            out += &format!("{}\n\n", impacts::NO_KNOWN_READER);
        }
        let changes = script.changes.iter().map(|change| secrecy.show(change, plan.has_applied(&written, change)));
        out += &changes_text(changes, Tense::Planned, |shown| match (plan.status, shown.applied) {
            (Status::Failed, true) => Some("done"),
            (Status::Failed, false) => Some("NOT done"),
            _ => None,
        });
        if view.outputs.iter().any(|output| output.before != output.after) {
            text::outputs(&mut out, &view.outputs);
            out.push('\n');
        }
        if !readers.is_empty() && !affects_no_reader {
            out += &format!("Readers\n\n  {}\n\n", readers.join("\n  "));
        }
        out + &text::diagnostics(&plan.diagnostics) + &judgments(plan) + &conclusion(&view)
    })
    .await
}

/// The changes under a heading for each datacenter.
pub fn changes_text(
    changes: impl Iterator<Item = ShownChange>,
    tense: Tense,
    note: impl Fn(&ShownChange) -> Option<&'static str>,
) -> String {
    let mut by_scope: BTreeMap<Scope, String> = BTreeMap::new();
    let (mut adopted, mut listed): (Vec<_>, Vec<_>) = changes.partition(|shown| shown.change.is_only_adopted());
    if adopted.len() == 1 {
        listed.append(&mut adopted);
    }
    for shown in listed {
        text::change(by_scope.entry(shown.change.key.scope.clone()).or_default(), &shown.change, tense, note(&shown));
    }
    let mut counts: BTreeMap<Scope, usize> = BTreeMap::new();
    adopted.into_iter().for_each(|shown| *counts.entry(shown.change.key.scope).or_default() += 1);
    counts.into_iter().for_each(|(scope, count)| *by_scope.entry(scope).or_default() += &text::adopted(count));
    by_scope
        .into_iter()
        .map(|(scope, changes)| format!("Datacenter {}\n\n{changes}\n", printable(&scope.to_string())))
        .collect()
}

fn heading(plan: &Plan) -> String {
    let kind = match plan.kind {
        Kind::Speculative(_) | Kind::PullRequest(_) => "Speculative plan",
        Kind::Requested(Goal::Nothing) => "Destroy plan",
        Kind::Requested(Goal::Before(_)) => "Revert plan",
        Kind::Requested(Goal::Pinned(_)) => "Pinned revert plan",
        Kind::Requested(Goal::Overrides) => "Override plan",
        Kind::Recovery(_) => "Automatic revert plan",
        Kind::Expiry(_) => "Automatic release plan",
        Kind::Repair | Kind::Requested(Goal::State) => "Repair plan",
        Kind::Requested(_) | Kind::Push => "Plan",
    };
    let mut out = format!("{kind} {} for workspace {}: {}\n", plan.id, plan.workspace, plan.status);
    let _ = write!(out, "Asked for by {}", printable(&plan.requested_by));
    if plan.kind.goal() != Goal::Nothing
        && let Some(version) = plan.inputs.config_version
    {
        let _ = write!(out, ", from configuration version {version}");
    }
    if let Some(undone) = plan.kind.reverts() {
        let _ = write!(out, ", to undo plan {undone}");
    }
    out += if plan.break_glass { ", breaking the glass" } else { "" };
    out += if plan.break_readers { ", with break_readers" } else { "" };
    out += if plan.adopt { ", with adopt\n" } else { "\n" };
    if let Some(commit) = &plan.inputs.commit {
        let title = printable(commit.message.lines().next().unwrap_or_default());
        let _ = writeln!(out, "Commit {:.10} by {}: {title}", commit.id, printable(&commit.author));
    }
    if !plan.comment.is_empty() {
        // The first line of an automatic revert's comment is its title.
        let comment = if plan.kind.is_recovery() { plan.comment.replacen('\n', ". ", 1) } else { plan.comment.clone() };
        let _ = writeln!(out, "Comment: {}", printable(&comment));
    }
    for (verb, review) in plan
        .approvals
        .iter()
        .map(|review| {
            (if plan.is_outdated(review) { "Approved before the failure upstream" } else { "Approved" }, review)
        })
        .chain(plan.rejection.iter().map(|review| ("Rejected", review)))
    {
        let separator = if review.comment.is_empty() { "" } else { ": " };
        let _ = writeln!(out, "{verb} by {}{separator}{}", printable(&review.subject), printable(&review.comment));
    }
    out + "\n"
}

fn judgments(plan: &Plan) -> String {
    let all: Vec<_> = plan.judgments.iter().map(|it| format!("{} {}", it.policy, it.status())).collect();
    if all.is_empty() { String::new() } else { format!("Policies: {}.\n", all.join(", ")) }
}

fn conclusion(view @ PlanView { plan, workspace, .. }: &PlanView) -> String {
    let summary = plan.summary();
    let done = plan.written().count();
    let writes = summary.writes();
    let standing = match plan.status {
        Status::Queued | Status::Planning => return "The plan is not ready yet.\n".to_owned(),
        Status::NoChanges if plan.kind.goal() == Goal::Nothing => {
            return "No changes. The workspace manages nothing to destroy.\n".to_owned();
        }
        Status::NoChanges if plan.kind.is_requested_repair() => {
            return "No changes. Consul holds what was applied.\n".to_owned();
        }
        Status::NoChanges if plan.kind.goal().is_narrow() => return "No changes. No key needs one.\n".to_owned(),
        Status::NoChanges if workspace.override_count > 0 => {
            return "No changes. Consul matches what is declared, but for the overrides.\n".to_owned();
        }
        Status::NoChanges => return "No changes. Consul matches what is declared.\n".to_owned(),
        Status::Errored if plan.breaks_policy() => "It breaks a policy, and cannot be applied.".to_owned(),
        Status::Errored if plan.readers.is_stopped => "It breaks a reader, and cannot be applied.".to_owned(),
        Status::Errored => return "No plan could be made. Nothing was written.\n".to_owned(),
        Status::Planned if plan.kind.is_speculative() => "It is speculative, and cannot be applied.".to_owned(),
        Status::Planned => {
            let given = plan.valid_approvals(&workspace.settings);
            let needed = workspace.settings.required_approvals;
            match plan.lacking_groups_in_words(&workspace.settings) {
                Some(groups) if given >= needed as usize => format!("Waiting for approval: {}.", printable(&groups)),
                Some(groups) => format!("Waiting for approval: {given} of {needed}, and {}.", printable(&groups)),
                None => format!("Waiting for approval: {given} of {needed}."),
            }
        }
        Status::Approved if view.blockers.is_empty() => "Approved, and ready to apply.".to_owned(),
        Status::Approved if view.blockers.iter().all(|blocker| blocker.kind() == BlockerKind::Schedule) => {
            "Approved, and scheduled.".to_owned()
        }
        Status::Approved if view.blockers.iter().all(Blocker::can_go_ahead) => {
            "Approved. A person can apply it now, but it does not go by itself.".to_owned()
        }
        Status::Approved => "Approved, but blocked.".to_owned(),
        Status::Applying => format!("Applying: {done} of {writes} writes are made."),
        Status::Applied => "Applied.".to_owned(),
        Status::Failed | Status::Canceled | Status::Stale if plan.is_behind() => {
            format!("The plan is {}, with {done} of {writes} writes on record.", plan.status)
        }
        Status::Failed => format!("Failed after {done} of {writes} writes. A new plan finishes the job."),
        Status::Rejected | Status::Canceled | Status::Stale => {
            format!("The plan is {}. Nothing was written.", plan.status)
        }
    };
    let standing = standing + &blockers(view);
    let mut out = format!("Plan: {}.", summary.in_words());
    if summary.drift > 0 {
        let _ = write!(out, " Drift on {} of them.", summary.drift);
    }
    if writes > 1 && plan.outcome.as_ref().is_some_and(|outcome| outcome.atomic) {
        out += " All writes go in one transaction.";
    }
    if let Some(sentence) = plan.hand_over_in_words() {
        let _ = write!(out, "\n{sentence}");
    }
    if let Some(expiry) = plan.expiry {
        let _ = write!(
            out,
            "\nThe override ends by itself at {:.0}. Approving the plan approves that release too.",
            expiry.at
        );
    }
    let mut lines = vec![out];
    if let Some(verification) = &plan.verification {
        lines.push(printable(&format!("Applied, and {}.", verification.in_words())).to_string());
        lines.extend(plan.proof_in_words().iter().map(|sentence| printable(sentence).to_string()));
    } else {
        if plan.status.is_open() {
            lines.extend(plan.promise().iter().map(|sentence| printable(sentence).to_string()));
        }
        lines.push(standing);
    }
    lines.join("\n") + "\n"
}

/// A line for each. The approvals that a plan waits for are in its standing already.
fn blockers(PlanView { plan, blockers, .. }: &PlanView) -> String {
    let is_told = |blocker: &&Blocker| plan.status == Status::Planned && blocker.kind() == BlockerKind::Approvals;
    let line = |blocker: &Blocker| {
        let end = if blocker.needs_person() { "needs a person" } else { "clears by itself" };
        format!("\n  {} ({end}): {}", blocker.kind(), printable(&blocker.to_string()))
    };
    blockers.iter().filter(|blocker| !is_told(blocker)).map(line).collect()
}
