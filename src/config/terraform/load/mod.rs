//! Reads and validates a configuration. Each folder is checked once, with no Consul and no expansion.

mod calls;
mod decode;
mod early;
mod file_names;
mod idle;
mod loader;
mod named_paths;
mod overrides;
mod resource;
mod validate;

use std::collections::BTreeMap;

pub use decode::is_reserved;
pub use file_names::{is_source_file, is_terraform_file};
pub use loader::Supply;
pub use named_paths::{NamedPath, file_calls, named_path, named_paths};

use self::early::Early;
use self::loader::Loader;
use super::graph::Dependencies;
use super::report::SpanSet;
use super::secrets::Secrets;
use super::{Configuration, Options, Rehearsal, Sent};
use crate::hcl::{Context, Error, Result, Surroundings, to_json};
use crate::model::{Diagnostic, Globs, Limits};

/// The result has no files of its own yet.
pub fn load(options: &Options, supply: Supply<'_>, known: &Rehearsal<'_>) -> Result<Configuration, Vec<Diagnostic>> {
    let root = &options.root;
    let limits = known.limits;
    let mut loader = Loader::new(supply, limits);
    let var_files = options.var_files.iter().map(|name| loader.var_file(root, name)).collect::<Result<Vec<_>, _>>()?;
    let file_values = loader.variable_files(root, &var_files)?;
    let surroundings =
        Surroundings { files: supply.system, folder: root, out_of_time: known.out_of_time, ..Surroundings::none() };
    let mut context = Context::new(limits, surroundings);
    context.withhold_time_and_chance();
    let early = Early { context, root, known, file_values: &file_values, consulted: Default::default() };
    loader.module(root, &early, None).map_err(Error::into_diagnostic)?;
    let chosen_by = early.consulted.take();

    let Loader { mut report, mut sources, mut hidden, modules, deferred, encrypted_var_files, .. } = loader;
    for (name, (_, span)) in &file_values {
        if let Some(root) = modules.last().filter(|root| !root.incomplete && root.variable(name).is_none()) {
            report.add(root.unused_variable(name).at(*span));
        }
    }
    let dependencies = if modules.iter().any(|module| module.incomplete) {
        Dependencies::default()
    } else {
        Dependencies::build(&modules, limits, &mut report)
    };
    hidden.extend(Secrets::find(&modules, &Globs::default()).spans);
    sources.hide(hidden);
    let failed = report.has_errors();
    let warnings = report.finish(&sources, &SpanSet::default());
    if failed {
        return Err(warnings);
    }
    let root = root.clone();
    let sent = Sent::default();
    let fetched = Vec::new();
    Ok(Configuration {
        root,
        sent,
        sources,
        modules,
        dependencies,
        file_values,
        var_files,
        encrypted_var_files,
        fetched,
        chosen_by,
        deferred,
        warnings,
    })
}

/// Reads a tfvars file, in either syntax, into JSON text by variable name.
pub fn read_variable_file(
    name: &str,
    bytes: &[u8],
    limits: &Limits,
) -> Result<BTreeMap<String, String>, Vec<Diagnostic>> {
    let none = Sent::default();
    let mut loader = Loader::new(Supply { files: &none.files, system: &none, mount: &|_| Ok(false) }, limits);
    let mut texts = BTreeMap::new();
    for (name, (value, _)) in loader.variable_file(name, &bytes.to_vec().into()) {
        texts.extend(loader.report.ok(to_json(&loader.constants, &value)).map(|json| (name.to_string(), json)));
    }
    loader.sources.hide(loader.hidden);
    if loader.report.has_errors() { Err(loader.report.finish(&loader.sources, &SpanSet::default())) } else { Ok(texts) }
}
