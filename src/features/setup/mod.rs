//! Sets a server up from one declaration. All of it is checked first, and then written in one transaction.

pub mod fleet;
pub mod item;
pub mod json;
pub mod routes;
pub mod sections;
pub mod teams;

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use serde_json::json;

use self::fleet::{Fleet, Steps, Unlisted, mistake, refuse};
use self::item::{Declared, Item, Key};
use super::teams::outside;
use super::workspaces::{self, Deletion, renaming, settings};
use crate::app::access::Caller;
use crate::app::compute::compute;
use crate::app::error::{Error, Result};
use crate::app::{App, audit};
use crate::domain::access::team::Team;
use crate::domain::workspace::desired;
use crate::domain::{Refusal, Settings};
use crate::edit::many::Many;
use crate::model::{Code, Diagnostic, SetupAction, SetupSection, Severity};
use crate::registry::any_resource::downcast;
use crate::registry::resource::{Affected, Author};
use crate::registry::shape::{FieldChange, Shape};

pub struct SetupPlan {
    pub changes: Vec<SetupChange>,
    pub unlisted: Vec<Unlisted>,
    pub warnings: Vec<Diagnostic>,
    /// The workspaces that use something of a variable set's that changes.
    pub affected: Vec<String>,
    base: Fleet,
    steps: Steps,
}

pub struct SetupChange {
    /// It differs if either side of a field does, secret or not.
    pub id: String,
    pub section: SetupSection,
    pub name: String,
    pub action: SetupAction,
    pub fields: Vec<FieldChange>,
}

/// With `prune`, what the file does not name is removed from the sections that it has.
async fn make_plan(app: &App, caller: &Caller, declared: Declared, prune: bool) -> Result<SetupPlan> {
    caller.may_serve_a_team()?;
    declared.check_globs_fit()?;
    let mut base = Fleet::load(&mut app.store.read()).await?;
    base.assume_renames(&declared, caller)?;
    let author = Author { caller: caller.clone(), limits: app.limits };
    let (found, base) = compute(move || (base.steps_to(declared, prune, &author), base)).await?;
    let (steps, unlisted) = found?;
    let mut mistakes = Vec::new();
    let tried = join_all(steps.iter().map(|(key, item)| try_out(app, &base, key, item.as_ref()))).await;
    for (key, error) in steps.keys().zip(tried).filter_map(|(key, tried)| Some((key, tried.err()?))) {
        match error {
            Error::Store(_) | Error::Internal(_) => return Err(error),
            Error::ClusterUnusable(why) => mistakes.push(mistake(key, why.summary).detail(why.detail)),
            other => mistakes.push(mistake(key, other)),
        }
    }
    refuse(mistakes)?;
    let changes = steps.iter().map(|(key, item)| describe(app, &base, key, item.as_ref())).collect();
    let is_unconfined = |(key, item): &(&Key, &Option<Item>)| {
        base.items.get(*key).and_then(Item::settings).is_none_or(|old| !old.allows_every_path())
            && item.as_ref().and_then(Item::settings).is_some_and(Settings::allows_every_path)
    };
    let mut warnings = Vec::from_iter(steps.iter().filter(is_unconfined).map(|(key, _)| unconfined(key)));
    warnings.extend(falling_outside_teams(app, &base, &steps).await?);
    warnings.extend(effects_of_renames(app, caller, &base).await?);
    let affected = affected_workspaces(app, &base, &steps).await?;
    Ok(SetupPlan { changes, unlisted, warnings, affected, base, steps })
}

/// With `approved`, nothing is written unless each change has one of those ids.
async fn apply(app: &App, caller: &Caller, plan: &SetupPlan, approved: Option<&BTreeSet<String>>) -> Result<()> {
    caller.may_serve_a_team()?;
    if let Some(unseen) = plan.changes.iter().find(|change| approved.is_some_and(|ids| !ids.contains(&change.id))) {
        return Err(overtaken(unseen.section, &unseen.name, &unseen.fields));
    } else if plan.steps.is_empty() {
        return Ok(());
    }
    let mut many = Many::begin_as(app, caller).await?;
    let mut now = Fleet::load(&mut many.tx).await?;
    for (to, from) in &plan.base.stored_names {
        let id = now.workspaces.get(from).map(|workspace| workspace.id);
        if id != Some(plan.base.workspaces[to].id) || now.workspaces.contains_key(to) {
            return Err(overtaken(SetupSection::Workspaces, from, &[]));
        }
        now.assume_rename(from, to);
    }
    if let Some((section, name)) = plan.steps.keys().find(|key| now.shape(key) != plan.base.shape(key)) {
        return Err(overtaken(*section, name, &[]));
    }
    now.check_links(&plan.steps)?;
    // Workspaces come after their policies and sets, so no first plan is made without those.
    let saved = plan.steps.iter().filter_map(|(key, item)| Some((key, item.as_ref()?)));
    let (resources, settings): (Vec<_>, Vec<_>) = saved.partition(|(_, item)| item.resource().is_some());
    for (key, item) in resources {
        save(&mut many, &now, key, item).await?;
    }
    for (to, from) in &now.stored_names {
        renaming::carry_out(&mut many, from, to).await?;
    }
    for (key, item) in settings {
        save(&mut many, &now, key, item).await?;
    }
    let pruned = Vec::from_iter(plan.steps.iter().rev().filter(|(_, item)| item.is_none()).map(|(key, _)| key));
    let pruned_workspaces = pruned.iter().filter(|(section, _)| *section == SetupSection::Workspaces);
    let pruned_workspaces = pruned_workspaces.map(|(_, name)| name.clone()).collect();
    let removal = workspaces::removal_of(&mut many.tx, pruned_workspaces).await?;
    for &key in &pruned {
        match &now.items[key] {
            Item::Resource(resource) => drop(resource.remove(&mut many).await?),
            Item::Workspace(_) => {
                drop(workspaces::remove(&mut many, &now.workspaces[&key.1], &removal, Deletion::default()).await?)
            }
        }
    }
    let mut counts: BTreeMap<SetupAction, usize> = BTreeMap::new();
    plan.changes.iter().for_each(|change| *counts.entry(change.action).or_default() += 1);
    audit::record(&mut many.tx, &caller.subject, "setup.apply", None, "setup".to_owned(), json!(counts)).await?;
    many.commit().await?;
    for key in pruned {
        if let Item::Resource(resource) = &now.items[key] {
            resource.after_delete(app, &Affected::default()).await?;
        }
    }
    Ok(())
}

/// The JSON of a file that would change nothing, and the places of the secrets that it leaves out.
async fn export(app: &App, caller: &Caller) -> Result<(String, Vec<String>)> {
    caller.may_serve_a_team()?;
    let (mut sections, mut left_out) = (BTreeMap::<_, Vec<String>>::new(), Vec::new());
    let usual = Item::Workspace(Box::default()).shape();
    for ((section, name), item) in Fleet::load(&mut app.store.read()).await?.items {
        let place = format!("{section}.{name}");
        let quoted = json!(name);
        let entry = match &item {
            _ if !teams::is_open_to(caller, &(section, name.clone()), &item) => continue,
            Item::Resource(resource) if resource.reason_to_keep().is_some() => continue,
            Item::Workspace(settings) => {
                // A receiver cannot be named without its URL. A setting that is left out stays as it is.
                let receivers = (!settings.notifications.is_empty()).then(|| Shape::Secret(String::new()));
                let settings = item.shape().without_those_of(&usual).with("notifications", receivers);
                format!(r#"{{"name":{quoted},"settings":{}}}"#, settings.exported(&place, &mut left_out))
            }
            _ => format!("{quoted}:{}", item.shape().exported(&place, &mut left_out)),
        };
        sections.entry(section).or_default().push(entry);
    }
    sections.entry(SetupSection::Workspaces).or_default();
    let sections = sections.into_iter().map(|(section, entries)| match section {
        SetupSection::Workspaces => format!(r#""{section}":[{}]"#, entries.join(",")),
        _ => format!(r#""{section}":{{{}}}"#, entries.join(",")),
    });
    Ok((format!("{{{}}}", Vec::from_iter(sections).join(",")), left_out))
}

async fn affected_workspaces(app: &App, base: &Fleet, steps: &Steps) -> Result<Vec<String>> {
    let (Some(sets), mut db) = (base.changed_sets(steps), app.store.read()) else { return Ok(Vec::new()) };
    let mut affected = Vec::new();
    for (name, workspace) in &base.workspaces {
        let is_pruned = matches!(steps.get(&(SetupSection::Workspaces, name.clone())), Some(None));
        if is_pruned {
            continue;
        }
        let Some(wanted) = workspace.share.wanted.clone() else { continue };
        let own = db.blob_or_empty(workspace.id, workspace.variables).await?;
        let taken = sets.offers(name).share(wanted, &own, |bytes| db.fingerprint(bytes)).taken;
        affected.extend((taken != workspace.share.taken).then(|| name.clone()));
    }
    Ok(affected)
}

/// What starts or stops covering each renamed workspace, as the server is now.
async fn effects_of_renames(app: &App, caller: &Caller, base: &Fleet) -> Result<Vec<Diagnostic>> {
    let mut db = app.store.read();
    let mut warnings = Vec::new();
    for (to, from) in &base.stored_names {
        let Some(workspace) = db.workspace_named(from).await? else { continue };
        let clauses = renaming::describe(&mut db, caller, &workspace, to).await?.clauses();
        if !clauses.is_empty() {
            let warning = mistake(&(SetupSection::Workspaces, to.clone()), format!("{from:?} is renamed to {to:?}"))
                .detail(format!("Then {}.", clauses.join("; ")));
            warnings.push(Diagnostic { severity: Severity::Warning, code: Code::Renamed, ..warning });
        }
    }
    Ok(warnings)
}

/// A warning for each workspace that a changed team would no longer hold.
async fn falling_outside_teams(app: &App, base: &Fleet, steps: &Steps) -> Result<Vec<Diagnostic>> {
    let mut warnings = Vec::new();
    for (key, item) in steps {
        let Some(new) = item.as_ref().and_then(Item::resource).and_then(downcast::<Team>) else { continue };
        let old = base.items.get(key).and_then(Item::resource).and_then(downcast);
        let outside = outside::after_change(&mut app.store.read(), old, new).await?;
        let warning = |one| Diagnostic { severity: Severity::Warning, code: Code::OutsideTeam, ..mistake(key, one) };
        warnings.extend(outside.into_iter().map(warning));
    }
    Ok(warnings)
}

/// The checks that ask Consul or the database.
async fn try_out(app: &App, base: &Fleet, key: &Key, item: Option<&Item>) -> Result<()> {
    match (item, base.workspaces.get(&key.1)) {
        (Some(Item::Resource(new)), _) => new.try_out(app, base.items.get(key).and_then(Item::resource)).await,
        (Some(Item::Workspace(new)), Some(workspace)) => {
            settings::check_move(&mut app.store.read(), workspace, new).await
        }
        _ => Ok(()),
    }
}

fn describe(app: &App, base: &Fleet, key: &Key, item: Option<&Item>) -> SetupChange {
    let mut before = base.shape(key);
    let mut after = item.map(Item::shape);
    if let Some(stored) = base.stored_name(key) {
        let named = |shape: Shape, name: &str| shape.with("name", Some(Shape::of(json!(name), &[])));
        before = before.map(|shape| named(shape, stored));
        after = after.map(|shape| named(shape, &key.1));
    }
    let mut fields = Vec::new();
    let (action, sides) = match (before, after) {
        (before, None) => (SetupAction::Delete, [before, None]),
        (None, after) => {
            let usual = item.and_then(Item::settings).map(|_| Item::Workspace(Box::default()).shape());
            (SetupAction::Create, [usual, after])
        }
        // Another setting may change meanwhile, since the apply leaves it as it finds it.
        (Some(old), Some(new)) => {
            (SetupAction::Update, [Some(old.clone().without_those_of(&new)), Some(new.without_those_of(&old))])
        }
    };
    if action != SetupAction::Delete {
        Shape::differences("", sides[0].as_ref(), sides[1].as_ref(), &mut fields);
    }
    let id = app.store.read().fingerprint(json!([key, action, sides]).to_string().as_bytes()).into();
    SetupChange { id, section: key.0, name: key.1.clone(), action, fields }
}

async fn save(many: &mut Many, now: &Fleet, (_, name): &Key, item: &Item) -> Result<()> {
    let new = match item {
        Item::Resource(resource) => return resource.save(many).await.map(drop),
        Item::Workspace(settings) => settings,
    };
    let seen = now.workspaces.get(name);
    let mut locked = match seen {
        Some(_) => many.lock_named(name).await?,
        None => workspaces::insert(many, name).await?,
    };
    // A revert changes `auto_apply` without the registry's lock.
    if seen.is_some_and(|seen| seen.settings != locked.edit.workspace.settings) {
        return Err(overtaken(SetupSection::Workspaces, name, &[]));
    }
    settings::check_move(&mut locked.tx, &locked.edit.workspace, new).await?;
    desired::save_settings(&mut locked.edit, Settings::clone(new));
    if seen.is_none() {
        locked.edit.workspace.settings_version = 1;
    }
    locked.commit().await.map(drop)
}

fn unconfined(key: &Key) -> Diagnostic {
    let warning = mistake(key, format!("the workspace {:?} is allowed every path", key.1))
        .detail("Its planners can read and write every key that its cluster's token can.");
    Diagnostic { severity: Severity::Warning, code: Code::Unconfined, ..warning }
}

fn overtaken(section: SetupSection, name: &str, fields: &[FieldChange]) -> Error {
    let fields = Vec::from_iter(fields.iter().map(|change| change.field.as_str())).join(", ");
    let differs = if fields.is_empty() { fields } else { format!(", and now differs from the file in {fields}") };
    Refusal::Outdated(format!(
        "{name:?} in {section} was changed after the plan{differs}; nothing was applied, so plan again"
    ))
    .into()
}
