//! Evaluates the arguments and blocks of one resource instance.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::evaluator::Evaluator;
use super::scope::InstanceScope;
use crate::config::sops::Layout;
use crate::config::terraform::module::{KeyBlock, Resource};
use crate::hcl::syntax::{Body, Expr, ExprKind};
use crate::hcl::{Binding, Error, Mark, Name, Result, Scope, Span, Type, Value, convert};
use crate::model::Code;

pub struct Arguments {
    pub datacenter: Option<Name>,
    pub partition: Option<Name>,
    pub namespace: Option<Name>,
    /// The provider's datacenter and namespace, or "".
    pub defaults: [Name; 2],
    pub path_prefix: Option<Name>,
    /// A map of strings, or null.
    pub subkeys: Value,
    pub blocks: Vec<KeyArguments>,
    pub comment: Value,
    pub error_on_missing_keys: Option<bool>,
    /// Those of `terraform_data`.
    pub input: Value,
    pub triggers_replace: Value,
    pub sops_file: Option<Box<SopsFile>>,
}

/// One `key` or `subkey` block.
pub struct KeyArguments {
    pub span: Span,
    pub path: Name,
    pub name: Option<Name>,
    /// A string, or null, as is the default.
    pub value: Value,
    pub default: Value,
    pub flags: u64,
    pub delete: bool,
}

impl KeyArguments {
    /// In a resource, a block with a name and no value reads. In a data source, all do.
    pub fn reads(&self) -> bool {
        self.name.is_some() && !self.value.is_withheld() && self.value.as_string().is_none_or(|value| value.is_empty())
    }
}

impl Evaluator<'_> {
    pub(super) fn arguments(&self, resource: &Resource, scope: &InstanceScope<'_>) -> Result<Arguments> {
        let body = &resource.arguments;
        let shown = |name: &str| self.shown_text(body.get(name), name, scope);
        let provider = if resource.kind.is_of_consul() { scope.provider(&resource.provider)? } else { None };
        let default = |name| provider.as_ref().and_then(|settings| settings.get(name)?.as_string()).cloned();
        let mut blocks = Vec::new();
        resource.blocks.iter().try_for_each(|block| self.blocks(resource, block, scope, &mut blocks))?;
        let path_prefix = shown("path_prefix")?;
        if let (None, Some(expr)) = (&path_prefix, body.get("path_prefix")) {
            return Err(required("path_prefix", expr.span));
        }
        let subkeys = self.typed(body, "subkeys", &Type::map(Type::String), scope)?;
        if let (Mark::SensitiveNames, Some(expr)) = (subkeys.mark, body.get("subkeys")) {
            return Err(would_be_shown("name of a subkey", expr.span));
        }
        Ok(Arguments {
            datacenter: shown("datacenter")?,
            partition: shown("partition")?,
            namespace: shown("namespace")?,
            defaults: ["datacenter", "namespace"].map(|name| default(name).unwrap_or_default()),
            path_prefix,
            subkeys,
            blocks,
            input: self.held(body, "input", &Type::Any, scope)?,
            triggers_replace: self.held(body, "triggers_replace", &Type::Any, scope)?,
            sops_file: self.sops_file(body, scope)?,
            comment: self.held(body, "comment", &Type::String, scope)?,
            error_on_missing_keys: self.typed(body, "error_on_missing_keys", &Type::Bool, scope)?.as_bool(),
        })
    }

    /// Evaluates something that plans show, and that therefore cannot be sensitive.
    pub(super) fn shown(&self, expr: &Expr, name: &str, scope: &dyn Scope) -> Result<Value> {
        let value = self.context.evaluate(expr, scope)?;
        if value.holds_secret() { Err(would_be_shown(name, expr.span)) } else { Ok(value) }
    }

    pub(super) fn shown_text(&self, expr: Option<&Expr>, name: &str, scope: &dyn Scope) -> Result<Option<Name>> {
        let Some(expr) = expr else { return Ok(None) };
        let text = convert(&self.context, &self.shown(expr, name, scope)?, &Type::String);
        Ok(text.map_err(|error| unsuitable(error, name, expr))?.as_string().cloned())
    }

    fn typed(&self, body: &Body, name: &str, ty: &Type, scope: &dyn Scope) -> Result<Value> {
        let Some(expr) = body.get(name) else { return Ok(Value::null(ty.clone())) };
        convert(&self.context, &self.context.evaluate(expr, scope)?, ty).map_err(|error| unsuitable(error, name, expr))
    }

    /// For an argument that a preview can do without.
    fn held(&self, body: &Body, name: &str, ty: &Type, scope: &dyn Scope) -> Result<Value> {
        self.context.or_withheld(self.typed(body, name, ty, scope))
    }

    fn blocks(
        &self,
        resource: &Resource,
        block: &KeyBlock,
        scope: &dyn Scope,
        out: &mut Vec<KeyArguments>,
    ) -> Result<()> {
        let Some((iterator, expr)) = &block.dynamic else {
            return self.block(resource, block, scope).map(|arguments| out.push(arguments));
        };
        let collection = self.context.evaluate(expr, scope)?;
        let elements = collection.elements().ok_or_else(|| {
            Error::value(format!("for_each needs a collection, but this is {}", collection.described())).at(expr.span)
        })?;
        let names: [Name; 2] = ["key".into(), "value".into()];
        // The names of a sensitive map may become paths, as they do in `subkeys`.
        let secret_keys = collection.is_set() || collection.mark == Mark::SensitiveNames;
        for (key, value) in elements {
            let parts = [key.marked_if(secret_keys, collection.mark), value.clone().marked(collection.mark)];
            let element = Value::object(names.iter().cloned().zip(parts).collect());
            out.push(self.block(resource, block, &Binding { name: iterator, value: &element, outer: scope })?);
        }
        Ok(())
    }

    fn block(&self, resource: &Resource, block: &KeyBlock, scope: &dyn Scope) -> Result<KeyArguments> {
        self.context.charge(size_of::<KeyArguments>())?;
        let body = &block.arguments;
        let missing = |name: &str| required(name, body.get(name).map_or(block.span, |expr| expr.span));
        let arguments = KeyArguments {
            span: block.span,
            path: self.shown_text(body.get("path"), "path", scope)?.ok_or_else(|| missing("path"))?,
            name: self
                .shown_text(body.get("name"), "name", scope)?
                .filter(|name| resource.kind.is_read() || !name.is_empty()),
            value: self.held(body, "value", &Type::String, scope)?,
            default: self.held(body, "default", &Type::String, scope)?,
            flags: body.get("flags").map_or(Ok(0), |expr| self.flags(expr, scope))?,
            delete: self.typed(body, "delete", &Type::Bool, scope)?.as_bool().unwrap_or(false),
        };
        match (resource.kind.is_read(), resource.kind.has_prefix()) {
            (true, _) if arguments.name.is_none() => Err(missing("name")),
            (false, true) if arguments.value.is_null() => Err(missing("value")),
            _ => Ok(arguments),
        }
    }

    fn flags(&self, expr: &Expr, scope: &dyn Scope) -> Result<u64> {
        let value = convert(&self.context, &self.shown(expr, "flags", scope)?, &Type::Number);
        let flags =
            value.map_err(|error| unsuitable(error, "flags", expr))?.as_number().map_or(Some(0), |n| n.to_u64());
        flags.ok_or_else(|| Error::value("flags must be a whole number from 0 to 18446744073709551615").at(expr.span))
    }

    fn sops_file(&self, body: &Body, scope: &dyn Scope) -> Result<Option<Box<SopsFile>>> {
        let Some(reading) = body.get("source_file") else { return Ok(None) };
        let ExprKind::Call(call) = &reading.kind else { return Ok(None) };
        let path = self.shown_text(call.arguments.first(), "source_file", scope)?.unwrap_or_default();
        let encoded = self.context.text(&self.context.evaluate(reading, scope)?)?;
        let input_type = self.shown_text(body.get("input_type"), "input_type", scope)?;
        if input_type.as_deref().is_some_and(|name| name.parse::<Layout>().is_err()) {
            return Err(Error::value("input_type must be json, yaml, dotenv, ini or raw"));
        }
        let bytes = BASE64_STANDARD.decode(&*encoded).unwrap_or_default();
        Ok(Some(Box::new(SopsFile { path, bytes, input_type })))
    }
}

fn would_be_shown(name: &str, span: Span) -> Error {
    let advice = "Only the value of a key can be hidden. If this part is no secret, wrap it in nonsensitive.";
    Error::value(format!("The {name} is sensitive, but plans show it")).detail(advice).at(span)
}

fn required(name: &str, span: Span) -> Error {
    Error::value(format!("The argument {name:?} must not be null")).at(span)
}

fn unsuitable(error: Error, name: &str, expr: &Expr) -> Error {
    error.explaining(Code::InvalidValue, format!("The value of {name:?} does not suit it")).at(expr.span)
}

pub struct SopsFile {
    pub(super) path: Name,
    pub(super) bytes: Vec<u8>,
    pub(super) input_type: Option<Name>,
}
