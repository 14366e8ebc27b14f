//! The fields in which two JSON or YAML values differ.
//!
//! Scalars are compared as they are spelled, so "formatting only" is never said of `1.0` and `1`, or of `80` and `"80"`.

use std::borrow::Cow;
use std::ops::Range;
use std::time::Duration;

use super::nodes::{Field, Node, changed_fields};
use crate::hcl::data::yaml::{self, Kind, Yaml};
use crate::hcl::data::{Broken, json};

const MOST_LEVELS: usize = 64;
const MOST_NODES: usize = 100_000;
/// With YAML's aliases written out, and again with each leaf's path.
const MOST_BYTES: usize = 16 << 20;

pub enum Fields {
    Changed(Vec<Field>),
    /// No field differs. The words say what does.
    Same(&'static str),
}

struct JsonNodes;

impl Fields {
    pub(super) fn compare(old: &[u8], new: &[u8], patience: Duration) -> Option<Self> {
        let texts = [str::from_utf8(old).ok()?, str::from_utf8(new).ok()?];
        if !texts.iter().all(|text| text.contains([':', '[', '{']) || text.contains("- ")) {
            return None;
        }
        let (old, new, has_comments) =
            match texts.map(|text| json::parse(text, MOST_LEVELS, MOST_NODES, &mut JsonNodes)) {
                [Ok(old), Ok(new)] => (old, new, false),
                [Err(_), Err(_)] => {
                    let [old, new] = read_yaml(texts)?;
                    (old, new, texts.iter().any(|text| text.contains('#')))
                }
                // JSON that has been broken is often still YAML, but not to whoever reads it.
                _ => return None,
            };
        // Any text is a YAML scalar, so only a list or a map counts.
        let can_be_listed = |root: &Node| {
            !matches!(root, Node::Leaf(_)) && root.paths_length(0).is_some_and(|bytes| bytes <= MOST_BYTES)
        };
        if !can_be_listed(&old) || !can_be_listed(&new) {
            return None;
        }
        let changed = changed_fields(&old, &new, patience);
        Some(match (changed.is_empty(), old == new, has_comments) {
            (false, ..) => Self::Changed(changed),
            (true, true, false) => Self::Same("formatting only"),
            (true, true, true) => Self::Same("formatting only, or comments"),
            (true, false, _) => Self::Same("formatting only, and the order of the fields"),
        })
    }
}

impl<'a> json::Builder<'a> for JsonNodes {
    type Node = Node;
    type Member = (String, Node);

    fn scalar(&mut self, scalar: json::Scalar<'a>, _: Range<usize>) -> Result<Node, Broken> {
        Ok(Node::Leaf(match scalar {
            json::Scalar::Null => "null".to_owned(),
            json::Scalar::Bool(truth) => truth.to_string(),
            json::Scalar::Number(number) => number.to_owned(),
            json::Scalar::String(text) => in_quotes(&text),
        }))
    }

    fn array(&mut self, items: Vec<Node>, _: Range<usize>) -> Node {
        Node::List(items)
    }

    fn member(&mut self, name: Cow<'a, str>, _: Range<usize>, value: Node) -> (String, Node) {
        (if is_word(&name) { name.into_owned() } else { in_quotes(&name) }, value)
    }

    fn object(&mut self, members: Vec<(String, Node)>, _: Range<usize>) -> Node {
        Node::Map(members)
    }
}

/// If either text has several documents, each path says which it is in.
fn read_yaml(texts: [&str; 2]) -> Option<[Node; 2]> {
    let documents = |text| {
        let documents = yaml::parse(text, MOST_LEVELS, MOST_NODES).ok()?.documents;
        if documents.iter().fold(0, |weight, document| document.weight.saturating_add(weight)) > MOST_BYTES / 4 {
            return None;
        }
        let nodes: Vec<Node> = documents.iter().map(|document| from_yaml(document)).collect::<Option<_>>()?;
        nodes.iter().any(|node| !matches!(node, Node::Leaf(_))).then_some(nodes)
    };
    let [mut old, mut new] = [documents(texts[0])?, documents(texts[1])?];
    if old.len() == 1 && new.len() == 1 {
        return Some([old.pop()?, new.pop()?]);
    }
    Some([old, new].map(Node::Documents))
}

fn from_yaml(node: &Yaml) -> Option<Node> {
    let member = |name: &Yaml, value: &Yaml| {
        let name = match name.as_plain() {
            Some(plain) if !plain.contains(['.', '[', '"']) => plain.to_owned(),
            _ => yaml_scalar(name)
                .map(|name| if is_word(name.trim_matches('"')) { name.replace('"', "") } else { name })?,
        };
        Some((name, from_yaml(value)?))
    };
    let collection = match &node.kind {
        Kind::Scalar(..) => return yaml_scalar(node).map(Node::Leaf),
        Kind::Sequence(items) => Node::List(items.iter().map(|item| from_yaml(item)).collect::<Option<_>>()?),
        Kind::Mapping(members) => {
            Node::Map(members.iter().map(|(name, value)| member(name, value)).collect::<Option<_>>()?)
        }
    };
    Some(match &node.tag {
        Some(tag) => Node::Map(vec![(tag.clone(), collection)]),
        None => collection,
    })
}

/// Quotes make no difference to a scalar that every reader takes for a string.
fn yaml_scalar(node: &Yaml) -> Option<String> {
    let Kind::Scalar(text, _) = &node.kind else { return None };
    let is_string = text.starts_with(|first: char| first.is_alphabetic() || first == '/') && !is_keyword(text);
    let spelled = if node.as_plain().is_some() && !is_string { text.clone() } else { in_quotes(text) };
    Some(node.tag.as_ref().map_or(spelled.clone(), |tag| format!("{tag} {spelled}")))
}

fn is_word(name: &str) -> bool {
    name.starts_with(char::is_alphabetic)
        && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
        && !is_keyword(name)
}

fn is_keyword(text: &str) -> bool {
    ["y", "n", "yes", "no", "on", "off", "true", "false", "null"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

fn in_quotes(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
