//! What each policy has made of a plan, and whose approval is missing.

use maud::{Markup, html};

use super::json::{GroupApprovals, PolicyResult};
use crate::features::plans::views::PlanView;
use crate::model::PolicyStatus;
use crate::ui::parts::{self, Tone, count, one_line};

pub fn section(PlanView { plan, workspace, .. }: &PlanView) -> Markup {
    let results = PolicyResult::all_of(plan, &workspace.settings);
    html! {
        @if !results.is_empty() {
            ul #policies .card.rows aria-label="Policies" { @for result in &results { (row(result, plan.status.is_open())) } }
        }
    }
}

fn row(PolicyResult { name, status, errors, warnings, approvals }: &PolicyResult, is_open: bool) -> Markup {
    let tone = match status {
        PolicyStatus::Passed => Tone::Good,
        PolicyStatus::Warned => Tone::Warning,
        PolicyStatus::Failed => Tone::Bad,
    };
    html! {
        li.row {
            .grow {
                "Policy " a href={ "/policies#policy-" (name) } { b { (name) } }
                @for GroupApprovals { group, path, required, given } in approvals {
                    p.meta {
                        @match required {
                            0 => span { "Needs no approval from " b { (one_line(group, 100)) } " this time" },
                            _ => span { (given) " of " (count(*required, "approval")) " from " b { (one_line(group, 100)) } },
                        }
                        span { "For " code { (one_line(path, 200)) } }
                        @if is_open && given < required { (parts::tag(Tone::Warning, "missing")) }
                    }
                }
            }
            @if *errors > 0 { span.muted { (count(*errors, "error")) } }
            @if *warnings > 0 { span.muted { (count(*warnings, "warning")) } }
            (parts::tag(tone, status.into()))
        }
    }
}
