//! Keeps long pure work from holding up requests.

use super::error::{Error, Result};

/// Runs long pure work off the async threads.
pub async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    crate::sharing::blocking(work).await.map_err(|error| Error::Internal(error.to_string()))
}
