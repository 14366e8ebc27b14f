//! A plan's way from its request to its review.

use std::collections::BTreeSet;

use super::caution::FailedUpstream;
use super::hand_over::HandOver;
use super::inputs::Taken;
use super::readers::StoredSurvey;
use crate::domain::policy::judgment::{self, Judged};
use crate::domain::promotion::evidence::Touched;
use crate::domain::promotion::failed_upstream::{self, Comparison};
use crate::domain::sets::VaultReading;
use crate::domain::verification::{delivery, promise};
use crate::domain::{
    Applied, Approval, Blob, Caution, Commit, ConfigVersion, Edit, Event, Goal, Inputs, Kind, ModuleCommit, Outcome,
    Plan, PlanId, Refusal, RolloutId, SYSTEM, Trouble, Variables, Workspace,
};
use crate::model::VerificationStatus::Running;
use crate::model::{Code, Diagnostic, Document, KeyLines, Status};

/// What planning has found.
pub struct Found {
    pub outcome: Outcome,
    pub changes_nothing: bool,
    pub warnings: Vec<Diagnostic>,
    pub judged: Judged,
    /// `None` if no source of readers is on the workspace's cluster.
    pub survey: Option<StoredSurvey>,
    /// Empty unless the workspace keeps evidence.
    pub touched: Vec<Touched>,
    pub failed_upstream: Comparison,
}

/// A plan of the workspace as it is now. It may be adjusted before it is queued.
pub fn draft(edit: &Edit, kind: Kind) -> Plan {
    let workspace = &edit.workspace;
    let desired = edit.workspace.desired();
    let requested_by = if matches!(kind, Kind::Requested(_) | Kind::Speculative(_)) { &edit.subject } else { SYSTEM };
    let (inputs, mut authors) = match kind.goal() {
        Goal::Configuration => (desired, workspace.editors()),
        // The configuration still says what `prevent_destroy` protects.
        Goal::Nothing => (Inputs { commit: None, ..desired }, workspace.editors()),
        Goal::Before(_) => (Inputs::none(workspace.generation), workspace.editors()),
        // It carries nobody's edits.
        Goal::State | Goal::Overrides | Goal::Pinned(_) => (Inputs::none(workspace.generation), BTreeSet::new()),
    };
    authors.insert(requested_by.to_owned());
    Plan {
        id: (edit.new_id)(),
        workspace_id: workspace.id,
        workspace: workspace.name.clone(),
        is_of_deleted_workspace: false,
        status: Status::Queued,
        created_at: edit.now,
        updated_at: edit.now,
        kind,
        adopt: false,
        review_first: kind.applies_configuration() && workspace.has_unapplied_name(),
        break_glass: false,
        break_readers: false,
        comment: String::new(),
        requested_by: requested_by.to_owned(),
        authors,
        inputs,
        override_request: None,
        expiry: None,
        deletes_strays: false,
        schedule: None,
        outcome: None,
        hand_over: None,
        expected_partners: BTreeSet::new(),
        diagnostics: Vec::new(),
        judgments: Vec::new(),
        readers: Default::default(),
        cautions: BTreeSet::new(),
        failed_upstream: FailedUpstream::default(),
        trouble: None,
        waiting_for: None,
        approvals: Vec::new(),
        rejection: None,
        applied_by: None,
        canceled_by: None,
        apply_ended_at: None,
        journal: None,
        written_turns: Vec::new(),
        rollout: None,
        verify: None,
        only_delivers: false,
        proof: None,
        waits_its_turn: false,
        baseline: Vec::new(),
        verification: None,
    }
}

/// Has a speculative plan look at a configuration that is not saved.
pub fn use_own_document(
    plan: &mut Plan,
    document: Blob<Document>,
    key_lines: Option<Blob<KeyLines>>,
    commit: Option<Commit>,
) {
    plan.inputs.document = Some(document);
    plan.inputs.key_lines = key_lines;
    plan.inputs.config_version = None;
    plan.inputs.commit = commit;
    plan.inputs.is_vouched = false;
}

pub fn use_version(plan: &mut Plan, config: ConfigVersion, workspace: &Workspace) {
    if plan.inputs.config_version != Some(config.version) {
        plan.authors.insert(config.created_by);
        plan.inputs.key_lines = None;
        plan.inputs.is_vouched = config.is_vouched && workspace.has_vouched_variables();
    }
    plan.inputs.document = Some(config.document);
    plan.inputs.config_version = Some(config.version);
    plan.inputs.commit = if plan.kind.goal() == Goal::Configuration { config.commit } else { None };
}

/// Whether a configuration that was gathered anew for this plan is the workspace's from now on, and not only the plan's.
pub fn should_save_as_new_version(workspace: &Workspace, plan: &Plan) -> bool {
    !plan.kind.is_speculative()
        && plan.inputs.overridden_variables.is_empty()
        && (plan.inputs.generation, plan.inputs.config_version)
            == (workspace.generation, workspace.desired().config_version)
}

/// Has a plan go on with the files and modules that its variables choose. They may have been saved as a version.
pub fn use_regathered(
    edit: &mut Edit,
    id: PlanId,
    document: Blob<Document>,
    commit: Option<Commit>,
    is_saved: bool,
) -> Result<(), Refusal> {
    let desired = edit.workspace.desired();
    let inputs = &mut edit.plan_mut(id)?.inputs;
    inputs.document = Some(document);
    if is_saved {
        inputs.generation = desired.generation;
        inputs.config_version = desired.config_version;
        inputs.commit = commit;
    }
    Ok(())
}

/// Sets are read when a plan is made. `editors` have changed values of theirs that the workspace has not applied.
pub fn note_sets(
    edit: &mut Edit,
    id: PlanId,
    taken: Taken,
    editors: BTreeSet<String>,
    vault: VaultReading,
) -> Result<(), Refusal> {
    let plan = edit.plan_mut(id)?;
    plan.inputs.taken = taken;
    plan.inputs.vault_values = vault.values.clone();
    plan.authors.extend(editors);
    // Its variables are the workspace's only if nothing has changed while it was being made.
    let is_current = plan.kind.applies_configuration() && plan.inputs.generation == edit.workspace.generation;
    let known = &mut edit.workspace.vault_reading;
    if is_current && known.at < vault.at {
        known.values.extend(vault.values);
        known.at = vault.at;
    }
    Ok(())
}

/// Warns of each module whose commit is not the applied one.
pub fn modules_changed(applied: &[ModuleCommit], planned: &[ModuleCommit]) -> Vec<Diagnostic> {
    let at =
        |module: &ModuleCommit| format!("{} ({:.12})", module.reference.as_deref().unwrap_or("HEAD"), module.commit);
    let warning = |new: &ModuleCommit| {
        let replaced = || applied.iter().filter(|old| old.url == new.url && !planned.contains(old));
        let old = replaced().find(|old| old.reference == new.reference).or(replaced().next())?;
        let detail = if old.reference == new.reference { "The ref has moved since the last apply." } else { "" };
        let summary = format!("the modules of {} change from {} to {}", new.url, at(old), at(new));
        (old.commit != new.commit).then(|| Diagnostic::warning(Code::ModuleChanged, summary).detail(detail))
    };
    planned.iter().filter(|new| !applied.contains(new)).filter_map(warning).collect()
}

pub fn queue(edit: &mut Edit, plan: Plan) -> Result<PlanId, Refusal> {
    let id = plan.id;
    if plan.kind.goal() == Goal::Configuration && plan.inputs.document.is_none() {
        return Err(Refusal::NoConfiguration);
    }
    if !plan.kind.is_speculative() {
        edit.workspace.latest_plan = Some(id);
    }
    edit.add(plan);
    edit.record(Event::PlanQueued(id));
    Ok(id)
}

/// A plan in place of one that nobody would ask for again. It stays in that one's rollout, and waits as that did.
pub fn draft_again(edit: &Edit, earlier: &Plan) -> Plan {
    let mut plan = draft(edit, Kind::Push);
    if earlier.awaits_start() {
        plan.kind = earlier.kind;
        plan.requested_by = earlier.requested_by.clone();
    }
    plan.rollout = earlier.rollout;
    plan.adopt = earlier.adopt;
    // What was meant for a chosen time must not go out now.
    plan.review_first |= earlier.review_first || earlier.schedule.is_some();
    plan.comment = earlier.comment.clone();
    plan.inputs.commit = earlier.inputs.commit.clone();
    plan.authors.extend(earlier.authors.iter().cloned());
    if earlier.hand_over.as_ref().is_none_or(|hand_over| !hand_over.has_moved) {
        plan.expected_partners = earlier.expected_partners.clone();
        plan.expected_partners.extend(earlier.transfers().iter().map(|transfer| transfer.other));
    }
    plan
}

/// For a plan that was made before its rollout was.
pub fn join_rollout(edit: &mut Edit, id: PlanId, rollout: RolloutId) -> Result<(), Refusal> {
    edit.plan_mut(id).map(|plan| plan.rollout = Some(rollout))
}

/// A job that has taken over from another finds it begun already.
pub fn begin(edit: &mut Edit, id: PlanId) -> Result<(), Refusal> {
    match edit.plan(id)?.status {
        Status::Planning => Ok(()),
        _ => edit.move_to(id, Status::Planning).map(drop),
    }
}

/// Says what a plan that is being made or applied is held up by.
pub fn note_wait(edit: &mut Edit, id: PlanId, note: Diagnostic) -> Result<(), Refusal> {
    let plan = edit.plan(id)?;
    if plan.status.is_running() && plan.waiting_for.as_ref() != Some(&note) {
        edit.plan_mut(id)?.waiting_for = Some(note);
        edit.record(Event::PlanProgressed(id));
    }
    Ok(())
}

pub fn fail(edit: &mut Edit, id: PlanId, diagnostics: Vec<Diagnostic>) -> Result<(), Refusal> {
    let plan = edit.move_to(id, Status::Errored)?;
    plan.trouble = Trouble::among(&diagnostics);
    plan.diagnostics = diagnostics;
    Ok(())
}

/// For a plan that is about to be finished.
pub fn note_hand_over(edit: &mut Edit, id: PlanId, hand_over: Option<HandOver>) -> Result<(), Refusal> {
    edit.plan_mut(id).map(|plan| plan.hand_over = hand_over)
}

pub fn finish(edit: &mut Edit, id: PlanId, found: Found) -> Result<(), Refusal> {
    let Found { outcome, changes_nothing, mut warnings, judged, survey, touched, failed_upstream } = found;
    edit.plan_mut(id)?.outcome = Some(outcome);
    warnings.extend(warning_of_lost_partner(&edit.workspace, edit.plan(id)?));
    if !edit.plan(id)?.kind.is_speculative() {
        let takers = Vec::from_iter(edit.plan(id)?.transfers().iter().filter(|it| it.is_giving).map(|it| it.other));
        edit.workspace.intended_takers.extend(takers);
    }
    let plan = edit.plan_mut(id)?;
    plan.cautions = Caution::among(&warnings);
    // An automatic revert's values were approved with the plan that it undoes.
    if plan.kind.is_recovery() {
        plan.cautions.retain(Caution::doubts_the_owner);
    }
    plan.trouble = Trouble::among(&warnings);
    plan.diagnostics = warnings;
    if !changes_nothing {
        promise::make(edit, id, &touched, survey.as_ref().map(|stored| &stored.survey))?;
        let warning = warning_for(&edit.workspace, edit.plan(id)?);
        let pause = delivery::warning_of_pause(&edit.workspace, edit.plan(id)?);
        edit.plan_mut(id)?.diagnostics.extend(warning.into_iter().chain(pause));
    }
    let plan = edit.plan_mut(id)?;
    failed_upstream::add(plan, failed_upstream);
    judgment::add(plan, judged);
    if let Some(survey) = survey {
        plan.take_first_survey(survey);
    }
    let plan = plan.clone();
    if plan.is_stopped() {
        edit.move_to(id, Status::Errored)?;
    } else if changes_nothing {
        let plan = edit.move_to(id, Status::NoChanges)?.clone();
        edit.workspace.take_applied_side_from(&plan);
    } else if plan.kind.is_speculative() {
        edit.move_to(id, Status::Planned)?;
    } else if !edit.workspace.is_as_found_by(&plan) {
        edit.record(Event::PlanOvertaken(id));
    } else if edit.move_to(id, plan.status_by_approvals(&edit.workspace.settings))?.status == Status::Approved {
        if plan.break_glass {
            let approval =
                Approval { subject: plan.requested_by, comment: plan.comment, time: edit.now, groups: Vec::new() };
            edit.plan_mut(id)?.approvals.push(approval);
            edit.record(Event::GlassBroken(id));
        }
        edit.record(Event::PlanCleared(id));
    }
    Ok(())
}

/// `cause` ends the sentence "This plan is stale, because…".
pub(in crate::domain) fn supersede(edit: &mut Edit, id: PlanId, cause: &str) -> Result<(), Refusal> {
    let why = Diagnostic::error(Code::Superseded, format!("this plan is stale, because {cause}"));
    edit.move_to(id, Status::Stale)?.diagnostics.push(why.detail("Make a new plan."));
    Ok(())
}

/// Warns of each variable that the applied plan's request gave, unless this plan is given it or has the same value.
pub fn variables_not_repeated(applied: &Applied, then: &Variables, plan: &Plan, now: &Variables) -> Vec<Diagnostic> {
    let value = |variables: &Variables, name: &str| variables.0.get(name).map(|variable| variable.json.clone());
    let dropped = applied.inputs.request_variables.difference(&plan.inputs.request_variables);
    let warning = |name: &String| {
        let summary = format!("the last apply's request gave the variable {name:?}, and this one does not");
        Diagnostic::warning(Code::VariableNotRepeated, summary).detail(format!(
            "That was plan {}. Give the variable again, or save it in the workspace so that every plan has it.",
            applied.plan
        ))
    };
    dropped.filter(|name| value(then, name) != value(now, name)).map(warning).collect()
}

/// What a plan that is made now would do to the running verification.
fn warning_for(workspace: &Workspace, plan: &Plan) -> Option<Diagnostic> {
    let running = workspace.unverified.as_ref().filter(|it| it.status == Running)?;
    let summary = format!("plan {} is still being verified", running.plan);
    if plan.tries_values() {
        let detail = "If this plan is applied before that ends, the two are verified together, from the start.";
        Some(Diagnostic::warning(Code::JoinsVerification, summary).detail(detail))
    } else if plan.kind.goal() == Goal::Nothing {
        let detail = "If this plan is applied before that ends, the verification is inconclusive.";
        Some(Diagnostic::warning(Code::EndsVerification, summary).detail(detail))
    } else {
        None
    }
}

/// For a plan that has just been made, after one that was to hand keys over. It may delete those very keys.
fn warning_of_lost_partner(workspace: &Workspace, plan: &Plan) -> Option<Diagnostic> {
    let is_lost = |partner: &_| plan.transfers().iter().all(|transfer| transfer.other != *partner);
    let mut partners = plan.expected_partners.union(&workspace.intended_takers);
    (plan.kind.applies_configuration() && plan.summary().delete > 0 && partners.any(is_lost)).then(|| {
        Diagnostic::warning(Code::HandOverUnsure, "the plan deletes keys, and an earlier one was to hand keys over")
            .detail("The other workspace no longer takes them. Apply the plan only if they are meant to go.")
    })
}
