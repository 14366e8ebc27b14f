//! The line of each key: from the text of an upload, or from the field `lines`, in which the command line sends them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Flat;
use crate::config::data::Node;
use crate::config::data::json::{self, Order};
use crate::config::report::Report;
use crate::model::{DeclaredKey, KeyLines};

pub const FIELD: &str = "lines";
const MOST_NAME_BYTES: usize = 1024;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Sent {
    file: String,
    keys: BTreeMap<String, u32>,
}

/// `None` for a text of one line, as a program writes it.
pub fn read(flat: &Flat, sent: Option<&Node<'_>>, report: &mut Report<'_>) -> Option<KeyLines> {
    let keys = flat.groups.iter().flat_map(|group| group.keys.iter().zip(&group.offsets));
    let Some(node) = sent else {
        let file = report.file_with_several_lines()?;
        return Some(KeyLines::new(file, keys.map(|(key, at)| (key.path.clone(), report.line(*at))).collect()));
    };
    let sent = serde_json::from_str::<Sent>(&json::to_string(&node.value, Order::AsWritten)).ok();
    let is_valid = |sent: &Sent| sent.file.len() <= MOST_NAME_BYTES && sent.keys.values().all(|line| *line > 0);
    let Some(sent) = sent.filter(is_valid) else {
        report.invalid(node.at, r#"lines must be such as {"file": "web.json", "keys": {"web/port": 12}}"#);
        return None;
    };
    let line = |(key, _): (&DeclaredKey, _)| Some((key.path.clone(), *sent.keys.get(&*key.path)?));
    Some(KeyLines::new(Arc::from(&*sent.file), keys.filter_map(line).collect()))
}

/// The value of the field, as JSON.
pub fn to_send(key_lines: &KeyLines) -> String {
    let mut sent = Sent { file: key_lines.file.to_string(), keys: BTreeMap::new() };
    sent.keys.extend(key_lines.lines().iter().map(|(path, line)| (path.to_string(), *line)));
    serde_json::to_string(&sent).expect("it has only string keys")
}
