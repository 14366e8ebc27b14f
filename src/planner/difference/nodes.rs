//! Two trees of JSON or YAML, walked side by side. The items of a list are aligned, so one more item is one change.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::time::Duration;

use super::align::align;

/// Past this many pairs, items that differ are paired in their order, and not by their likeness.
const MOST_PAIRS_WEIGHED: usize = 4096;

#[derive(PartialEq)]
pub(super) enum Node {
    Leaf(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
    /// Those of a YAML stream.
    Documents(Vec<Node>),
}

pub struct Field {
    /// Such as `servers[2].port`. An index is that of the new value, or of the old one for a field that goes.
    pub path: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

/// A node, and its path.
type Placed<'a> = (String, &'a Node);

/// Those of the new value come first, in its order.
pub(super) fn changed_fields(old: &Node, new: &Node, patience: Duration) -> Vec<Field> {
    let mut fields = Vec::new();
    compare(Some((String::new(), old)), Some((String::new(), new)), patience, &mut fields);
    fields.sort_by_key(|field| field.after.is_none());
    fields
}

fn compare(old: Option<Placed<'_>>, new: Option<Placed<'_>>, patience: Duration, fields: &mut Vec<Field>) {
    let [before, after] = [&old, &new].map(|side| side.as_ref().and_then(|(_, node)| node.as_leaf()));
    let pairs = match (&old, &new) {
        (Some((_, a)), Some((_, b))) if a == b => return,
        (Some((_, Node::Map(a))), Some((_, Node::Map(b)))) => pair_members(a, b),
        (Some((_, Node::List(a))), Some((_, Node::List(b))))
        | (Some((_, Node::Documents(a))), Some((_, Node::Documents(b)))) => pair_items(a, b, patience),
        _ => {
            let [old_count, new_count] = [&old, &new].map(|side| side.as_ref().map_or(0, |(_, node)| node.len()));
            (0..new_count).map(|at| [None, Some(at)]).chain((0..old_count).map(|at| [Some(at), None])).collect()
        }
    };
    // A list that gains its first item, or loses its last, is still a list.
    let is_same_kind = old.as_ref().zip(new.as_ref()).is_some_and(|(a, b)| a.1.is_same_collection(b.1));
    if before != after && !is_same_kind {
        let path = if after.is_some() { &new } else { &old }.as_ref().map_or("", |(path, _)| path);
        let path = match path {
            "" => ".",
            _ => path.strip_suffix(": ").unwrap_or(path),
        };
        fields.push(Field {
            path: path.to_owned(),
            before: before.map(str::to_owned),
            after: after.map(str::to_owned),
        });
    }
    for [a, b] in pairs {
        let [a, b] =
            [(&old, a), (&new, b)].map(|(side, at)| side.as_ref().and_then(|(path, node)| node.child(path, at?)));
        compare(a, b, patience, fields);
    }
}

fn pair_members(old: &[(String, Node)], new: &[(String, Node)]) -> Vec<[Option<usize>; 2]> {
    let mut unpaired: HashMap<&String, usize> = old.iter().enumerate().map(|(at, (name, _))| (name, at)).collect();
    let mut pairs = Vec::from_iter(new.iter().enumerate().map(|(at, (name, _))| [unpaired.remove(name), Some(at)]));
    pairs.extend((0..old.len()).filter(|at| unpaired.contains_key(&old[*at].0)).map(|at| [Some(at), None]));
    pairs
}

fn pair_items(old: &[Node], new: &[Node], patience: Duration) -> Vec<[Option<usize>; 2]> {
    let [old_digests, new_digests] = [old, new].map(|items| Vec::from_iter(items.iter().map(Node::digest)));
    let mut pairs = Vec::new();
    for stretch in align(&old_digests, &new_digests, 0, patience / 8) {
        let [a, b] = stretch.sides;
        if !stretch.differs || a.len() * b.len() > MOST_PAIRS_WEIGHED {
            pairs.extend((0..a.len().max(b.len())).map(|step| [a.clone().nth(step), b.clone().nth(step)]));
        } else {
            pairs.extend(pair_by_likeness([old, new], [a, b]));
        }
    }
    pairs
}

/// Gives each item of the shorter stretch the most alike of the longer one, and keeps their order.
fn pair_by_likeness(items: [&[Node]; 2], ranges: [Range<usize>; 2]) -> Vec<[Option<usize>; 2]> {
    let short = usize::from(ranges[1].len() < ranges[0].len());
    let long = 1 - short;
    let parts = [0, 1].map(|side| Vec::from_iter(items[side][ranges[side].clone()].iter().map(Node::parts)));
    let pair = |in_short: Option<usize>, in_long: usize| {
        let mut pair = [None; 2];
        pair[short] = in_short.map(|at| ranges[short].start + at);
        pair[long] = Some(ranges[long].start + in_long);
        pair
    };
    let mut pairs = Vec::new();
    let mut next = 0;
    for (at, own) in parts[short].iter().enumerate() {
        let last = parts[long].len() - (parts[short].len() - at);
        let best =
            (next..=last).rev().max_by_key(|other| own.intersection(&parts[long][*other]).count()).unwrap_or(next);
        pairs.extend((next..best).map(|passed| pair(None, passed)));
        pairs.push(pair(Some(at), best));
        next = best + 1;
    }
    pairs.extend((next..parts[long].len()).map(|left| pair(None, left)));
    pairs
}

impl Node {
    /// The bytes of all its paths. `None` if a map has a name twice, since which of them counts is up to the reader.
    pub fn paths_length(&self, own_length: usize) -> Option<usize> {
        if let Self::Map(members) = self
            && members.iter().map(|(name, _)| name).collect::<HashSet<_>>().len() < members.len()
        {
            return None;
        }
        let mut children = (0..self.len()).filter_map(|at| self.child("", at));
        children.try_fold(own_length, |sum, (step, child)| Some(sum + child.paths_length(own_length + step.len() + 1)?))
    }

    fn as_leaf(&self) -> Option<&str> {
        match self {
            Self::Leaf(value) => Some(value),
            Self::List(items) if items.is_empty() => Some("[]"),
            Self::Map(members) if members.is_empty() => Some("{}"),
            _ => None,
        }
    }

    fn is_same_collection(&self, other: &Self) -> bool {
        !matches!(self, Self::Leaf(_)) && std::mem::discriminant(self) == std::mem::discriminant(other)
    }

    fn len(&self) -> usize {
        match self {
            Self::Leaf(_) => 0,
            Self::List(items) | Self::Documents(items) => items.len(),
            Self::Map(members) => members.len(),
        }
    }

    fn child(&self, path: &str, at: usize) -> Option<Placed<'_>> {
        Some(match self {
            Self::Leaf(_) => return None,
            Self::List(items) => (format!("{path}[{at}]"), items.get(at)?),
            Self::Documents(documents) => (format!("document {}: ", at + 1), documents.get(at)?),
            Self::Map(members) => {
                let (name, member) = members.get(at)?;
                let dot = if path.is_empty() || path.ends_with(": ") { "" } else { "." };
                (format!("{path}{dot}{name}"), member)
            }
        })
    }

    /// The order of a map's members does not count. It only guides the aligning, so a collision hides nothing.
    fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        match self {
            Self::Leaf(value) => value.hash(&mut hasher),
            Self::List(items) | Self::Documents(items) => items.iter().for_each(|item| item.digest().hash(&mut hasher)),
            Self::Map(_) => self.parts().into_iter().fold(0, u64::wrapping_add).hash(&mut hasher),
        }
        hasher.finish()
    }

    /// A digest of each member or item.
    fn parts(&self) -> HashSet<u64> {
        let of_member = |(name, member): &(String, Node)| {
            let mut hasher = DefaultHasher::new();
            (name, member.digest()).hash(&mut hasher);
            hasher.finish()
        };
        match self {
            Self::Leaf(_) => HashSet::new(),
            Self::List(items) | Self::Documents(items) => items.iter().map(Self::digest).collect(),
            Self::Map(members) => members.iter().map(of_member).collect(),
        }
    }
}
