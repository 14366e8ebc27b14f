//! A configuration's files, and where they come from.

pub mod document;
pub mod file_source;
pub mod key_lines;
pub mod links;
pub mod text;
