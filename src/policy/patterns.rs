//! The memory that a policy's patterns may take. A pattern of ten bytes can compile to ten megabytes.

use std::cell::Cell;
use std::collections::BTreeSet;

use jsonschema::PatternOptions;
use serde_json::{Value, json};

use super::mistake::{Mistake, brief};

const MOST_BYTES: usize = 64 << 20;
const SMALLEST_PROGRAM: usize = 64 << 10;
/// The regex crate refuses a program of 10 MiB.
const LARGEST_PROGRAM: usize = 16 << 20;
/// What a pattern may cache while it matches.
pub(super) const CACHE_BYTES: usize = 256 << 10;

/// What the patterns of one policy's schemas have taken so far.
#[derive(Default)]
pub(super) struct PatternBudget {
    spent: Cell<usize>,
}

impl PatternBudget {
    /// Pays for a schema's patterns before the schema is compiled, which keeps them all.
    pub fn charge(&self, schema: &Value) -> Result<(), Mistake> {
        let mut patterns = BTreeSet::new();
        collect_patterns(schema, &mut patterns);
        for pattern in patterns {
            self.spent.set(self.spent.get() + compiled_size(pattern));
            if self.spent.get() > MOST_BYTES {
                let problem = format!(
                    "with {:?}, the policy's patterns compile to more than {} MiB; use fewer, or bound a length with \
                     maxLength and not with a count in braces",
                    brief(pattern),
                    MOST_BYTES >> 20
                );
                return Err(Mistake::new("schema", problem));
            }
        }
        Ok(())
    }

    pub fn spent(&self) -> usize {
        self.spent.get()
    }
}

/// It looks under every name, since a `$ref` can make a schema of any object.
fn collect_patterns<'a>(value: &'a Value, patterns: &mut BTreeSet<&'a str>) {
    patterns.extend(value["pattern"].as_str());
    patterns.extend(value["patternProperties"].as_object().into_iter().flatten().map(|(pattern, _)| &**pattern));
    let members = value.as_object().into_iter().flat_map(|members| members.values());
    members.chain(value.as_array().into_iter().flatten()).for_each(|inner| collect_patterns(inner, patterns));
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
