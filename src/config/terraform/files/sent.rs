//! The files of a stored configuration, and what it knows of those that it lacks.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::git_modules::{encloses, is_mounted, is_withheld};
use crate::hcl::{FileSystem, Pattern, Result, not_sent, suggestion};
use crate::model::{FileKind, Files, files_in};

#[derive(Default)]
pub struct Sent {
    pub files: Files,
    /// `None` if the files are all that there is.
    pub partial: Option<Partial>,
}

/// The field `partial`: the files were picked from more, and nothing else is known of the rest than this.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Partial {
    /// Nothing is at these paths.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub absent: BTreeSet<String>,
    /// Every file in these was sent.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub folders: BTreeSet<String>,
    /// The paths that each pattern of `fileset` matches.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub patterns: BTreeMap<String, Vec<String>>,
    /// These are there, but were not sent. A folder ends in a slash.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub present: BTreeSet<String>,
}

impl Sent {
    pub fn drop_fetched(&mut self) {
        self.files.retain(|path, _| !is_mounted(path));
        self.partial.iter_mut().for_each(|partial| partial.retain(|path| !is_mounted(path)));
    }

    /// Adds what `other` has and knows of the modules from git.
    pub fn add_fetched(&mut self, mut other: Self) {
        other.files.retain(|path, _| is_mounted(path));
        if other.files.is_empty() {
            return;
        }
        let Some(mut more) = other.partial else { return };
        more.retain(is_mounted);
        self.files.extend(other.files);
        let partial =
            self.partial.get_or_insert_with(|| Partial { folders: [String::new()].into(), ..Partial::default() });
        partial.absent.extend(more.absent);
        partial.folders.extend(more.folders);
        partial.patterns.extend(more.patterns);
        partial.present.extend(more.present);
    }

    fn is_whole(&self, path: &str) -> bool {
        let has_folder = |partial: &Partial| partial.folders.iter().any(|folder| encloses(folder, path));
        !is_withheld(path) && self.partial.as_ref().is_none_or(has_folder)
    }
}

impl Partial {
    fn retain(&mut self, keeps: impl Fn(&str) -> bool) {
        [&mut self.absent, &mut self.folders, &mut self.present]
            .into_iter()
            .for_each(|paths| paths.retain(|path| keeps(path)));
        self.patterns.retain(|pattern, _| keeps(pattern));
    }
}

impl FileSystem for Sent {
    fn kind(&self, path: &str) -> Result<Option<FileKind>> {
        match (FileKind::among(&self.files, path), &self.partial) {
            (Some(kind), _) => Ok(Some(kind)),
            (None, Some(partial)) if partial.present.contains(path) => Ok(Some(FileKind::File)),
            (None, Some(partial)) if partial.present.contains(&format!("{path}/")) => Ok(Some(FileKind::Folder)),
            (None, Some(partial)) if partial.absent.contains(path) => Ok(None),
            (None, _) if self.is_whole(path) => Ok(None),
            (None, _) => Err(lacking(path)),
        }
    }

    fn read(&self, path: &str) -> Result<Option<Bytes>> {
        match self.files.get(path) {
            Some(bytes) => Ok(Some(bytes.clone())),
            None if self.kind(path)? == Some(FileKind::File) => Err(lacking(path)),
            None => Ok(None),
        }
    }

    fn find(&self, pattern: &Pattern) -> Result<Vec<String>> {
        if self.is_whole(&pattern.folder) {
            let listed = files_in(&self.files, &pattern.folder, pattern.depth());
            let is_match = |path: &str| pattern.matches(path) && encloses(&pattern.folder, path);
            return Ok(listed.filter(|(path, _)| is_match(path)).map(|(path, _)| path.to_owned()).collect());
        }
        let text = pattern.to_string();
        self.partial.as_ref().and_then(|partial| partial.patterns.get(&text)).cloned().ok_or_else(|| lacking(&text))
    }

    fn suggestion(&self, path: &str) -> String {
        suggestion(path, self.files.keys().map(String::as_str))
    }
}

pub fn lacking(path: &str) -> crate::hcl::Error {
    not_sent(match is_withheld(path) {
        true => format!("It is {path:?}, and kvplan never takes .git, .terraform or state files."),
        false => format!(
            "It is {path:?}. The files were picked for other values of the variables, or before a read of Consul chose \
             this one. Run the command again with the folder, or send an archive of all the files."
        ),
    })
}
