//! The dashboard's pages of readers, and the parts that other pages have of them.

pub mod sections;
pub mod sources;
pub mod workspace;
