//! The Terraform format. `load` checks a configuration once, without expanding it; `evaluate` runs it for a plan.

mod address;
mod configuration;
mod evaluate;
mod export;
mod files;
mod graph;
mod load;
mod module;
mod moves;
mod options;
mod reference;
mod rehearsal;
mod report;
mod schema;
mod secrets;
#[cfg(test)]
mod tests;
mod variable_value;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

pub use configuration::Configuration;
pub use export::export;
pub use files::gather::{Margin, Picked, gather};
pub use files::git_modules::{FetchedModule, GitRevision, ModuleFetcher, is_mounted};
pub use files::sent::Sent;
pub use load::{is_terraform_file, read_variable_file};
pub use options::Options;
pub use rehearsal::Foreseen;
pub use rehearsal::Rehearsal;

use self::moves::Moves;
use self::options::WORKSPACE_NAME;
use super::Inputs;
use crate::model::{Address, Declaration, Diagnostic, Globs, Limits, Place, State, Variable, Variables};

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

    pub fn declare(&self, inputs: &mut Inputs<'_>) -> Result<Declaration, Vec<Diagnostic>> {
        evaluate::declare(self, inputs)
    }

    /// The mistakes that an evaluation finds without Consul. What depends on a variable without a value is passed over.
    pub fn rehearse(&self, rehearsal: &Rehearsal<'_>) -> Vec<Diagnostic> {
        let mut found = evaluate::rehearse(self, &self.sent, rehearsal);
        found.diagnostics.extend(rehearsal.limits.check_declared_bytes(&found.foreseen.resources).err());
        found.diagnostics
    }

    pub fn foresee(&self, rehearsal: &Rehearsal<'_>) -> Foreseen {
        let mut foreseen = evaluate::rehearse(self, &self.sent, rehearsal).foreseen;
        if foreseen.unknown.is_empty() {
            return foreseen;
        }
        // One value that is unknown stops its whole resource. The outline goes on, and has the other keys.
        let outline = self.outline(rehearsal);
        let whole: BTreeSet<Address> = foreseen.resources.iter().map(|resource| resource.address.clone()).collect();
        foreseen.unknown = outline.unknown;
        for mut resource in outline.resources.into_iter().filter(|resource| !whole.contains(&resource.address)) {
            let unknown = resource.keys.extract_if(.., |key| key.sensitive && key.content.bytes.is_empty());
            foreseen.unknown.extend(unknown.map(|key| format!("the key {:?} of {}", key.path, resource.address)));
            foreseen.resources.push(resource);
        }
        foreseen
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

    /// The resources of `state` that `prevent_destroy` protects. It evaluates nothing, so that a destroy can ask.
    pub fn protected(&self, state: &State) -> BTreeMap<Address, Option<Place>> {
        Moves::new(self, state).protected()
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
