//! Saving, reading and trying policies.
//!
//! A policy is saved in one transaction with the [`Cover`](crate::domain::policy::Cover) of each workspace that it
//! names. So whoever holds a workspace's lock knows its policies, on any server, with no further query.

pub mod json;
pub mod judging;
pub mod page;
pub mod routes;
pub mod section;
pub mod trial;

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;
use uuid::Uuid;

use crate::app::App;
use crate::app::access::Caller;
use crate::app::error::{Error, Result};
use crate::app::names::check_name;
use crate::domain::policy::{Cover, Policy, SavedPolicy, judgment};
use crate::domain::{Actor, Permission, PlanId, SYSTEM};
use crate::edit::many::Many;
use crate::model::{Limits, SetupSection, split_each};
use crate::policy::{self, Compiled};
use crate::registry;
use crate::registry::resource::{Affected, Author, Replacement, Resource};
use crate::registry::routes::{Docs, Served};
use crate::registry::shape::Shape;
use crate::store::{Db, Signal};

const MOST_POLICIES: usize = 1000;
const MOST_TEXT_BYTES: usize = 1 << 20;
/// How long a save waits for the open plans to be judged again. None can be applied before it has been.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct PolicyInput {
    pub policy: Policy,
    /// What `policy` was read from, if that is to be kept.
    pub text: Option<String>,
}

impl From<Policy> for PolicyInput {
    fn from(policy: Policy) -> Self {
        Self { policy, text: None }
    }
}

impl Resource for SavedPolicy {
    const NOUN: &str = "policy";
    const SECTION: SetupSection = SetupSection::Policies;
    const IS_OPEN_TO_TEAMS: bool = true;
    type Input = PolicyInput;

    fn from_input(name: &str, input: Self::Input, old: Option<&Self>, author: &Author) -> Result<Self> {
        let policy = input.policy.with_lists_split();
        if input.text.as_ref().is_some_and(|text| text.len() > MOST_TEXT_BYTES) {
            return Err(Error::Invalid(format!("the policy's text is longer than {MOST_TEXT_BYTES} bytes")));
        }
        compile(name, &policy, old.map(|old| &old.policy), &author.limits)?;
        if let Some(old) = old.filter(|old| old.policy.spot_freeze) {
            policy.check_replaces(&old.policy, jiff::Timestamp::now()).map_err(Error::Invalid)?;
        }
        let text = input.text.or_else(|| old.filter(|old| old.policy == policy)?.text.clone());
        Ok(Self { text, ..Self::new(name, policy, old, Uuid::new_v4()) })
    }

    fn give_to_team(input: &mut Self::Input, _: Option<&Self>, actor: &Actor) -> Result<()> {
        let policy = &mut input.policy;
        policy.team = Some(actor.team_covering(&split_each(policy.workspaces.clone()))?.name.clone());
        Ok(())
    }

    fn owner(&self) -> Option<(&String, &[String])> {
        Some((self.policy.team.as_ref()?, &self.policy.workspaces))
    }

    fn shape(&self) -> Shape {
        Shape::of(json!(self.policy), &[])
    }

    fn audit_detail(&self, old: Option<&Self>) -> Option<Value> {
        Some(audited(old, self))
    }

    async fn follow(many: &mut Many, Replacement { name, old, new }: Replacement<'_, Self>) -> Result<Affected> {
        if old.is_none() && many.tx.registry_all::<Self>().await?.len() > MOST_POLICIES {
            return Err(Error::Invalid(format!("there are {MOST_POLICIES} policies, which is the most; delete one")));
        }
        let sides = [old, new].map(|saved| saved.map(|saved| (saved.policy.names(), saved.cover())));
        let mut affected = Affected::default();
        for workspace in BTreeSet::from_iter(many.tx.workspace_names().await?) {
            let [cover_before, cover] = sides.each_ref().map(|side| {
                let (names, cover) = side.as_ref()?;
                names.matches(&workspace).then_some(cover)
            });
            if cover_before != cover {
                let mut locked = many.lock_named(&workspace).await?;
                affected.plans.extend(judgment::set_cover(&mut locked.edit, name, cover.cloned()));
                locked.commit().await?;
            }
        }
        Ok(affected)
    }

    async fn after_put(&self, app: &App, affected: &Affected) -> Result<()> {
        await_judgments(app, &affected.plans).await
    }

    async fn after_delete(&self, app: &App, affected: &Affected) -> Result<()> {
        await_judgments(app, &affected.plans).await
    }

    /// Those that cover a workspace which the caller may view, and those of the caller's teams.
    async fn visible(app: &App, caller: &Caller, mut policies: Vec<Self>) -> Result<Vec<Self>> {
        if caller.may_run_server().is_err() {
            let mut own = app.store.read().workspace_names().await?;
            own.retain(|name| caller.can(Permission::View, name));
            policies.retain(|saved| {
                let names = saved.policy.names();
                own.iter().any(|name| names.matches(name)) || saved.check_open_to(caller).is_ok()
            });
        }
        Ok(policies)
    }

    /// Someone has declared such a freeze during an incident, and a pipeline must not lift it.
    fn reason_to_keep(&self) -> Option<&'static str> {
        self.policy.spot_freeze.then_some("it is a freeze")
    }
}

impl Served for SavedPolicy {
    const DOCS: Docs = Docs {
        tag: "policies",
        ids: ["policy", "policies"],
        nouns: ["a policy", "policies"],
        list: "Those that cover a workspace which the caller may view. `admin` on `*` sees all.",
        put: "Needs `admin` on `*`, or within a team on all that it covers. It holds at once, also for the plans that are open.",
        get: "Needs `viewer` on a workspace that it covers, or `admin` on `*`.",
        delete: "Needs `admin` on `*`, or on all that it covers if it is a team's. Its freezes end, and no workspace's lock does.",
    };
    type Body = Policy;
    type Shown = json::Policy;

    async fn show(self, _: &App) -> Result<Self::Shown> {
        Ok(self.into())
    }
}

/// Deletes the spot freezes that have run out.
pub async fn prune(app: &App) -> Result<()> {
    let is_ended = |saved: &SavedPolicy| saved.is_ended_freeze(jiff::Timestamp::now());
    if !app.store.read().registry_all::<SavedPolicy>().await?.iter().any(is_ended) {
        return Ok(());
    }
    // They are read again under the lock, since someone may have frozen the same workspaces anew.
    let mut many = Many::begin(app, SYSTEM).await?;
    for ended in many.tx.registry_all::<SavedPolicy>().await?.into_iter().filter(is_ended) {
        registry::remove(&mut many, &ended).await?;
    }
    many.commit().await
}

async fn await_judgments(app: &App, plans: &[PlanId]) -> Result<()> {
    let end = Instant::now() + PATIENCE;
    for &id in plans {
        let due = || async { judging::find_due(&mut app.store.read(), id).await };
        let wait = end.saturating_duration_since(Instant::now());
        app.waiter.until(wait, |signal: &Signal| signal.is_about(id), due, Option::is_none).await?;
    }
    Ok(())
}

/// For a policy that is to replace `saved`.
fn compile(name: &str, policy: &Policy, saved: Option<&Policy>, limits: &Limits) -> Result<Compiled> {
    check_name("policy", name)?;
    let invalid = |mistake: policy::Mistake| Error::in_field(mistake.field, mistake.problem);
    policy::check_additions(policy, saved, jiff::Timestamp::now()).map_err(invalid)?;
    policy::compile(name, policy, limits).map_err(invalid)
}

/// The audit log is stored in the clear, and a schema or a condition may spell a value out.
fn audited(old: Option<&SavedPolicy>, new: &SavedPolicy) -> Value {
    let Policy { workspaces, values, rules, approvals, freezes, team, spot_freeze: _ } = &new.policy;
    json!({
        "workspaces": workspaces, "approvals": approvals, "freezes": freezes, "team": team,
        "values": Vec::from_iter(values.iter().map(|check| &check.paths)),
        "rules": Vec::from_iter(rules.iter().map(|rule| &rule.message)),
        "checks_changed": old.and_then(|old| old.revision) != new.revision,
    })
}

/// For a new workspace. The transaction must hold the registry's lock.
pub async fn covers_of(db: &mut Db, workspace: &str) -> Result<Vec<Cover>> {
    let all: Vec<SavedPolicy> = db.registry_all().await?;
    let mut covers: Vec<_> =
        all.iter().filter(|it| it.policy.names().matches(workspace)).map(SavedPolicy::cover).collect();
    covers.sort_by(|a, b| a.policy.cmp(&b.policy));
    Ok(covers)
}
