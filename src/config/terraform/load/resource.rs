//! Decodes resources and data sources, and the meta-arguments that they share with module calls.

use std::collections::BTreeMap;

use super::decode::Decoder;
use crate::config::terraform::module::{
    Definition, KeyBlock, Lifecycle, Namespace, ProviderReference, Repetition, Resource,
};
use crate::config::terraform::report::{invalid, unsupported, warning};
use crate::config::terraform::schema::{self, Kind, TYPES};
use crate::hcl::syntax::{Attribute, Block, Body, Call, Expr, ExprKind, StepKind};
use crate::hcl::{Name, Span, quoted, suggestion};
use crate::model::Code;

impl Decoder<'_> {
    pub(super) fn resource(&mut self, Block { kind: mode, labels, span, mut body }: Block, in_check: bool) {
        let type_name = &labels[0];
        let name = &labels[1];
        let kind = if &*mode == "ephemeral" { None } else { Kind::named(type_name, &*mode == "data") };
        let Some(kind) = kind else {
            let hint = suggestion(type_name, TYPES);
            let advice = "kvplan manages Consul KV only. Keep this in Terraform, and pass its values as variables.";
            let error = unsupported(format!("The {mode} block {type_name}.{name} is not supported"), span);
            self.report.add(error.detail(if hint.is_empty() { advice } else { &hint }));
            self.module.foreign_types.insert(type_name.clone());
            return;
        };
        self.refuse_provisioners(&mut body);
        kind.check(&mut body, span, self.report);
        if kind == Kind::SopsFile {
            read_source_file(&mut body);
        }
        if let Some(token) = body.take("token") {
            self.credentials.extend(token.as_string().map(|_| token.span));
            self.ignore_settings(&["token"], token.span);
            self.module.ignored.push(token);
        }
        let schema = if kind.is_read() { schema::READ_LIFECYCLE } else { schema::LIFECYCLE };
        let mut lifecycle = self.single(&mut body, "lifecycle", &schema).unwrap_or_default();
        let blocks = std::mem::take(&mut body.blocks).into_iter();
        let depends_on = body.take("depends_on");
        let resource = Resource {
            kind,
            repetition: self.repetition(&mut body, lifecycle.take("enabled")),
            provider: body.take("provider").and_then(|provider| self.provider_reference(provider)).unwrap_or_default(),
            blocks: blocks.filter_map(|block| self.key_block(kind, name, block)).collect(),
            lifecycle: self.lifecycle(kind, lifecycle),
            arguments: body,
            in_check,
        };
        if kind == Kind::Data && resource.lifecycle.ignored.contains("input") {
            let advice =
                "kvplan keeps no earlier input to go on with. Write the value to a key, and ignore changes to that.";
            self.report.add(unsupported("terraform_data cannot ignore changes to its input", span).detail(advice));
        }
        self.add(Namespace::Resource(kind), name, span, Definition::Resource(Box::new(resource)), depends_on);
    }

    pub(super) fn refuse_provisioners(&mut self, body: &mut Body) {
        for block in body.blocks.extract_if(.., |block| matches!(&*block.kind, "provisioner" | "connection")) {
            let advice = "kvplan runs no commands. Have a notification start them after the apply.";
            self.report.add(unsupported(format!("A {} block is not supported", block.kind), block.span).detail(advice));
        }
    }

    pub(super) fn repetition(&mut self, body: &mut Body, enabled: Option<Expr>) -> Repetition {
        let count = body.take("count").map(Repetition::Count);
        let mut given = count
            .into_iter()
            .chain(body.take("for_each").map(Repetition::ForEach))
            .chain(enabled.map(Repetition::Enabled));
        let first = given.next().unwrap_or(Repetition::Once);
        if let Some(second) = given.next().as_ref().and_then(Repetition::expression) {
            self.report.add(invalid("Only one of count, for_each and enabled may be set", second.span));
        }
        first
    }

    pub(super) fn passed_providers(&mut self, map: Expr) -> BTreeMap<Name, ProviderReference> {
        let ExprKind::Object(entries) = map.kind else {
            self.report.add(invalid("This must be a map such as { consul = consul.eu }", map.span));
            return BTreeMap::new();
        };
        let pair = |(inner, outer)| Some((self.provider_reference(inner)?.alias, self.provider_reference(outer)?));
        entries.into_iter().filter_map(pair).collect()
    }

    fn provider_reference(&mut self, expr: Expr) -> Option<ProviderReference> {
        let span = expr.span;
        let expr = self.unquoted(expr)?;
        let is_consul = expr.as_reference().is_some_and(|(name, _)| &**name == "consul");
        let steps = if let ExprKind::Traversal(traversal) = expr.kind { traversal.steps } else { Vec::new() };
        let mut steps = steps.into_iter().map(|step| step.kind);
        let reference = match (steps.next(), steps.next(), steps.next()) {
            (None, ..) => Some((Name::default(), None)),
            (Some(StepKind::Attribute(alias)), None, _) => Some((alias, None)),
            (Some(StepKind::Attribute(alias)), Some(StepKind::Index(key)), None) => Some((alias, Some(key))),
            _ => None,
        };
        self.report.ok(match reference {
            Some((alias, key)) if is_consul => Ok(ProviderReference { alias, key, span }),
            _ => Err(unsupported("The provider must be consul, or consul.ALIAS", span)),
        })
    }

    fn key_block(
        &mut self,
        kind: Kind,
        resource: &str,
        Block { labels, span, mut body, .. }: Block,
    ) -> Option<KeyBlock> {
        let mut dynamic = None;
        if let Some(label) = labels.first() {
            if &**label != kind.block() {
                let hint = format!("Did you mean {:?}?", kind.block());
                self.report.add(invalid(format!("There is no block {label:?} here"), span).detail(hint));
                return None;
            }
            schema::DYNAMIC.check(&mut body, span, self.report);
            let iterator = match body.take("iterator").and_then(|iterator| self.unquoted(iterator)) {
                None => Ok(label.clone()),
                Some(Expr { kind: ExprKind::Variable(name), .. }) => Ok(name),
                Some(other) => Err(invalid("An iterator must be one name", other.span)),
            };
            dynamic = Some((self.report.ok(iterator)?, body.take("for_each")?));
            let content = self.single(&mut body, "content", &kind.block_schema());
            body = self.report.ok(content.ok_or_else(|| invalid("A dynamic block needs a content block", span)))?;
        } else {
            kind.block_schema().check(&mut body, span, self.report);
        }
        if let (Kind::Keys, Some(name)) = (kind, body.get("name")) {
            self.warn_of_read(resource, name, span);
        }
        Some(KeyBlock { span, arguments: body, dynamic })
    }

    fn warn_of_read(&mut self, resource: &str, name: &Expr, span: Span) {
        let name = quoted(name.as_string().map_or("…", |name| name));
        let detail = format!(
            "Read with a data source: data \"consul_keys\" \"{resource}\" {{ key {{ name = {name}, path = … }} }}, \
             and then data.consul_keys.{resource}.var[{name}]."
        );
        let summary = "Reading through a name in the resource consul_keys is deprecated";
        self.report.add(warning(Code::DeprecatedRead, summary).detail(detail).at(span));
    }

    fn lifecycle(&mut self, kind: Kind, mut body: Body) -> Lifecycle {
        let mut lifecycle = Lifecycle {
            prevent_destroy: self.flag(&body, "prevent_destroy").filter(|(set, _)| *set).map(|(_, span)| span),
            preconditions: self.conditions(&mut body, "precondition"),
            postconditions: self.conditions(&mut body, "postcondition"),
            ..Lifecycle::default()
        };
        let Some(list) = body.take("ignore_changes").and_then(|list| self.unquoted(list)) else { return lifecycle };
        if matches!(&list.kind, ExprKind::Variable(word) if &**word == "all") {
            lifecycle.ignored.extend(kind.attributes());
            return lifecycle;
        }
        for expr in self.references(list) {
            let Some((name, steps)) = expr.as_reference() else { continue };
            match (kind.attributes().find(|known| *known == &**name), steps) {
                (Some(attribute), []) => drop(lifecycle.ignored.insert(attribute)),
                (Some("subkeys"), [step]) if step.name().is_some() => {
                    lifecycle.ignored_subkeys.extend(step.name().cloned())
                }
                (Some(_), _) => self.report.add(
                    invalid("This part cannot be ignored alone", expr.span)
                        .detail("Name a whole attribute, or one subkey as in subkeys[\"name\"]."),
                ),
                (None, _) => self.report.add(
                    invalid(format!("{} has no attribute {name:?}", kind.address()), expr.span)
                        .detail(suggestion(name, kind.attributes())),
                ),
            }
        }
        lifecycle
    }
}

/// Makes `source_file = PATH` into `filebase64(PATH)`, so that the file is found and gathered as any other is.
fn read_source_file(body: &mut Body) {
    let Some(path) = body.take("source_file") else { return };
    let span = path.span;
    let call = Call { name: "filebase64".into(), name_span: span, arguments: vec![path], spread: false };
    let value = Expr { kind: ExprKind::Call(Box::new(call)), span };
    body.attributes.push(Attribute { name: "source_file".into(), name_span: span, value });
}
