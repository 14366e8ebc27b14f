//! What a change does to one reader.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::reader::Reader;
use super::witness::{AffectedTask, Witness};

/// How many paths are named for one reader. A reader of a whole tree may read 100,000.
pub const MOST_PATHS: usize = 100;

/// The worst comes first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
    utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Effect {
    /// It needs a key that will be absent, so its next start hangs.
    Blocks,
    /// Its template, its env file or its configuration will not parse.
    Fails,
    /// It may read a changed key, and kvplan cannot tell what follows.
    Unknown,
    Restarts,
    Signals,
    /// What it reads changes, and nothing restarts or signals it.
    Rewrites,
}

/// Plans store it, so a new field needs a default. It quotes no template, no rendered file and no sensitive value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Impact {
    pub name: String,
    /// `None` where kvplan cannot count them.
    pub instances: Option<u32>,
    pub effect: Effect,
    /// The first of the changed keys that it reads, or may read.
    pub paths: BTreeSet<String>,
    pub reason: String,
    /// The reason holds a name that was taken from a key's value, which may become sensitive later.
    pub quotes_value: bool,
    /// It blocks or fails without the change too.
    pub already_broken: bool,
    /// `None` if nobody can be asked, after the apply, whether it has the change.
    #[serde(default)]
    pub witness: Option<Witness>,
}

impl Effect {
    pub fn is_harm(self) -> bool {
        matches!(self, Self::Blocks | Self::Fails)
    }
}

impl Impact {
    /// For a reader that there was no time left to look into.
    pub fn unexamined(reader: &Reader) -> Self {
        Self {
            name: reader.name.clone(),
            instances: reader.instances(),
            effect: Effect::Unknown,
            paths: BTreeSet::new(),
            reason: "the readers took longer than KVPLAN_MAX_EVALUATION_SECONDS, so this one was not looked into"
                .to_owned(),
            quotes_value: false,
            already_broken: false,
            witness: reader.place().map(|place| Witness::Nomad(AffectedTask::unexamined(place))),
        }
    }

    /// Whether the change breaks a reader that works without it.
    pub fn breaks(&self) -> bool {
        self.effect.is_harm() && !self.already_broken
    }

    /// Sorts the worst first.
    pub fn rank(&self) -> impl Ord + use<> {
        (!self.breaks(), self.effect)
    }

    /// Its name, with its instances if they can be counted.
    pub fn who(&self) -> String {
        let instances = match self.instances {
            None => String::new(),
            Some(1) => " (1 instance)".to_owned(),
            Some(count) => format!(" ({count} instances)"),
        };
        let already = if self.already_broken { ", which is broken already" } else { "" };
        format!("{}{instances}{already}", self.name)
    }
}
