//! The commands that manage workspaces, rules and access.

pub mod freezes;
pub mod identity;
pub mod login;
pub mod policies;
pub mod reader_sources;
pub mod sets;
pub mod setup;
pub mod teams;
pub mod tokens;
pub mod variables;
pub mod workspaces;
