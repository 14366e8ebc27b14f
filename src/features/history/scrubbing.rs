//! Rewrites all that one workspace has on record without the erased values.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::json::ErasedIn;
use crate::app::App;
use crate::app::compute::compute;
use crate::app::error::Result;
use crate::config;
use crate::domain::{Applied, Blob, Digest, Inputs, OverrideRequest, Plan, Variables, Workspace, WorkspaceId};
use crate::model::{Content, Document, State};
use crate::planner::erasure::Erasure;
use crate::readers::Impact;
use crate::store::{Stored, Tx};

pub struct Scrubber<'a> {
    app: &'a App,
    tx: &'a mut Tx,
    workspace: WorkspaceId,
    erasure: Arc<Erasure>,
    state: Arc<State>,
    /// The blobs that the workspace rests on, which stay as they are. Each has its name for people.
    in_use: HashMap<Digest, &'static str>,
    /// What has become of each blob. `None` if it is removed.
    done: HashMap<Digest, Option<Digest>>,
    remaining: BTreeSet<&'static str>,
}

impl<'a> Scrubber<'a> {
    /// The transaction must have locked the workspace.
    pub async fn run(
        app: &'a App,
        tx: &'a mut Tx,
        mut workspace: Workspace,
        erasure: Arc<Erasure>,
    ) -> Result<ErasedIn> {
        let id = workspace.id;
        let state = tx.state(&workspace).await?;
        let mut plans = tx.plans_of(id).await?;
        let in_use = blobs_in_use(&workspace, &plans);
        let mut scrubber =
            Self { app, tx, workspace: id, erasure, state, in_use, done: HashMap::new(), remaining: BTreeSet::new() };
        let mut erased = ErasedIn { workspace: workspace.name.clone(), ..ErasedIn::default() };
        for plan in &plans {
            scrubber.note_hidden_spelling(plan).await?;
        }
        for plan in &mut plans {
            let before = serde_json::json!(plan);
            scrubber.plan(plan).await?;
            if serde_json::json!(plan) != before {
                scrubber.tx.plan_put(plan).await?;
                erased.plans += 1;
            }
        }
        for mut config in scrubber.tx.configs_of(id).await? {
            let document = scrubber.document(config.document).await?;
            if document == Some(config.document) {
                continue;
            }
            scrubber.tx.config_delete(id, config.version).await?;
            if let Some(document) = document {
                config.document = document;
                scrubber.tx.config_insert(id, &config).await?;
                erased.configurations += 1;
            } else {
                erased.configurations_removed += 1;
            }
        }
        for number in scrubber.tx.sightings_of(id).await? {
            let script = scrubber.tx.sighting(number).await?;
            if let Some(script) = scrubber.erasure.script(&script, &scrubber.state) {
                scrubber.tx.sighting_update(number, &script).await?;
            }
        }
        scrubber.workspace_record(&mut workspace).await?;
        scrubber.tx.workspace_update(&workspace).await?;
        scrubber.tx.blobs_sweep_unused(&workspace).await?;
        erased.remaining = scrubber.remaining.into_iter().map(str::to_owned).collect();
        Ok(erased)
    }

    /// A configuration may spell a value in a way that no search finds, or compute it. It is then removed whole.
    async fn note_hidden_spelling(&mut self, plan: &Plan) -> Result<()> {
        let (Some(blob), Some(state)) = (plan.inputs.document, plan.outcome.as_ref().and_then(|it| it.state)) else {
            return Ok(());
        };
        let state = self.tx.blob(self.workspace, state).await?;
        let given: Vec<Content> = self.erasure.configured_in(&state).into_iter().cloned().collect();
        if given.is_empty() {
            return Ok(());
        }
        let (document, _) = self.tx.blob_load(self.workspace, blob).await?;
        let variables = self.tx.blob_or_empty(self.workspace, plan.inputs.variables).await?;
        let is_found = |content: &Content| {
            Erasure::new(self.erasure.path(), [content.bytes.clone()].into())
                .is_some_and(|one| one.document(&document).is_some() || erase_variables(&one, &variables).is_some())
        };
        if given.iter().all(is_found) {
            return Ok(());
        }
        match self.in_use.get(&blob.digest) {
            // It has taken the value from a variable set or from Consul, if it gives another one now.
            Some(_) if self.erasure.configured_in(&self.state).is_empty() => {}
            Some(place) => drop(self.remaining.insert(place)),
            None => drop(self.done.insert(blob.digest, None)),
        }
        Ok(())
    }

    async fn plan(&mut self, plan: &mut Plan) -> Result<()> {
        self.inputs(&mut plan.inputs).await?;
        self.rewrite_any(&mut plan.override_request, |erasure, _, request| erase_request(erasure, request)).await?;
        self.rewrite_any(&mut plan.readers.impacts, |erasure, _, impacts| erase_impacts(erasure, impacts)).await?;
        if let Some(outcome) = &mut plan.outcome {
            outcome.script = self.rewrite(outcome.script, |erasure, now, script| erasure.script(script, now)).await?;
            self.rewrite_any(&mut outcome.outputs, |erasure, _, outputs| erasure.outputs(outputs)).await?;
        }
        for state in plan.states_mut() {
            self.rewrite_any(state, |erasure, now, state| erasure.state(state, now)).await?;
        }
        self.erasure.erase_diagnostics(&mut plan.diagnostics);
        self.erasure.erase_text(&mut plan.comment);
        if let Some(reason) = plan.verification.as_mut().and_then(|verification| verification.reason.as_mut()) {
            self.erasure.erase_text(reason);
        }
        Ok(())
    }

    async fn workspace_record(&mut self, workspace: &mut Workspace) -> Result<()> {
        if self.erasure.state(&self.state, &State::default()).is_some() {
            self.remaining.insert("the state");
        }
        self.inputs(&mut workspace.desired()).await?;
        let before_last = workspace.last_apply.as_mut().and_then(|last| last.applied_before.as_mut());
        let way_back = workspace.unverified.as_mut().and_then(|it| it.way_back.as_mut()?.applied.as_mut());
        for Applied { inputs, .. } in [workspace.applied.as_mut(), before_last, way_back].into_iter().flatten() {
            self.inputs(inputs).await?;
        }
        let reach = &mut workspace.reach;
        self.rewrite_any(&mut reach.applied_script, |erasure, now, script| erasure.script(script, now)).await?;
        if let Some(document) = reach.vouched_document {
            reach.vouched_document = self.document(document).await?;
        }
        self.erasure.erase_diagnostics(&mut workspace.source_status.errors);
        workspace.previews.values_mut().for_each(|preview| self.erasure.erase_diagnostics(&mut preview.errors));
        Ok(())
    }

    async fn inputs(&mut self, inputs: &mut Inputs) -> Result<()> {
        if let Some(document) = inputs.document {
            inputs.document = self.document(document).await?;
        }
        for variables in [&mut inputs.variables, &mut inputs.own_variables] {
            self.rewrite_any(variables, |erasure, _, variables| erase_variables(erasure, variables)).await?;
        }
        Ok(())
    }

    /// `None` if it is removed, as it is when it no longer compiles.
    async fn document(&mut self, blob: Blob<Document>) -> Result<Option<Blob<Document>>> {
        if !self.done.contains_key(&blob.digest) {
            let erased = self.rewrite(blob, |erasure, _, document| erasure.document(document)).await?;
            if erased != blob {
                let (document, _) = self.tx.blob_load(self.workspace, erased).await?;
                let limits = self.app.limits;
                if !compute(move || config::compile(&document, &limits).is_ok()).await? {
                    self.done.insert(blob.digest, None);
                }
            }
        }
        Ok(self.done[&blob.digest].map(Blob::named))
    }

    async fn rewrite_any<T: Stored>(&mut self, blob: &mut Option<Blob<T>>, erase: Erase<T>) -> Result<()> {
        if let Some(blob) = blob {
            *blob = self.rewrite(*blob, erase).await?;
        }
        Ok(())
    }

    async fn rewrite<T: Stored>(&mut self, blob: Blob<T>, erase: Erase<T>) -> Result<Blob<T>> {
        if let Some(Some(known)) = self.done.get(&blob.digest) {
            return Ok(Blob::named(*known));
        }
        let (value, _) = self.tx.blob_load(self.workspace, blob).await?;
        let erasure = self.erasure.clone();
        let state = self.state.clone();
        let store = self.app.store.clone();
        let erased = compute(move || erase(&erasure, &state, &value).map(|erased| store.pack(erased))).await?;
        let new = match (erased, self.in_use.get(&blob.digest)) {
            (Some(packed), None) => self.tx.blob_insert(self.workspace, &packed).await?,
            (Some(_), Some(place)) => {
                self.remaining.insert(place);
                blob
            }
            (None, _) => blob,
        };
        self.done.insert(blob.digest, Some(new.digest));
        Ok(new)
    }
}

/// Takes the workspace's state too. `None` if the value holds nothing to erase.
type Erase<T> = fn(&Erasure, &State, &T) -> Option<T>;

fn blobs_in_use(workspace: &Workspace, plans: &[Plan]) -> HashMap<Digest, &'static str> {
    let is_unfinished =
        |plan: &&Plan| plan.status.is_running() || (plan.status.is_open() && !plan.kind.is_speculative());
    let unfinished: HashSet<Digest> = plans.iter().filter(is_unfinished).flat_map(Plan::blobs).collect();
    let mut in_use: HashMap<_, _> = unfinished.into_iter().map(|digest| (digest, "a plan that is not over")).collect();
    let mut note = |inputs: &Inputs, [of_document, of_variables]: [&'static str; 2]| {
        in_use.extend(inputs.document.map(|blob| (blob.digest, of_document)));
        in_use
            .extend([inputs.variables, inputs.own_variables].into_iter().flatten().map(|it| (it.digest, of_variables)));
    };
    if let Some(applied) = &workspace.applied {
        note(&applied.inputs, ["the applied configuration", "the applied variables"]);
    }
    note(&workspace.desired(), ["the newest configuration", "the variables"]);
    in_use.extend(workspace.state.map(|blob| (blob.digest, "the state")));
    in_use
}

fn erase_variables(erasure: &Erasure, variables: &Variables) -> Option<Variables> {
    let mut erased = variables.clone();
    erased.0.values_mut().for_each(|variable| erasure.erase_json(&mut variable.json));
    (erased != *variables).then_some(erased)
}

fn erase_request(erasure: &Erasure, request: &OverrideRequest) -> Option<OverrideRequest> {
    let mut erased = request.clone();
    erased.set.iter_mut().for_each(|(path, value)| erasure.erase_value(path, value));
    (erased != *request).then_some(erased)
}

fn erase_impacts(erasure: &Erasure, impacts: &[Impact]) -> Option<Vec<Impact>> {
    let mut erased = impacts.to_vec();
    erased.iter_mut().for_each(|impact| erasure.erase_text(&mut impact.reason));
    erased.iter().zip(impacts).any(|(new, old)| new.reason != old.reason).then_some(erased)
}
