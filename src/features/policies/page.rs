//! Policies. Everyone reads those that cover their workspaces, and admins edit them.

use jiff::Timestamp;
use maud::{Markup, html};

use super::PolicyInput;
use super::trial::{self, Trial};
use crate::app::error::Error;
use crate::domain::policy::freeze::Window;
use crate::domain::policy::{Policy, SavedPolicy};
use crate::domain::workspace::desired::Expected;
use crate::http::problem::Problem;
use crate::model::PolicySeverity;
use crate::policy::read_policy;
use crate::registry;
use crate::registry::resource::Resource;
use crate::ui::forms::Form;
use crate::ui::forms::field::Field;
use crate::ui::forms::submit::Done;
use crate::ui::layout::Page;
use crate::ui::parts::{self, Tone, count, one_line, prose};
use crate::ui::visit::Visit;
use crate::ui::workspace_names::WorkspaceNames;
use crate::ui::{Result, resources};

const EXAMPLE: &str = r#"{
  "workspaces": ["prod-*"],
  "values": [{"paths": "**/port", "parse": "json",
    "schema": {"type": "integer", "maximum": 65535}}],
  "approvals": [{"paths": "**/db/**", "group": "dba"}]
}"#;

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    let Visit { app, caller, .. } = visit;
    let mut policies = registry::list::<SavedPolicy>(app, caller, &visit.page(100)?).await?;
    policies.items.retain(|saved| !saved.is_ended_freeze(Timestamp::now()));
    let known = WorkspaceNames::load(visit).await?;
    let is_admin = caller.may_serve_a_team().is_ok();
    let edited = edited(visit).await?.filter(|saved| saved.check_open_to(caller).is_ok());
    let editor = if form.action() == "test" { form } else { form.of("save") };
    let freezer = form.of("freeze");
    let trial = match form.action() {
        "test" if is_admin => Some(try_out(visit, form, edited.as_ref()).await),
        _ => None,
    };
    let name = edited.as_ref().map(|saved| &*saved.name);
    let body = html! {
        (resources::heading("Policies", "They stop a bad value, a bad plan and a bad time before any write."))
        .wide.with-side[is_admin].editing[edited.is_some() || trial.is_some()] {
            section.stack {
                @match &trial {
                    Some(Ok((policy, trial))) => (tried(policy, trial, &known)),
                    Some(Err(problem)) => (parts::problem(problem)),
                    None => {}
                }
                @if policies.items.is_empty() {
                    (parts::empty("No policies", html! { p { "None covers a workspace that you may view." } }))
                } @else {
                    ul.card.rows { @for saved in &policies.items { (row(visit, saved, &known, saved.check_open_to(caller).is_ok())) } }
                }
                (visit.pager(&policies))
            }
            @if is_admin {
                .stack {
                    form.card.padded.stack id=(resources::form_id(name)) method="post" data-saved-by="save" {
                        (resources::naming(editor, "policy", name))
                        (definition(editor, edited.as_ref()))
                        (editor.question())
                        .buttons {
                            button.primary #do-save name="do" value="save" { "Save" }
                            button #do-test name="do" value="test" { "Test on the applied keys" }
                        }
                    }
                    form.card.padded.stack #freeze method="post" {
                        (parts::once())
                        h2 { "Freeze now" }
                        (freezer.line("workspaces", "Workspaces").required().placeholder("web-prod, pay-*").hint("Names or globs."))
                        (freezer.line("until", "Until").required().placeholder("Mon 08:00").hint("Or 2026-12-27, or 2h."))
                        (freezer.line("zone", "Time zone").initial("UTC").required())
                        (freezer.line("reason", "Reason").required())
                        (freezer.question())
                        button #do-freeze name="do" value="freeze" { "Freeze" }
                    }
                }
            }
        }
    };
    Ok(Page::new("Policies", body))
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let Visit { app, caller, .. } = visit;
    caller.may_serve_a_team()?;
    match form.action() {
        "delete" => registry::delete::<SavedPolicy>(app, caller, form.get("target"), &Expected::Anything).await?,
        "test" => return Ok(Done::Stay("The policy was only tested, and is not saved.")),
        "freeze" => {
            let [workspaces, until, zone, reason] =
                ["workspaces", "until", "zone", "reason"].map(|name| form.get(name).trim());
            let freeze = Window::until(until, zone, reason.to_owned(), Timestamp::now())
                .map_err(|(field, problem)| Problem::from(Error::in_field(field, problem)))?;
            let (name, policy) = Policy::of_freeze(workspaces, freeze);
            WorkspaceNames::load(visit).await?.ask_if_unmatched(form, &policy.workspaces, &[])?;
            registry::put::<SavedPolicy>(app, caller, &name, policy.into(), &Expected::Anything).await?;
        }
        "save" => {
            let old = edited(visit).await?;
            let merged = form.merged(&[definition(form, old.as_ref())])?;
            let (name, policy) = typed(&merged, old.as_ref())?;
            let saved = old.as_ref().map_or(&[][..], |old| &old.policy.workspaces);
            WorkspaceNames::load(visit).await?.ask_if_unmatched(form, &policy.workspaces, saved)?;
            let input = PolicyInput { policy, text: Some(merged.text("definition")) };
            registry::put::<SavedPolicy>(app, caller, name, input, &registry::unchanged(app, old.as_ref())).await?;
        }
        _ => return Err(form.unknown_action()),
    }
    Ok(Done::GoTo(visit.saved()))
}

async fn edited(visit: &Visit) -> Result<Option<SavedPolicy>> {
    let Some(name) = visit.query.given("edit") else { return Ok(None) };
    Ok(Some(registry::get(&visit.app, &visit.caller, name).await?))
}

fn definition<'a>(form: &'a Form, old: Option<&SavedPolicy>) -> Field<'a> {
    let text = old.and_then(|old| old.text.clone().or_else(|| serde_json::to_string_pretty(&old.policy).ok()));
    (form.area("definition", "Policy", 14).stored(text.unwrap_or_default()).required().placeholder(EXAMPLE))
        .hint("JSON or YAML, with workspaces and any of values, rules, approvals and freezes.")
}

fn typed<'a>(form: &'a Form, old: Option<&'a SavedPolicy>) -> Result<(&'a str, Policy)> {
    let policy = read_policy(form.text("definition").as_bytes())
        .map_err(|why| Problem::from(Error::in_field("definition", why)))?;
    Ok((old.map_or(form.get("name").trim(), |old| &old.name), policy.with_lists_split()))
}

async fn try_out(visit: &Visit, form: &Form, old: Option<&SavedPolicy>) -> Result<(Policy, Trial)> {
    let (name, policy) = typed(form, old)?;
    // A policy can be tested before it has a name.
    let name = if name.is_empty() { "unnamed" } else { name };
    let trial = trial::try_out(&visit.app, &visit.caller, name, &policy).await?;
    Ok((policy, trial))
}

fn tried(policy: &Policy, Trial { workspaces }: &Trial, known: &WorkspaceNames) -> Markup {
    let checked = workspaces.iter().map(|tried| tried.checked).sum();
    let breaches = workspaces.iter().map(|tried| tried.errors + tried.warnings).sum();
    let title = trial::why_nothing_was_checked(policy, workspaces.len(), checked).unwrap_or_else(|| {
        let checked = count(checked, "applied key");
        let covered = count(workspaces.len(), "workspace");
        format!("{} among the {checked} that it checks in {covered}.", count(breaches, "violation"))
    });
    let tone = if checked > 0 && breaches == 0 { Tone::Good } else { Tone::Warning };
    html! {
        #trial .stack {
            (parts::notice(tone, &title, html! {
                @if !policy.rules.is_empty() || !policy.approvals.is_empty() {
                    p { "Its rules and approvals were not tested, since they are about plans." }
                }
                (known.show(&policy.workspaces))
            }))
            @for tried in workspaces.iter().filter(|tried| !tried.diagnostics.is_empty()) {
                h2 { a href={ "/workspaces/" (tried.name) } { (tried.name) } }
                (parts::diagnostics(&tried.diagnostics))
            }
        }
    }
}

fn row(
    visit: &Visit,
    SavedPolicy { name, policy, .. }: &SavedPolicy,
    known: &WorkspaceNames,
    may_change: bool,
) -> Markup {
    let now = Timestamp::now();
    let covers_any = !known.matching(&policy.workspaces).is_empty();
    let warns =
        |severity| html! { @if severity == PolicySeverity::Warning { (parts::tag(Tone::Neutral, "only warns")) } };
    let code = |text: &str| html! { code { (one_line(text, 2000)) } };
    html! {
        li.row id={ "policy-" (name) } {
            .grow {
                b { (name) }
                @if let Some(team) = &policy.team { " " (parts::tag(Tone::Neutral, &format!("team {team}"))) }
                p.meta { span { "Covers" @for names in &policy.workspaces { " " (code(names)) } } }
                (known.show(&policy.workspaces))
                @for check in &policy.values {
                    p.meta {
                        span {
                            (code(&check.paths)) " is " (check.parse)
                            @if let Some(schema) = &check.schema { " that matches " (code(&schema.to_string())) }
                        }
                        (warns(check.severity))
                    }
                }
                @for rule in &policy.rules {
                    p.meta { span { (code(&Vec::from_iter(rule.condition.lines().map(str::trim)).join(" "))) } span { (prose(&rule.message)) } (warns(rule.severity)) }
                }
                @for wanted in &policy.approvals {
                    p.meta {
                        span { (code(&wanted.paths)) " needs " (count(wanted.count as usize, "approval")) " from " b { (prose(&wanted.group)) } }
                    }
                }
                @for freeze in policy.freezes.iter().filter(|freeze| !freeze.is_over(now)) {
                    p.meta {
                        span { "Frozen " (prose(&freeze.to_string())) }
                        @if !freeze.reason.is_empty() { span { (prose(&freeze.reason)) } }
                        @if covers_any && freeze.holds_at(now) { (parts::tag(Tone::Warning, "frozen now")) }
                    }
                }
            }
            @if may_change && policy.spot_freeze {
                (parts::row_button("delete", name, "Unfreeze", Some("End this freeze? Plans that wait for it then apply themselves.")))
            } @else if may_change {
                (resources::edit_and_delete(visit, "policy", name))
            }
        }
    }
}
