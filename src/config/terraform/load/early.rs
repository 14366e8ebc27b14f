//! Evaluates a module's `source`, from the locals and variables that are known before there is a plan.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};

use crate::config::terraform::Rehearsal;
use crate::config::terraform::module::{Call, Definition, Module, Variable};
use crate::config::terraform::options::WORKSPACE_NAME;
use crate::config::terraform::reference::{Reference, resolve, wrong};
use crate::config::terraform::variable_value::read_variable;
use crate::hcl::syntax::{Expr, Step};
use crate::hcl::{Context, Error, Mark, Name, Result, Scope, Span, Type, Value, convert, path};
use crate::model::Code;

/// What all modules share.
pub struct Early<'a> {
    pub context: Context<'a>,
    pub root: &'a str,
    pub known: &'a Rehearsal<'a>,
    pub file_values: &'a BTreeMap<Name, (Value, Span)>,
    /// The root module's variables that were looked at, and the JSON that each was given, if any.
    pub consulted: RefCell<BTreeMap<String, Option<String>>>,
}

/// One module, as one call sees it.
pub struct EarlyScope<'a> {
    early: &'a Early<'a>,
    module: &'a Module,
    caller: Option<Caller<'a>>,
    /// By item. `None` while it is being evaluated.
    values: RefCell<HashMap<usize, Option<Value>>>,
    /// Another call of the module may then lead to other modules.
    pub uses_arguments: Cell<bool>,
}

pub type Caller<'a> = (&'a Call, &'a EarlyScope<'a>);

impl<'a> EarlyScope<'a> {
    pub fn new(early: &'a Early<'a>, module: &'a Module, caller: Option<Caller<'a>>) -> Self {
        Self { early, module, caller, values: RefCell::default(), uses_arguments: Cell::new(false) }
    }

    /// The error [is unknown](Error::is_unknown) if a variable has no value yet.
    pub fn source(&self, expr: &Expr) -> Result<Name> {
        let value = self.early.context.evaluate(expr, self)?;
        if value.holds_secret() {
            return Err(Error::value("A module's source may not be sensitive").at(expr.span));
        }
        self.early.context.text(&value).map_err(|error| error.within(expr.span))
    }

    fn item(&self, index: usize) -> Result<Value> {
        let item = &self.module.items[index];
        match self.values.borrow().get(&index) {
            Some(Some(known)) => return Ok(known.clone()),
            Some(None) => return Err(Error::new(Code::Cycle, format!("{} depends on itself", item.address())).fatal()),
            None => {}
        }
        self.values.borrow_mut().insert(index, None);
        let value = match &item.definition {
            Definition::Local(expr) => self.early.context.evaluate(expr, self),
            Definition::Variable(variable) => self.variable(&item.name, variable),
            _ => Err(too_late(&item.address())),
        };
        match &value {
            Ok(value) => self.values.borrow_mut().insert(index, Some(value.clone())),
            Err(_) => self.values.borrow_mut().remove(&index),
        };
        value
    }

    fn variable(&self, name: &Name, variable: &Variable) -> Result<Value> {
        let Early { context, known, file_values, consulted, .. } = self.early;
        let given = match self.caller {
            Some((call, outer)) => {
                self.uses_arguments.set(true);
                call.arguments.get(name).map(|argument| context.evaluate(&argument.value, outer)).transpose()?
            }
            None => {
                let in_file = file_values.get(name).map(|(value, _)| value.clone());
                let fallback = if in_file.is_none() { known.fallbacks.get(&**name) } else { None };
                let given = known.variables.get(&**name).or(fallback);
                let is_shown = |given: &&crate::model::Variable| !given.sensitive && !variable.sensitive;
                consulted.borrow_mut().insert(name.to_string(), given.filter(is_shown).map(|given| given.json.clone()));
                given.map(|given| read_variable(context, given, variable)).transpose()?.or(in_file)
            }
        };
        let value = match (given.filter(|given| variable.nullable || !given.is_null()), &variable.default) {
            (Some(given), _) => convert(context, &given, variable.ty.as_ref().unwrap_or(&Type::Any))
                .map_err(|error| error.redacted_if(variable.sensitive))?,
            (None, Some((default, _))) => default.clone(),
            (None, None) => return Err(Error::unknown().detail(format!("The variable {name:?} has no value."))),
        };
        Ok(value.marked_if(variable.sensitive, Mark::Sensitive))
    }
}

impl Scope for EarlyScope<'_> {
    fn lookup(&self, root: &str, steps: &[Step]) -> Result<(Value, usize)> {
        let (reference, taken) = resolve(self.module, root, steps).map_err(Error::uncatchable)?;
        let value = match reference {
            Reference::Item(index) => self.item(index)?,
            Reference::ModulePath => path::relative(self.early.root, &self.module.folder).into(),
            Reference::RootPath => Value::string("."),
            Reference::Workspace => {
                let name = self.early.known.workspace;
                self.early.consulted.borrow_mut().insert(WORKSPACE_NAME.to_owned(), name.map(str::to_owned));
                Value::string(name.ok_or_else(|| Error::unknown().detail("It needs the workspace's name."))?)
            }
            _ => return Err(too_late(root)),
        };
        Ok((value, taken))
    }
}

fn too_late(what: &str) -> Error {
    wrong(format!("A module's source cannot use {what}"))
        .detail("It may use only locals and variables that are known before the plan.")
        .uncatchable()
}
