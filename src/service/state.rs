//! Reading what the applies have left: resources, keys, outputs, and each key's history.

use std::collections::HashMap;

use serde_json::json;

use super::records::Plan;
use super::secrecy::blank;
use super::{Caller, Deed, Page, PageRequest, Result, Service, ShownChange};
use crate::model::{Address, Key, StateKey, StateResource};

pub struct ShownResource {
    pub address: Address,
    pub resource: StateResource,
    pub key_count: usize,
}

/// Its bytes are empty if it is sensitive.
pub struct ShownKey {
    pub key: Key,
    pub held: StateKey,
}

pub struct ShownOutput {
    pub name: String,
    /// `None` if it is hidden.
    pub json: Option<String>,
    pub sensitive: bool,
}

pub struct HistoryEntry {
    pub serial: u64,
    pub plan: Plan,
    pub change: ShownChange,
}

impl Service {
    pub async fn state_resources(
        &self,
        caller: &Caller,
        name: &str,
        page: &PageRequest,
    ) -> Result<Page<ShownResource>> {
        let workspace = self.find_workspace(caller, Deed::View, name).await?;
        let state = self.store().read().blob_or_empty(workspace.id, workspace.state).await?;
        let mut counts: HashMap<&Address, usize> = HashMap::new();
        state.keys.values().for_each(|held| *counts.entry(&held.owner).or_default() += 1);
        Ok(page.fill_named(&state.resources, |(address, _)| address.as_str()).map(|(address, resource)| {
            ShownResource {
                address: address.clone(),
                resource: resource.clone(),
                key_count: counts.get(address).copied().unwrap_or(0),
            }
        }))
    }

    /// The managed keys whose path starts with `prefix`, in path order.
    pub async fn state_keys(
        &self,
        caller: &Caller,
        name: &str,
        prefix: &str,
        page: &PageRequest,
    ) -> Result<Page<ShownKey>> {
        let workspace = self.find_workspace(caller, Deed::View, name).await?;
        let state = self.store().read().blob_or_empty(workspace.id, workspace.state).await?;
        let secrecy = self.secrecy(&workspace).await?;
        let keys = state.keys.iter().filter(|(key, _)| key.path.starts_with(prefix));
        Ok(page.fill_keyed(keys, |(key, _)| key)?.map(|(key, held)| {
            let sensitive = held.sensitive || secrecy.hides(key);
            let content = if sensitive { blank(&held.content) } else { held.content.clone() };
            ShownKey { key: key.clone(), held: StateKey { content, sensitive, ..held.clone() } }
        }))
    }

    pub async fn outputs(&self, caller: &Caller, name: &str) -> Result<Vec<ShownOutput>> {
        let workspace = self.find_workspace(caller, Deed::View, name).await?;
        let mut outputs = shown_outputs(&*self.store().read().blob_or_empty(workspace.id, workspace.state).await?);
        outputs.iter_mut().filter(|output| output.sensitive).for_each(|output| output.json = None);
        Ok(outputs)
    }

    /// With the sensitive ones, once the audit log has it.
    pub async fn outputs_reveal(&self, caller: &Caller, name: &str) -> Result<Vec<ShownOutput>> {
        let mut edit = self.edit(caller, Deed::Administer, name).await?;
        let outputs = shown_outputs(&*edit.tx.blob_or_empty(edit.workspace.id, edit.workspace.state).await?);
        let revealed: Vec<&str> =
            outputs.iter().filter(|output| output.sensitive).map(|output| &*output.name).collect();
        edit.audit("outputs.reveal", name, json!({"outputs": revealed})).await?;
        edit.commit().await?;
        Ok(outputs)
    }

    /// The applied changes of one path, newest first. A path that is in several datacenters has an entry for each.
    pub async fn history(
        &self,
        caller: &Caller,
        name: &str,
        path: &str,
        page: &PageRequest,
    ) -> Result<Page<HistoryEntry>> {
        let workspace = self.find_workspace(caller, Deed::View, name).await?;
        let secrecy = self.secrecy(&workspace).await?;
        let mut db = self.store().read();
        let (mut applies, mut before) = (Vec::new(), page.before_number()?);
        while applies.len() < page.to_fetch() {
            let candidates = db.history_before(workspace.id, path, before, 100).await?;
            let Some((last, _)) = candidates.last() else { break };
            before = *last;
            for (serial, id) in candidates {
                let Some(id) = id.filter(|_| applies.len() < page.to_fetch()) else { continue };
                let Some(plan) = db.plan(id).await? else { continue };
                let script =
                    db.blob_or_empty(workspace.id, plan.outcome.as_ref().map(|outcome| outcome.script)).await?;
                let (made, first) = (plan.made(), script.changes.partition_point(|change| *change.key.path < *path));
                let changes = script.changes[first..].iter().take_while(|change| *change.key.path == *path);
                let entry = |change| HistoryEntry {
                    serial: serial as u64,
                    plan: plan.clone(),
                    change: secrecy.show(change, true),
                };
                let entries: Vec<_> = changes.filter(|change| plan.has_applied(&made, change)).map(entry).collect();
                if !entries.is_empty() {
                    applies.push((serial, entries));
                }
            }
        }
        let Page { items, next } = page.fill_numbered(applies);
        Ok(Page { items: items.into_iter().flatten().collect(), next })
    }
}

fn shown_outputs(state: &crate::model::State) -> Vec<ShownOutput> {
    let outputs = state.outputs.iter();
    outputs
        .map(|(name, output)| ShownOutput {
            name: name.clone(),
            json: Some(output.json.clone()),
            sensitive: output.sensitive,
        })
        .collect()
}
