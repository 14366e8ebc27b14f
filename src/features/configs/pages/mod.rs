//! The configuration's editor, and its graph.

pub mod config;
pub mod draft;
pub mod editor;
pub mod graph;
mod merge;
