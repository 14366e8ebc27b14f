//! Who can tell, after an apply, whether a reader has taken the change.

use std::fmt;

use serde::{Deserialize, Serialize};

/// It is stored, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Witness {
    Nomad(AffectedTask),
    /// The API of each of its instances.
    Traefik,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AffectedTask {
    pub place: Place,
    /// A file whose change makes Nomad restart or signal the task.
    pub reloading_file: Option<String>,
    /// Nomad is certain to do so in every instance.
    pub is_sure_to_reload: bool,
    pub splay_seconds: u64,
}

/// Where in Nomad a task is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub namespace: String,
    pub job: String,
    pub group: String,
    pub task: String,
    pub kind: JobKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobKind {
    /// Nomad replaces an allocation of it that is stopped.
    #[default]
    Service,
    System,
    #[serde(other)]
    Batch,
}

/// A job of one source of readers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobName {
    pub source: String,
    pub namespace: String,
    pub id: String,
}

impl AffectedTask {
    /// For a task of which nothing is known but its place.
    pub(super) fn unexamined(place: &Place) -> Self {
        Self { place: place.clone(), reloading_file: None, is_sure_to_reload: false, splay_seconds: 0 }
    }
}

impl JobName {
    /// `reader` is the name of the task at `place`, which starts with that of its source.
    pub fn of(reader: &str, place: &Place) -> Self {
        let source = reader.split('/').next().unwrap_or_default().to_owned();
        Self { source, namespace: place.namespace.clone(), id: place.job.clone() }
    }

    /// Whether `entry` is `JOB`, `NAMESPACE/JOB` or `SOURCE/NAMESPACE/JOB`.
    pub fn is_named_by(&self, entry: &str) -> bool {
        entry == self.id || entry == format!("{}/{}", self.namespace, self.id) || entry == self.to_string()
    }
}

impl fmt::Display for JobName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.source, self.namespace, self.id)
    }
}
