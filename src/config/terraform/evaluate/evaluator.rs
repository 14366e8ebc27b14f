//! What one evaluation knows so far. The other files of this folder each add a part of its work.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use super::expander::Expander;
use crate::config::Inputs;
use crate::config::terraform::Configuration;
use crate::config::terraform::module::Condition;
use crate::config::terraform::moves::Moves;
use crate::config::terraform::report::{Report, SpanSet};
use crate::config::terraform::secrets::Secrets;
use crate::hcl::{Context, Error, FileSystem, Name, Result, Scope, Span, Surroundings, Value, path};
use crate::model::{self, Address, Code, Content, Declaration, Key, Rules, State, Variables};

pub struct Evaluator<'a> {
    pub(super) configuration: &'a Configuration,
    /// A value that is not there is unknown, and no mistake.
    pub(super) is_rehearsal: bool,
    pub(super) workspace: Option<Value>,
    pub(super) fallbacks: Option<&'a Variables>,
    pub(super) variables: &'a Variables,
    pub(super) secrets: crate::config::Secrets<'a>,
    pub(super) state: &'a State,
    pub(super) rules: &'a Rules,
    pub(super) adopt: bool,
    pub(super) context: Context<'a>,
    pub(super) moves: Moves<'a>,
    pub(super) expander: Expander,
    /// `path.module`, by module.
    pub(super) module_paths: Vec<Value>,
    /// By node, one for each instance of its module. `None` until it is evaluated, and if that fails.
    pub(super) values: Vec<Option<Vec<Value>>>,
    pub(super) call_values: RefCell<HashMap<CallUse, Value>>,
    /// The `id` and the place of the `import` blocks whose resource has not come up yet, by address.
    pub(super) imports: HashMap<String, (Name, Span)>,
    pub(super) scopes: HashMap<[Name; 3], model::Scope>,
    pub(super) owned_keys: std::cell::OnceCell<HashMap<Address, Vec<Key>>>,
    pub(super) planned: Planned,
    pub(super) key_count: usize,
    /// The lines that the workspace's settings make secret.
    pub(super) hidden: SpanSet,
    pub(super) declaration: Declaration,
    pub(super) report: Report,
}

/// A call's frame, the instance of the calling module, and the one output that is wanted.
type CallUse = (usize, usize, Option<usize>);

impl<'a> Evaluator<'a> {
    pub(super) fn new<'i: 'a>(
        configuration: &'a Configuration,
        files: &'a dyn FileSystem,
        inputs: &Inputs<'i>,
    ) -> Self {
        let Configuration { root, modules, dependencies, .. } = configuration;
        let Inputs { variables, state, rules, limits, now, seed, out_of_time, .. } = *inputs;
        let mut imposed =
            variables.iter().filter(|(_, given)| given.sensitive).map(|(name, _)| name.as_str()).peekable();
        let has_secrets = imposed.peek().is_some() || !rules.sensitive.is_empty();
        let hidden = has_secrets.then(|| Secrets::find(modules, &rules.sensitive).with_variables(imposed).spans);
        let mut context = Context::new(limits, Surroundings { files, folder: root, now, seed, out_of_time });
        context.withholds_secrets = inputs.secrets.are_withheld;
        Self {
            configuration,
            secrets: inputs.secrets,
            is_rehearsal: false,
            fallbacks: None,
            workspace: Some(Value::string(inputs.workspace)),
            variables,
            state,
            rules,
            adopt: inputs.adopt,
            context,
            moves: Moves::new(configuration, state),
            expander: Expander::new(dependencies.frames.len()),
            module_paths: modules.iter().map(|module| path::relative(root, &module.folder).into()).collect(),
            values: vec![None; dependencies.nodes.len()],
            call_values: RefCell::default(),
            imports: HashMap::new(),
            scopes: HashMap::new(),
            owned_keys: Default::default(),
            planned: Planned::default(),
            key_count: 0,
            hidden: hidden.into_iter().flatten().collect(),
            declaration: Declaration::default(),
            report: Report::default(),
        }
    }

    /// Fails with the messages of all the conditions that do not hold.
    pub(super) fn check(&self, conditions: &[Condition], scope: &dyn Scope, subject: &str) -> Result<()> {
        let mut messages = Vec::new();
        let mut first = None;
        for Condition { condition, message } in conditions {
            let value = self.context.evaluate(condition, scope);
            match value.and_then(|value| self.context.truth(&value).map_err(|error| error.at(condition.span))) {
                Ok(true) => continue,
                Ok(false) => first.get_or_insert(condition.span),
                Err(error) if error.is_unknown() && self.context.withholds_secrets => continue,
                // An earlier condition is often the guard of this one.
                Err(error) if first.is_some() && !error.is_fatal() => continue,
                Err(error) => return Err(error),
            };
            let text = self.context.evaluate_held(message, scope)?;
            messages.push(match text.holds_secret() {
                true => "The message is hidden, because it holds a sensitive value.".to_owned(),
                false => self.context.text(&text).map_err(|error| error.at(message.span))?.trim().to_owned(),
            });
        }
        let Some(span) = first else { return Ok(()) };
        Err(Error::new(Code::ConditionFailed, format!("A condition of {subject} fails"))
            .detail(messages.join(" "))
            .at(span))
    }

    /// The keys that the state gives to a resource.
    pub(super) fn owned_by(&self, address: &Address) -> &[Key] {
        let by_owner = self.owned_keys.get_or_init(|| {
            let mut by_owner = std::collections::HashMap::<_, Vec<Key>>::new();
            self.state
                .keys
                .iter()
                .for_each(|(key, held)| by_owner.entry(held.owner.clone()).or_default().push(key.clone()));
            by_owner
        });
        by_owner.get(address).map_or(&[], Vec::as_slice)
    }
}

/// What the resources that some read depends on will leave in Consul.
#[derive(Default)]
pub struct Planned {
    pub(super) keys: BTreeMap<Key, Vec<Outcome>>,
    /// The node that is reading, and all that it depends on.
    pub(super) ancestors: Option<(usize, HashSet<usize>)>,
}

#[derive(Clone)]
pub struct Outcome {
    pub(super) node: usize,
    /// `None` if it is deleted.
    pub(super) content: Option<Content>,
    pub(super) sensitive: bool,
}

/// Says which instance an error is about, since its place is the same in all of them.
pub fn naming(error: Error, address: &str) -> Error {
    if !address.contains('[') && !address.starts_with("module.") {
        return error;
    }
    let detail = format!("{} This is in {}.", error.diagnostic().detail, address.trim_end_matches('.'));
    error.detail(detail.trim_start())
}
