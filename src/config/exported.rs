//! A live key, as an export takes it.

use std::sync::Arc;

use crate::model::Content;

/// A live key that is to be written out as a declaration.
pub struct Exported {
    /// The full path.
    pub path: Arc<str>,
    pub content: Content,
    /// The export must not hold its value.
    pub sensitive: bool,
}
