//! Which files belong to a configuration: those that it uses, those that were sent, and its modules' from git.

pub mod gather;
pub mod git_modules;
pub mod sent;
