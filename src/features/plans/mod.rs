//! A plan up to its apply: asking for one, making it, reading it and reviewing it.

pub mod awaiting;
pub mod decisions;
pub mod json;
pub mod making;
pub mod on_time;
pub mod pages;
pub mod requests;
pub mod routes;
pub mod text;
pub mod views;
