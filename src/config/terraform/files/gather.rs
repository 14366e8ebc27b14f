//! Picks the files that a configuration uses out of many, by evaluating it as far as can be done without Consul.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::git_modules::{FetchedModule, ModuleFetcher, Mounts, encloses, is_withheld};
use super::sent::{Partial, Sent, lacking};
use crate::config::terraform::load::{self, NamedPath, Supply};
use crate::config::terraform::rehearsal::Rehearsal;
use crate::config::terraform::{Configuration, Options, evaluate};
use crate::hcl::{Error, FileSystem, Pattern, Result};
use crate::model::{Diagnostic, FileKind, FileSource, Files, Limits};

/// What to take beside the files that the evaluation reads, if a path is computed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Margin {
    /// Nothing, or everything if the evaluation cannot tell. For a source that can be asked again.
    None,
    /// The modules' folders, and the folders that the paths start with. For a disk, which is no place to take all of.
    Folders,
}

pub struct Gathered {
    pub result: Result<Picked, Vec<Diagnostic>>,
    /// A path led above the top, so a source that starts higher would give another result.
    pub led_outside: bool,
}

pub struct Picked {
    pub sent: Sent,
    pub modules: Vec<FetchedModule>,
    /// The JSON of the variables that chose the modules' sources.
    pub source_variables: BTreeMap<String, String>,
}

/// Without a fetcher, modules from git are left for the server.
pub fn gather(
    options: &Options,
    source: &dyn FileSource,
    fetcher: Option<&dyn ModuleFetcher>,
    rehearsal: &Rehearsal<'_>,
    margin: Margin,
) -> Gathered {
    let mounts = Mounts::new(source, fetcher);
    let recorder = Recorder::new(&mounts, rehearsal.limits);
    let supply = Supply { files: &recorder, system: &recorder, mount: &|revision| mounts.mount(revision) };
    let explored = load::load(options, supply, rehearsal)
        .and_then(|configuration| Ok((recorder.explore(&configuration, rehearsal, margin)?, configuration.chosen_by)));
    let Recorder { files, partial, failure, led_outside, .. } = recorder;
    let result =
        failure.into_inner().map_or(explored, |failure| Err(failure.into())).map(|(is_computed, chosen_by)| {
            let files = files.into_inner();
            let mut partial = partial.into_inner();
            let modules = mounts.modules();
            partial.present.retain(|path| FileKind::among(&files, path.trim_end_matches('/')).is_none());
            // Without the field, what is not among the files is absent. That is true of every path that can be asked for.
            let tells_nothing =
                partial.folders.contains("") || (!is_computed && partial.present.is_empty() && chosen_by.is_empty());
            let partial = if tells_nothing && modules.is_empty() { None } else { Some(partial) };
            let source_variables = chosen_by.into_iter().filter_map(|(name, json)| Some((name, json?))).collect();
            Picked { sent: Sent { files, partial }, modules, source_variables }
        });
    Gathered { result, led_outside: led_outside.get() }
}

/// Answers from a source, and keeps each answer.
struct Recorder<'a> {
    source: &'a dyn FileSource,
    limits: &'a Limits,
    files: RefCell<Files>,
    bytes: Cell<usize>,
    partial: RefCell<Partial>,
    /// The evaluation passes over errors, and this one must not be lost.
    failure: RefCell<Option<Diagnostic>>,
    led_outside: Cell<bool>,
}

impl<'a> Recorder<'a> {
    fn new(source: &'a dyn FileSource, limits: &'a Limits) -> Self {
        let (files, bytes, partial, failure, led_outside) = Default::default();
        Self { source, limits, files, bytes, partial, failure, led_outside }
    }

    /// Asks all that the file functions will. Returns whether other variables could make them ask for more.
    fn explore(
        &self,
        configuration: &Configuration,
        rehearsal: &Rehearsal<'_>,
        margin: Margin,
    ) -> Result<bool, Diagnostic> {
        let mut folders = BTreeSet::new();
        let named = load::named_paths(&configuration.root, &configuration.modules, self);
        for path in &named {
            match path {
                NamedPath::File(path) => drop(FileSystem::read(self, path)),
                NamedPath::Computed { folder: Some(folder) } => drop(folders.insert(folder.as_str())),
                NamedPath::Computed { folder: None } => {}
            }
        }
        // A module that is yet to be fetched may read the files beside the root.
        let awaits_modules = margin == Margin::Folders && !configuration.deferred.is_empty();
        if !awaits_modules && named.iter().all(|path| matches!(path, NamedPath::File(_))) {
            return Ok(false);
        }
        let is_exact = evaluate::rehearse(configuration, self, rehearsal).asked_for_all_files;
        if margin == Margin::None && is_exact {
            return Ok(true);
        }
        folders.extend(configuration.modules.iter().map(|module| module.folder.as_str()));
        folders.extend((margin == Margin::None).then_some(""));
        for folder in &folders {
            if !folders.iter().any(|outer| outer != folder && encloses(outer, folder)) {
                self.take(folder, usize::MAX, &|path| !is_withheld(path))?;
                self.partial.borrow_mut().folders.insert((*folder).to_owned());
            }
        }
        Ok(true)
    }

    fn noting<T>(&self, result: Result<T, Diagnostic>) -> Result<T> {
        result.map_err(|failure| Error::from(self.failure.borrow_mut().get_or_insert(failure).clone()).fatal())
    }
}

impl FileSource for Recorder<'_> {
    fn kind(&self, path: &str) -> Result<Option<FileKind>, Diagnostic> {
        self.source.kind(path)
    }

    fn list(&self, folder: &str, depth: usize) -> Result<Vec<String>, Diagnostic> {
        self.source.list(folder, depth)
    }

    fn read(&self, paths: &[&str]) -> Result<Files, Diagnostic> {
        let mut files = self.files.borrow_mut();
        let new: Vec<&str> = paths.iter().copied().filter(|path| !files.contains_key(*path)).collect();
        if files.len() + new.len() > self.limits.files {
            return Err(self.limits.too_many_files());
        }
        let new = self.source.read(&new)?;
        self.bytes.set(self.bytes.get() + new.values().map(|bytes| bytes.len()).sum::<usize>());
        if self.bytes.get() > self.limits.body_bytes {
            return Err(self.limits.too_many_bytes());
        }
        files.extend(new);
        FileSource::read(&*files, paths)
    }
}

impl FileSystem for Recorder<'_> {
    fn kind(&self, path: &str) -> Result<Option<FileKind>> {
        if is_withheld(path) {
            return Err(lacking(path));
        }
        let kind = self.noting(self.source.kind(path))?;
        let mut partial = self.partial.borrow_mut();
        match kind {
            None => partial.absent.insert(path.to_owned()),
            Some(FileKind::File) => partial.present.insert(path.to_owned()),
            Some(FileKind::Folder) => partial.present.insert(format!("{path}/")),
        };
        Ok(kind)
    }

    fn read(&self, path: &str) -> Result<Option<Bytes>> {
        match FileSystem::kind(self, path)? {
            Some(FileKind::File) => Ok(self.noting(FileSource::read(self, &[path]))?.remove(path)),
            _ => Ok(None),
        }
    }

    fn find(&self, pattern: &Pattern) -> Result<Vec<String>> {
        let folder = &pattern.folder;
        let depth = pattern.depth();
        let text = pattern.to_string();
        if let Some(known) = self.partial.borrow().patterns.get(&text) {
            return Ok(known.clone());
        } else if is_withheld(folder) {
            return Err(lacking(folder));
        }
        let listed = self.source.check_listable(folder, depth).and_then(|()| self.source.list(folder, depth));
        let mut found = self.noting(listed)?;
        found.retain(|path| pattern.matches(path) && !is_withheld(path));
        found.sort_unstable();
        self.partial.borrow_mut().patterns.insert(text, found.clone());
        Ok(found)
    }

    fn note_outside(&self) {
        self.led_outside.set(true);
    }
}
