//! Step 4. Batches are sent in order, each as soon as the writes that it needs are made and a lane is free.

use std::collections::{BTreeSet, VecDeque};
use std::time::Instant;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::fence::{BatchOutcome, Marker, Request};
use super::run::{Apply, Attempt, Fences, Rejection, Setback};
use crate::domain::apply::ending::Ending;
use crate::domain::{Batch, Journal};
use crate::model::{Change, Code, Diagnostic, Operation, Status, Written};
use crate::planner::Findings;

impl Apply<'_> {
    /// Sends what `written` lacks. It returns only when every request that it made has an answer or is in doubt.
    pub async fn send_batches(
        &mut self,
        journal: &Journal,
        fences: &mut Fences,
        mut written: Written,
    ) -> Attempt<Ending> {
        let script = self.script.clone();
        let client = self.connection.client.clone();
        let writes = script.writes();
        let client = &client;
        let writes_of = |batch: &Batch| &writes[batch.turns.start as usize..batch.turns.end as usize];
        let datacenter_of = |batch: &Batch| writes_of(batch)[0].key.scope.datacenter();
        let mut unsent: VecDeque<Batch> =
            journal.batches().filter(|batch| !written.has_turn(batch.turns.start)).collect();
        let mut in_flight = FuturesUnordered::new();
        let mut refusing = BTreeSet::new();
        let mut setback = None;
        loop {
            self.done.send_if_modified(|known| std::mem::replace(known, written.clone()) != written);
            let goes_on = setback.is_none() && self.rejection.is_none() && !self.is_told_to_stop().await?;
            while goes_on
                && in_flight.len() < self.in_flight.size()
                && let Some(batch) = unsent.front().filter(|batch| batch.needs <= written.first_gap())
                && let Some(request) = self.request(journal, fences, &written, batch, writes_of(batch))?
                && let Some(batch) = unsent.pop_front()
            {
                let sent = Instant::now();
                in_flight.push(async move {
                    (client.transact(datacenter_of(&batch), &request.operations).await, batch, request, sent)
                });
            }
            let Some((answer, batch, request, sent)) = in_flight.next().await else { break };
            let fence = fences.get_mut(datacenter_of(&batch)).ok_or(Setback::Fenced)?;
            match answer {
                Ok(outcome) => match fence.note(request, outcome) {
                    BatchOutcome::Committed => {
                        self.in_flight.answered(sent, Instant::now());
                        written = written.with([batch.turns]);
                    }
                    BatchOutcome::Fenced => setback = setback.or(Some(Setback::Fenced)),
                    BatchOutcome::Overtaken(positions) => {
                        refusing.insert(datacenter_of(&batch));
                        self.reject(Status::Stale, positions.into_iter().map(|at| overtaken(writes_of(&batch)[at])));
                    }
                },
                Err(error) if error.is_transient() => {
                    self.in_flight.narrow(sent, Instant::now());
                    setback = Some(Setback::Consul(error));
                }
                Err(refusal) => {
                    fence.note_refused(request);
                    refusing.insert(datacenter_of(&batch));
                    self.reject(Status::Failed, [refusal.to_diagnostic()].into_iter());
                }
            }
        }
        if let Some(setback) = setback {
            return Err(setback);
        }
        self.close(fences, &refusing).await?;
        let ending = match self.rejection.take() {
            _ if written.count() == writes.len() => Ending::applied(written),
            Some(Rejection { status, reasons }) => {
                let reasons = reasons.into_iter().collect::<Findings>().finish().unwrap_or_else(|errors| errors);
                Ending::stopped(written, status, reasons)
            }
            None => Ending::canceled(&self.plan, written),
        };
        Ok(ending.at_serial(journal.serial))
    }

    fn request(
        &self,
        journal: &Journal,
        fences: &mut Fences,
        written: &Written,
        batch: &Batch,
        writes: &[&Change],
    ) -> Attempt<Option<Request>> {
        let fence = fences.get_mut(writes[0].key.scope.datacenter()).ok_or(Setback::Fenced)?;
        let written = written.with([batch.turns.clone()]);
        let next = Marker {
            plan: Some(self.plan.id),
            serial: journal.serial,
            batch: journal.batches_without_gap(&written),
            written,
            lanes: journal.lanes,
            ..fence.marker
        };
        let indexes = &journal.indexes[batch.turns.start as usize..];
        Ok(fence.request(next, writes.iter().zip(indexes).map(|(write, index)| operation(write, *index))))
    }

    fn reject(&mut self, status: Status, reasons: impl Iterator<Item = Diagnostic>) {
        self.rejection.get_or_insert(Rejection { status, reasons: Vec::new() }).reasons.extend(reasons);
    }

    /// Closes the lanes. Where a batch was refused, this keeps a copy of it from committing once the cause is gone.
    async fn close(&self, fences: &mut Fences, refusing: &BTreeSet<&str>) -> Attempt<()> {
        for (_, fence) in fences.iter_mut().filter(|(name, fence)| fence.has_lanes() || refusing.contains(&***name)) {
            match fence.take(&self.connection).await {
                Ok(false) => return Err(Setback::Fenced),
                Err(error) if error.is_transient() => return Err(Setback::Consul(error)),
                // If the token has lost its rights this fails too, but then neither can a copy commit.
                Ok(true) | Err(_) => {}
            }
        }
        Ok(())
    }
}

fn operation(write: &Change, index: u64) -> Operation {
    match &write.after {
        Some(content) => Operation::Cas { key: write.key.clone(), content: content.clone(), index },
        None => Operation::DeleteCas { key: write.key.clone(), index },
    }
}

fn overtaken(write: &Change) -> Diagnostic {
    Diagnostic::error(Code::ConsulChanged, format!("the key {} changed while the plan was being applied", write.key))
        .detail("It was left as it is. Make a new plan.")
}
