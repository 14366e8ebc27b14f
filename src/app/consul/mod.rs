//! The way to each Consul cluster, and which of its values are secret.

pub mod connection;
pub mod secrecy;
pub mod withheld;

use std::sync::Arc;
use std::time::Instant;

use crate::model::{Change, Diagnostic};

/// One comparison of a workspace with Consul. Those who ask while it is under way share the next.
pub struct DriftReading {
    pub started: Instant,
    pub ended: Instant,
    pub changes: std::result::Result<Arc<Vec<Change>>, Vec<Diagnostic>>,
}

/// The paths that a configuration declares.
pub struct DeclaredClaims {
    pub claims: crate::model::Claims,
    /// Set if they depend on what Consul holds, and so may change.
    pub until: Option<std::time::Instant>,
}
