//! A configuration once it is loaded, and what can be told of it without an evaluation.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::files::git_modules::FetchedModule;
use super::files::sent::Sent;
use super::graph::Dependencies;
use super::module::{Definition, Module, Namespace};
use super::options::WORKSPACE_NAME;
use super::report::Sources;
use super::schema;
use crate::config::Graph;
use crate::hcl::{Error, Name, Span, Value};
use crate::model::{Diagnostic, SOPS_KEY, Variable, Variables};

/// A parsed and validated configuration. It is `Send + Sync`, since the service caches it between plans.
pub struct Configuration {
    /// The root module's folder, which is "" at the top.
    pub(super) root: String,
    pub(super) sent: Sent,
    pub(super) sources: Sources,
    /// One for each folder, however often it is called.
    pub(super) modules: Vec<Module>,
    pub(super) dependencies: Dependencies,
    /// What the tfvars files give to the root module's variables.
    pub(super) file_values: BTreeMap<Name, (Value, Span)>,
    pub(super) var_files: Vec<String>,
    /// Only a plan can read these. Each comes with the variables that a later file sets.
    pub(super) encrypted_var_files: Vec<(String, BTreeSet<Name>)>,
    pub(super) fetched: Vec<FetchedModule>,
    /// The root module's variables that chose a module's source, with the JSON that each was given, if any.
    pub(super) chosen_by: BTreeMap<String, Option<String>>,
    /// One error for each call whose module is not known yet. Only a plan reports them.
    pub(super) deferred: Vec<Error>,
    pub(super) warnings: Vec<Diagnostic>,
}

impl Configuration {
    pub fn fetched_modules(&self) -> &[FetchedModule] {
        &self.fetched
    }

    /// The values that were given to choose its modules' sources.
    pub fn source_variables(&self) -> impl Iterator<Item = (String, Variable)> {
        let given = self.chosen_by.iter().filter_map(|(name, json)| Some((name.clone(), json.clone()?)));
        given.map(|(name, json)| (name, Variable { json, sensitive: false }))
    }

    /// Whether it has all its modules, and they are the ones that these variables choose.
    pub fn has_modules_for(&self, workspace: &str, variables: &Variables) -> bool {
        self.deferred.is_empty() && self.other_choice(workspace, variables).is_none()
    }

    /// The root module's variables that no tfvars file sets.
    pub fn open_variables(&self) -> impl Iterator<Item = &str> {
        let declared = self.modules.last().into_iter().flat_map(|root| root.all(Namespace::Variable));
        declared.filter(|(name, _)| !self.file_values.contains_key(*name)).map(|(name, _)| &**name)
    }

    /// As [`Compiled::declared_variables`](crate::config::Compiled::declared_variables).
    pub fn declared_variables(&self) -> BTreeMap<String, bool> {
        let items = self.modules.last().into_iter().flat_map(|root| &root.items);
        let variables = items.filter_map(|item| {
            let Definition::Variable(variable) = &item.definition else { return None };
            // An encrypted tfvars file may give any of them a value.
            let is_in_a_file = self.file_values.contains_key(&item.name) || !self.encrypted_var_files.is_empty();
            Some((item.name.to_string(), variable.default.is_none() && !variable.is_idle && !is_in_a_file))
        });
        variables.collect()
    }

    /// As [`Compiled::wanted`](crate::config::Compiled::wanted).
    pub fn wanted(&self) -> BTreeSet<String> {
        let items = self.modules.last().into_iter().flat_map(|root| &root.items);
        let variables =
            items.filter(|item| matches!(&item.definition, Definition::Variable(variable) if !variable.is_idle));
        let mut all = self.modules.iter().flat_map(|module| &module.items);
        let decrypts = !self.encrypted_var_files.is_empty()
            || all.any(|item| item.namespace == Namespace::Resource(schema::Kind::SopsFile));
        variables.map(|item| item.name.to_string()).chain(decrypts.then(|| SOPS_KEY.to_owned())).collect()
    }

    /// A variable that chose a module's source, and is now given another value.
    pub(super) fn other_choice(&self, workspace: &str, variables: &Variables) -> Option<&str> {
        let now = |name: &str| match name {
            WORKSPACE_NAME => Some(workspace),
            _ => variables.get(name).map(|given| given.json.as_str()),
        };
        self.chosen_by.iter().find(|(name, then)| then.as_deref() != now(name)).map(|(name, _)| name.as_str())
    }

    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }

    pub fn encrypted_var_files(&self) -> impl Iterator<Item = Bytes> {
        self.encrypted_var_files.iter().filter_map(|(path, _)| self.sent.files.get(path)).cloned()
    }

    /// Whether the root module declares this variable as sensitive.
    pub fn is_sensitive_variable(&self, name: &str) -> bool {
        self.modules.last().into_iter().flat_map(|root| &root.items).any(|item| {
            &*item.name == name && matches!(&item.definition, Definition::Variable(variable) if variable.sensitive)
        })
    }

    pub fn graph(&self) -> Graph {
        Graph {
            open_variables: self.open_variables().map(str::to_owned).collect(),
            ..self.dependencies.picture(&self.modules)
        }
    }
}
