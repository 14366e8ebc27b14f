//! Changes one key of a kv configuration, and leaves the rest as it was written.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};

use crate::model::{Document, Format};

type Object = BTreeMap<String, Box<RawValue>>;

/// The JSON to upload, with `path` declared as `value`, or not declared at all. `None` for another format.
pub fn with_key(document: &Document, path: &str, value: Option<&str>) -> Option<String> {
    if document.format != Format::Kv {
        return None;
    }
    let mut root: Object = serde_json::from_str(&document.fields).ok()?;
    let object = |raw: Option<&RawValue>| raw.and_then(|raw| serde_json::from_str::<Object>(raw.get()).ok());
    let mut loose = object(root.get("keys").map(Box::as_ref)).unwrap_or_default();
    let prefixes = object(root.get("prefixes").map(Box::as_ref)).unwrap_or_default();
    let mut prefixes: BTreeMap<String, Object> =
        prefixes.into_iter().map(|(prefix, keys)| (prefix, object(Some(&keys)).unwrap_or_default())).collect();

    // The innermost prefix comes last, and takes a key that is new.
    let around = prefixes.iter_mut().filter_map(|(prefix, keys)| Some((path.strip_prefix(&**prefix)?, keys)));
    let mut places: Vec<(&str, &mut Object)> = [(path, &mut loose)].into_iter().chain(around).collect();
    match places.iter().any(|(name, keys)| keys.contains_key(*name)) {
        true => places.retain(|(name, keys)| keys.contains_key(*name)),
        false => drop(places.drain(..places.len() - 1)),
    }
    for (name, keys) in places {
        let (old, Some(value)) = (keys.remove(name), value) else { continue };
        let mut new = to_raw_value(value).ok()?;
        if let Some(mut fields) = object(old.as_deref()) {
            fields.remove("base64");
            fields.insert("value".to_owned(), new);
            new = to_raw_value(&fields).ok()?;
        }
        keys.insert(name.to_owned(), new);
    }

    root.retain(|name, _| name != "keys" && name != "prefixes");
    root.insert("format".to_owned(), to_raw_value("kv").ok()?);
    root.extend((!loose.is_empty()).then_some(("keys".to_owned(), to_raw_value(&loose).ok()?)));
    root.extend((!prefixes.is_empty()).then_some(("prefixes".to_owned(), to_raw_value(&prefixes).ok()?)));
    serde_json::to_string(&root).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_key_changes_where_it_is_declared_and_keeps_its_other_fields() {
        let before = json!({"prefixes": {"a/": {"b/x": {"base64": "AA==", "flags": 3}}, "a/b/": {}}, "keys": {"z": 1}});
        let document =
            Document { format: Format::Kv, fields: before.to_string(), files: Default::default(), key_lines: None };
        for (path, value, pointer, expected) in [
            ("a/b/x", Some("1"), "/prefixes/a~1/b~1x", json!({"value": "1", "flags": 3})),
            ("a/b/y", Some("1"), "/prefixes/a~1b~1", json!({"y": "1"})),
            ("y", Some("1"), "/keys", json!({"y": "1", "z": 1})),
            ("a/b/x", None, "/prefixes/a~1", json!({})),
        ] {
            let after: Value = serde_json::from_str(&with_key(&document, path, value).unwrap()).unwrap();
            assert_eq!(after.pointer(pointer), Some(&expected), "{after}");
        }
    }
}
