//! Patterns that users write.

pub mod cost;
pub mod glob;
pub mod glob_relations;
