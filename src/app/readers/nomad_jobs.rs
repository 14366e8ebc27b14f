//! Follows Nomad's indexes, so that only the jobs which have changed are read.
//!
//! Only the whole list says for certain which those are. Nomad's filters cannot compare indexes, and its list in order of
//! change, `/v1/jobs/statuses`, leaves out purged jobs and, in Nomad 1.11, jobs that changed together.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::known::News;
use crate::app::compute::compute;
use crate::clients::consul::ClientSettings;
use crate::clients::nomad::{Allocation, Client, Error, ListedJob};
use crate::domain::Secret;
use crate::store::records::{KnownByOrigin, KnownReaders, NomadAccess};

/// Nomad takes 100 connections from one address.
const READS_AT_ONCE: usize = 8;
/// A token's rights can change without moving the index of jobs.
const LIST_AT_LEAST_EVERY: Duration = Duration::from_secs(300);

pub struct NomadJobs {
    client: Client,
    namespaces: Vec<String>,
    /// The index before the last whole reading, and the time of that.
    listed: Option<(u64, Instant)>,
}

impl NomadJobs {
    pub fn new(access: &NomadAccess) -> Result<Self, Error> {
        Ok(Self { client: client(access)?, namespaces: access.namespaces.clone(), listed: None })
    }

    /// It is one small request, however many jobs there are.
    pub async fn index(&self) -> Result<u64, Error> {
        self.client.jobs_index(self.namespaces.first().map_or("*", String::as_str)).await
    }

    /// How the jobs differ from `known`. Nothing is asked if `index` says that none has changed.
    pub async fn read(&mut self, index: u64, known: &KnownByOrigin) -> Result<News, Error> {
        if self.listed.is_some_and(|(seen, time)| seen == index && time.elapsed() < LIST_AT_LEAST_EVERY) {
            return Ok(News::default());
        }
        let mut present = HashSet::with_capacity(known.len());
        let mut changed = Vec::new();
        for namespace in &self.namespaces {
            for job in self.client.jobs(namespace).await?.into_iter().filter(counts) {
                let origin = origin(&job);
                if known.get(&origin).is_some_and(|old| is_current(old, &job)) {
                    present.insert(origin);
                } else {
                    changed.push(job);
                }
            }
        }
        let reads = stream::iter(changed).map(|job| read_job(&self.client, job)).buffer_unordered(READS_AT_ONCE);
        let found = Vec::from_iter(reads.try_collect::<Vec<_>>().await?.into_iter().flatten());
        present.extend(found.iter().map(|job| job.origin.clone()));
        let gone = known.keys().filter(|origin| !present.contains(*origin)).cloned().collect();
        self.listed = Some((index, Instant::now()));
        Ok(News { found, gone })
    }
}

pub fn client(access: &NomadAccess) -> Result<Client, Error> {
    let secret = |secret: &Option<Secret>| secret.as_ref().map(|secret| secret.expose().into());
    Client::new(&ClientSettings {
        address: access.address.clone(),
        token: secret(&access.token),
        datacenter: None,
        namespace: None,
        partition: None,
        ca_pem: access.ca_cert.clone(),
        client_cert_pem: access.client_cert.clone(),
        client_key_pem: secret(&access.client_key),
        tls_server_name: access.tls_server_name.clone(),
        tls_verify: access.tls_verify,
    })
}

/// A run that has ended never starts again. Its parent stands for the next one.
fn counts(job: &ListedJob) -> bool {
    !job.stop && (job.parent_id.is_empty() || job.status != "dead")
}

fn origin(job: &ListedJob) -> String {
    format!("{}/{}", job.namespace, job.id)
}

fn version(job: &ListedJob) -> String {
    format!("{}:{}", job.job_modify_index, job.submit_time)
}

fn summary_index(job: &ListedJob) -> Option<u64> {
    job.job_summary.as_ref().map(|summary| summary.modify_index)
}

/// The allocations of a job that reads no key are of no interest.
fn is_current(known: &KnownReaders, job: &ListedJob) -> bool {
    known.version == version(job)
        && (known.tasks.is_empty() || known.counted_at.is_some_and(|index| Some(index) == summary_index(job)))
}

/// `None` if the job has been purged meanwhile.
async fn read_job(client: &Client, listed: ListedJob) -> Result<Option<KnownReaders>, Error> {
    let ListedJob { namespace, id, .. } = &listed;
    let Some(newest) = client.job(namespace, id).await? else { return Ok(None) };
    let mut by_version: BTreeMap<u64, Vec<Allocation>> = BTreeMap::new();
    for allocation in client.live_allocations(namespace, id).await? {
        by_version.entry(allocation.job_version).or_default().push(allocation);
    }
    let of_newest = by_version.remove(&newest.version).unwrap_or_default();
    // An update in place moves an allocation to the newest version, and leaves the summary as it is.
    let counted_at = if by_version.is_empty() { summary_index(&listed) } else { None };
    let mut older = Vec::new();
    for allocations in by_version.into_values() {
        older.extend(client.job_of_allocation(namespace, &allocations[0].id).await?.map(|job| (job, allocations)));
    }
    let tasks = compute(move || {
        let count = |allocations: &[Allocation], group: &str| {
            allocations.iter().filter(|allocation| allocation.task_group == group).count() as u32
        };
        let mut tasks = newest.tasks(|group| count(&of_newest, group));
        for (job, allocations) in older {
            let of_version = job.tasks(|group| count(&allocations, group));
            tasks.extend(of_version.into_iter().filter(|(_, task)| task.instances != Some(0)));
        }
        tasks
    });
    let tasks = tasks.await.map_err(|error| Error::Unreachable(error.to_string()))?;
    Ok(Some(KnownReaders { origin: origin(&listed), version: version(&listed), counted_at, tasks }))
}
