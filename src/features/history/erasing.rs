//! Erases the past values of a path, in one transaction, from each workspace whose plans have shown or read it.
//!
//! The promise: afterwards no record of those workspaces holds such a value, but for the places that the answer names.
//! Nothing that a workspace still rests on is changed.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::json;

use super::json::{ErasedIn, ErasureRequest, ErasureResult};
use super::scrubbing::Scrubber;
use crate::app::access::Caller;
use crate::app::error::{Error, Result};
use crate::app::{App, audit};
use crate::domain::{Workspace, WorkspaceId};
use crate::edit::many::Many;
use crate::model::{Globs, Key, path_problem, split_each};
use crate::planner::erasure::{self, ERASED, Erasure, Values};
use crate::store::Db;

/// What the records say of the path.
#[derive(Default)]
struct Found {
    seen: Values,
    /// What a state holds now, or an unfinished plan is to write.
    current: Values,
    workspaces: Vec<WorkspaceId>,
}

pub async fn erase(app: &App, caller: &Caller, request: ErasureRequest) -> Result<ErasureResult> {
    caller.may_run_server()?;
    let ErasureRequest { path, workspaces, dry_run } = request;
    if let Some(problem) = path_problem(&path) {
        return Err(Error::field("path", problem));
    }
    let names = Globs::new(split_each(workspaces)).map_err(|error| Error::in_field("workspaces", error))?;
    let mut db = app.store.read();
    let mut all = db.workspaces_after("", usize::MAX).await?;
    all.extend(db.workspaces_deleted().await?);
    let mut found = Found::default();
    for workspace in all.iter().filter(|workspace| names.is_empty() || names.matches(&workspace.name)) {
        search(&mut db, workspace, &path, &mut found).await?;
    }
    if found.workspaces.is_empty() {
        return Err(Error::not_found("plan that has shown the path", path));
    }
    let mut past = &found.seen - &found.current;
    past.retain(|value| !value.is_empty() && **value != *ERASED.as_bytes());
    let values = past.len();
    let too_many = || Error::field("path", "has had too many values to erase at once; name fewer workspaces");
    let erasure = Arc::new(Erasure::new(&path, past).ok_or_else(too_many)?);

    let mut many = Many::begin(app, &caller.subject).await?;
    let mut erased_in = Vec::new();
    for id in found.workspaces {
        let Some(workspace) = many.tx.workspace_lock_on_record(id).await? else { continue };
        if workspace.apply.is_some() || workspace.is_being_verified() {
            let message = format!("{} is applying or verifying a plan, whose revert needs its values", workspace.name);
            return Err(Error::conflict("workspace_locked", message));
        }
        let erased: ErasedIn = Scrubber::run(app, &mut many.tx, workspace, erasure.clone()).await?;
        let detail = json!({
            "values": values, "plans": erased.plans, "configurations": erased.configurations,
            "configurations_removed": erased.configurations_removed, "remaining": erased.remaining,
        });
        audit::record(&mut many.tx, &caller.subject, "history.erase", Some(&erased.workspace), path.clone(), detail)
            .await?;
        erased_in.push(erased);
    }
    if !dry_run {
        many.commit().await?;
    }
    Ok(ErasureResult { path, values, workspaces: erased_in })
}

async fn search(db: &mut Db, workspace: &Workspace, path: &str, found: &mut Found) -> Result<()> {
    let state = db.state(workspace).await?;
    let mut seen = erasure::values_in_state(&state, path);
    found.current.extend(Key::named(path, &state.keys).map(|key| state.keys[key].content.bytes.clone()));
    let plans = db.plans_of(workspace.id).await?;
    for plan in &plans {
        let script = db.script(plan).await?;
        seen.extend(erasure::values_in_script(&script, path));
        if !plan.kind.is_speculative() && (plan.status.is_open() || plan.status.is_running()) {
            let changes = script.changes.iter().filter(|change| *change.key.path == *path);
            found.current.extend(changes.filter_map(|change| Some(change.after.as_ref()?.bytes.clone())));
        }
    }
    for number in db.sightings_of(workspace.id).await? {
        seen.extend(erasure::values_in_script(&db.sighting(number).await?, path));
    }
    if seen.is_empty() {
        return Ok(());
    }
    // A value that an override has kept out of Consul is in no change.
    let mut read = HashSet::new();
    let outcomes = plans.iter().filter_map(|plan| plan.outcome.as_ref());
    let states = Vec::from_iter(outcomes.flat_map(|outcome| [outcome.base_state, outcome.state]).flatten());
    for blob in states {
        if read.insert(blob.digest) {
            seen.extend(erasure::values_in_state(&db.blob_load(workspace.id, blob).await?.0, path));
        }
    }
    found.seen.extend(seen);
    found.workspaces.push(workspace.id);
    Ok(())
}
