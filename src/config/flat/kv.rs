//! The kv format: paths and values in plain JSON.

use super::{Flat, Group, Location};
use crate::config::data::{Member, Node};
use crate::config::fields::{self, Fields};
use crate::config::flat;
use crate::config::report::{Report, quoted};
use crate::model::{Code, Content, DeclaredKey, Diagnostic, Limits};

const FIELDS: &[&str] = &["prefixes", "keys", "datacenter", "datacenters", "namespace", "partition"];
const VALUE_FIELDS: &[&str] = &["value", "base64", "flags", "sensitive", "delete"];

pub fn read(root: &Node<'_>, limits: &Limits, report: &mut Report<'_>) -> Flat {
    let fields = Fields::of(root, &|| "the kv format".to_owned(), FIELDS, report);
    let mut sections = Vec::new();
    for prefix in fields.members("prefixes", report) {
        let entries = fields::members_of(&prefix.node, &|| format!("the prefix {}", quoted(&prefix.name)), report);
        if flat::check_prefix(&prefix.name, prefix.at, limits, report) {
            sections.push((Some(&*prefix.name), entries));
        }
    }
    sections.push((None, fields.members("keys", report)));

    let mut flat = Flat { location: Location::read(fields, report), groups: Vec::new() };
    // Counted first, since each key gets its own copy of a prefix that was written once.
    if sections.iter().map(|(_, entries)| entries.len()).sum::<usize>() > limits.keys {
        report.add(flat::too_many_keys(limits));
        return flat;
    }
    flat.groups.extend(sections.into_iter().map(|(prefix, entries)| group(prefix, entries, limits, report)));
    flat.check(limits, report);
    flat
}

fn group(prefix: Option<&str>, entries: &[Member<'_>], limits: &Limits, report: &mut Report<'_>) -> Group {
    let mut group = Group::new(prefix);
    let mut path = String::new();
    for entry in entries {
        path.clear();
        path.extend([prefix.unwrap_or_default(), &entry.name]);
        if let Some(error) = flat::path_error(&path, limits) {
            report.add_at(entry.at, error);
        }
        if let Some(key) = key(&path, &entry.node, report) {
            group.push(key, entry.at);
        }
    }
    group
}

fn key(path: &str, node: &Node<'_>, report: &mut Report<'_>) -> Option<DeclaredKey> {
    let owner = || format!("the key {}", quoted(path));
    let Some(members) = node.members() else {
        return Some(DeclaredKey::new(path, Content::new(fields::scalar(node, &owner, report)?, 0)));
    };
    let is_like_a_field = |name: &str| crate::model::nearest_name(name, VALUE_FIELDS.iter().copied()).is_some();
    if !members.iter().any(|member| is_like_a_field(&member.name)) {
        let diagnostic = Diagnostic::error(Code::InvalidValue, format!("{} is an object without a value", owner()))
            .detail("Objects do not nest here: write each path in full, as in \"db/host\", and JSON as a string.");
        report.add_at(node.at, diagnostic);
        return None;
    }
    let fields = Fields::of(node, &owner, VALUE_FIELDS, report);
    let flags = fields.flags(report);
    let delete = fields.switch("delete", report).unwrap_or(true);
    let sensitive = fields.switch("sensitive", report).unwrap_or(false);
    Some(DeclaredKey {
        delete,
        sensitive,
        ..DeclaredKey::new(path, Content::new(fields.bytes(&owner, report)?, flags))
    })
}
