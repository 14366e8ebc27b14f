//! Brings a draft up to the newest version, when someone has saved while it was typed.

use std::collections::{BTreeMap, BTreeSet};

use super::draft::{Content, Draft, File};
use crate::config::{LOST_MARK, Original};

/// The draft, and all that its author must be shown before saving it.
pub(super) struct Merged {
    pub draft: Draft,
    /// The version that was the newest when the text was typed, with the marks of the one that is now.
    pub seen: Draft,
    pub newest: Draft,
    /// The secrets and files whose change the difference of those two does not show.
    pub hidden_changes: Vec<String>,
}

/// `originals` has the version `seen`, unless there was none, and those that the draft's parts were typed over.
pub(super) fn merge(mut draft: Draft, seen: u64, newest: u64, originals: &BTreeMap<u64, Original>) -> Merged {
    let stored = |version| originals.get(&version).map(|original| Draft::stored(version, original.masked()));
    let mut before = stored(seen).unwrap_or_else(Draft::blank);
    let after = stored(newest).unwrap_or_else(Draft::blank);
    take_what_was_left_alone(&mut draft, &before, &after);
    for draft in [&mut draft, &mut before] {
        take_newest_secrets(draft, newest, originals);
    }
    for file in before.files.values_mut() {
        if let Content::Text(text) = &mut file.content {
            *text = text.replace(LOST_MARK, "(sensitive)");
        }
    }
    let versions = originals.get(&seen).zip(originals.get(&newest));
    let hidden_changes = versions.map(|(seen, newest)| seen.hidden_changes(newest)).unwrap_or_default();
    Merged { draft, seen: before, newest: after, hidden_changes }
}

fn take_what_was_left_alone(draft: &mut Draft, seen: &Draft, newest: &Draft) {
    let is_left_alone = |path: &String| match draft.files.get(path) {
        Some(File { is_removed: true, .. }) => false,
        // Two versions of a binary file look alike here.
        Some(File { content: Content::Binary, from, .. }) => seen.files.get(path).is_some_and(|it| it.from == *from),
        _ => draft.content(path) == seen.content(path),
    };
    let paths = BTreeSet::from_iter([&*draft, seen, newest].into_iter().flat_map(|it| it.files.keys()).cloned());
    let (left_alone, edited): (Vec<String>, Vec<String>) = paths.into_iter().partition(is_left_alone);
    let has_own_options = (draft.format, &draft.options) != (seen.format, &seen.options);
    let has_edits = match draft.format {
        Some(_) => has_own_options || !edited.is_empty(),
        None => seen.format.is_some() || draft.json != seen.json,
    };
    if !has_edits {
        *draft = newest.clone();
        return;
    }
    // One JSON text and a set of files do not make a configuration together.
    if draft.format.is_none() || newest.format.is_none() {
        return;
    }
    if !has_own_options {
        draft.format = newest.format;
        draft.options = newest.options.clone();
    }
    for path in left_alone {
        draft.files.remove(&path);
        draft.files.extend(newest.files.get(&path).map(|file| (path, file.clone())));
    }
}

/// A secret that was not typed is the newest one. Where the newest version has none, it has to be typed.
fn take_newest_secrets(draft: &mut Draft, version: u64, originals: &BTreeMap<u64, Original>) {
    let Some(newest) = originals.get(&version) else { return };
    draft.json_from = draft.json_from.and(Some(version));
    for (path, file) in draft.files.iter_mut().filter(|(_, file)| file.content != Content::Binary) {
        let Some(original) = file.from.and_then(|from| originals.get(&from)) else { continue };
        if let Content::Text(text) = &mut file.content {
            *text = original.with_marks_of(newest, path, text);
        }
        file.from = newest.has_file(path).then_some(version);
    }
}
