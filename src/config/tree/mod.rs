//! The tree format: the files under a root become the keys under a prefix.

mod build;
mod collector;
mod encrypted;
mod expand;
mod git2consul;
mod go_value;
mod gonsul;
mod options;
mod scalars;
mod secrets;
mod spring;

use std::collections::BTreeSet;

pub use build::Tree;
pub use options::{Options, SWITCHES};

use self::build::EncryptedFiles;
use self::collector::Origins;
use super::{Foreseen, Inputs};
use crate::model::{Declaration, Diagnostic, Files, Limits, SOPS_KEY};

impl Tree {
    pub fn compile(
        options: Options,
        files: &Files,
        limits: &Limits,
        out_of_time: &dyn Fn() -> bool,
    ) -> Result<Self, Vec<Diagnostic>> {
        let paths = if options.keep_encrypted { BTreeSet::new() } else { encrypted::find(&options, files)? };
        let tree = Self::build(&options, files, &paths, limits, out_of_time)?;
        let encrypted = (!paths.is_empty()).then(|| Box::new(EncryptedFiles { options, files: files.clone(), paths }));
        Ok(Self { encrypted, ..tree })
    }

    pub fn declare(&self, inputs: &mut Inputs<'_>) -> Result<Declaration, Vec<Diagnostic>> {
        let mut whole = self.encrypted.as_ref().map(|encrypted| encrypted.whole_tree(inputs)).transpose()?;
        let warnings = whole.as_mut().map(|whole| std::mem::take(&mut whole.warnings)).unwrap_or_default();
        let tree = whole.as_ref().unwrap_or(self);
        let mut declaration = Declaration { warnings, ..tree.flat.declare(inputs)? };
        declaration.withheld.stems = tree.withheld_stems.clone();
        if self.has_secrets {
            for resource in &mut declaration.resources {
                secrets::fill(&mut resource.keys, &tree.origins, inputs)?;
            }
        }
        Ok(declaration)
    }

    /// It decrypts nothing, and passes over the keys whose secrets are not given.
    pub fn foresee(&self, inputs: &mut Inputs<'_>) -> Result<Foreseen, Vec<Diagnostic>> {
        let mut resources = self.flat.declare(inputs)?.resources;
        let mut unknown: BTreeSet<String> = self.encrypted.iter().flat_map(|files| files.paths.clone()).collect();
        for resource in &mut resources {
            if self.has_secrets && secrets::fill(&mut resource.keys, &self.origins, inputs).is_err() {
                let unfilled = resource.keys.extract_if(.., |key| secrets::names(key).next().is_some());
                unknown.extend(unfilled.map(|key| key.path.to_string()));
            }
        }
        Ok(Foreseen { resources, reads: Vec::new(), unknown: Vec::from_iter(unknown) })
    }

    pub fn wanted(&self) -> BTreeSet<String> {
        let mut wanted = BTreeSet::new();
        if self.has_secrets {
            wanted.extend(self.flat.groups[0].keys.iter().flat_map(secrets::names));
        }
        if self.encrypted.is_some() {
            wanted.insert(SOPS_KEY.to_owned());
        }
        wanted
    }

    /// The files that hold the value of a path for which `is_secret` is true.
    pub fn secret_files(&self, is_secret: &dyn Fn(&str) -> bool) -> Vec<String> {
        let Origins { files, of_keys, unused } = &self.origins;
        let used = of_keys.iter().zip(&self.flat.groups[0].keys).map(|(file, key)| (file, &key.path));
        let secret = used.chain(unused.iter().map(|(file, path)| (file, path))).filter(|(_, path)| is_secret(path));
        let mut files: Vec<String> = secret.map(|(file, _)| files[*file].clone()).collect();
        files.dedup();
        if files.iter().any(|file| file.ends_with(".properties")) {
            files.extend(self.common_file.clone());
        }
        files
    }
}
