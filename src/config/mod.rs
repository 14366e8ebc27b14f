//! The formats that keys are declared in. Each compiles to a `Declaration`.

mod graph;
mod inputs;
pub mod terraform;

pub use graph::{Graph, GraphNode};
pub use inputs::Inputs;

use crate::model::Content;

/// A live key that is to be written out as a declaration.
pub struct Exported {
    /// The full path.
    pub path: std::sync::Arc<str>,
    pub content: Content,
    /// The export must not hold its value.
    pub sensitive: bool,
}
