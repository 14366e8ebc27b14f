//! One folder's declarations, decoded but not evaluated.

use std::collections::{BTreeMap, BTreeSet};

use super::address::Path;
use super::report::warning;
use super::schema::Kind;
use crate::hcl::syntax::{Body, Expr};
use crate::hcl::{Error, Name, Span, Type, Value, suggestion};
use crate::model::Code;

#[derive(Default)]
pub struct Module {
    pub folder: String,
    pub items: Vec<Item>,
    pub names: BTreeMap<Namespace, BTreeMap<Name, usize>>,
    pub moves: Vec<Move>,
    pub removals: Vec<Removal>,
    /// The types that were refused as unsupported. A reference to one is not a second mistake.
    pub foreign_types: BTreeSet<Name>,
    /// The values of settings that kvplan passes over.
    pub ignored: Vec<Expr>,
    /// A file could not be parsed, so a name that seems to be missing may not be.
    pub incomplete: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Namespace {
    Variable,
    Local,
    Output,
    Resource(Kind),
    Call,
    /// By alias, which is "" for the default.
    Provider,
    Check,
    Validation,
    Import,
}

/// What becomes one node of the graph, each time that its module is called.
pub struct Item {
    pub namespace: Namespace,
    pub name: Name,
    pub span: Span,
    pub definition: Definition,
    pub depends_on: Vec<Expr>,
    pub uses: Vec<Use>,
}

pub enum Definition {
    Variable(Box<Variable>),
    Local(Expr),
    Output(Box<Output>),
    Resource(Box<Resource>),
    Call(Box<Call>),
    Provider(Box<Provider>),
    /// A `check` block, or the validations of a variable that look beyond it.
    Conditions(Vec<Condition>),
    Import(Box<Import>),
}

/// A reference to an item of the same module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Use {
    pub item: usize,
    /// The one output that is used of a module call, as an item of that module.
    pub output: Option<usize>,
    pub demand: Demand,
}

/// Which attributes of a resource are used. What nothing uses is neither fetched nor built.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Demand {
    pub any: bool,
    pub version: bool,
    pub contents: bool,
}

pub struct Variable {
    /// `None` if it declares no type.
    pub ty: Option<Type>,
    pub default: Option<(Value, Span)>,
    pub nullable: bool,
    pub sensitive: bool,
    pub validations: Vec<Condition>,
    /// Only settings that kvplan passes over use it, so it needs no value.
    pub is_idle: bool,
}

pub struct Output {
    pub value: Expr,
    pub sensitive: bool,
    pub preconditions: Vec<Condition>,
}

pub struct Condition {
    pub condition: Expr,
    pub message: Expr,
}

pub enum Repetition {
    Once,
    Count(Expr),
    ForEach(Expr),
    Enabled(Expr),
}

pub struct Resource {
    pub kind: Kind,
    pub repetition: Repetition,
    pub provider: ProviderReference,
    pub arguments: Body,
    pub blocks: Vec<KeyBlock>,
    pub lifecycle: Lifecycle,
    /// It is declared in a `check` block, so its failure is only a warning.
    pub in_check: bool,
}

/// A `key` or `subkey` block.
pub struct KeyBlock {
    pub span: Span,
    pub arguments: Body,
    /// The iterator's name and the collection, if it is dynamic.
    pub dynamic: Option<(Name, Expr)>,
}

#[derive(Default)]
pub struct Lifecycle {
    pub prevent_destroy: Option<Span>,
    /// Whole attributes.
    pub ignored: BTreeSet<&'static str>,
    pub ignored_subkeys: BTreeSet<Name>,
    pub preconditions: Vec<Condition>,
    pub postconditions: Vec<Condition>,
}

pub struct Call {
    pub source: Option<Expr>,
    pub version: Option<Span>,
    /// Set once the source is loaded.
    pub module: Option<usize>,
    pub repetition: Repetition,
    pub arguments: BTreeMap<Name, Argument>,
    /// By the alias that the called module knows it under.
    pub providers: BTreeMap<Name, ProviderReference>,
}

pub struct Argument {
    pub name_span: Span,
    pub value: Expr,
    pub uses: Vec<Use>,
}

pub struct Provider {
    pub repetition: Repetition,
    pub datacenter: Option<Expr>,
    pub namespace: Option<Expr>,
    /// Stands for its `address`, which is never evaluated. It is empty without one.
    pub agent: String,
}

#[derive(Default)]
pub struct ProviderReference {
    pub alias: Name,
    /// Picks an instance of a provider with `for_each`.
    pub key: Option<Expr>,
    pub span: Span,
}

pub struct Import {
    pub repetition: Repetition,
    /// Each step of the address, and its key.
    pub to: Vec<(String, Option<Expr>)>,
    pub id: Expr,
}

pub struct Move {
    pub from: Path,
    pub to: Path,
    pub span: Span,
}

pub struct Removal {
    pub from: Path,
    pub destroy: bool,
    pub span: Span,
}

impl Module {
    pub fn find(&self, namespace: Namespace, name: &str) -> Option<usize> {
        self.names.get(&namespace)?.get(name).copied()
    }

    /// The names and the items of a namespace, in order of name.
    pub fn all(&self, namespace: Namespace) -> impl Iterator<Item = (&Name, usize)> {
        self.names.get(&namespace).into_iter().flatten().map(|(name, item)| (name, *item))
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.items.iter().flat_map(Item::expressions)
    }

    pub fn variable(&self, name: &str) -> Option<&Variable> {
        match &self.items[self.find(Namespace::Variable, name)?].definition {
            Definition::Variable(variable) => Some(variable),
            _ => None,
        }
    }

    /// The item that one step of an address names, such as `module.db` or `consul_keys.app`.
    pub fn find_step(&self, step: &str) -> Option<usize> {
        match step.split_once('.')? {
            ("module", name) => self.find(Namespace::Call, name),
            (type_name, name) => self.find(Namespace::Resource(Kind::named(type_name, false)?), name),
        }
    }

    pub fn unused_variable(&self, name: &str) -> Error {
        let declared = self.all(Namespace::Variable).map(|(name, _)| &**name);
        warning(Code::UnusedVariable, format!("The variable {name:?} is given a value, but is not declared"))
            .detail(suggestion(name, declared))
    }
}

impl Item {
    /// Its address within its module.
    pub fn address(&self) -> String {
        let name = &self.name;
        match self.namespace {
            Namespace::Variable => format!("var.{name}"),
            Namespace::Local => format!("local.{name}"),
            Namespace::Output => format!("output.{name}"),
            Namespace::Resource(kind) => format!("{}.{name}", kind.address()),
            Namespace::Call => format!("module.{name}"),
            Namespace::Provider if name.is_empty() => "provider.consul".to_owned(),
            Namespace::Provider => format!("provider.consul.{name}"),
            Namespace::Check => format!("check.{name}"),
            Namespace::Validation => format!("var.{name} (validation)"),
            Namespace::Import => format!("import[{name}]"),
        }
    }

    pub fn as_call(&self) -> Option<&Call> {
        if let Definition::Call(call) = &self.definition { Some(call) } else { None }
    }

    pub fn as_resource(&self) -> Option<&Resource> {
        if let Definition::Resource(resource) = &self.definition { Some(resource) } else { None }
    }

    pub fn repetition(&self) -> Option<&Repetition> {
        match &self.definition {
            Definition::Resource(resource) => Some(&resource.repetition),
            Definition::Call(call) => Some(&call.repetition),
            Definition::Provider(provider) => Some(&provider.repetition),
            Definition::Import(import) => Some(&import.repetition),
            _ => None,
        }
    }

    /// Every expression in it that is evaluated in a plan.
    pub fn expressions(&self) -> Vec<&Expr> {
        fn of(conditions: &[Condition]) -> impl Iterator<Item = &Expr> {
            conditions.iter().flat_map(Condition::expressions)
        }
        match &self.definition {
            Definition::Variable(variable) => of(&variable.validations).collect(),
            Definition::Local(value) => vec![value],
            Definition::Output(output) => of(&output.preconditions).chain([&output.value]).collect(),
            Definition::Conditions(conditions) => of(conditions).collect(),
            Definition::Resource(resource) => {
                let bodies = resource.blocks.iter().map(|block| &block.arguments).chain([&resource.arguments]);
                (bodies.flat_map(|body| &body.attributes).map(|attribute| &attribute.value))
                    .chain(resource.blocks.iter().flat_map(|block| &block.dynamic).map(|(_, collection)| collection))
                    .chain(of(&resource.lifecycle.preconditions).chain(of(&resource.lifecycle.postconditions)))
                    .chain(resource.repetition.expression().into_iter().chain(&resource.provider.key))
                    .collect()
            }
            Definition::Call(call) => (call.arguments.values().map(|argument| &argument.value))
                .chain(call.providers.values().flat_map(|provider| &provider.key))
                .chain(call.repetition.expression())
                .collect(),
            Definition::Provider(provider) => {
                provider.datacenter.iter().chain(&provider.namespace).chain(provider.repetition.expression()).collect()
            }
            Definition::Import(import) => import
                .to
                .iter()
                .flat_map(|(_, key)| key)
                .chain([&import.id])
                .chain(import.repetition.expression())
                .collect(),
        }
    }
}

impl Demand {
    pub const ALL: Self = Self { any: true, version: true, contents: true };

    pub fn of_attribute(name: &str) -> Self {
        Self { any: true, version: name == "version", contents: matches!(name, "key" | "subkey" | "subkeys" | "var") }
    }

    pub fn add(&mut self, other: Self) {
        self.any |= other.any;
        self.version |= other.version;
        self.contents |= other.contents;
    }
}

impl Condition {
    pub fn expressions(&self) -> [&Expr; 2] {
        [&self.condition, &self.message]
    }
}

impl Repetition {
    pub fn expression(&self) -> Option<&Expr> {
        match self {
            Self::Once => None,
            Self::Count(expr) | Self::ForEach(expr) | Self::Enabled(expr) => Some(expr),
        }
    }

    /// Whether its instances have keys.
    pub fn is_keyed(&self) -> bool {
        matches!(self, Self::Count(_) | Self::ForEach(_))
    }
}

impl Resource {
    /// Whether it may read Consul, as a data source or through the older blocks with a `name`.
    pub fn reads(&self) -> bool {
        self.kind.is_read() || self.blocks.iter().any(|block| block.arguments.get("name").is_some())
    }
}
