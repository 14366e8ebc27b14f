//! The functions that read Consul's keys.

use std::rc::Rc;
use std::sync::LazyLock;

use regex::Regex;

use super::functions::Problem;
use super::outcome::{Missing, Outcome};
use super::value::{Piece, Symbol, Value};
use crate::model::{Key, Scope, Target};
use crate::readers::keys::{Found, Keys, Moment};
use crate::readers::pattern::Pattern;

pub const FUNCTIONS: [&str; 7] = ["key", "keyExists", "keyOrDefault", "ls", "safeLs", "tree", "safeTree"];

const WORK_OF_A_LISTED_KEY: usize = 16;
const BYTES_SCANNED_IN_A_BYTE_OF_WORK: usize = 16;

/// `path?ns=name&partition=name@datacenter`.
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^/?([^@?]+)(?:\?([A-Za-z0-9_=&-]+))?(?:@([A-Za-z0-9_.-]+))?$").expect("the expression is valid")
});

pub struct Lookups<'a> {
    home: Scope,
    /// `None` makes every key unknown.
    keys: Option<(&'a Keys<'a>, Moment)>,
    template_text: &'a str,
    has_read_value: bool,
    has_read_private_value: bool,
    /// Work that no result shows, and that the renderer has yet to pay for.
    pub unpaid_work: usize,
}

pub enum Answer {
    Value(Value),
    /// The template waits for this key. It goes on with the value.
    Waits(Missing, Value),
}

impl<'a> Lookups<'a> {
    pub fn new(home: Scope, keys: &'a Keys<'a>, moment: Moment, template_text: &'a str) -> Self {
        Self {
            home,
            keys: Some((keys, moment)),
            template_text,
            has_read_value: false,
            has_read_private_value: false,
            unpaid_work: 0,
        }
    }

    pub fn blind() -> Self {
        Self {
            home: Scope::of_datacenter("home"),
            keys: None,
            template_text: "",
            has_read_value: false,
            has_read_private_value: false,
            unpaid_work: 0,
        }
    }

    /// Calls one of [`FUNCTIONS`], and notes in `outcome` what it reads.
    pub fn call(&mut self, function: &str, arguments: &[Value], outcome: &mut Outcome) -> Result<Answer, Problem> {
        let (address, default) = match (function, arguments) {
            ("keyOrDefault", [address, default]) => (address, default.clone()),
            ("keyExists", [address]) => (address, Value::Bool(false)),
            ("key", [address]) => (address, Value::text("")),
            ("ls" | "safeLs" | "tree" | "safeTree", [address]) => (address, Value::list([])),
            _ => return Err(Problem::Fails("is given the wrong number of arguments")),
        };
        let lists = !function.starts_with("key");
        let address = match address {
            Value::Text(address) if address.is_empty() => return Ok(Answer::Value(default)),
            Value::Text(address) => address,
            known if known.is_known() => return Err(Problem::Fails("is given a path that is not a text")),
            partial => {
                outcome.guesses.insert(guess(&partial.printed(), lists));
                return Err(Problem::CannotTell);
            }
        };
        let key = self.locate(address).ok_or(Problem::Fails("is given a path that it cannot take"))?;
        let unknown = Answer::Value(Value::unknown((function, arguments)));
        if lists {
            let prefix = key.scope.prefix(key.path.clone());
            outcome.targets.insert(Target::Prefix(prefix.clone()));
            let Some(found) = self.keys.and_then(|(keys, moment)| keys.under(&prefix, moment)) else {
                if let Some((keys, Moment::After)) = self.keys
                    && keys.changes().at(&Target::Prefix(prefix)).next().is_some()
                {
                    let doubt = "lists a folder that changes, and that kvplan could not read";
                    outcome.doubts.insert(Symbol::of(("unread", arguments)), doubt.to_owned());
                }
                return Ok(unknown);
            };
            // `ls` goes through the keys of the folders below, and gives none of them.
            self.unpaid_work += found.len() * WORK_OF_A_LISTED_KEY;
            let mut pairs = Vec::new();
            for (member, found) in found {
                let name = member.path[key.path.len()..].trim_start_matches('/');
                let is_nested = name.contains('/') && matches!(function, "ls" | "safeLs");
                if !name.is_empty() && !name.ends_with('/') && !is_nested {
                    let value = self.value(member, found, outcome);
                    let fields = [("Key", Value::text(name)), ("Path", Value::text(&*member.path)), ("Value", value)];
                    pairs.push(Value::Pair(Rc::new(fields.map(|(name, value)| (name.to_owned(), value)).into())));
                }
            }
            let waits = pairs.is_empty() && function.starts_with("safe");
            return Ok(if waits { self.waits(key, default) } else { Answer::Value(Value::list(pairs)) });
        }
        outcome.targets.insert(Target::Key(key.clone()));
        Ok(match (function, self.keys.map_or(Found::Hidden, |(keys, moment)| keys.get(&key, moment))) {
            (_, Found::Hidden) => unknown,
            ("key", Found::Absent) => self.waits(key, default),
            (_, Found::Absent) | ("keyOrDefault", Found::Value([])) => Answer::Value(default),
            ("keyExists", _) => Answer::Value(Value::Bool(true)),
            (_, found) => Answer::Value(self.value(&key, found, outcome)),
        })
    }

    fn locate(&self, address: &str) -> Option<Key> {
        let parts = ADDRESS.captures(address)?;
        let mut partition = self.home.partition().unwrap_or_default();
        let mut namespace = self.home.namespace().unwrap_or_default();
        for parameter in parts.get(2).into_iter().flat_map(|query| query.as_str().split('&')) {
            match parameter.split_once('=')? {
                ("ns", name) => namespace = name,
                ("partition", name) => partition = name,
                _ => return None,
            }
        }
        let datacenter = parts.get(3).map_or(self.home.datacenter(), |name| name.as_str());
        Some(Scope::new(datacenter, partition, namespace).key(parts[1].strip_prefix('/').unwrap_or(&parts[1])))
    }

    fn value(&mut self, key: &Key, found: Found<'_>, outcome: &mut Outcome) -> Value {
        let Found::Value(bytes) = found else { return Value::unknown(key) };
        self.has_read_value = true;
        self.has_read_private_value |= self.keys.is_some_and(|(keys, _)| keys.is_private(key));
        std::str::from_utf8(bytes).map(Value::text).unwrap_or_else(|_| {
            outcome.doubts.insert(Symbol::of(bytes), "reads a value that is not text".to_owned());
            Value::unknown(bytes)
        })
    }

    fn waits(&mut self, key: Key, meanwhile: Value) -> Answer {
        self.unpaid_work += self.template_text.len() / BYTES_SCANNED_IN_A_BYTE_OF_WORK;
        let is_changed = self.keys.is_some_and(|(keys, _)| keys.changes().has(&key));
        let is_computed =
            self.has_read_value && !is_changed && !self.template_text.contains(&format!("{:?}", key.path));
        let is_private = is_computed && self.has_read_private_value;
        Answer::Waits(Missing { key: (!is_private).then_some(key), is_computed }, meanwhile)
    }
}

/// The paths that an address with unknown parts may name.
fn guess(address: &[Piece], is_prefix: bool) -> Pattern {
    let known = |piece: Option<&Piece>| if let Some(Piece::Known(text)) = piece { text.clone() } else { String::new() };
    let start = known(address.first());
    let start = start.strip_prefix('/').unwrap_or(&start);
    if let Some((path, _)) = start.split_once(['@', '?']) {
        return if is_prefix { Pattern::under(path) } else { Pattern::Exact(path.to_owned()) };
    }
    let names_scope = address.iter().any(|piece| matches!(piece, Piece::Known(text) if text.contains(['@', '?'])));
    let end = if is_prefix || names_scope { String::new() } else { known(address.last()) };
    // If all before it is empty, the slash is a leading one, which is dropped.
    let end = if start.is_empty() { end.trim_start_matches('/') } else { &end };
    Pattern::Between { start: start.to_owned(), end: end.to_owned() }
}
