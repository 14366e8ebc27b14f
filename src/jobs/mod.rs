//! How a kind of job is done. A feature implements [`Run`], and lists the job in `features::jobs`.

mod dispatch;
pub mod next;
pub mod runner;
pub mod together;

use std::collections::HashMap;

use futures_util::future::BoxFuture;

use self::next::Next;
use crate::app::App;
use crate::app::error::{Error, Result};
use crate::domain::{Job, PlanId};
use crate::model::Diagnostic;
use crate::store::{Lease, Tx};

pub trait Run: Job {
    /// The job is about everything, so it goes on when one thing that it looked at has been deleted.
    const IS_STANDING: bool = false;
    /// Someone waits for the job, so an error of the server's ends it at once. Any other job is tried a few more times.
    const FAILS_AT_ONCE: bool = false;

    fn run(&self, app: &App, lease: &Lease) -> impl Future<Output = Result<Next>> + Send;

    /// Called when the job keeps failing, or keeps stopping the server that runs it.
    fn give_up(&self, _app: &App, _lease: &Lease, why: Diagnostic) -> impl Future<Output = Result<Next>> + Send {
        tracing::error!("{}", why.summary);
        async { Ok(Next::Done) }
    }

    /// The plan that shows what the job is held up by.
    fn plan(&self) -> Option<PlanId> {
        None
    }

    /// Enqueues the job when a server starts, if it is one that nothing else would ask for.
    fn at_start(_tx: &mut Tx) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

/// The kinds of job that a server can run.
#[derive(Default)]
pub struct JobKinds(HashMap<&'static str, Kind>);

struct Kind {
    read: fn(&Lease) -> serde_json::Result<Box<dyn Claimed>>,
    at_start: for<'a> fn(&'a mut Tx) -> BoxFuture<'a, Result<()>>,
}

/// A job of any kind, as the runner sees it.
pub trait Claimed: Send + Sync {
    fn run<'a>(&'a self, app: &'a App, lease: &'a Lease) -> BoxFuture<'a, Result<Next>>;
    fn give_up<'a>(&'a self, app: &'a App, lease: &'a Lease, why: Diagnostic) -> BoxFuture<'a, Result<Next>>;
    fn plan(&self) -> Option<PlanId>;
    fn is_standing(&self) -> bool;
    fn fails_at_once(&self) -> bool;
}

impl JobKinds {
    pub fn with<J: Run>(mut self) -> Self {
        let kind = Kind {
            read: |lease| Ok(Box::new(J::deserialize(&lease.fields)?)),
            at_start: |tx| Box::pin(J::at_start(tx)),
        };
        self.0.insert(J::KIND, kind);
        self
    }

    pub fn read(&self, lease: &Lease) -> Result<Box<dyn Claimed>> {
        let kind = self
            .0
            .get(&*lease.kind)
            .ok_or_else(|| Error::Internal(format!("no job is of the kind {:?}", lease.kind)))?;
        (kind.read)(lease).map_err(|error| Error::Internal(error.to_string()))
    }

    pub async fn enqueue_at_start(&self, app: &App) -> Result<()> {
        for kind in self.0.values() {
            let mut tx = app.store.begin().await?;
            (kind.at_start)(&mut tx).await?;
            tx.commit().await?;
        }
        Ok(())
    }
}

impl<J: Run> Claimed for J {
    fn run<'a>(&'a self, app: &'a App, lease: &'a Lease) -> BoxFuture<'a, Result<Next>> {
        Box::pin(Run::run(self, app, lease))
    }

    fn give_up<'a>(&'a self, app: &'a App, lease: &'a Lease, why: Diagnostic) -> BoxFuture<'a, Result<Next>> {
        Box::pin(Run::give_up(self, app, lease, why))
    }

    fn plan(&self) -> Option<PlanId> {
        Run::plan(self)
    }

    fn is_standing(&self) -> bool {
        J::IS_STANDING
    }

    fn fails_at_once(&self) -> bool {
        J::FAILS_AT_ONCE
    }
}
