//! Where a configuration's files are picked from: a folder on disk, a commit, or an upload.

use std::collections::BTreeMap;
use std::ops::Bound;

use crate::model::{Diagnostic, Files};

/// Paths are clean and relative, and the top folder is "". An implementation may block while it reads.
pub trait FileSource {
    /// `None` if nothing is there.
    fn kind(&self, path: &str) -> Result<Option<FileKind>, Diagnostic>;

    /// The paths of the files in `folder`, and in its folders down to `depth` levels in all.
    fn list(&self, folder: &str, depth: usize) -> Result<Vec<String>, Diagnostic>;

    /// The contents of files that are known to be there.
    fn read(&self, paths: &[&str]) -> Result<Files, Diagnostic>;

    /// Fails if [`FileSource::list`] would show a folder as a file, because it cannot see inside.
    fn check_listable(&self, _folder: &str, _depth: usize) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// The files in `folder`, down to `depth` levels, for whose paths `is_wanted` is true.
    fn take(&self, folder: &str, depth: usize, is_wanted: &dyn Fn(&str) -> bool) -> Result<Files, Diagnostic> {
        let listed = self.list(folder, depth)?;
        self.read(&listed.iter().map(String::as_str).filter(|path| is_wanted(path)).collect::<Vec<_>>())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    File,
    Folder,
}

impl FileSource for Files {
    fn kind(&self, path: &str) -> Result<Option<FileKind>, Diagnostic> {
        Ok(FileKind::among(self, path))
    }

    fn list(&self, folder: &str, depth: usize) -> Result<Vec<String>, Diagnostic> {
        Ok(files_in(self, folder, depth).map(|(path, _)| path.to_owned()).collect())
    }

    fn read(&self, paths: &[&str]) -> Result<Files, Diagnostic> {
        Ok(paths.iter().filter_map(|path| Some(((*path).to_owned(), self.get(*path)?.clone()))).collect())
    }
}

impl FileKind {
    pub fn among<T>(files: &BTreeMap<String, T>, path: &str) -> Option<Self> {
        match files.contains_key(path) {
            true => Some(Self::File),
            false => files_in(files, path, usize::MAX).next().map(|_| Self::Folder),
        }
    }
}

/// The entries in `folder`, down to `depth` levels.
pub fn files_in<'a, T>(
    files: &'a BTreeMap<String, T>,
    folder: &str,
    depth: usize,
) -> impl Iterator<Item = (&'a str, &'a T)> + use<'a, T> {
    let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
    files
        .range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded))
        .map_while(move |(path, entry)| Some((path.strip_prefix(&prefix)?.matches('/').count(), path, entry)))
        .filter_map(move |(level, path, entry)| (level < depth).then_some((path.as_str(), entry)))
}
