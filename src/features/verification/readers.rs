//! Asks Nomad and Traefik how their instances are, and has Nomad replace some.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, stream};
use tokio::time::timeout;

use crate::app::App;
use crate::app::compute::compute;
use crate::app::error;
use crate::app::readers::follower::Follower;
use crate::clients::{self, consul};
use crate::domain::verification::proof::Proof;
use crate::domain::verification::proof::orders::Order;
use crate::domain::verification::proof::reading::{JobReading, ReaderReadings};
use crate::domain::{PlanId, Workspace};
use crate::features::readers::fetching::home_of;
use crate::model::{Key, Scope, Target};
use crate::readers::JobName;
use crate::readers::traefik::{self, Entry, Loaded};
use crate::store::records::ReaderKind;

/// Less than the longest gap between two readings that still counts as watched.
pub const PATIENCE: Duration = Duration::from_secs(3);
const JOBS_AT_ONCE: usize = 8;
const NO_ANSWER: &str = "there was no answer in time";

/// The sources of readers on a workspace's cluster, as they are now. An admin may mend a token while a canary waits.
pub struct Sources<'a> {
    app: &'a App,
    followers: Vec<Arc<Follower>>,
}

impl<'a> Sources<'a> {
    pub async fn of(app: &'a App, workspace: &Workspace) -> error::Result<Self> {
        Ok(Self { app, followers: app.readers.of_cluster(&workspace.settings.cluster).await? })
    }

    /// `patience` is for each job.
    pub async fn read_jobs(&self, proof: &Proof, patience: Duration) -> ReaderReadings {
        let read = |job: JobName| async move {
            let reading = timeout(patience, self.read_job(proof, &job)).await;
            (job, reading.unwrap_or_else(|_| Err(NO_ANSWER.to_owned())))
        };
        let jobs = stream::iter(proof.jobs()).map(read).buffer_unordered(JOBS_AT_ONCE).collect().await;
        ReaderReadings { jobs, traefiks: BTreeMap::new() }
    }

    /// `written` is what [`written_for_traefiks`] gives.
    pub async fn read_all(&self, proof: &Proof, written: &BTreeSet<Key>) -> ReaderReadings {
        let read = |name: String| async move {
            let reading = timeout(PATIENCE, self.read_traefik(&name, written)).await;
            (name, reading.unwrap_or_else(|_| Err(NO_ANSWER.to_owned())))
        };
        let traefiks = join_all(Vec::from_iter(proof.traefiks.iter().map(|traefik| read(traefik.name.clone()))));
        let (readings, traefiks) = tokio::join!(self.read_jobs(proof, PATIENCE), traefiks);
        ReaderReadings { traefiks: traefiks.into_iter().collect(), ..readings }
    }

    /// Returns, for each job whose allocation could not be stopped, why.
    pub async fn carry_out(&self, orders: Vec<Order>) -> BTreeMap<JobName, String> {
        let send = |order: Order| async move {
            let sent = timeout(PATIENCE, self.send(&order)).await.unwrap_or_else(|_| Err(NO_ANSWER.to_owned()));
            match order {
                Order::Stop { job, .. } => sent.err().map(|why| (job, why)),
                // It needs submit-job, which a token need not have. Nomad then keeps to the job's own delay.
                Order::Reschedule(_) => None,
            }
        };
        let refusals: Vec<_> = stream::iter(orders).map(send).buffer_unordered(JOBS_AT_ONCE).collect().await;
        refusals.into_iter().flatten().collect()
    }

    async fn send(&self, order: &Order) -> Result<(), String> {
        let (Order::Stop { job, .. } | Order::Reschedule(job)) = order;
        let nomad = self.follower(&job.source)?.nomad()?;
        let sent = match order {
            Order::Stop { allocation, .. } => nomad.stop_allocation(&job.namespace, allocation).await,
            Order::Reschedule(_) => nomad.reschedule(&job.namespace, &job.id).await,
        };
        sent.map_err(|error| error.to_string())
    }

    async fn read_job(&self, proof: &Proof, job: &JobName) -> Result<JobReading, String> {
        let follower = self.follower(&job.source)?;
        let groups =
            BTreeSet::from_iter(proof.groups.iter().filter(|group| group.job == *job).map(|group| &*group.name));
        let found = follower.nomad()?.instances(&job.namespace, &job.id, &groups).await;
        let mut found = found.map_err(|error| error.to_string())?;
        let services = std::mem::take(&mut found.consul_services);
        for name in BTreeSet::from_iter(services.values().flatten()) {
            let (consul, home) = self.consul_of(follower).await?;
            let registered = consul.instances(&home, name).await.map_err(|error| error.to_string())?;
            // Consul before 1.11 hides a service from a token without saying so.
            if registered.is_empty() {
                return Err(format!("Consul shows no instance of its service {name}, which kvplan's token must read"));
            }
            for (allocation, _) in services.iter().filter(|(_, own)| own.contains(name)) {
                let own = Vec::from_iter(registered.iter().filter(|(id, _)| id.contains(allocation)));
                if own.is_empty() || own.iter().any(|(_, is_passing)| !**is_passing) {
                    found.mark_failing(allocation);
                }
            }
        }
        Ok(found.reading)
    }

    async fn read_traefik(&self, name: &str, written: &BTreeSet<Key>) -> Result<Vec<Loaded>, String> {
        let follower = self.follower(name)?;
        let (root, api) = match &follower.source.kind {
            ReaderKind::Traefik { root, api } if !api.is_empty() => (root, api),
            _ => return Err("its source of readers has no `api` any more".to_owned()),
        };
        let (consul, home) = self.consul_of(follower).await?;
        let root = traefik::prefix(&home, root);
        let keys = consul.read(&[Target::Prefix(root.clone())]).await.map_err(|error| error.to_string())?;
        let ask = |(number, address): (usize, &String)| {
            let address = address.clone();
            async move {
                let shown = clients::traefik::shown(&self.app.http, &address).await;
                shown.map_err(|why| format!("its address {number}: {why}"))
            }
        };
        let instances = try_join_all(Vec::from_iter((1..).zip(api).map(ask))).await?;
        let start = root.path.len();
        let touched = root.among(written).map(|key| key.path[start..].to_owned()).collect();
        let compare = move || {
            let mut entries = Vec::from_iter(keys.iter().map(|(key, entry)| Entry {
                path: &key.path[start..],
                value: Some(String::from_utf8_lossy(&entry.content.bytes)),
                is_private: true,
            }));
            entries.sort_by_key(|entry| entry.path);
            traefik::compare(entries, &touched, &instances)
        };
        compute(compare).await.map_err(|error| error.to_string())
    }

    async fn consul_of(&self, follower: &Arc<Follower>) -> Result<(consul::Client, Scope), String> {
        let home = home_of(self.app, follower).await.ok_or("the Consul that it reads does not answer")?;
        let connection = self.app.connections.get(&follower.source.cluster).await.map_err(|error| error.to_string())?;
        Ok((connection.client, home))
    }

    fn follower(&self, source: &str) -> Result<&Arc<Follower>, String> {
        let found = self.followers.iter().find(|follower| follower.source.name == source);
        found.ok_or_else(|| format!("the source of readers {source:?} is gone"))
    }
}

/// The keys that were written or deleted by the plans which a Traefik must show.
pub async fn written_for_traefiks(app: &App, proof: &Proof) -> error::Result<BTreeSet<Key>> {
    let mut db = app.store.read();
    let plans: BTreeSet<PlanId> = proof.traefiks.iter().flat_map(|traefik| traefik.plans.iter().copied()).collect();
    let mut written = BTreeSet::new();
    for id in plans {
        if let Some(plan) = db.plan(id).await? {
            written.extend(db.script(&plan).await?.writes().iter().map(|write| write.key.clone()));
        }
    }
    Ok(written)
}
