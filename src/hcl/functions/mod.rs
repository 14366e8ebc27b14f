//! The built-in functions, grouped by topic, and how one is found by its name.

mod collection;
mod conversion;
mod definition;
mod encoding;
mod file;
mod format;
mod hash;
mod network;
mod numeric;
mod pattern;
mod sequence;
mod string;
mod time;
mod yaml;

use std::collections::HashMap;
use std::sync::LazyLock;

pub(super) use file::locate;

use self::definition::Function;
use super::syntax::Call;
use super::{Error, Result, suggestion};
use crate::model::Code;

pub fn function_names() -> impl Iterator<Item = &'static str> {
    BY_NAME.keys().copied().chain(LAZY)
}

/// Whether the function takes the name of a file.
pub fn reads_files(name: &str) -> bool {
    name.starts_with("file") || name.starts_with("template")
}

/// Whether a template may call a function that reads files.
pub fn may_read_files(template: &[u8]) -> bool {
    static CALL: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
        regex::Regex::new(r"\b(?:file|template)[a-z0-9]*\s*[(/#]").expect("the pattern is valid")
    });
    crate::model::decode_text(template).is_some_and(|text| CALL.is_match(&text))
}

/// Finds what is wrong with a call without evaluating it. Inside `try`, a wrong count is left to fail there.
pub fn check_call(call: &Call, guarded: bool) -> Result<()> {
    if LAZY.contains(&&*call.name) {
        return Ok(());
    }
    let function = find(call)?;
    if guarded || call.spread { Ok(()) } else { function.check_count(call, call.arguments.len()) }
}

/// These evaluate their own arguments.
const LAZY: [&str; 2] = ["try", "can"];

static BY_NAME: LazyLock<HashMap<&str, &Function>> = LazyLock::new(|| {
    let topics = [
        collection::FUNCTIONS,
        conversion::FUNCTIONS,
        encoding::FUNCTIONS,
        file::FUNCTIONS,
        format::FUNCTIONS,
        hash::FUNCTIONS,
        network::FUNCTIONS,
        numeric::FUNCTIONS,
        pattern::FUNCTIONS,
        sequence::FUNCTIONS,
        string::FUNCTIONS,
        time::FUNCTIONS,
    ];
    topics.into_iter().flatten().map(|function| (function.name, function)).collect()
});

pub(super) fn find(call: &Call) -> Result<&'static Function> {
    let name = &*call.name;
    if let Some(function) = BY_NAME.get(name) {
        return Ok(function);
    }
    let (code, summary, detail) = match name {
        "bcrypt" | "rsadecrypt" | "pathexpand" => {
            (Code::Unsupported, "is not supported", "Work the value out elsewhere, and pass it as a variable.".into())
        }
        _ if name.starts_with("provider::") => {
            (Code::Unsupported, "needs a provider", "Work the value out elsewhere, and pass it as a variable.".into())
        }
        "list" | "map" => (Code::InvalidReference, "does not exist", "Write [a, b] or { a = b }.".into()),
        _ => (Code::InvalidReference, "does not exist", suggestion(name, function_names())),
    };
    Err(Error::new(code, format!("The function {name} {summary}")).detail(detail).at(call.name_span))
}
