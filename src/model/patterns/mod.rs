//! Patterns that users write.

pub mod glob;
pub mod glob_relations;
pub mod width;
