//! Reading what the applies have left: resources, keys, overrides and outputs.

pub mod comparison;
pub mod history;
pub mod json;
pub mod pages;
pub mod routes;
pub mod search;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;

use crate::app::App;
use crate::app::access::checked::{Checked, may};
use crate::app::consul::secrecy::{Secrecy, ShownKey};
use crate::app::error::{Error, Result};
use crate::app::paging::{Page, PageRequest};
use crate::domain::{Event, Plan, PlanId, Refusal, Workspace};
use crate::edit;
use crate::features::readers::{asking, survey};
use crate::model::{Address, Content, Key, Override, State, StateKey, StateResource};

pub struct ShownResource {
    pub address: Address,
    pub resource: StateResource,
    pub key_count: usize,
}

/// The bytes of both values are empty if it is sensitive.
pub struct ShownOverride {
    pub key: Key,
    pub held: Option<Content>,
    pub declared: Option<Content>,
    pub sensitive: bool,
    pub plan: Arc<Plan>,
}

pub enum TreeEntry {
    Key {
        shown: ShownKey,
        is_overridden: bool,
    },
    /// Stands for all the keys under `path`.
    Folder {
        path: String,
        key_count: usize,
        last: Key,
    },
}

pub struct ShownOutput {
    pub name: String,
    /// `None` if it is hidden.
    pub json: Option<String>,
    pub sensitive: bool,
}

async fn list_resources(app: &App, workspace: &Checked<may::View>, page: &PageRequest) -> Result<Page<ShownResource>> {
    let state = app.store.read().state(workspace).await?;
    let mut counts: HashMap<&Address, usize> = HashMap::new();
    state.keys.values().for_each(|held| *counts.entry(&held.owner).or_default() += 1);
    Ok(page.fill_named(&state.resources, |(address, _)| address.as_str()).map(|(address, resource)| ShownResource {
        address: address.clone(),
        resource: resource.clone(),
        key_count: counts.get(address).copied().unwrap_or(0),
    }))
}

/// The managed keys whose path starts with `prefix`, in path order.
async fn list_keys(
    app: &App,
    workspace: &Checked<may::View>,
    prefix: &str,
    at: Option<Timestamp>,
    page: &PageRequest,
) -> Result<Page<ShownKey>> {
    let (state, secrecy) = state_at(app, workspace, at).await?;
    let keys = state.keys.iter().filter(|(key, _)| key.path.starts_with(prefix));
    Ok(page.fill_keyed(keys, |(key, _)| key)?.map(|(key, held)| secrecy.show_key(key, held)))
}

/// Those of the managed keys under `prefix` that have no known reader.
async fn list_unread_keys(
    app: &App,
    workspace: &Checked<may::View>,
    prefix: &str,
    page: &PageRequest,
) -> Result<Page<ShownKey>> {
    let readership = asking::readership(app, workspace, survey::PATIENCE).await?;
    let read = readership.read_keys()?;
    let (state, secrecy) = state_at(app, workspace, None).await?;
    let keys = state.keys.iter().filter(|(key, _)| key.path.starts_with(prefix) && !read.contains(key));
    Ok(page.fill_keyed(keys, |(key, _)| key)?.map(|(key, held)| secrecy.show_key(key, held)))
}

/// As [`States::keys`], but if they do not fit one page, each folder below `prefix` is a single entry.
async fn list_tree(
    app: &App,
    workspace: &Checked<may::View>,
    prefix: &str,
    at: Option<Timestamp>,
    page: &PageRequest,
) -> Result<Page<TreeEntry>> {
    let (state, secrecy) = state_at(app, workspace, at).await?;
    let keys: Vec<_> = state.keys.iter().filter(|(key, _)| key.path.starts_with(prefix)).collect();
    let (Some((first, _)), Some((last, _))) = (keys.first(), keys.last()) else {
        return Ok(page.of(Vec::new()));
    };
    // Folders that hold every key would each be a page with one entry, so folding starts below them.
    let shared = first.path.bytes().zip(last.path.bytes()).take_while(|(a, b)| a == b).count();
    let is_crowded = keys.len() > page.limit();
    let folder_end = |key: &Key| {
        if !is_crowded {
            return None;
        }
        let slash = key.path.bytes().skip(shared).position(|byte| byte == b'/')?;
        Some(shared + slash + 1)
    };
    let share_folder = |a: &Key, b: &Key| folder_end(a).is_some_and(|end| b.path.starts_with(&a.path[..end]));
    let entries = keys.chunk_by(|(a, _), (b, _)| share_folder(a, b)).map(|group| {
        let (key, held) = group[group.len() - 1];
        match folder_end(key) {
            Some(end) => {
                TreeEntry::Folder { path: key.path[..end].to_owned(), key_count: group.len(), last: key.clone() }
            }
            None => {
                TreeEntry::Key { shown: secrecy.show_key(key, held), is_overridden: state.overrides.contains_key(key) }
            }
        }
    });
    page.fill_keyed(entries, TreeEntry::last_key)
}

/// The key of this path, in `datacenter` or else in the first that has it.
async fn get_key(
    app: &App,
    workspace: &Checked<may::View>,
    path: &str,
    datacenter: Option<&str>,
) -> Result<Option<ShownKey>> {
    let (state, secrecy) = state_at(app, workspace, None).await?;
    let key = Key::named(path, &state.keys).find(|key| datacenter.is_none_or(|name| key.scope.datacenter() == name));
    Ok(key.map(|key| secrecy.show_key(key, &state.keys[key])))
}

/// In path order.
async fn list_overrides(app: &App, workspace: &Checked<may::View>, page: &PageRequest) -> Result<Page<ShownOverride>> {
    let (state, secrecy) = state_at(app, workspace, None).await?;
    let page = page.fill_keyed(&state.overrides, |(key, _)| key)?;
    let mut plans = HashMap::new();
    for id in page.items.iter().map(|(_, held)| PlanId(held.plan)).collect::<HashSet<_>>() {
        plans.insert(id.0, Arc::new(app.store.read().plan(id).await?.ok_or(Refusal::NoPlan(id))?));
    }
    Ok(page.map(|(key, Override { declared, plan })| {
        let sides = [state.keys.get(key), declared.as_ref()];
        let sensitive = secrecy.hides(key) || sides.iter().flatten().any(|side| side.sensitive);
        let show = |side: &StateKey| if sensitive { side.content.blank() } else { side.content.clone() };
        let [held, declared] = sides.map(|side| side.map(show));
        ShownOverride { key: key.clone(), held, declared, sensitive, plan: plans[plan].clone() }
    }))
}

/// The state at that time, or now, and what of it is hidden today.
async fn state_at(app: &App, workspace: &Workspace, time: Option<Timestamp>) -> Result<(Arc<State>, Secrecy)> {
    if let Some((time, since)) = time.zip(workspace.history_since)
        && time < since
    {
        return Err(Error::Invalid(format!("the history of {} is kept only since {since}", workspace.name)));
    }
    let mut db = app.store.read();
    let next = match time {
        Some(time) => db.history_after(workspace.id, time).await?,
        None => None,
    };
    let blob = next.map_or(workspace.state, |plan| plan.state_found());
    Ok((db.blob_or_empty(workspace.id, blob).await?, Secrecy::of(&app.store, workspace).await?))
}

async fn list_outputs(app: &App, workspace: &Checked<may::View>) -> Result<Vec<ShownOutput>> {
    let state = app.store.read().state(workspace).await?;
    let mut outputs = shown_outputs(&state);
    outputs.iter_mut().filter(|output| output.sensitive).for_each(|output| output.json = None);
    Ok(outputs)
}

/// With the sensitive ones, once the audit log has it.
async fn reveal_outputs(app: &App, workspace: &Checked<may::Administer>) -> Result<Vec<ShownOutput>> {
    let mut locked = edit::lock_workspace(app, workspace).await?;
    let outputs = shown_outputs(&*locked.tx.state(&locked.edit.workspace).await?);
    let names = outputs.iter().filter(|output| output.sensitive).map(|output| output.name.clone()).collect();
    locked.edit.record(Event::OutputsRevealed { names });
    locked.commit().await?;
    Ok(outputs)
}

impl TreeEntry {
    pub fn path(&self) -> &str {
        match self {
            Self::Key { shown, .. } => &shown.key.path,
            Self::Folder { path, .. } => path,
        }
    }

    pub fn last_key(&self) -> &Key {
        match self {
            Self::Key { shown, .. } => &shown.key,
            Self::Folder { last, .. } => last,
        }
    }
}

fn shown_outputs(state: &State) -> Vec<ShownOutput> {
    let outputs = state.outputs.iter();
    outputs
        .map(|(name, output)| ShownOutput {
            name: name.clone(),
            json: Some(output.json.clone()),
            sensitive: output.sensitive,
        })
        .collect()
}
