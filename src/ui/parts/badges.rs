//! Statuses and counts at a glance. Each has words or a sign, so none rests on its colour.

use maud::{Markup, Render, html};

use super::{Icon, number};
use crate::domain::{Plan, Summary};
use crate::model::{Action, RolloutStatus, Status, VerificationStatus};

/// Renders as the class that gives its colours.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Tone {
    Good,
    Bad,
    Warning,
    Active,
    Neutral,
}

impl Render for Tone {
    fn render_to(&self, page: &mut String) {
        page.push_str(self.into());
    }
}

pub fn status_badge(plan: &Plan) -> Markup {
    badge(status_look(plan))
}

pub fn status_look(plan: &Plan) -> (Tone, Icon, &'static str) {
    match plan.status {
        Status::Queued => (Tone::Neutral, Icon::Clock, "Queued"),
        Status::Planning => (Tone::Active, Icon::Spinner, "Planning"),
        Status::Planned | Status::Approved if plan.kind.is_speculative() => (Tone::Neutral, Icon::Info, "Planned"),
        Status::Planned => (Tone::Active, Icon::Clock, "Needs approval"),
        Status::Approved => (Tone::Active, Icon::Check, "Approved"),
        Status::Applying => (Tone::Active, Icon::Spinner, "Applying"),
        Status::Applied => match plan.verification_status() {
            None => (Tone::Good, Icon::Check, "Applied"),
            Some(VerificationStatus::Running) => (Tone::Active, Icon::Spinner, "Verifying"),
            Some(VerificationStatus::Passed) => (Tone::Good, Icon::Check, "Verified"),
            Some(VerificationStatus::Failed) => (Tone::Bad, Icon::Warning, "Verification failed"),
            Some(VerificationStatus::Inconclusive) => (Tone::Warning, Icon::Warning, "Not verified"),
        },
        Status::NoChanges => (Tone::Neutral, Icon::Check, "No changes"),
        Status::Errored => (Tone::Bad, Icon::Warning, "Errored"),
        Status::Failed => (Tone::Bad, Icon::Warning, "Failed"),
        Status::Rejected => (Tone::Bad, Icon::Cross, "Rejected"),
        Status::Canceled => (Tone::Neutral, Icon::Cross, "Canceled"),
        Status::Stale => (Tone::Neutral, Icon::Clock, "Stale"),
    }
}

pub fn rollout_badge(status: RolloutStatus) -> Markup {
    badge(match status {
        RolloutStatus::Planning => (Tone::Active, Icon::Spinner, "Planning"),
        RolloutStatus::Planned => (Tone::Active, Icon::Clock, "Planned"),
        RolloutStatus::Running => (Tone::Active, Icon::Spinner, "Running"),
        RolloutStatus::Done => (Tone::Good, Icon::Check, "Done"),
        RolloutStatus::Halted => (Tone::Bad, Icon::Warning, "Halted"),
        RolloutStatus::Canceled => (Tone::Neutral, Icon::Cross, "Canceled"),
    })
}

pub fn tag(tone: Tone, text: &str) -> Markup {
    html! { span.tag.(tone) { (text) } }
}

pub fn action_sign(action: Action) -> &'static str {
    match action {
        Action::Create => "+",
        Action::Update => "~",
        Action::Delete => "−",
        Action::Adopt => "=",
        Action::Move => "→",
        Action::Forget => "×",
        Action::NotCompared => "?",
    }
}

pub fn counts(summary: &Summary) -> Markup {
    html! {
        span.counts role="img" aria-label=(summary.in_words()) title=(summary.in_words()) {
            @for (action, count) in summary.by_action() {
                @if count > 0 { span.(action) { (action_sign(action)) (number(count)) } }
            }
        }
    }
}

pub fn badge((tone, icon, text): (Tone, Icon, &str)) -> Markup {
    html! { span.badge.(tone) { (icon) (text) } }
}
