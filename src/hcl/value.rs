//! Values and their types. A value never changes, and its clone shares everything.
//!
//! The two are defined by each other: a null has a type, and an optional attribute's type has a default value.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::{Arc, OnceLock};

use unicode_normalization::{IsNormalized, is_nfc_quick};

use unicode_normalization::UnicodeNormalization;

use super::Number;

pub type Name = Arc<str>;

#[derive(Clone)]
pub struct Value {
    pub data: Data,
    /// Covers all that the value holds. What it holds may have marks of its own.
    pub mark: Mark,
}

#[derive(Clone)]
pub enum Data {
    Null(Type),
    Bool(bool),
    Number(Number),
    /// In Unicode's normal form C, as Terraform's strings are.
    String(Arc<str>),
    Tuple(Arc<Collection<Value>>),
    List(Arc<Collection<Value>>),
    /// Sorted, distinct and without marks, since the order would give a sensitive element away.
    Set(Arc<Collection<Value>>),
    /// Sorted by name, as is a map.
    Object(Arc<Collection<(Name, Value)>>),
    Map(Arc<Collection<(Name, Value)>>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    #[default]
    Plain,
    /// Sensitive for a reason outside the configuration, which therefore need not admit to it.
    Imposed,
    Sensitive,
    /// A sensitive value was used as a name in it, so not even its names may be shown.
    SensitiveNames,
    /// It stands in for what a preview is not given. No expression yields it, but a collection may hold it.
    Withheld,
}

pub struct Collection<T> {
    /// An object shares them with the map that it is converted to.
    items: Arc<Vec<T>>,
    /// Given for a list, a set and a map. Worked out on first use for the others.
    ty: OnceLock<Type>,
    summary: Summary,
}

/// What would otherwise take a walk, and a walk over shared parts can be exponential.
#[derive(Clone, Copy, Default)]
struct Summary {
    weight: usize,
    depth: usize,
    mark: Mark,
}

impl Value {
    pub const NULL: Self = Self::null(Type::Any);

    pub const WITHHELD: Self = Self { data: Data::Null(Type::Any), mark: Mark::Withheld };

    pub const fn null(ty: Type) -> Self {
        Self { data: Data::Null(ty), mark: Mark::Plain }
    }

    pub fn string(text: &str) -> Self {
        Data::String(normalized(text).into()).into()
    }

    pub fn tuple(items: Vec<Value>) -> Self {
        Data::Tuple(sequence(items, None)).into()
    }

    /// The items must have the type `element`.
    pub fn list(element: Type, items: Vec<Value>) -> Self {
        Data::List(sequence(items, Some(Type::list(element)))).into()
    }

    pub fn strings<S: AsRef<str>>(items: impl IntoIterator<Item = S>) -> Self {
        Self::list(Type::String, items.into_iter().map(|item| Self::string(item.as_ref())).collect())
    }

    pub fn set(element: Type, items: Vec<Value>) -> Self {
        let mark = items.iter().map(Self::deep_mark).max().unwrap_or_default();
        let mut keyed: Vec<_> = items.iter().map(|item| (item.identity(), item.unmarked())).collect();
        keyed.sort_by(|a, b| a.0.cmp(&b.0));
        keyed.dedup_by(|a, b| a.0 == b.0);
        let items = keyed.into_iter().map(|(_, item)| item).collect();
        Self { data: Data::Set(sequence(items, Some(Type::set(element)))), mark }
    }

    /// Of two entries with one name, the later counts.
    pub fn object(entries: Vec<(Name, Value)>) -> Self {
        Data::Object(mapping(entries, None)).into()
    }

    pub fn map(element: Type, entries: Vec<(Name, Value)>) -> Self {
        Data::Map(mapping(entries, Some(Type::map(element)))).into()
    }

    /// A map with the entries of this object, if it has any and all are strings. They are not copied.
    pub fn as_map_of_strings(&self) -> Option<Self> {
        let Data::Object(object) = &self.data else { return None };
        let is_fit = !object.items.is_empty() && object.items.iter().all(|(_, item)| item.as_string().is_some());
        let map = || Collection { items: object.items.clone(), ty: Type::map(Type::String).into(), ..**object };
        is_fit.then(|| Data::Map(Arc::new(map())).into())
    }

    /// A tuple, list or set like this one, with other items.
    pub fn with_items(&self, items: Vec<Value>) -> Self {
        match (&self.data, self.element_type()) {
            (Data::List(_), Some(element)) => Self::list(element.clone(), items),
            (Data::Set(_), Some(element)) => Self::set(element.clone(), items),
            _ => Self::tuple(items),
        }
    }

    /// An object or map like this one, with other entries.
    pub fn with_entries(&self, entries: Vec<(Name, Value)>) -> Self {
        match self.element_type() {
            Some(element) => Self::map(element.clone(), entries),
            None => Self::object(entries),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.data, Data::Null(_)) && !self.is_withheld()
    }

    pub fn is_withheld(&self) -> bool {
        self.mark == Mark::Withheld
    }

    pub fn holds_withheld(&self) -> bool {
        self.deep_mark() == Mark::Withheld
    }

    pub fn is_set(&self) -> bool {
        matches!(self.data, Data::Set(_))
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Data::Bool(truth) = self.data { Some(truth) } else { None }
    }

    pub fn as_number(&self) -> Option<&Number> {
        if let Data::Number(number) = &self.data { Some(number) } else { None }
    }

    pub fn as_string(&self) -> Option<&Arc<str>> {
        if let Data::String(text) = &self.data { Some(text) } else { None }
    }

    pub fn items(&self) -> Option<&[Value]> {
        match &self.data {
            Data::Tuple(items) | Data::List(items) | Data::Set(items) => Some(&items.items),
            _ => None,
        }
    }

    pub fn entries(&self) -> Option<&[(Name, Value)]> {
        match &self.data {
            Data::Object(entries) | Data::Map(entries) => Some(&entries.items),
            _ => None,
        }
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        let entries = self.entries()?;
        entries.binary_search_by(|(key, _)| (**key).cmp(name)).ok().map(|index| &entries[index].1)
    }

    /// The key and the value of each element, as `for` sees them. `None` if this is not a collection.
    pub fn elements(&self) -> Option<impl Iterator<Item = (Value, &Value)>> {
        let items = self.items();
        let entries = self.entries();
        let key = |index: usize, item: &Value| if self.is_set() { item.clone() } else { index.into() };
        (items.is_some() || entries.is_some()).then(move || {
            let items = items.into_iter().flatten().enumerate().map(move |(index, item)| (key(index, item), item));
            items.chain(entries.into_iter().flatten().map(|(name, value)| (name.clone().into(), value)))
        })
    }

    /// How many elements it holds.
    pub fn count(&self) -> usize {
        self.items().map(<[_]>::len).or(self.entries().map(<[_]>::len)).unwrap_or(0)
    }

    pub fn ty(&self) -> Type {
        match &self.data {
            Data::Null(ty) => ty.clone(),
            Data::Bool(_) => Type::Bool,
            Data::Number(_) => Type::Number,
            Data::String(_) => Type::String,
            Data::Tuple(all) | Data::List(all) | Data::Set(all) => {
                all.ty.get_or_init(|| Type::Tuple(Arc::new(all.items.iter().map(Self::ty).collect()))).clone()
            }
            Data::Object(all) | Data::Map(all) => {
                let fields = all.items.iter().map(|(name, value)| (name.clone(), value.ty()));
                all.ty.get_or_init(|| Type::object(fields)).clone()
            }
        }
    }

    /// The type of the elements of a list, a set or a map.
    pub fn element_type(&self) -> Option<&Type> {
        let ty = match &self.data {
            Data::List(all) | Data::Set(all) => all.ty.get(),
            Data::Map(all) => all.ty.get(),
            _ => None,
        };
        if let Some(Type::List(element) | Type::Set(element) | Type::Map(element)) = ty { Some(element) } else { None }
    }

    /// Its kind, with an article.
    pub fn described(&self) -> &'static str {
        match &self.data {
            Data::Null(_) => "null",
            Data::Tuple(_) => "a tuple",
            Data::Object(_) => "an object",
            _ => self.ty().described(),
        }
    }

    pub fn marked(mut self, mark: Mark) -> Self {
        self.mark = self.mark.max(mark);
        self
    }

    pub fn marked_if(self, condition: bool, mark: Mark) -> Self {
        if condition { self.marked(mark) } else { self }
    }

    /// Whether it is sensitive as a whole.
    pub fn is_sensitive(&self) -> bool {
        self.mark != Mark::Plain
    }

    /// Whether it, or anything in it, is sensitive.
    pub fn holds_secret(&self) -> bool {
        self.deep_mark() != Mark::Plain
    }

    pub fn deep_mark(&self) -> Mark {
        self.mark.max(self.collection_summary().map_or(Mark::Plain, |summary| summary.mark))
    }

    /// A copy with no mark at any depth.
    pub fn unmarked(&self) -> Self {
        if self.collection_summary().is_none_or(|summary| summary.mark == Mark::Plain) {
            return self.data.clone().into();
        }
        match self.entries() {
            Some(entries) => self.with_entries(entries.iter().map(|(name, v)| (name.clone(), v.unmarked())).collect()),
            None => self.with_items(self.items().into_iter().flatten().map(Self::unmarked).collect()),
        }
    }

    /// About how many bytes it would take if nothing in it were shared.
    pub fn weight(&self) -> usize {
        self.summary().weight
    }

    pub fn depth(&self) -> usize {
        self.summary().depth
    }

    /// Whether both are the very same collection, which is known without a look at the elements.
    pub fn shares_with(&self, other: &Value) -> bool {
        self.collection_summary().zip(other.collection_summary()).is_some_and(|(a, b)| std::ptr::eq(a, b))
    }

    /// Tells apart values of one type, and sorts them as Terraform sorts a set.
    pub fn identity(&self) -> impl Ord + use<> {
        match &self.data {
            Data::Bool(truth) => Identity::Bool(*truth),
            Data::Number(number) => Identity::Number(number.clone()),
            Data::String(text) => Identity::Text(text.clone()),
            Data::Null(_) => Identity::Null,
            _ => {
                let mut text = String::new();
                self.write_identity(&mut text);
                Identity::Text(text.into())
            }
        }
    }

    fn write_identity(&self, out: &mut String) {
        let (open, close) = match &self.data {
            Data::Null(_) => return out.push('~'),
            Data::Bool(truth) => return out.push(if *truth { 'T' } else { 'F' }),
            Data::Number(number) => return write!(out, "{number}").unwrap_or_default(),
            Data::String(text) => return write!(out, "{text:?}").unwrap_or_default(),
            Data::Tuple(_) | Data::Object(_) => ('<', '>'),
            Data::List(_) | Data::Set(_) => ('[', ']'),
            Data::Map(_) => ('{', '}'),
        };
        out.push(open);
        for (key, value) in self.elements().into_iter().flatten() {
            if open == '{' {
                key.write_identity(out);
                out.push(':');
            }
            value.write_identity(out);
            out.push(';');
        }
        out.push(close);
    }

    fn collection_summary(&self) -> Option<&Summary> {
        match &self.data {
            Data::Tuple(all) | Data::List(all) | Data::Set(all) => Some(&all.summary),
            Data::Object(all) | Data::Map(all) => Some(&all.summary),
            _ => None,
        }
    }

    fn summary(&self) -> Summary {
        let leaf = |extra: usize| Summary { weight: size_of::<Value>() + extra, ..Summary::default() };
        let summary = match &self.data {
            Data::Null(ty) => Summary::of_type(ty),
            Data::Number(number) => leaf(number.weight()),
            Data::String(text) => leaf(text.len()),
            _ => self.collection_summary().copied().unwrap_or(leaf(0)),
        };
        Summary { mark: summary.mark.max(self.mark), ..summary }
    }
}

/// `text` in Unicode's normal form C.
pub fn normalized(text: &str) -> Cow<'_, str> {
    if text.is_ascii() || is_nfc_quick(text.chars()) == IsNormalized::Yes {
        Cow::Borrowed(text)
    } else {
        Cow::Owned(text.nfc().collect())
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Identity {
    Bool(bool),
    Number(Number),
    Text(Arc<str>),
    Null,
}

impl Summary {
    /// A null or an empty collection still has a type, which can grow as a value can.
    fn of_type(ty: &Type) -> Self {
        let (depth, size) = ty.extent();
        Self { weight: size.saturating_mul(size_of::<Value>()), depth, mark: Mark::Plain }
    }

    fn holding(self, item: &Value, name: &str) -> Self {
        let item = item.summary();
        Self {
            weight: self.weight.saturating_add(item.weight).saturating_add(name.len()),
            depth: self.depth.max(item.depth + 1),
            mark: self.mark.max(item.mark),
        }
    }
}

/// An empty collection is measured by its type. Any other is measured by its items, which the caller adds.
fn starting_summary(ty: Option<&Type>, is_empty: bool) -> Summary {
    match ty {
        Some(ty) if is_empty => Summary::of_type(ty),
        _ => Summary::of_type(&Type::Any),
    }
}

fn sequence(items: Vec<Value>, ty: Option<Type>) -> Arc<Collection<Value>> {
    let empty = starting_summary(ty.as_ref(), items.is_empty());
    let summary = items.iter().fold(empty, |summary, item| summary.holding(item, ""));
    Arc::new(Collection { items: items.into(), ty: ty.map(OnceLock::from).unwrap_or_default(), summary })
}

fn mapping(mut items: Vec<(Name, Value)>, ty: Option<Type>) -> Arc<Collection<(Name, Value)>> {
    if !items.is_sorted_by(|a, b| a.0 < b.0) {
        items.sort_by(|a, b| a.0.cmp(&b.0));
        items.dedup_by(|later, kept| {
            let same = later.0 == kept.0;
            if same {
                std::mem::swap(later, kept);
            }
            same
        });
    }
    let empty = starting_summary(ty.as_ref(), items.is_empty());
    let summary = items.iter().fold(empty, |summary, (name, item)| summary.holding(item, name));
    Arc::new(Collection { items: items.into(), ty: ty.map(OnceLock::from).unwrap_or_default(), summary })
}

/// The language's `==`: kinds and element types must agree, any null equals any other, and marks do not count.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (&self.data, &other.data) {
            (Data::Null(_), Data::Null(_)) => true,
            (Data::Bool(a), Data::Bool(b)) => a == b,
            (Data::Number(a), Data::Number(b)) => a == b,
            (Data::String(a), Data::String(b)) => a == b,
            (Data::Tuple(a), Data::Tuple(b)) | (Data::List(a), Data::List(b)) | (Data::Set(a), Data::Set(b)) => {
                Arc::ptr_eq(a, b) || (a.items == b.items && self.element_type() == other.element_type())
            }
            (Data::Object(a), Data::Object(b)) | (Data::Map(a), Data::Map(b)) => {
                Arc::ptr_eq(a, b) || (a.items == b.items && self.element_type() == other.element_type())
            }
            _ => false,
        }
    }
}

impl Eq for Value {}

/// Shows only the kind, so that a stray `{:?}` cannot put a secret in a log.
impl std::fmt::Debug for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.described())
    }
}

impl From<Data> for Value {
    fn from(data: Data) -> Self {
        Self { data, mark: Mark::Plain }
    }
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Data::Bool(truth).into()
    }
}

impl From<Number> for Value {
    fn from(number: Number) -> Self {
        Data::Number(number).into()
    }
}

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        Number::from(number as u64).into()
    }
}

/// The name must be in normal form, as the names in a value are.
impl From<Name> for Value {
    fn from(name: Name) -> Self {
        Data::String(name).into()
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::string(&text)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    /// In a constraint, whatever is given. As a value's type, that of a bare `null`.
    Any,
    String,
    Number,
    Bool,
    List(Arc<Type>),
    Set(Arc<Type>),
    Map(Arc<Type>),
    Tuple(Arc<Vec<Type>>),
    /// Sorted by name.
    Object(Arc<Vec<Field>>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: Name,
    pub ty: Type,
    /// In a constraint, what an `optional` attribute gets when it is missing or null.
    pub default: Option<Value>,
}

impl Type {
    pub fn list(element: Type) -> Self {
        Self::List(Arc::new(element))
    }

    pub fn set(element: Type) -> Self {
        Self::Set(Arc::new(element))
    }

    pub fn map(element: Type) -> Self {
        Self::Map(Arc::new(element))
    }

    /// `fields` must be sorted by name.
    pub fn object(fields: impl IntoIterator<Item = (Name, Type)>) -> Self {
        Self::Object(Arc::new(fields.into_iter().map(|(name, ty)| Field { name, ty, default: None }).collect()))
    }

    pub fn is_primitive(&self) -> bool {
        matches!(self, Self::String | Self::Number | Self::Bool)
    }

    pub fn has_any(&self) -> bool {
        *self == Self::Any || self.parts().any(Self::has_any)
    }

    /// The type of the values that meet this constraint.
    pub fn without_defaults(&self) -> Self {
        match self {
            _ if !self.has_defaults() => self.clone(),
            Self::List(element) => Self::list(element.without_defaults()),
            Self::Set(element) => Self::set(element.without_defaults()),
            Self::Map(element) => Self::map(element.without_defaults()),
            Self::Object(fields) => Self::object(fields.iter().map(|f| (f.name.clone(), f.ty.without_defaults()))),
            _ => Self::Tuple(Arc::new(self.parts().map(Self::without_defaults).collect())),
        }
    }

    /// How deep it is, and how many types it holds.
    pub fn extent(&self) -> (usize, usize) {
        let parts = self.parts().map(Self::extent);
        parts.fold((0, 1), |(depth, size), part| (depth.max(part.0 + 1), size.saturating_add(part.1)))
    }

    /// Its kind, with an article.
    pub fn described(&self) -> &'static str {
        match self {
            Self::Any => "any value",
            Self::String => "a string",
            Self::Number => "a number",
            Self::Bool => "a bool",
            Self::List(_) => "a list",
            Self::Set(_) => "a set",
            Self::Map(_) => "a map",
            Self::Tuple(_) => "a tuple",
            Self::Object(_) => "an object",
        }
    }

    fn has_defaults(&self) -> bool {
        matches!(self, Self::Object(fields) if fields.iter().any(|field| field.default.is_some()))
            || self.parts().any(Self::has_defaults)
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = &Type> {
        let (types, fields): (&[Type], &[Field]) = match self {
            Self::List(element) | Self::Set(element) | Self::Map(element) => (std::slice::from_ref(element), &[]),
            Self::Tuple(items) => (items, &[]),
            Self::Object(fields) => (&[], fields),
            _ => (&[], &[]),
        };
        types.iter().chain(fields.iter().map(|field| &field.ty))
    }
}
