//! The commands that read keys and the audit log, and change nothing.

pub mod audit;
pub mod changes;
pub mod diff;
pub mod lookup;
pub mod readers;
pub mod state;
