//! One YAML document, with its anchors and merges written out.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, StrInput, Tag};

use super::{Broken, Member, Node, Parsed, Value, object};

/// A file without a document reads as null.
pub fn parse(text: &str, nesting: usize) -> Result<Parsed<'_>, Broken> {
    let mut builder = Builder {
        events: Parser::new_from_str(text),
        line_starts: [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect(),
        anchors: HashMap::new(),
        copy_allowance: (4 << 20) + 16 * text.len(),
        repeated: Vec::new(),
    };
    let mut root: Option<Node<'_>> = None;
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => break,
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd | Event::Nothing, _) => {}
            (event, at) => {
                let node = builder.node(event, at, nesting)?;
                let is_empty = matches!(&node.value, Value::Plain(text) if is_null(text));
                if !is_empty && root.replace(node).is_some() {
                    return Err(Broken::syntax(at, "a second document starts here; give each its own file"));
                }
            }
        }
    }
    Ok(Parsed { root: root.unwrap_or(Node { at: 0, value: Value::Null }), repeated: builder.repeated })
}

pub fn is_null(plain: &str) -> bool {
    matches!(plain, "" | "~" | "null" | "Null" | "NULL")
}

struct Builder<'a> {
    events: Parser<'a, StrInput<'a>>,
    line_starts: Vec<usize>,
    anchors: HashMap<usize, Node<'a>>,
    /// The bytes that anchors and aliases may still copy. A few lines of them can otherwise fill any memory.
    copy_allowance: usize,
    repeated: Vec<(Cow<'a, str>, usize)>,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize), Broken> {
        match self.events.next_event() {
            Some(Ok((event, span))) => Ok((event, self.offset(&span.start))),
            Some(Err(error)) => Err(Broken::syntax(self.offset(error.marker()), error.info())),
            None => Ok((Event::StreamEnd, 0)),
        }
    }

    /// The parser counts columns in characters, so after non-ASCII text this is a little early in the right line.
    fn offset(&self, marker: &Marker) -> usize {
        self.line_starts.get(marker.line().saturating_sub(1)).map_or(usize::MAX, |start| start + marker.col())
    }

    fn node(&mut self, event: Event<'a>, at: usize, depth_left: usize) -> Result<Node<'a>, Broken> {
        let (value, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let is_text = standard_tag(tag.as_deref(), at)? == Some("str") || style != ScalarStyle::Plain;
                (if is_text { Value::String(text) } else { Value::Plain(text) }, anchor)
            }
            Event::SequenceStart(..) | Event::MappingStart(..) if depth_left == 0 => {
                return Err(Broken::TooDeep { at });
            }
            Event::SequenceStart(anchor, tag) => {
                standard_tag(tag.as_deref(), at)?;
                (self.sequence(depth_left - 1)?, anchor)
            }
            Event::MappingStart(anchor, tag) => {
                standard_tag(tag.as_deref(), at)?;
                (self.mapping(depth_left - 1)?, anchor)
            }
            Event::Alias(anchor) => {
                let inside = || Broken::syntax(at, "this alias is inside the anchor that it names");
                let original = self.anchors.get(&anchor).ok_or_else(inside)?;
                charge(&original.value, at, depth_left, &mut self.copy_allowance)?;
                (original.value.clone(), 0)
            }
            _ => return Err(Broken::syntax(at, "expected a value")),
        };
        let node = Node { at, value };
        if anchor != 0 {
            charge(&node.value, at, depth_left, &mut self.copy_allowance)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn sequence(&mut self, depth_left: usize) -> Result<Value<'a>, Broken> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Value::Array(items)),
                (event, at) => items.push(self.node(event, at, depth_left)?),
            }
        }
    }

    fn mapping(&mut self, depth_left: usize) -> Result<Value<'a>, Broken> {
        let (mut members, mut merged) = (Vec::new(), Vec::new());
        loop {
            let (event, at) = self.next()?;
            if event == Event::MappingEnd {
                break;
            }
            let name = self.node(event, at, depth_left)?;
            let (event, value_at) = self.next()?;
            let node = self.node(event, value_at, depth_left)?;
            match name.value {
                Value::Plain(name) if name == "<<" => merge(node, &mut merged)?,
                Value::Plain(name) | Value::String(name) => members.push(Member { name, at, node }),
                _ => return Err(Broken::syntax(at, "a name must be a scalar; quote a value that starts with {{")),
            }
        }
        if !merged.is_empty() {
            // A mapping's own names win, and then the first merge that has the name.
            let mut taken: HashSet<Cow<'a, str>> = members.iter().map(|member| member.name.clone()).collect();
            members.splice(..0, merged.into_iter().filter(|member| taken.insert(member.name.clone())));
        }
        Ok(object(members, &mut self.repeated))
    }
}

fn merge<'a>(node: Node<'a>, merged: &mut Vec<Member<'a>>) -> Result<(), Broken> {
    match node.value {
        Value::Object(members) => merged.extend(members),
        Value::Array(items) => items.into_iter().try_for_each(|item| merge(item, merged))?,
        _ => return Err(Broken::syntax(node.at, "<< merges a mapping, or a list of mappings")),
    }
    Ok(())
}

/// An application's own tag, such as `!vault`, changes what a value means, and a key has no place for it.
fn standard_tag(tag: Option<&Tag>, at: usize) -> Result<Option<&str>, Broken> {
    match tag {
        None => Ok(None),
        Some(tag) if tag.is_yaml_core_schema() => Ok(Some(&tag.suffix)),
        Some(_) => Err(Broken::syntax(at, "only YAML's own !! tags are supported; quote a value that starts with !")),
    }
}

fn charge(value: &Value<'_>, at: usize, depth_left: usize, allowance: &mut usize) -> Result<(), Broken> {
    let inner_depth = || depth_left.checked_sub(1).ok_or(Broken::TooDeep { at });
    let mut bytes = size_of::<Member<'_>>();
    match value {
        Value::String(text) | Value::Plain(text) => bytes += text.len(),
        Value::Array(items) => items.iter().try_for_each(|item| charge(&item.value, at, inner_depth()?, allowance))?,
        Value::Object(members) => {
            bytes += members.iter().map(|member| member.name.len()).sum::<usize>();
            members.iter().try_for_each(|member| charge(&member.node.value, at, inner_depth()?, allowance))?;
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
    let spent = || Broken::syntax(at, "its aliases expand to far more than the file's size");
    *allowance = allowance.checked_sub(bytes).ok_or_else(spent)?;
    Ok(())
}
