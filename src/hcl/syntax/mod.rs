//! From text to trees, in time linear in the text. Every node has a span.

mod ast;
mod body;
mod expression;
pub mod json;
mod lexer;
mod template;
mod walk;

pub use ast::*;
pub use body::parse_body;
pub use expression::parse_expression;
pub use lexer::is_identifier;
pub use template::parse_template;
pub use walk::{Node, walk, walk_elements};

use super::{Error, Result, Source, Span};
use crate::model::Limits;

/// Text to parse, and the offset of its first byte.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub text: &'a str,
    pub base: u32,
}

impl<'a> Input<'a> {
    /// Text that is in no file.
    pub fn detached(text: &'a str) -> Self {
        Self { text, base: 0 }
    }

    pub fn of(source: &'a Source) -> Result<Self> {
        let text = std::str::from_utf8(source.bytes()).map_err(|error| {
            let start = source.base + error.valid_up_to() as u32;
            Error::syntax("The file is not UTF-8", Span { start, end: start + 1 }).detail("Save it as UTF-8.")
        })?;
        Ok(Self { text, base: source.base })
    }

    fn span(&self, start: usize, end: usize) -> Span {
        Span { start: self.base.saturating_add(start as u32), end: self.base.saturating_add(end as u32) }
    }
}

/// Whatever the setting, a tree has to be shallow enough to drop on a small stack.
pub fn nesting_limit(limits: &Limits) -> usize {
    limits.nesting.min(512)
}
