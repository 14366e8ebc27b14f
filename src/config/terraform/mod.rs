//! The Terraform format. `load` checks a configuration once, without expanding it; `evaluate` runs it for a plan.

mod address;
mod evaluate;
mod export;
mod gather;
mod git_modules;
mod graph;
mod load;
mod module;
mod moves;
mod options;
mod reference;
mod report;
mod schema;
mod secrets;
mod sent;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

pub use evaluate::{Foreseen, Rehearsal};
pub use export::export;
pub use gather::{Margin, Picked, gather};
pub use git_modules::{FetchedModule, GitRevision, ModuleFetcher, is_mounted};
pub use load::{is_terraform_file, read_variable_file};
pub use options::Options;
pub use sent::Sent;

use self::graph::Dependencies;
use self::module::{Definition, Module, Namespace};
use self::moves::Moves;
use self::options::WORKSPACE_NAME;
use self::report::Sources;
use super::{Graph, Inputs};
use crate::hcl::{Error, Name, Span, Value};
use crate::model::{Address, Declaration, Diagnostic, Globs, Limits, Place, SOPS_KEY, State, Variable, Variables};

/// A parsed and validated configuration. It is `Send + Sync`, since the service caches it between plans.
pub struct Configuration {
    /// The root module's folder, which is "" at the top.
    root: String,
    sent: Sent,
    sources: Sources,
    /// One for each folder, however often it is called.
    modules: Vec<Module>,
    dependencies: Dependencies,
    /// What the tfvars files give to the root module's variables.
    file_values: BTreeMap<Name, (Value, Span)>,
    var_files: Vec<String>,
    /// Only a plan can read these. Each comes with the variables that a later file sets.
    encrypted_var_files: Vec<(String, BTreeSet<Name>)>,
    fetched: Vec<FetchedModule>,
    /// The root module's variables that chose a module's source, with the JSON that each was given, if any.
    chosen_by: BTreeMap<String, Option<String>>,
    /// One error for each call whose module is not known yet. Only a plan reports them.
    deferred: Vec<Error>,
    warnings: Vec<Diagnostic>,
}

impl Configuration {
    /// Parses and validates the root module and all that it calls.
    pub fn load(options: &Options, sent: Sent, limits: &Limits) -> Result<Self, Vec<Diagnostic>> {
        let pinned =
            |(name, json): (&String, &String)| (name.clone(), Variable { json: json.clone(), sensitive: false });
        // Nothing here may read a clock, so the work on sources is bounded by counting how often it asks for one.
        let readings = std::cell::Cell::new(0);
        let known = Rehearsal {
            workspace: options.source_variables.get(WORKSPACE_NAME).map(String::as_str),
            variables: &options.source_variables.iter().map(pinned).collect(),
            fallbacks: &Variables::new(),
            limits,
            out_of_time: &|| readings.replace(readings.get() + 1) > 4096,
        };
        let mount = &|revision: &GitRevision| Ok(options.modules.iter().any(|module| module.revision == *revision));
        let loaded = load::load(options, load::Supply { files: &sent.files, system: &sent, mount }, &known)?;
        Ok(Self { sent, fetched: options.modules.clone(), ..loaded })
    }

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

    /// As [`Compiled::wanted`](super::Compiled::wanted).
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
    fn other_choice(&self, workspace: &str, variables: &Variables) -> Option<&str> {
        let now = |name: &str| match name {
            WORKSPACE_NAME => Some(workspace),
            _ => variables.get(name).map(|given| given.json.as_str()),
        };
        self.chosen_by.iter().find(|(name, then)| then.as_deref() != now(name)).map(|(name, _)| name.as_str())
    }

    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }

    pub fn declare(&self, inputs: &mut Inputs<'_>) -> Result<Declaration, Vec<Diagnostic>> {
        evaluate::declare(self, inputs)
    }

    /// The mistakes that an evaluation finds without Consul. What depends on a variable without a value is passed over.
    pub fn rehearse(&self, rehearsal: &Rehearsal<'_>) -> Vec<Diagnostic> {
        evaluate::rehearse(self, &self.sent, rehearsal).diagnostics
    }

    pub fn foresee(&self, rehearsal: &Rehearsal<'_>) -> Foreseen {
        evaluate::rehearse(self, &self.sent, rehearsal).foreseen
    }

    pub fn outline(&self, rehearsal: &Rehearsal<'_>) -> Foreseen {
        evaluate::outline(self, rehearsal)
    }

    /// As [`Compiled::secret_variables`](super::Compiled::secret_variables).
    pub fn secret_variables(&self, hidden_paths: &[Arc<str>]) -> BTreeSet<String> {
        let may_be_hidden = |prefix: Option<&str>, name: Option<&str>| {
            hidden_paths.iter().any(|path| match (prefix, name) {
                (Some(prefix), Some(name)) => path.strip_prefix(prefix) == Some(name),
                _ => path.starts_with(prefix.unwrap_or("")) && path.ends_with(name.unwrap_or("")),
            })
        };
        let found = secrets::Secrets::find_where(&self.modules, &may_be_hidden).variables;
        // The version shows the values that chose its modules.
        let is_shown = |name: &str| self.chosen_by.get(name).is_some_and(Option::is_some);
        found.into_iter().filter(|name| !is_shown(name)).map(|name| name.to_string()).collect()
    }

    pub fn encrypted_var_files(&self) -> impl Iterator<Item = Arc<[u8]>> {
        self.encrypted_var_files.iter().filter_map(|(path, _)| self.sent.files.get(path)).cloned()
    }

    /// The resources of `state` that `prevent_destroy` protects. It evaluates nothing, so that a destroy can ask.
    pub fn protected(&self, state: &State) -> BTreeMap<Address, Option<Place>> {
        Moves::new(self, state).protected()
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

    /// The files that spell out a value known to be sensitive, which are not shown when the configuration is read back.
    pub fn secret_files(&self, sensitive: &Globs) -> Vec<String> {
        self.secret_places(sensitive).into_keys().collect()
    }

    /// Those files, each with the bytes that spell the values out, in order, or `None` if that may be any of them.
    pub fn secret_places(&self, sensitive: &Globs) -> BTreeMap<String, Option<Vec<Range<usize>>>> {
        secrets::secret_places(self, sensitive)
    }
}
