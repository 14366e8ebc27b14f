//! Mistakes in a policy itself, and the checks of its fields that find them.

use crate::model::Globs;

const MOST_ENTRIES: usize = 100;
const MOST_WORDS_BYTES: usize = 1000;

/// What is wrong with a policy, and in which field.
#[derive(Debug, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Mistake {
    pub field: String,
    pub problem: String,
}

impl Mistake {
    pub(super) fn new(field: impl Into<String>, problem: impl ToString) -> Self {
        Self { field: field.into(), problem: problem.to_string() }
    }
}

/// Compiles a list, and says of a mistake which entry has it.
pub(super) fn each<T, U>(
    list: &str,
    entries: &[T],
    compile: impl Fn(&T) -> Result<U, Mistake>,
) -> Result<Vec<U>, Mistake> {
    if entries.len() > MOST_ENTRIES {
        return Err(Mistake::new(list, format!("it has more than {MOST_ENTRIES} entries")));
    }
    let placed = |(index, entry)| {
        compile(entry).map_err(|Mistake { field, problem }| {
            Mistake::new(format!("{list}[{index}].{field}").trim_end_matches('.'), problem)
        })
    };
    entries.iter().enumerate().map(placed).collect()
}

pub(super) fn paths(pattern: &str) -> Result<Globs, Mistake> {
    if pattern.starts_with('/') {
        return Err(Mistake::new("paths", "no path starts with a slash, so it would match none"));
    }
    glob("paths", pattern)
}

pub(super) fn glob(field: &str, pattern: &str) -> Result<Globs, Mistake> {
    check_words(field, pattern)?;
    Globs::new([pattern]).map_err(|error| Mistake::new(field, error))
}

pub(super) fn check_words(field: &str, text: &str) -> Result<(), Mistake> {
    match text.len() > MOST_WORDS_BYTES {
        true => Err(Mistake::new(field, format!("it is longer than {MOST_WORDS_BYTES} bytes"))),
        false => Ok(()),
    }
}

/// Cuts a message that quotes a long value or a long list.
pub(super) fn brief(text: impl ToString) -> String {
    const MOST: usize = 300;
    let mut text = text.to_string();
    if text.len() > MOST {
        text.replace_range(text.floor_char_boundary(MOST / 2)..text.ceil_char_boundary(text.len() - MOST / 2), "…");
    }
    text
}
