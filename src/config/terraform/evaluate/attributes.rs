//! The value that a reference to a resource instance gives.

use std::collections::HashMap;

use uuid::Uuid;

use super::arguments::KeyArguments;
use super::evaluator::Evaluator;
use super::prepared::{PathBuilder, Pending, Prepared};
use super::reads::Read;
use crate::config::terraform::schema::Kind;
use crate::hcl::{Mark, Name, Number, Result, Type, Value, normalized, to_json};
use crate::model::{Key, Reader, Target};

impl Evaluator<'_> {
    pub(super) fn attributes(
        &mut self,
        prepared: &Prepared<'_>,
        pending: &Pending,
        read: Read,
        consul: &mut dyn Reader,
    ) -> Result<Value> {
        let kind = prepared.resource.kind;
        let arguments = &pending.arguments;
        if kind == Kind::Data {
            return self.data_attributes(pending);
        } else if let Some(file) = &arguments.sops_file {
            return self.sops_attributes(file);
        }
        let text = |name: &Option<Name>| name.clone().map_or(Value::null(Type::String), Value::from);
        let id = match (kind, arguments.path_prefix.as_deref()) {
            (Kind::KeysRead | Kind::PrefixRead, _) => "-",
            (_, None) => "consul",
            (_, Some("")) => "/",
            (_, Some(prefix)) => prefix,
        };
        let mut attributes = vec![
            ("id", Value::string(id)),
            ("datacenter", Value::string(pending.scope.datacenter())),
            ("namespace", text(&arguments.namespace)),
            ("partition", text(&arguments.partition)),
            ("token", Value::null(Type::String)),
        ];
        if kind.has_prefix() {
            attributes.push(("path_prefix", text(&arguments.path_prefix)));
        }
        if kind == Kind::KeysRead {
            let strict = arguments.error_on_missing_keys;
            attributes.push(("error_on_missing_keys", strict.map_or(Value::null(Type::Bool), Value::from)));
        }
        if let Some(written) = &pending.written {
            attributes.push(("comment", arguments.comment.clone()));
            if self.withholds_version_of(written) {
                attributes.push(("version", Value::WITHHELD));
            } else {
                attributes.extend(written.version.map(|version| ("version", Number::from(version).into())));
            }
        }
        if prepared.demand.contents {
            self.add_contents(kind, pending, read, consul, &mut attributes)?;
        }
        self.context.object(attributes.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }

    /// The id is not random, so that it needs no state. As in Terraform, it changes when the triggers do.
    fn data_attributes(&self, Pending { address, arguments, .. }: &Pending) -> Result<Value> {
        let input = &arguments.input;
        let triggers = &arguments.triggers_replace;
        let workspace = self.workspace.as_ref().and_then(Value::as_string).map_or("", |name| name);
        let name = format!("{workspace} {address} {}", to_json(&self.context, triggers)?);
        let id = Value::from(Uuid::new_v5(&Uuid::NAMESPACE_OID, name.as_bytes()).to_string());
        let hidden_if =
            |is_secret: bool, value| if is_secret { self.context.secret(value, Mark::Imposed) } else { value };
        self.context.object(vec![
            ("id".into(), hidden_if(triggers.holds_secret(), id)),
            ("input".into(), input.clone()),
            // In OpenTofu the output is not sensitive. Here it stays hidden, without having to be declared so.
            ("output".into(), hidden_if(input.holds_secret(), input.unmarked())),
            ("triggers_replace".into(), triggers.clone()),
        ])
    }

    fn add_contents(
        &mut self,
        kind: Kind,
        pending: &Pending,
        Read { mut named, subkeys }: Read,
        consul: &mut dyn Reader,
        attributes: &mut Vec<(&str, Value)>,
    ) -> Result<()> {
        let arguments = &pending.arguments;
        let actual = self.actual_values(pending, consul)?;
        let mut paths = PathBuilder::new(arguments.path_prefix.as_deref());
        let mut blocks = Vec::with_capacity(arguments.blocks.len());
        for block in &arguments.blocks {
            let declared = if block.value.is_null() { Value::string("") } else { block.value.clone() };
            let value = match actual.get(&*paths.join(&block.path)) {
                Some(actual) if !block.reads() => {
                    actual.clone().unwrap_or_else(|| Value::string("")).marked(declared.mark)
                }
                _ => declared,
            };
            if !block.reads()
                && let Some(name) = &block.name
            {
                named.push((name.clone(), value.clone()));
            }
            blocks.push(self.context.object(block_attributes(kind, block, value))?);
        }
        attributes.push((kind.block(), self.context.set(blocks.first().map_or(Type::Any, Value::ty), blocks)?));
        if kind != Kind::Prefix {
            attributes.push(("var", Value::map(Type::String, named)));
        }
        match kind {
            Kind::Prefix => attributes.push(("subkeys", subkeys_of_resource(pending, actual))),
            Kind::PrefixRead => {
                let unset = Value::null(Type::map(Type::String));
                attributes.push(("subkeys", subkeys.map_or(unset, |entries| Value::map(Type::String, entries))));
            }
            Kind::Keys | Kind::KeysRead | Kind::Data | Kind::SopsFile => {}
        }
        Ok(())
    }

    /// By path, the values that are not just as declared: the live ones under `ignore_changes`, `None` if they are
    /// gone, and those that the workspace makes sensitive.
    fn actual_values(&mut self, pending: &Pending, consul: &mut dyn Reader) -> Result<HashMap<Name, Option<Value>>> {
        let mut actual = HashMap::new();
        let Some(written) = &pending.written else { return Ok(actual) };
        let mut ignored: Vec<Key> = Vec::new();
        for declared in &written.keys {
            let key = || written.key(declared);
            if declared.ignore_changes && (written.imported || self.state.keys.contains_key(&key())) {
                ignored.push(key());
            } else if self.rules.sensitive.matches(&declared.path) {
                let value = Value::string(&String::from_utf8_lossy(&declared.content.bytes));
                actual.insert(declared.path.clone(), Some(self.context.secret(value, Mark::Imposed)));
            }
        }
        let exists = self.state.resources.contains_key(written.address_in_state());
        if exists
            && written.keeps_strays
            && let Some(prefix) = written.owned_prefix()
        {
            let strays =
                consul.live().under(&prefix).map(|(key, _)| key).filter(|key| !self.state.keys.contains_key(key));
            ignored.extend(
                strays.filter(|key| !self.rules.is_fence(&key.path) && !self.rules.ignore.matches(&key.path)).cloned(),
            );
            self.declaration.reads.insert(Target::Prefix(prefix));
        }
        for key in ignored {
            self.check_owned(&Target::Key(key.clone()), consul)?;
            let content = consul.live().content(&key).cloned();
            if content.is_some() || !written.imported {
                let value = content.map(|content| self.content_value(&key, &content, consul)).transpose()?;
                actual.insert(key.path.clone(), value);
            }
            self.declaration.reads.insert(Target::Key(key));
        }
        Ok(actual)
    }
}

fn block_attributes(kind: Kind, block: &KeyArguments, value: Value) -> Vec<(Name, Value)> {
    let mut attributes = vec![("path", Value::from(block.path.clone()))];
    if !kind.is_read() {
        attributes.extend([("value", value), ("flags", Number::from(block.flags).into())]);
    }
    if kind != Kind::Prefix {
        let default = if block.default.is_null() { Value::string("") } else { block.default.clone() };
        attributes.extend([("name", block.name.clone().unwrap_or_default().into()), ("default", default)]);
    }
    if kind == Kind::Keys {
        attributes.push(("delete", block.delete.into()));
    }
    attributes.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

fn subkeys_of_resource(pending: &Pending, mut actual: HashMap<Name, Option<Value>>) -> Value {
    let arguments = &pending.arguments;
    let declared = arguments.subkeys.entries().unwrap_or_default();
    if actual.is_empty() && !declared.iter().any(|(_, value)| value.is_null()) {
        return arguments.subkeys.clone();
    }
    let prefix = arguments.path_prefix.as_deref().unwrap_or_default();
    let mut paths = PathBuilder::new(Some(prefix));
    let mut entries = Vec::new();
    for (name, value) in declared.iter().filter(|(_, value)| !value.is_null()) {
        let is_declared =
            || pending.written.as_ref().is_none_or(|written| !written.keeps_strays || written.version == Some(1));
        let actual = actual.remove(&*paths.join(name)).unwrap_or_else(|| is_declared().then(|| value.clone()));
        entries.extend(actual.map(|actual| (name.clone(), actual.marked(value.mark))));
    }
    arguments.blocks.iter().for_each(|block| drop(actual.remove(&*paths.join(&block.path))));
    let others =
        actual.into_iter().filter_map(|(path, value)| Some((normalized(path.strip_prefix(prefix)?).into(), value?)));
    Value::map(Type::String, entries.into_iter().chain(others).collect()).marked(arguments.subkeys.mark)
}
