//! The memory and the time that a policy's patterns may take. A pattern of ten bytes can compile to ten megabytes.

use std::cell::Cell;
use std::collections::BTreeSet;

use jsonschema::PatternOptions;
use serde_json::{Value, json};

use super::explaining::{children, members};
use super::mistake::{Mistake, brief};
use crate::model::{MOST_SEARCH_STEPS, RegexCost};

const MOST_BYTES: usize = 64 << 20;
const SMALLEST_PROGRAM: usize = 64 << 10;
/// The regex crate refuses a program of 10 MiB.
const LARGEST_PROGRAM: usize = 16 << 20;
/// It takes little memory, but as long to compile as a program of this size.
const FOLDED_CLASS: usize = 2 << 20;
/// What a pattern may cache while it matches.
pub(super) const CACHE_BYTES: usize = 256 << 10;

/// What the patterns of one policy's schemas have taken so far.
#[derive(Default)]
pub(super) struct PatternBudget {
    spent: Cell<usize>,
}

/// What the patterns of one schema take for each byte that they search.
#[derive(Default)]
pub(super) struct Searches {
    steps_of_all: usize,
    steps_of_slowest: usize,
}

impl PatternBudget {
    /// Pays for a schema's patterns before the schema is compiled, which keeps them all.
    pub fn charge(&self, schema: &Value) -> Result<Searches, Mistake> {
        let mut patterns = BTreeSet::new();
        collect_patterns(schema, &mut patterns);
        let mut searches = Searches::default();
        for pattern in patterns {
            let cost = RegexCost::of(&jsonschema_regex::to_rust_regex(pattern).unwrap_or_default());
            self.spend(cost.folded_classes * FOLDED_CLASS, pattern)?;
            self.spend(compiled_size(pattern) * cost.memory_factor(), pattern)?;
            searches.steps_of_all = searches.steps_of_all.saturating_add(cost.steps(1));
            searches.steps_of_slowest = searches.steps_of_slowest.max(cost.steps(1));
        }
        Ok(searches)
    }

    pub fn spent(&self) -> usize {
        self.spent.get()
    }

    fn spend(&self, bytes: usize, pattern: &str) -> Result<(), Mistake> {
        self.spent.set(self.spent.get() + bytes);
        if self.spent.get() <= MOST_BYTES {
            return Ok(());
        }
        let problem = format!(
            "with {:?}, the policy's patterns compile to more than {} MiB; use fewer, or bound a length with \
             maxLength and not with a count in braces",
            brief(pattern),
            MOST_BYTES >> 20
        );
        Err(Mistake::new("schema", problem))
    }
}

impl Searches {
    /// One pattern may meet all of a value's texts, and one text all of the patterns.
    pub fn could_take_too_long(&self, value: &Value) -> bool {
        if self.steps_of_all == 0 {
            return false;
        }
        let (mut total, mut longest) = (0, 0);
        each_text(value, &mut |text| {
            total += text.len();
            longest = text.len().max(longest);
        });
        self.steps_of_slowest.saturating_mul(total).max(self.steps_of_all.saturating_mul(longest)) > MOST_SEARCH_STEPS
    }
}

/// With the names of members.
fn each_text(value: &Value, visit: &mut impl FnMut(&str)) {
    let names = members(value).map(|(name, _)| &**name);
    names.chain(value.as_str()).for_each(&mut *visit);
    children(value).for_each(|inner| each_text(inner, visit));
}

/// It looks under every name, since a `$ref` can make a schema of any object.
fn collect_patterns<'a>(value: &'a Value, patterns: &mut BTreeSet<&'a str>) {
    patterns.extend(value["pattern"].as_str());
    patterns.extend(members(&value["patternProperties"]).map(|(pattern, _)| &**pattern));
    children(value).for_each(|inner| collect_patterns(inner, patterns));
}

/// The validator does not tell a program's size, so this finds the least power of two that it fits in.
fn compiled_size(pattern: &str) -> usize {
    let schema = json!({"pattern": pattern});
    let fits = |size| {
        let options = jsonschema::options().with_pattern_options(PatternOptions::regex().size_limit(size));
        options.build(&schema).is_ok()
    };
    let mut size = SMALLEST_PROGRAM;
    while size < LARGEST_PROGRAM && !fits(size) {
        size *= 2;
    }
    size
}
