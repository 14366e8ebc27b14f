//! Tries a cluster or a repository, and remembers what came of it until it is changed.

use std::time::Duration;

use jiff::Timestamp;

use crate::app::App;
use crate::app::error::Result;
use crate::store::Registered;
use crate::store::records::Probe;

const PATIENCE: Duration = Duration::from_secs(15);

pub async fn record<T: Registered>(
    app: &App,
    name: &str,
    attempt: impl Future<Output = std::result::Result<(), String>>,
) -> Result<Probe> {
    let too_slow = |_| Err(format!("there was no answer in {} seconds", PATIENCE.as_secs()));
    let problem = tokio::time::timeout(PATIENCE, attempt).await.unwrap_or_else(too_slow).err();
    let check = Probe { name: name.to_owned(), time: Timestamp::now(), problem };
    let mut tx = app.store.begin().await?;
    tx.probe_put::<T>(&check).await?;
    tx.commit().await?;
    Ok(check)
}
