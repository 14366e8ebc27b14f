//! A workspace's configuration: its versions, and the editor.

use maud::{Markup, html};

use super::draft::Draft;
use super::{editor, merge};
use crate::app::access::checked::{Checked, may};
use crate::domain::ConfigVersion;
use crate::domain::workspace::desired::Expected;
use crate::features::configs;
use crate::features::plans::pages::request;
use crate::features::plans::requests::PlanRequest;
use crate::features::workspaces::pages::frame;
use crate::ui::forms::Form;
use crate::ui::forms::submit::Done;
use crate::ui::layout::Page;
use crate::ui::parts::{self, Tone, ago};
use crate::ui::visit::{Visit, address};
use crate::ui::{Result, changes};

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    let Visit { app, name, .. } = visit;
    let view = frame::load(visit).await?;
    let workspace = visit.workspace().await?;
    let versions = configs::list(app, &workspace, &visit.page(20)?).await?;
    let newest = workspace.config.as_ref().map(|config| config.version);
    let shown = visit.query.parsed("version")?.or(newest);
    let mut draft = Draft::typed(form);
    let mut theirs = html! {};
    let mut warnings = Vec::new();
    if !form.is_posted() {
        draft = stored(visit, &workspace, shown).await?;
        if let Some(version) = shown {
            warnings = configs::warnings_of(app, &workspace, version).await?;
        }
    } else if let Some(config) = workspace.config.as_ref().filter(|config| seen(form) != config.version) {
        // From here on the form counts as having seen the newest version, so it must show what that has changed.
        (draft, theirs) = merge_with(visit, &workspace, draft, seen(form), config.clone()).await?;
    }
    let source = workspace.settings.source.as_ref();
    let older = if shown == newest { None } else { shown };
    let id = older.map_or("editor".to_owned(), |version| format!("editor-{version}"));
    let is_too_large = draft.is_too_large() && !form.is_posted();
    let body = html! {
        .with-side {
            form.stack.editor id=(id) method="post" action=(visit.here()) enctype="multipart/form-data" data-saved-by="plan save" {
                (parts::once())
                @if let Some(source) = source {
                    (parts::notice(Tone::Neutral, &format!("The configuration comes from {}.", source.repository), html! {
                        " Push a commit to change it. Here you can try an edit, in a plan that cannot be applied."
                    }))
                } @else if let Some(version) = older {
                    (parts::notice(Tone::Neutral, &format!("This is version {version}."), html! { " Saving makes it the newest again, with the secrets that it had." }))
                }
                .stack data-base {
                    input type="hidden" name="newest" value=(newest.unwrap_or(0));
                    (theirs)
                    (parts::diagnostics_in(&warnings, Some("")))
                    @if is_too_large {
                        (parts::empty("Too large to edit here", html! { p { "Upload it with " code { "kvplan plan --save -w " (name) " ." } } }))
                    } @else {
                        (editor::fields(&draft, form))
                    }
                }
                @if !is_too_large {
                    .buttons {
                        @if source.is_none() {
                            button.primary #do-plan name="do" value="plan" { "Save and plan" }
                            button #do-save name="do" value="save" { "Save" }
                        }
                        button #do-try name="do" value="try" formtarget="_blank" { "Try without saving" }
                    }
                }
            }
            section #versions aria-label="Versions" data-live {
                @if !versions.items.is_empty() {
                    ol.card.rows {
                        @for config in &versions.items {
                            li.row aria-current=[(Some(config.version) == shown).then_some("true")] {
                                .grow {
                                    @let number = if Some(config.version) == newest { String::new() } else { config.version.to_string() };
                                    a.title href=(address(&visit.path, [("version", &*number), ("page", visit.query.get("page"))])) { "Version " (config.version) }
                                    p.meta {
                                        @match &config.commit { Some(commit) => (parts::commit(commit)), None => span { (config.created_by) } }
                                        span { (ago(config.created_at)) }
                                    }
                                    @for module in &config.modules {
                                        p.meta title=(module.url) { span {
                                            "Module " (parts::one_line(module.url.rsplit('/').next().unwrap_or_default(), 60))
                                            @if let Some(reference) = &module.reference { " " (parts::one_line(reference, 60)) }
                                            " at " code { (parts::short(&module.commit)) }
                                        } }
                                    }
                                }
                                (parts::tag(Tone::Neutral, &config.format))
                            }
                        }
                    }
                }
                (visit.pager(&versions))
            }
        }
    };
    Ok(frame::frame(visit, &view, "Configuration", body).with_editor())
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let workspace = visit.workspace().await?;
    let draft = Draft::typed(form);
    let edited = draft.edited(form)?;
    if form.action() == "add" {
        return Ok(Done::Stay("Nothing is saved yet."));
    }
    let upload = configs::complete(&visit.app, &workspace, edited).await?;
    if form.action() == "try" {
        let request = PlanRequest { config: Some(upload), ..PlanRequest::default() };
        return request::start(visit, &visit.name, request).await.map_err(|problem| draft.placed(problem));
    }
    let saved = configs::put(&visit.app, &workspace, upload, &Expected::OneOf(vec![seen(form)])).await;
    saved.map_err(|error| draft.placed(error.into()))?;
    match form.action() {
        "plan" => request::start(visit, &visit.name, PlanRequest::default()).await.map_err(|mut problem| {
            problem.detail = format!("the configuration is saved, but not planned: {}", problem.detail);
            problem
        }),
        _ => Ok(Done::GoTo(visit.saved())),
    }
}

/// The version that was the newest when the text was typed, or 0.
fn seen(form: &Form) -> u64 {
    form.get("newest").parse().unwrap_or(0)
}

async fn stored(visit: &Visit, workspace: &Checked<may::Configure>, version: Option<u64>) -> Result<Draft> {
    match version {
        Some(version) => Ok(Draft::stored(version, configs::get_masked(&visit.app, workspace, version).await?)),
        None => Ok(Draft::example(&visit.name)),
    }
}

/// Returns the draft as it is to be edited further, and what has changed since the version `seen`.
async fn merge_with(
    visit: &Visit,
    workspace: &Checked<may::Configure>,
    draft: Draft,
    seen: u64,
    newest: ConfigVersion,
) -> Result<(Draft, Markup)> {
    let mut versions = draft.versions();
    versions.extend([seen, newest.version]);
    versions.retain(|version| (1..=newest.version).contains(version));
    let originals = configs::original_documents(&visit.app, workspace, versions).await?;
    changes::compute(move |deadline| {
        let merged = merge::merge(draft, seen, newest.version, &originals);
        let theirs = html! {
            section.card.folder #theirs {
                .caption {
                    b { "What has changed meanwhile, up to version " (newest.version) " by " (newest.created_by) }
                    p.hint {
                        "Your text is below. A file that you have not edited is now theirs, and so is a secret that you have not typed. "
                        "In a file that you have edited, saving replaces their change, unless you make it too."
                    }
                }
                (editor::differences(&merged, deadline))
            }
        };
        (merged.draft, theirs)
    })
    .await
}
