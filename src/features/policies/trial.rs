//! Tries a policy that is not saved on the keys that are applied.

use std::sync::Arc;

use crate::app::App;
use crate::app::access::Caller;
use crate::app::compute::{compute, deadline};
use crate::app::consul::secrecy::Secrecy;
use crate::app::error::Result;
use crate::domain::policy::{Policy, SavedPolicy};
use crate::features::policies;
use crate::model::Diagnostic;
use crate::policy::{Bounds, Checked};

/// In all workspaces together. The rest are only counted.
const MOST_DIAGNOSTICS: usize = 2000;

pub struct Trial {
    pub workspaces: Vec<TriedWorkspace>,
}

pub struct TriedWorkspace {
    pub name: String,
    /// The keys that some entry of `values` is meant for.
    pub checked: usize,
    pub errors: usize,
    pub warnings: usize,
    pub diagnostics: Vec<Diagnostic>,
}

/// It takes the right to save one, since schemas that are tried one after another could spell out a secret.
pub(super) async fn try_out(app: &App, caller: &Caller, name: &str, policy: &Policy) -> Result<Trial> {
    let policy = &policy.clone().with_lists_split();
    if caller.may_run_server().is_err() {
        caller.team_covering(&policy.workspaces)?;
    }
    let saved: Option<SavedPolicy> = app.store.read().registry_get(name).await?;
    let compile = {
        let name = name.to_owned();
        let policy = policy.clone();
        let limits = app.limits;
        move || policies::compile(&name, &policy, saved.as_ref().map(|saved| &saved.policy), &limits)
    };
    let compiled = Arc::new(compute(compile).await??);
    let names = policy.names();
    let mut covered = app.store.read().workspaces_after("", usize::MAX).await?;
    covered.retain(|workspace| names.matches(&workspace.name));
    let mut workspaces = Vec::new();
    let mut room = MOST_DIAGNOSTICS;
    for workspace in covered {
        let state = app.store.read().state(&workspace).await?;
        let secrecy = Secrecy::of(&app.store, &workspace).await?;
        let compiled = compiled.clone();
        let limits = app.limits;
        let (checked, breaches) = compute(move || {
            let values = state.keys.iter().map(|(key, held)| Checked {
                key,
                content: &held.content,
                sensitive: held.sensitive || secrecy.hides(key),
            });
            compiled.check_values(values, &|_| None, Bounds { limits: &limits, out_of_time: &deadline(&limits) })
        })
        .await?;
        let errors = breaches.errors;
        let warnings = breaches.warnings;
        let mut diagnostics = breaches.into_diagnostics(name);
        diagnostics.truncate(room);
        room -= diagnostics.len();
        workspaces.push(TriedWorkspace { name: workspace.name, checked, errors, warnings, diagnostics });
    }
    Ok(Trial { workspaces })
}

/// `covered` workspaces had `checked` keys in all. With none, finding no violation says nothing of the policy.
pub fn why_nothing_was_checked(policy: &Policy, covered: usize, checked: usize) -> Option<String> {
    let why = match (covered, checked) {
        (0, _) => "the policy covers no workspace",
        _ if policy.values.is_empty() => "the policy has no values, and only those can be tested on keys",
        (_, 0) => "no applied key matches the paths of its values",
        _ => return None,
    };
    Some(format!("Nothing was checked: {why}."))
}
