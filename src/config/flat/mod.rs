//! What the kv, consul_export and tree formats compile to: keys that need no evaluation.

pub mod consul_export;
pub mod kv;
pub mod kv_edit;
pub mod lines;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::fields::Fields;
use super::report::{Report, quoted};
use super::{Graph, GraphNode, Inputs};
use crate::model::{Address, Code, Declaration, DeclaredKey, Diagnostic, Limits, Resource, path_problem};

const MOST_DATACENTERS: usize = 100;

pub struct Flat {
    pub location: Location,
    pub groups: Vec<Group>,
}

/// Each name is empty where it is unset.
#[derive(Clone)]
pub struct Location {
    pub datacenter: String,
    pub datacenters: Vec<String>,
    pub partition: String,
    pub namespace: String,
}

/// The keys of one owned prefix, or those outside any.
pub struct Group {
    pub prefix: Option<Arc<str>>,
    pub keys: Vec<DeclaredKey>,
    /// Where each of `keys` was written.
    offsets: Vec<usize>,
}

impl Flat {
    pub fn declare(&self, inputs: &mut Inputs<'_>) -> Result<Declaration, Vec<Diagnostic>> {
        let Location { datacenter, datacenters, partition, namespace } = &self.location;
        let is_default = datacenter.is_empty() && datacenters.is_empty();
        let only = if is_default { &inputs.consul.default_datacenter()? } else { datacenter };
        if self.key_count().saturating_mul(datacenters.len()) > inputs.limits.keys {
            return Err(too_many_keys(inputs.limits).into());
        }
        let resources = self.resources().map(|(listed, group, address)| Resource {
            prefix: group.prefix.clone(),
            keys: group.keys.clone(),
            ..Resource::new(Address::new(address), inputs.consul.scope(listed.unwrap_or(only), partition, namespace))
        });
        Ok(Declaration { resources: resources.collect(), ..Declaration::default() })
    }

    pub fn graph(&self) -> Graph {
        let nodes = self.resources().map(|(_, _, id)| GraphNode { id, kind: "resource" });
        Graph { nodes: nodes.collect(), ..Graph::default() }
    }

    /// Finds what is wrong between keys, as opposed to within one.
    pub fn check(&self, limits: &Limits, report: &mut Report<'_>) {
        let count = self.key_count();
        if count.max(self.groups.len()).saturating_mul(self.location.datacenters.len().max(1)) > limits.keys {
            return report.add(too_many_keys(limits));
        }
        let mut prefixes: Vec<&str> = self.groups.iter().filter_map(|group| group.prefix.as_deref()).collect();
        prefixes.sort_unstable();
        prefixes.dedup_by(|inner, outer| inner.starts_with(*outer));
        let owner_of = |path: &str| {
            let before = &prefixes[..prefixes.partition_point(|prefix| *prefix <= path)];
            before.last().copied().filter(|prefix| path.starts_with(prefix))
        };

        let mut seen: HashMap<&str, (&Group, &DeclaredKey)> = HashMap::with_capacity(count);
        for group in &self.groups {
            for (key, at) in group.keys.iter().zip(&group.offsets) {
                let (first_group, first) = *seen.entry(&key.path).or_insert((group, key));
                if first.content != key.content {
                    let summary = format!("the key {} is declared with two contents", quoted(&key.path));
                    let detail = format!("It is in {} and in {}.", first_group.address(), group.address());
                    report.add_at(*at, Diagnostic::error(Code::OwnershipConflict, summary).detail(detail));
                }
                if let Some(prefix) = (!key.delete).then(|| owner_of(&key.path)).flatten() {
                    let summary = format!("the key {} has \"delete\": false under an owned prefix", quoted(&key.path));
                    let detail = format!(
                        "Once it is no longer declared, the prefix {prefix:?} would delete it as a stray. To leave a \
                         key there, stop declaring it and add it to the workspace's ignore setting."
                    );
                    report.add_at(*at, Diagnostic::error(Code::InvalidConfig, summary).detail(detail));
                }
            }
        }
    }

    fn key_count(&self) -> usize {
        self.groups.iter().map(|group| group.keys.len()).sum()
    }

    /// Each group and its address, once for each of `datacenters` if that is set.
    fn resources(&self) -> impl Iterator<Item = (Option<&str>, &Group, String)> {
        let listed = self.location.datacenters.iter().map(|name| Some(name.as_str()));
        listed.chain(self.location.datacenters.is_empty().then_some(None)).flat_map(|datacenter| {
            let groups = self.groups.iter().filter(|group| group.prefix.is_some() || !group.keys.is_empty());
            let outer =
                datacenter.map_or(String::new(), |name| format!("datacenters[{}].", serde_json::Value::from(name)));
            groups.map(move |group| (datacenter, group, format!("{outer}{}", group.address())))
        })
    }
}

impl Location {
    pub fn read(fields: Fields<'_>, report: &mut Report<'_>) -> Self {
        let is_name = |name: &str| name.len() <= 256 && !name.contains(|c: char| c.is_whitespace() || c.is_control());
        let mut name = |field: &str| {
            let name = fields.text(field, report).unwrap_or_default();
            if !is_name(name) {
                report.invalid(fields.offset_of(field), format!("{} is not the name of a {field}", quoted(name)));
            }
            name.to_owned()
        };
        let datacenter = name("datacenter");
        let partition = name("partition");
        let namespace = name("namespace");
        let datacenters = fields.texts("datacenters", report);
        if let Some(names) = &datacenters {
            // Consul takes a datacenter's name in any letter case.
            let distinct: HashSet<String> = names.iter().map(|name| name.to_lowercase()).collect();
            let problem = match names.iter().find(|name| name.is_empty() || !is_name(name)) {
                Some(bad) => Some(format!("{} is not the name of a datacenter", quoted(bad))),
                None if !datacenter.is_empty() => Some("only one of datacenter and datacenters may be set".to_owned()),
                None if distinct.len() < names.len() => Some("datacenters names one twice".to_owned()),
                None => (names.is_empty() || names.len() > MOST_DATACENTERS)
                    .then(|| format!("datacenters must have 1 to {MOST_DATACENTERS} names")),
            };
            problem.into_iter().for_each(|problem| report.invalid(fields.offset_of("datacenters"), problem));
        }
        let datacenters = datacenters.into_iter().flatten().map(str::to_owned).collect();
        Self { datacenter, datacenters, partition, namespace }
    }
}

impl Group {
    pub fn new(prefix: Option<&str>) -> Self {
        Self { prefix: prefix.map(Arc::from), keys: Vec::new(), offsets: Vec::new() }
    }

    pub fn push(&mut self, key: DeclaredKey, at: usize) {
        self.keys.push(key);
        self.offsets.push(at);
    }

    fn address(&self) -> String {
        let of_prefix = |prefix: &str| format!("prefixes[{}]", serde_json::Value::from(prefix));
        self.prefix.as_deref().map_or_else(|| "keys".to_owned(), of_prefix)
    }
}

/// The error for a `path` that may not be declared.
pub fn path_error(path: &str, limits: &Limits) -> Option<Diagnostic> {
    let error = |problem: &str| Diagnostic::error(Code::InvalidPath, format!("the path {} {problem}", quoted(path)));
    if path.len() > limits.path_bytes {
        let detail = format!("The server's limit is {} bytes, set by KVPLAN_MAX_PATH_BYTES.", limits.path_bytes);
        return Some(error("is too long").detail(detail));
    }
    path_problem(path).map(error)
}

/// Whether `prefix` may be owned. The empty one, which holds every key, may.
pub fn check_prefix(prefix: &str, at: usize, limits: &Limits, report: &mut Report<'_>) -> bool {
    if !prefix.is_empty()
        && let Some(error) = path_error(prefix, limits)
    {
        report.add_at(at, error);
        return false;
    }
    true
}

pub fn too_many_keys(limits: &Limits) -> Diagnostic {
    Limits::exceeded("the configuration declares too many keys", "keys", limits.keys)
}
