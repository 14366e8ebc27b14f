//! Lets a form take effect once, whichever server its repeats reach.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::app::App;
use crate::app::access::Caller;
use crate::app::error::Result;

/// How long a repeat is known for one: as long as a session lasts.
const MEMORY: Duration = Duration::from_hours(12);
/// How long a repeat waits for the first to end.
const PATIENCE: Duration = Duration::from_secs(30);
const LOOK_AGAIN: Duration = Duration::from_millis(50);

pub enum Submission {
    First(First),
    /// With the first one's answer.
    Repeat(String),
    /// The first is still under way, or its server has died.
    Unfinished,
}

pub struct First(Vec<u8>);

/// `digest` stands for all that was sent.
pub(super) async fn begin(app: &App, caller: &Caller, digest: &str) -> Result<Submission> {
    let hash = app.store.credential_hash(&format!("{digest} {}", caller.subject));
    let start = Instant::now();
    loop {
        let mut tx = app.store.begin().await?;
        if tx.submission_insert(&hash, MEMORY).await? {
            return Ok(tx.commit().await.map(|()| Submission::First(First(hash)))?);
        }
        match tx.submission_answer(&hash).await? {
            Some(answer) => return Ok(Submission::Repeat(answer)),
            None if start.elapsed() > PATIENCE => return Ok(Submission::Unfinished),
            None => drop(tx),
        }
        sleep(LOOK_AGAIN).await;
    }
}

/// Without an answer it was refused, and may be sent again. An answer is stored in the clear.
pub(super) async fn end(app: &App, First(hash): First, answer: Option<&str>) {
    let record = async {
        let mut tx = app.store.begin().await?;
        tx.submission_end(&hash, answer).await?;
        tx.commit().await
    };
    // The form has had its effect, and its sender must hear of that.
    if let Err(error) = record.await {
        tracing::warn!(%error, "cannot record a form's answer");
    }
}
