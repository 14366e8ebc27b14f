//! What becomes of a plan whose readers are surveyed again: when a source answers at last, and at the apply.

use super::readers::{StoredSurvey, Survey};
use crate::domain::apply::ending::Ending;
use crate::domain::policy::judgment::{self, Judged};
use crate::domain::verification::promise;
use crate::domain::{Edit, Event, Plan, PlanId, Refusal};
use crate::model::Status;

/// Whether the plan is worth a new survey once its sources answer.
pub fn is_due(plan: &Plan) -> bool {
    plan.readers.are_unknown && plan.status.is_open() && !plan.kind.is_speculative()
}

/// For a plan that [`is_due`]. The policies have judged it with the new survey.
pub fn take_late_answer(edit: &mut Edit, id: PlanId, survey: StoredSurvey, judged: Judged) -> Result<(), Refusal> {
    promise::take_survey(edit, id, Some(&survey.survey))?;
    edit.plan_mut(id)?.take_survey(survey);
    judgment::replace(edit, id, judged)
}

/// Whether a survey at the apply has anything to record. If not, the plan keeps the one that its reviewers saw.
pub fn is_news_at_apply(plan: &Plan, survey: &Survey) -> bool {
    plan.readers.is_stopped || plan.is_overtaken_by(survey) || plan.readers.are_unknown == survey.unanswered.is_empty()
}

/// For an apply that has written nothing yet. It is to end as stale if it would break a reader that it may not.
pub fn take_at_apply(edit: &mut Edit, id: PlanId, survey: StoredSurvey) -> Result<Option<Ending>, Refusal> {
    edit.plan_mut(id)?.take_survey(survey);
    edit.record(Event::PlanProgressed(id));
    Ok(edit.plan(id)?.readers.is_stopped.then(|| Ending::unwritten(Status::Stale, Vec::new())))
}
