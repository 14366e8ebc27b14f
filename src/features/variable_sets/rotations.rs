//! Looks for new values in Vault, every few minutes and on request. A new value is a change of the set that names it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;

use crate::app::App;
use crate::app::access::Caller;
use crate::app::configs::compiler::all_sets;
use crate::app::error::{Error, Result};
use crate::domain::jobs::follow_ups::WatchVaults;
use crate::domain::plan::inputs::Taken;
use crate::domain::sets::{Offer, Sets, VariableSet, Vault};
use crate::domain::workspace::rotation;
use crate::domain::{SYSTEM, Workspace};
use crate::jobs::Run;
use crate::jobs::next::Next;
use crate::model::Diagnostic;
use crate::store::{Lease, Tx};
use crate::{edit, registry};

const LOOK_EVERY: Duration = Duration::from_mins(3);

impl Run for WatchVaults {
    const IS_STANDING: bool = true;

    async fn run(&self, app: &App, _: &Lease) -> Result<Next> {
        let mut vaults: Vec<Vault> = Vec::new();
        for vault in app.store.read().registry_all::<VariableSet>().await?.into_iter().filter_map(|set| set.vault) {
            if !vaults.contains(&vault) {
                vaults.push(vault);
            }
        }
        for looked in join_all(vaults.iter().map(|vault| look_at(app, vault))).await {
            match looked {
                Err(Error::Refused(why)) => tracing::warn!(why = why[0].summary, "rotations in Vault may go unnoticed"),
                other => other?,
            }
        }
        Ok(Next::Retry(LOOK_EVERY))
    }

    async fn give_up(&self, _: &App, _: &Lease, _: Diagnostic) -> Result<Next> {
        Ok(Next::Retry(LOOK_EVERY))
    }

    async fn at_start(tx: &mut Tx) -> Result<()> {
        Ok(tx.job_ensure(&Self).await?)
    }
}

/// Looks at the set's Vault now. Returns the set, and its workspaces that have not applied a secret's newest value.
pub async fn check(app: &App, caller: &Caller, name: &str) -> Result<(VariableSet, Vec<String>)> {
    let set: VariableSet = registry::get(app, caller, name).await?;
    let vault = set.vault.as_ref().ok_or_else(|| Error::Invalid(format!("the variable set {name:?} has no vault")))?;
    look_at(app, vault).await?;
    let own = Sets::new(vec![set.clone()]);
    let mut behind = app.store.read().workspaces_after("", usize::MAX).await?;
    behind.retain(|workspace| {
        let mut newest = workspace.vault_reading.values.clone();
        newest.retain(|name, _| references(&own, workspace, vault).contains_key(name));
        !rotation::warnings(workspace, &newest).is_empty()
    });
    Ok((set, behind.into_iter().map(|workspace| workspace.name).collect()))
}

/// Reads only the secrets that some workspace uses. One that cannot be read is an error, after the others are recorded.
async fn look_at(app: &App, vault: &Vault) -> Result<()> {
    let mut db = app.store.read();
    let read_at = Timestamp::now();
    let workspaces = db.workspaces_after("", usize::MAX).await?;
    let sets = all_sets(&mut db).await?;
    let users = Vec::from_iter(workspaces.iter().map(|workspace| (workspace, references(&sets, workspace, vault))));
    let wanted: BTreeSet<&str> = users.iter().flat_map(|(_, used)| used.values().copied()).collect();
    if wanted.is_empty() {
        return Ok(());
    }
    let wanted = Vec::from_iter(wanted);
    let read: BTreeMap<_, _> = wanted.iter().copied().zip(app.vaults.read(vault, &wanted).await?).collect();
    for (seen, used) in users {
        let fingerprint = |(name, reference): (&String, &str)| {
            Some((name.clone(), db.fingerprint(read[reference].as_ref().ok()?.as_bytes())))
        };
        let values: Taken = used.into_iter().filter_map(fingerprint).collect();
        if rotation::is_news(seen, &values)
            && let Some(mut locked) = edit::lock_by_id(app, seen.id, SYSTEM).await?
            && locked.edit.workspace.share == seen.share
        {
            rotation::note_reading(&mut locked.edit, &values, read_at);
            locked.commit().await?;
        }
    }
    read.into_values().find_map(Result::err).map_or(Ok(()), |why| Err(Error::Refused(why.into())))
}

/// What the workspace takes from this Vault, by the variable's name.
fn references<'a>(sets: &'a Sets, workspace: &'a Workspace, vault: &Vault) -> BTreeMap<&'a String, &'a str> {
    let offers = sets.offers(&workspace.name);
    let reference = |name: &'a String| match offers.get(name)? {
        Offer::Vault(own, reference) if own == vault => Some((name, reference)),
        _ => None,
    };
    workspace.share.taken.keys().filter_map(reference).collect()
}
