//! A template's values, some of which kvplan cannot know.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

/// Stands for an unknown value by how it was computed. So the same computation, before and after a change, gives the
/// same symbol, and a symbol differs only if a changed key went into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol(u64);

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Rc<str>),
    List(Rc<Vec<Value>>),
    Map(Rc<BTreeMap<String, Value>>),
    /// An entry of `ls` or `tree`, by its fields.
    Pair(Rc<BTreeMap<String, Value>>),
    /// A text with unknown parts.
    Partial(Rc<Vec<Piece>>),
    Unknown(Symbol),
    /// Unknown, but never empty, as a secret is: the template waits until there is one.
    Present(Symbol),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Piece {
    Known(String),
    Unknown(Symbol),
}

impl Symbol {
    pub fn of(origin: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        origin.hash(&mut hasher);
        Self(hasher.finish())
    }
}

impl Value {
    pub fn text(text: impl Into<Rc<str>>) -> Self {
        Self::Text(text.into())
    }

    pub fn list(items: impl IntoIterator<Item = Value>) -> Self {
        Self::List(Rc::new(items.into_iter().collect()))
    }

    pub fn map(entries: impl IntoIterator<Item = (String, Value)>) -> Self {
        Self::Map(Rc::new(entries.into_iter().collect()))
    }

    pub fn unknown(origin: impl Hash) -> Self {
        Self::Unknown(Symbol::of(origin))
    }

    pub fn joined(parts: impl IntoIterator<Item = Piece>) -> Self {
        let mut pieces = Vec::new();
        parts.into_iter().for_each(|piece| append(&mut pieces, piece));
        match &pieces[..] {
            [] => Self::text(""),
            [Piece::Known(text)] => Self::text(&**text),
            _ => Self::Partial(Rc::new(pieces)),
        }
    }

    /// A list or a map is known even if some of its members are not.
    pub fn is_known(&self) -> bool {
        !matches!(self, Self::Partial(_) | Self::Unknown(_) | Self::Present(_))
    }

    /// Whether `if` takes it. `None` if that is unknown.
    pub fn truth(&self) -> Option<bool> {
        Some(match self {
            Self::Nil => false,
            Self::Bool(truth) => *truth,
            Self::Int(number) => *number != 0,
            Self::Float(number) => *number != 0.0,
            Self::Text(text) => !text.is_empty(),
            Self::List(items) => !items.is_empty(),
            Self::Map(entries) => !entries.is_empty(),
            Self::Pair(_) | Self::Present(_) => true,
            Self::Partial(pieces) if pieces.iter().any(|piece| matches!(piece, Piece::Known(_))) => true,
            Self::Partial(_) | Self::Unknown(_) => return None,
        })
    }

    /// As Go's `%v` prints it.
    pub fn printed(&self) -> Vec<Piece> {
        let known = |text: &str| vec![Piece::Known(text.to_owned())];
        let bracketed = |start: &str, members: Vec<Vec<Piece>>| {
            [known(start), members.join(&Piece::Known(" ".to_owned())), known("]")].concat()
        };
        match self {
            Self::Nil => known("<no value>"),
            Self::Bool(truth) => known(&truth.to_string()),
            Self::Int(number) => known(&number.to_string()),
            Self::Float(number) if *number == 0.0 || (1e-4..1e21).contains(&number.abs()) => known(&number.to_string()),
            Self::Text(text) => known(text),
            Self::List(items) => bracketed("[", items.iter().map(Self::printed).collect()),
            Self::Map(entries) => {
                let entry = |(name, value): (&String, &Value)| [known(&format!("{name}:")), value.printed()].concat();
                bracketed("map[", entries.iter().map(entry).collect())
            }
            Self::Pair(fields) => bracketed("[", fields.values().map(Self::printed).collect()),
            Self::Partial(pieces) => pieces.to_vec(),
            Self::Float(_) | Self::Unknown(_) | Self::Present(_) => vec![Piece::Unknown(Symbol::of(self))],
        }
    }

    /// About how many bytes it takes, and so how much work it is to go through.
    pub fn weight(&self) -> usize {
        const OVERHEAD: usize = 16;
        OVERHEAD
            + match self {
                Self::Text(text) => text.len(),
                Self::List(items) => items.iter().map(Self::weight).sum(),
                Self::Map(entries) | Self::Pair(entries) => {
                    entries.iter().map(|(name, value)| name.len() + value.weight()).sum()
                }
                Self::Partial(pieces) => {
                    pieces.iter().map(|piece| if let Piece::Known(text) = piece { text.len() } else { OVERHEAD }).sum()
                }
                _ => 0,
            }
    }
}

impl Hash for Value {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        std::mem::discriminant(self).hash(hasher);
        match self {
            Self::Nil => {}
            Self::Bool(truth) => truth.hash(hasher),
            Self::Int(number) => number.hash(hasher),
            Self::Float(number) => number.to_bits().hash(hasher),
            Self::Text(text) => text.hash(hasher),
            Self::List(items) => items.hash(hasher),
            Self::Map(entries) | Self::Pair(entries) => entries.hash(hasher),
            Self::Partial(pieces) => pieces.hash(hasher),
            Self::Unknown(symbol) | Self::Present(symbol) => symbol.hash(hasher),
        }
    }
}

/// Joins known neighbours, so that equal texts have equal pieces.
pub fn append(pieces: &mut Vec<Piece>, piece: Piece) {
    match (pieces.last_mut(), piece) {
        (_, Piece::Known(text)) if text.is_empty() => {}
        (Some(Piece::Known(last)), Piece::Known(text)) => last.push_str(&text),
        (_, piece) => pieces.push(piece),
    }
}
