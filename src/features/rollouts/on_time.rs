//! Starts a rollout at the time that was chosen for it, or says why it did not.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{obstacle_to_start, save};
use crate::app::App;
use crate::app::error::Result;
use crate::domain::apply::schedule::Timing;
use crate::domain::apply::scheduling;
use crate::domain::jobs::follow_ups::Conduct;
use crate::domain::promotion::halt::Halt;
use crate::domain::promotion::rollout::{ScheduledStart, is_through};
use crate::domain::{Job, Queue, Refusal, RolloutId, SYSTEM};
use crate::edit::many::Many;
use crate::edit::surroundings;
use crate::features::plans::on_time::LOOK_AGAIN;
use crate::jobs::Run;
use crate::jobs::next::Next;
use crate::store::Lease;

#[derive(Serialize, Deserialize)]
pub struct StartOnTime {
    pub rollout: RolloutId,
}

impl Job for StartOnTime {
    const KIND: &str = "start_on_time";
    const QUEUE: Queue = Queue::Upkeep;

    fn key(&self) -> String {
        self.rollout.to_string()
    }
}

impl Run for StartOnTime {
    async fn run(&self, app: &App, _: &Lease) -> Result<Next> {
        let mut many = Many::begin(app, SYSTEM).await?;
        let Some(mut rollout) = many.tx.rollout(self.rollout).await? else { return Ok(Next::Done) };
        let Some(ScheduledStart { schedule, start }) = rollout.scheduled.take() else { return Ok(Next::Done) };
        let now = Timestamp::now();
        let timing = schedule.timing(now);
        if let Timing::Early(wait) = timing {
            return Ok(Next::Retry(wait));
        }
        let plans = many.tx.rollout_plans(rollout.id).await?;
        let left = Vec::from_iter(plans.iter().filter(|plan| !is_through(plan)));
        let around = surroundings::surroundings_of_all(&mut many.tx, &left).await?;
        rollout.start = Some(start);

        let spoiled = rollout.halt_at_a_plan(&plans).and_then(|halt| Some((plans.get(&halt.workspace)?, halt.why)));
        let obstacle = obstacle_to_start(&rollout, &plans, &around);
        let trouble = match (timing, spoiled, obstacle) {
            (Timing::Missed(why), ..) => left.first().map(|plan| (*plan, format!("The reason: {why}."))),
            (_, Some((plan, why)), _) => Some((plan, format!("At the time, {why}"))),
            (.., Some((_, blocker))) if scheduling::waits_out(&schedule, &blocker) => {
                return Ok(Next::Retry(LOOK_AGAIN));
            }
            (.., obstacle) => obstacle.map(|(plan, blocker)| (plan, scheduling::reason(&Refusal::Blocked(blocker)))),
        };
        let Some((plan, why)) = trouble else {
            many.tx.job_enqueue(&Conduct);
            many.subject = schedule.by;
            return save(many, &rollout, "rollout.start", json!({"at": schedule.at})).await.map(|()| Next::Done);
        };
        if let Some(mut locked) = many.lock_plan(plan).await? {
            scheduling::miss(&mut locked.edit, plan.id, schedule.at, &why)?;
            locked.commit().await?;
        }
        let why = format!("it was not started at {:.0}. {}", schedule.at, why.trim_end_matches('.'));
        let detail = json!({"workspace": plan.workspace, "why": why});
        rollout.halt(Halt { is_cause_hidden: true, ..Halt::new(plan, why) }, now);
        save(many, &rollout, "rollout.halt", detail).await.map(|()| Next::Done)
    }
}
