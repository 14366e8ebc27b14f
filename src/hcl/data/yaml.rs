//! YAML as a tree of scalars that are still text.

use std::collections::HashMap;
use std::rc::Rc;

use granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError, StrInput};

use super::Broken;

const STANDARD_TAGS: &str = "tag:yaml.org,2002:";

const NO_ANCHOR: usize = 0;

/// These end a line in YAML 1.1, and are ordinary text in YAML 1.2.
const DISPUTED_LINE_BREAKS: [char; 3] = ['\u{85}', '\u{2028}', '\u{2029}'];

/// An alias shares the node of its anchor.
pub struct Yaml {
    /// The byte offset in the text.
    pub at: usize,
    /// A standard tag is shortened, as in `!!str`.
    pub tag: Option<String>,
    pub kind: Kind,
    /// About how many bytes it takes with each alias written out. A few lines of them can fill any memory.
    pub weight: usize,
    height: usize,
}

pub enum Kind {
    Scalar(String, Style),
    Sequence(Vec<Rc<Yaml>>),
    Mapping(Vec<(Rc<Yaml>, Rc<Yaml>)>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Plain,
    Quoted,
    Block,
}

pub struct Stream {
    pub documents: Vec<Rc<Yaml>>,
    /// How much of their weight is due to aliases, and where the heaviest is.
    pub aliased: (usize, usize),
}

pub fn parse(text: &str, nesting: usize, most_nodes: usize) -> Result<Stream, Broken> {
    if let Some(at) = text.find(DISPUTED_LINE_BREAKS) {
        let problem = "only some readers take this invisible character for a line break; remove it, or write it as \
                       \\N, \\L or \\P in double quotes";
        return Err(Broken::syntax(at, problem));
    }
    // Terraform, gonsul and Spring all descend from libyaml, so its habits count over the specification.
    let options = granit_parser::options! {
        strict_indentation: false,
        block_scalar_eof_without_line_feed: true,
    };
    let mut builder = Builder {
        events: Parser::new_from_str_with_options(text, options),
        anchors: HashMap::new(),
        nodes_left: most_nodes,
        aliased: 0,
        heaviest: (0, 0),
    };
    let mut documents = Vec::new();
    while let Some(document) = builder.node(nesting)? {
        documents.push(document);
    }
    Ok(Stream { documents, aliased: (builder.aliased, builder.heaviest.1) })
}

impl Yaml {
    /// Its text, if it is a scalar with no quotes and no tag.
    pub fn as_plain(&self) -> Option<&str> {
        if let (Kind::Scalar(text, Style::Plain), None) = (&self.kind, &self.tag) { Some(text) } else { None }
    }

    pub fn is_merge_key(&self) -> bool {
        self.as_plain() == Some("<<") || self.tag.as_deref() == Some("!!merge")
    }
}

struct Builder<'a> {
    events: Parser<'a, StrInput<'a>>,
    /// By the parser's number for the anchor.
    anchors: HashMap<usize, Rc<Yaml>>,
    nodes_left: usize,
    aliased: usize,
    /// The weight and the offset of an alias.
    heaviest: (usize, usize),
}

impl Builder<'_> {
    /// `None` at the end of a collection, or of the text.
    fn node(&mut self, depth_left: usize) -> Result<Option<Rc<Yaml>>, Broken> {
        let (anchor, tag, mut kind, at) = loop {
            let Some((event, span)) = self.events.next().transpose().map_err(broken)? else { return Ok(None) };
            let at = offset(&span.start);
            match event {
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    break (anchor_id, tag, scalar(&value, style, span.is_empty()), at);
                }
                Event::SequenceStart { anchor_id, tag, .. } => break (anchor_id, tag, Kind::Sequence(Vec::new()), at),
                Event::MappingStart { anchor_id, tag, .. } => break (anchor_id, tag, Kind::Mapping(Vec::new()), at),
                Event::Alias { anchor_id, .. } => return self.alias(anchor_id, at, depth_left).map(Some),
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => return Ok(None),
                _ => {}
            }
        };
        self.nodes_left = self.nodes_left.checked_sub(1).ok_or(Broken::TooLarge)?;
        let mut weight = size_of::<Yaml>();
        let mut height = usize::from(!matches!(kind, Kind::Scalar(..)));
        let inner_depth = depth_left.checked_sub(height).ok_or(Broken::TooDeep { at })?;
        let mut next = || {
            let child = self.node(inner_depth)?;
            if let Some(child) = &child {
                weight = weight.saturating_add(child.weight);
                height = height.max(child.height + 1);
            }
            Ok(child)
        };
        match &mut kind {
            Kind::Scalar(text, _) => weight += text.len(),
            Kind::Sequence(items) => {
                while let Some(item) = next()? {
                    items.push(item);
                }
            }
            Kind::Mapping(pairs) => {
                while let Some(name) = next()? {
                    pairs.push((name, next()?.ok_or_else(|| Broken::syntax(at, "a name has no value"))?));
                }
            }
        }
        let tag = tag.map(|tag| [tag.handle(), tag.suffix()].concat());
        let tag = tag.map(|tag| tag.strip_prefix(STANDARD_TAGS).map(|name| format!("!!{name}")).unwrap_or(tag));
        let node = Rc::new(Yaml { at, tag, kind, weight, height });
        if anchor != NO_ANCHOR {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn alias(&mut self, anchor: usize, at: usize, depth_left: usize) -> Result<Rc<Yaml>, Broken> {
        self.nodes_left = self.nodes_left.checked_sub(1).ok_or(Broken::TooLarge)?;
        let unknown = || Broken::syntax(at, "this alias names an anchor that it is inside");
        let original = self.anchors.get(&anchor).ok_or_else(unknown)?;
        if original.height > depth_left {
            return Err(Broken::TooDeep { at });
        }
        self.aliased = self.aliased.saturating_add(original.weight);
        self.heaviest = self.heaviest.max((original.weight, at));
        Ok(original.clone())
    }
}

fn scalar(text: &str, style: ScalarStyle, is_omitted: bool) -> Kind {
    match style {
        ScalarStyle::Literal { .. } | ScalarStyle::Folded { .. } => Kind::Scalar(text.to_owned(), Style::Block),
        ScalarStyle::SingleQuoted { .. } | ScalarStyle::DoubleQuoted { .. } => {
            Kind::Scalar(text.to_owned(), Style::Quoted)
        }
        // The parser spells a value that was left out as `~`.
        _ if is_omitted => Kind::Scalar(String::new(), Style::Plain),
        _ => Kind::Scalar(text.to_owned(), Style::Plain),
    }
}

fn broken(error: ScanError) -> Broken {
    let at = offset(error.marker());
    match error.kind() {
        ErrorKind::RecursionLimitExceeded => Broken::TooDeep { at },
        // The parser's own words would quote the character.
        ErrorKind::UnexpectedCharacter { .. } => {
            Broken::syntax(at, "this character cannot stand here; put the value in quotes, or remove the character")
        }
        _ => Broken::syntax(at, error.info()),
    }
}

fn offset(marker: &Marker) -> usize {
    marker.byte_offset().unwrap_or(marker.index())
}
