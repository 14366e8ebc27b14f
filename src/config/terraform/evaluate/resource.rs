//! Evaluates a resource or a data source in two steps, so that all of a wave can share one request to Consul.

use std::sync::Arc;

use super::arguments::Arguments;
use super::evaluator::{Evaluator, naming};
use super::expander::gather;
use super::prepared::{PathBuilder, Pending, Prepared};
use crate::config::terraform::module::{Item, Resource};
use crate::config::terraform::report::invalid;
use crate::hcl::{Binding, Data, Error, Mark, Name, Result, Value};
use crate::model::{self, Address, Baseline, Content, DeclaredKey, Reader, Scope};

impl<'a> Evaluator<'a> {
    pub(super) fn prepare(
        &mut self,
        node: usize,
        item: &'a Item,
        resource: &'a Resource,
        consul: &mut dyn Reader,
    ) -> Result<Prepared<'a>> {
        let graph_node = &self.configuration.dependencies.nodes[node];
        let frame = graph_node.frame;
        let name = item.address();
        let demand = graph_node.demand;
        let is_read_later = graph_node.is_read_later;
        let mut prepared = Prepared { node, item, resource, demand, is_read_later, instances: Vec::new() };
        let place = self.configuration.sources.place(item.span, &self.hidden);
        for (index, instances) in self.expand(frame, &resource.repetition)?.into_iter().enumerate() {
            let unkeyed = format!("{}{name}", self.expander.instances(frame)[index].prefix);
            let mut all = Vec::with_capacity(instances.len());
            for instance in instances {
                let address = Address::new(format!("{unkeyed}{}", instance.key));
                self.context.charge(size_of::<Pending>() + address.as_str().len())?;
                let blame = |error| naming(error, address.as_str());
                let scope = self.scope(frame, index).with(&instance);
                self.check(&resource.lifecycle.preconditions, &scope, &name).map_err(blame)?;
                let arguments = self.arguments(resource, &scope).map_err(blame)?;
                let scope = self.consul_scope(&arguments, consul)?;
                let reads = self.read_targets(resource, &arguments, &scope).map_err(blame)?;
                let mut pending = Pending { instance, address, arguments, scope, written: None, reads };
                if !resource.kind.is_read() {
                    let mut written = model::Resource::new(pending.address.clone(), pending.scope.clone());
                    written.moved_from = self.moves.origin(&unkeyed, &pending.instance.key).cloned();
                    written.stage = graph_node.stage;
                    written.place = place.clone();
                    self.declare_keys(resource, &mut pending.arguments, &mut written)?;
                    self.note_origins(resource, &self.scope(frame, index).with(&pending.instance), &mut written);
                    pending.written = Some(written);
                }
                all.push(pending);
            }
            prepared.instances.push(all);
        }
        Ok(prepared)
    }

    /// The block's value in each instance of its module.
    pub(super) fn complete(&mut self, mut prepared: Prepared<'a>, consul: &mut dyn Reader) -> Result<Vec<Value>> {
        let Prepared { node, item, resource, demand, .. } = prepared;
        let frame = self.configuration.dependencies.nodes[node].frame;
        let first = self.declaration.resources.len();
        let mut values = Vec::new();
        for (index, mut all) in std::mem::take(&mut prepared.instances).into_iter().enumerate() {
            let mut instances = Vec::new();
            for pending in &mut all {
                let address = pending.address.clone();
                let value =
                    self.complete_instance(&prepared, pending, consul).map_err(|e| naming(e, address.as_str()))?;
                if !resource.lifecycle.postconditions.is_empty() {
                    let outer = self.scope(frame, index).with(&pending.instance);
                    let scope = Binding { name: "self", value: &value, outer: &outer };
                    self.check(&resource.lifecycle.postconditions, &scope, &item.address())
                        .map_err(|error| naming(error, address.as_str()))?;
                }
                self.declaration.resources.extend(pending.written.take());
                instances.push((&pending.instance.key, value));
            }
            values.push(if demand.any { gather(&resource.repetition, instances) } else { Value::NULL });
        }
        if prepared.is_read_later && !resource.kind.is_read() {
            self.plan_results(node, first, consul.live());
        }
        Ok(values)
    }

    fn complete_instance(
        &mut self,
        prepared: &Prepared<'_>,
        pending: &mut Pending,
        consul: &mut dyn Reader,
    ) -> Result<Value> {
        if let Some(written) = &mut pending.written {
            let lifecycle = &prepared.resource.lifecycle;
            if !lifecycle.ignored.is_empty() || !lifecycle.ignored_subkeys.is_empty() {
                written.targets().try_for_each(|target| self.check_owned(&target, consul))?;
                self.keep_ignored(lifecycle, written, consul.live());
            }
            if prepared.demand.version && written.version.is_none() {
                let baseline = Baseline { state: self.state, live: consul.live(), rules: self.rules };
                written.version = Some(baseline.version(written, written.fingerprint()));
            }
        }
        let read = self.read(prepared, pending, consul)?;
        if prepared.demand.any { self.attributes(prepared, pending, read, consul) } else { Ok(Value::NULL) }
    }

    fn consul_scope(&mut self, arguments: &Arguments, consul: &mut dyn Reader) -> Result<Scope> {
        let set = |own: &Option<Name>, default: &Name| {
            own.as_ref().filter(|name| !name.is_empty()).unwrap_or(default).clone()
        };
        let [datacenter, namespace] = &arguments.defaults;
        let names = [
            set(&arguments.datacenter, datacenter),
            set(&arguments.partition, &Name::default()),
            set(&arguments.namespace, namespace),
        ];
        if let Some(known) = self.scopes.get(&names) {
            return Ok(known.clone());
        }
        let datacenter = match &*names[0] {
            "" => consul.default_datacenter().map_err(|failure| Error::from(failure).fatal())?,
            named => named.to_owned(),
        };
        let scope = consul.scope(&datacenter, &names[1], &names[2]);
        self.scopes.insert(names, scope.clone());
        Ok(scope)
    }

    fn declare_keys(
        &mut self,
        resource: &Resource,
        arguments: &mut Arguments,
        written: &mut model::Resource,
    ) -> Result<()> {
        let lifecycle = &resource.lifecycle;
        let previous = self.state.resources.get(written.address_in_state());
        if let Some(previous) = previous {
            if let (true, [prefix]) = (lifecycle.ignored.contains("path_prefix"), &previous.prefixes[..]) {
                arguments.path_prefix = Some(prefix.path.clone());
            }
            if lifecycle.ignored.contains("comment") {
                arguments.comment = Value::string(&previous.comment);
            }
        } else {
            written.version = Some(1);
            // Only `ignore_changes` makes the evaluation of an adopted resource depend on what is live.
            written.imported = self.adopt && !(lifecycle.ignored.is_empty() && lifecycle.ignored_subkeys.is_empty());
        }
        written.prefix = arguments.path_prefix.clone();
        written.keeps_strays = lifecycle.ignored.contains("subkeys");
        let comment = arguments.comment.as_string().map_or("", |text| text);
        written.comment =
            if arguments.comment.is_sensitive() && !arguments.comment.is_null() { "(sensitive)" } else { comment }
                .to_owned();
        self.context.charge(written.comment.len())?;
        if let Some((id, span)) = self.imports.remove(written.address.as_str()) {
            if written.prefix.as_ref().is_some_and(|prefix| *prefix != id && !(prefix.is_empty() && &*id == "/")) {
                return Err(invalid(format!("The id to import is not the path_prefix of {}", written.address), span));
            }
            written.imported = previous.is_none();
        }

        let subkeys = arguments.subkeys.entries().unwrap_or_default();
        self.key_count += subkeys.len() + arguments.blocks.len();
        if self.key_count > self.context.limits().keys {
            return Err(Error::limit("The configuration declares too many keys", "keys", self.context.limits().keys));
        }
        let mut paths = PathBuilder::new(arguments.path_prefix.as_deref());
        written.keys.reserve(subkeys.len() + arguments.blocks.len());
        for (name, value) in subkeys.iter().filter(|(_, value)| !value.is_null()) {
            let mut key = self.declared_key(paths.join(name), value, arguments.subkeys.mark)?;
            key.ignore_changes = written.keeps_strays || lifecycle.ignored_subkeys.contains(name);
            written.keys.push(key);
        }
        for block in arguments.blocks.iter().filter(|block| !block.reads()) {
            let mut key = self.declared_key(paths.join(&block.path), &block.value, Mark::Plain)?;
            key.content.flags = block.flags;
            key.delete = block.delete || resource.kind.has_prefix();
            key.ignore_changes = lifecycle.ignored.contains(resource.kind.block());
            written.keys.push(key);
        }
        Ok(())
    }

    fn declared_key(&self, path: Arc<str>, value: &Value, outer: Mark) -> Result<DeclaredKey> {
        let text = if let Data::String(text) = &value.data { text.clone() } else { Arc::default() };
        self.context.charge(path.len())?;
        let sensitive = value.is_sensitive() || outer != Mark::Plain;
        Ok(DeclaredKey { sensitive, ..DeclaredKey::new(path, Content::new(text, 0)) })
    }
}
