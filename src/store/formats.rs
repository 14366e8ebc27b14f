//! The stored form of the large values: a version byte, then postcard.
//!
//! postcard stores no field names, so a released struct here never changes. A new layout gets new structs and the next
//! version, and the old ones stay for reading.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Error, Result};
use crate::domain::plan::hand_over::Inheritance;
use crate::domain::promotion::evidence::Evidence;
use crate::domain::{Journal, OverrideRequest, Reverted, Variables};
use crate::model::{
    Address, Change, Claims, Content, Document, Globs, Key, KeyLines, Output, OutputChange, Override, Prefix, Read,
    Scope, Script, State, StateKey, StateResource, Target,
};
use crate::readers::Impact;

const VERSION: u8 = 1;
/// A script of layout 1, followed by the layer of each change. It is used only if a change has a layer.
const SCRIPT_WITH_LAYERS: u8 = 2;
/// A script of layout 2, followed by its stages. It is used only if there are any.
const SCRIPT_WITH_STAGES: u8 = 3;
/// A state of layout 1, followed by its overrides. It is used only if there are any.
const STATE_WITH_OVERRIDES: u8 = 2;

pub trait Stored: Sized + Send + Sync + 'static {
    /// Whether the next value of its kind is likely to be mostly the same.
    const HAS_VERSIONS: bool = false;

    /// It writes the same bytes each time.
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()>;
    fn decode(bytes: &[u8]) -> Result<Self>;

    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write_to(&mut bytes).expect("a Vec takes every byte");
        bytes
    }
}

#[derive(Serialize, Deserialize)]
struct PathV1<'a> {
    /// Datacenter, partition and namespace; left out where they repeat the entry before.
    scope: Option<[&'a str; 3]>,
    path: &'a str,
}

#[derive(Serialize, Deserialize)]
struct ContentV1<'a>(#[serde(serialize_with = "as_bytes")] &'a [u8], u64);

#[derive(Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct TargetV1<'a> {
    is_prefix: bool,
    path: PathV1<'a>,
}

#[derive(Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 'a, Keys: Deserialize<'de>"))]
struct StateV1<'a, Keys = Vec<StateKeyV1<'a>>> {
    ignore: Vec<&'a str>,
    /// Name, JSON, sensitive.
    outputs: Vec<(&'a str, &'a str, bool)>,
    resources: Vec<ResourceV1<'a>>,
    keys: Keys,
}

/// Is written as a `Vec<StateKeyV1>` is, but takes no memory for one. The writer is as the resources have left it.
struct KeysOf<'a>(&'a State, Writer<'a>);

impl Serialize for KeysOf<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let Self(state, mut writer) = *self;
        serializer.collect_seq(state.keys.iter().map(|(key, held)| writer.held(key, held)))
    }
}

#[derive(Serialize, Deserialize)]
struct ResourceV1<'a> {
    address: &'a str,
    prefixes: Vec<PathV1<'a>>,
    keeps_strays: bool,
    version: u64,
    fingerprint: u64,
    comment: &'a str,
    stage: u32,
}

#[derive(Serialize, Deserialize)]
struct StateKeyV1<'a> {
    key: PathV1<'a>,
    owner: &'a str,
    content: ContentV1<'a>,
    delete: bool,
    sensitive: bool,
    ignore_changes: bool,
}

/// The key, what is declared for it, and the id of the plan.
type OverrideV2<'a> = (PathV1<'a>, Option<StateKeyV1<'a>>, u128);

#[derive(Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct ScriptV1<'a> {
    changes: Vec<ChangeV1<'a>>,
    reads: Vec<(TargetV1<'a>, Vec<(&'a str, ContentV1<'a>)>)>,
    recheck: Vec<TargetV1<'a>>,
}

#[derive(Serialize, Deserialize)]
struct ChangeV1<'a> {
    key: PathV1<'a>,
    action: &'a str,
    resource: Option<&'a str>,
    moved_from: Option<&'a str>,
    before: Option<ContentV1<'a>>,
    after: Option<ContentV1<'a>>,
    drift: bool,
    sensitive: bool,
    turn: Option<u32>,
}

#[derive(Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct ClaimsV1<'a> {
    ignore: Vec<&'a str>,
    prefixes: Vec<PathV1<'a>>,
    keys: Vec<PathV1<'a>>,
    sensitive: Vec<PathV1<'a>>,
}

#[derive(Serialize, Deserialize)]
struct DocumentV1<'a> {
    format: &'a str,
    fields: &'a str,
    files: Vec<(&'a str, ContentV1<'a>)>,
}

/// Name, before, after, sensitive.
type OutputChangeV1<'a> = (&'a str, Option<&'a str>, Option<&'a str>, bool);

impl Stored for State {
    const HAS_VERSIONS: bool = true;

    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut writer = Writer::default();
        let resources = self.resources.iter().map(|(address, resource)| ResourceV1 {
            address: address.as_str(),
            prefixes: resource.prefixes.iter().map(|prefix| writer.prefix(prefix)).collect(),
            keeps_strays: resource.keeps_strays,
            version: resource.version,
            fingerprint: resource.fingerprint,
            comment: &resource.comment,
            stage: resource.stage,
        });
        let resources = resources.collect();
        let keys = KeysOf(self, writer);
        let outputs = self.outputs.iter().map(|(name, output)| (&**name, &*output.json, output.sensitive));
        let stored = StateV1 { ignore: patterns(&self.ignore), outputs: outputs.collect(), resources, keys };
        if self.overrides.is_empty() {
            return write(&stored, out);
        }
        writer.last_scope = self.keys.keys().next_back().map(|key| &key.scope).or(writer.last_scope);
        let overrides = self.overrides.iter().map(|(key, Override { declared, plan })| {
            (writer.key(key), declared.as_ref().map(|declared| writer.held(key, declared)), plan.as_u128())
        });
        write_as(STATE_WITH_OVERRIDES, &(stored, overrides.collect::<Vec<OverrideV2<'_>>>()), out)
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let (stored, overrides): (StateV1<'_>, Vec<OverrideV2<'_>>) = match bytes {
            [STATE_WITH_OVERRIDES, body @ ..] => postcard::from_bytes(body).map_err(Error::corrupt)?,
            _ => (read(bytes)?, Vec::new()),
        };
        let mut reader = Reader::default();
        let resources = stored.resources.into_iter().map(|stored| {
            let ResourceV1 { address, prefixes, keeps_strays, version, fingerprint, comment, stage } = stored;
            let prefixes = prefixes.iter().map(|prefix| reader.prefix(prefix)).collect();
            let resource =
                StateResource { prefixes, keeps_strays, version, fingerprint, comment: comment.into(), stage };
            (reader.address(address), resource)
        });
        let resources = resources.collect();
        let keys = stored.keys.into_iter().map(|stored| reader.held(stored)).collect();
        let overrides = overrides.into_iter().map(|(key, declared, plan)| {
            let key = reader.key(&key);
            let declared = declared.map(|declared| reader.held(declared).1);
            (key, Override { declared, plan: Uuid::from_u128(plan) })
        });
        let outputs = stored
            .outputs
            .into_iter()
            .map(|(name, json, sensitive)| (name.into(), Output { json: json.into(), sensitive }));
        let ignore = Globs::new(stored.ignore).map_err(Error::corrupt)?;
        Ok(Self { resources, keys, ignore, outputs: outputs.collect(), overrides: overrides.collect() })
    }
}

impl Stored for Script {
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut writer = Writer::default();
        let changes = self.changes.iter().map(|change| ChangeV1 {
            key: writer.key(&change.key),
            action: change.action.into(),
            resource: change.resource.as_ref().map(Address::as_str),
            moved_from: change.moved_from.as_ref().map(Address::as_str),
            before: change.before.as_ref().map(Into::into),
            after: change.after.as_ref().map(Into::into),
            drift: change.drift,
            sensitive: change.sensitive,
            turn: change.turn,
        });
        let changes = changes.collect();
        let reads = self.reads.iter().map(|read| {
            (
                writer.target(&read.target),
                read.found.iter().map(|(key, content)| (&*key.path, content.into())).collect(),
            )
        });
        let reads = reads.collect();
        let stored =
            ScriptV1 { changes, reads, recheck: self.recheck.iter().map(|target| writer.target(target)).collect() };
        let has_layers = self.changes.iter().any(|change| change.layer.is_some());
        let layers =
            if has_layers { self.changes.iter().map(|change| change.layer.as_deref()).collect() } else { Vec::new() };
        match (has_layers, self.stages.as_slice()) {
            (false, []) => write(&stored, out),
            (true, []) => write_as(SCRIPT_WITH_LAYERS, &(stored, layers), out),
            (_, stages) => write_as(SCRIPT_WITH_STAGES, &(stored, layers, stages), out),
        }
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let ((stored, layers), stages): ((ScriptV1<'_>, Vec<Option<&str>>), Vec<u32>) = match bytes {
            [SCRIPT_WITH_STAGES, body @ ..] => postcard::from_bytes(body).map_err(Error::corrupt)?,
            [SCRIPT_WITH_LAYERS, body @ ..] => (postcard::from_bytes(body).map_err(Error::corrupt)?, Vec::new()),
            _ => ((read(bytes)?, Vec::new()), Vec::new()),
        };
        let mut layers = layers.into_iter();
        let mut reader = Reader::default();
        let changes = stored.changes.into_iter().map(|change| {
            Ok(Change {
                key: reader.key(&change.key),
                action: change.action.parse().map_err(Error::corrupt)?,
                resource: change.resource.map(|address| reader.address(address)),
                moved_from: change.moved_from.map(|address| reader.address(address)),
                before: change.before.map(Into::into),
                after: change.after.map(Into::into),
                drift: change.drift,
                sensitive: change.sensitive,
                layer: layers.next().flatten().map(Arc::from),
                turn: change.turn,
            })
        });
        let changes = changes.collect::<Result<_>>()?;
        let reads = stored.reads.into_iter().map(|(target, found)| {
            let target = reader.target(&target);
            let found = found.into_iter().map(|(path, content)| (target.scope().key(path), content.into())).collect();
            Read { target, found }
        });
        let reads = reads.collect();
        let recheck = stored.recheck.iter().map(|target| reader.target(target)).collect();
        Ok(Self { changes, reads, recheck, stages })
    }
}

impl Stored for Claims {
    const HAS_VERSIONS: bool = true;

    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut writer = Writer::default();
        write(
            &ClaimsV1 {
                ignore: patterns(&self.ignore),
                prefixes: self.prefixes.iter().map(|prefix| writer.prefix(prefix)).collect(),
                keys: self.keys.iter().map(|key| writer.key(key)).collect(),
                sensitive: self.sensitive.iter().map(|key| writer.key(key)).collect(),
            },
            out,
        )
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let stored: ClaimsV1<'_> = read(bytes)?;
        let mut reader = Reader::default();
        Ok(Self {
            ignore: Globs::new(stored.ignore).map_err(Error::corrupt)?,
            prefixes: stored.prefixes.iter().map(|prefix| reader.prefix(prefix)).collect(),
            keys: stored.keys.iter().map(|key| reader.key(key)).collect(),
            sensitive: stored.sensitive.iter().map(|key| reader.key(key)).collect(),
        })
    }
}

impl Stored for Document {
    const HAS_VERSIONS: bool = true;

    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        let files = self.files.iter().map(|(path, bytes)| (&**path, ContentV1(bytes, 0))).collect();
        write(&DocumentV1 { format: self.format.into(), fields: &self.fields, files }, out)
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let DocumentV1 { format, fields, files } = read(bytes)?;
        let files = files.into_iter().map(|(path, content)| (path.into(), content.0.to_vec().into())).collect();
        Ok(Self { format: format.parse().map_err(Error::corrupt)?, fields: fields.into(), files, key_lines: None })
    }
}

/// The file, and each path with the step from the line before. A new line thus changes few of the stored bytes.
type KeyLinesV1<'a> = (&'a str, Vec<(&'a str, i32)>);

impl Stored for KeyLines {
    const HAS_VERSIONS: bool = true;

    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut last = 0;
        let step = |line: u32| line.wrapping_sub(std::mem::replace(&mut last, line)).cast_signed();
        let paths = self.lines().iter().map(|(path, _)| &**path);
        let steps = self.lines().iter().map(|(_, line)| *line).map(step);
        let stored: KeyLinesV1<'_> = (&self.file, paths.zip(steps).collect());
        write(&stored, out)
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let (file, steps): KeyLinesV1<'_> = read(bytes)?;
        let mut line = 0u32;
        let entry = |(path, step): (&str, i32)| {
            line = line.wrapping_add_signed(step);
            (path.into(), line)
        };
        Ok(Self::new(file.into(), steps.into_iter().map(entry).collect()))
    }
}

impl Stored for Vec<OutputChange> {
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        let stored = self
            .iter()
            .map(|output| (&*output.name, output.before.as_deref(), output.after.as_deref(), output.sensitive));
        write(&stored.collect::<Vec<OutputChangeV1<'_>>>(), out)
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let stored: Vec<OutputChangeV1<'_>> = read(bytes)?;
        let change = |(name, before, after, sensitive): OutputChangeV1<'_>| OutputChange {
            name: name.into(),
            before: before.map(Into::into),
            after: after.map(Into::into),
            sensitive,
        };
        Ok(stored.into_iter().map(change).collect())
    }
}

/// Records that are kept as blobs because they can be large. They are JSON, as all records are.
macro_rules! stored_as_json {
    ($($record:ty),+) => {$(
        impl Stored for $record {
            fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
                buffered(out, |out| Ok(serde_json::to_writer(out, self)?))
            }

            fn decode(bytes: &[u8]) -> Result<Self> {
                serde_json::from_slice(bytes).map_err(|_| Error::corrupt(stringify!($record)))
            }
        }
    )+};
}
stored_as_json!(Evidence, Inheritance, Journal, OverrideRequest, Reverted, Variables, Vec<Impact>);

#[derive(Clone, Copy, Default)]
struct Writer<'a> {
    last_scope: Option<&'a Scope>,
}

impl<'a> Writer<'a> {
    fn path(&mut self, scope: &'a Scope, path: &'a str) -> PathV1<'a> {
        let names = || [scope.datacenter(), scope.partition().unwrap_or(""), scope.namespace().unwrap_or("")];
        PathV1 { scope: (self.last_scope.replace(scope) != Some(scope)).then(names), path }
    }

    fn key(&mut self, key: &'a Key) -> PathV1<'a> {
        self.path(&key.scope, &key.path)
    }

    fn held(&mut self, key: &'a Key, held: &'a StateKey) -> StateKeyV1<'a> {
        let StateKey { delete, sensitive, ignore_changes, .. } = *held;
        let key = self.key(key);
        let owner = held.owner.as_str();
        let content = (&held.content).into();
        StateKeyV1 { key, owner, content, delete, sensitive, ignore_changes }
    }

    fn prefix(&mut self, prefix: &'a Prefix) -> PathV1<'a> {
        self.path(&prefix.scope, &prefix.path)
    }

    fn target(&mut self, target: &'a Target) -> TargetV1<'a> {
        TargetV1 { is_prefix: matches!(target, Target::Prefix(_)), path: self.path(target.scope(), target.path()) }
    }
}

/// Must be given paths in the order in which [`Writer`] was. It shares one copy of each scope and address.
#[derive(Default)]
struct Reader<'a> {
    scopes: HashMap<[&'a str; 3], Scope>,
    current: Option<Scope>,
    addresses: HashMap<&'a str, Address>,
}

impl<'a> Reader<'a> {
    fn key(&mut self, stored: &PathV1<'a>) -> Key {
        if let Some(names @ [datacenter, partition, namespace]) = stored.scope {
            let scope = self.scopes.entry(names).or_insert_with(|| Scope::new(datacenter, partition, namespace));
            self.current = Some(scope.clone());
        }
        self.current.get_or_insert_with(|| Scope::of_datacenter("")).key(stored.path)
    }

    fn held(&mut self, stored: StateKeyV1<'a>) -> (Key, StateKey) {
        let StateKeyV1 { key, owner, content, delete, sensitive, ignore_changes } = stored;
        let held = StateKey { owner: self.address(owner), content: content.into(), delete, sensitive, ignore_changes };
        (self.key(&key), held)
    }

    fn prefix(&mut self, stored: &PathV1<'a>) -> Prefix {
        let Key { scope, path } = self.key(stored);
        Prefix { scope, path }
    }

    fn target(&mut self, stored: &TargetV1<'a>) -> Target {
        if stored.is_prefix { Target::Prefix(self.prefix(&stored.path)) } else { Target::Key(self.key(&stored.path)) }
    }

    fn address(&mut self, text: &'a str) -> Address {
        self.addresses.entry(text).or_insert_with(|| Address::new(text)).clone()
    }
}

impl<'a> From<&'a Content> for ContentV1<'a> {
    fn from(content: &'a Content) -> Self {
        Self(&content.bytes, content.flags)
    }
}

impl From<ContentV1<'_>> for Content {
    fn from(stored: ContentV1<'_>) -> Self {
        Self { bytes: Arc::from(stored.0), flags: stored.1 }
    }
}

/// serde would write a slice one byte at a time.
fn as_bytes<S: serde::Serializer>(bytes: &&[u8], serializer: S) -> std::result::Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

fn patterns(globs: &Globs) -> Vec<&str> {
    globs.patterns().iter().map(String::as_str).collect()
}

fn write(stored: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    write_as(VERSION, stored, out)
}

fn write_as(layout: u8, stored: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    buffered(out, |out| postcard::to_io(&(layout, stored), out).map(drop).map_err(io::Error::other))
}

/// serde writes a few bytes at a time.
fn buffered(
    out: &mut dyn Write,
    write: impl FnOnce(&mut BufWriter<&mut dyn Write>) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    write(&mut out)?;
    out.flush()
}

fn read<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    let body = bytes.strip_prefix(&[VERSION]).ok_or_else(|| Error::corrupt("a value has an unknown format version"))?;
    postcard::from_bytes(body).map_err(Error::corrupt)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_state_reads_back_however_its_parts_share_their_scopes(
            parts in prop::array::uniform3(prop::collection::vec(("[xy]", "[ab]"), 0..3)),
        ) {
            let [prefixes, keys, overridden] = parts.map(|names| {
                Vec::from_iter(names.iter().map(|(datacenter, path)| Scope::of_datacenter(datacenter).key(&**path)))
            });
            let owner = Address::new("r");
            let held = StateKey { owner: owner.clone(), content: "v".into(), delete: true, sensitive: false, ignore_changes: false };
            let prefixes = prefixes.into_iter().map(|key| key.scope.prefix(key.path)).collect();
            let resource = StateResource { prefixes, keeps_strays: false, version: 1, fingerprint: 2, comment: String::new(), stage: 0 };
            let held_at = Override { declared: Some(held.clone()), plan: Uuid::nil() };
            let state = State {
                resources: [(owner, resource)].into(),
                keys: keys.into_iter().map(|key| (key, held.clone())).collect(),
                overrides: overridden.into_iter().map(|key| (key, held_at.clone())).collect(),
                ..State::default()
            };
            prop_assert_eq!(State::decode(&state.encode()).unwrap(), state);
        }
    }
}
