//! Renaming a workspace, with all that names it. `domain/workspace/naming.rs` has the rules.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::app::App;
use crate::app::access::checked::{Checked, may};
use crate::app::configs::compiler::all_sets;
use crate::app::error::{Error, Result};
use crate::app::names::check_name;
use crate::domain::access::team::{self, Team};
use crate::domain::policy::{SavedPolicy, judgment};
use crate::domain::promotion::after::AfterGraph;
use crate::domain::sets::VariableSet;
use crate::domain::workspace::{desired, membership, naming};
use crate::domain::{Actor, Grant, Permission, Refusal, Settings, Workspace};
use crate::edit::many::Many;
use crate::features::{policies, variable_sets};
use crate::model::{Format, Globs};
use crate::store::Db;
use crate::store::records::{Group, Issuer};

/// How a Terraform configuration comes by the workspace's name. The second derives its `id` from it.
const NAME_READERS: [&str; 2] = ["terraform.workspace", "terraform_data"];

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"name": "shop"})))]
pub struct NewName {
    #[schema(pattern = "^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length = 100)]
    pub name: String,
}

/// What a rename changes besides the name.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Renaming {
    pub name: String,
    pub former_name: String,
    /// What covers the new name, and not the old one.
    pub starts: Coverage,
    /// What covers the old name, and not the new one.
    pub stops: Coverage,
    /// The workspaces whose `after` follows, as far as the caller may view them.
    pub followers: Vec<String>,
    /// Its open plans then go stale, and the next one waits for a person.
    pub config_reads_name: bool,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Coverage {
    /// Each is a role and a glob. An admin on `*` is also told whose.
    pub grants: Vec<String>,
    pub policies: Vec<String>,
    pub variable_sets: Vec<String>,
    pub teams: Vec<String>,
}

/// What [`rename`] would change. It is not refused for a policy that it would shed, which `stops` shows.
pub async fn preview(app: &App, workspace: &Checked<may::Administer>, name: &str) -> Result<Renaming> {
    check_permitted(workspace.caller(), &workspace.name, name)?;
    let mut db = app.store.read();
    check_free(&mut db, name).await?;
    describe(&mut db, workspace.caller(), workspace, name).await
}

pub async fn rename(app: &App, checked: &Checked<may::Administer>, name: &str) -> Result<Renaming> {
    let caller = checked.caller();
    check_permitted(caller, &checked.name, name)?;
    let mut many = Many::begin_as(app, caller).await?;
    // The permission was checked for that name, which another rename may have taken away.
    let workspace = many.tx.workspace(checked.id).await?.filter(|now| now.name == checked.name);
    let workspace = workspace.ok_or_else(|| Refusal::NoWorkspace(checked.name.clone()))?;
    check_free(&mut many.tx, name).await?;
    let covers = policies::covers_of(&mut many.tx, name).await?;
    naming::check_sheds_no_policy(&workspace.policies, &covers, Timestamp::now())?;
    let renaming = describe(&mut many.tx, caller, &workspace, name).await?;
    carry_out(&mut many, &workspace.name, name).await?;

    let all = many.tx.workspaces_after("", usize::MAX).await?;
    let graph = AfterGraph::new(&all.iter().map(|it| (&*it.name, &*it.settings.after)).collect());
    if graph.cycle_through(name).is_some() {
        return Err(Error::field("name", "matches the `after` of an earlier stage, which makes a cycle"));
    }
    many.commit().await?;
    Ok(renaming)
}

/// Only an admin on `*` moves a workspace into a team, or out of one.
pub fn check_permitted(actor: &Actor, from: &str, to: &str) -> Result<()> {
    check_name("workspace", to)?;
    if let Some(name) = [from, to].into_iter().find(|name| !actor.can(Permission::Administer, name)) {
        return Err(Permission::Administer.refusal(format!("the name {name:?} too")).into());
    }
    match (team::claiming(&actor.teams, from)?, team::claiming(&actor.teams, to)?) {
        (old, new) if old == new => Ok(()),
        (Some(team), _) => Err(team.refusal(format!("the name {to:?}")).into()),
        (None, Some(team)) => Err(team.refusal(format!("the workspace {from:?}")).into()),
        (None, None) => Ok(()),
    }
}

/// It checks nothing, and `to` must be free.
pub async fn carry_out(many: &mut Many, from: &str, to: &str) -> Result<()> {
    for seen in many.tx.workspaces_after("", usize::MAX).await? {
        if seen.name != from && naming::following(&seen.settings.after, from, to) != seen.settings.after {
            let mut locked = many.lock_named(&seen.name).await?;
            let old = locked.edit.workspace.settings.clone();
            let after = naming::following(&old.after, from, to);
            desired::save_settings(&mut locked.edit, Settings { after, ..old });
            locked.commit().await?;
        }
    }
    let covers = policies::covers_of(&mut many.tx, to).await?;
    let team = team::claiming(&many.tx.registry_all::<Team>().await?, to)?.map(Team::membership);
    let sets = all_sets(&mut many.tx).await?;
    let changed_sets = &sets.offers(from).set_names() ^ &sets.offers(to).set_names();
    let compiler = many.app.compiler.clone();

    let mut locked = many.lock_named(from).await?;
    let id = locked.edit.workspace.id;
    let reads_name = config_reads_name(&mut locked.tx, &locked.edit.workspace).await?;
    let mut rollouts = BTreeSet::new();
    for mut plan in locked.tx.plans_of(id).await? {
        plan.workspace = to.to_owned();
        rollouts.extend(plan.rollout);
        locked.tx.plan_put(&plan).await?;
    }
    naming::rename(&mut locked.edit, to, reads_name);
    membership::set(&mut locked.edit, team);

    let mut wanted: BTreeMap<_, _> =
        locked.edit.workspace.policies.iter().map(|it| (it.policy.clone(), None)).collect();
    wanted.extend(covers.into_iter().map(|cover| (cover.policy.clone(), Some(cover))));
    for (policy, cover) in wanted {
        if cover.as_ref().is_none_or(|cover| !locked.edit.workspace.policies.contains(cover)) {
            judgment::set_cover(&mut locked.edit, &policy, cover);
        }
    }
    if !changed_sets.is_empty() {
        let wanted = variable_sets::wanted(&mut locked, &compiler).await?;
        let share = variable_sets::share(&mut locked, &sets, wanted).await?;
        desired::follow_set(&mut locked.edit, &Vec::from_iter(changed_sets).join(", "), share);
    }
    locked.commit().await?;

    for id in rollouts {
        let Some(mut rollout) = many.tx.rollout_lock(id).await? else { continue };
        rollout.rename(from, to);
        many.tx.rollout_put(&rollout).await?;
    }
    Ok(())
}

pub async fn describe(db: &mut Db, actor: &Actor, workspace: &Workspace, name: &str) -> Result<Renaming> {
    let from = &*workspace.name;
    let mut starts = Coverage::default();
    let mut stops = Coverage::default();
    let mut sort = |globs: &[String], label: String, list: fn(&mut Coverage) -> &mut Vec<String>| {
        let globs = Globs::new(globs).unwrap_or_default();
        let list = match (globs.matches(from), globs.matches(name)) {
            (false, true) => list(&mut starts),
            (true, false) => list(&mut stops),
            _ => return,
        };
        if !list.contains(&label) {
            list.push(label);
        }
    };
    for (holder, Grant { role, workspaces }) in all_grants(db).await? {
        let whose = if actor.may_run_server().is_ok() { format!(" of {holder}") } else { String::new() };
        sort(std::slice::from_ref(&workspaces), format!("{role} on {workspaces}{whose}"), |it| &mut it.grants);
    }
    for saved in db.registry_all::<SavedPolicy>().await? {
        if !saved.is_ended_freeze(Timestamp::now()) {
            sort(&saved.policy.workspaces, saved.name, |it| &mut it.policies);
        }
    }
    for set in db.registry_all::<VariableSet>().await? {
        sort(&set.workspaces, set.name, |it| &mut it.variable_sets);
    }
    for team in db.registry_all::<Team>().await? {
        sort(&team.workspaces, team.name, |it| &mut it.teams);
    }
    let mut followers = db.workspaces_after("", usize::MAX).await?;
    followers.retain(|other| {
        let after = &other.settings.after;
        other.id != workspace.id
            && actor.can(Permission::View, &other.name)
            && naming::following(after, from, name) != *after
    });
    Ok(Renaming {
        name: name.to_owned(),
        former_name: from.to_owned(),
        starts,
        stops,
        followers: followers.into_iter().map(|other| other.name).collect(),
        config_reads_name: config_reads_name(db, workspace).await?,
    })
}

impl Renaming {
    /// A clause for each thing that changes.
    pub fn clauses(&self) -> Vec<String> {
        let mut clauses = Vec::new();
        for (verb, coverage) in [("starts", &self.starts), ("stops", &self.stops)] {
            let Coverage { grants, policies, variable_sets, teams } = coverage;
            for (noun, names) in
                [("grant", grants), ("policy", policies), ("variable set", variable_sets), ("team", teams)]
            {
                clauses.extend(names.iter().map(|name| format!("the {noun} {name} {verb} covering it")));
            }
        }
        clauses.extend(self.followers.iter().map(|name| format!("{name} goes on coming after it")));
        if self.config_reads_name {
            clauses
                .push("its configuration uses the name, so the next plan may move keys, and waits for a person".into());
        }
        clauses
    }
}

async fn check_free(db: &mut Db, name: &str) -> Result<()> {
    match db.workspace_named(name).await? {
        Some(_) => Err(Error::conflict("workspace_exists", format!("there is a workspace named {name:?} already"))),
        None => Ok(()),
    }
}

async fn config_reads_name(db: &mut Db, workspace: &Workspace) -> Result<bool> {
    let Some(config) = workspace.config.as_ref().filter(|config| config.format == Format::Terraform.to_string()) else {
        return Ok(false);
    };
    let (document, _) = db.blob_load(workspace.id, config.document).await?;
    let reads = |text: &[u8]| NAME_READERS.iter().any(|word| memchr::memmem::find(text, word.as_bytes()).is_some());
    Ok(document.files.values().any(|text| reads(text)))
}

/// Each with its holder, in words.
async fn all_grants(db: &mut Db) -> Result<Vec<(String, Grant)>> {
    let mut holders = Vec::new();
    for group in db.registry_all::<Group>().await? {
        holders.push((format!("the group {}", group.name), group.grants));
    }
    for issuer in db.registry_all::<Issuer>().await? {
        let grants = issuer.trusts.into_iter().flat_map(|trust| trust.grants).collect();
        holders.push((format!("the issuer {}", issuer.name), grants));
    }
    for (_, token) in db.tokens_before(i64::MAX, usize::MAX).await? {
        holders.push((format!("the token of {}", token.subject), token.grants));
    }
    let each = |(holder, grants): (String, Vec<Grant>)| grants.into_iter().map(move |grant| (holder.clone(), grant));
    Ok(holders.into_iter().flat_map(each).collect())
}
