//! A policy's `values`.

use super::case::{Bounds, Breaches, violation};
use super::mistake::{Mistake, paths};
use super::parsing::{self, Unreadable};
use super::patterns::PatternBudget;
use super::schema::Schema;
use crate::domain::policy::ValueCheck;
use crate::model::{Content, Globs, Key, Limits, Place, PolicySeverity, Syntax};

pub(super) struct Check {
    paths: Globs,
    parse: Syntax,
    schema: Option<Schema>,
    severity: PolicySeverity,
}

/// A value to check.
pub struct Checked<'a> {
    pub key: &'a Key,
    pub content: &'a Content,
    pub sensitive: bool,
}

impl Check {
    pub fn compile(check: &ValueCheck, budget: &PatternBudget) -> Result<Self, Mistake> {
        let ValueCheck { paths: pattern, parse, schema, severity } = check;
        let schema = schema.as_ref().map(|schema| Schema::compile(schema, budget)).transpose()?;
        if *parse == Syntax::Text
            && let Some(keyword) = schema.as_ref().and_then(Schema::keyword_lost_on_text)
        {
            return Err(Mistake::new("parse", format!("{keyword} checks nothing in a text; give json, yaml or toml")));
        }
        Ok(Self { paths: paths(pattern)?, parse: *parse, schema, severity: *severity })
    }
}

/// Returns how many of the values some check is meant for.
pub(super) fn check<'a>(
    policy: &str,
    checks: &[Check],
    values: impl Iterator<Item = Checked<'a>>,
    hides: &dyn Fn(&Key) -> bool,
    place_of: &dyn Fn(&Key) -> Option<Place>,
    Bounds { limits, out_of_time }: Bounds<'_>,
    breaches: &mut Breaches,
) -> usize {
    let mut matched = 0;
    // A folder's key holds no value, and `web/**` matches it too.
    let has_value = |value: &Checked<'_>| !(value.key.path.ends_with('/') && value.content.bytes.is_empty());
    for Checked { key, content, sensitive } in values.filter(has_value) {
        let word = |verdict: String, particulars: String| {
            let detail = if sensitive || hides(key) { "Its value is sensitive.".to_owned() } else { particulars };
            // Without a server, the default datacenter has no name.
            let name = if key.scope.datacenter().is_empty() { format!("{:?}", key.path) } else { key.to_string() };
            let summary = format!("{name} breaks the policy {:?}: {verdict}", policy);
            violation(summary).detail(detail).about(&key.path).at(place_of(key))
        };
        let mut checks = checks.iter().filter(|check| check.paths.matches(&key.path)).peekable();
        matched += usize::from(checks.peek().is_some());
        for check in checks {
            if out_of_time() {
                let summary = format!("the policy {:?} takes too long to check the values", policy);
                let limit = Limits::exceeded("", "evaluation_seconds", format!("{} s", limits.evaluation_seconds));
                breaches.add(PolicySeverity::Error, || violation(summary).detail(limit.detail));
                return matched;
            }
            match (parsing::read(content, check.parse, limits), &check.schema) {
                (Err(Unreadable { verdict, particulars }), _) => {
                    breaches.add(check.severity, || word(verdict, particulars));
                }
                (Ok(value), Some(schema)) if schema.searches.could_take_too_long(&value) => {
                    let verdict = "the value is too long for the schema's patterns, so it was not checked";
                    let advice = "Use fewer patterns, or bound a length with maxLength and not with a count in braces.";
                    breaches.add(PolicySeverity::Error, || word(verdict.to_owned(), advice.to_owned()));
                }
                (Ok(value), Some(schema)) if !schema.accepts(&value) => breaches.add(check.severity, || {
                    let (verdict, particulars) = schema.explain(&value);
                    word(verdict, particulars)
                }),
                _ => {}
            }
        }
    }
    matched
}
