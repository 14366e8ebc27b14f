//! The Terraform format.

use std::collections::BTreeMap;

use super::{Graph, Inputs};
use crate::model::{Address, Code, Declaration, Diagnostic, Files, Globs, Key, Limits, Place, State};

/// A parsed and validated configuration. It is `Send + Sync`, since the service caches it between plans.
pub struct Configuration;

impl Configuration {
    /// Parses and validates the module in the folder `root` ("" for the top) and all that it calls.
    pub fn load(_root: &str, _files: &Files, _limits: &Limits) -> Result<Self, Vec<Diagnostic>> {
        Err(Diagnostic::error(Code::Unsupported, "the terraform format is not built yet").into())
    }

    pub fn warnings(&self) -> &[Diagnostic] {
        &[]
    }

    pub fn declare(&self, _inputs: &mut Inputs<'_>) -> Result<Declaration, Vec<Diagnostic>> {
        Ok(Declaration::default())
    }

    /// The resources of `state` that `prevent_destroy` protects. It evaluates nothing, so that a destroy can ask.
    pub fn protected(&self, _state: &State) -> BTreeMap<Address, Option<Place>> {
        BTreeMap::new()
    }

    pub fn graph(&self) -> Graph {
        Graph::default()
    }

    /// Whether the file at `path` can bear on the result: a source file of a module in use, or one that a file
    /// function may name.
    pub fn may_use(&self, _path: &str) -> bool {
        true
    }

    /// The files that spell out a value known to be sensitive, which are not shown when the configuration is read back.
    pub fn secret_files(&self, _sensitive: &Globs) -> Vec<String> {
        Vec::new()
    }
}

/// Whether `path` is named like a file that [`Configuration::load`] reads.
pub fn is_source_file(_path: &str) -> bool {
    true
}

/// Reads a tfvars file, in either syntax, into JSON text by variable name.
pub fn read_variable_file(
    _name: &str,
    _bytes: &[u8],
    _limits: &Limits,
) -> Result<BTreeMap<String, String>, Vec<Diagnostic>> {
    Ok(BTreeMap::new())
}

/// The files of a configuration that owns `prefix` and declares `keys`.
pub fn export(_prefix: &crate::model::Prefix, _keys: &[super::Exported]) -> Result<Files, Vec<Diagnostic>> {
    Ok(Files::new())
}
