//! YAML documents as nodes, with their anchors and merges written out.

use std::borrow::Cow;
use std::collections::HashSet;
use std::rc::Rc;

use super::{Broken, Member, Node, Parsed, Value, object};
use crate::hcl::data::yaml::{self, Kind, Style, Yaml};
use crate::model::Limits;

/// The only document. A file without one reads as null.
pub fn parse(text: &str, limits: &Limits) -> Result<Parsed<'static>, Broken> {
    let mut documents = parse_all(text, limits)?.into_iter();
    match (documents.next(), documents.next()) {
        (_, Some(second)) => Err(Broken::syntax(second.root.at, "a second document starts here")),
        (only, None) => Ok(only.unwrap_or(Parsed { root: Node { at: 0, value: Value::Null }, repeated: Vec::new() })),
    }
}

pub fn parse_all(text: &str, limits: &Limits) -> Result<Vec<Parsed<'static>>, Broken> {
    let parse = |document: &Rc<Yaml>| {
        let mut repeated = Vec::new();
        Ok(Parsed { root: node(document, &mut repeated)?, repeated })
    };
    documents(text, limits)?.iter().map(parse).collect()
}

/// Those that are not empty. Each is small enough to be written out.
pub fn documents(text: &str, limits: &Limits) -> Result<Vec<Rc<Yaml>>, Broken> {
    let stream = yaml::parse(text, limits.nesting, limits.evaluation_bytes / (2 * size_of::<Yaml>()))?;
    match stream.aliased {
        (bytes, at) if bytes > (8 << 20) + 32 * text.len() => {
            Err(Broken::syntax(at, "its aliases expand to far more than the file's size"))
        }
        _ => Ok(stream.documents.into_iter().filter(|found| !found.as_plain().is_some_and(is_null)).collect()),
    }
}

pub fn is_null(plain: &str) -> bool {
    matches!(plain, "" | "~" | "null" | "Null" | "NULL")
}

pub fn boolean(plain: &str) -> Option<bool> {
    match plain {
        "true" | "True" | "TRUE" => Some(true),
        "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

/// An application's own tag, such as `!vault`, changes what a value means, and a key has no place for it.
pub fn standard_tag(yaml: &Yaml) -> Result<Option<&str>, Broken> {
    let refusal = || Broken::syntax(yaml.at, "only YAML's own !! tags are supported; quote a value that starts with !");
    yaml.tag.as_deref().map(|tag| tag.strip_prefix("!!").ok_or_else(refusal)).transpose()
}

pub fn bad_name(at: usize) -> Broken {
    Broken::syntax(at, "a name must be a scalar; quote a value that starts with {{")
}

pub fn bad_merge(at: usize) -> Broken {
    Broken::syntax(at, "<< merges a mapping, or a list of mappings")
}

type Repeats = Vec<(Cow<'static, str>, usize)>;

fn node(yaml: &Yaml, repeated: &mut Repeats) -> Result<Node<'static>, Broken> {
    let tag = standard_tag(yaml)?;
    let value = match &yaml.kind {
        Kind::Scalar(text, Style::Plain) if tag != Some("str") => Value::Plain(text.clone().into()),
        Kind::Scalar(text, _) => Value::String(text.clone().into()),
        Kind::Sequence(items) => Value::Array(items.iter().map(|item| node(item, repeated)).collect::<Result<_, _>>()?),
        Kind::Mapping(pairs) => mapping(pairs, repeated)?,
    };
    Ok(Node { at: yaml.at, value })
}

fn mapping(pairs: &[(Rc<Yaml>, Rc<Yaml>)], repeated: &mut Repeats) -> Result<Value<'static>, Broken> {
    let mut members = Vec::new();
    let mut merged = Vec::new();
    for (key, value) in pairs {
        match (node(key, repeated)?.value, node(value, repeated)?) {
            (_, node) if key.is_merge_key() => merge(node, &mut merged)?,
            (Value::Plain(name) | Value::String(name), node) => members.push(Member { name, at: key.at, node }),
            _ => return Err(bad_name(key.at)),
        }
    }
    if !merged.is_empty() {
        // A mapping's own names win, and then the first merge that has the name.
        let mut taken: HashSet<Cow<'_, str>> = members.iter().map(|member| member.name.clone()).collect();
        members.splice(..0, merged.into_iter().filter(|member| taken.insert(member.name.clone())));
    }
    Ok(object(members, repeated))
}

fn merge<'a>(node: Node<'a>, merged: &mut Vec<Member<'a>>) -> Result<(), Broken> {
    match node.value {
        Value::Object(members) => merged.extend(members),
        Value::Array(items) => items.into_iter().try_for_each(|item| merge(item, merged))?,
        _ => return Err(bad_merge(node.at)),
    }
    Ok(())
}
