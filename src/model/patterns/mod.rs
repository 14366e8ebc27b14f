//! Patterns that users write.

pub mod glob;
pub mod width;
