//! The job that starts what has waited: a rollout's next stage, and each plan that would have applied itself. It also
//! warns open plans of the failures before them, and has the plans of a hand-over made again until they fit.
//!
//! Each rollout has a task of its own, and the plans outside any rollout share one. So one's trouble or size holds up no
//! other, and each sleeps until something changes that concerns it.

mod pass;
mod steps;

use std::collections::BTreeSet;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::pass::Group;
use crate::app::App;
use crate::app::error::{Error, Result};
use crate::app::waiting::next_signal;
use crate::domain::jobs::follow_ups::Conduct;
use crate::domain::{Job, Queue};
use crate::jobs::Run;
use crate::jobs::next::Next;
use crate::model::Diagnostic;
use crate::model::retry::doubling;
use crate::store::{Lease, Signal};

/// Signals come in bursts, and one look does for a whole burst.
const LEAST_PAUSE: Duration = Duration::from_millis(200);
/// A pass reads all the plans of its group, so it rests this much longer for each.
const PAUSE_PER_PLAN: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const PAUSES_AFTER_ERRORS: ExponentialBuilder = doubling(LEAST_PAUSE, LONGEST_PAUSE);
/// Sent whenever the job is asked for.
const ASKED: Signal = Signal::Job(Queue::Conduct);

impl Run for Conduct {
    const IS_STANDING: bool = true;

    async fn run(&self, app: &App, _: &Lease) -> Result<Next> {
        conduct(app).await
    }

    /// This job is always running when a server dies, so the crashes are not its fault.
    async fn give_up(&self, _: &App, _: &Lease, _: Diagnostic) -> Result<Next> {
        Ok(Next::Retry(Duration::from_secs(1)))
    }
}

async fn conduct(app: &App) -> Result<Next> {
    let mut signals = app.store.subscribe();
    // A group that is running stays in this set, since it may be about to end without having seen the request.
    let mut asked_for = app.store.read().rollouts_to_conduct().await?;
    let mut running = BTreeSet::new();
    let mut tasks = JoinSet::new();
    loop {
        for group in asked_for.extract_if(.., |group| running.insert(*group)) {
            tasks.spawn(follow(app.clone(), group));
        }
        let next_request = async {
            sleep(LEAST_PAUSE).await;
            next_signal(&mut signals, |signal| *signal == ASKED).await
        };
        tokio::select! {
            ended = tasks.join_next() => match ended {
                Some(group) => drop(running.remove(&group.map_err(|panic| Error::Internal(panic.to_string()))?)),
                None => return Ok(Next::Done),
            },
            _ = next_request => {
                signals = signals.resubscribe();
                asked_for = app.store.read().rollouts_to_conduct().await?;
            }
        }
    }
}

/// Returns when nothing in the group waits any more.
async fn follow(app: App, group: Group) -> Group {
    let mut pauses_after_errors = PAUSES_AFTER_ERRORS.build();
    loop {
        let mut signals = app.store.subscribe();
        match pass::take(&app, group).await {
            Ok(pass) => {
                pauses_after_errors = PAUSES_AFTER_ERRORS.build();
                let pause = PAUSE_PER_PLAN * pass.plans_read as u32;
                let Some(wake) = pass.wake else {
                    sleep(pause.min(LONGEST_PAUSE)).await;
                    return group;
                };
                let pause = pause.clamp(LEAST_PAUSE, LONGEST_PAUSE);
                sleep(pause).await;
                let news = next_signal(&mut signals, |signal| *signal == ASKED || wake.is_due_to(signal));
                let _ = timeout(wake.at_the_latest.saturating_sub(pause), news).await;
            }
            Err(error) => {
                if !error.is_database_outage() && !error.is_not_found() {
                    tracing::error!(%error, rollout = group.map(|id| id.to_string()), "a step failed, and will be tried again");
                    metrics::counter!("kvplan_jobs_total", "kind" => Conduct::KIND, "outcome" => "failed").increment(1);
                }
                sleep(pauses_after_errors.next().unwrap_or_default()).await;
            }
        }
    }
}
