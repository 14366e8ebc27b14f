//! Lists the files of a configuration on disk. None is read until it is known to be needed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use regex::Regex;
use walkdir::WalkDir;

use crate::config::is_clutter;
use crate::config::terraform::is_source_file;
use crate::model::Files;

/// A module's source, a file function's argument or a path after `${path.…}`, that starts by going up.
const UPWARD_PATH: &str =
    r#"(?:source"?\s*[=:]\s*"|file\w*\(\s*\\?"|\$\{path\.\w+\}/)((?:\./)*\.\.(?:/[^"$%\\\n]*)?)([$%]?)"#;

pub struct Listing {
    /// The folder that the user named, from the top of the listing.
    pub root: String,
    files: BTreeMap<String, PathBuf>,
}

impl Listing {
    pub fn of_folder(folder: &Path) -> Result<Self> {
        Self::new(folder, folder, walk(folder)?)
    }

    /// Also has the modules and files that Terraform files reach through `../`. Its top encloses them all.
    pub fn of_module(folder: &Path) -> Result<Self> {
        let folder = fs::canonicalize(folder).map_err(|error| unreadable(folder, error))?;
        let pattern = Regex::new(UPWARD_PATH)?;
        let (mut top, mut files, mut walked) = (folder.clone(), BTreeSet::new(), BTreeSet::new());
        let mut waiting = vec![folder.clone()];
        while let Some(place) = waiting.pop() {
            if !walked.insert(place.clone()) {
                continue;
            }
            for file in walk(&place)?.into_iter().filter(|file| files.insert(file.clone())) {
                let (Some(home), true) = (file.parent(), is_source_file(&file.to_string_lossy())) else { continue };
                for found in pattern.captures_iter(&String::from_utf8_lossy(&fs::read(&file).unwrap_or_default())) {
                    // Where the rest of a name is computed, it may be any in that folder.
                    let known = if found[2].is_empty() {
                        &found[1]
                    } else {
                        found[1].rsplit_once('/').map_or("..", |path| path.0)
                    };
                    // A module's source starts at its caller, and a file function's path at the root.
                    for (highest, target) in [home, &folder].map(|start| follow(start, known)) {
                        if target.exists() {
                            while !highest.starts_with(&top) && top.pop() {}
                            waiting.push(target);
                        }
                    }
                }
            }
        }
        Self::new(&top, &folder, files)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    pub fn read(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Files> {
        let read = |(name, path): (&String, &PathBuf)| {
            // Reading a pipe or a device might never end.
            let is_file = fs::metadata(path).map_err(|error| unreadable(path, error))?.is_file();
            ensure!(is_file, "{} is not a regular file", path.display());
            Ok((name.clone(), fs::read(path).map_err(|error| unreadable(path, error))?.into()))
        };
        self.files.iter().filter(|(name, _)| is_wanted(name)).map(read).collect()
    }

    fn new(top: &Path, root: &Path, files: impl IntoIterator<Item = PathBuf>) -> Result<Self> {
        let name = |path: &Path| {
            let segments: Option<Vec<&str>> = path.strip_prefix(top)?.iter().map(|segment| segment.to_str()).collect();
            segments.map(|segments| segments.join("/")).ok_or_else(|| anyhow!("{path:?} is not named in UTF-8"))
        };
        let files = files.into_iter().map(|path| Ok((name(&path)?, path))).collect::<Result<_>>()?;
        Ok(Self { root: name(root)?, files })
    }
}

pub fn unreadable(path: &Path, error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("cannot read {}: {error}", path.display())
}

/// Nothing is skipped for being unreadable, since a plan would delete the keys of what is missing.
fn walk(place: &Path) -> Result<Vec<PathBuf>> {
    let is_kept = |entry: &walkdir::DirEntry| entry.depth() == 0 || !is_clutter(&entry.file_name().to_string_lossy());
    let mut files = Vec::new();
    for entry in WalkDir::new(place).follow_links(true).into_iter().filter_entry(is_kept) {
        match entry {
            Ok(entry) if entry.file_type().is_dir() => {}
            Ok(entry) => files.push(entry.into_path()),
            Err(error) => match (error.path().unwrap_or(place), error.io_error()) {
                // Editors leave broken links. One fails when it is read, if it is needed.
                (path, _) if path.is_symlink() && !path.exists() => files.push(path.to_owned()),
                (path, Some(cause)) => return Err(unreadable(path, cause)),
                (path, None) => return Err(unreadable(path, "it links to a folder that encloses it")),
            },
        }
    }
    Ok(files)
}

/// The highest folder that `path` passes through, and where it ends. As on the server, `..` ignores links.
fn follow(start: &Path, path: &str) -> (PathBuf, PathBuf) {
    let (mut highest, mut target) = (start.to_owned(), start.to_owned());
    for component in Path::new(path).components() {
        match component {
            Component::ParentDir => drop(target.pop()),
            Component::Normal(name) => target.push(name),
            _ => {}
        }
        if highest.starts_with(&target) {
            highest.clone_from(&target);
        }
    }
    (highest, target)
}
