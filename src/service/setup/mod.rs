//! Sets a server up from one declaration. All of it is checked first, and then written in one transaction.

mod fleet;
mod item;
mod shape;

use std::collections::{BTreeMap, BTreeSet};

pub use fleet::Unlisted;
use futures_util::future::join_all;
pub use item::SetupInput;
use serde_json::json;
pub use shape::FieldChange;

use self::fleet::{Fleet, Steps, mistake, refuse};
use self::item::{Item, Key, held};
use self::shape::Shape;
use super::editor::{Editor, Locked};
use super::sets::VariableSets;
use super::source::{Mirrors, Repositories};
use super::{Caller, Error, Result, audit, clusters, compute, groups, issuers, policies, settings, workspaces};
use crate::domain::removal::Removal;
use crate::domain::{Refusal, Settings, desired};
use crate::model::{Code, Diagnostic, Limits, SetupAction, SetupSection, Severity};
use crate::store::{Store, Tx};

pub struct Setups {
    pub(super) store: Store,
    pub(super) editor: Editor,
    pub(super) sets: VariableSets,
    pub(super) mirrors: Mirrors,
    pub(super) limits: Limits,
}

pub struct SetupPlan {
    pub changes: Vec<SetupChange>,
    pub unlisted: Vec<Unlisted>,
    pub warnings: Vec<Diagnostic>,
    /// The workspaces that use something of a variable set's that changes.
    pub affected: Vec<String>,
    base: Fleet,
    steps: Steps,
}

pub struct SetupChange {
    /// It differs if either side of a field does, secret or not.
    pub id: String,
    pub section: SetupSection,
    pub name: String,
    pub action: SetupAction,
    pub fields: Vec<FieldChange>,
}

impl Setups {
    /// What the inputs do not name is removed from the `pruned` sections.
    pub async fn plan(
        &self,
        caller: &Caller,
        inputs: Vec<(String, SetupInput)>,
        pruned: Option<BTreeSet<SetupSection>>,
    ) -> Result<SetupPlan> {
        caller.may_run_server()?;
        let (base, subject, limits) = (Fleet::load(&mut self.store.read()).await?, caller.subject.clone(), self.limits);
        let (found, base) = compute(move || (base.steps_to(inputs, pruned, &subject, &limits), base)).await?;
        let (steps, unlisted) = found?;
        let mut mistakes = Vec::new();
        let tried = join_all(steps.iter().map(|(key, item)| self.try_out(&base, key, item.as_ref()))).await;
        for (key, error) in steps.keys().zip(tried).filter_map(|(key, tried)| Some((key, tried.err()?))) {
            match error {
                Error::Store(_) | Error::Internal(_) => return Err(error),
                Error::ClusterUnusable(why) => mistakes.push(mistake(key, why.summary).detail(why.detail)),
                other => mistakes.push(mistake(key, other)),
            }
        }
        refuse(mistakes)?;
        let changes = steps.iter().map(|(key, item)| self.describe(key, base.shape(key), item.as_ref())).collect();
        let is_unconfined = |(key, item): &(&Key, &Option<Item>)| {
            held!(Workspace, base.items.get(*key)).is_none_or(|old| !old.allows_every_path())
                && held!(Workspace, item).is_some_and(Settings::allows_every_path)
        };
        let warnings = steps.iter().filter(is_unconfined).map(|(key, _)| unconfined(key)).collect();
        let affected = self.affected(&base, &steps).await?;
        Ok(SetupPlan { changes, unlisted, warnings, affected, base, steps })
    }

    /// With `approved`, nothing is written unless each change has one of those ids.
    pub async fn apply(&self, caller: &Caller, plan: &SetupPlan, approved: Option<&BTreeSet<String>>) -> Result<()> {
        caller.may_run_server()?;
        if let Some(unseen) = plan.changes.iter().find(|change| approved.is_some_and(|ids| !ids.contains(&change.id))) {
            return Err(overtaken(unseen.section, &unseen.name, &unseen.fields));
        } else if plan.steps.is_empty() {
            return Ok(());
        }
        let mut tx = self.store.begin().await?;
        tx.registry_lock().await?;
        let now = Fleet::load(&mut tx).await?;
        if let Some((section, name)) = plan.steps.keys().find(|key| now.shape(key) != plan.base.shape(key)) {
            return Err(overtaken(*section, name, &[]));
        }
        now.check_links(&plan.steps)?;
        // Workspaces come after their policies and sets, so no first plan is made without those.
        for (key, item) in plan.steps.iter().filter_map(|(key, item)| Some((key, item.as_ref()?))) {
            tx = self.save(tx, caller, &now, key, item).await?;
        }
        let pruned = || plan.steps.iter().rev().filter(|(_, item)| item.is_none()).map(|(key, _)| key);
        let pruned_workspaces = pruned().filter(|(section, _)| *section == SetupSection::Workspaces);
        let pruned_workspaces = pruned_workspaces.map(|(_, name)| name.clone()).collect();
        let removal = workspaces::removal_of(&mut tx, pruned_workspaces).await?;
        for key in pruned() {
            tx = self.remove(tx, caller, &now, &removal, key).await?;
        }
        let mut counts: BTreeMap<SetupAction, usize> = BTreeMap::new();
        plan.changes.iter().for_each(|change| *counts.entry(change.action).or_default() += 1);
        audit::record(&mut tx, &caller.subject, "setup.apply", None, "setup".to_owned(), json!(counts)).await?;
        tx.commit().await?;
        for (_, name) in pruned().filter(|(section, _)| *section == SetupSection::Repositories) {
            self.mirrors.remove(name).await;
        }
        Ok(())
    }

    /// The JSON of a file that would change nothing, and the places of the secrets that it leaves out.
    pub async fn export(&self, caller: &Caller) -> Result<(String, Vec<String>)> {
        caller.may_run_server()?;
        let (mut sections, mut left_out) = (BTreeMap::<_, Vec<String>>::new(), Vec::new());
        let usual = Item::Workspace(Settings::default()).shape();
        for ((section, name), item) in Fleet::load(&mut self.store.read()).await?.items {
            let (place, quoted) = (format!("{section}.{name}"), json!(name));
            let entry = match &item {
                Item::Policy(policy) if policy.is_single_freeze(&name) => continue,
                Item::Workspace(settings) => {
                    // A receiver cannot be named without its URL. A setting that is left out stays as it is.
                    let receivers = (!settings.notifications.is_empty()).then(|| Shape::Secret(String::new()));
                    let settings = item.shape().without_those_of(&usual).with("notifications", receivers);
                    format!(r#"{{"name":{quoted},"settings":{}}}"#, settings.exported(&place, &mut left_out))
                }
                _ => format!("{quoted}:{}", item.shape().exported(&place, &mut left_out)),
            };
            sections.entry(section).or_default().push(entry);
        }
        sections.entry(SetupSection::Workspaces).or_default();
        let sections = sections.into_iter().map(|(section, entries)| match section {
            SetupSection::Workspaces => format!(r#""{section}":[{}]"#, entries.join(",")),
            _ => format!(r#""{section}":{{{}}}"#, entries.join(",")),
        });
        Ok((format!("{{{}}}", Vec::from_iter(sections).join(",")), left_out))
    }

    async fn affected(&self, base: &Fleet, steps: &Steps) -> Result<Vec<String>> {
        let (Some(sets), mut db) = (base.changed_sets(steps), self.store.read()) else { return Ok(Vec::new()) };
        let mut affected = Vec::new();
        for (name, workspace) in &base.workspaces {
            let is_pruned = matches!(steps.get(&(SetupSection::Workspaces, name.clone())), Some(None));
            let Some(wanted) = workspace.share.wanted.clone().filter(|_| !is_pruned) else { continue };
            let own = db.blob_or_empty(workspace.id, workspace.variables).await?;
            let taken = sets.offers(name).share(wanted, &own, |bytes| db.fingerprint(bytes)).taken;
            affected.extend((taken != workspace.share.taken).then(|| name.clone()));
        }
        Ok(affected)
    }

    /// The checks that ask Consul or the database.
    async fn try_out(&self, base: &Fleet, key: &Key, item: Option<&Item>) -> Result<()> {
        match (item, base.workspaces.get(&key.1)) {
            (Some(Item::Cluster(cluster)), _) => {
                clusters::check_change(&mut self.store.read(), held!(Cluster, base.items.get(key)), cluster).await?;
                clusters::try_out(cluster).await.map(drop)
            }
            (Some(Item::Workspace(new)), Some(workspace)) => {
                settings::check_move(&mut self.store.read(), workspace, new).await
            }
            _ => Ok(()),
        }
    }

    fn describe(&self, key: &Key, before: Option<Shape>, item: Option<&Item>) -> SetupChange {
        let (after, mut fields) = (item.map(Item::shape), Vec::new());
        let (action, sides) = match (before, after) {
            (before, None) => (SetupAction::Delete, [before, None]),
            (None, after) => {
                let usual = held!(Workspace, item).map(|_| Item::Workspace(Settings::default()).shape());
                (SetupAction::Create, [usual, after])
            }
            // Another setting may change meanwhile, since the apply leaves it as it finds it.
            (Some(old), Some(new)) => {
                (SetupAction::Update, [Some(old.clone().without_those_of(&new)), Some(new.without_those_of(&old))])
            }
        };
        if action != SetupAction::Delete {
            Shape::differences("", sides[0].as_ref(), sides[1].as_ref(), &mut fields);
        }
        let id = self.store.read().fingerprint(json!([key, action, sides]).to_string().as_bytes()).into();
        SetupChange { id, section: key.0, name: key.1.clone(), action, fields }
    }

    async fn save(&self, mut tx: Tx, caller: &Caller, now: &Fleet, key: &Key, item: &Item) -> Result<Tx> {
        let (name, old) = (&key.1, now.items.get(key));
        match item {
            Item::Cluster(new) => tx = clusters::save(&self.editor, tx, caller, held!(Cluster, old), new, &[]).await?,
            Item::Repository(new) => Repositories::save(&mut tx, caller, new, old.is_none()).await?,
            Item::Group(new) => groups::save(&mut tx, caller, new).await?,
            Item::Issuer(new) => issuers::save(&mut tx, caller, new).await?,
            Item::Policy(new) => (tx, _) = policies::replace(&self.editor, tx, caller, name, Some(new.clone())).await?,
            Item::Set(new) => (tx, _) = self.sets.replace(tx, caller, name, Some(new)).await?,
            Item::Workspace(new) => {
                let mut locked = match old {
                    Some(_) => self.lock_as_seen(tx, caller, now, name).await?,
                    None => workspaces::insert(&self.editor, tx, caller, name).await?,
                };
                settings::check_move(&mut locked.tx, &locked.edit.workspace, new).await?;
                desired::save_settings(&mut locked.edit, new.clone());
                if old.is_none() {
                    locked.edit.workspace.settings_version = 1;
                }
                tx = locked.into_tx().await?;
            }
        }
        Ok(tx)
    }

    async fn remove(
        &self,
        mut tx: Tx,
        caller: &Caller,
        now: &Fleet,
        removal: &Removal,
        (section, name): &Key,
    ) -> Result<Tx> {
        match section {
            SetupSection::Clusters => clusters::remove(&mut tx, caller, name).await?,
            SetupSection::Repositories => Repositories::remove(&mut tx, caller, name).await?,
            SetupSection::Groups => groups::remove(&mut tx, caller, name).await?,
            SetupSection::Issuers => issuers::remove(&mut tx, caller, name).await?,
            SetupSection::Policies => (tx, _) = policies::replace(&self.editor, tx, caller, name, None).await?,
            SetupSection::VariableSets => (tx, _) = self.sets.replace(tx, caller, name, None).await?,
            SetupSection::Workspaces => {
                let locked = self.lock_as_seen(tx, caller, now, name).await?;
                let dependents = removal.dependents_of(&locked.edit.workspace)?;
                tx = workspaces::remove(locked, &dependents, false).await?;
            }
        }
        Ok(tx)
    }

    /// The registry's lock does not hold every setting still.
    async fn lock_as_seen(&self, mut tx: Tx, caller: &Caller, now: &Fleet, name: &str) -> Result<Locked> {
        let seen = &now.workspaces[name];
        let workspace = tx.workspace_lock(seen.id).await?.filter(|found| found.settings == seen.settings);
        let workspace = workspace.ok_or_else(|| overtaken(SetupSection::Workspaces, name, &[]))?;
        self.editor.locked(tx, workspace, &caller.subject).await
    }
}

fn unconfined(key: &Key) -> Diagnostic {
    let warning = mistake(key, format!("the workspace {:?} is allowed every path", key.1))
        .detail("Its planners can read and write every key that its cluster's token can.");
    Diagnostic { severity: Severity::Warning, code: Code::Unconfined, ..warning }
}

fn overtaken(section: SetupSection, name: &str, fields: &[FieldChange]) -> Error {
    let fields = Vec::from_iter(fields.iter().map(|change| change.field.as_str())).join(", ");
    let differs = if fields.is_empty() { fields } else { format!(", and now differs from the file in {fields}") };
    Refusal::Outdated(format!(
        "{name:?} in {section} was changed after the plan{differs}; nothing was applied, so plan again"
    ))
    .into()
}
