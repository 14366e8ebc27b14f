//! The way to each Consul cluster, and which of its values are secret.

pub mod connection;
pub mod quiet_plans;
pub mod secrecy;
pub mod withheld;

/// The paths that a configuration declares.
pub struct DeclaredClaims {
    pub claims: crate::model::Claims,
    /// Set if they depend on what Consul holds, and so may change.
    pub until: Option<std::time::Instant>,
}
