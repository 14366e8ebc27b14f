//! A document of any format, validated and ready to declare its keys.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::fields::stored_fields;
use super::flat::{Flat, consul_export, kv};
use super::report::Report;
use super::tree::{self, Tree};
use super::{Foreseen, Graph, Inputs, Rehearsal, terraform, terraform_document};
use crate::model::{Address, Code, Declaration, Diagnostic, Document, Format, Limits, Place, SOPS_KEY, State};

pub struct Compiled(pub(super) Form);

pub(super) enum Form {
    Flat(Flat),
    Tree(Tree),
    Terraform(Box<terraform::Configuration>),
}

/// Finds every mistake that can be found without variables and without Consul.
pub fn compile(document: &Document, limits: &Limits) -> Result<Compiled, Vec<Diagnostic>> {
    compile_in_time(document, limits, &|| false)
}

/// For a server, which must not spend longer on a document than on an evaluation.
pub fn compile_in_time(
    document: &Document,
    limits: &Limits,
    out_of_time: &dyn Fn() -> bool,
) -> Result<Compiled, Vec<Diagnostic>> {
    let mut report = Report::default();
    let fields = stored_fields(document, limits)?;
    let form = match document.format {
        Format::Kv => Form::Flat(kv::read(&fields, limits, &mut report)),
        Format::ConsulExport => Form::Flat(consul_export::read(&fields, limits, &mut report)),
        Format::Tree => {
            let options = tree::Options::read(&fields, limits, &mut report);
            report.finish()?;
            return Ok(Compiled(Form::Tree(Tree::compile(options, &document.files, limits, out_of_time)?)));
        }
        Format::Terraform => Form::Terraform(Box::new(terraform_document::compile(document, limits)?)),
    };
    report.finish()?;
    Ok(Compiled(form))
}

impl Compiled {
    pub fn warnings(&self) -> &[Diagnostic] {
        match &self.0 {
            Form::Flat(_) => &[],
            Form::Tree(tree) => &tree.warnings,
            Form::Terraform(configuration) => configuration.warnings(),
        }
    }

    /// The declaration's warnings are those of this evaluation, and do not repeat [`Compiled::warnings`].
    pub fn declare(&self, inputs: &mut Inputs<'_>) -> Result<Declaration, Vec<Diagnostic>> {
        self.check_prefixes(inputs.state)?;
        let declaration = match &self.0 {
            Form::Terraform(configuration) => configuration.declare(inputs)?,
            Form::Tree(tree) if tree.has_secrets => tree.declare(inputs)?,
            Form::Tree(tree) => without_variables(tree.declare(inputs)?, inputs),
            Form::Flat(flat) => without_variables(flat.declare(inputs)?, inputs),
        };
        inputs.limits.check_declared_bytes(&declaration.resources)?;
        Ok(declaration)
    }

    /// The prefixes that would also own their neighbours, as `web` owns `webhooks/`. Terraform's may, as in its provider.
    pub fn prefixes_without_slash(&self) -> impl Iterator<Item = &str> {
        let groups = match &self.0 {
            Form::Flat(flat) | Form::Tree(Tree { flat, .. }) => flat.groups.as_slice(),
            Form::Terraform(_) => &[],
        };
        let prefixes = groups.iter().filter_map(|group| group.prefix.as_deref());
        prefixes.filter(|prefix| !prefix.is_empty() && !prefix.ends_with('/'))
    }

    /// Refuses a prefix without a final slash, unless the workspace has applied it.
    pub fn check_prefixes(&self, state: &State) -> Result<(), Vec<Diagnostic>> {
        let mut report = Report::default();
        for prefix in self.prefixes_without_slash() {
            if !state.prefixes().any(|applied| *applied.path == *prefix) {
                let summary = format!("the prefix {prefix:?} does not end with a slash; write \"{prefix}/\"");
                let detail = format!(
                    "As it is, the key port would be \"{prefix}port\", and all under \"{prefix}-other/\" would be deleted."
                );
                report.add(Diagnostic::error(Code::PrefixWithoutSlash, summary).detail(detail));
            }
        }
        report.finish().map(drop)
    }

    /// The variables that it would take from a set, and [`SOPS_KEY`] if it decrypts a file.
    pub fn wanted(&self) -> BTreeSet<String> {
        match &self.0 {
            Form::Flat(_) => BTreeSet::new(),
            Form::Tree(tree) => tree.wanted(),
            Form::Terraform(configuration) => configuration.wanted(),
        }
    }

    /// The variables that it declares, each with whether it needs to be given a value.
    pub fn declared_variables(&self) -> BTreeMap<String, bool> {
        match &self.0 {
            Form::Terraform(configuration) => configuration.declared_variables(),
            _ => self.wanted().into_iter().filter(|name| name != SOPS_KEY).map(|name| (name, true)).collect(),
        }
    }

    /// The keys that can be told without Consul and without a state.
    pub fn foresee(&self, rehearsal: &Rehearsal<'_>) -> Result<Foreseen, Vec<Diagnostic>> {
        rehearsal.with_inputs(|inputs| match &self.0 {
            Form::Terraform(configuration) => Ok(configuration.foresee(rehearsal)),
            Form::Tree(tree) => tree.foresee(inputs),
            Form::Flat(flat) => Ok(Foreseen { resources: flat.declare(inputs)?.resources, ..Foreseen::default() }),
        })
    }

    /// The paths that it writes and reads, as far as they can be told without Consul and without secrets.
    pub fn outline(&self, rehearsal: &Rehearsal<'_>) -> Foreseen {
        match &self.0 {
            Form::Terraform(configuration) => configuration.outline(rehearsal),
            _ => self.foresee(rehearsal).unwrap_or_default(),
        }
    }

    /// The variables that it makes something sensitive of. `hidden_paths` are its keys that the settings hide.
    pub fn secret_variables(&self, hidden_paths: &[Arc<str>]) -> BTreeSet<String> {
        match &self.0 {
            Form::Terraform(configuration) => configuration.secret_variables(hidden_paths),
            _ => self.wanted(),
        }
    }

    /// For what only that format has.
    pub fn as_terraform(&self) -> Option<&terraform::Configuration> {
        if let Form::Terraform(configuration) = &self.0 { Some(configuration) } else { None }
    }

    /// The resources of `state` that `prevent_destroy` protects.
    pub fn protected(&self, state: &State) -> BTreeMap<Address, Option<Place>> {
        match &self.0 {
            Form::Flat(_) | Form::Tree(_) => BTreeMap::new(),
            Form::Terraform(configuration) => configuration.protected(state),
        }
    }

    pub fn is_sensitive_variable(&self, name: &str) -> bool {
        matches!(&self.0, Form::Terraform(configuration) if configuration.is_sensitive_variable(name))
    }

    pub fn graph(&self) -> Graph {
        match &self.0 {
            Form::Flat(flat) | Form::Tree(Tree { flat, .. }) => flat.graph(),
            Form::Terraform(configuration) => configuration.graph(),
        }
    }
}

fn without_variables(mut declaration: Declaration, inputs: &Inputs<'_>) -> Declaration {
    declaration.warnings.extend(unused_variables(inputs));
    declaration
}

fn unused_variables(inputs: &Inputs<'_>) -> Option<Diagnostic> {
    let first = inputs.variables.keys().next()?;
    let others = inputs.variables.len() - 1;
    let summary = match others {
        0 => format!("the variable {first:?} is not used"),
        _ => format!("the variable {first:?} and {others} more are not used"),
    };
    let detail = "Only Terraform files take variables, and a tree under the gonsul preset with secrets.";
    Some(Diagnostic::warning(Code::UnusedVariable, summary).detail(detail))
}
