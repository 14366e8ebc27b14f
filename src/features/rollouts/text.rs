//! A rollout as text: its decisions, its changes, its stages, and what holds now.

use std::fmt::Write;

use super::aftermath::{self, Aftermath};
use super::{RolloutView, changes};
use crate::app::App;
use crate::app::error::Result;
use crate::domain::promotion::decision::Decision;
use crate::features::readers::impacts;
use crate::model::{RolloutAction, RolloutMode, Severity, Status};
use crate::planner::text::{self, Tense, printable};

pub(super) async fn render(app: &App, view: &RolloutView) -> Result<String> {
    let mut out = format!(
        "Rollout {}: {}\nAsked for by {}\n",
        view.rollout.id,
        view.status,
        printable(&view.rollout.requested_by)
    );
    if !view.rollout.comment.is_empty() {
        let _ = writeln!(out, "Comment: {}", printable(&view.rollout.comment));
    }
    match (view.rollout.mode, view.rollout.reverts) {
        (RolloutMode::Repair, _) => out += "A repair: it puts back what was applied, and nothing else.\n",
        (_, Some(undone)) => out += &format!("It undoes rollout {undone}.\n"),
        _ => {}
    }
    if view.turns_auto_apply_off() {
        out += "It turns auto_apply off where it writes, or the next push would write again what it undoes.\n";
    }
    for decision in &view.rollout.decisions {
        out.extend(decision_lines(decision).iter().map(|line| format!("{}\n", printable(line))));
    }
    let mut groups = changes::shared(app, view).await?;
    let adopted: usize =
        groups.extract_if(.., |group| group.shown.change.is_only_adopted()).map(|group| group.workspaces.len()).sum();
    if adopted > 0 {
        out += &format!("\n{}", text::adopted(adopted));
    }
    for group in groups {
        let scope = &group.shown.change.key.scope;
        let place = if scope.datacenter().is_empty() { String::new() } else { format!("; datacenter {scope}") };
        let _ =
            write!(out, "\n{} {}{}\n", if group.is_odd() { "!" } else { "@" }, group.where_in_words, printable(&place));
        for (name, oddness) in &group.odd {
            let _ = writeln!(out, "! {name} {} {}", oddness.in_words(), printable(&group.shown.change.key.path));
        }
        text::change(&mut out, &group.shown.change, Tense::Planned, None);
    }
    for (number, stage) in (1..).zip(&view.stages) {
        let _ = writeln!(out, "\nStage {number}");
        for plan in stage {
            let _ = writeln!(
                out,
                "  {}: {}, {}  (plan {})",
                plan.workspace,
                plan.status,
                plan.summary().in_words(),
                plan.id
            );
            out.extend(impacts::lines(app, plan).await?.iter().map(|line| format!("    {line}\n")));
            let promise = if plan.status == Status::Applied { plan.proof_in_words() } else { plan.promise() };
            let outcome = plan.verification.as_ref().map(|verification| verification.in_words());
            let findings = plan.diagnostics.iter().map(|found| {
                let severity = if found.severity == Severity::Error { "error" } else { "warning" };
                format!("{severity}[{}]: {}", found.code, found.summary)
            });
            let findings = findings.chain(view.blockers_of(plan).iter().map(|blocker| format!("blocked: {blocker}")));
            out.extend(findings.chain(outcome).chain(promise).map(|line| format!("    {}\n", printable(&line))));
        }
    }
    let _ = writeln!(out, "\nIn all: {}.", view.summary().in_words());
    let earlier = view.earlier_halts().iter();
    out.extend(earlier.map(|halt| format!("\nEarlier it halted at {}\n", printable(&halt.to_string()))));
    for Aftermath { workspace, words, .. } in aftermath::of(app, view).await? {
        let _ = writeln!(out, "\n{workspace} {}", printable(&words));
    }
    out.extend(view.waiting_for().map(|wait| format!("\nWaiting at {}\n", printable(&wait))));
    out.extend(view.reason.as_ref().map(|reason| format!("\nHalted at {}\n", printable(reason))));
    Ok(out)
}

fn decision_lines(Decision { action, by, comment, passed_over, .. }: &Decision) -> Vec<String> {
    let verb = match action {
        RolloutAction::Approve => "Approved",
        RolloutAction::Start => "Started",
        RolloutAction::Schedule => "Scheduled",
        RolloutAction::Unschedule => "Its time was called off",
        RolloutAction::Replan => "Planned again",
        RolloutAction::Cancel => "Canceled",
    };
    let separator = if comment.is_empty() { "" } else { ": " };
    let passed_over = passed_over.iter().map(|passed| format!("  but not {}: {}", passed.workspace, passed.why));
    [format!("{verb} by {by}{separator}{comment}")].into_iter().chain(passed_over).collect()
}
