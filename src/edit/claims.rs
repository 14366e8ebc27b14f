//! Keeps what a workspace claims on its cluster in step with its state and its running apply.

use std::collections::{BTreeMap, BTreeSet};

use crate::app::consul::connection::globs;
use crate::app::error::Result;
use crate::domain::verification::JobHolders;
use crate::domain::{Plan, Refusal, Workspace};
use crate::model::{Claims, Diagnostic, Key};
use crate::planner::{self, Neighbour};
use crate::readers::JobName;
use crate::store::{Db, Tx};

/// Refuses if other workspaces on the same Consul own any of `wanted`. Returns the warnings.
/// `givers` has what some of them will claim once they have handed keys over, by name.
pub async fn check_unclaimed(
    db: &mut Db,
    workspace: &Workspace,
    wanted: &Claims,
    givers: &BTreeMap<String, Claims>,
) -> Result<Vec<Diagnostic>> {
    let neighbour = |(name, cluster, claims)| Neighbour {
        claims: givers.get(&name).cloned().unwrap_or(claims),
        name,
        alias: Some(cluster).filter(|name| *name != workspace.settings.cluster),
    };
    let neighbours: Vec<Neighbour> = db.claims_near(workspace, wanted).await?.into_iter().map(neighbour).collect();
    let held = match neighbours.iter().any(|neighbour| neighbour.alias.is_some()) {
        true => db.claims(workspace.id).await?,
        false => Claims::default(),
    };
    Ok(planner::check_neighbours(wanted, &held, &neighbours).map_err(Refusal::OwnershipConflict)?)
}

/// Who holds those of `jobs` that the workspace does not. Nobody can take one until the transaction ends.
pub async fn job_holders(tx: &mut Tx, workspace: &Workspace, jobs: &BTreeSet<JobName>) -> Result<JobHolders> {
    if jobs.is_subset(&workspace.held_jobs) {
        return Ok(JobHolders::new());
    }
    tx.claims_lock().await?;
    Ok(tx.job_holders(jobs).await?)
}

/// Adds what the plan needs while it applies.
pub(super) async fn take(tx: &mut Tx, workspace: &Workspace, plan: &Plan) -> Result<()> {
    let wanted = tx.blob_or_empty(workspace.id, plan.outcome.as_ref().and_then(|outcome| outcome.claims)).await?;
    let held = tx.claims(workspace.id).await?;
    let both = held.union(&wanted);
    // Most applies change only what their workspace owns already, and so need not wait for any other.
    if both == held {
        return Ok(());
    }
    tx.claims_lock().await?;
    check_unclaimed(tx, workspace, &wanted, &BTreeMap::new()).await?;
    Ok(tx.claims_put(workspace, &both).await?)
}

/// A new `ignore` glob cedes its paths at once, but for the keys that the state still holds there. What was ceded
/// stays ceded until a plan has checked that no neighbour has moved in. A running apply keeps all that it has.
pub(super) async fn shrink(tx: &mut Tx, workspace: &Workspace) -> Result<()> {
    let held = tx.claims(workspace.id).await?;
    match workspace.apply {
        // Saved again, since the row also says whether the settings hide anything.
        Some(_) => Ok(tx.claims_put(workspace, &held).await?),
        None => claim_state(tx, workspace, held.ignore.patterns(), held.sensitive).await,
    }
}

/// Claims what the state holds, less what the state, the settings or `ceded` ignore. `hidden` was sensitive so far.
pub async fn claim_state(tx: &mut Tx, workspace: &Workspace, ceded: &[String], hidden: BTreeSet<Key>) -> Result<()> {
    let state = tx.state(workspace).await?;
    let mut claims =
        Claims::ignoring(&state, state.ignore.union(&globs(&[ceded, &workspace.settings.ignore].concat())?));
    claims.keep_hiding(hidden, &state);
    Ok(tx.claims_put(workspace, &claims).await?)
}
