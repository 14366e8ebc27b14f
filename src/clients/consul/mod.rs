//! A thin client for Consul's KV store. It never takes a failed or filtered read for an empty one, and never
//! retries a write.

mod access;
mod agent;
mod batches;
mod client;
mod error;
mod health;
mod names;
mod read;
mod rows;
mod runs;
mod settings;
#[cfg(test)]
mod tests;
mod transcript;
mod wire;
mod write;

pub use client::Client;
pub use error::Error;
pub use read::Depth;
pub use settings::ClientSettings;
pub use transcript::Transcript;
pub use write::Outcome;
