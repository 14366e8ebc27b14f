//! Turns the blocks of a module's files into its items.

use crate::config::terraform::address::{self, Path};
use crate::config::terraform::files::git_modules::has_credentials;
use crate::config::terraform::module::{
    Argument, Call, Condition, Definition, Import, Item, Module, Move, Namespace, Output, Provider, Removal, Variable,
};
use crate::config::terraform::report::{Report, invalid, unsupported, warning};
use crate::config::terraform::schema::{self, CALL_ARGUMENTS, TOP_BLOCKS, wrong_labels};
use crate::hcl::syntax::{Block, Body, Expr, ExprKind, Input, Node, is_identifier, parse_expression, walk};
use crate::hcl::{Context, Data, Name, Span, Type, convert, suggestion, type_constraint};
use crate::model::Code;

pub struct Decoder<'a> {
    pub module: Module,
    pub constants: &'a Context<'static>,
    pub report: &'a mut Report,
    pub is_root: bool,
    pub credentials: Vec<Span>,
}

/// Whether a variable may not have this name.
pub fn is_reserved(name: &str) -> bool {
    CALL_ARGUMENTS.contains(&name) || matches!(name, "lifecycle" | "locals")
}

/// Reports and removes what does not belong at the top of a file.
pub fn check_file(body: &mut Body, report: &mut Report) {
    let hint = |name: &str| suggestion(name, TOP_BLOCKS.map(|(kind, _)| kind));
    for stray in &body.attributes {
        let summary = format!("The argument {:?} is outside any block", stray.name);
        report.add(invalid(summary, stray.name_span).detail(hint(&stray.name)));
    }
    body.blocks.retain(|block| {
        report.add(match TOP_BLOCKS.iter().find(|(kind, _)| *kind == &*block.kind) {
            None => invalid(format!("There is no block {:?}", block.kind), block.span).detail(hint(&block.kind)),
            Some((kind, labels)) if *labels != block.labels.len() => wrong_labels(kind, *labels, block.span),
            Some(_) if block.labels.iter().all(|label| is_identifier(label)) => return true,
            Some(_) => invalid("The name is invalid", block.span)
                .detail("It starts with a letter or an underscore, and goes on with those, digits and dashes."),
        });
        false
    });
}

impl Decoder<'_> {
    pub fn block(&mut self, block: Block) {
        match &*block.kind {
            "variable" => self.variable(block),
            "locals" => self.locals(block),
            "output" => self.output(block),
            "resource" | "data" | "ephemeral" => self.resource(block, false),
            "module" => self.call(block),
            "provider" => self.provider(block),
            "check" => self.check(block),
            "moved" => self.moved(block),
            "removed" => self.removed(block),
            "import" => self.import(block),
            _ => {
                self.note_credentials(&block.body);
                self.pass_over(block.body);
            }
        }
    }

    pub(super) fn add(
        &mut self,
        namespace: Namespace,
        name: &Name,
        span: Span,
        definition: Definition,
        after: Option<Expr>,
    ) {
        let depends_on = after.map_or_else(Vec::new, |list| self.references(list));
        let item = Item { namespace, name: name.clone(), span, definition, depends_on, uses: Vec::new() };
        if self.module.find(namespace, name).is_some() {
            return self.report.add(invalid(format!("{} is declared twice", item.address()), span));
        }
        self.module.names.entry(namespace).or_default().insert(name.clone(), self.module.items.len());
        self.module.items.push(item);
    }

    /// A constant bool, and where it is set.
    pub(super) fn flag(&mut self, body: &Body, name: &str) -> Option<(bool, Span)> {
        let expr = body.get(name)?;
        let truth = self.constants.constant(expr).and_then(|value| self.constants.truth(&value));
        self.report.ok(truth.map_err(|error| error.within(expr.span))).map(|truth| (truth, expr.span))
    }

    /// JSON, and Terraform 0.11, write types and references as strings.
    pub(super) fn unquoted(&mut self, expr: Expr) -> Option<Expr> {
        let Some(text) = expr.as_string() else { return Some(expr) };
        self.report.ok(parse_expression(Input { text, base: expr.span.start + 1 }, self.constants.limits()))
    }

    pub(super) fn references(&mut self, list: Expr) -> Vec<Expr> {
        let ExprKind::Tuple(items) = list.kind else {
            self.report.add(invalid("This must be a list of references, in brackets", list.span));
            return Vec::new();
        };
        let references = items.into_iter().filter_map(|item| {
            let item = self.unquoted(item)?;
            let is_reference = item.as_reference().is_some();
            self.report.ok(is_reference.then_some(()).ok_or_else(|| invalid("This must be a reference", item.span)))?;
            Some(item)
        });
        references.collect()
    }

    pub(super) fn conditions(&mut self, body: &mut Body, kind: &str) -> Vec<Condition> {
        let conditions = body.take_blocks(kind).into_iter().filter_map(|Block { mut body, span, .. }| {
            schema::CONDITION.check(&mut body, span, self.report);
            Some(Condition { condition: body.take("condition")?, message: body.take("error_message")? })
        });
        conditions.collect()
    }

    /// The body of the block of this kind, of which there may be one.
    pub(super) fn single(&mut self, body: &mut Body, kind: &str, schema: &schema::Schema) -> Option<Body> {
        let mut blocks = body.take_blocks(kind).into_iter();
        let mut first = blocks.next()?;
        blocks.for_each(|again| self.report.add(invalid(format!("There may be only one {kind} block"), again.span)));
        schema.check(&mut first.body, first.span, self.report);
        Some(first.body)
    }

    pub(super) fn note_credentials(&mut self, body: &Body) {
        let is_credential = |name: &str| {
            ["token", "secret", "password", "auth", "key_pem", "access_key"].iter().any(|word| name.contains(word))
        };
        for attribute in &body.attributes {
            self.note_credential(&attribute.name, &attribute.value, &is_credential);
        }
        body.blocks.iter().for_each(|block| self.note_credentials(&block.body));
    }

    fn note_credential(&mut self, name: &str, value: &Expr, is_credential: &dyn Fn(&str) -> bool) {
        match &value.kind {
            ExprKind::Literal(Data::String(_)) if is_credential(name) => self.credentials.push(value.span),
            ExprKind::Tuple(items) => items.iter().for_each(|item| self.note_credential(name, item, is_credential)),
            ExprKind::Object(entries) => {
                for (key, value) in entries {
                    self.note_credential(key.as_string().map_or("", |name| name), value, is_credential);
                }
            }
            _ => {}
        }
    }

    fn variable(&mut self, Block { labels, span, mut body, .. }: Block) {
        let name = &labels[0];
        if is_reserved(name) {
            self.report.add(invalid(format!("A variable cannot be named {name:?}, which module calls use"), span));
        }
        schema::VARIABLE.check(&mut body, span, self.report);
        let sensitive =
            ["sensitive", "ephemeral"].iter().any(|name| self.flag(&body, name).is_some_and(|(set, _)| set));
        let nullable = self.flag(&body, "nullable").is_none_or(|(nullable, _)| nullable);
        let ty = body.take("type").and_then(|ty| self.unquoted(ty));
        let ty = ty.and_then(|ty| self.report.ok(type_constraint(self.constants, &ty)));
        let default = body.get("default").map(|expr| {
            let summary = format!("The default of var.{name} is invalid");
            let value = self.constants.constant(expr).and_then(|value| match value.is_null() && !nullable {
                true => Err(invalid("It is null, but the variable is not nullable", expr.span)),
                false => convert(self.constants, &value, ty.as_ref().unwrap_or(&Type::Any)),
            });
            let value = value
                .map_err(|e| e.redacted_if(sensitive).explaining(Code::InvalidVariable, summary).within(expr.span));
            (self.report.ok(value).unwrap_or(false.into()), expr.span)
        });
        // A validation that looks at other things is a node of its own, so that it cannot close a cycle.
        let conditions = self.conditions(&mut body, "validation");
        let (validations, wider): (Vec<_>, Vec<_>) = conditions.into_iter().partition(|c| refers_only_to(c, name));
        let variable = Variable { ty, default, nullable, sensitive, validations, is_idle: false };
        self.add(Namespace::Variable, name, span, Definition::Variable(Box::new(variable)), None);
        if !wider.is_empty() {
            self.add(Namespace::Validation, name, span, Definition::Conditions(wider), None);
        }
    }

    fn locals(&mut self, block: Block) {
        for stray in &block.body.blocks {
            let advice = format!("Write {} = {{ … }}.", stray.kind);
            self.report.add(invalid("A locals block holds no blocks", stray.span).detail(advice));
        }
        for local in block.body.attributes {
            self.add(Namespace::Local, &local.name, local.name_span, Definition::Local(local.value), None);
        }
    }

    fn output(&mut self, Block { labels, span, mut body, .. }: Block) {
        schema::OUTPUT.check(&mut body, span, self.report);
        let output = Output {
            value: body.take("value").unwrap_or_else(|| Expr::string("", span)),
            sensitive: self.flag(&body, "sensitive").is_some_and(|(sensitive, _)| sensitive),
            preconditions: self.conditions(&mut body, "precondition"),
        };
        self.add(Namespace::Output, &labels[0], span, Definition::Output(Box::new(output)), body.take("depends_on"));
    }

    fn call(&mut self, Block { labels, span, mut body, .. }: Block) {
        let source = body.take("source").ok_or_else(|| invalid("The argument \"source\" is required", span));
        let source = self.report.ok(source);
        let in_clear = source.as_ref().filter(|source| source.as_string().is_some_and(|text| has_credentials(text)));
        self.credentials.extend(in_clear.map(|source| source.span));
        let version = body.take("version").map(|version| version.span);
        let enabled = self.single(&mut body, "lifecycle", &schema::CALL_LIFECYCLE).and_then(|mut b| b.take("enabled"));
        let repetition = self.repetition(&mut body, enabled);
        let providers = body.take("providers").map(|map| self.passed_providers(map)).unwrap_or_default();
        let depends_on = body.take("depends_on");
        for stray in &body.blocks {
            let advice = format!("For a variable, write {} = {{ … }}.", stray.kind);
            self.report.add(invalid(format!("There is no block {:?} here", stray.kind), stray.span).detail(advice));
        }
        let arguments = body.attributes.into_iter();
        let arguments =
            arguments.map(|a| (a.name, Argument { name_span: a.name_span, value: a.value, uses: Vec::new() }));
        let call = Call { source, version, module: None, repetition, arguments: arguments.collect(), providers };
        self.add(Namespace::Call, &labels[0], span, Definition::Call(Box::new(call)), depends_on);
    }

    fn provider(&mut self, Block { labels, span, mut body, .. }: Block) {
        self.note_credentials(&body);
        if &*labels[0] == "sops" {
            return self.pass_over(body);
        } else if &*labels[0] != "consul" {
            let advice = "kvplan manages Consul KV only. Remove the block, and pass what you need of it as variables.";
            return self
                .report
                .add(unsupported(format!("The provider {:?} is not supported", labels[0]), span).detail(advice));
        }
        let alias = body.take("alias").and_then(|alias| {
            self.report.ok(alias.as_string().cloned().ok_or_else(|| invalid("An alias must be constant", alias.span)))
        });
        // An empty block in a called module only says that the module expects a provider.
        if !self.is_root && body.attributes.is_empty() && body.blocks.is_empty() {
            return;
        }
        let repetition = self.repetition(&mut body, None);
        let agent = spelling(body.get("address"));
        let provider =
            Provider { repetition, datacenter: body.take("datacenter"), namespace: body.take("namespace"), agent };
        self.check_one_consul(&provider, span);
        let ignored = body.attributes.iter().map(|a| &*a.name).chain(body.blocks.iter().map(|block| &*block.kind));
        let ignored: Vec<&str> = ignored.collect();
        if !ignored.is_empty() {
            self.ignore_settings(&ignored, span);
        }
        self.pass_over(body);
        self.add(Namespace::Provider, &alias.unwrap_or_default(), span, Definition::Provider(Box::new(provider)), None);
    }

    /// Every key goes to the workspace's cluster. Providers that only their address tells apart would be mixed up there.
    fn check_one_consul(&mut self, provider: &Provider, span: Span) {
        let datacenter = spelling(provider.datacenter.as_ref());
        let is_rival = |item: &Item| match &item.definition {
            Definition::Provider(other) => {
                other.agent != provider.agent && spelling(other.datacenter.as_ref()) == datacenter
            }
            _ => false,
        };
        let is_own_rival = provider.repetition.is_keyed() && !provider.agent.is_empty() && datacenter.is_empty();
        if is_own_rival || self.module.items.iter().any(is_rival) {
            let advice = "A workspace writes to one cluster. Give each provider its datacenter, or make a workspace \
                          for each Consul.";
            self.report.add(unsupported("Only the address tells this provider from another", span).detail(advice));
        }
    }

    fn pass_over(&mut self, body: Body) {
        self.module.ignored.extend(body.attributes.into_iter().map(|attribute| attribute.value));
        body.blocks.into_iter().for_each(|block| self.pass_over(block.body));
    }

    pub(super) fn ignore_settings(&mut self, names: &[&str], span: Span) {
        let summary = format!("These settings are ignored: {}", names.join(", "));
        let detail = "The workspace's cluster says how to reach Consul.";
        self.report.add(warning(Code::ProviderSettingIgnored, summary).detail(detail).at(span));
    }

    fn check(&mut self, Block { labels, span, mut body, .. }: Block) {
        schema::CHECK.check(&mut body, span, self.report);
        let conditions = self.conditions(&mut body, "assert");
        self.add(Namespace::Check, &labels[0], span, Definition::Conditions(conditions), None);
        body.blocks.into_iter().for_each(|data| self.resource(data, true));
    }

    fn path(&mut self, body: &mut Body, name: &str) -> Option<Path> {
        let expr = self.unquoted(body.take(name)?)?;
        self.report.ok(Path::of(expr))
    }

    fn moved(&mut self, Block { span, mut body, .. }: Block) {
        schema::MOVED.check(&mut body, span, self.report);
        if let (Some(from), Some(to)) = (self.path(&mut body, "from"), self.path(&mut body, "to")) {
            self.module.moves.push(Move { from, to, span });
        }
    }

    fn removed(&mut self, Block { span, mut body, .. }: Block) {
        self.refuse_provisioners(&mut body);
        schema::REMOVED.check(&mut body, span, self.report);
        let lifecycle = self.single(&mut body, "lifecycle", &schema::REMOVED_LIFECYCLE);
        let destroy = lifecycle.and_then(|body| self.flag(&body, "destroy")).is_some_and(|(destroy, _)| destroy);
        if let Some(from) = self.path(&mut body, "from") {
            self.module.removals.push(Removal { from, destroy, span });
        }
    }

    fn import(&mut self, Block { span, mut body, .. }: Block) {
        if !self.is_root {
            return self.report.add(invalid("Only the root module may have import blocks", span));
        }
        schema::IMPORT.check(&mut body, span, self.report);
        let to = body.take("to").and_then(|to| self.unquoted(to)).and_then(|to| self.report.ok(address::steps(to)));
        if let (Some(to), Some(id)) = (to, body.take("id")) {
            let number = self.module.names.get(&Namespace::Import).map_or(0, |imports| imports.len());
            let import = Import { repetition: self.repetition(&mut body, None), to, id };
            self.add(Namespace::Import, &number.to_string().into(), span, Definition::Import(Box::new(import)), None);
        }
    }
}

fn refers_only_to(condition: &Condition, variable: &Name) -> bool {
    let mut only = true;
    for expr in condition.expressions() {
        walk(expr, &mut |node, _| {
            if let Node::Reference(root, steps, _) = node {
                only &= &**root == "var" && steps.first().and_then(|step| step.name()) == Some(variable);
            }
        });
    }
    only
}

/// Equal for two expressions only if they certainly give the same value.
fn spelling(expr: Option<&Expr>) -> String {
    let Some(expr) = expr else { return String::new() };
    match (expr.as_string(), expr.as_reference()) {
        (Some(text), _) => format!("{text:?}"),
        (_, Some((root, steps))) if steps.iter().all(|step| step.name().is_some()) => {
            format!("{root}{:?}", Vec::from_iter(steps.iter().map(|step| step.name())))
        }
        _ => expr.span.start.to_string(),
    }
}
