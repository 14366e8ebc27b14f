//! A tree with SOPS files is built again for each plan, from what they hold.

use std::collections::{BTreeMap, BTreeSet};

use super::expand::Language;
use super::options::Mapping;
use super::{Options, Tree};
use crate::config::report::quoted;
use crate::config::sops::{self, Encrypted, Layout};
use crate::config::{Inputs, paths};
use crate::model::{Code, Diagnostic, Files, Limits};

pub struct EncryptedFiles {
    pub options: Options,
    /// All of the tree's.
    pub files: Files,
    pub paths: BTreeSet<String>,
}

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
        let (mut files, mut notes) = (self.files.clone(), Vec::new());
        let (mut decrypted, mut left_out) = (BTreeMap::new(), BTreeSet::new());
        for path in &self.paths {
            let mut file = Encrypted::recognise(path, &self.files[path]);
            if let Some(own) = inputs.secrets.guarded_by
                && file.as_ref().is_some_and(|file| self.would_show_content(path, file))
                && own.get(path) != self.files.get(path)
            {
                notes.push(not_previewed(path));
                file = own.get(path).and_then(|bytes| Encrypted::recognise(path, bytes));
            }
            if (inputs.out_of_time)() {
                let seconds = inputs.limits.evaluation_seconds;
                return Err(
                    Limits::exceeded("decrypting the files takes too long", "evaluation_seconds", seconds).into()
                );
            }
            let Some(file) = file else {
                left_out.insert(path.clone());
                continue;
            };
            files.insert(path.clone(), file.decrypt(inputs.secrets, inputs.limits)?);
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
        let mut tree = Tree::build(&self.options, &files, &left_out, inputs.limits).map_err(|mut errors| {
            withhold(&mut errors);
            [errors, notes.clone()].concat()
        })?;
        tree.warnings.retain(|warning| warning.place.as_ref().is_some_and(|place| self.paths.contains(&*place.file)));
        withhold(&mut tree.warnings);
        tree.warnings.extend(notes);
        for (key, file) in tree.flat.groups[0].keys.iter_mut().zip(&tree.origins.of_keys) {
            key.sensitive |= decrypted.contains_key(&*tree.origins.files[*file]);
        }
        Ok(tree)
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

fn not_previewed(path: &str) -> Diagnostic {
    Diagnostic::warning(Code::SopsNotPreviewed, format!("this plan leaves out the change to {}", quoted(path)))
        .detail("The names in it are encrypted too, and would become paths. The plan after the merge has it.")
        .at(sops::start_of(path))
}
