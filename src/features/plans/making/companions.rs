//! The workspaces that change together with a plan's own, and the keys that go between them.
//!
//! Each side evaluates the other's configuration itself. So no plan waits for another, and both find the same parcel.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use serde_json::json;

use super::company::{self, FRESH};
use super::evaluation::Evaluation;
use crate::app::App;
use crate::app::consul::DeclaredClaims;
use crate::app::consul::secrecy::Secrecy;
use crate::app::error::{Error, Result};
use crate::domain::plan::hand_over::Transfer;
use crate::domain::{Plan, Source, Workspace};
use crate::model::{Claims, Code, Diagnostic, Key, Rules, State};
use crate::planner::parcel::Parcel;

pub struct Companion {
    workspace: Arc<Workspace>,
    /// What its configuration declares. `None` if that cannot be told.
    declared: Option<Arc<DeclaredClaims>>,
}

/// The keys that a plan hands over and takes over.
pub struct Exchange {
    pub parcels: Vec<(Transfer, Parcel)>,
    /// The workspace's state after the move.
    pub state: Arc<State>,
    /// What each giver claims after the move, by name.
    pub givers: BTreeMap<String, Claims>,
}

/// Whether the plan is part of a push, a pull request or a rollout.
pub fn may_have_any(workspace: &Workspace, plan: &Plan) -> bool {
    let is_in_company = workspace.settings.source.is_some() || plan.rollout.is_some();
    is_in_company && (plan.kind.applies_configuration() || plan.kind.pull_request().is_some())
}

/// Those on the same Consul that have a configuration to apply, of the same branch, pull request or rollout.
pub async fn find(app: &App, workspace: &Workspace, plan: &Plan) -> Result<Vec<Companion>> {
    let company = company::of(app, workspace, plan).await?;
    let mut companions = Vec::new();
    for member in company.members.iter().filter(|member| member.workspace.id != workspace.id) {
        let mut declared = member.declared.lock().await;
        if let (None, Some(theirs)) = (&*declared, &member.plan) {
            *declared = declared_by(app, &member.workspace, theirs).await?;
        }
        companions.push(Companion { workspace: member.workspace.clone(), declared: declared.clone() });
    }
    Ok(companions)
}

/// `None` if no key changes its workspace.
pub async fn exchange(
    app: &App,
    workspace: &Workspace,
    plan: &Plan,
    companions: &[Companion],
) -> Result<Option<Exchange>> {
    if companions.iter().all(|companion| companion.declared.is_none()) {
        return Ok(None);
    }
    let Some(own) = declared_by(app, workspace, plan).await? else { return Ok(None) };
    let own = &own.claims;
    let mut db = app.store.read();
    let mut state = db.state(workspace).await?;
    let held = db.claims(workspace.id).await?;
    let secrecy = Secrecy::of(&app.store, workspace).await?;
    let mut parcels = Vec::new();
    let mut givers = BTreeMap::new();
    let mut note = |is_giving, other: &Workspace, parcel: Parcel| {
        let digest = app.store.pack(parcel.0.clone()).blob.digest;
        parcels.push((Transfer::new(is_giving, other, parcel.keys().count(), digest), parcel));
    };
    for Companion { workspace: other, declared } in companions {
        let Some(theirs) = declared.as_ref().map(|declared| &declared.claims) else { continue };
        if held.overlaps(theirs).next().is_some() {
            let parcel = Parcel::between(&state, own, theirs, |key| secrecy.hides(key));
            if parcel.keys().next().is_some() && !parcel.keys().any(|key| is_outside_team(other, key)) {
                parcel.leave(Arc::make_mut(&mut state), own, theirs);
                note(true, other, parcel);
            }
        }
    }
    let near = db.claims_near(workspace, own).await?;
    for Companion { workspace: other, declared } in companions {
        let Some(theirs) = declared.as_ref().map(|declared| &declared.claims) else { continue };
        if near.iter().any(|(name, _, held)| *name == other.name && held.overlaps(own).next().is_some()) {
            let mut their_state = db.state(other).await?;
            let secrecy = Secrecy::of(&app.store, other).await?;
            let parcel = Parcel::between(&their_state, theirs, own, |key| secrecy.hides(key));
            if parcel.keys().next().is_some() {
                parcel.leave(Arc::make_mut(&mut their_state), theirs, own);
                givers.insert(other.name.clone(), Claims::of(&their_state));
                parcel.arrive(Arc::make_mut(&mut state), &other.name, plan.id.0);
                note(false, other, parcel);
            }
        }
    }
    Ok((!parcels.is_empty()).then_some(Exchange { parcels, state, givers }))
}

/// Refuses to delete keys that a companion declares. Returns a warning if one may, and nobody can tell.
pub fn check_deletes(plan: &Plan, deleted: &[&Key], companions: &[Companion]) -> Result<Option<Diagnostic>> {
    let mut warning = None;
    for Companion { workspace: other, declared } in companions {
        let name = &other.name;
        let Some(declared) = declared else {
            let could_declare = could_declare(other);
            let Some(key) = deleted.iter().find(|key| could_declare(&key.path)) else { continue };
            let summary =
                format!("the plan deletes the key {key}, and cannot tell whether workspace {name:?} takes it over");
            let detail = "That workspace's configuration cannot be read or evaluated. Mend it first.";
            // A start accepts the warnings of a rollout's plans, so one would not hold the delete back there.
            if plan.awaits_start() && other.source_status.errors.is_empty() {
                return Err(Error::Refused(Diagnostic::error(Code::HandOverUnsure, summary).detail(detail).into()));
            }
            warning = warning.or(Some(Diagnostic::warning(Code::HandOverUnsure, summary).detail(detail)));
            continue;
        };
        let wanted = Vec::from_iter(deleted.iter().filter(|key| declared.claims.holds(key)));
        if let Some(key) = wanted.iter().find(|key| is_outside_team(other, key)) {
            let summary = format!("the plan deletes the key {key}, which workspace {name:?} declares and may not have");
            let detail = "The key is outside that workspace's team. Apply the plan only if it is meant to go.";
            warning = warning.or(Some(Diagnostic::warning(Code::HandOverUnsure, summary).detail(detail)));
        } else if let Some(key) = wanted.first() {
            let summary = format!("the plan would delete the key {key}, which workspace {name:?} declares");
            let detail = "It lies under a prefix that this workspace keeps. To hand it over, add a glob for that \
                          workspace's paths to this one's `ignore` setting.";
            return Err(Error::Refused(Diagnostic::error(Code::OwnershipConflict, summary).detail(detail).into()));
        }
    }
    Ok(warning)
}

/// As far as its settings tell.
fn could_declare(workspace: &Workspace) -> impl Fn(&str) -> bool {
    let rules = Rules { allowed_prefixes: workspace.allowed_prefixes().cloned(), ..Rules::default() };
    let prefix = workspace.settings.source.as_ref().and_then(Source::prefix).unwrap_or_default();
    move |path| rules.allows(path) && path.starts_with(&prefix)
}

/// No setting of its own can give a workspace a key that is outside its team, so nobody waits for it to take one.
fn is_outside_team(workspace: &Workspace, key: &Key) -> bool {
    workspace.team.as_ref().is_some_and(|team| !team.allows(&key.path)) && !could_declare(workspace)(&key.path)
}

/// Kept in memory, since it outlasts a reading of the company.
async fn declared_by(app: &App, workspace: &Workspace, plan: &Plan) -> Result<Option<Arc<DeclaredClaims>>> {
    let inputs = json!([workspace.id, workspace.name, workspace.settings, plan.inputs, plan.is_preview()]);
    let digest = app.store.read().fingerprint(inputs.to_string().as_bytes());
    if let Some(known) =
        app.declared_claims.get(digest).filter(|it| it.until.is_none_or(|until| Instant::now() < until))
    {
        return Ok(Some(known));
    }
    let evaluated = async {
        let connection = app.connections.get(&workspace.settings.cluster).await?;
        Evaluation::new(app, workspace, plan, &connection).await?.claims(&app.compiler, workspace).await
    };
    let (claims, reads_consul) = match evaluated.await {
        Ok(found) => found,
        Err(error @ Error::Store(_)) => return Err(error),
        Err(_) => return Ok(None),
    };
    let weight = claims.keys.iter().map(|key| key.path.len()).sum();
    let declared = Arc::new(DeclaredClaims { claims, until: reads_consul.then(|| Instant::now() + FRESH) });
    app.declared_claims.insert(digest, declared.clone(), weight);
    Ok(Some(declared))
}
