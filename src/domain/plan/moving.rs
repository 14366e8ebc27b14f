//! What a hand-over does to its plans, and its move to each workspace. `hand_over.rs` has the promise.

use super::hand_over::{Inheritance, Transfer};
use super::planning;
use crate::domain::promotion::evidence::Evidence;
use crate::domain::verification::automatic_revert;
use crate::domain::{
    Blob, Digest, Edit, Event, Inputs, Outcome, Plan, PlanId, Refusal, Summary, Workspace, WorkspaceId,
};
use crate::model::{Code, Diagnostic, Key, Script, State, Written};

/// What the move does to one workspace.
pub struct Moved<'a> {
    pub state: &'a State,
    pub inheritance: Option<Blob<Inheritance>>,
    pub keys_given: Vec<Key>,
    /// What the givers know of the values that arrive.
    pub evidence: Evidence,
    /// The plans of the overrides that arrive.
    pub override_plans: Vec<Plan>,
}

impl Transfer {
    pub fn new(is_giving: bool, other: &Workspace, key_count: usize, parcel: Digest) -> Self {
        Self {
            is_giving,
            other: other.id,
            other_name: other.name.clone(),
            other_generation: other.generation,
            other_serial: other.serial,
            key_count,
            parcel,
        }
    }
}

impl Plan {
    pub fn transfers(&self) -> &[Transfer] {
        self.hand_over.as_ref().map_or(&[], |hand_over| &hand_over.transfers)
    }

    /// Whether keys must move before it can be applied.
    pub fn awaits_move(&self) -> bool {
        let has_yet_to_move = self.hand_over.as_ref().is_some_and(|hand_over| !hand_over.has_moved);
        has_yet_to_move && self.status.is_open() && !self.kind.is_speculative()
    }

    pub fn hand_over_in_words(&self) -> Option<String> {
        let hand_over = self.hand_over.as_ref()?;
        let clauses = Vec::from_iter(hand_over.transfers.iter().map(Transfer::in_words));
        let when = if hand_over.has_moved {
            "The keys have moved"
        } else {
            "The keys move only once each side's plan is approved"
        };
        Some(format!("The plan {}. {when}.", clauses.join(", and ")))
    }

    /// The state that its workspace had when it was made.
    pub fn state_found(&self) -> Option<Blob<State>> {
        self.hand_over.as_ref().map_or(self.outcome.as_ref()?.base_state, |hand_over| hand_over.state_before)
    }

    /// For a plan that made overrides: its copy in the workspace that takes them. `script` and `state` hold only those.
    pub fn carried_to(
        &self,
        taker: &Workspace,
        id: PlanId,
        script: (Blob<Script>, Summary),
        state: Blob<State>,
    ) -> Self {
        let note =
            format!("this is a copy of plan {}, whose overrides came from workspace {}", self.id, self.workspace);
        let (script, summary) = script;
        let outcome = self.outcome.clone().map(|outcome| Outcome {
            base_state: None,
            script,
            outputs: None,
            state: Some(state),
            claims: None,
            summary,
            paths: Vec::new(),
            ..outcome
        });
        let mut copy = Self {
            id,
            workspace_id: taker.id,
            workspace: taker.name.clone(),
            inputs: Inputs::none(0),
            override_request: None,
            rollout: None,
            outcome,
            diagnostics: vec![Diagnostic::warning(Code::HandedOver, note)],
            judgments: Vec::new(),
            readers: Default::default(),
            journal: None,
            written_turns: Written::first(summary.writes()).0,
            verify: None,
            only_delivers: false,
            proof: None,
            verification: None,
            ..self.clone()
        };
        copy.expiry.iter_mut().for_each(|expiry| expiry.release = None);
        copy
    }
}

/// The workspace's part of the move. The caller has checked the gates of every plan that takes part.
pub fn complete(edit: &mut Edit, id: PlanId, moved: Moved<'_>) -> Result<(), Refusal> {
    let Moved { state, inheritance, keys_given, evidence, override_plans } = moved;
    // A new generation, and not a new serial, which would hide a marker that is ahead of a restored database.
    let generation = edit.workspace.generation + 1;
    let plan = edit.plan_mut(id)?;
    plan.inputs.generation = generation;
    plan.hand_over.iter_mut().for_each(|hand_over| hand_over.has_moved = true);
    let blob = plan.outcome.as_ref().and_then(|outcome| outcome.base_state);

    let workspace = &mut edit.workspace;
    workspace.generation = generation;
    workspace.state = blob;
    workspace.key_count = state.keys.len();
    workspace.override_count = state.overrides.len();
    workspace.inheritance = inheritance;
    workspace.half_applied = Some(id);
    workspace.intended_takers.clear();
    workspace.has_given_keys_away |= !keys_given.is_empty();
    // A revert of an earlier apply would bring back a state from before the move.
    workspace.last_apply = None;
    automatic_revert::call_off(edit)?;
    edit.change_evidence(|own| own.exchange(&keys_given, evidence));
    for plan in override_plans {
        let id = plan.id;
        edit.include(plan);
        edit.plan_to_store(id)?;
        edit.record(Event::OverridesArrived(id));
    }
    edit.record(Event::KeysMoved(id));
    Ok(())
}

/// Replaces a plan that does not fit the plan of `other`, with which it is to hand keys over.
pub fn outdate(edit: &mut Edit, id: PlanId, other: WorkspaceId) -> Result<(), Refusal> {
    edit.plan_to_store(id)?.expected_partners.insert(other);
    if edit.plan(id)?.status.is_open() {
        planning::supersede(edit, id, "a workspace that it shares keys with has changed")?;
    }
    edit.record(Event::HandOverOutdated(id));
    Ok(())
}
