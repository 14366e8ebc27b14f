//! What plans are made from: compiled configurations and policies, mirrors of repositories, and Vault.

pub mod compiler;
pub mod gathering;
pub mod judges;
pub mod mirrors;
pub mod modules;
pub mod vaults;
