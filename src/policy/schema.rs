//! JSON Schema, and its errors in words that give no value away.

use std::collections::HashSet;

use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::{PatternOptions, ValidationError, Validator};
use serde_json::Value;

use super::explaining::{children, errors_fit, members};
use super::mistake::{Mistake, brief};
use super::patterns::{CACHE_BYTES, PatternBudget, Searches};
use crate::model::nearest_name;

/// Of one value.
const MOST_ERRORS: usize = 10;
/// A text passes each of these, whatever it holds.
const NOT_FOR_TEXT: &str = "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf required properties \
    patternProperties additionalProperties propertyNames minProperties maxProperties dependentRequired items prefixItems \
    contains minItems maxItems uniqueItems";

/// Keywords that hold a schema, or a list of them.
const WITH_SCHEMAS: &str = "allOf anyOf oneOf not if then else items prefixItems additionalItems unevaluatedItems contains \
    additionalProperties unevaluatedProperties propertyNames contentSchema";
/// Keywords that hold schemas by name.
const WITH_NAMED_SCHEMAS: &str = "properties patternProperties dependentSchemas dependencies definitions $defs";
/// The rest, of every draft.
const OTHER_KEYWORDS: &str = "type enum const format pattern minLength maxLength minContains maxContains contentEncoding \
    contentMediaType title description default examples deprecated readOnly writeOnly id $id $schema $ref $anchor $comment \
    $dynamicRef $dynamicAnchor $recursiveRef $recursiveAnchor $vocabulary";

pub struct Schema {
    source: Value,
    validator: Validator,
    pub(super) searches: Searches,
    /// The names that it spells out, which are therefore no secret.
    names: HashSet<String>,
}

impl Schema {
    /// Patterns run in linear time, and so have no look-around and no backreference.
    pub(super) fn compile(schema: &Value, budget: &PatternBudget) -> Result<Self, Mistake> {
        let searches = budget.charge(schema)?;
        let patterns = PatternOptions::regex().dfa_size_limit(CACHE_BYTES);
        let options = jsonschema::options().offline().with_pattern_options(patterns);
        let built = options.should_validate_formats(true).should_ignore_unknown_formats(false).build(schema);
        let validator = built.map_err(|error| {
            let advice = match error.kind() {
                Kind::Referencing(_) => "; a $ref can only point into the schema itself",
                Kind::Format { format } if format == "regex" => "; look-around and backreferences are not supported",
                _ => "",
            };
            Mistake::new(format!("schema{}", error.instance_path().as_str().replace('/', ".")), brief(&error) + advice)
        })?;
        let mut names = HashSet::new();
        collect_names(schema, &mut names);
        Ok(Self { source: schema.clone(), validator, searches, names })
    }

    /// A keyword that would let every text pass unnoticed, since no `type` refuses it.
    pub fn keyword_lost_on_text(&self) -> Option<&'static str> {
        let has = |keyword: &&str| self.source.get(*keyword).is_some();
        if has(&"type") { None } else { NOT_FOR_TEXT.split_whitespace().find(has) }
    }

    pub fn accepts(&self, value: &Value) -> bool {
        self.validator.is_valid(value)
    }

    /// For a value that it does not accept: a clause that quotes none of it, and lines that do.
    pub fn explain(&self, value: &Value) -> (String, String) {
        let errors = errors_fit(&self.source, value).then(|| self.validator.iter_errors(value));
        let errors: Vec<_> = errors.into_iter().flatten().take(MOST_ERRORS).collect();
        let line = |error: &ValidationError<'_>| match error.instance_path().as_str() {
            "" => format!("{}.", brief(error)),
            pointer => format!("At {}: {}.", brief(pointer), brief(error)),
        };
        let verdict =
            errors.first().map_or("the value does not match the schema".to_owned(), |it| self.masked(it, value));
        (verdict, errors.iter().map(line).collect::<Vec<_>>().join("\n"))
    }

    fn masked(&self, error: &ValidationError<'_>, value: &Value) -> String {
        let mut pointer = String::new();
        let mut parent = value;
        for step in error.instance_path().as_str().split('/').skip(1) {
            pointer.extend(["/", if parent.is_array() || self.names.contains(step) { step } else { "*" }]);
            parent = parent.pointer(&format!("/{step}")).unwrap_or(&Value::Null);
        }
        let subject = if pointer.is_empty() { "the value".to_owned() } else { format!("the value at {pointer}") };
        brief(match error.kind() {
            Kind::AdditionalProperties { .. } | Kind::UnevaluatedProperties { .. } | Kind::PropertyNames { .. } => {
                format!("{subject} has a name that is not allowed")
            }
            Kind::AdditionalItems { .. } | Kind::UnevaluatedItems { .. } => format!("{subject} has too many items"),
            // What `not` forbids is what the value is.
            Kind::Not { .. } | Kind::FalseSchema => format!("{subject} is not allowed"),
            Kind::Required { property } => format!("{subject} lacks {property}"),
            Kind::Constant { expected_value } => format!("{subject} is not {expected_value}"),
            Kind::FromUtf8 { .. } => format!("{subject} does not decode to UTF-8"),
            _ => error.masked_with(subject).to_string(),
        })
    }
}

/// JSON Schema passes over a keyword that it does not know, so `maximun` would let every value through.
pub fn check_keywords(schema: &Value, field: &str) -> Result<(), Mistake> {
    let is_among = |list: &str, keyword: &str| list.split_whitespace().any(|known| known == keyword);
    let known =
        || [NOT_FOR_TEXT, WITH_SCHEMAS, WITH_NAMED_SCHEMAS, OTHER_KEYWORDS].into_iter().flat_map(str::split_whitespace);
    for (index, item) in schema.as_array().into_iter().flatten().enumerate() {
        check_keywords(item, &format!("{field}.{index}"))?;
    }
    for (keyword, inner) in members(schema) {
        let field = format!("{field}.{keyword}");
        if is_among(WITH_SCHEMAS, keyword) {
            check_keywords(inner, &field)?;
        } else if is_among(WITH_NAMED_SCHEMAS, keyword) {
            for (name, named) in members(inner) {
                check_keywords(named, &format!("{field}.{name}"))?;
            }
        } else if !keyword.starts_with("x-") && known().all(|known| known != keyword) {
            let advice = match nearest_name(keyword, known()) {
                Some(near) => format!("did you mean {near:?}?"),
                None => "remove it, or start its name with x-".to_owned(),
            };
            return Err(Mistake::new(
                brief(field),
                format!("there is no such keyword, so it would check nothing; {advice}"),
            ));
        }
    }
    Ok(())
}

fn collect_names(schema: &Value, names: &mut HashSet<String>) {
    let escaped = |name: &String| name.replace('~', "~0").replace('/', "~1");
    names.extend(members(&schema["properties"]).map(|(name, _)| escaped(name)));
    children(schema).for_each(|inner| collect_names(inner, names));
}
