//! What a plan is made from, and what a workspace's state was made from.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::domain::blob::digest;
use crate::domain::{Blob, Digest, PlanId};
use crate::model::{self, Document, KeyLines};

/// What a plan is made from.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    /// The workspace's, when the plan was asked for.
    pub generation: u64,
    pub config_version: Option<u64>,
    pub document: Option<Blob<Document>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_lines: Option<Blob<KeyLines>>,
    pub commit: Option<Commit>,
    /// The workspace's variables, with the request's laid over them.
    pub variables: Option<Blob<Variables>>,
    /// The workspace's alone.
    #[serde(default)]
    pub own_variables: Option<Blob<Variables>>,
    #[serde(default)]
    pub request_variables: BTreeSet<String>,
    /// Those of the request's whose value is not the workspace's own.
    #[serde(default)]
    pub overridden_variables: BTreeSet<String>,
    /// From variable sets.
    #[serde(default)]
    pub taken: Taken,
    /// Fingerprints of the values that were read from Vault.
    #[serde(default, skip_serializing_if = "Taken::is_empty")]
    pub vault_values: Taken,
    /// Whoever wrote the configuration may not read the workspace's secrets.
    #[serde(default)]
    pub is_untrusted: bool,
    /// Admins on `*` wrote all of it, so only `allowed_prefixes` confines it.
    #[serde(default)]
    pub is_vouched: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub repository: String,
    pub id: String,
    pub message: String,
    pub author: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Variables(pub BTreeMap<String, Variable>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub json: String,
    pub sensitive: bool,
}

impl Inputs {
    pub fn none(generation: u64) -> Self {
        Self { generation, ..Self::default() }
    }

    /// Lays a request's values, as JSON text, over the workspace's `own`. The result is yet to be stored.
    pub fn give(&mut self, mut own: Variables, given: BTreeMap<String, String>) -> Variables {
        for (name, json) in given {
            let old = own.0.get(&name);
            if old.is_none_or(|old| old.json != json) {
                self.overridden_variables.insert(name.clone());
            }
            let sensitive = old.is_some_and(|old| old.sensitive);
            self.request_variables.insert(name.clone());
            own.0.insert(name, Variable { json, sensitive });
        }
        own
    }

    pub(in crate::domain) fn blobs(&self) -> impl Iterator<Item = Digest> {
        let Self {
            document,
            key_lines,
            variables,
            own_variables,
            generation: _,
            config_version: _,
            commit: _,
            request_variables: _,
            overridden_variables: _,
            taken: _,
            vault_values: _,
            is_untrusted: _,
            is_vouched: _,
        } = self;
        [digest(document), digest(key_lines), digest(variables), digest(own_variables)].into_iter().flatten()
    }
}

impl Variables {
    /// Makes unknown those that are sensitive, and those that are `named`.
    pub fn withhold(&mut self, named: &BTreeSet<String>) {
        for (_, variable) in self.0.iter_mut().filter(|(name, variable)| variable.sensitive || named.contains(*name)) {
            *variable = Variable { json: String::new(), sensitive: true };
        }
    }

    pub fn to_model(&self) -> model::Variables {
        let convert = |own: &Variable| model::Variable { json: own.json.clone(), sensitive: own.sensitive };
        self.0.iter().map(|(name, own)| (name.clone(), convert(own))).collect()
    }
}

/// A fingerprint of each thing that is taken from sets, by the variable's name or by [`SOPS_KEY`].
pub type Taken = BTreeMap<String, Digest>;

/// What the state was made from.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    /// The plan that brought the state there, or that found it there already.
    pub plan: PlanId,
    pub inputs: Inputs,
}
