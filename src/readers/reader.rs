//! One program that reads keys, and the quick tests of whether it can be concerned.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::keys::Changes;
use super::pattern::Pattern;
use super::template::Template;
use super::witness::Place;
use crate::model::Globs;

#[derive(Clone, Debug)]
pub struct Reader {
    pub name: String,
    pub program: Program,
}

/// How a program comes by its keys.
#[derive(Clone, Debug)]
pub enum Program {
    /// One task for each of its versions that counts.
    Templates(Vec<Task>),
    Traefik {
        root: String,
        instances: Option<u32>,
    },
    Declared {
        needs: Vec<String>,
        reads: Globs,
    },
}

/// Templates that must all render before their program starts. It is stored, so a new field needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    /// How many run now. `None` where kvplan cannot count them.
    pub instances: Option<u32>,
    pub templates: Vec<Arc<Template>>,
    /// `None` for a file of consul-template's own.
    #[serde(default)]
    pub place: Option<Place>,
}

impl Reader {
    pub(super) fn place(&self) -> Option<&Place> {
        match &self.program {
            Program::Templates(tasks) => tasks.first()?.place.as_ref(),
            Program::Traefik { .. } | Program::Declared { .. } => None,
        }
    }

    pub fn instances(&self) -> Option<u32> {
        match &self.program {
            Program::Templates(tasks) => tasks.iter().map(|task| task.instances).sum(),
            Program::Traefik { instances, .. } => *instances,
            Program::Declared { .. } => None,
        }
    }

    /// A quick test that needs no keys. It is true of each reader that the changes affect, and of some others.
    pub fn may_read(&self, changes: &Changes) -> bool {
        match &self.program {
            Program::Templates(tasks) => {
                tasks.iter().flat_map(|task| &task.templates).any(|template| template.may_read(changes))
            }
            Program::Traefik { root, .. } => changes.matching(&Pattern::under(root)).next().is_some(),
            Program::Declared { needs, reads } => changes.keys().any(|key| is_declared(&key.path, needs, reads)),
        }
    }

    /// The paths that it names outright. Without the key at one of them, it may be blocked.
    pub fn named_paths(&self) -> Vec<&str> {
        match &self.program {
            Program::Templates(tasks) => {
                tasks.iter().flat_map(|task| &task.templates).flat_map(|template| template.named_paths()).collect()
            }
            Program::Traefik { .. } => Vec::new(),
            Program::Declared { needs, .. } => needs.iter().map(String::as_str).collect(),
        }
    }

    /// Like [`Reader::may_read`], for any path that starts with `start`.
    pub fn may_read_under(&self, start: &str) -> bool {
        match &self.program {
            Program::Templates(tasks) => {
                tasks.iter().flat_map(|task| &task.templates).any(|template| template.may_read_under(start))
            }
            Program::Traefik { root, .. } => root.starts_with(start) || start.starts_with(root),
            Program::Declared { .. } => true,
        }
    }
}

pub(super) fn is_declared(path: &str, needs: &[String], reads: &Globs) -> bool {
    needs.iter().any(|needed| needed == path) || reads.matches(path)
}
