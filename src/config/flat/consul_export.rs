//! The consul_export format: what `consul kv export` prints.

use super::{Flat, Group, Location};
use crate::config::data::{Node, Value};
use crate::config::fields::{self, Fields};
use crate::config::flat;
use crate::config::report::{Report, quoted};
use crate::model::{Content, DeclaredKey, Limits};

const FIELDS: &[&str] = &["entries", "prefix", "datacenter", "datacenters", "namespace", "partition"];
const ENTRY_FIELDS: &[&str] = &["key", "flags", "value", "namespace", "partition"];

pub fn read(root: &Node<'_>, limits: &Limits, report: &mut Report<'_>) -> Flat {
    let fields = Fields::of(root, &|| "the consul_export format".to_owned(), FIELDS, report);
    let location = Location::read(fields, report);
    let prefix = fields.text("prefix", report);
    let prefix = prefix.filter(|prefix| flat::check_prefix(prefix, fields.offset_of("prefix"), limits, report));
    let entries = match fields.get("entries").map(|node| &node.value) {
        Some(Value::Array(entries)) => entries.as_slice(),
        _ => {
            report.invalid(fields.offset_of("entries"), "entries must be the array that `consul kv export` prints");
            &[]
        }
    };

    let mut owned = Group::new(prefix);
    let mut loose = Group::new(None);
    for entry in entries {
        let Some(key) = key(entry, &location, limits, report) else { continue };
        let is_owned = prefix.is_some_and(|prefix| key.path.starts_with(prefix));
        if is_owned { &mut owned } else { &mut loose }.push(key, entry.at);
    }
    let flat = Flat { location, groups: vec![owned, loose] };
    flat.check(limits, report);
    flat
}

/// Whether `node` has the shape of an export.
pub fn is_export(node: &Node<'_>) -> bool {
    let is_entry = |entry: &Node<'_>| ["key", "flags", "value"].iter().all(|name| entry.get(name).is_some());
    matches!(&node.value, Value::Array(entries) if !entries.is_empty() && entries.iter().all(is_entry))
}

fn key(entry: &Node<'_>, location: &Location, limits: &Limits, report: &mut Report<'_>) -> Option<DeclaredKey> {
    let fields = Fields::of(entry, &|| "an entry".to_owned(), ENTRY_FIELDS, report);
    if entry.members().is_some() && fields.get("key").is_none() {
        report.invalid(entry.at, "an entry has no key");
    }
    let path = fields.text("key", report)?;
    let owner = || format!("the value of {}", quoted(path));
    if let Some(error) = flat::path_error(path, limits) {
        report.add_at(fields.offset_of("key"), error);
    }
    for (field, chosen) in [("namespace", &location.namespace), ("partition", &location.partition)] {
        // An entry that names another place must not be written to this one without a word.
        let name = fields.text(field, report).unwrap_or_default();
        if !(name.is_empty() || name == chosen || (name == "default" && chosen.is_empty())) {
            let summary = format!(
                "{} is from the {field} {}, and the configuration's {field} differs",
                quoted(path),
                quoted(name)
            );
            report.invalid(fields.offset_of(field), summary);
        }
    }
    let flags = fields.flags(report);
    let bytes = match entry.get("value") {
        Some(Node { value: Value::Null, .. }) => [].into(),
        Some(node) if node.get("sensitive").is_some() => {
            report.add_at(node.at, fields::hidden(&|| format!("the key {}", quoted(path))));
            return None;
        }
        Some(node) => fields::decode_base64(node, &owner, report)?,
        None => {
            report.invalid(entry.at, format!("{} is missing; an empty one is \"\"", owner()));
            return None;
        }
    };
    Some(DeclaredKey::new(path, Content::new(bytes, flags)))
}
