//! A workspace's settings, its lock, and its end.

use maud::{Markup, html};

use super::{frame, guard, source};
use crate::app::access::checked::may;
use crate::app::error::Error;
use crate::domain::workspace::desired::Expected;
use crate::domain::{Notification, Permission, Secret, Settings, SettingsPatch, Workspace};
use crate::features::plans::pages::request;
use crate::features::plans::requests::PlanRequest;
use crate::features::workspaces::json::Dependents;
use crate::features::workspaces::{self, Deletion, renaming, settings};
use crate::model::{AutoApply, Mode, NotificationFormat, OnDrift, Whitespace};
use crate::ui::Result;
use crate::ui::forms::field::Field;
use crate::ui::forms::submit::Done;
use crate::ui::forms::{Form, conflict, invalid};
use crate::ui::layout::Page;
use crate::ui::parts::{self, Tone};
use crate::ui::visit::Visit;

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    let view = frame::load(visit).await?;
    let workspace = &view.workspace;
    let settings = &view.workspace.settings;
    let sections = [
        (
            "Lock",
            "A locked workspace can be planned, but no apply can start.",
            lock(visit, form.of("freeze"), workspace),
        ),
        ("Rules", "How plans are made, approved and applied.", rules(visit, form.of("rules"), settings)),
        (
            "Rollout",
            "What goes before an apply, and what is watched after it.",
            guard::show(visit, form.of("guard"), settings).await?,
        ),
        (
            "Reach",
            "Where the workspace may write, and where its configuration comes from.",
            reach(visit, form.of("reach"), settings).await?,
        ),
        ("Notifications", "They carry paths, and never values.", notifications(visit, form.of("notify"), settings)),
        ("Name", "A rename writes nothing, and keeps the plans and the history.", name(visit, form.of("rename"))),
        (
            "Removal",
            "Deleting a workspace never deletes its keys. Its applied plans stay, for auditors.",
            removal(visit, form.of("delete")).await?,
        ),
    ];
    let body = html! {
        @for (title, about, content) in sections {
            section.setting {
                div { h2 { (title) } p.muted { (about) } }
                .stack id={ "section-" (title.to_lowercase()) } data-live { (content) }
            }
        }
    };
    Ok(frame::frame(visit, &view, "Settings", body))
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let Visit { app, name, .. } = visit;
    match form.action() {
        "freeze" => drop(workspaces::lock(app, &visit.workspace().await?, form.text("reason")).await?),
        "unfreeze" => {
            let workspace = visit.workspace::<may::Lock>().await?;
            let is_unseen = |since: &str| workspace.lock.as_ref().is_some_and(|now| now.since.to_string() != since);
            if form.given("since").is_some_and(is_unseen) {
                return Err(conflict("the workspace has been locked anew since this page was shown"));
            }
            workspaces::unlock(app, &workspace).await?;
        }
        "destroy" => {
            return request::start(visit, name, PlanRequest { mode: Some(Mode::Destroy), ..PlanRequest::default() })
                .await;
        }
        "rename" => {
            let workspace = visit.workspace().await?;
            let new_name = form.get("new_name").trim();
            let preview = renaming::preview(app, &workspace, new_name).await?;
            // The rename itself says why it cannot shed a policy.
            if preview.stops.policies.is_empty() && !preview.clauses().is_empty() {
                form.ask_first(&format!("under the new name {}", preview.clauses().join("; ")))?;
            }
            renaming::rename(app, &workspace, new_name).await?;
            return Ok(Done::GoTo(format!("/workspaces/{new_name}/settings?saved=true")));
        }
        "delete" if form.get("confirmation").trim() != name => {
            return Err(invalid("type the workspace's name to delete it"));
        }
        "delete" => {
            let deletion = Deletion { forget: form.has("forget"), purge: form.has("purge") };
            workspaces::delete(app, &visit.workspace().await?, deletion).await?;
            return Ok(Done::GoTo("/".to_owned()));
        }
        _ => {
            let workspace = visit.workspace::<may::Administer>().await?;
            let patch = patch(visit, form, &workspace.settings).await?;
            settings::update(app, &workspace, patch, &Expected::OneOf(vec![workspace.settings_version])).await?;
        }
    }
    Ok(Done::GoTo(visit.saved()))
}

/// It changes only what the form's author has changed.
async fn patch(visit: &Visit, form: &Form, now: &Settings) -> Result<SettingsPatch> {
    let mut patch = SettingsPatch::default();
    let mut receivers = now.notifications.clone();
    match form.action() {
        "rules" => {
            let form = form.merged(&rule_fields(form, now))?;
            patch.required_approvals = form.parsed("required_approvals")?;
            patch.allow_self_approval = Some(form.has("allow_self_approval"));
            patch.auto_apply = form.parsed("auto_apply")?;
            patch.on_drift = form.parsed("on_drift")?;
            patch.whitespace = form.parsed("whitespace")?;
            patch.ignore = Some(form.lines("ignore"));
            patch.sensitive = Some(form.lines("sensitive"));
        }
        "guard" => return guard::patch(visit, form, now).await,
        "reach" => {
            let source = source::fields(visit, form, now.source.as_ref()).await?;
            // Writing it out again could change its layout, and a new source makes the open plans stale.
            let is_source_changed = source.iter().any(Field::is_changed);
            let fields = reach_fields(visit, form, now).await?.into_iter().chain(source);
            let form = form.merged(&fields.collect::<Vec<_>>())?;
            let mut allowed = form.lines("allowed_prefixes");
            if form.has("unconfined") {
                allowed.push(String::new());
            }
            patch.cluster = form.owned("cluster");
            patch.allowed_prefixes = Some((form.has("confined") || !allowed.is_empty()).then_some(allowed));
            patch.source = is_source_changed.then(|| source::read(&form)).transpose()?;
        }
        "notify" => {
            let events: Vec<String> =
                form.get("events").replace(',', " ").split_whitespace().map(str::to_owned).collect();
            receivers.push(Notification {
                url: Secret::new(form.get("url").trim()),
                secret: Secret::given_or(form.owned("secret"), None),
                events: Some(events).filter(|events| !events.is_empty()),
                format: form.parsed("format")?.unwrap_or_default(),
            });
            patch.notifications = Some(receivers);
        }
        "silence" => {
            let index = receivers.iter().position(|receiver| handle(receiver) == form.get("target"));
            receivers.remove(index.ok_or_else(|| conflict("the notification has been removed already"))?);
            patch.notifications = Some(receivers);
        }
        _ => return Err(form.unknown_action()),
    }
    Ok(patch)
}

fn lock(visit: &Visit, form: &Form, workspace: &Workspace) -> Markup {
    let allowed = visit.caller.may(Permission::Lock, &visit.name);
    html! {
        form #lock .card.padded.stack method="post" {
            (parts::once())
            @if let Some(lock) = &workspace.lock {
                p { b { (lock.holder) } " locked the workspace " (parts::ago(lock.since)) "." }
                input type="hidden" name="since" value=(lock.since);
                (parts::action("unfreeze", "Unlock", "", allowed))
            } @else {
                fieldset disabled[allowed.is_err()] {
                    (form.line("reason", "Reason").placeholder("For whoever finds it locked").required())
                }
                (parts::action("freeze", "Lock", "", allowed))
            }
        }
    }
}

fn rule_fields<'a>(form: &'a Form, settings: &Settings) -> [Field<'a>; 7] {
    let auto_apply = [
        (AutoApply::Off, "Never"),
        (AutoApply::WithoutDeletes, "Unless it deletes a key"),
        (AutoApply::Always, "Always"),
    ];
    let on_drift =
        [(OnDrift::Report, "Report it"), (OnDrift::Plan, "Report it, and plan"), (OnDrift::Off, "Do not watch")];
    let whitespace =
        [(Whitespace::Exact, "Counts"), (Whitespace::Ignore, "Is ignored"), (Whitespace::Reject, "Fails the plan")];
    [
        form.input("number", "required_approvals", "Approvals needed").stored(settings.required_approvals).required(),
        form.choice("auto_apply", "Apply a plan once it is approved", auto_apply).stored(settings.auto_apply),
        form.check("allow_self_approval", "Authors may approve their own plans").stored(settings.allow_self_approval),
        form.choice("on_drift", "When Consul drifts", on_drift).stored(settings.on_drift),
        form.choice("whitespace", "Whitespace at a value's ends", whitespace).stored(settings.whitespace),
        (form.area("ignore", "Ignored paths", 3).stored(settings.ignore.join("\n")))
            .hint("One glob a line. These keys belong to others, and are never deleted."),
        (form.area("sensitive", "Sensitive paths", 3).stored(settings.sensitive.join("\n")))
            .hint("One glob a line. Their values are never shown."),
    ]
}

fn rules(visit: &Visit, form: &Form, settings: &Settings) -> Markup {
    let allowed = visit.caller.may(Permission::Administer, &visit.name);
    let [approvals, auto_apply, self_approval, on_drift, whitespace, ignore, sensitive] = rule_fields(form, settings);
    html! {
        form #rules .card.padded.stack method="post" {
            (parts::once())
            fieldset.stack disabled[allowed.is_err()] {
                .pair { (approvals) (auto_apply) }
                (self_approval)
                .pair { (on_drift) (whitespace) (ignore) (sensitive) }
            }
            (parts::action("rules", "Save", "", allowed))
        }
    }
}

async fn reach_fields<'a>(visit: &Visit, form: &'a Form, settings: &Settings) -> Result<[Field<'a>; 4]> {
    let prefixes = settings.allowed_prefixes.as_deref();
    let hint = "One a line. They confine writes, reads and export. With none, the workspace has its team's. \
                Without a team it reaches what it manages and reads today, paths that are empty, and what an admin on * \
                puts in its configuration.";
    let listed: Vec<&str> = prefixes.into_iter().flatten().map(String::as_str).filter(|it| !it.is_empty()).collect();
    Ok([
        source::cluster_field(visit, form, settings).await?,
        form.area("allowed_prefixes", "Allowed prefixes", 2).stored(listed.join("\n")).hint(hint),
        // An empty list allows nothing, and must not turn into the default when the form is saved.
        form.check("confined", "With none, allow no path at all").stored(prefixes.is_some_and(<[String]>::is_empty)),
        (form.check("unconfined", "Allow every path").stored(settings.allows_every_path()))
            .hint("Its planners can then read the secrets of every other workspace."),
    ])
}

async fn reach(visit: &Visit, form: &Form, settings: &Settings) -> Result<Markup> {
    let (fields, source) =
        (reach_fields(visit, form, settings).await?, source::fields(visit, form, settings.source.as_ref()).await?);
    let allowed = visit.caller.may_run_server().or_else(|_| visit.caller.team_of(&visit.name).map(drop));
    Ok(html! {
        form #reach .card.padded.stack method="post" {
            (parts::once())
            fieldset.stack disabled[allowed.is_err()] { @for field in fields { (field) } (source::draw(&source)) }
            (parts::action("reach", "Save", "", allowed))
        }
    })
}

fn notifications(visit: &Visit, form: &Form, settings: &Settings) -> Markup {
    let allowed = visit.caller.may_run_server();
    let formats = [(NotificationFormat::Json, "JSON"), (NotificationFormat::Slack, "Slack message")];
    html! {
        @if !settings.notifications.is_empty() {
            ul.card.rows {
                @for receiver in &settings.notifications {
                    li.row {
                        .grow { b { (receiver.host()) } p.meta { (receiver.event_names().join(", ")) } }
                        (parts::tag(Tone::Neutral, receiver.format.into()))
                        @if receiver.secret.is_some() { (parts::tag(Tone::Neutral, "signed")) }
                        @if allowed.is_ok() {
                            (parts::row_button("silence", &handle(receiver), "Remove", Some(&format!("Stop notifying {}?", receiver.host()))))
                        }
                    }
                }
            }
        }
        form #notify .card.padded.stack method="post" {
            (parts::once())
            fieldset.pair disabled[allowed.is_err()] {
                // For Slack, the URL is the credential.
                (form.line("url", "URL").placeholder("https://").required().secret())
                (form.choice("format", "Format", formats))
                (form.line("events", "Events").placeholder("The usual ones").hint("Such as plan.applied, drift.detected"))
                (form.input("password", "secret", "Signing secret").placeholder("Optional"))
            }
            (parts::action("notify", "Add a notification", "", allowed))
        }
    }
}

/// Names a receiver by all that it is, and gives none of it away.
fn handle(receiver: &Notification) -> String {
    blake3::hash(serde_json::json!(receiver).to_string().as_bytes()).to_hex()[..12].to_owned()
}

fn name(visit: &Visit, form: &Form) -> Markup {
    let allowed = visit.caller.may(Permission::Administer, &visit.name);
    html! {
        form #rename .card.padded.stack method="post" {
            (parts::once())
            fieldset.stack disabled[allowed.is_err()] { (form.line("new_name", "New name").required()) (form.question()) }
            (parts::action("rename", "Rename", "", allowed))
        }
    }
}

async fn removal(visit: &Visit, form: &Form) -> Result<Markup> {
    let Visit { caller, name, .. } = visit;
    let mut allowed = caller.may(Permission::Administer, name);
    let mut consequences = Vec::new();
    if allowed.is_ok() {
        match workspaces::dependents_of(&visit.app, &visit.workspace().await?).await {
            Ok(dependents) => consequences = Dependents::seen_by(caller, dependents).in_words(),
            Err(Error::Rule(refusal)) => allowed = Err(refusal),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(html! {
        form.card.padded.stack method="post" {
            (parts::once())
            p {
                "A destroy plan ends the management of every key. It deletes each, unless the configuration said to leave it. "
                "It is reviewed and applied like any other plan."
            }
            (parts::action("destroy", "Plan a destroy", "danger", caller.may(Permission::Plan, name)))
        }
        form.card.padded.stack method="post" {
            (parts::once())
            fieldset.stack disabled[!caller.can(Permission::Administer, name)] {
                (form.line("confirmation", "Type the workspace's name").required())
                (form.check("forget", "Leave the managed keys in Consul"))
                @if caller.may_run_server().is_ok() { (form.check("purge", "Erase its applied plans and history too")) }
            }
            @for sentence in &consequences { (parts::notice(Tone::Warning, sentence, html! {})) }
            (parts::action("delete", "Delete the workspace", "danger", allowed))
        }
    })
}
