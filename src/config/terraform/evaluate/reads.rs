//! Reads of Consul, which see the planned result of the resources that they depend on.

use std::collections::HashSet;

use super::arguments::{Arguments, KeyArguments};
use super::evaluator::{Evaluator, Outcome};
use super::prepared::{PathBuilder, Pending, Prepared};
use crate::config::terraform::module::Resource;
use crate::config::terraform::report::warning;
use crate::config::terraform::schema::Kind;
use crate::hcl::{Error, Mark, Name, Result, Span, Value, normalized};
use crate::model::{Baseline, Code, Content, Globs, Key, Live, Prefix, Reader, Scope, Target, path_problem};

/// What an instance has read.
#[derive(Default)]
pub struct Read {
    pub named: Vec<(Name, Value)>,
    pub subkeys: Option<Vec<(Name, Value)>>,
}

impl Evaluator<'_> {
    /// What an instance reads, once each path is found to be valid and allowed.
    pub(super) fn read_targets(
        &self,
        resource: &Resource,
        arguments: &Arguments,
        scope: &Scope,
    ) -> Result<Vec<Target>> {
        let mut paths = PathBuilder::new(arguments.path_prefix.as_deref());
        let blocks = arguments.blocks.iter().filter(|block| block.reads());
        let mut key = |block: &KeyArguments| {
            let path = paths.join(&block.path);
            // The provider passes over one leading slash when it reads a key, though not when it writes.
            Target::Key(scope.key(path.strip_prefix('/').map_or_else(|| path.clone(), Into::into)))
        };
        let mut targets: Vec<_> = blocks.map(|block| (key(block), block.span)).collect();
        if let (true, Some(prefix), Some(expr)) =
            (reads_whole_prefix(resource, arguments), &arguments.path_prefix, resource.arguments.get("path_prefix"))
        {
            targets.push((Target::Prefix(scope.prefix(prefix.clone())), expr.span));
        }
        targets.into_iter().map(|(target, span)| self.check_read(&target, span).map(|()| target)).collect()
    }

    pub(super) fn read(&mut self, prepared: &Prepared<'_>, pending: &Pending, consul: &mut dyn Reader) -> Result<Read> {
        let mut read = Read::default();
        let mut blocks = pending.arguments.blocks.iter().filter(|block| block.reads());
        for target in &pending.reads {
            consul.check_reach(target, &Globs::default())?;
            self.declaration.reads.insert(target.clone());
            match (target, blocks.next()) {
                (Target::Key(key), Some(block)) => {
                    let found = self.read_key(prepared.node, key, consul)?;
                    let value = self.or_default(found, key, block, pending.arguments.error_on_missing_keys)?;
                    read.named.extend(block.name.clone().map(|name| (name, value)));
                }
                (Target::Prefix(prefix), _) => read.subkeys = Some(self.read_prefix(prepared.node, prefix, consul)?),
                (Target::Key(_), None) => {}
            }
        }
        Ok(read)
    }

    /// Records what a node's instances, which start at `first` in the declaration, will leave for later reads.
    pub(super) fn plan_results(&mut self, node: usize, first: usize, live: &Live) {
        let baseline = Baseline { state: self.state, live, rules: self.rules };
        let resources = &self.declaration.resources[first..];
        let mut outcomes = Vec::new();
        for resource in resources {
            let secret: HashSet<&str> =
                resource.keys.iter().filter(|key| key.sensitive).map(|key| &*key.path).collect();
            let result = baseline.result(resource, self.owned_by(resource.address_in_state()));
            outcomes.extend(result.into_iter().map(|(key, content)| (secret.contains(&*key.path), key, content)));
        }
        let staying: HashSet<_> = resources.iter().map(|resource| resource.address_in_state()).collect();
        for gone in self.moves.of_node(node).iter().filter(|address| !staying.contains(**address)) {
            let deleted = self.owned_by(gone).iter().filter(|key| self.state.keys[*key].delete);
            outcomes.extend(deleted.map(|key| (false, key.clone(), None)));
        }
        for (sensitive, key, content) in outcomes {
            self.planned.keys.entry(key).or_default().push(Outcome { node, content, sensitive });
        }
    }

    /// A key's content as a string, which is marked if anything says that the key is sensitive.
    pub(super) fn content_value(&self, key: &Key, content: &Content, consul: &mut dyn Reader) -> Result<Value> {
        self.context.charge(size_of::<Value>() + content.bytes.len())?;
        let sensitive = self.rules.sensitive.matches(&key.path)
            || self.state.keys.get(key).is_some_and(|held| held.sensitive)
            || consul.is_sensitive(key).map_err(|failure| Error::from(failure).fatal())?;
        let value = Value::string(&String::from_utf8_lossy(&content.bytes));
        Ok(if sensitive { self.context.secret(value, Mark::Imposed) } else { value })
    }

    /// Under `ignore_changes` a resource reads its own keys, before the planner has checked that it may have them.
    pub(super) fn check_owned(&self, target: &Target, consul: &mut dyn Reader) -> Result<()> {
        match target {
            Target::Key(key) if self.rules.allows(&key.path) => Ok(consul.check_reach(target, &Globs::default())?),
            Target::Prefix(prefix) if self.rules.allows_owning(prefix, self.state) => {
                Ok(consul.check_reach(target, &self.rules.ignore)?)
            }
            _ => Err(not_allowed(target.path())),
        }
    }

    fn check_read(&self, target: &Target, span: Span) -> Result<()> {
        let path = target.path();
        self.context.charge(path.len())?;
        let problem = match target {
            _ if path.len() > self.context.limits().path_bytes => Some("is too long"),
            Target::Prefix(_) if path.is_empty() => None,
            // A prefix may end in the middle of a segment.
            Target::Prefix(_) if !path.ends_with('/') => path_problem(&format!("{path}x")),
            _ => path_problem(path),
        };
        let error = match problem {
            Some(problem) => Error::new(Code::InvalidPath, format!("The path to read, {path:?}, {problem}")),
            None if self.rules.is_fence(path) => Error::new(Code::PathNotAllowed, format!("{path:?} may not be read"))
                .detail("kvplan keeps its own markers under this prefix."),
            None if !self.rules.allows_target(target) => not_allowed(path),
            None => return Ok(()),
        };
        Err(error.at(span))
    }

    fn read_key(&mut self, node: usize, key: &Key, consul: &mut dyn Reader) -> Result<Option<Value>> {
        let (content, sensitive) = match self.outcome(node, key)? {
            Some(Outcome { content, sensitive, .. }) => {
                self.declaration.predictions.insert(key.clone(), content.clone());
                (content, sensitive)
            }
            None => (consul.live().content(key).cloned(), false),
        };
        let value = content.map(|content| self.content_value(key, &content, consul)).transpose()?;
        Ok(value.map(|value| if sensitive { self.context.secret(value, Mark::Imposed) } else { value }))
    }

    fn read_prefix(&mut self, node: usize, prefix: &Prefix, consul: &mut dyn Reader) -> Result<Vec<(Name, Value)>> {
        let live = consul.live().under(prefix).map(|(key, _)| key);
        let keys = live.chain(prefix.select(&self.planned.keys).map(|(key, _)| key));
        let mut keys: Vec<Key> = keys.filter(|key| !self.rules.is_fence(&key.path)).cloned().collect();
        keys.sort();
        keys.dedup();
        self.context.charge_elements(keys.len())?;
        let mut subkeys = Vec::with_capacity(keys.len());
        for key in &keys {
            let name = normalized(&key.path[prefix.path.len()..]).into();
            subkeys.extend(self.read_key(node, key, consul)?.map(|value| (name, value)));
        }
        Ok(subkeys)
    }

    /// What the resources that `node` depends on do to a key. One that writes it outweighs one that deletes it.
    fn outcome(&mut self, node: usize, key: &Key) -> Result<Option<Outcome>> {
        let Some(outcomes) = self.planned.keys.get(key) else { return Ok(None) };
        self.planned.ancestors.take_if(|(known, _)| *known != node);
        let graph = &self.configuration.dependencies;
        let (_, ancestors) = self.planned.ancestors.get_or_insert_with(|| (node, graph.ancestors(node)));
        self.context.work(ancestors.len() + outcomes.len())?;
        let seen = outcomes.iter().filter(|outcome| ancestors.contains(&outcome.node));
        Ok(seen.max_by_key(|outcome| (outcome.content.is_some(), outcome.sensitive)).cloned())
    }

    fn or_default(
        &mut self,
        found: Option<Value>,
        key: &Key,
        block: &KeyArguments,
        strict: Option<bool>,
    ) -> Result<Value> {
        let has_default = block.default.is_withheld() || block.default.as_string().is_some_and(|text| !text.is_empty());
        match found {
            Some(value) if has_default && value.as_string().is_some_and(|text| text.is_empty()) => {
                Ok(block.default.clone())
            }
            Some(value) => Ok(value),
            None if has_default => Ok(block.default.clone()),
            None if strict == Some(true) => Err(Error::value(format!("The key {key} does not exist"))
                .detail("It has no default, and error_on_missing_keys is set.")
                .at(block.span)),
            None => {
                if block.default.is_null() {
                    let detail = "It reads as \"\". Give it a default, if that is meant.";
                    self.report.add(
                        warning(Code::MissingKey, format!("The key {key} does not exist"))
                            .detail(detail)
                            .at(block.span),
                    );
                }
                Ok(Value::string(""))
            }
        }
    }
}

fn reads_whole_prefix(resource: &Resource, arguments: &Arguments) -> bool {
    resource.kind == Kind::PrefixRead && arguments.blocks.is_empty()
}

fn not_allowed(path: &str) -> Error {
    Error::new(Code::PathNotAllowed, format!("{path:?} may not be read"))
        .detail("It lies outside the workspace's allowed_prefixes.")
}
