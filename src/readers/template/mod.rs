//! consul-template's templates, which are also Nomad's: Go's template language, with functions that read Consul.
//!
//! The language is our own code. The `gtmpl` crate has no unknown values, so it cannot take both ways of an `if`.

mod env_file;
mod functions;
mod lexer;
mod lookups;
mod outcome;
mod regexes;
mod render;
mod syntax;
mod value;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use self::lookups::Lookups;
pub use self::outcome::Outcome;
use self::render::MOST_WORK;
use self::syntax::{Parsed, SyntaxError};
use super::keys::{Changes, Keys, Moment};
use super::pattern::Pattern;
use crate::model::{Key, Scope};

/// Each template's reach is worked out as it is loaded, with no time limit, so that work must follow its length. One that
/// needs more may reach any key, and is then rendered for every plan.
const WORK_FOR_REACH: usize = 256 << 10;
const WORK_FOR_REACH_PER_BYTE: usize = 32;

/// A template as its job gives it. It is stored, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TemplateSpec {
    /// The file that it renders, by which messages name it.
    pub destination: String,
    /// `None` if the job names a file that only the task's machine has.
    pub text: Option<String>,
    /// `None` for `{{` and `}}`.
    pub left_delimiter: Option<String>,
    pub right_delimiter: Option<String>,
    /// The variables whose values are known. Any other is unknown, not empty.
    pub environment: BTreeMap<String, String>,
    pub consul_namespace: Option<String>,
    pub is_env_file: bool,
    pub fails_on_missing_field: bool,
    pub change_mode: ChangeMode,
    pub splay_seconds: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeMode {
    Restart,
    Signal,
    Script,
    Noop,
    /// It is rendered only when the task starts.
    Once,
    /// A file of consul-template's own, whose command kvplan does not see.
    #[default]
    Unstated,
}

/// It is stored as its spec.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "TemplateSpec", into = "TemplateSpec")]
pub struct Template {
    pub spec: TemplateSpec,
    parsed: Option<Result<Parsed, SyntaxError>>,
    /// All that it can read, whatever the keys hold.
    reach: BTreeSet<Pattern>,
}

impl From<TemplateSpec> for Template {
    fn from(spec: TemplateSpec) -> Self {
        let left = spec.left_delimiter.as_deref().unwrap_or("{{");
        let right = spec.right_delimiter.as_deref().unwrap_or("}}");
        let parsed = spec.text.as_ref().map(|text| syntax::parse(text, left, right));
        let mut template = Self { spec, parsed, reach: BTreeSet::new() };
        let length = template.spec.text.as_ref().map_or(0, String::len);
        let most_work = MOST_WORK.min(WORK_FOR_REACH + WORK_FOR_REACH_PER_BYTE * length);
        // With every key unknown, each branch is taken.
        let mut outcome = template.evaluate(Lookups::blind(), most_work);
        if outcome.failure.is_some() && template.names_a_lookup() {
            outcome.guesses.insert(Pattern::anything());
        }
        template.reach = outcome.into_patterns();
        template
    }
}

impl From<Template> for TemplateSpec {
    fn from(template: Template) -> Self {
        template.spec
    }
}

impl Template {
    pub fn reads_keys(&self) -> bool {
        !self.reach.is_empty()
    }

    /// Why Go would not parse it. The text quotes none of the template.
    pub fn syntax_error(&self) -> Option<String> {
        self.parsed.as_ref()?.as_ref().err().map(SyntaxError::to_string)
    }

    pub(super) fn may_read(&self, changes: &Changes) -> bool {
        self.reachable(changes).next().is_some()
    }

    /// The changed keys that it can read, whatever the keys hold.
    pub(super) fn reachable<'a>(&'a self, changes: &'a Changes) -> impl Iterator<Item = &'a Key> {
        self.reach.iter().flat_map(|pattern| changes.matching(pattern))
    }

    pub(super) fn named_paths(&self) -> impl Iterator<Item = &str> {
        self.reach.iter().filter_map(|pattern| match pattern {
            Pattern::Exact(path) => Some(&**path),
            Pattern::Between { .. } => None,
        })
    }

    pub(super) fn may_read_under(&self, start: &str) -> bool {
        self.reach.iter().any(|pattern| match pattern {
            Pattern::Exact(path) => path.starts_with(start),
            Pattern::Between { start: own, .. } => own.starts_with(start) || start.starts_with(own),
        })
    }

    pub(super) fn render(&self, home: &Scope, keys: &Keys<'_>, moment: Moment) -> Outcome {
        let home = match &self.spec.consul_namespace {
            Some(namespace) => Scope::new(home.datacenter(), home.partition().unwrap_or_default(), namespace),
            None => home.clone(),
        };
        let text = self.spec.text.as_deref().unwrap_or_default();
        let mut outcome = self.evaluate(Lookups::new(home, keys, moment, text), MOST_WORK);
        if self.spec.is_env_file && !outcome.is_broken() {
            env_file::check(&mut outcome);
        }
        outcome
    }

    fn names_a_lookup(&self) -> bool {
        let text = self.spec.text.as_deref().unwrap_or_default();
        text.split(|next: char| !next.is_alphanumeric()).any(|word| lookups::FUNCTIONS.contains(&word))
    }

    fn evaluate(&self, lookups: Lookups<'_>, most_work: usize) -> Outcome {
        match &self.parsed {
            None => Outcome::opaque("comes from a file that is not in the job, so it may read any key"),
            Some(Err(SyntaxError::TooDeep)) => Outcome::opaque("is nested too deeply for kvplan to follow"),
            // If this parser is wrong and Go's is not, the template must not pass for one that reads nothing.
            Some(Err(_)) if self.names_a_lookup() => Outcome::opaque("is not a template that kvplan can parse"),
            Some(Err(error)) => Outcome { failure: Some(error.to_string()), ..Outcome::default() },
            Some(Ok(parsed)) => {
                render::render(parsed, &self.spec.environment, self.spec.fails_on_missing_field, lookups, most_work)
            }
        }
    }
}
