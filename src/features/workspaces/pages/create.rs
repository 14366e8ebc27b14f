//! Making a workspace: from keys that are live, from a configuration, from git, or empty.

use maud::html;

use super::source;
use crate::app::configs::compiler::Upload;
use crate::domain::{Settings, SettingsPatch};
use crate::features::configs::export;
use crate::features::configs::pages::draft::Draft;
use crate::features::configs::pages::editor;
use crate::features::plans::pages::request;
use crate::features::plans::requests::PlanRequest;
use crate::features::workspaces;
use crate::model::Format;
use crate::ui::forms::submit::Done;
use crate::ui::forms::{Form, invalid};
use crate::ui::layout::Page;
use crate::ui::visit::Visit;
use crate::ui::{Result, parts};

const STARTS: [(&str, &str, &str); 4] = [
    ("live", "Keys in Consul", "Declare what is under a prefix now. The first plan writes nothing."),
    ("config", "A configuration", "Paste or upload Terraform, JSON or a folder of files."),
    ("git", "A git repository", "Plan each push to a branch."),
    ("empty", "Nothing yet", "Upload a configuration later."),
];

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    visit.caller.may_serve_a_team()?;
    let chosen = form.given("start").unwrap_or("live");
    let cluster = source::cluster_field(visit, form, &Settings::default()).await?;
    let source = source::fields(visit, form, None).await?;
    let body = html! {
        form #create .narrow.stack.starts method="post" action="/new" enctype="multipart/form-data" data-saved-by="create" {
            // Enter in a field presses a form's first button.
            button hidden name="do" value="create" {}
            (parts::once())
            h1 { "New workspace" }
            .card.padded.stack {
                .pair { (form.line("name", "Name").required().hint("Letters, digits, dots, dashes and underscores.")) (cluster) }
                fieldset.options {
                    legend { "Start from" }
                    @for (value, label, about) in STARTS {
                        label {
                            input id={ "start-" (value) } type="radio" name="start" value=(value) checked[value == chosen] autocomplete="off";
                            span { b { (label) } span.hint { (about) } }
                        }
                    }
                }
                .stack.if-live {
                    .pair {
                        (form.line("prefix", "Prefix").placeholder("web/"))
                        (form.line("datacenter", "Datacenter").placeholder("The cluster's own"))
                    }
                    (form.choice("written_as", "Write it as", [(Format::Kv, "JSON keys and values"), (Format::Terraform, "Terraform")]))
                }
                .if-config data-base { (editor::fields(&Draft::typed(form), form)) }
                .if-git { (source::draw(&source)) }
                (form.area("allowed_prefixes", "Allowed prefixes", 2).placeholder("The workspace's own prefixes, or else its name")
                    .hint("One a line. Its planners can read every key under them, sensitive or not, and nothing else."))
                @if visit.caller.may_run_server().is_ok() {
                    (form.check("unconfined", "Allow every path").hint("Its planners can then read the secrets of every other workspace."))
                }
                .buttons { button.primary #do-create name="do" value="create" { "Create the workspace" } }
            }
        }
    };
    Ok(Page::new("New workspace", body).with_editor())
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let Visit { app, caller, .. } = visit;
    caller.may_serve_a_team()?;
    let name = form.get("name").trim();
    let start = form.get("start");
    let draft = Draft::typed(form);
    if form.action() == "add" {
        return draft.edited(form).map(|_| Done::Stay("Nothing is saved yet."));
    }
    let mut settings = SettingsPatch { cluster: form.owned("cluster"), ..SettingsPatch::default() };
    let (own_prefixes, mut config) = match start {
        "live" => {
            let missing = || invalid("give the prefix whose keys the workspace is to manage");
            (vec![form.owned("prefix").ok_or_else(missing)?], None)
        }
        "config" => (draft.own_prefixes(), Some(draft.edited(form)?.into_upload())),
        "git" => {
            settings.source = Some(Some(source::read(form)?.ok_or_else(|| invalid("give the repository to follow"))?));
            (Vec::from_iter(form.owned("source_prefix")), None)
        }
        _ if caller.team_of(name).is_ok() => (Vec::new(), None),
        _ => (vec![format!("{name}/")], None),
    };
    if start == "live" {
        config = Some(what_is_live(visit, form).await?);
    }
    let typed = form.lines("allowed_prefixes");
    let allowed = if typed.is_empty() { own_prefixes } else { typed };
    if form.has("unconfined") {
        settings.allowed_prefixes = Some(Some(vec![String::new()]));
    } else if !allowed.is_empty() {
        settings.allowed_prefixes = Some(Some(allowed));
    }
    let has_config = config.is_some();
    workspaces::create(app, caller, name, settings, config).await.map_err(|error| draft.placed(error.into()))?;
    // The workspace is whole without its first plan, and its page offers to make one.
    let planned = if has_config { request::start(visit, name, PlanRequest::default()).await.ok() } else { None };
    Ok(planned.unwrap_or_else(|| Done::GoTo(format!("/workspaces/{name}"))))
}

async fn what_is_live(visit: &Visit, form: &Form) -> Result<Upload> {
    let cluster = form.given("cluster").unwrap_or(Settings::DEFAULT_CLUSTER);
    let prefix = form.get("prefix").trim();
    let format = form.parsed("written_as")?.unwrap_or(Format::Kv);
    let name = form.get("name").trim();
    let found =
        export::for_new_workspace(&visit.app, &visit.caller, name, cluster, prefix, form.given("datacenter"), format);
    let empty = || invalid(format!("the prefix {prefix:?} holds no keys; check its spelling, or start from nothing"));
    Ok(Upload::json(found.await?.ok_or_else(empty)?))
}
