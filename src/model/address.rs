//! The name of one resource instance.

use std::fmt;
use std::sync::Arc;

/// A resource instance as its format prints it: `module.db["eu"].consul_keys.this[0]`, `prefixes["web/"]`.
///
/// Only the format that made an address knows its structure. The rest of kvplan compares and shows it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(Arc<str>);

impl Address {
    pub fn new(text: impl Into<Arc<str>>) -> Self {
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
