//! A plan: what was asked, what came of it, and how far its apply got.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Commit, PlanId, WorkspaceId, WorkspaceVariables};
use crate::model::{
    Action, Change, Claims, Code, Diagnostic, Document, Made, Mode, OutputChange, Script, State, Status,
};
use crate::store::{Blob, Digest};

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub id: PlanId,
    pub workspace_id: WorkspaceId,
    pub workspace: String,
    pub status: Status,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,

    pub mode: Mode,
    pub speculative: bool,
    pub adopt: bool,
    /// Whoever asked for it wants to see it first, so only a person's approval lets it apply itself.
    pub hold: bool,
    pub comment: String,
    pub origin: Origin,
    pub requested_by: String,
    /// Whose approval would be of their own work.
    pub authors: BTreeSet<String>,
    /// The workspace's, when the plan was asked for.
    pub generation: u64,
    pub config_version: Option<u64>,
    pub document: Option<Blob<Document>>,
    pub variables: Option<Blob<WorkspaceVariables>>,
    pub commit: Option<Commit>,
    pub reverts: Option<PlanId>,

    pub outcome: Option<Outcome>,
    #[serde(with = "super::diagnostics")]
    pub diagnostics: Vec<Diagnostic>,

    pub approvals: Vec<Approval>,
    pub rejection: Option<Approval>,
    pub applied_by: Option<String>,
    pub canceled_by: Option<String>,
    /// Set by the preflight. Until then no batch can have been sent.
    pub journal: Option<Blob<Journal>>,
    /// The turns of the writes known to be made.
    pub made: Vec<Range<u32>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Request,
    Push,
    PullRequest(u64),
    Drift,
}

/// What planning found. It never changes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Outcome {
    /// A restore can make a plan be made a second time under its id. This tells the two apart.
    pub revision: Uuid,
    pub base_serial: u64,
    /// The highest serial in the workspace's markers. `adopt` takes over the applies up to there, and no later one.
    pub marker_serial: u64,
    pub base_state: Option<Blob<State>>,
    pub script: Blob<Script>,
    pub outputs: Option<Blob<Vec<OutputChange>>>,
    /// A plan that cannot be applied keeps neither of these two.
    pub state: Option<Blob<State>>,
    pub claims: Option<Blob<Claims>>,
    pub summary: Summary,
    pub atomic: bool,
    /// Each datacenter of either state, and whether the plan writes there.
    pub datacenters: BTreeMap<String, bool>,
    /// The first of the paths that change.
    pub paths: Vec<String>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Summary {
    pub create: usize,
    pub update: usize,
    pub delete: usize,
    pub adopt: usize,
    pub r#move: usize,
    pub forget: usize,
    pub drift: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Approval {
    pub subject: String,
    pub comment: String,
    pub time: Timestamp,
}

/// What the preflight fixed, so that any server can go on with the apply.
#[derive(Clone, Serialize, Deserialize)]
pub struct Journal {
    /// The serial that the apply will produce.
    pub serial: u64,
    /// The marker in each fenced datacenter. One with another lineage has been lost and made anew.
    pub lineages: BTreeMap<String, Uuid>,
    /// The number of writes done after each batch.
    pub batch_ends: Vec<u32>,
    /// The index to write each key at, by turn.
    pub indexes: Vec<u64>,
}

impl Plan {
    pub fn summary(&self) -> Summary {
        self.outcome.as_ref().map(|outcome| outcome.summary).unwrap_or_default()
    }

    pub fn revision(&self) -> Option<String> {
        self.outcome.as_ref().map(|outcome| outcome.revision.to_string())
    }

    pub fn made(&self) -> Made {
        Made(self.made.clone())
    }

    /// Whether it could not be made because Consul was away.
    pub fn has_missed_consul(&self) -> bool {
        self.status == Status::Errored && self.diagnostics.iter().any(|error| error.code == Code::ConsulUnavailable)
    }

    /// Whether Consul has seen, or may have seen, writes that the database has no record of.
    pub fn is_behind(&self) -> bool {
        self.status != Status::Applied && self.diagnostics.iter().any(|found| found.code == Code::StateBehind)
    }

    /// Whether the change has taken effect.
    pub fn has_applied(&self, made: &Made, change: &Change) -> bool {
        self.status == Status::Applied || made.includes(change)
    }

    pub fn blobs(&self) -> impl Iterator<Item = Digest> {
        fn digest<T>(blob: Option<Blob<T>>) -> Option<Digest> {
            blob.map(|blob| blob.digest)
        }
        let found = self.outcome.iter().flat_map(|found| {
            [
                digest(found.base_state),
                Some(found.script.digest),
                digest(found.outputs),
                digest(found.state),
                digest(found.claims),
            ]
        });
        [digest(self.document), digest(self.variables), digest(self.journal)].into_iter().chain(found).flatten()
    }
}

impl Summary {
    pub fn of(changes: &[Change]) -> Self {
        let mut summary = Self::default();
        for change in changes {
            *match change.action {
                Action::Create => &mut summary.create,
                Action::Update => &mut summary.update,
                Action::Delete => &mut summary.delete,
                Action::Adopt => &mut summary.adopt,
                Action::Move => &mut summary.r#move,
                Action::Forget => &mut summary.forget,
            } += 1;
            summary.drift += usize::from(change.drift);
        }
        summary
    }

    pub fn by_action(&self) -> [(Action, usize); 6] {
        [
            (Action::Create, self.create),
            (Action::Update, self.update),
            (Action::Delete, self.delete),
            (Action::Adopt, self.adopt),
            (Action::Move, self.r#move),
            (Action::Forget, self.forget),
        ]
    }

    /// "2 to create, 1 to delete", or the like.
    pub fn in_words(&self) -> String {
        let counts = self.by_action().into_iter().filter(|(_, count)| *count > 0);
        let counts: Vec<String> = counts.map(|(action, count)| format!("{count} to {action}")).collect();
        if counts.is_empty() { "no key changes".to_owned() } else { counts.join(", ") }
    }

    pub fn writes(&self) -> usize {
        self.create + self.update + self.delete
    }
}

impl Journal {
    /// The number of writes that the first `batches` batches hold.
    pub fn writes_in(&self, batches: usize) -> usize {
        self.batch_ends[..batches.min(self.batch_ends.len())].last().map_or(0, |end| *end as usize)
    }
}
