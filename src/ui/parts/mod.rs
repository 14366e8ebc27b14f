//! Pieces that several pages are built from.

pub mod badges;
pub mod diff;
pub mod health;
pub mod icons;
pub mod json;
pub mod messages;
pub mod text;

use maud::{Markup, html};

use crate::app::access::Caller;
use crate::domain::{Commit, Goal, Kind, Plan, Summary};

pub use self::badges::{Tone, action_sign, counts, rollout_badge, status_badge, status_look, tag};
pub use self::diff::difference;
pub use self::health::health;
pub use self::icons::Icon;
pub use self::json::indent;
pub use self::messages::{blockers, diagnostics, diagnostics_in, freeze, line_id, notice, problem, problem_in};
pub use self::text::{ago, count, number, one_line, preview, prose, sentence, short, with_short_ids};

/// Says that there is nothing here, and what to do next.
pub fn empty(title: &str, advice: Markup) -> Markup {
    html! { .card.empty { h2 { (title) } (advice) } }
}

/// Goes into every posted form, so that sending it twice does what sending it once does.
pub fn once() -> Markup {
    html! { input type="hidden" name="once" value=(uuid::Uuid::new_v4().simple()); }
}

/// Has the form ask this before its button for `action` takes effect.
pub fn ask(action: &str, question: &str) -> Markup {
    html! { input type="hidden" name={ "ask-" (action) } value=(question); }
}

/// A button for the form `action`. If the service would refuse it, it is off and says why.
pub fn action(action: &str, label: &str, style: &str, allowed: Result<(), impl ToString>) -> Markup {
    html! { .action { (button(action, label, style, &allowed)) (reason(action, &allowed)) } }
}

/// For where a reason must not move the buttons. It goes with a [`reason`].
pub fn button(action: &str, label: &str, style: &str, allowed: &Result<(), impl ToString>) -> Markup {
    html! {
        button id={ "do-" (action) } class=(style) name="do" value=(action) disabled[allowed.is_err()]
            aria-describedby=[allowed.is_err().then(|| format!("{action}-reason"))] { (label) }
    }
}

pub fn reason(action: &str, allowed: &Result<(), impl ToString>) -> Markup {
    html! { @if let Err(refusal) = allowed { p.hint id={ (action) "-reason" } { (prose(&sentence(&refusal.to_string()))) } } }
}

/// A form of one button, in the row of the thing that it acts on. With a question, it is a removal.
pub fn row_button(action: &str, target: &str, label: &str, question: Option<&str>) -> Markup {
    html! {
        form method="post" {
            (once())
            @if let Some(question) = question { (ask(action, question)) }
            input type="hidden" name="target" value=(target);
            button.small.danger[question.is_some()] name="do" value=(action) { (label) }
        }
    }
}

/// What a plan is for, in its author's words where there are any.
pub fn plan_title(plan: &Plan) -> String {
    let commit = plan.inputs.commit.as_ref().map(|commit| commit.message.as_str());
    let own_words =
        [Some(plan.comment.as_str()), commit].into_iter().flatten().find_map(|text| text.trim().lines().next());
    match (own_words, plan.kind.goal()) {
        (_, Goal::State) if plan.kind.is_requested_repair() => "Put back what was applied".to_owned(),
        (_, Goal::State) => "Undo drift".to_owned(),
        (Some(words), _) => one_line(words, 120),
        (_, Goal::Nothing) => match plan.summary() {
            Summary { delete: 0, forget: 0, .. } => "Destroy".to_owned(),
            Summary { delete: 0, .. } => "Stop managing every key, and delete none".to_owned(),
            Summary { forget: 0, .. } => "Destroy every managed key".to_owned(),
            _ => "Destroy some managed keys, and stop managing the rest".to_owned(),
        },
        (_, Goal::Before(_)) => "Revert the last apply".to_owned(),
        (_, Goal::Pinned(_)) => "Revert an apply, and hold the old values".to_owned(),
        (_, Goal::Overrides) => match plan.outcome.as_ref().map_or(&[][..], |outcome| &outcome.paths) {
            [only] => format!("Override: {}", one_line(only, 100)),
            _ => "Override".to_owned(),
        },
        _ => plan
            .inputs
            .config_version
            .map_or("Try a configuration".to_owned(), |version| format!("Configuration version {version}")),
    }
}

/// Who asked for a plan and when, and its commit.
pub fn plan_origin(plan: &Plan) -> Markup {
    html! {
        span {
            @match plan.kind {
                Kind::Requested(_) | Kind::Speculative(_) => { "Asked for by " b { (plan.requested_by) } }
                Kind::Push => "Started by a push",
                Kind::PullRequest(number) => { "For pull request #" (number) }
                Kind::Repair => "Started by drift",
                Kind::Recovery(_) => "Started by a failed verification",
                Kind::Expiry(_) => "Started when an override's time was up",
            }
            " " (ago(plan.created_at))
        }
        @if let Some(made_from) = &plan.inputs.commit { (commit(made_from)) }
    }
}

pub fn commit(commit: &Commit) -> Markup {
    html! {
        span title=(commit.id) {
            (Icon::Commit) code { (one_line(&commit.repository, 100)) "@" (short(&commit.id)) }
            " by " (one_line(&commit.author, 80))
        }
    }
}

/// One line of a list of plans.
pub fn plan_row(plan: &Plan, lead: Markup) -> Markup {
    html! {
        li.row {
            .grow {
                a.title href={ "/plans/" (plan.id) } { (lead) (plan_title(plan)) }
                p.meta { code { (short(&plan.id.to_string())) } (plan_origin(plan)) }
            }
            (counts(&plan.summary()))
            @if plan.kind.is_speculative() { (tag(Tone::Neutral, "speculative")) }
            @if plan.break_glass { (tag(Tone::Bad, "break glass")) }
            (status_badge(plan))
        }
    }
}

pub fn new_workspace_link(caller: &Caller) -> Markup {
    html! { @if caller.may_serve_a_team().is_ok() { a.button.primary href="/new" { "New workspace" } } }
}
