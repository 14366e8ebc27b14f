//! Finds the places in the source that spell out a sensitive value.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;

use super::Configuration;
use super::load::{NamedPath, is_source_file, named_paths};
use super::module::{Definition, Item, Module, Namespace, Resource};
use super::reference::{Reference, resolve, selected};
use super::report::SpanSet;
use crate::hcl::syntax::{Expr, ExprKind, Input, Node, parse_body, walk};
use crate::hcl::{Name, Span};
use crate::model::{Globs, Limits, decode_text};

/// The literals that flow into something sensitive, through locals, variables and outputs.
pub struct Secrets<'a> {
    pub spans: Vec<Span>,
    /// The root module's variables whose values do.
    pub variables: BTreeSet<&'a Name>,
    /// A file's content does.
    reads_files: bool,
    modules: &'a [Module],
    /// The calls of each module, and the modules that they are in.
    callers: Vec<Vec<(usize, &'a Item)>>,
    pending: Vec<(usize, &'a Expr)>,
    followed: HashSet<(usize, usize)>,
}

/// Whether a key may be sensitive, by its resource's prefix and its own name. Each is `None` if it is computed.
pub type MayBeSensitive<'a> = &'a dyn Fn(Option<&str>, Option<&str>) -> bool;

pub fn secret_places(configuration: &Configuration, sensitive: &Globs) -> BTreeMap<String, Option<Vec<Range<usize>>>> {
    let Configuration { root, modules, sources, sent, var_files, .. } = configuration;
    let files = &sent.files;
    let secrets = Secrets::find(modules, sensitive);
    let mut places = BTreeMap::new();
    for span in secrets.spans.iter().chain(sources.credentials()).copied().collect::<SpanSet>().iter() {
        let Some(source) = sources.file(span) else { continue };
        // In JSON a span counts in a string that has been unescaped, and after a byte order mark in decoded text.
        let is_exact =
            || !is_json(&source.name) && files.get(&*source.name).is_some_and(|bytes| **bytes == *source.bytes());
        if let Some(known) = places.entry(source.name.to_string()).or_insert_with(|| is_exact().then(Vec::new)) {
            known.push((span.start - source.base) as usize..(span.end - source.base) as usize);
        }
    }
    let named = named_paths(root, modules, sent);
    let may_be_read = |name: &str| named.iter().any(|path| !matches!(path, NamedPath::File(other) if other != name));
    for (name, bytes) in files {
        // Any tfvars file counts, since the one that is not in use may be meant for another workspace.
        let sets = |variable: &&Name| decode_text(bytes).is_none_or(|text| text.contains(&***variable));
        let is_tfvars = [".tfvars", ".tfvars.json"].iter().any(|ending| name.to_ascii_lowercase().ends_with(ending));
        let is_tfvars = is_tfvars || var_files.contains(name);
        let is_read = secrets.reads_files && !is_source_file(name) && may_be_read(name);
        if is_read || name.contains(".tfstate") {
            places.insert(name.clone(), None);
        } else if is_tfvars && secrets.variables.iter().any(sets) {
            let ranges = if is_json(name) { None } else { values_of(&secrets.variables, bytes) };
            places.insert(name.clone(), ranges);
        }
    }
    places
}

/// Where a tfvars file gives these variables their values, if it names them nowhere else, such as in a comment.
fn values_of(variables: &BTreeSet<&Name>, bytes: &[u8]) -> Option<Vec<Range<usize>>> {
    let text = str::from_utf8(bytes).ok()?;
    let (body, errors) = parse_body(Input::detached(text), &Limits::DEFAULT);
    let values = body.attributes.iter().filter(|attribute| variables.contains(&attribute.name));
    let places: Vec<_> = values.map(|given| given.value.span.start as usize..given.value.span.end as usize).collect();
    let lines = text.lines().filter(|line| variables.iter().any(|name| line.contains(&***name))).count();
    (errors.is_empty() && lines == places.len()).then_some(places)
}

fn is_json(name: &str) -> bool {
    name.to_ascii_lowercase().ends_with(".json")
}

impl<'a> Secrets<'a> {
    /// `sensitive` is the workspace's setting. The last of `modules` is the root.
    pub fn find(modules: &'a [Module], sensitive: &Globs) -> Self {
        Self::find_where(modules, &|prefix, name| match (prefix, name) {
            _ if sensitive.is_empty() => false,
            (Some(prefix), Some(name)) => sensitive.matches(&format!("{prefix}{name}")),
            _ => true,
        })
    }

    pub fn find_where(modules: &'a [Module], sensitive: MayBeSensitive<'_>) -> Self {
        let (spans, variables, pending, followed) = Default::default();
        let callers = vec![Vec::new(); modules.len()];
        let mut secrets = Self { spans, variables, reads_files: false, modules, callers, pending, followed };
        let items =
            || modules.iter().enumerate().flat_map(|(m, module)| module.items.iter().enumerate().map(move |i| (m, i)));
        for (module, (_, item)) in items() {
            if let Some(called) = item.as_call().and_then(|call| call.module) {
                secrets.callers[called].push((module, item));
            }
        }
        for (module, (index, item)) in items() {
            match &item.definition {
                Definition::Variable(variable) if variable.sensitive => secrets.follow(module, index),
                Definition::Output(output) if output.sensitive => secrets.follow(module, index),
                Definition::Resource(resource) if !resource.kind.is_read() => {
                    secrets.pending.extend(matching_values(resource, sensitive).into_iter().map(|expr| (module, expr)));
                }
                _ => {}
            }
            for expr in item.expressions() {
                walk(expr, &mut |node, _| match node {
                    Node::Call(call) if &*call.name == "sensitive" => {
                        secrets.pending.extend(call.arguments.iter().map(|argument| (module, argument)));
                    }
                    _ => {}
                });
            }
        }
        while let Some((module, expr)) = secrets.pending.pop() {
            secrets.trace(module, expr);
        }
        secrets
    }

    /// Treats the root module's variables of these names as sensitive too.
    pub fn with_variables(mut self, names: impl Iterator<Item = &'a str>) -> Self {
        let root = self.modules.len() - 1;
        for item in names.filter_map(|name| self.modules[root].find(Namespace::Variable, name)) {
            self.follow(root, item);
        }
        self
    }

    fn trace(&mut self, module: usize, expr: &'a Expr) {
        let modules = self.modules;
        let mut has_literal = false;
        walk(expr, &mut |node, _| match node {
            Node::Literal => has_literal = true,
            Node::Call(call) => self.reads_files |= crate::hcl::reads_files(&call.name),
            Node::Reference(root, steps, _) => {
                let Ok((Reference::Item(item), taken)) = resolve(&modules[module], root, steps) else { return };
                self.follow(module, item);
                if let Some((call, called)) = modules[module].items[item].as_call().and_then(|c| Some((c, c.module?))) {
                    let wanted = selected(&call.repetition, &steps[taken..]);
                    let outputs = modules[called].all(Namespace::Output);
                    outputs
                        .filter(|(name, _)| wanted.is_none_or(|w| w == *name))
                        .for_each(|(_, o)| self.follow(called, o));
                }
            }
        });
        if has_literal {
            self.spans.push(expr.span);
        }
        self.trace_repetition(module, expr);
    }

    /// `each.value` and an iterator stand for part of a collection, which is then as secret as they are.
    fn trace_repetition(&mut self, module: usize, expr: &'a Expr) {
        let mut roots = Vec::new();
        walk(expr, &mut |node, _| match node {
            Node::Reference(root, steps, _)
                if steps.first().and_then(|s| s.name()).is_some_and(|n| &**n == "value") =>
            {
                roots.push(root);
            }
            _ => {}
        });
        if roots.iter().all(|root| matches!(&***root, "var" | "local")) {
            return;
        }
        let items = &self.modules[module].items;
        let owner = items.partition_point(|item| item.span.start <= expr.span.start).checked_sub(1);
        let Some(owner) = owner else { return };
        if self.followed.insert((module, usize::MAX - owner)) {
            let collections: Vec<&Expr> = match &items[owner].definition {
                Definition::Call(call) => call.repetition.expression().into_iter().collect(),
                Definition::Resource(resource) => {
                    let dynamic = resource.blocks.iter().flat_map(|block| &block.dynamic).map(|(_, all)| all);
                    dynamic.chain(resource.repetition.expression()).collect()
                }
                _ => Vec::new(),
            };
            self.pending.extend(collections.into_iter().map(|collection| (module, collection)));
        }
    }

    fn follow(&mut self, module: usize, index: usize) {
        let item = &self.modules[module].items[index];
        match &item.definition {
            _ if !self.followed.insert((module, index)) => {}
            Definition::Local(value) => self.pending.push((module, value)),
            Definition::Resource(resource) => {
                self.pending.extend(resource.arguments.get("input").map(|input| (module, input)))
            }
            Definition::Output(output) => self.pending.push((module, &output.value)),
            Definition::Variable(variable) => {
                self.spans.extend(variable.default.iter().filter(|(value, _)| !value.is_null()).map(|(_, span)| *span));
                for (outer, caller) in &self.callers[module] {
                    let argument = caller.as_call().and_then(|call| call.arguments.get(&item.name));
                    self.pending.extend(argument.map(|argument| (*outer, &argument.value)));
                }
                if module == self.modules.len() - 1 {
                    self.variables.insert(&item.name);
                }
            }
            _ => {}
        }
    }
}

fn matching_values<'a>(resource: &'a Resource, sensitive: MayBeSensitive<'_>) -> Vec<&'a Expr> {
    let prefix =
        resource.arguments.get("path_prefix").map_or(Some(""), |prefix| prefix.as_string().map(|text| &**text));
    let may_match = |name: Option<&Expr>| sensitive(prefix, name.and_then(Expr::as_string).map(|name| &**name));
    let blocks = resource.blocks.iter().map(|block| &block.arguments).filter(|block| may_match(block.get("path")));
    let mut values: Vec<&Expr> = blocks.filter_map(|block| block.get("value")).collect();
    match resource.arguments.get("subkeys") {
        Some(Expr { kind: ExprKind::Object(entries), .. }) => {
            values.extend(entries.iter().filter(|(name, _)| may_match(Some(name))).map(|(_, value)| value));
        }
        Some(computed) if may_match(None) => values.push(computed),
        _ => {}
    }
    values
}
