//! Step 2, the fence. A workspace's marker in a datacenter is both its lock there and the journal of its applies.
//!
//! Every transaction depends on the marker's index. So once the marker has been rewritten, no request that was built
//! before can commit, however late it arrives.
//!
//! A batch that rewrites the marker must go alone. To let batches overlap, a marker opens *lanes*: keys beneath it, one
//! for each batch in flight. Such a batch only checks the marker's index, and records its progress in its lane. Each
//! rewriting of the marker takes in what the lanes say and deletes them, so it then tells exactly what has committed.

use std::collections::BTreeMap;
use std::iter;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::app::consul::connection::Connection;
use crate::clients::consul::{self, Outcome};
use crate::domain::{PlanId, WorkspaceId};
use crate::model::{Code, Content, Diagnostic, Entry, Key, Operation, Target, TransactionLimits, Written};

/// The marker's value, as JSON. It is a stored format: later versions must read it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Marker {
    /// The plan that wrote last.
    pub plan: Option<PlanId>,
    /// Its first so many batches have committed, and so have the writes in `written`. Both count across datacenters.
    pub batch: usize,
    #[serde(default)]
    pub written: Written,
    /// How many lanes are open.
    #[serde(default)]
    pub lanes: usize,
    /// The serial of the state that this plan produces.
    pub serial: u64,
    /// New in each write. Consul keeps the index when content is rewritten unchanged, and nothing would be fenced.
    pub nonce: Uuid,
    /// New only when the marker is made. It tells a lost journal from one with nothing in it, even after a crash.
    pub lineage: Uuid,
}

/// A lane's value, as JSON, and a stored format too.
#[derive(Serialize, Deserialize)]
struct Progress {
    plan: Option<PlanId>,
    /// The batch that wrote this, and all that was known to have committed when it was sent.
    written: Written,
}

/// A marker and its lanes, with the indexes at which to replace them.
pub struct Fence {
    key: Key,
    index: u64,
    pub marker: Marker,
    /// Those that no request is using. One that has not been written has index 0.
    lanes: BTreeMap<Key, u64>,
    is_being_rewritten: bool,
}

/// A transaction, whose outcome the fence must be told.
pub struct Request {
    pub operations: Vec<Operation>,
    /// How many of them, at the start, are the fence's own.
    own: usize,
    next: Marker,
    lane: Option<(Key, u64)>,
}

pub enum BatchOutcome {
    Committed,
    /// The marker or a lane has moved: an earlier request has landed, or another server has taken over.
    Fenced,
    /// Someone else has written the keys at these positions among the writes.
    Overtaken(Vec<usize>),
}

impl Fence {
    pub fn serial(&self) -> u64 {
        self.marker.serial
    }

    pub fn has_lanes(&self) -> bool {
        self.marker.lanes > 0
    }

    /// A transaction of `writes` that records the progress in `next`. None while there is no free key to record it in.
    pub fn request(&mut self, next: Marker, writes: impl Iterator<Item = Operation>) -> Option<Request> {
        let mut request = match self.has_lanes() {
            true => self.in_lane(next)?,
            false if self.is_being_rewritten => return None,
            false => self.rewriting(next),
        };
        request.operations.extend(writes);
        Some(request)
    }

    pub fn note(&mut self, request: Request, outcome: Outcome) -> BatchOutcome {
        match outcome {
            Outcome::Committed { index } => {
                match request.lane {
                    Some((key, _)) => {
                        self.lanes.insert(key, index);
                        self.marker.written = self.marker.written.with(request.next.written.0);
                    }
                    None => {
                        self.index = index;
                        self.marker = request.next;
                        self.is_being_rewritten = false;
                        self.lanes = self.unwritten_lanes();
                    }
                }
                BatchOutcome::Committed
            }
            Outcome::Conflict { operations } => {
                let writes = operations.iter().map(|position| position.checked_sub(request.own));
                let verdict =
                    writes.collect::<Option<Vec<usize>>>().map_or(BatchOutcome::Fenced, BatchOutcome::Overtaken);
                self.note_refused(request);
                verdict
            }
        }
    }

    pub fn note_refused(&mut self, request: Request) {
        self.lanes.extend(request.lane);
        self.is_being_rewritten = false;
    }

    /// Takes in what the lanes say. This need not be of one moment with the marker: [`Fence::take`] checks each index.
    pub async fn read_lanes(&mut self, connection: &Connection) -> Result<(), consul::Error> {
        let folder = Target::Prefix(self.key.scope.prefix(format!("{}/", self.key.path)));
        self.lanes = self.unwritten_lanes();
        for (key, entry) in connection.client.read(&[folder]).await? {
            let progress = serde_json::from_slice::<Progress>(&entry.content.bytes).ok();
            // One that a lost marker has left behind says nothing of this plan, and is only deleted.
            if let Some(progress) = progress.filter(|progress| progress.plan == self.marker.plan) {
                self.marker.written = self.marker.written.with(progress.written.0);
            }
            self.lanes.insert(key, entry.modify_index);
        }
        Ok(())
    }

    /// Rewrites the marker with a new nonce, and closes its lanes. False if any of them has moved since it was read.
    pub async fn take(&mut self, connection: &Connection) -> Result<bool, consul::Error> {
        let request = self.rewriting(Marker { lanes: 0, ..self.marker.clone() });
        let outcome = connection.client.transact(self.key.scope.datacenter(), &request.operations).await?;
        Ok(matches!(self.note(request, outcome), BatchOutcome::Committed))
    }

    /// Deletes the marker, which shuts out late requests just as rewriting it does. False if it has moved.
    pub async fn remove(&mut self, connection: &Connection) -> Result<bool, consul::Error> {
        if self.index == 0 {
            return Ok(true);
        }
        if self.has_lanes() {
            self.read_lanes(connection).await?;
        }
        let delete = Operation::DeleteCas { key: self.key.clone(), index: self.index };
        let operations: Vec<Operation> = iter::once(delete).chain(self.lane_deletions()).collect();
        let outcome = connection.client.transact(self.key.scope.datacenter(), &operations).await?;
        Ok(matches!(outcome, Outcome::Committed { .. }))
    }

    /// A marker that is absent, or that someone has overwritten with other text, starts a new lineage.
    fn found(key: Key, entry: Option<&Entry>) -> Self {
        let blank = || Marker {
            plan: None,
            batch: 0,
            written: Written::default(),
            lanes: 0,
            serial: 0,
            nonce: Uuid::nil(),
            lineage: Uuid::new_v4(),
        };
        let marker = entry.and_then(|entry| serde_json::from_slice(&entry.content.bytes).ok()).unwrap_or_else(blank);
        let index = entry.map_or(0, |entry| entry.modify_index);
        Self { key, index, marker, lanes: BTreeMap::new(), is_being_rewritten: false }
    }

    fn rewriting(&mut self, next: Marker) -> Request {
        self.is_being_rewritten = true;
        let next = Marker { nonce: Uuid::new_v4(), ..next };
        let rewrite = Operation::Cas { key: self.key.clone(), content: as_json(&next), index: self.index };
        let operations: Vec<Operation> = iter::once(rewrite).chain(self.lane_deletions()).collect();
        Request { own: operations.len(), operations, next, lane: None }
    }

    fn in_lane(&mut self, next: Marker) -> Option<Request> {
        let (key, index) = self.lanes.pop_first()?;
        let content = as_json(&Progress { plan: next.plan, written: next.written.clone() });
        let operations = vec![
            Operation::CheckIndex { key: self.key.clone(), index: self.index },
            Operation::Cas { key: key.clone(), content, index },
        ];
        Some(Request { own: operations.len(), operations, next, lane: Some((key, index)) })
    }

    /// Deleting at index 0 fails if the lane has been written after all.
    fn lane_deletions(&self) -> impl Iterator<Item = Operation> {
        self.lanes.iter().map(|(key, index)| Operation::DeleteCas { key: key.clone(), index: *index })
    }

    fn unwritten_lanes(&self) -> BTreeMap<Key, u64> {
        let numbers = 0..self.marker.lanes.min(TransactionLimits::MOST_IN_FLIGHT);
        numbers.map(|number| (self.key.scope.key(format!("{}/{number}", self.key.path)), 0)).collect()
    }
}

fn as_json(value: &impl Serialize) -> Content {
    Content::new(serde_json::to_vec(value).expect("it has only string keys"), 0)
}

/// By datacenter.
pub async fn read_markers(
    connection: &Connection,
    workspace: WorkspaceId,
    datacenters: impl Iterator<Item = &String>,
) -> Result<BTreeMap<String, Fence>, consul::Error> {
    let keys: Vec<Key> = datacenters.map(|datacenter| connection.marker_key(workspace, datacenter)).collect();
    if keys.is_empty() {
        return Ok(BTreeMap::new());
    }
    let targets: Vec<Target> = keys.iter().cloned().map(Target::Key).collect();
    let found: BTreeMap<Key, Entry> = connection.client.read(&targets).await?.into_iter().collect();
    Ok(keys
        .into_iter()
        .map(|key| (key.scope.datacenter().to_owned(), Fence::found(key.clone(), found.get(&key))))
        .collect())
}

/// For a plan or the drift watch. A marker that the token may not read is left out, since that is the apply's trouble.
/// An outage is an error, because it must not pass for a marker that is gone.
pub async fn look_for_markers(
    connection: &Connection,
    workspace: WorkspaceId,
    datacenters: impl Iterator<Item = &String>,
) -> Result<BTreeMap<String, Fence>, consul::Error> {
    let datacenters = Vec::from_iter(datacenters);
    match connection.patiently(|| read_markers(connection, workspace, datacenters.iter().copied())).await {
        Err(consul::Error::Denied { .. }) => Ok(BTreeMap::new()),
        found => found,
    }
}

pub fn state_behind(in_consul: u64, in_database: u64) -> Diagnostic {
    Diagnostic::error(Code::StateBehind, "Consul has seen an apply that the database does not know").detail(format!(
        "The workspace's marker is at serial {in_consul} and its state at {in_database}, as happens when the database is \
         restored from a backup. Check that the configuration, variables and settings are the newest, then plan with \
         \"adopt\": true (--adopt) and apply that."
    ))
}

pub fn marker_missing(datacenter: &str) -> Diagnostic {
    let summary = format!("the marker that the workspace's applies left in {datacenter} cannot be found");
    Diagnostic::warning(Code::MarkerMissing, summary).detail(
        "Either Consul was rebuilt, or the workspace was deleted and has come back with a restored database. In the \
         second case these keys may be another workspace's by now. No plan applies itself until a person has applied one.",
    )
}
