//! Keeps long pure work from holding up requests, and from going on for ever.

use std::time::Instant;

use super::error::{Error, Result};
use crate::model::Limits;

/// Runs long pure work off the async threads.
pub async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    crate::sharing::blocking(work).await.map_err(|error| Error::Internal(error.to_string()))
}

/// Tells when the work has had as long as an evaluation may take.
pub fn deadline(limits: &Limits) -> impl Fn() -> bool + use<> {
    let (start, seconds) = (Instant::now(), limits.evaluation_seconds);
    move || start.elapsed().as_secs() >= seconds
}
