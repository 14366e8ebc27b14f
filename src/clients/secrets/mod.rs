//! Fetches secrets from where they live: Vault, and the `sops` program. No error holds a secret.

pub mod sops;
pub mod vault;
