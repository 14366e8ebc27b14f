//! What a configuration asks for, whatever its format.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Address, Content, Diagnostic, Key, Place, Prefix, Scope, Target};

#[derive(Clone, Debug, Default)]
pub struct Declaration {
    pub resources: Vec<Resource>,
    pub outputs: Outputs,
    /// What was read from Consul to arrive at this. A change to any of it makes the plan stale.
    pub reads: BTreeSet<Target>,
    /// What reads were told a key would hold after the apply. The planner warns where the diff disagrees.
    pub predictions: BTreeMap<Key, Option<Content>>,
    /// Resources of the state whose keys are to be left in Consul, by a `removed` block.
    pub released: BTreeSet<Address>,
    /// Resources of the state that `prevent_destroy` protects, with the place that says so.
    pub protected: BTreeMap<Address, Option<Place>>,
    pub withheld: Withheld,
    /// It has called a function such as `timestamp()` or `uuid()`.
    pub depends_on_time_or_chance: bool,
    pub warnings: Vec<Diagnostic>,
}

/// The parts of a preview's configuration where a secret decides which keys there are.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Withheld {
    /// As the state has them.
    pub resources: BTreeSet<Address>,
    /// The paths of a tree's files, without their endings. A folder ends with a slash.
    pub stems: Vec<String>,
}

/// A group of keys, which may own all else under a prefix.
#[derive(Clone, Debug)]
pub struct Resource {
    pub address: Address,
    /// Its address in the state, if a `moved` block gave it a new one.
    pub moved_from: Option<Address>,
    pub scope: Scope,
    pub prefix: Option<Arc<str>>,
    pub keys: Vec<DeclaredKey>,
    pub comment: String,
    /// The depth in the dependency graph. Lower stages are written first.
    pub stage: u32,
    /// Set if the configuration has already used it. Else the planner works it out.
    pub version: Option<u64>,
    /// An `import` block lets it claim a prefix that is in use.
    pub imported: bool,
    /// `ignore_changes` covers the whole prefix, so once it exists its strays stay.
    pub keeps_strays: bool,
    pub place: Option<Place>,
}

#[derive(Clone, Debug)]
pub struct DeclaredKey {
    /// The full path, with the resource's prefix.
    pub path: Arc<str>,
    pub content: Content,
    /// Whether to delete the key when it is no longer declared.
    pub delete: bool,
    pub sensitive: bool,
    /// Once the key is in the state, its live content is left alone.
    pub ignore_changes: bool,
    /// The file and the line that give it, where those say more than its resource's place.
    pub origin: Option<(Arc<str>, u32)>,
    /// The layer of a tree that gave the value.
    pub layer: Option<Arc<str>>,
}

pub type Outputs = BTreeMap<String, Output>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// JSON text, so that numbers keep every digit.
    pub json: String,
    pub sensitive: bool,
}

/// Stands for the key to SOPS files among the variables that a configuration takes. No variable can have this name.
pub const SOPS_KEY: &str = "(sops_age_key)";

pub type Variables = BTreeMap<String, Variable>;

#[derive(Clone, PartialEq, Eq)]
pub struct Variable {
    /// JSON text, so that numbers keep every digit. It is empty if only a plan can learn the value.
    pub json: String,
    pub sensitive: bool,
}

impl Withheld {
    pub fn covers(&self, path: &str) -> bool {
        self.stems.iter().any(|stem| {
            let is_folder = stem.is_empty() || stem.ends_with('/');
            path.strip_prefix(stem).is_some_and(|rest| is_folder || rest.is_empty() || rest.starts_with(['/', '.']))
        })
    }
}

impl Resource {
    pub fn new(address: Address, scope: Scope) -> Self {
        Self {
            address,
            moved_from: None,
            scope,
            prefix: None,
            keys: Vec::new(),
            comment: String::new(),
            stage: 0,
            version: None,
            imported: false,
            keeps_strays: false,
            place: None,
        }
    }

    pub fn address_in_state(&self) -> &Address {
        self.moved_from.as_ref().unwrap_or(&self.address)
    }

    pub fn owned_prefix(&self) -> Option<Prefix> {
        self.prefix.clone().map(|path| self.scope.prefix(path))
    }

    pub fn key(&self, declared: &DeclaredKey) -> Key {
        self.scope.key(declared.path.clone())
    }

    pub fn place_of(&self, declared: &DeclaredKey) -> Option<Place> {
        let own = |(file, line)| Place { file, line, column: 1, width: 1, source_line: None };
        declared.origin.clone().map(own).or_else(|| self.place.clone())
    }

    /// What must be read from Consul to plan this resource.
    pub fn targets(&self) -> impl Iterator<Item = Target> {
        let is_loose = |key: &&DeclaredKey| !self.prefix.as_deref().is_some_and(|prefix| key.path.starts_with(prefix));
        let loose = self.keys.iter().filter(is_loose).map(|declared| Target::Key(self.key(declared)));
        self.owned_prefix().map(Target::Prefix).into_iter().chain(loose)
    }

    /// A hash of which keys it declares. The state keeps it, because a key that two resources declare has one owner.
    /// It is stored, so it is spelled out here (FNV-1a) and must never change.
    pub fn fingerprint(&self) -> u64 {
        let mut paths: Vec<&str> = self.keys.iter().map(|key| &*key.path).collect();
        paths.sort_unstable();
        paths.dedup();
        let scope =
            [self.scope.datacenter(), self.scope.partition().unwrap_or(""), self.scope.namespace().unwrap_or("")];
        let add_byte = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
        let add_text = |hash: u64, text: &str| add_byte(text.bytes().fold(hash, add_byte), 0xff);
        scope.into_iter().chain(paths).fold(0xcbf2_9ce4_8422_2325, add_text)
    }
}

impl DeclaredKey {
    pub fn new(path: impl Into<Arc<str>>, content: Content) -> Self {
        Self {
            path: path.into(),
            content,
            delete: true,
            sensitive: false,
            ignore_changes: false,
            origin: None,
            layer: None,
        }
    }
}
