//! Tells whether the errors of a value can be listed within bounds.
//!
//! A verdict takes each reference once, but a list of errors takes every way to it, and those can double at each step.
//! Under `anyOf` and its kin, each error also keeps a copy of its part of the value. Making the list cannot be stopped.

use serde_json::Value;

const MOST_BYTES: usize = 64 << 20;
const ERROR_BYTES: usize = 256;
const VALUE_BYTES: usize = 64;

/// A subschema, and the part of the value that it may apply to.
struct Visit<'a> {
    schema: &'a Value,
    value: &'a Value,
    is_copied: bool,
}

/// It supposes that every keyword fails wherever it may apply.
pub(super) fn errors_fit(root: &Value, value: &Value) -> bool {
    let mut bytes = 0;
    let mut pending = vec![Visit { schema: root, value, is_copied: false }];
    while let Some(visit) = pending.pop() {
        bytes += visit.bytes_of_errors();
        for (keyword, inner) in members(visit.schema) {
            let is_copied = visit.is_copied || matches!(&**keyword, "anyOf" | "oneOf" | "propertyNames");
            let Some(applied) = applications(root, keyword, inner, visit.value) else { return false };
            bytes += applied.len() * ERROR_BYTES;
            pending.extend(applied.into_iter().map(|(schema, value)| Visit { schema, value, is_copied }));
        }
        if bytes > MOST_BYTES {
            return false;
        }
    }
    true
}

impl Visit<'_> {
    fn bytes_of_errors(&self) -> usize {
        // A missing name is an error of its own, and these keywords' errors repeat what the schema says.
        let names = ["required", "dependentRequired", "dependencies"].map(|keyword| count(&self.schema[keyword]) - 1);
        let quoted = ["enum", "const", "not", "pattern"].iter().filter_map(|keyword| self.schema.get(keyword));
        let copy = if self.is_copied { bytes(self.value) } else { 0 };
        (1 + names.iter().sum::<usize>()) * (ERROR_BYTES + copy) + quoted.map(bytes).sum::<usize>()
    }
}

/// Each subschema of a keyword, with what it may apply to. `None` if those are too many, or cannot be told.
fn applications<'a>(
    root: &'a Value,
    keyword: &str,
    inner: &'a Value,
    value: &'a Value,
) -> Option<Vec<(&'a Value, &'a Value)>> {
    let to_each_part = |schema: &'a Value| children(value).map(move |part| (schema, part));
    Some(match keyword {
        "$ref" | "$dynamicRef" | "$recursiveRef" => vec![(root.pointer(inner.as_str()?.strip_prefix('#')?)?, value)],
        "not" | "if" | "then" | "else" | "propertyNames" => vec![(inner, value)],
        "allOf" | "anyOf" | "oneOf" | "dependentSchemas" | "dependencies" => {
            children(inner).map(|schema| (schema, value)).collect()
        }
        "properties" => members(inner).filter_map(|(name, schema)| Some((schema, value.get(name)?))).collect(),
        "patternProperties" if children(inner).count() * children(value).count() > MOST_BYTES / ERROR_BYTES => {
            return None;
        }
        "patternProperties" => children(inner).flat_map(to_each_part).collect(),
        "items" | "prefixItems" if inner.is_array() => children(inner).zip(children(value)).collect(),
        "items" | "additionalItems" | "unevaluatedItems" | "contains" => to_each_part(inner).collect(),
        "additionalProperties" | "unevaluatedProperties" => to_each_part(inner).collect(),
        _ => Vec::new(),
    })
}

/// With all the values in it.
fn count(value: &Value) -> usize {
    1 + children(value).map(count).sum::<usize>()
}

fn bytes(value: &Value) -> usize {
    let text = value.as_str().map_or(0, str::len) + members(value).map(|(name, _)| name.len()).sum::<usize>();
    VALUE_BYTES + text + children(value).map(bytes).sum::<usize>()
}

pub(super) fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub(super) fn children(value: &Value) -> impl Iterator<Item = &Value> {
    members(value).map(|(_, member)| member).chain(value.as_array().into_iter().flatten())
}
