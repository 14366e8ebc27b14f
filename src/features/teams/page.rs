//! Teams. A team's admin reads their own, and an admin on `*` edits them.

use maud::{Markup, html};

use super::json::{NewTeam, OutsideTeam};
use super::outside;
use crate::domain::Settings;
use crate::domain::access::team::Team;
use crate::domain::workspace::desired::Expected;
use crate::model::split_names;
use crate::registry;
use crate::ui::forms::Form;
use crate::ui::forms::field::Field;
use crate::ui::forms::submit::Done;
use crate::ui::layout::Page;
use crate::ui::parts::{Icon, one_line};
use crate::ui::visit::Visit;
use crate::ui::workspace_names::{WorkspaceNames, links};
use crate::ui::{Result, parts, resources};

const MOST_NAMED: usize = 10;

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    let Visit { app, caller, .. } = visit;
    let teams = registry::list::<Team>(app, caller, &visit.page(100)?).await?;
    let known = WorkspaceNames::load(visit).await?;
    let mut rows = Vec::new();
    for team in &teams.items {
        rows.push(row(visit, team, &outside::of(&mut app.store.read(), team).await?, &known));
    }
    let may_edit = caller.may_run_server().is_ok();
    let edited = edited(visit).await?;
    let name = edited.as_ref().map(|team| &*team.name);
    let form = form.of("save");
    let body = html! {
        (resources::heading("Teams", "Within a team's bounds, the admins of its workspaces need no admin on *."))
        .with-side[may_edit].editing[may_edit && edited.is_some()] {
            section {
                @if rows.is_empty() {
                    (parts::empty("No teams yet", html! { p { "Add one, so that its admins can make their own workspaces." } }))
                } @else {
                    ul.card.rows { @for row in rows { (row) } }
                }
                (visit.pager(&teams))
            }
            @if may_edit {
                form.card.padded.stack id=(resources::form_id(name)) method="post" {
                    (resources::naming(form, "team", name))
                    @for field in fields(form, edited.as_ref()) { (field) }
                    (form.question())
                    button.primary #do-save name="do" value="save" { "Save" }
                }
            }
        }
    };
    Ok(Page::new("Teams", body))
}

pub async fn act(visit: &Visit, sent: &Form) -> Result<Done> {
    let Visit { app, caller, .. } = visit;
    caller.may_run_server()?;
    if sent.action() == "delete" {
        registry::delete::<Team>(app, caller, sent.get("target"), &Expected::Anything).await?;
        return Ok(Done::GoTo(visit.saved()));
    }
    let old = edited(visit).await?;
    let form = sent.merged(&fields(sent, old.as_ref()))?;
    let name = old.as_ref().map_or(form.get("name").trim(), |old| &old.name);
    let input = NewTeam {
        workspaces: split_names(form.get("workspaces")),
        prefixes: form.lines("prefixes"),
        clusters: Some(split_names(form.get("clusters"))).filter(|names| !names.is_empty()),
        repositories: split_names(form.get("repositories")),
        jobs: form.lines("jobs"),
    };
    let new: Team = registry::check_input(app, caller, name, input.clone(), old.clone()).await?;
    let falling = outside::after_change(&mut app.store.read(), old.as_ref(), &new).await?;
    if !falling.is_empty() {
        let mut clauses = Vec::from_iter(falling.iter().take(MOST_NAMED).map(OutsideTeam::to_string));
        if falling.len() > MOST_NAMED {
            clauses.push(format!("so do {} more", falling.len() - MOST_NAMED));
        }
        sent.ask_first(&clauses.join("; "))?;
    }
    registry::put::<Team>(app, caller, name, input, &registry::unchanged(app, old.as_ref())).await?;
    Ok(Done::GoTo(visit.saved()))
}

async fn edited(visit: &Visit) -> Result<Option<Team>> {
    let Some(name) = visit.query.given("edit") else { return Ok(None) };
    Ok(Some(registry::get(&visit.app, &visit.caller, name).await?))
}

fn fields<'a>(form: &'a Form, old: Option<&Team>) -> [Field<'a>; 5] {
    let list = |name, label, of: fn(&Team) -> &Vec<String>| {
        form.area(name, label, 2).stored(old.map(|old| of(old).join("\n")).unwrap_or_default())
    };
    [
        list("workspaces", "Workspaces", |team| &team.workspaces).required().hint("Globs of names, such as *-pay-*."),
        list("prefixes", "Prefixes", |team| &team.prefixes).required().hint("One a line, such as prod/pay/."),
        list("clusters", "Clusters", |team| &team.clusters).placeholder(Settings::DEFAULT_CLUSTER),
        list("repositories", "Repositories", |team| &team.repositories).hint("Those that its workspaces may follow."),
        list("jobs", "Jobs", |team| &team.jobs).hint("Globs of the Nomad jobs that may be its canaries, one a line."),
    ]
}

fn row(visit: &Visit, team: &Team, outside: &[OutsideTeam], known: &WorkspaceNames) -> Markup {
    let bounds = [
        ("Workspaces", &team.workspaces),
        ("Prefixes", &team.prefixes),
        ("Clusters", &team.clusters),
        ("Repositories", &team.repositories),
        ("Jobs", &team.jobs),
    ];
    let members = known.matching(&team.workspaces);
    html! {
        li.row id={ "team-" (team.name) } {
            .grow {
                b { (team.name) }
                p.meta {
                    @for (label, entries) in bounds.iter().filter(|(_, entries)| !entries.is_empty()) {
                        span { (label) @for entry in *entries { " " code { (one_line(entry, 200)) } } }
                    }
                }
                @if !members.is_empty() { p.hint.matches { "Matches " (links(&members)) } }
                @for one in outside.iter().take(MOST_NAMED) { p.caution { (Icon::Warning) (one_line(&one.to_string(), 400)) "." } }
            }
            @if visit.caller.may_run_server().is_ok() { (resources::edit_and_delete(visit, "team", &team.name)) }
        }
    }
}
