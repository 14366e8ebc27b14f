//! The programs that read keys: where kvplan learns of them, what a plan does to them, and who reads a key.

pub mod asking;
pub mod deleted_keys;
pub mod fetching;
pub mod impacts;
pub mod json;
pub mod late_answer;
pub mod pages;
pub mod routes;
pub mod sources;
pub mod survey;
