//! Evaluates expressions.

use std::collections::BTreeMap;

use super::context::Text;
use super::print::excerpt;
use super::scope::{Binding, NoVariables, Scope};
use super::syntax::{
    Call, Conditional, Expr, ExprKind, For, Loop, Node, Operation, Operator, Part, Step, StepKind, walk,
};
use super::{Context, Data, Error, Mark, Name, Result, Span, Type, Value, convert, functions, suggestion};
use crate::model::Code;

/// Bounds the stack where templates call templates. One file alone cannot reach it.
const DEEPEST_EVALUATION: usize = 5000;

impl Context<'_> {
    pub fn evaluate(&self, expr: &Expr, scope: &dyn Scope) -> Result<Value> {
        if let ExprKind::Literal(data) = &expr.kind {
            return Ok(data.clone().into());
        }
        let depth = self.expression_depth.get();
        if depth >= DEEPEST_EVALUATION {
            return Err(Error::too_deep(self.nesting()).at(expr.span));
        }
        self.expression_depth.set(depth + 1);
        let result = self.work(size_of::<Value>()).and_then(|()| self.dispatch(expr, scope));
        self.expression_depth.set(depth);
        match result {
            Ok(value) if value.is_withheld() => Err(Error::unknown().at(expr.span)),
            result => result.map_err(|error| error.within(expr.span)),
        }
    }

    /// Evaluates something that is only held or passed on, and so need not be known.
    pub fn evaluate_held(&self, expr: &Expr, scope: &dyn Scope) -> Result<Value> {
        self.or_withheld(self.evaluate(expr, scope))
    }

    /// Evaluates an expression that may neither refer to anything nor call a function.
    pub fn constant(&self, expr: &Expr) -> Result<Value> {
        let mut call = None;
        walk(expr, &mut |node, _| {
            if let Node::Call(found) = node {
                call.get_or_insert(found.name_span);
            }
        });
        match call {
            Some(span) => Err(Error::new(Code::InvalidConfig, "A function cannot be called here").at(span)),
            None => self.evaluate(expr, &NoVariables),
        }
    }

    /// Asks the file system what a call will, even if a template's variables are unknown. Returns whether that is all.
    pub fn ask_for_files(&self, call: &Call, scope: &dyn Scope) -> bool {
        let first = call.arguments.first().and_then(|first| self.evaluate(first, scope).ok());
        let Some(first) = first.as_ref().and_then(Value::as_string) else { return false };
        match (self.call(call, scope), &*call.name) {
            (Ok(_), _) => true,
            (Err(_), "templatestring") => !functions::may_read_files(first.as_bytes()),
            (Err(_), "templatefile") => {
                let template =
                    functions::locate(self, first).and_then(|path| self.surroundings.files.read(&path).ok()?);
                template.is_none_or(|template| !functions::may_read_files(&template))
            }
            (Err(_), _) => call.arguments.iter().all(|argument| self.evaluate(argument, scope).is_ok()),
        }
    }

    /// Evaluates an expression whose failure is an answer too. Only a fatal error ends up in the outer result.
    fn attempt(&self, expr: &Expr, scope: &dyn Scope) -> Result<Result<Value>> {
        let was_catching = self.catching.replace(true);
        let result = self.evaluate(expr, scope);
        self.catching.set(was_catching);
        match result {
            Err(error) if error.is_fatal() => Err(error),
            result => Ok(result),
        }
    }

    /// Evaluates a condition, and adds its mark to `mark`.
    fn condition(&self, expr: &Expr, scope: &dyn Scope, mark: &mut Mark) -> Result<bool> {
        let value = self.evaluate(expr, scope)?;
        *mark = value.mark.max(*mark);
        self.truth(&value).map_err(|error| error.at(expr.span))
    }

    fn dispatch(&self, expr: &Expr, scope: &dyn Scope) -> Result<Value> {
        match &expr.kind {
            ExprKind::Literal(data) => Ok(data.clone().into()),
            ExprKind::Variable(name) => scope.lookup(name, &[]).map(|(value, _)| value),
            ExprKind::Parentheses(inner) => self.evaluate(inner, scope),
            ExprKind::Template(parts) => {
                let mut text = Text::new(self);
                let mut mark = Mark::Plain;
                self.render(parts, scope, &mut text, &mut mark)?;
                Ok(text.into_value().marked(mark))
            }
            ExprKind::Tuple(items) => {
                self.charge_elements(items.len())?;
                self.admit(Value::tuple(
                    items.iter().map(|item| self.evaluate_held(item, scope)).collect::<Result<_>>()?,
                ))
            }
            ExprKind::Object(items) => self.object_literal(items, scope),
            ExprKind::Traversal(traversal) => {
                let (start, taken) = match &traversal.start.kind {
                    ExprKind::Variable(name) => scope.lookup(name, &traversal.steps)?,
                    _ => (self.evaluate(&traversal.start, scope)?, 0),
                };
                self.follow(start, &traversal.steps[taken..], scope)
            }
            ExprKind::Call(call) => self.call(call, scope),
            ExprKind::Not(operand) => {
                let mut mark = Mark::Plain;
                Ok(Value::from(!self.condition(operand, scope, &mut mark)?).marked(mark))
            }
            ExprKind::Negate(operand) => {
                let value = self.evaluate(operand, scope)?;
                Ok(Value::from(self.number(&value)?.negate()?).marked(value.mark))
            }
            ExprKind::Operation(operation) => self.operation(operation, scope),
            ExprKind::Conditional(conditional) => self.conditional(conditional, scope),
            ExprKind::For(each) => match &each.key {
                Some(key) => self.for_object(each, key, scope),
                None => self.for_tuple(each, scope),
            },
        }
    }

    fn operation(&self, operation: &Operation, scope: &dyn Scope) -> Result<Value> {
        let mut left = match self.evaluate(&operation.first, scope) {
            Err(error) if error.is_fatal() => return Err(error),
            first => first,
        };
        let mut span = operation.first.span;
        for (operator, expr) in &operation.rest {
            left = match (operator, left) {
                (Operator::And | Operator::Or, left) => {
                    self.logic(*operator == Operator::Or, [(left, span), (self.attempt(expr, scope)?, expr.span)])
                }
                (_, Ok(left)) => {
                    self.evaluate(expr, scope).and_then(|right| self.apply(*operator, (left, span), (right, expr.span)))
                }
                (_, failure) => failure,
            };
            if left.as_ref().is_err_and(|error| error.is_fatal()) {
                break;
            }
            span = span.to(expr.span);
        }
        left
    }

    fn call(&self, call: &Call, scope: &dyn Scope) -> Result<Value> {
        if matches!(&*call.name, "timestamp" | "plantimestamp" | "uuid") {
            self.has_used_time_or_chance.set(true);
            if self.withholds_time_and_chance {
                return Err(Error::unknown());
            }
        }
        match (&*call.name, &call.arguments[..]) {
            ("try", [earlier @ .., last]) => {
                for expr in earlier {
                    if let Some(value) = self.catch(expr, scope)? {
                        return Ok(value);
                    }
                }
                self.evaluate(last, scope)
            }
            ("can", [expr]) => self.catch(expr, scope).map(|value| value.is_some().into()),
            ("try" | "can", _) => Err(Error::value(format!("{} has the wrong number of arguments", call.name))),
            _ => {
                let function = functions::find(call)?;
                let values = call.arguments.iter().map(|expr| self.evaluate(expr, scope)).collect::<Result<_>>()?;
                function.apply(self, call, values, &|expr, scope| self.evaluate(expr, scope))
            }
        }
    }

    /// Evaluates an argument of `try` or `can`. `None` if it fails in a way that they catch.
    fn catch(&self, expr: &Expr, scope: &dyn Scope) -> Result<Option<Value>> {
        let was_trying = self.is_trying.replace(true);
        let attempted = self.attempt(expr, scope);
        self.is_trying.set(was_trying);
        match attempted? {
            Err(error) if error.is_catchable() => Ok(None),
            result => result.map(Some),
        }
    }

    fn object_literal(&self, items: &[(Expr, Expr)], scope: &dyn Scope) -> Result<Value> {
        let mut entries = Vec::with_capacity(items.len());
        let mut mark = Mark::Plain;
        for (key, value) in items {
            if key.as_reference().is_some_and(|(_, steps)| steps.iter().all(Step::is_constant)) {
                let advice = "Put a reference in parentheses, and a name with dots in quotes.";
                return Err(Error::syntax("The key is ambiguous", key.span).detail(advice));
            }
            entries.push((self.name(key, scope, &mut mark)?, self.evaluate_held(value, scope)?));
        }
        Ok(self.object(entries)?.marked(mark))
    }

    fn name(&self, expr: &Expr, scope: &dyn Scope, mark: &mut Mark) -> Result<Name> {
        if let Some(name) = expr.as_string() {
            return Ok(name.clone());
        }
        let key = self.evaluate(expr, scope)?;
        if key.is_sensitive() {
            *mark = Mark::SensitiveNames;
        }
        self.text(&key).map_err(|error| error.explaining(Code::InvalidValue, "This cannot be a key").at(expr.span))
    }

    /// The branch that is not taken still has a say in the type.
    fn conditional(&self, conditional: &Conditional, scope: &dyn Scope) -> Result<Value> {
        let Conditional { condition, then, otherwise } = conditional;
        let mut mark = Mark::Plain;
        let (taken, other) =
            if self.condition(condition, scope, &mut mark)? { (then, otherwise) } else { (otherwise, then) };
        let value = self.evaluate(taken, scope)?;
        let other_type = match self.attempt(other, scope)? {
            Ok(other) => {
                mark = mark.max(other.mark);
                other.ty()
            }
            // A secret in the other branch would make the result sensitive.
            Err(error) if error.is_unknown() && self.withholds_secrets => return Err(error),
            Err(_) => other.evident_type(),
        };
        if other_type == Type::Any || other_type == value.ty() {
            return Ok(value.marked(mark));
        }
        self.work(value.weight())?;
        let unified = Type::unify([&value.ty(), &other_type]).ok_or_else(|| {
            let one = value.ty().described();
            let other = other_type.described();
            Error::value("The two results of the condition have no type in common")
                .detail(format!("One is {one} and the other is {other}."))
        })?;
        self.admit(convert(self, &value, &unified)?.marked(mark))
    }

    fn for_tuple(&self, each: &For, scope: &dyn Scope) -> Result<Value> {
        let mut items = Vec::new();
        let mut mark = Mark::Plain;
        let mut weight = 0usize;
        let collection_mark = self.repeat(&each.head, scope, &mut |scope, _| {
            if each.condition.as_ref().map_or(Ok(true), |condition| self.condition(condition, scope, &mut mark))? {
                let item = self.evaluate_held(&each.value, scope)?;
                weight = weight.saturating_add(item.weight());
                self.check_weight(weight)?;
                items.push(item);
            }
            Ok(())
        })?;
        self.admit(Value::tuple(items).marked(mark).marked(collection_mark))
    }

    fn for_object(&self, each: &For, key: &Expr, scope: &dyn Scope) -> Result<Value> {
        let mut entries = Vec::new();
        let mut mark = Mark::Plain;
        let collection_mark = self.repeat(&each.head, scope, &mut |scope, marked_scope| {
            if each.condition.as_ref().map_or(Ok(true), |condition| self.condition(condition, scope, &mut mark))? {
                entries.push((self.name(key, marked_scope, &mut mark)?, self.evaluate_held(&each.value, scope)?));
            }
            Ok(())
        })?;
        mark = mark.max(collection_mark);
        if each.grouped {
            let mut groups: BTreeMap<Name, Vec<Value>> = BTreeMap::new();
            entries.into_iter().for_each(|(name, value)| groups.entry(name).or_default().push(value));
            entries = groups.into_iter().map(|(name, values)| (name, Value::tuple(values))).collect();
        }
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        if let Some(pair) = entries.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            let name = excerpt(&Value::from(pair[0].0.clone()).marked(mark));
            let advice = format!("The key is {name}. Put ... after the value to group the elements by key.");
            return Err(Error::value("Two elements produce the same key").detail(advice).at(key.span));
        }
        self.admit(Value::object(entries).marked(mark))
    }

    /// Runs `body` for each element, and returns the collection's mark. As in Terraform, that mark goes on the result
    /// and not on the elements. The second scope has it on the elements, to tell whether a name is made from them.
    fn repeat(&self, head: &Loop, outer: &dyn Scope, body: &mut LoopBody<'_>) -> Result<Mark> {
        let collection = self.evaluate(&head.collection, outer)?;
        let Some(elements) = collection.elements() else {
            let summary = format!("for needs a collection, but this is {}", collection.described());
            return Err(Error::value(summary).at(head.collection.span));
        };
        self.charge_elements(collection.count())?;
        let key_name = head.key_name.as_deref().unwrap_or("");
        for (key, value) in elements {
            let outer = &Binding { name: key_name, value: &key, outer };
            let scope = Binding { name: &head.value_name, value, outer };
            if !collection.is_sensitive() {
                body(&scope, &scope)?;
                continue;
            }
            let key = key.clone().marked_if(collection.is_set(), collection.mark);
            let value = value.clone().marked(collection.mark);
            let outer = &Binding { name: key_name, value: &key, outer };
            body(&scope, &Binding { name: &head.value_name, value: &value, outer }).map_err(|e| e.redacted_if(true))?;
        }
        Ok(collection.mark)
    }

    fn render(&self, parts: &[Part], scope: &dyn Scope, text: &mut Text<'_>, mark: &mut Mark) -> Result<()> {
        for part in parts {
            match part {
                Part::Text(literal) => text.push(literal)?,
                Part::Value(expr) => {
                    let value = self.evaluate(expr, scope)?;
                    *mark = value.mark.max(*mark);
                    let summary = "This value cannot go into a string";
                    let more = self.text(&value).map_err(|e| e.explaining(Code::InvalidValue, summary).at(expr.span));
                    text.push(&more?)?;
                }
                Part::If { condition, then, otherwise } => {
                    let taken = if self.condition(condition, scope, mark)? { then } else { otherwise };
                    self.render(taken, scope, text, mark)?;
                }
                Part::For { head, body } => {
                    let collection = self.repeat(head, scope, &mut |scope, _| self.render(body, scope, text, mark))?;
                    *mark = collection.max(*mark);
                }
            }
        }
        Ok(())
    }

    fn follow(&self, mut value: Value, steps: &[Step], scope: &dyn Scope) -> Result<Value> {
        for step in steps {
            if value.is_withheld() {
                break;
            }
            value = match &step.kind {
                StepKind::Attribute(name) => self.attribute(&value, name),
                StepKind::Index(key) => self.index(&value, &self.evaluate(key, scope)?),
                StepKind::Splat(each) => self.splat(&value, each, scope, step.span),
            }
            .map_err(|error| error.within(step.span))?;
        }
        Ok(value)
    }

    fn attribute(&self, value: &Value, name: &Name) -> Result<Value> {
        if let Some(found) = value.get(name) {
            return Ok(found.clone().marked(value.mark));
        }
        let error = Error::value(format!("There is no attribute {name:?}"));
        Err(match &value.data {
            Data::Object(_) | Data::Map(_) => error.detail(self.nearest_key(value, name)),
            _ if value.items().is_some() => {
                error.detail(format!("This is {}. Pick one element with [0], or all with [*].", value.described()))
            }
            _ => error.detail(format!("This is {}.", value.described())),
        })
    }

    fn index(&self, value: &Value, key: &Value) -> Result<Value> {
        let invalid = |detail: String| Error::value("Invalid index").detail(detail.trim_end());
        let found = match (&value.data, value.items()) {
            (Data::Object(_) | Data::Map(_), _) => {
                let name = self.text(key)?;
                value.get(&name).ok_or_else(|| {
                    let hint = if key.is_sensitive() { String::new() } else { self.nearest_key(value, &name) };
                    invalid(format!("There is no key {}. {hint}", excerpt(key)))
                })?
            }
            (Data::Set(_), _) => return Err(invalid("A set has no order. Use for, or tolist.".into())),
            (_, Some(items)) => {
                let position = self.number(key)?.to_u64().and_then(|position| items.get(position as usize));
                position.ok_or_else(|| {
                    invalid(format!("There is no element {} among {}.", excerpt(key), items.len()))
                        .redacted_if(value.is_sensitive())
                })?
            }
            _ => return Err(invalid(format!("This is {}, which has no elements.", value.described()))),
        };
        // Terraform forgets that the key into an object was sensitive. The result is hidden all the same.
        let key_mark = if let Data::Object(_) = value.data { key.mark.min(Mark::Imposed) } else { key.mark };
        Ok(found.clone().marked(value.mark).marked(key_mark))
    }

    fn nearest_key(&self, value: &Value, given: &str) -> String {
        if self.catching.get() || value.is_sensitive() {
            return String::new();
        }
        suggestion(given, value.entries().into_iter().flatten().map(|(name, _)| &**name))
    }

    fn splat(&self, value: &Value, steps: &[Step], scope: &dyn Scope, span: Span) -> Result<Value> {
        let items = match &value.data {
            Data::Null(Type::List(_) | Type::Set(_) | Type::Tuple(_)) => {
                return Err(Error::value("A splat cannot go through a list that is null").at(span));
            }
            Data::Null(_) => &[],
            _ => value.items().unwrap_or(std::slice::from_ref(value)),
        };
        self.charge_elements(items.len())?;
        let results = items.iter().map(|item| self.or_withheld(self.follow(item.clone(), steps, scope)));
        let results: Vec<Value> = results.collect::<Result<_>>().map_err(|e| e.redacted_if(value.is_sensitive()))?;
        let result = match (&value.data, value.element_type()) {
            (Data::List(_) | Data::Set(_), Some(element)) => {
                let ty = results.first().map_or_else(|| type_after(element, steps), Value::ty);
                if results.iter().all(|item| item.ty() == ty) {
                    Value::list(ty, results)
                } else {
                    Value::tuple(results)
                }
            }
            _ => Value::tuple(results),
        };
        self.admit(result.marked(value.mark))
    }
}

type LoopBody<'a> = dyn FnMut(&dyn Scope, &dyn Scope) -> Result<()> + 'a;

/// The type that `steps` lead to from a value of the type `ty`, as far as the types alone tell.
fn type_after(ty: &Type, steps: &[Step]) -> Type {
    let end = steps.iter().try_fold(ty, |ty, step| match (ty, &step.kind) {
        (_, StepKind::Splat(_)) => None,
        (Type::Object(fields), _) => fields.iter().find(|field| step.name() == Some(&field.name)).map(|f| &f.ty),
        (Type::List(element) | Type::Map(element), _) => Some(&**element),
        _ => None,
    });
    end.cloned().unwrap_or(Type::Any)
}
