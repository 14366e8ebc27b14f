//! Saving, reading and trying policies.
//!
//! A policy is saved in one transaction with the [`Cover`](crate::domain::policy::Cover) of each workspace that it
//! names. So whoever holds a workspace's lock knows its policies, on any server, with no further query.

mod judging;
mod trial;

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
pub use judging::{Judge, Judges, Judging};
use serde_json::{Value, json};
use tokio::time::Instant;
pub use trial::{Trial, TriedWorkspace};
use uuid::Uuid;

use super::editor::Editor;
use super::names::check_name;
use super::waiting::Waiter;
use super::{Caller, Error, Page, PageRequest, Result, audit, compute};
use crate::domain::policy::{Cover, Policy, SavedPolicy};
use crate::domain::{Permission, PlanId, judgment};
use crate::model::Limits;
use crate::policy::{self, Compiled};
use crate::store::{Db, Signal, Store, Tx};

const MOST_POLICIES: usize = 1000;
/// How long a save waits for the open plans to be judged again. None can be applied before it has been.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Policies {
    pub(super) store: Store,
    pub(super) editor: Editor,
    pub(super) waiter: Waiter,
    pub(super) limits: Limits,
}

impl Policies {
    /// Returns whether the policy is new.
    pub async fn put(&self, caller: &Caller, name: &str, policy: Policy, must_be_new: bool) -> Result<bool> {
        self.compile(caller, name, &policy).await?;
        let mut tx = self.store.begin().await?;
        tx.registry_lock().await?;
        let is_new = tx.registry_get::<SavedPolicy>(name).await?.is_none();
        if must_be_new && !is_new {
            return Err(Error::conflict("policy_exists", format!("there is a policy named {name:?} already")));
        }
        self.commit(replace(&self.editor, tx, caller, name, Some(policy)).await?).await.map(|()| is_new)
    }

    pub async fn get(&self, caller: &Caller, name: &str) -> Result<SavedPolicy> {
        let found = self.store.read().registry_get(name).await?;
        self.visible(caller, Vec::from_iter(found)).await?.pop().ok_or_else(|| Error::not_found("policy", name))
    }

    pub async fn list(&self, caller: &Caller, page: &PageRequest) -> Result<Page<SavedPolicy>> {
        let all = self.store.read().registry_all().await?;
        Ok(page.fill_named(self.visible(caller, all).await?, |saved| &saved.name))
    }

    pub async fn delete(&self, caller: &Caller, name: &str) -> Result<()> {
        caller.may_run_server()?;
        let mut tx = self.store.begin().await?;
        tx.registry_lock().await?;
        self.commit(replace(&self.editor, tx, caller, name, None).await?).await
    }

    async fn compile(&self, caller: &Caller, name: &str, policy: &Policy) -> Result<Compiled> {
        caller.may_run_server()?;
        let saved = self.store.read().registry_get::<SavedPolicy>(name).await?.map(|saved| saved.policy);
        let (name, policy, limits) = (name.to_owned(), policy.clone(), self.limits);
        compute(move || compile(&name, &policy, saved.as_ref(), &limits)).await?
    }

    /// Those that cover a workspace which the caller may view.
    async fn visible(&self, caller: &Caller, mut policies: Vec<SavedPolicy>) -> Result<Vec<SavedPolicy>> {
        if caller.may_run_server().is_err() {
            let mut own = self.store.read().workspace_names().await?;
            own.retain(|name| caller.can(Permission::View, name));
            policies.retain(|saved| {
                let names = saved.policy.names();
                own.iter().any(|name| names.matches(name))
            });
        }
        Ok(policies)
    }

    async fn commit(&self, (tx, due): (Tx, Vec<PlanId>)) -> Result<()> {
        tx.commit().await?;
        let end = Instant::now() + PATIENCE;
        for id in due {
            self.await_judgment(id, end.saturating_duration_since(Instant::now())).await?;
        }
        Ok(())
    }

    async fn await_judgment(&self, id: PlanId, wait: Duration) -> Result<()> {
        let due = || async { judging::find_due(&mut self.store.read(), id).await };
        self.waiter.until(wait, |signal: &Signal| signal.is_about(id), due, Option::is_none).await.map(drop)
    }
}

/// For a policy that is to replace `saved`.
pub(super) fn compile(name: &str, policy: &Policy, saved: Option<&Policy>, limits: &Limits) -> Result<Compiled> {
    check_name("policy", name)?;
    let invalid = |mistake: policy::Mistake| Error::Invalid(mistake.to_string());
    policy::check_additions(policy, saved, jiff::Timestamp::now()).map_err(invalid)?;
    policy::compile(name, policy, limits).map_err(invalid)
}

/// Saves or deletes a policy, and returns the open plans that are to be judged again. `tx` must hold the registry's
/// lock, which also keeps new workspaces out.
pub(super) async fn replace(
    editor: &Editor,
    mut tx: Tx,
    caller: &Caller,
    policy: &str,
    new: Option<Policy>,
) -> Result<(Tx, Vec<PlanId>)> {
    let old: Option<SavedPolicy> = tx.registry_delete(policy).await?;
    if let (Some(old), Some(new)) = (&old, &new)
        && old.policy.is_single_freeze(policy)
    {
        new.check_replaces(&old.policy, Timestamp::now()).map_err(Error::Invalid)?;
    }
    let new = new.map(|new| SavedPolicy::new(policy, new, old.as_ref(), Uuid::new_v4()));
    let (action, detail) = match (&new, &old) {
        (Some(_), None) if tx.registry_all::<SavedPolicy>().await?.len() >= MOST_POLICIES => {
            return Err(Error::Invalid(format!("there are {MOST_POLICIES} policies, which is the most; delete one")));
        }
        (Some(new), _) => tx.registry_put(new).await.map(|()| ("policy.put", audited(old.as_ref(), new)))?,
        (None, Some(_)) => ("policy.delete", json!({})),
        (None, None) => return Err(Error::not_found("policy", policy)),
    };
    audit::record(&mut tx, &caller.subject, action, None, policy.to_owned(), detail).await?;
    let [old, new] = [old, new].map(|saved| saved.map(|saved| (saved.policy.names(), saved.cover())));
    let mut due = Vec::new();
    for name in BTreeSet::from_iter(tx.workspace_names().await?) {
        let [was, is] = [&old, &new].map(|side| side.as_ref().filter(|(names, _)| names.matches(&name)));
        let [was, is] = [was, is].map(|side| side.map(|(_, cover)| cover));
        if was != is
            && let Some(found) = tx.workspace_named(&name).await?
            && let Some(workspace) = tx.workspace_lock(found.id).await?
        {
            let mut locked = editor.locked(tx, workspace, &caller.subject).await?;
            due.extend(judgment::set_cover(&mut locked.edit, policy, is.cloned()));
            tx = locked.into_tx().await?;
        }
    }
    Ok((tx, due))
}

/// The audit log is stored in the clear, and a schema or a condition may spell a value out.
fn audited(old: Option<&SavedPolicy>, new: &SavedPolicy) -> Value {
    let Policy { workspaces, values, rules, approvals, freezes } = &new.policy;
    json!({
        "workspaces": workspaces, "approvals": approvals, "freezes": freezes,
        "values": Vec::from_iter(values.iter().map(|check| &check.paths)),
        "rules": Vec::from_iter(rules.iter().map(|rule| &rule.message)),
        "checks_changed": old.and_then(|old| old.revision) != new.revision,
    })
}

/// For a new workspace. The transaction must hold the registry's lock.
pub(super) async fn covers_of(db: &mut Db, workspace: &str) -> Result<Vec<Cover>> {
    let all: Vec<SavedPolicy> = db.registry_all().await?;
    let mut covers: Vec<_> =
        all.iter().filter(|it| it.policy.names().matches(workspace)).map(SavedPolicy::cover).collect();
    covers.sort_by(|a, b| a.policy.cmp(&b.policy));
    Ok(covers)
}

/// Tells when a check has had as long as an evaluation may take.
fn deadline(limits: &Limits) -> impl Fn() -> bool + use<> {
    let end = std::time::Instant::now() + Duration::from_secs(limits.evaluation_seconds);
    move || std::time::Instant::now() > end
}
