//! Finds out which cluster names lead to one Consul, by writing a key through one and looking for it through another.
//!
//! An address proves nothing either way. Neither would an id kept in Consul, since a snapshot carries it to a copy.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;
use uuid::Uuid;

use crate::app::App;
use crate::app::consul::connection::Connection;
use crate::app::error::Result;
use crate::clients::consul::{self, Outcome};
use crate::domain::{Job, Queue, Settings};
use crate::jobs::Run;
use crate::jobs::next::Next;
use crate::model::retry::{doubling, nth_pause};
use crate::model::{Content, Operation, Target};
use crate::store::records::Cluster;
use crate::store::{Lease, Tx};
use serde::{Deserialize, Serialize};

/// For a cluster to answer at all.
const PATIENCE: Duration = Duration::from_secs(2);

/// Compares the pairs of cluster names that could not be told apart so far.
#[derive(Serialize, Deserialize)]
pub struct RecogniseClusters;

impl Job for RecogniseClusters {
    const KIND: &str = "recognise";
    const QUEUE: Queue = Queue::Upkeep;
}

impl Run for RecogniseClusters {
    const IS_STANDING: bool = true;

    async fn run(&self, app: &App, lease: &Lease) -> Result<Next> {
        compare_unknown(app, lease).await
    }

    async fn at_start(tx: &mut Tx) -> Result<()> {
        // The environment may lead the default cluster's name elsewhere than it did.
        tx.cluster_pairs_outdate(Settings::DEFAULT_CLUSTER).await?;
        tx.job_enqueue(&Self);
        Ok(())
    }
}

/// Compares one name with all the others now. The job tries again for those that do not answer.
pub(super) async fn compare_with_others(app: &App, name: &str) -> Result<()> {
    let mut others = cluster_names(app).await?;
    others.retain(|other| other != name);
    compare_and_record(app, name, &others).await.map(drop)
}

async fn compare_unknown(app: &App, lease: &Lease) -> Result<Next> {
    let names = cluster_names(app).await?;
    let known = app.store.read().cluster_pairs_current().await?;
    let mut next = Next::Done;
    for (index, name) in names.iter().enumerate() {
        let mut others = names[..index].to_vec();
        others.retain(|other| !known.contains(&(name.clone(), other.clone())));
        if !compare_and_record(app, name, &others).await? {
            next = Next::Retry(nth_pause(doubling(Duration::from_secs(1), Duration::from_secs(60)), lease.retries));
        }
    }
    Ok(next)
}

/// Returns whether each of `others` could be told to be the same Consul or another.
async fn compare_and_record(app: &App, name: &str, others: &[String]) -> Result<bool> {
    let connection = app.connections.get(name).await?;
    let findings = join_all(others.iter().map(|other| compare(app, &connection, other))).await;
    for (other, is_same) in others.iter().zip(&findings) {
        if let Some(is_same) = is_same {
            let mut tx = app.store.begin().await?;
            tx.cluster_pair_put(name, other, *is_same).await?;
            tx.commit().await?;
        }
    }
    Ok(findings.iter().all(Option::is_some))
}

async fn cluster_names(app: &App) -> Result<Vec<String>> {
    let saved = app.store.read().registry_all::<Cluster>().await?.into_iter().map(|cluster| cluster.name);
    Ok(saved.chain([Settings::DEFAULT_CLUSTER.to_owned()]).collect())
}

/// A token may lack a right that one direction needs, so the other is tried too.
async fn compare(app: &App, one: &Connection, other: &str) -> Option<bool> {
    let other = app.connections.get(other).await.ok()?;
    timeout(PATIENCE, async { tokio::try_join!(one.client.check(), other.client.check()) }).await.ok()?.ok()?;
    match sees_write_of(&other, one).await {
        Ok(is_same) => Some(is_same),
        Err(_) => sees_write_of(one, &other).await.ok(),
    }
}

/// Writes a key under the writer's fence prefix, and deletes it again.
async fn sees_write_of(reader: &Connection, writer: &Connection) -> std::result::Result<bool, consul::Error> {
    let datacenter = writer.client.default_datacenter().await?;
    let key = writer.client.scope(&datacenter, "", "").key(format!("{}probe-{}", writer.fence_prefix, Uuid::new_v4()));
    let write = Operation::Cas { key: key.clone(), content: Content::from(""), index: 0 };
    let Outcome::Committed { index } = writer.client.transact(&datacenter, &[write]).await? else {
        return Err(consul::Error::Denied { action: format!("write {key}") });
    };
    let found = reader.client.read(&[Target::Key(key.clone())]).await;
    writer.client.transact(&datacenter, &[Operation::DeleteCas { key, index }]).await?;
    match found {
        Ok(found) => Ok(!found.is_empty()),
        Err(consul::Error::UnknownDatacenter { .. } | consul::Error::NotEnterprise { .. }) => Ok(false),
        Err(error) => Err(error),
    }
}
