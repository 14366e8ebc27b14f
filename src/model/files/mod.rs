//! A configuration's files, and where they come from.

pub mod document;
pub mod file_source;
pub mod links;
pub mod text;
