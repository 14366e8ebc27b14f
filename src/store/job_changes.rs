//! What a transaction does to the job table. It is written at the commit, so that no transaction holds a job's row
//! while it waits for a workspace's.

use std::collections::BTreeMap;

use crate::domain::JobRequest;

/// By the jobs' names.
#[derive(Default)]
pub(super) struct JobChanges(pub BTreeMap<String, JobChange>);

pub(super) struct JobChange {
    pub turn: usize,
    pub is_revoked: bool,
    pub request: Option<JobRequest>,
}

impl JobChanges {
    pub fn of(&mut self, name: String) -> &mut JobChange {
        let turn = self.0.len();
        self.0.entry(name).or_insert(JobChange { turn, is_revoked: false, request: None })
    }
}
