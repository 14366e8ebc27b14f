//! How a plan will be verified. That is part of what its reviewers approve.

use super::delivery;
use super::proof::reading::ReaderReadings;
use super::proof::{Proof, expected};
use super::verify::Verify;
use crate::domain::apply::ending::Ending;
use crate::domain::plan::readers::Survey;
use crate::domain::promotion::evidence::Touched;
use crate::domain::promotion::passing;
use crate::domain::{Approval, Edit, Goal, Plan, PlanId, Refusal};
use crate::model::{Code, Diagnostic, OnFailure, Status, VerificationStatus};

const MOST_NAMED: usize = 5;

/// For a plan that has just been made, and has changes. `survey` is `None` if the cluster has no source of readers.
pub(in crate::domain) fn make(
    edit: &mut Edit,
    id: PlanId,
    touched: &[Touched],
    survey: Option<&Survey>,
) -> Result<(), Refusal> {
    let plan = edit.plan(id)?;
    let Some(mut verify) = edit.workspace.settings.verify.clone() else { return Ok(()) };
    if plan.kind.goal() == Goal::Nothing {
        return Ok(());
    } else if plan.kind.is_speculative() {
        edit.plan_mut(id)?.diagnostics.extend(survey.into_iter().flat_map(|it| expected::warnings(&verify, it)));
        return Ok(());
    }
    // Only a plan that changes what a stepped group reads has instances to reach.
    let has_steps = Proof::expected(&verify, survey, None).stepped().next().is_some()
        || delivery::unfinished(edit).is_some_and(|proof| plan.kind.reverts().is_some() && proof.has_steps_left());
    let tries_values = passing::tries_values(edit, plan, touched, has_steps);
    if !tries_values && !has_steps && !plan.kind.is_recovery() {
        return Ok(());
    }
    // Any other plan is someone's answer to trouble, and must not be undone by that same trouble.
    if !plan.kind.applies_configuration() {
        verify.on_failure = OnFailure::Report;
    }
    if !tries_values && !plan.kind.is_recovery() {
        verify = Verify { services: Vec::new(), prometheus: Vec::new(), http: Vec::new(), ..verify };
    }
    let plan = edit.plan_mut(id)?;
    plan.verify = Some(verify);
    plan.only_delivers = !tries_values;
    take_survey(edit, id, survey)
}

/// Puts the readers that the survey has found in place of those of an earlier one.
pub(in crate::domain) fn take_survey(edit: &mut Edit, id: PlanId, survey: Option<&Survey>) -> Result<(), Refusal> {
    let plan = edit.plan(id)?;
    let Some(verify) = plan.verify.as_ref().filter(|verify| verify.follows_readers()) else { return Ok(()) };
    let proof = Proof::expected(verify, survey, delivery::unfinished(edit));
    let proof = if plan.only_delivers { proof.without_doubt() } else { proof };
    let warnings = survey.map(|survey| expected::warnings(verify, survey)).unwrap_or_default();
    let plan = edit.plan_mut(id)?;
    plan.proof = Some(proof);
    plan.diagnostics.retain(|diagnostic| diagnostic.code != Code::RestartsByItself);
    plan.diagnostics.extend(warnings);
    Ok(())
}

/// For an apply that has written nothing yet. It is to end as stale if it would step through a job that it did not show.
pub fn renew_at_apply(edit: &mut Edit, id: PlanId, survey: Option<&Survey>) -> Result<Option<Ending>, Refusal> {
    let shown = edit.plan(id)?.clone();
    take_survey(edit, id, survey)?;
    let needed = edit.plan(id)?.jobs_needed_to_apply();
    let Some(job) = needed.difference(&shown.stepped_jobs()).next().cloned() else { return Ok(None) };
    edit.plan_mut(id)?.proof = shown.proof;
    let why =
        Diagnostic::error(Code::Superseded, format!("this plan is stale, because it did not show steps for {job}"));
    let why = why.detail("That job has come to read its keys since. Make a new plan.");
    Ok(Some(Ending::unwritten(Status::Stale, vec![why])))
}

/// Notes the readers' instances just before the first write.
pub fn note_readers(edit: &mut Edit, id: PlanId, readings: &ReaderReadings) -> Result<(), Refusal> {
    if let Some(proof) = &mut edit.plan_mut(id)?.proof {
        proof.note_baseline(readings);
    }
    Ok(())
}

impl Plan {
    /// Whether its verification can pass or fail configured values. If not, it has none, or that only delivers.
    pub fn tries_values(&self) -> bool {
        self.verify.is_some() && !self.only_delivers
    }

    /// Whether its verification watches for a time, and does not pass as soon as the last step is over.
    pub fn is_watched(&self) -> bool {
        let is_vouched_for = self.verification.as_ref().is_some_and(|verification| verification.ended_by.is_some());
        (self.tries_values() || self.kind.is_recovery()) && !is_vouched_for
    }

    /// What a reviewer agrees to besides the changes, in sentences.
    pub fn promise(&self) -> Vec<String> {
        let Some(verify) = &self.verify else { return Vec::new() };
        let mut sentences = Vec::new();
        let proof = self.proof.as_ref();
        let steps = proof.map(|proof| Vec::from_iter(proof.stepped().map(|group| proof.steps_in_words(group))));
        let steps = steps.unwrap_or_default();
        let watch = format!("watches {} for {} s", verify.watched_in_words(), verify.seconds);
        if let Some(proof) = proof.filter(|proof| self.break_glass && proof.stepped().next().is_some()) {
            let groups = Vec::from_iter(proof.stepped().map(|group| group.full_name())).join(", ");
            sentences.push(format!("After the apply, kvplan replaces all instances of {groups} at once."));
        } else if !steps.is_empty() {
            let between = if self.only_delivers { ", with no watch between the steps" } else { "" };
            sentences.push(format!("After the apply, kvplan replaces {}{between}.", steps.join("; and ")));
        }
        if steps.is_empty() && proof.is_some() {
            sentences.push(format!("After the apply, kvplan waits for the readers to take it, and {watch}."));
        } else if steps.is_empty() {
            sentences.push(format!("After the apply, kvplan {watch}."));
        } else if self.tries_values() && !self.break_glass {
            sentences.push(format!("After each step, it {watch}."));
        } else if self.is_watched() {
            sentences.push(format!("Then it {watch}."));
        }
        let outcome = match (verify.on_failure, steps.is_empty()) {
            (OnFailure::Report, true) => "reports it, and does not undo this plan",
            (OnFailure::Report, false) => "reports it, stops where it is, and does not undo this plan",
            (OnFailure::Revert, true) => "reverts this plan by itself, to the old values that it shows",
            (OnFailure::Revert, false) => {
                "reverts this plan by itself, to the old values that it shows, and replaces only the instances that \
                 have taken the new ones"
            }
        };
        sentences.push(format!("If the verification fails, it {outcome}."));
        if let Some(proof) = proof {
            sentences.extend(not_proven(proof).into_iter().chain(left_alone(verify, proof)));
        }
        sentences
    }

    /// How far the change has reached the readers, in sentences.
    pub fn proof_in_words(&self) -> Vec<String> {
        let (Some(proof), Some(verification)) = (&self.proof, &self.verification) else { return Vec::new() };
        let mut sentences = vec![proof.progress_in_words()];
        if verification.status == VerificationStatus::Running {
            if let Some(Approval { subject, .. }) = &verification.ended_by {
                sentences.push(format!("{subject} has passed it, so the remaining steps go with no watch between."));
            }
            sentences.extend(proof.waiting_for().map(|cause| format!("It waits, since {cause}.")));
        }
        sentences.extend(not_proven(proof));
        sentences
    }
}

fn not_proven(proof: &Proof) -> Vec<String> {
    let named = proof.unproven.iter().take(MOST_NAMED);
    let mut sentences =
        Vec::from_iter(named.map(|reader| format!("{} is not proven: {}.", reader.name, reader.reason)));
    if proof.unproven.len() > MOST_NAMED {
        sentences.push(format!("{} more readers are not proven.", proof.unproven.len() - MOST_NAMED));
    }
    sentences
}

/// The canary's jobs that the plan does not affect. A misspelt name shows up here.
fn left_alone(verify: &Verify, proof: &Proof) -> Option<String> {
    let jobs = proof.jobs();
    let unaffected = verify.canary_jobs().iter().filter(|entry| !jobs.iter().any(|job| job.is_named_by(entry)));
    let names = Vec::from_iter(unaffected.map(String::as_str)).join(" or ");
    (!names.is_empty()).then(|| format!("The plan affects no known task of {names}, so that is left alone."))
}
