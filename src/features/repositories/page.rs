//! The git repositories that workspaces can follow.

use maud::{Markup, html};

use super::json::NewRepository;
use crate::domain::workspace::desired::Expected;
use crate::features::repositories;
use crate::model::split_names;
use crate::registry;
use crate::store::records::{Probe, Repository};
use crate::ui::Result;
use crate::ui::forms::Form;
use crate::ui::forms::field::Field;
use crate::ui::forms::submit::Done;
use crate::ui::layout::Page;
use crate::ui::parts::{self, Tone, one_line};
use crate::ui::resources::{self, StoredSecret};
use crate::ui::visit::Visit;

const FORGES: [(&str, &str); 4] =
    [("github", "GitHub"), ("gitlab", "GitLab"), ("gitea", "Gitea or Forgejo"), ("bitbucket", "Bitbucket")];

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    let repositories = registry::list::<Repository>(&visit.app, &visit.caller, &visit.page(100)?).await?;
    let edited = edited(visit).await?;
    let checks = repositories::of_repositories(&visit.app, &visit.caller).await?;
    let body = html! {
        (resources::saved_but_failing(visit, &checks))
        (resources::heading("Repositories", "A workspace that follows a branch gets a plan for each push and each pull request."))
        .with-side.wide.editing[edited.is_some()] {
            section {
                @if repositories.items.is_empty() {
                    (parts::empty("No repositories yet", html! { p { "Add one here, and then choose it in a workspace's settings." } }))
                } @else {
                    ul.card.rows { @for repository in &repositories.items { (row(visit, repository, &checks)) } }
                }
                (visit.pager(&repositories))
            }
            (editor(visit, form.of("save"), edited.as_ref()))
        }
    };
    Ok(Page::new("Repositories", body))
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let Visit { app, caller, .. } = visit;
    match form.action() {
        "delete" => Ok(registry::delete::<Repository>(app, caller, form.get("target"), &Expected::Anything)
            .await
            .map(|()| Done::GoTo(visit.saved()))?),
        "check" => Ok(repositories::check_repository(app, caller, form.get("target"))
            .await
            .map(|_| Done::GoTo(visit.here()))?),
        _ => save(visit, form, edited(visit).await?.as_ref()).await,
    }
}

async fn save(visit: &Visit, form: &Form, old: Option<&Repository>) -> Result<Done> {
    let Visit { app, caller, .. } = visit;
    let fields = fields(visit, form, old);
    let [url, _, api_url, ..] = &fields;
    let has_moved = url.is_changed() || api_url.is_changed();
    let form = form.merged(&fields)?;
    let input = NewRepository {
        url: form.get("url").trim().to_owned(),
        forge: form.get("forge").to_owned(),
        webhook_secret: form.owned("webhook_secret"),
        token: token(visit, old).read(&form, has_moved)?,
        api_url: form.owned("api_url"),
        poll_seconds: form.parsed("poll_seconds")?,
        modules_for: Some(split_names(form.get("modules_for"))),
    };
    let name = old.map_or(form.get("name").trim(), |old| &old.name);
    registry::put::<Repository>(app, caller, name, input, &registry::unchanged(app, old)).await?;
    Ok(resources::saved(visit, repositories::check_repository(app, caller, name).await?))
}

async fn edited(visit: &Visit) -> Result<Option<Repository>> {
    let Some(name) = visit.query.given("edit") else { return Ok(None) };
    Ok(Some(registry::get(&visit.app, &visit.caller, name).await?))
}

fn row(visit: &Visit, repository: &Repository, checks: &[Probe]) -> Markup {
    let name = &repository.name;
    html! {
        li.row {
            .grow {
                b { (name) } " " (parts::tag(Tone::Neutral, &repository.forge))
                p.meta { code { (one_line(repository.url.expose(), 300)) } }
                p.meta { span { "Webhook: " code { (visit.app.links.hook(name)) } } }
                (resources::state(checks.iter().find(|check| check.name == *name)))
            }
            (resources::buttons(visit, "repository", name, true))
        }
    }
}

fn fields<'a>(visit: &Visit, form: &'a Form, old: Option<&Repository>) -> [Field<'a>; 7] {
    let webhook_secret =
        StoredSecret::new(visit, "webhook_secret", "webhook secret", old.map(|old| &old.webhook_secret));
    let api_url = old.and_then(|old| old.api_url.as_deref());
    let seconds = old.map_or(60, |old| old.poll_seconds);
    let url = form.line("url", "Clone URL").stored(old.map_or("", |old| old.url.expose())).required();
    [
        resources::secret_if_it_has_a_user(url, form.get("url")),
        form.choice("forge", "Forge", FORGES).stored(old.map_or("github", |old| &old.forge)),
        form.line("api_url", "API URL").stored(api_url.unwrap_or_default()).placeholder("From the clone URL"),
        form.input("number", "poll_seconds", "Seconds between polls").stored(seconds),
        (form
            .line("modules_for", "Terraform modules for")
            .stored(old.map(|old| old.modules_for.join(" ")).unwrap_or_default()))
        .placeholder("No workspace")
        .hint("Names or globs of workspaces. Their planners can read the repository."),
        webhook_secret.line(form, "Webhook secret").hint("Give the forge the same one."),
        token(visit, old).line(form, "Access token").hint("For fetching, and for statuses and comments."),
    ]
}

fn token(visit: &Visit, old: Option<&Repository>) -> StoredSecret {
    StoredSecret::new(visit, "token", "access token", old.and_then(|old| old.token.as_ref()))
}

fn editor(visit: &Visit, form: &Form, old: Option<&Repository>) -> Markup {
    let [url, forge, api_url, poll_seconds, modules_for, webhook_secret, access_token] = fields(visit, form, old);
    let name = old.map(|old| &*old.name);
    html! {
        form.card.padded.stack id=(resources::form_id(name)) method="post" {
            (resources::naming(form, "repository", name))
            (url) (forge)
            (webhook_secret) (access_token) (token(visit, old).removal(form))
            .pair { (api_url) (poll_seconds) }
            (modules_for)
            button.primary #do-save name="do" value="save" { "Save and check" }
        }
    }
}
