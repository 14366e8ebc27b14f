//! Runs a template. Where a condition is unknown it takes both ways, and what goes wrong there is only a doubt.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::functions::{self, Problem};
use super::lookups::{self, Answer, Lookups};
use super::outcome::Outcome;
use super::regexes::{self, Regexes};
use super::syntax::{Keyword, Node, Parsed, Pipeline, Term};
use super::value::{Piece, Symbol, Value, append};

/// Work is counted in bytes handled. It bounds both time and memory.
pub const MOST_WORK: usize = 32 << 20;
const WORK_OF_A_STEP: usize = 128;
const MOST_DEPTH: usize = 100;
/// They wait until they have something to give.
const NEVER_EMPTY: [&str; 5] = ["secret", "nomadVar", "pkiCert", "caLeaf", "node"];

/// Why the nodes that follow are not run.
enum Stop {
    Break,
    Continue,
    Failed(String),
    PastLimit,
}

type Run<T = ()> = Result<T, Stop>;

struct Variable {
    name: String,
    value: Value,
    declared_under: Option<Symbol>,
}

struct Renderer<'a, 'k> {
    defined: &'a BTreeMap<String, Vec<Node>>,
    environment: &'a BTreeMap<String, String>,
    fails_on_missing_field: bool,
    lookups: Lookups<'k>,
    regexes: Regexes,
    outcome: Outcome,
    variables: Vec<Variable>,
    /// A map, until something unknown is done to it.
    scratch: Value,
    /// The unknown conditions on which it depends whether this point is reached.
    condition: Option<Symbol>,
    /// Set once a `break` or a `continue` may have been taken, for the rest of that loop.
    maybe_skipped: Option<Symbol>,
    /// How often a variable or the scratch has been made unknown.
    blurs: usize,
    line: u32,
    work_left: usize,
    depth: usize,
}

pub fn render(
    parsed: &Parsed,
    environment: &BTreeMap<String, String>,
    fails_on_missing_field: bool,
    lookups: Lookups<'_>,
    most_work: usize,
) -> Outcome {
    let mut renderer = Renderer {
        defined: &parsed.defined,
        environment,
        fails_on_missing_field,
        lookups,
        regexes: Regexes::default(),
        outcome: Outcome::default(),
        variables: Vec::new(),
        scratch: Value::map([]),
        condition: None,
        maybe_skipped: None,
        blurs: 0,
        line: 1,
        work_left: most_work,
        depth: 0,
    };
    match renderer.template(&parsed.body, Value::Nil) {
        Ok(()) => {}
        Err(Stop::Failed(why)) => renderer.outcome.failure = Some(why),
        Err(Stop::Break | Stop::Continue) => renderer.outcome.failure = Some("it leaves a loop outside any".to_owned()),
        Err(Stop::PastLimit) => renderer.outcome.give_up("takes more work than kvplan gives a template"),
    }
    renderer.outcome
}

impl Renderer<'_, '_> {
    fn template(&mut self, body: &[Node], argument: Value) -> Run {
        let callers = std::mem::take(&mut self.variables);
        self.declare("", argument.clone());
        let ran = self.nodes(body, &argument);
        self.variables = callers;
        ran
    }

    fn call_template(&mut self, name: &str, argument: Value) -> Run {
        let body = self.defined.get(name).ok_or_else(|| self.failure("it calls a template that is not defined"))?;
        self.template(body, argument)
    }

    fn nodes(&mut self, nodes: &[Node], dot: &Value) -> Run {
        self.spend(0)?;
        let in_scope = self.variables.len();
        self.depth += 1;
        let ran = nodes.iter().try_for_each(|node| self.node(node, dot));
        self.depth -= 1;
        self.variables.truncate(in_scope);
        ran
    }

    fn node(&mut self, node: &Node, dot: &Value) -> Run {
        match node {
            Node::Text(text) => self.print(vec![Piece::Known(text.clone())]),
            Node::Print(pipeline) => {
                let value = self.pipeline(pipeline, dot)?;
                if pipeline.variables.is_empty() { self.print(value.printed()) } else { Ok(()) }
            }
            Node::Control { keyword, pipeline, body, otherwise } => {
                let in_scope = self.variables.len();
                let ran = match keyword {
                    Keyword::Range => self.range(pipeline, body, otherwise, dot),
                    _ => self.branch(*keyword, pipeline, body, otherwise, dot),
                };
                self.variables.truncate(in_scope);
                ran
            }
            Node::Call { name, argument } => {
                let argument = argument.as_ref().map(|pipeline| self.pipeline(pipeline, dot)).transpose()?;
                self.call_template(name, argument.unwrap_or(Value::Nil))
            }
            Node::Break => Err(Stop::Break),
            Node::Continue => Err(Stop::Continue),
        }
    }

    fn branch(&mut self, keyword: Keyword, pipeline: &Pipeline, body: &[Node], otherwise: &[Node], dot: &Value) -> Run {
        let value = self.pipeline(pipeline, dot)?;
        let inner_dot = if keyword == Keyword::With { &value } else { dot };
        match value.truth() {
            Some(true) => self.nodes(body, inner_dot),
            Some(false) => self.nodes(otherwise, dot),
            None => {
                self.perhaps(Symbol::of((&value, true)), |this| this.nodes(body, inner_dot))?;
                self.perhaps(Symbol::of((&value, false)), |this| this.nodes(otherwise, dot))
            }
        }
    }

    fn range(&mut self, pipeline: &Pipeline, body: &[Node], otherwise: &[Node], dot: &Value) -> Run {
        let collection = self.commands(pipeline, dot)?;
        let numbered = |(index, item)| (Value::Int(index as i64), item);
        let members: Vec<(Value, Value)> = match &collection {
            Value::Nil => Vec::new(),
            Value::List(items) => items.iter().cloned().enumerate().map(numbered).collect(),
            Value::Map(entries) => entries.iter().map(|(name, value)| (Value::text(&**name), value.clone())).collect(),
            Value::Int(count) => {
                self.spend(usize::try_from(*count).unwrap_or(0).saturating_mul(WORK_OF_A_STEP))?;
                (0..*count).map(Value::Int).enumerate().map(numbered).collect()
            }
            known if known.is_known() => return Err(self.failure("`range` is given neither a list nor a map")),
            _ => return self.range_over_unknown(&collection, pipeline, body, otherwise, dot),
        };
        if members.is_empty() {
            self.bind(pipeline, &[collection.clone(), collection])?;
            return self.nodes(otherwise, dot);
        }
        let outer = self.maybe_skipped;
        let ran = members.into_iter().try_for_each(|(index, item)| self.round(pipeline, body, index, item));
        let ran = self.end_loop(ran);
        self.maybe_skipped = outer;
        ran
    }

    fn range_over_unknown(
        &mut self,
        collection: &Value,
        pipeline: &Pipeline,
        body: &[Node],
        otherwise: &[Node],
        dot: &Value,
    ) -> Run {
        self.doubt(Symbol::of(("range", collection)), "loops over something that kvplan cannot know");
        let outer = self.maybe_skipped;
        // A round that changes a variable makes it unknown, and a second round then stands for all later ones.
        for round in 0..2 {
            let blurs = self.blurs;
            let index = Value::unknown(("index", round, collection));
            let item = Value::unknown(("item", round, collection));
            self.perhaps(Symbol::of(&item), |this| this.round(pipeline, body, index, item))?;
            if self.blurs == blurs {
                break;
            }
        }
        self.maybe_skipped = outer;
        self.bind(pipeline, &[collection.clone(), collection.clone()])?;
        self.perhaps(Symbol::of(("empty", collection)), |this| this.nodes(otherwise, dot))
    }

    fn round(&mut self, pipeline: &Pipeline, body: &[Node], index: Value, item: Value) -> Run {
        let in_scope = self.variables.len();
        self.bind(pipeline, &[index, item.clone()])?;
        let ran = self.nodes(body, &item);
        self.variables.truncate(in_scope);
        if let Err(Stop::Continue) = ran { Ok(()) } else { ran }
    }

    fn end_loop(&mut self, ran: Run) -> Run {
        match ran {
            Err(Stop::Break) => Ok(()),
            Err(Stop::Failed(why)) if self.maybe_skipped.is_some() => {
                self.may_fail(&why);
                Ok(())
            }
            other => other,
        }
    }

    /// Runs something that is reached only if the unknown `condition` holds.
    fn perhaps(&mut self, condition: Symbol, run: impl FnOnce(&mut Self) -> Run) -> Run {
        let outer = self.condition;
        let mark = Symbol::of((outer, condition));
        self.condition = Some(mark);
        self.outcome.branch_marks.insert(mark);
        self.outcome.output.push(Piece::Unknown(mark));
        match run(self) {
            Ok(()) => {}
            Err(Stop::Failed(why)) => self.may_fail(&why),
            Err(Stop::Break | Stop::Continue) => self.maybe_skipped = Some(Symbol::of((self.maybe_skipped, mark))),
            Err(Stop::PastLimit) => return Err(Stop::PastLimit),
        }
        self.outcome.output.push(Piece::Unknown(mark));
        self.condition = outer;
        Ok(())
    }

    /// `None` if this point is surely reached.
    fn uncertainty(&self) -> Option<Symbol> {
        self.condition.or(self.maybe_skipped).map(|_| Symbol::of((self.condition, self.maybe_skipped)))
    }

    fn pipeline(&mut self, pipeline: &Pipeline, dot: &Value) -> Run<Value> {
        let value = self.commands(pipeline, dot)?;
        self.bind(pipeline, std::slice::from_ref(&value))?;
        Ok(value)
    }

    /// The last variable takes the last value.
    fn bind(&mut self, pipeline: &Pipeline, values: &[Value]) -> Run {
        for (name, value) in pipeline.variables.iter().rev().zip(values.iter().rev()) {
            if !pipeline.assigns {
                self.declare(name, value.clone());
                continue;
            }
            let uncertainty = self.uncertainty();
            let position = self.position_of(name)?;
            if self.variables[position].declared_under == uncertainty {
                self.variables[position].value = value.clone();
            } else {
                let either = Symbol::of((&self.variables[position].value, value, uncertainty));
                self.doubt(either, "sets a variable under a condition that kvplan cannot know");
                self.variables[position].value = Value::Unknown(either);
                self.blurs += 1;
            }
        }
        Ok(())
    }

    fn declare(&mut self, name: &str, value: Value) {
        self.note_work(name.len());
        self.variables.push(Variable { name: name.to_owned(), value, declared_under: self.uncertainty() });
    }

    fn position_of(&mut self, name: &str) -> Run<usize> {
        self.note_work(self.variables.len().saturating_mul(name.len()));
        let position = self.variables.iter().rposition(|variable| variable.name == name);
        position.ok_or_else(|| self.failure("a variable is not defined"))
    }

    fn commands(&mut self, pipeline: &Pipeline, dot: &Value) -> Run<Value> {
        self.line = pipeline.line;
        self.depth += 1;
        let last = pipeline.commands.iter().try_fold(None, |piped, terms| self.command(terms, piped, dot).map(Some));
        self.depth -= 1;
        Ok(last?.unwrap_or(Value::Nil))
    }

    fn command(&mut self, terms: &[Term], piped: Option<Value>, dot: &Value) -> Run<Value> {
        let [first, rest @ ..] = terms else { return Ok(Value::Nil) };
        if let Term::Function(name) = first
            && (name == "and" || name == "or")
        {
            return self.short_circuit(name == "or", rest, piped, dot);
        }
        let mut arguments = rest.iter().map(|term| self.term(term, dot)).collect::<Run<Vec<_>>>()?;
        arguments.extend(piped);
        match first {
            Term::Function(name) => self.call(name, &arguments),
            _ if arguments.is_empty() => self.term(first, dot),
            _ => match self.term(first, dot)? {
                known if known.is_known() => Err(self.failure("something that is not a function is given arguments")),
                method => Ok(self.cannot_tell("a method", Symbol::of((method, arguments)))),
            },
        }
    }

    /// `or` gives its first true argument, and `and` its first false one. Neither evaluates those that follow.
    fn short_circuit(&mut self, stops_at: bool, terms: &[Term], piped: Option<Value>, dot: &Value) -> Run<Value> {
        for (index, term) in terms.iter().enumerate() {
            let value = self.term(term, dot)?;
            let rest = &terms[index + 1..];
            if value.truth() == Some(stops_at) || (rest.is_empty() && piped.is_none()) {
                return Ok(value);
            } else if value.truth().is_none() {
                let mut others = Vec::from_iter(piped);
                self.perhaps(Symbol::of(&value), |this| {
                    rest.iter().try_for_each(|term| this.term(term, dot).map(|other| others.push(other)))
                })?;
                return Ok(self.cannot_tell("`and` or `or`", Symbol::of((stops_at, value, others))));
            }
        }
        piped.ok_or_else(|| self.failure("`and` or `or` is given no arguments"))
    }

    fn term(&mut self, term: &Term, dot: &Value) -> Run<Value> {
        let value = match term {
            Term::Nil => Value::Nil,
            Term::Bool(truth) => Value::Bool(*truth),
            Term::Int(number) => Value::Int(*number),
            Term::Float(number) => Value::Float(*number),
            Term::Text(text) => Value::text(&**text),
            Term::Function(name) => return self.call(name, &[]),
            Term::Path(None, fields) => self.fields(dot.clone(), fields)?,
            Term::Path(Some(name), fields) => {
                let position = self.position_of(name)?;
                self.fields(self.variables[position].value.clone(), fields)?
            }
            Term::Group(pipeline, fields) => {
                let base = self.pipeline(pipeline, dot)?;
                self.fields(base, fields)?
            }
        };
        self.spend(value.weight())?;
        Ok(value)
    }

    fn fields(&mut self, base: Value, fields: &[String]) -> Run<Value> {
        self.note_work(fields.iter().map(String::len).sum());
        // Go takes a field of nothing for nothing, unless that is a null from a list or a map.
        if base == Value::Nil && !fields.is_empty() && !self.fails_on_missing_field {
            self.doubt(Symbol::of((self.line, fields)), "reads a field of a value that is null");
            return Ok(Value::Nil);
        }
        fields.iter().try_fold(base, |value, name| self.field(&value, name))
    }

    fn field(&mut self, value: &Value, name: &str) -> Run<Value> {
        const UNSEEN_FIELDS: [&str; 5] = ["CreateIndex", "ModifyIndex", "LockIndex", "Flags", "Session"];
        match value {
            Value::Map(fields) | Value::Pair(fields) if fields.contains_key(name) => Ok(fields[name].clone()),
            Value::Map(_) if !self.fails_on_missing_field => Ok(Value::Nil),
            Value::Pair(_) if UNSEEN_FIELDS.contains(&name) => Ok(Value::unknown((value, name))),
            known if known.is_known() => Err(self.failure("a field is read that its value does not have")),
            _ => Ok(self.cannot_tell("a field", Symbol::of((value, name)))),
        }
    }

    fn call(&mut self, name: &str, arguments: &[Value]) -> Run<Value> {
        self.spend(arguments.iter().map(Value::weight).sum())?;
        let result = match (name, arguments) {
            ("env" | "mustEnv" | "envOrDefault", [Value::Text(variable), ..]) => {
                self.environment.get(&**variable).map(|value| Value::text(&**value)).ok_or(Problem::CannotTell)
            }
            ("executeTemplate", [Value::Text(template), argument @ ..]) => {
                let around = std::mem::take(&mut self.outcome.output);
                let ran = self.call_template(template, argument.first().cloned().unwrap_or(Value::Nil));
                let output = std::mem::replace(&mut self.outcome.output, around);
                return ran.map(|()| Value::joined(output));
            }
            ("executeTemplate", _) => return Err(Stop::PastLimit),
            _ if name.starts_with("scratch") => self.scratch(name, arguments),
            _ if lookups::FUNCTIONS.contains(&name) => self.look_up(name, arguments),
            _ if regexes::FUNCTIONS.contains(&name) => self.regexes.call(name, arguments, &mut self.work_left),
            _ => functions::call(name, arguments),
        };
        let unpaid = std::mem::take(&mut self.lookups.unpaid_work);
        self.note_work(unpaid);
        let value = match result {
            Ok(value) => value,
            Err(Problem::Fails(why)) => return Err(self.failure(&format!("`{name}` {why}"))),
            Err(Problem::TooLarge) => return Err(Stop::PastLimit),
            Err(Problem::CannotTell) => {
                let symbol = Symbol::of((name, arguments));
                let unknown = self.cannot_tell(&format!("`{name}`"), symbol);
                if NEVER_EMPTY.contains(&name) { Value::Present(symbol) } else { unknown }
            }
        };
        self.spend(value.weight())?;
        Ok(value)
    }

    fn look_up(&mut self, name: &str, arguments: &[Value]) -> Result<Value, Problem> {
        match self.lookups.call(name, arguments, &mut self.outcome)? {
            Answer::Value(value) => Ok(value),
            Answer::Waits(key, meanwhile) if self.uncertainty().is_none() => {
                self.outcome.missing.push(key);
                Ok(meanwhile)
            }
            Answer::Waits(_, meanwhile) => {
                let doubt = "needs a key that will be absent, under a condition that kvplan cannot know";
                self.doubt(Symbol::of(("waits", arguments)), doubt);
                Ok(meanwhile)
            }
        }
    }

    fn scratch(&mut self, method: &str, arguments: &[Value]) -> Result<Value, Problem> {
        let is_certain = self.uncertainty().is_none();
        match (method, &mut self.scratch, arguments) {
            ("scratch.Get", Value::Map(held), [Value::Text(name)]) => {
                Ok(held.get(&**name).cloned().unwrap_or(Value::Nil))
            }
            ("scratch.Key", Value::Map(held), [Value::Text(name)]) => Ok(Value::Bool(held.contains_key(&**name))),
            ("scratch.Set", Value::Map(held), [Value::Text(name), value]) if is_certain => {
                Rc::make_mut(held).insert(name.to_string(), value.clone());
                Ok(Value::text(""))
            }
            _ => {
                let symbol = Symbol::of((&self.scratch, method, arguments, self.uncertainty()));
                self.scratch = Value::Unknown(symbol);
                self.blurs += 1;
                let unknown = self.cannot_tell("`scratch`", symbol);
                Ok(if method.contains("Set") { Value::text("") } else { unknown })
            }
        }
    }

    fn cannot_tell(&mut self, what: &str, symbol: Symbol) -> Value {
        self.doubt(symbol, &format!("has a changed value go through {what}, whose result kvplan cannot know"));
        Value::Unknown(symbol)
    }

    fn may_fail(&mut self, why: &str) {
        let doubt = format!("fails under a condition that kvplan cannot know: {why}");
        self.outcome.doubts.insert(Symbol::of((why, self.uncertainty())), doubt);
    }

    fn doubt(&mut self, step: Symbol, doubt: &str) {
        let step = Symbol::of((step, self.uncertainty()));
        self.outcome.doubts.insert(step, format!("{doubt} (line {})", self.line));
    }

    fn failure(&self, why: &str) -> Stop {
        Stop::Failed(format!("on line {}, {why}", self.line))
    }

    fn print(&mut self, pieces: Vec<Piece>) -> Run {
        for piece in pieces {
            self.spend(if let Piece::Known(text) = &piece { text.len() } else { 0 })?;
            append(&mut self.outcome.output, piece);
        }
        Ok(())
    }

    /// The next step stops the rendering, if this has used up the work.
    fn note_work(&mut self, bytes: usize) {
        self.work_left = self.work_left.saturating_sub(bytes);
    }

    fn spend(&mut self, bytes: usize) -> Run {
        self.note_work(bytes.saturating_add(WORK_OF_A_STEP));
        if self.work_left == 0 || self.depth > MOST_DEPTH { Err(Stop::PastLimit) } else { Ok(()) }
    }
}
