//! The parts from which both a plan's page and a rollout's are built.

use maud::{Markup, html};

use crate::domain::{Approval, Plan, Settings, Summary};
use crate::features::plans::views::ChangeFilter;
use crate::model::Change;
use crate::planner::text::printable;
use crate::ui::Result;
use crate::ui::changes::{self, Kind};
use crate::ui::forms::Form;
use crate::ui::parts::{self, Icon, Tone, ago, count, number, prose};
use crate::ui::visit::{Visit, address};

pub const DELETES_NAMED: usize = 5;

pub struct Button {
    pub action: &'static str,
    pub label: String,
    pub style: &'static str,
    /// Why it is off.
    pub allowed: std::result::Result<(), String>,
}

impl Button {
    pub fn new(
        action: &'static str,
        label: &str,
        style: &'static str,
        allowed: std::result::Result<(), impl ToString>,
    ) -> Self {
        Self { action, label: label.to_owned(), style, allowed: allowed.map_err(|refusal| refusal.to_string()) }
    }
}

/// The counts, each of which also filters the list.
pub fn tiles(visit: &Visit, summary: &Summary, kind: Kind) -> Markup {
    let tile = |class: &str, sign: Markup, amount: usize, label: &str, (field, value): (&str, &str)| {
        let is_on = visit.query.get(field) == value;
        let target =
            address(&visit.path, [(field, if is_on { "" } else { value }), ("search", visit.query.get("search"))]);
        html! {
            a.tile.(class).none[amount == 0] id={ "count-" (class) } href=(target) aria-current=[is_on.then_some("true")] {
                b { span aria-hidden="true" { (sign) } (number(amount)) } " " span { (label) }
            }
        }
    };
    html! {
        nav.tiles aria-label="Changes by action" {
            @for (action, amount) in summary.by_action() {
                @if action.writes() || amount > 0 {
                    @let name: &str = action.into();
                    @let label = match kind {
                        Kind::Applied => changes::verb(action, kind).to_lowercase(),
                        Kind::PartlyApplied if action.writes() => format!("{action}{} in all", if amount == 1 { "" } else { "s" }),
                        _ => action.after_a_count(),
                    };
                    (tile(name, html! { (parts::action_sign(action)) }, amount, &label, ("action", name)))
                }
            }
            @if summary.drift > 0 { (tile("drifted", html! { (Icon::Drift) }, summary.drift, "drifted", ("drift", "true"))) }
        }
    }
}

/// The red box, which names deletes at the top, since in the list they could be on any page. Each has a remark.
pub fn deletes(visit: &Visit, title: &str, first: &[(&Change, &str)], more: usize) -> Markup {
    let names = html! {
        ul.paths {
            @for (change, remark) in first {
                li {
                    code { (printable(&change.key.path)) }
                    @if !remark.is_empty() { " " span.muted { (remark) } }
                    @if change.drift { " " span.muted { "was written outside kvplan" } }
                }
            }
            @if more > 0 { li { a href=(address(&visit.path, [("action", "delete")])) { "and " (number(more)) " more" } } }
        }
    };
    html! { #deletes { (parts::notice(Tone::Bad, title, names)) } }
}

/// It must stand outside the live parts, so that it keeps the focus while they are renewed.
pub fn filter_form(Visit { query, .. }: &Visit) -> Markup {
    html! {
        form.search role="search" data-filter {
            input #search type="search" name="search" value=(query.get("search")) autocomplete="off"
                placeholder="Filter by path" aria-label="Filter the changes by path";
            @for name in ["action", "drift"] {
                @if let Some(value) = query.given(name) { input type="hidden" name=(name) value=(value); }
            }
        }
    }
}

pub fn filter(Visit { query, .. }: &Visit) -> Result<ChangeFilter> {
    Ok(ChangeFilter {
        action: query.parsed("action")?,
        drift: query.parsed("drift")?,
        prefix: query.get("prefix").to_owned(),
        search: query.get("search").trim().to_owned(),
    })
}

/// Nothing if all are shown.
pub fn how_many_shown(visit: &Visit, shown: usize, total: usize, noun: &str) -> Markup {
    let is_filtered = ["action", "drift", "prefix", "search"].iter().any(|name| visit.query.given(name).is_some());
    html! {
        @if shown < total {
            p.muted #shown role="status" {
                "Showing " (number(shown)) " of " (count(total, noun)) ". "
                @if is_filtered { a href=(visit.path) { "Clear the filter" } }
            }
        }
    }
}

/// They are always there, so that no change of status puts one in another's place. While `is_open`, one that is off
/// says why, and a phone keeps them in sight.
pub fn verdicts(buttons: &[Button; 3], is_open: bool) -> Markup {
    html! {
        .verdicts.in-sight[is_open && buttons.iter().any(|button| button.allowed.is_ok())] {
            @for Button { action, label, style, allowed } in buttons { (parts::button(action, label, style, allowed)) }
        }
        .reasons.unsaid[!is_open] {
            @for Button { action, allowed, .. } in buttons {
                @if allowed.is_err() { .reason { b { (action) } (parts::reason(action, allowed)) } }
            }
        }
    }
}

/// How far an open plan's review has come.
pub fn approvals(plan: &Plan, settings: &Settings) -> String {
    let given = plan.valid_approvals(settings);
    let needed = settings.required_approvals as usize;
    match plan.lacking_groups_in_words(settings) {
        Some(groups) if given >= needed => format!("Needs {}", prose(&groups)),
        Some(groups) => format!("{given} of {}, and {}", count(needed, "approval"), prose(&groups)),
        None if needed == 0 || plan.needs_no_approval() => "No approval needed".to_owned(),
        None => format!("{given} of {}", count(needed, "approval")),
    }
}

/// One item of an `ol.activity`.
pub fn activity_entry(tone: Tone, icon: Icon, words: Markup) -> Markup {
    html! { li { span.dot.(tone) { (icon) } div { (words) } } }
}

pub fn verdict_in_words(verb: &str, Approval { subject, comment, time, .. }: &Approval) -> Markup {
    html! {
        b { (subject) } " " (verb) " " span.muted { (ago(*time)) }
        @if !comment.is_empty() { blockquote.prose { (prose(comment)) } }
    }
}

/// Choosing a time to `verb`, or calling that off.
pub fn scheduling(
    form: &Form,
    verb: &str,
    is_scheduled: bool,
    allowed: std::result::Result<(), impl ToString>,
) -> Markup {
    html! {
        @if is_scheduled { (parts::action("unschedule", &format!("Call off the scheduled {verb}"), "", allowed)) } @else if allowed.is_ok() {
            details #later .more open[form.action() == "schedule"] {
                summary { "Schedule the " (verb) }
                .stack {
                    (form.line("at", "Time").placeholder("03:00").hint("In UTC, or a span such as 2h. Every gate is checked at that time."))
                    (parts::action("schedule", "Schedule", "", allowed))
                }
            }
        }
    }
}

pub fn chosen_time(form: &Form) -> Result<jiff::Timestamp> {
    form.future_time("at")?.ok_or_else(|| crate::app::error::Error::field("at", "is empty").into())
}
