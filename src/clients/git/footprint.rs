//! The part of a commit that a configuration was picked from. Another commit can be compared with it without reading.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::Snapshot;
use crate::model::{Diagnostic, FileKind, FileSource, Files};

#[derive(Clone)]
pub struct Footprint {
    /// Each path that was asked about, and how many levels of it were listed.
    places: BTreeSet<(String, usize)>,
    digest: blake3::Hash,
}

impl Footprint {
    /// Whether the file at `path` was asked about, or would have been listed.
    pub(super) fn covers(&self, path: &str) -> bool {
        let folders = path.rmatch_indices('/').map(|(end, _)| &path[..end]).chain([""]);
        let was_asked = |(levels, place): (usize, &str)| {
            self.places.range((place.to_owned(), levels)..=(place.to_owned(), usize::MAX)).next().is_some()
        };
        !path.is_empty() && [path].into_iter().chain(folders).enumerate().any(was_asked)
    }
}

impl Snapshot {
    /// Runs `work` on the files, and notes what it asks.
    pub fn tracing<T>(&self, work: impl FnOnce(&dyn FileSource) -> T) -> (T, Footprint) {
        let traced = Traced { snapshot: self, places: RefCell::default() };
        let result = work(&traced);
        let places = traced.places.take();
        (result, Footprint { digest: self.digest(&places), places })
    }

    /// Whether it would answer all those questions alike.
    pub fn has(&self, footprint: &Footprint) -> bool {
        self.digest(&footprint.places) == footprint.digest
    }

    fn digest(&self, places: &BTreeSet<(String, usize)>) -> blake3::Hash {
        let mut found = String::new();
        for (place, depth) in places {
            found.push_str(&format!("{:?}\0", self.kind(place)));
            self.identities(place, *depth).for_each(|(path, identity)| found.extend([path, "\0", identity, "\0"]));
        }
        blake3::hash(found.as_bytes())
    }
}

/// A file is read only after it has been found, by its path or in a listing, so reads need no note.
struct Traced<'a> {
    snapshot: &'a Snapshot,
    places: RefCell<BTreeSet<(String, usize)>>,
}

impl FileSource for Traced<'_> {
    fn kind(&self, path: &str) -> Result<Option<FileKind>, Diagnostic> {
        self.places.borrow_mut().insert((path.to_owned(), 0));
        self.snapshot.kind(path)
    }

    fn list(&self, folder: &str, depth: usize) -> Result<Vec<String>, Diagnostic> {
        self.places.borrow_mut().insert((folder.to_owned(), depth));
        self.snapshot.list(folder, depth)
    }

    fn read(&self, paths: &[&str]) -> Result<Files, Diagnostic> {
        self.snapshot.read(paths)
    }

    fn check_listable(&self, folder: &str, depth: usize) -> Result<(), Diagnostic> {
        self.snapshot.check_listable(folder, depth)
    }
}
