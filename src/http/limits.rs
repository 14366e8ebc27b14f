//! How much the HTTP server takes on at once.

use std::time::Duration;

#[derive(Clone, Copy)]
pub struct HttpLimits {
    /// Requests in progress, those that wait for a plan included.
    pub requests: usize,
    /// The large bodies in progress, together.
    pub body_bytes: usize,
    /// Connections that have had their last answer, and are kept until the client has read it.
    pub lingering: usize,
    /// How long a client may stall while it sends a request or takes an answer.
    pub client_timeout: Duration,
}
