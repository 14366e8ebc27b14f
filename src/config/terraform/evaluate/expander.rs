//! The one owner of `count`, `for_each` and `enabled`: it makes the instances, counts them, and remembers a module's.

use std::ops::Range;

use crate::config::terraform::address::InstanceKey;
use crate::config::terraform::module::Repetition;
use crate::hcl::syntax::Expr;
use crate::hcl::{Context, Data, Error, Result, Scope, Value};
use crate::model::Code;

pub struct Expander {
    /// By frame.
    modules: Vec<Vec<ModuleInstance>>,
    /// By frame, and by instance of the calling module: which of the frame's instances are its own.
    ranges: Vec<Vec<Range<usize>>>,
    /// Of resources and modules together.
    pub total: usize,
}

/// One instance of a block.
#[derive(Clone, Default)]
pub struct Instance {
    pub key: InstanceKey,
    pub each_value: Option<Value>,
}

#[derive(Default)]
pub struct ModuleInstance {
    pub instance: Instance,
    /// Among the instances of the calling module.
    pub parent: usize,
    /// What the addresses inside it start with, such as `module.db["eu"].`.
    pub prefix: String,
}

impl Expander {
    pub fn new(frames: usize) -> Self {
        let mut modules: Vec<Vec<ModuleInstance>> = (0..frames).map(|_| Vec::new()).collect();
        modules[0].push(ModuleInstance::default());
        Self { modules, ranges: vec![Vec::new(); frames], total: 0 }
    }

    pub fn instances(&self, frame: usize) -> &[ModuleInstance] {
        &self.modules[frame]
    }

    pub fn children(&self, frame: usize, parent: usize) -> Range<usize> {
        self.ranges[frame][parent].clone()
    }

    /// Records the instances of the call `name`, under each instance of the frame `caller`.
    pub fn record(
        &mut self,
        caller: usize,
        called: usize,
        name: &str,
        expansions: Vec<Vec<Instance>>,
        context: &Context<'_>,
    ) -> Result<()> {
        for (parent, instances) in expansions.into_iter().enumerate() {
            let start = self.modules[called].len();
            self.ranges[called].push(start..start + instances.len());
            for instance in instances {
                let prefix = format!("{}{name}{}.", self.modules[caller][parent].prefix, instance.key);
                context.charge(prefix.len())?;
                self.modules[called].push(ModuleInstance { instance, parent, prefix });
            }
        }
        Ok(())
    }
}

pub fn expand(context: &Context<'_>, repetition: &Repetition, scope: &dyn Scope) -> Result<Vec<Instance>> {
    let with = |expr: &Expr, name: &str, read: fn(&Context<'_>, &Value) -> Result<Vec<Instance>>| {
        let value = context.evaluate(expr, scope)?;
        read(context, &value).map_err(|e| e.explaining(Code::InvalidValue, format!("{name} is invalid")).at(expr.span))
    };
    match repetition {
        Repetition::Once => Ok(vec![Instance::default()]),
        Repetition::Enabled(expr) => {
            with(expr, "enabled", |context, value| Ok(vec![Instance::default(); usize::from(context.truth(value)?)]))
        }
        Repetition::Count(expr) => with(expr, "count", counted),
        Repetition::ForEach(expr) => with(expr, "for_each", keyed),
    }
}

/// The value of a whole block, from those of its instances.
pub fn gather(repetition: &Repetition, instances: Vec<(&InstanceKey, Value)>) -> Value {
    let named = |(key, value): (&InstanceKey, Value)| match key {
        InstanceKey::Name(name) => Some((name.clone(), value)),
        _ => None,
    };
    let instances = instances.into_iter();
    match repetition {
        Repetition::Once | Repetition::Enabled(_) => instances.last().map_or(Value::NULL, |(_, value)| value),
        Repetition::Count(_) => Value::tuple(instances.map(|(_, value)| value).collect()),
        Repetition::ForEach(_) => Value::object(instances.filter_map(named).collect()),
    }
}

fn counted(context: &Context<'_>, value: &Value) -> Result<Vec<Instance>> {
    let number = context.number(value)?;
    if !number.is_whole() || number < crate::hcl::Number::ZERO {
        return Err(Error::value("It must be a whole number, and not negative"));
    }
    let count = number.to_u64().map_or(usize::MAX, |count| count as usize);
    check_count(context, count)?;
    context.charge_elements(count)?;
    Ok((0..count).map(|index| Instance { key: InstanceKey::Index(index), each_value: None }).collect())
}

fn keyed(context: &Context<'_>, value: &Value) -> Result<Vec<Instance>> {
    if value.is_sensitive() {
        return Err(Error::value("It is sensitive, and its keys would be shown in addresses")
            .detail("If the keys are no secret, go over nonsensitive(toset(keys(…))) and look the values up."));
    }
    let is_ordered = matches!(value.data, Data::Tuple(_) | Data::List(_));
    let elements = if is_ordered { None } else { value.elements() };
    let Some(elements) = elements else {
        let hint = if value.items().is_some() { "Use toset to make a set of it." } else { "" };
        let summary = format!("It must be a map or a set of strings, but is {}", value.described());
        return Err(Error::value(summary).detail(hint));
    };
    check_count(context, value.count())?;
    context.charge_elements(value.count())?;
    let instances = elements.map(|(key, value)| match key.as_string() {
        Some(name) => Ok(Instance { key: InstanceKey::Name(name.clone()), each_value: Some(value.clone()) }),
        None => Err(Error::value(format!("A set must hold only strings, but this one holds {}", key.described()))),
    });
    instances.collect()
}

pub fn check_count(context: &Context<'_>, count: usize) -> Result<()> {
    let most = context.limits().instances;
    if count > most {
        Err(Error::limit("There are too many resource and module instances", "instances", most))
    } else {
        Ok(())
    }
}
