//! Gathers the keys of a tree, file by file. A later layer or document replaces a key, and anything else conflicts.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::config::flat::{self, Group};
use crate::config::report::{Report, quoted};
use crate::model::{Code, Content, DeclaredKey, Diagnostic, Limits, Place, decode_text};

pub struct Collector<'a> {
    pub limits: &'a Limits,
    out_of_time: &'a dyn Fn() -> bool,
    prefix: &'a str,
    /// Each with the file that gave it. A key that was withdrawn leaves a gap.
    keys: Vec<Option<(DeclaredKey, usize)>>,
    origins: Origins,
    /// For each path, its position in `keys`, and who gave it last.
    givers: HashMap<Arc<str>, (usize, Giver)>,
    /// For each array that has become a folder, the positions of its keys, and who gave it.
    arrays: HashMap<String, (Range<usize>, Giver)>,
    current: Giver,
    layer_name: Option<Arc<str>>,
    file_name: Arc<str>,
    /// The current document does not count.
    is_skipping: bool,
    bytes: usize,
    /// A limit has been passed and reported, so more keys would only use memory.
    is_full: bool,
    report: Report<'static>,
}

#[derive(Default)]
pub struct Origins {
    pub files: Vec<String>,
    /// The file that gave each of the group's keys.
    pub of_keys: Vec<usize>,
    /// The paths that a file has a value for which does not count.
    pub unused: Vec<(usize, Arc<str>)>,
}

/// A value in a document, with its key's path from the prefix.
#[derive(Clone, Copy)]
pub struct Leaf<'a> {
    pub name: &'a str,
    pub value: &'a str,
    pub is_array: bool,
    pub at: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Giver {
    layer: usize,
    file: usize,
    document: usize,
}

impl<'a> Collector<'a> {
    pub fn new(prefix: &'a str, limits: &'a Limits, out_of_time: &'a dyn Fn() -> bool) -> Self {
        Self {
            limits,
            out_of_time,
            prefix,
            keys: Vec::new(),
            origins: Origins::default(),
            givers: HashMap::new(),
            arrays: HashMap::new(),
            current: Giver::default(),
            layer_name: None,
            file_name: Arc::default(),
            is_skipping: false,
            bytes: 0,
            is_full: false,
            report: Report::default(),
        }
    }

    /// Whether no limit has been passed. It reads the clock, so it is asked only before work that may be long.
    pub fn may_go_on(&mut self) -> bool {
        if !self.is_full && (self.out_of_time)() {
            let limit = format!("{} s", self.limits.evaluation_seconds);
            self.report.add(Limits::exceeded("reading the files takes too long", "evaluation_seconds", limit));
            self.is_full = true;
        }
        !self.is_full
    }

    pub fn giver(&self) -> Giver {
        self.current
    }

    pub fn start_layer(&mut self, name: Option<&str>) {
        self.current.layer += 1;
        self.layer_name = name.map(Arc::from);
    }

    pub fn start_file(&mut self, path: &str) {
        self.current.file = self.origins.files.len();
        self.is_skipping = false;
        self.origins.files.push(path.to_owned());
        self.file_name = path.into();
    }

    pub fn start_document(&mut self, counts: bool) {
        self.current.document += 1;
        self.is_skipping = !counts;
    }

    /// Starts a report on the current file, to be handed to [`Collector::absorb`].
    pub fn report_on<'t>(&self, text: &'t str) -> Report<'t> {
        Report::of_file(&self.origins.files[self.current.file], text)
    }

    pub fn absorb(&mut self, report: Report<'_>) {
        self.report.absorb(report);
    }

    /// Reports something about the current file as a whole.
    pub fn remark(&mut self, diagnostic: Diagnostic) {
        let place = self.report_on("").place(0);
        self.report.add(diagnostic.at(place));
    }

    pub fn refuse_encoding(&mut self, bytes: &[u8]) {
        self.report.add(not_text(&self.file_name, bytes));
    }

    /// For a file that is read although it is not UTF-8.
    pub fn warn_unless_utf8(&mut self, bytes: &[u8], consequence: &str) {
        if decode_text(bytes).is_none() {
            let warning = Diagnostic::warning(Code::NotUtf8, "this byte is not UTF-8");
            let warning = warning.detail(format!("{consequence} Save the file as UTF-8."));
            self.report.add(warning.at(first_byte_not_utf8(&self.file_name, bytes)));
        }
    }

    pub fn add_whole(&mut self, name: &str, bytes: &[u8]) {
        if let Some(error) = self.try_add(name, bytes.into(), 1) {
            self.remark(error);
        }
    }

    /// Adds the key `name` under the prefix, from the place `at` of the current file.
    pub fn add_leaf(&mut self, name: &str, value: &str, at: usize, report: &mut Report<'_>) {
        if let Some(error) = self.try_add(name, value.as_bytes().into(), report.line(at)) {
            report.add_at(at, error);
        }
    }

    /// Whether there may be keys under `name`. Stopping at one that is too long spares a copy of it for each leaf.
    pub fn may_enter(&self, name: &str, at: usize, report: &mut Report<'_>) -> bool {
        let error = (name.len() > self.limits.path_bytes).then(|| flat::path_error(name, self.limits)).flatten();
        !self.is_full && error.map(|error| report.add_at(at, error)).is_none()
    }

    /// Takes out the key `name`, which a later value supersedes.
    pub fn withdraw(&mut self, name: &str) {
        if let Some((path, (position, giver))) = self.givers.remove_entry(&*[self.prefix, name].concat()) {
            self.keys[position] = None;
            self.origins.unused.push((giver.file, path));
        }
    }

    /// Takes out the array that an earlier layer has at `name`. An array is replaced whole, and not item by item.
    pub fn withdraw_array(&mut self, name: &str) {
        let Some((positions, _)) = self.arrays.get(name).filter(|(_, giver)| self.current.replaces(*giver)) else {
            return;
        };
        for (key, file) in self.keys[positions.clone()].iter_mut().filter_map(Option::take) {
            self.givers.remove(&key.path);
            self.origins.unused.push((file, key.path));
        }
    }

    /// The array takes the place of an earlier layer's value. Returns what [`Collector::end_array`] needs.
    pub fn start_array(&mut self, name: &str) -> usize {
        if self.givers.get(&*[self.prefix, name].concat()).is_some_and(|(_, giver)| self.current.replaces(*giver)) {
            self.withdraw(name);
        }
        self.keys.len()
    }

    pub fn end_array(&mut self, name: &str, start: usize) {
        self.arrays.insert(name.to_owned(), (start..self.keys.len(), self.current));
    }

    /// Notes that the current file spells a value's name as `name`, though its key is elsewhere.
    pub fn note_unused(&mut self, name: &str) {
        self.origins.unused.push((self.current.file, [self.prefix, name].concat().into()));
    }

    pub fn finish(mut self) -> Result<(Group, Origins, Vec<Diagnostic>), Vec<Diagnostic>> {
        let mut group = Group::new(Some(self.prefix));
        for (key, file) in self.keys.into_iter().flatten() {
            group.push(key, 0);
            self.origins.of_keys.push(file);
        }
        Ok((group, self.origins, self.report.finish()?))
    }

    fn try_add(&mut self, name: &str, bytes: Arc<[u8]>, line: u32) -> Option<Diagnostic> {
        if self.is_full {
            return None;
        }
        let path: Arc<str> = [self.prefix, name].concat().into();
        let current = self.current;
        self.bytes += path.len() + bytes.len();
        let key = DeclaredKey {
            layer: self.layer_name.clone(),
            origin: Some((self.file_name.clone(), line)),
            ..DeclaredKey::new(path.clone(), Content::new(bytes, 0))
        };
        match (flat::path_error(&path, self.limits), self.givers.get_mut(&path)) {
            _ if self.is_skipping => self.origins.unused.push((current.file, path)),
            (Some(error), _) => return Some(error),
            (None, None) => {
                self.givers.insert(path, (self.keys.len(), current));
                self.keys.push(Some((key, current.file)));
            }
            (None, Some((position, earlier))) if current.replaces(*earlier) => {
                self.origins.unused.push((earlier.file, path));
                self.keys[*position] = Some((key, current.file));
                *earlier = current;
            }
            (None, Some((_, earlier))) => {
                let first = &self.origins.files[earlier.file];
                let second = &self.origins.files[current.file];
                let givers =
                    if first == second { format!("two fields of {first}") } else { format!("{first} and {second}") };
                let summary = format!("{givers} both give the key {}", quoted(&path));
                return Some(Diagnostic::error(Code::OwnershipConflict, summary));
            }
        }

        let most_bytes = self.limits.evaluation_bytes;
        let excess = if self.givers.len() > self.limits.keys {
            Some(flat::too_many_keys(self.limits))
        } else {
            (self.bytes > most_bytes)
                .then(|| Limits::exceeded("the files expand to too many bytes", "evaluation_bytes", most_bytes))
        };
        self.is_full = excess.is_some();
        excess
    }
}

impl Giver {
    pub fn replaces(self, earlier: Self) -> bool {
        self.layer > earlier.layer || (self.file == earlier.file && self.document > earlier.document)
    }
}

/// The warning for something in a file that becomes no key.
pub fn dropped(name: &str, reason: &str) -> Diagnostic {
    Diagnostic::warning(Code::FieldDropped, format!("{} gives no key: {reason}", quoted(name)))
}

/// The error for a file that cannot be decoded.
pub fn not_text(file: &str, bytes: &[u8]) -> Diagnostic {
    let has_both = str::from_utf8(bytes).is_err() && bytes.utf8_chunks().any(|chunk| !chunk.valid().is_ascii());
    let (summary, advice) = if has_both {
        ("this byte is not UTF-8, though other text in the file is", "Type the character again, and save as UTF-8.")
    } else {
        ("the file is not UTF-8 text", "Save it as UTF-8, or as UTF-16 with a BOM.")
    };
    Diagnostic::error(Code::Syntax, summary).detail(advice).at(first_byte_not_utf8(file, bytes))
}

fn first_byte_not_utf8(file: &str, bytes: &[u8]) -> Option<Place> {
    let before = bytes.utf8_chunks().next()?.valid().replace("\r\n", "\n").replace('\r', "\n");
    Report::of_file(file, &before).place(before.len())
}

pub fn given_again(name: &str) -> Diagnostic {
    let summary = format!("the name {} is given again, so its earlier value is dropped", quoted(name));
    Diagnostic::warning(Code::FieldDropped, summary)
}
