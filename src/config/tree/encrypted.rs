//! A tree with SOPS files is built again for each plan, from what they hold.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::build::EncryptedFiles;
use super::expand::Language;
use super::options::Mapping;
use super::{Options, Tree};
use crate::config::report::quoted;
use crate::config::sops::{self, Encrypted, Layout};
use crate::config::{Inputs, paths};
use crate::model::{Code, Diagnostic, Files, Limits};

/// A setting of Spring's that says which documents count.
static NAMES_A_PROFILE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?i)\b(on[-_]?profile|profiles)["':.\[]"#).expect("the pattern is valid"));

/// The SOPS files among those that the tree takes.
pub fn find(options: &Options, files: &Files) -> Result<BTreeSet<String>, Diagnostic> {
    let taken = options.layers(files)?.into_iter().flat_map(|layer| layer.files).map(|(path, _)| path);
    Ok(taken.filter(|path| Encrypted::recognise(path, &files[path]).is_some()).collect())
}

impl EncryptedFiles {
    /// Its warnings are only those about the SOPS files.
    pub fn whole_tree(&self, inputs: &Inputs<'_>) -> Result<Tree, Vec<Diagnostic>> {
        if inputs.secrets.sops.is_none() {
            return Err(self.paths.iter().map(|path| no_key(path)).collect());
        }
        let mut files = self.files.clone();
        let mut notes = Vec::new();
        let mut decrypted = BTreeMap::new();
        let mut left_out = BTreeSet::new();
        let mut withheld_stems = Vec::new();
        for path in &self.paths {
            let Some(file) = Encrypted::recognise(path, &self.files[path]) else { continue };
            if (inputs.out_of_time)() {
                let seconds = inputs.limits.evaluation_seconds;
                return Err(
                    Limits::exceeded("decrypting the files takes too long", "evaluation_seconds", seconds).into()
                );
            }
            if inputs.secrets.are_withheld
                && let Some(stems) = self.stems_that_its_values_decide(path, &file)?
            {
                notes.push(not_compared(path));
                withheld_stems.extend(stems);
                left_out.insert(path.clone());
                continue;
            }
            files.insert(path.clone(), file.open(inputs.secrets, inputs.limits)?);
            decrypted.insert(path.as_str(), self.would_show_content(path, &file));
        }
        let withhold = |diagnostics: &mut Vec<Diagnostic>| {
            for diagnostic in diagnostics {
                if let Some(has_secret_names) = diagnostic.place.as_ref().and_then(|place| decrypted.get(&*place.file))
                {
                    sops::withhold_content(diagnostic, *has_secret_names);
                }
            }
        };
        let mut tree = Tree::build(&self.options, &files, &left_out, inputs.limits, inputs.out_of_time).map_err(
            |mut errors| {
                withhold(&mut errors);
                [errors, notes.clone()].concat()
            },
        )?;
        tree.warnings.retain(|warning| warning.place.as_ref().is_some_and(|place| self.paths.contains(&*place.file)));
        withhold(&mut tree.warnings);
        tree.warnings.extend(notes);
        for (key, file) in tree.flat.groups[0].keys.iter_mut().zip(&tree.origins.of_keys) {
            key.sensitive |= decrypted.contains_key(&*tree.origins.files[*file]);
        }
        Ok(Tree { withheld_stems, ..tree })
    }

    /// Where the file may give keys, if the names that are in the clear do not tell which.
    fn stems_that_its_values_decide(
        &self,
        path: &str,
        file: &Encrypted<'_>,
    ) -> Result<Option<Vec<String>>, Diagnostic> {
        let prefix = &self.options.prefix;
        let has_profiles = matches!(self.options.mapping, Mapping::Expand(Some(_)));
        if has_profiles && file.layout != Layout::Binary && NAMES_A_PROFILE.is_match(&self.files[path]) {
            return Ok(Some(vec![prefix.clone()]));
        } else if !self.would_show_content(path, file) {
            return Ok(None);
        }
        let mut stems = Vec::new();
        for layer in self.options.layers(&self.files)? {
            for (_, name) in layer.files.iter().filter(|(taken, _)| taken == path) {
                stems.push([prefix.as_str(), if layer.is_file { "" } else { paths::split_extension(name).0 }].concat());
            }
        }
        Ok(Some(stems))
    }

    /// Whether it is expanded in another language than it was encrypted in. Its secret text may then become paths.
    fn would_show_content(&self, path: &str, file: &Encrypted<'_>) -> bool {
        let language = Language::of_extension(&paths::split_extension(path).1.to_ascii_lowercase());
        !matches!(self.options.mapping, Mapping::Exact)
            && !matches!(
                (language, file.layout),
                (None, _)
                    | (Some(Language::Json | Language::Yaml), Layout::Json)
                    | (Some(Language::Yaml), Layout::Yaml)
            )
    }
}

fn no_key(path: &str) -> Diagnostic {
    let mut error = sops::no_key(path);
    error.detail.push_str(" To write the ciphertext itself, set the tree's field keep_encrypted to true.");
    error
}

fn not_compared(path: &str) -> Diagnostic {
    Diagnostic::warning(
        Code::NotCompared,
        format!("{} is not compared, since its secrets decide its keys", quoted(path)),
    )
    .detail("It may have new keys, which this plan does not list.")
    .at(sops::start_of(path))
}
