//! Plans and diagnostics as a person reads them in a terminal.
//!
//! Each line of a change starts with its sign, so that a client can colour the text without parsing it.

mod diagnostics;
#[cfg(test)]
mod tests;
mod values;

use std::fmt::Write;

pub use diagnostics::diagnostics;
pub use values::{is_invisible, printable, quoted};

use super::parcel::other_workspace;
use crate::model::{Action, Change, OutputChange};

/// How to word a list of changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tense {
    /// What a plan will do.
    Planned,
    /// What others did to Consul.
    Observed,
}

/// Appends one change. `note` is added to what the heading says of it.
pub fn change(out: &mut String, change: &Change, tense: Tense, note: Option<&str>) {
    let (sign, verb) = match (change.action, tense) {
        (Action::Create, Tense::Planned) => ('+', "created"),
        (Action::Update, Tense::Planned) => ('~', "updated"),
        (Action::Delete, Tense::Planned) => ('-', "deleted from Consul"),
        (Action::Create, Tense::Observed) => ('+', "added outside kvplan"),
        (Action::Update, Tense::Observed) => ('~', "changed outside kvplan"),
        (Action::Delete, Tense::Observed) => ('-', "deleted outside kvplan"),
        (Action::Adopt, _) => ('=', "adopted, nothing is written"),
        (Action::Move, _) => ('>', "moved, nothing is written"),
        (Action::Forget, _) if change.before.is_some() => ('.', "no longer managed, stays in Consul"),
        (Action::Forget, _) => ('.', "no longer managed"),
        (Action::NotCompared, _) => ('?', "not compared, since it depends on a secret"),
    };
    let mut remarks = vec![verb.to_owned()];
    if let Some((other, goes_there)) = other_workspace(change) {
        remarks.push(format!("handed over {} workspace {other}", if goes_there { "to" } else { "from" }));
    } else if let (Some(old), Some(new)) = (&change.moved_from, &change.resource) {
        remarks.push(printable(&format!("from {old} to {new}")));
    }
    remarks.extend(change.layer.as_ref().map(|layer| printable(&format!("from layer {layer}"))));
    let mut body = String::new();
    let mut changes_a_field = false;
    if change.action.writes() || change.keeps_drift() {
        if change.sensitive {
            body.push_str("    (sensitive value)\n");
        } else {
            let before = if change.action.writes() { change.before.as_ref() } else { None };
            changes_a_field = values::difference(&mut body, before, change.after.as_ref());
        }
    }
    if change.is_whitespace_only() && !changes_a_field {
        remarks.push("only whitespace differs".to_owned());
    }
    remarks.extend(note.map(str::to_owned));
    let _ = writeln!(out, "{sign} {}  ({})", path(&change.key.path), remarks.join("; "));
    if change.drift && tense == Tense::Planned {
        let what = if change.before.is_some() { "written" } else { "deleted" };
        let _ = writeln!(out, "    ! drift: this key was {what} outside kvplan");
    }
    out.push_str(&body);
}

/// Appends the outputs that change.
pub fn outputs(out: &mut String, outputs: &[OutputChange]) {
    for output in outputs.iter().filter(|output| output.before != output.after) {
        let sign = match (&output.before, &output.after) {
            (None, _) => '+',
            (_, None) => '-',
            _ => '~',
        };
        let _ = writeln!(out, "{sign} output {}", printable(&output.name));
        if output.sensitive {
            out.push_str("    (sensitive value)\n");
            continue;
        }
        values::output(out, output.before.as_deref(), output.after.as_deref());
    }
}

/// A path as it is, or in quotes where its ends would not show.
fn path(path: &str) -> String {
    let plain = printable(path);
    if plain == path && path.trim() == path && !path.starts_with('"') { plain } else { quoted(path) }
}

/// One line for all the keys that are only adopted, since there is nothing in them to review.
pub fn adopted(count: usize) -> String {
    format!("= {count} key{}  (adopted, nothing is written)\n", if count == 1 { "" } else { "s" })
}
