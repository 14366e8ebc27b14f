//! What happens in workspaces, for the event stream, for notifications, and for requests that wait.

use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::broadcast;
use tokio::time::{Instant, timeout, timeout_at};
use uuid::Uuid;

use super::edit::Edit;
use super::records::{Event, Job, Plan, PlanId, Workspace};
use super::{Caller, Deed, Result, Service};
use crate::model::Change;
use crate::store::{EventKind, Signal};

const MOST_PATHS: usize = 100;
/// How often a wait looks for itself, in case a signal was lost, and a quiet stream checks its token.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

/// The events that one caller may see, from now on.
pub struct Events {
    service: Service,
    caller: Caller,
    signals: broadcast::Receiver<Signal>,
}

impl Service {
    pub fn events(&self, caller: Caller) -> Events {
        Events { service: self.clone(), caller, signals: self.store().subscribe() }
    }

    pub fn plan_url(&self, plan: PlanId) -> String {
        format!("{}/plans/{plan}", self.public_url())
    }

    pub fn workspace_url(&self, name: &str) -> String {
        format!("{}/workspaces/{name}", self.public_url())
    }

    /// Returns when `is_done` says so, when `wait` is over, or when the server is stopping.
    pub(super) async fn wait_until<F: Future<Output = Result<bool>>>(
        &self,
        wait: Duration,
        is_relevant: impl Fn(&Signal) -> bool,
        is_done: impl Fn() -> F,
    ) -> Result<()> {
        let (deadline, mut signals) = (Instant::now() + wait, self.store().subscribe());
        while Instant::now() < deadline && !self.stopping().is_cancelled() {
            match is_done().await {
                Ok(true) => break,
                // What is waited for outlives an outage, and so may the wait.
                Err(error) if !error.is_database_outage() => return Err(error),
                _ => {}
            }
            let woken = timeout_at(deadline.min(Instant::now() + LOOK_AGAIN), next_signal(&mut signals, &is_relevant));
            self.stopping().run_until_cancelled(woken).await;
        }
        Ok(())
    }

    fn event(&self, kind: EventKind, workspace: &Workspace, plan: Option<&Plan>) -> Event {
        let outcome = plan.and_then(|plan| plan.outcome.as_ref());
        let paths = match kind {
            EventKind::DriftDetected => workspace.drift.as_ref().map(|drift| drift.paths.clone()),
            EventKind::Plan(_) => outcome.map(|outcome| outcome.paths.clone()),
            _ => None,
        };
        Event {
            name: event_name(kind),
            time: Timestamp::now(),
            workspace: workspace.name.clone(),
            url: plan.map_or_else(|| self.workspace_url(&workspace.name), |plan| self.plan_url(plan.id)),
            plan: plan.map(|plan| plan.id),
            summary: outcome.map(|outcome| outcome.summary),
            paths,
            progress: plan
                .filter(|_| kind == EventKind::Progress)
                .map(|plan| (plan.made().count(), plan.summary().writes())),
        }
    }
}

impl Events {
    /// `None` once the caller's token has ended, the server is stopping, or events may have been missed.
    pub async fn next(&mut self) -> Option<Event> {
        loop {
            let is_event = |signal: &Signal| matches!(signal, Signal::Event { .. });
            let waited = timeout(LOOK_AGAIN, next_signal(&mut self.signals, is_event));
            let signal = self.service.stopping().run_until_cancelled(waited).await?;
            self.service.reauthenticate(&self.caller).await.ok()?;
            let (kind, workspace, plan) = match signal {
                Ok(Signal::Event { kind, workspace, plan }) => (kind, workspace, plan),
                Ok(_) => return None,
                Err(_) => continue,
            };
            let mut db = self.service.store().read();
            let Some(workspace) = db.workspace(workspace).await.ok()? else { continue };
            if !self.caller.can(Deed::View, &workspace.name) {
                continue;
            }
            let plan = match plan {
                Some(id) => db.plan(id).await.ok()?,
                None => None,
            };
            return Some(self.service.event(kind, &workspace, plan.as_ref()));
        }
    }
}

impl Edit {
    /// Takes effect with the commit. Receivers are not told of speculative plans, on which nobody has to act.
    pub(super) async fn announce(&mut self, kind: EventKind, plan: Option<&Plan>) -> Result<()> {
        self.tx.signal(Signal::Event { kind, workspace: self.workspace.id, plan: plan.map(|plan| plan.id) });
        if plan.is_some_and(|plan| plan.speculative) {
            return Ok(());
        }
        let name = event_name(kind);
        for receiver in
            self.workspace.settings.notifications.clone().into_iter().filter(|receiver| receiver.wants(&name))
        {
            let event = self.service.event(kind, &self.workspace, plan);
            self.enqueue(Job::Notify { id: Uuid::new_v4(), receiver, event }).await?;
        }
        Ok(())
    }
}

pub(super) fn event_name(kind: EventKind) -> String {
    match kind {
        EventKind::Plan(status) => format!("plan.{status}"),
        EventKind::Progress => "plan.progress".to_owned(),
        EventKind::DriftDetected => "drift.detected".to_owned(),
        EventKind::DriftCleared => "drift.cleared".to_owned(),
        EventKind::SourceFailed => "source.failed".to_owned(),
    }
}

pub(super) fn first_paths(changes: &[Change]) -> Vec<String> {
    changes.iter().take(MOST_PATHS).map(|change| change.key.path.to_string()).collect()
}

/// The next signal that is relevant, or [`Signal::Missed`] if that may have been lost.
pub(super) async fn next_signal(
    signals: &mut broadcast::Receiver<Signal>,
    is_relevant: impl Fn(&Signal) -> bool,
) -> Signal {
    loop {
        match signals.recv().await {
            Ok(signal) if signal == Signal::Missed || is_relevant(&signal) => return signal,
            Ok(_) => {}
            Err(_) => return Signal::Missed,
        }
    }
}
