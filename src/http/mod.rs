//! The HTTP server, and what all routes have in common.

pub mod answers;
pub mod body;
pub mod extract;
pub mod json;
pub mod layers;
pub mod limits;
pub mod listener;
pub mod problem;
pub mod query_names;
pub mod spreadsheet;
pub mod sse;
pub mod tls;
