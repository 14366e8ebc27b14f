//! The keys as the tree that Traefik makes of them, in which names have no letter case.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

const SECTIONS: [&str; 4] = ["http", "tcp", "udp", "tls"];
/// Deeper than any field but a plugin's, which is not checked.
const MOST_SEGMENTS: usize = 16;

pub struct Entry<'a> {
    /// Below the root.
    pub path: &'a str,
    /// `None` if it is withheld.
    pub value: Option<Cow<'a, str>>,
    pub is_private: bool,
}

#[derive(Default, Hash)]
pub struct Node {
    /// As the first of its keys spells it.
    pub name: String,
    pub path: String,
    /// A list's members are joined by commas.
    pub value: String,
    pub is_withheld: bool,
    pub is_private: bool,
    /// By name in lower case.
    pub children: BTreeMap<String, Node>,
}

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    RefusesAll,
    BreaksRoute,
    Doubt,
}

#[derive(Debug)]
pub struct Problem {
    pub kind: Kind,
    pub path: String,
    /// Goes on from the path.
    pub what: String,
    /// What it suggests may change while the problem stays.
    pub suggestion: Option<String>,
    pub quotes_value: bool,
    /// Of what it is about, where `what` does not say. It is never shown.
    pub fingerprint: Option<u64>,
}

pub fn build<'a>(entries: impl Iterator<Item = Entry<'a>>) -> Node {
    let is_number = |segment: &str| !segment.is_empty() && segment.bytes().all(|byte| byte.is_ascii_digit());
    let mut root = Node::default();
    let mut last_list = None;
    for entry in entries {
        // Traefik passes over every other key.
        if !SECTIONS.iter().any(|section| entry.path.to_lowercase().starts_with(section)) {
            continue;
        }
        let list = entry.path.rsplit_once('/').filter(|(_, last)| is_number(last)).map(|(list, _)| list);
        let mut node = &mut root;
        for name in list.unwrap_or(entry.path).split('/').filter(|name| !name.is_empty()).take(MOST_SEGMENTS) {
            let parent = node.path.clone();
            node = node.children.entry(name.to_lowercase()).or_insert_with(|| Node {
                name: if is_number(name) { format!("[{name}]") } else { name.to_owned() },
                path: if parent.is_empty() { name.to_owned() } else { format!("{parent}/{name}") },
                ..Node::default()
            });
        }
        let value = entry.value.as_deref().unwrap_or_default();
        let continues_list = list.is_some() && list == last_list;
        node.value = if continues_list { format!("{},{value}", node.value) } else { value.to_owned() };
        node.is_withheld |= entry.value.is_none();
        node.is_private |= entry.is_private;
        last_list = list;
    }
    root
}

pub fn fingerprint(of: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    of.hash(&mut hasher);
    hasher.finish()
}

impl Node {
    /// `name` is in lower case.
    pub fn get(&self, name: &str) -> Option<&Node> {
        self.children.get(name)
    }

    /// `path` is in lower case, and `*` in it is any member.
    pub fn select(&self, path: &str) -> Vec<&Node> {
        path.split('/').fold(vec![self], |nodes, name| match name {
            "*" => nodes.into_iter().flat_map(|node| node.children.values()).collect(),
            _ => nodes.into_iter().filter_map(|node| node.get(name)).collect(),
        })
    }

    /// Of its value, and of all beneath it.
    pub fn fingerprint(&self) -> u64 {
        fingerprint(self)
    }

    pub fn members(&self) -> impl Iterator<Item = &str> {
        let members = (!self.value.is_empty()).then(|| self.value.split(',').map(str::trim));
        members.into_iter().flatten()
    }

    pub fn problem(&self, kind: Kind, what: impl Into<String>) -> Problem {
        Problem {
            kind,
            path: self.path.clone(),
            what: what.into(),
            suggestion: None,
            quotes_value: false,
            fingerprint: None,
        }
    }
}

impl Problem {
    pub fn suggesting(self, name: Option<&str>) -> Self {
        Self { suggestion: name.map(str::to_owned), ..self }
    }

    /// What stays the same for as long as the problem does.
    pub fn identity(&self) -> (&str, &str, Option<u64>) {
        (&self.path, &self.what, self.fingerprint)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.path, self.what)?;
        if let Some(name) = &self.suggestion {
            write!(f, " (did you mean {name:?}?)")?;
        }
        f.write_str(match self.kind {
            Kind::RefusesAll => ", so Traefik will refuse all of its keys, and have no routes after its next start",
            Kind::BreaksRoute => ", so Traefik will not serve that route",
            Kind::Doubt => "",
        })
    }
}
