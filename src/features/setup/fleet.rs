//! All that a server has set up, and what a file would make of it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::item::{Declared, Item, Key};
use super::teams;
use crate::app::error::{Error, Result};
use crate::domain::access::team::{self, Team};
use crate::domain::policy::SavedPolicy;
use crate::domain::promotion::after::{AfterGraph, is_glob};
use crate::domain::sets::{Sets, VariableSet};
use crate::domain::workspace::naming;
use crate::domain::{Actor, Settings, Workspace};
use crate::features;
use crate::features::workspaces::renaming;
use crate::model::SetupSection::{Clusters, Repositories, Teams, VariableSets, Workspaces};
use crate::model::{Code, Diagnostic, SetupSection};
use crate::registry::any_resource::downcast;
use crate::registry::resource::{Author, Resource};
use crate::registry::shape::Shape;
use crate::store::Db;
use crate::store::records::ReaderSource;

#[derive(Clone)]
pub struct Fleet {
    pub items: BTreeMap<Key, Item>,
    pub workspaces: BTreeMap<String, Workspace>,
    /// The names that are still stored, of the workspaces that are shown here under a new one.
    pub stored_names: BTreeMap<String, String>,
}

/// What each item that changes is to become. `None` deletes it.
pub type Steps = BTreeMap<Key, Option<Item>>;

/// Something that the file does not name, and that stays.
pub struct Unlisted {
    pub section: SetupSection,
    pub name: String,
    /// Why pruning does not remove it.
    pub kept_because: Option<&'static str>,
}

impl Fleet {
    pub async fn load(db: &mut Db) -> Result<Self> {
        let mut items = BTreeMap::new();
        for kind in features::resources() {
            let records = (kind.load)(db).await?.into_iter();
            items.extend(records.map(|(name, record)| ((kind.section, name), Item::Resource(record))));
        }
        let all = db.workspaces_after("", usize::MAX).await?;
        items.extend(
            all.iter().map(|it| ((Workspaces, it.name.clone()), Item::Workspace(Box::new(it.settings.clone())))),
        );
        let workspaces = all.into_iter().map(|workspace| (workspace.name.clone(), workspace)).collect();
        Ok(Self { items, workspaces, stored_names: BTreeMap::new() })
    }

    /// Takes the file's renames as done, so that the rest is compared with their result.
    pub fn assume_renames(&mut self, declared: &Declared, actor: &Actor) -> Result<()> {
        let mut mistakes = Vec::new();
        for (to, from) in &declared.earlier_names {
            let key = (Workspaces, to.clone());
            let is_listed = declared.inputs.iter().any(|((section, name), _)| (*section, name) == (Workspaces, from));
            let is_shared = declared.earlier_names.values().filter(|other| *other == from).count() > 1;
            if self.workspaces.contains_key(to) || !self.workspaces.contains_key(from) {
                continue;
            } else if is_listed || is_shared {
                mistakes.push(mistake(&key, format!("renamed_from: the file names {from:?} elsewhere too")));
            } else if let Err(error) = renaming::check_permitted(actor, from, to) {
                mistakes.push(mistake(&key, error));
            } else {
                self.assume_rename(from, to);
            }
        }
        refuse(mistakes)
    }

    /// `from` must exist, and `to` must not.
    pub fn assume_rename(&mut self, from: &str, to: &str) {
        let Some(mut renamed) = self.workspaces.remove(from) else { return };
        for other in self.workspaces.values_mut() {
            other.settings.after = naming::following(&other.settings.after, from, to);
        }
        to.clone_into(&mut renamed.name);
        self.workspaces.insert(to.to_owned(), renamed);
        self.items.remove(&(Workspaces, from.to_owned()));
        for (name, workspace) in &self.workspaces {
            self.items.insert((Workspaces, name.clone()), Item::Workspace(Box::new(workspace.settings.clone())));
        }
        self.stored_names.insert(to.to_owned(), from.to_owned());
    }

    pub fn stored_name(&self, (section, name): &Key) -> Option<&String> {
        if *section == Workspaces { self.stored_names.get(name) } else { None }
    }

    pub fn shape(&self, key: &Key) -> Option<Shape> {
        self.items.get(key).map(Item::shape)
    }

    /// Reports every mistake, and not only the first.
    pub fn steps_to(&self, declared: Declared, prune: bool, author: &Author) -> Result<(Steps, Vec<Unlisted>)> {
        let mut steps = Steps::new();
        let mut named = BTreeSet::new();
        let mut mistakes = Vec::new();
        for (key, input) in declared.inputs {
            match input.into_item(&key.1, self.items.get(&key), author) {
                _ if !named.insert(key.clone()) => mistakes.push(mistake(&key, "it is named twice")),
                Ok(item) if self.shape(&key) == Some(item.shape()) && self.stored_name(&key).is_none() => {}
                Ok(item) => drop(steps.insert(key, Some(item))),
                Err(Error::InvalidConfig(found)) => {
                    let of_source =
                        |found: Diagnostic| mistake(&key, format!("source: {}", found.summary)).detail(found.detail);
                    mistakes.extend(found.into_iter().map(of_source));
                }
                Err(error) => mistakes.push(mistake(&key, error)),
            }
        }
        refuse(mistakes)?;
        let mut unlisted = Vec::new();
        let unpruned = steps.clone();
        let mut lasting_teams = self.all_after::<Team>(&unpruned);
        let prunes_teams = prune && declared.sections.contains(&Teams);
        let is_pruned = |team: &Team| prunes_teams && !named.contains(&(Teams, team.name.clone()));
        lasting_teams.retain(|team| author.caller.may_run_server().is_ok() && !is_pruned(team));
        let is_open = |key: &Key, item: &Item| teams::is_open_to(&author.caller, key, item);
        // Workspaces come first, since those that stay keep their clusters and repositories.
        for (key, item) in self.items.iter().rev().filter(|(key, item)| !named.contains(key) && is_open(key, item)) {
            let kept_because = if prune && !declared.sections.contains(&key.0) {
                Some("the file lacks its section")
            } else if teams::belongs_to_one_of(&lasting_teams, key, item) {
                Some("it belongs to a team")
            } else {
                self.reason_to_keep(key, item, &steps)
            };
            if prune && kept_because.is_none() {
                steps.insert(key.clone(), None);
            } else {
                unlisted.push(Unlisted { section: key.0, name: key.1.clone(), kept_because });
            }
        }
        unlisted.reverse();
        self.check_links(&steps)?;
        Ok((steps, unlisted))
    }

    /// What the workspaces and the readers will name must be there, and the workspaces' order must have no cycle.
    pub fn check_links(&self, steps: &Steps) -> Result<()> {
        let workspaces = self.settings_after(steps);
        let mut mistakes = Vec::new();
        let will_exist = |key: &Key| steps.get(key).map_or(self.items.contains_key(key), Option::is_some);
        for (user, (field, key)) in self.links_after(steps).filter(|(_, (_, key))| !will_exist(key)) {
            mistakes.push(mistake(user, format!("{field}: there is no {:?} among the {}", key.1, key.0)));
        }
        for (name, settings) in &workspaces {
            let key = (Workspaces, (*name).clone());
            let is_missing =
                |entry: &&String| steps.contains_key(&key) && !is_glob(entry) && !workspaces.contains_key(*entry);
            for entry in settings.after.iter().filter(is_missing) {
                mistakes.push(mistake(&key, format!("after: there is no {entry:?} among the workspaces")));
            }
        }
        let all_teams = self.all_after::<Team>(steps);
        let names = Vec::from_iter(workspaces.keys().map(|name| name.as_str()));
        for (key, item) in steps.iter().filter_map(|(key, item)| Some((key, item.as_ref()?))) {
            let problems = match item.resource().and_then(downcast::<Team>) {
                Some(team) => teams::problems(team, &all_teams, &names, will_exist),
                None if key.0 == Workspaces && (!self.items.contains_key(key) || self.stored_name(key).is_some()) => {
                    Vec::from_iter(team::claiming(all_teams.iter().copied(), &key.1).err().map(|why| why.to_string()))
                }
                None => Vec::new(),
            };
            mistakes.extend(problems.into_iter().map(|problem| mistake(key, problem)));
        }
        let policies = self.all_after::<SavedPolicy>(steps);
        for (to, from) in &self.stored_names {
            let covers = |name: &str| {
                Vec::from_iter(policies.iter().filter(|it| it.policy.names().matches(name)).map(|it| it.cover()))
            };
            if let Err(refusal) = naming::check_sheds_no_policy(&covers(from), &covers(to), Timestamp::now()) {
                mistakes.push(mistake(&(Workspaces, to.clone()), refusal));
            }
        }
        let graph = AfterGraph::new(&workspaces.iter().map(|(name, it)| (name.as_str(), &*it.after)).collect());
        for members in graph.cycles() {
            let changed =
                members.iter().map(|name| (Workspaces, (*name).to_owned())).find(|key| steps.contains_key(key));
            let members = Vec::from_iter(members.iter().take(10).copied()).join(", ");
            mistakes.extend(changed.map(|key| mistake(&key, format!("after: this makes a cycle of {members}"))));
        }
        refuse(mistakes)
    }

    /// The variable sets as they will be, if any of them changes.
    pub fn changed_sets(&self, steps: &Steps) -> Option<Sets> {
        let sets = self.all_after::<VariableSet>(steps).into_iter().cloned();
        steps.keys().any(|(section, _)| *section == VariableSets).then(|| Sets::new(sets.collect()))
    }

    /// The resources of one kind, as they will be.
    pub fn all_after<'a, R: Resource>(&'a self, steps: &'a Steps) -> Vec<&'a R> {
        self.items_after(steps).filter_map(|(_, item)| downcast(item?.resource()?)).collect()
    }

    fn reason_to_keep(&self, key: &Key, item: &Item, steps: &Steps) -> Option<&'static str> {
        match item {
            Item::Workspace(_) => {
                let Workspace { key_count, override_count, apply, .. } = &self.workspaces[&key.1];
                (key_count + override_count > 0 || apply.is_some()).then_some("it manages keys")
            }
            Item::Resource(_) if matches!(key.0, Clusters | Repositories) => {
                let users = self.links_after(steps).filter(|(_, (_, used))| used == key);
                let last_section = users.map(|((section, _), _)| *section).max()?;
                Some(if last_section == Workspaces { "a workspace uses it" } else { "a reader uses it" })
            }
            Item::Resource(resource) => resource.reason_to_keep(),
        }
    }

    /// Each item, with a field of it and the cluster or repository that the field names.
    fn links_after<'a>(&'a self, steps: &'a Steps) -> impl Iterator<Item = (&'a Key, (&'static str, Key))> {
        self.items_after(steps).flat_map(|(user, item)| item.into_iter().flat_map(links).map(move |link| (user, link)))
    }

    fn settings_after<'a>(&'a self, steps: &'a Steps) -> BTreeMap<&'a String, &'a Settings> {
        self.items_after(steps).filter_map(|(key, item)| Some((&key.1, item?.settings()?))).collect()
    }

    fn items_after<'a>(&'a self, steps: &'a Steps) -> impl Iterator<Item = (&'a Key, Option<&'a Item>)> {
        let kept = self.items.iter().filter(|(key, _)| !steps.contains_key(key)).map(|(key, item)| (key, Some(item)));
        kept.chain(steps.iter().map(|(key, item)| (key, item.as_ref())))
    }
}

/// Its `path` names the item, and its summary starts with the field, so that a client can find the line.
pub(super) fn mistake((section, name): &Key, problem: impl ToString) -> Diagnostic {
    let path = Some(format!("{section}/{name}").into());
    Diagnostic { path, ..Diagnostic::error(Code::InvalidConfig, problem.to_string()) }
}

pub(super) fn refuse(mistakes: Vec<Diagnostic>) -> Result<()> {
    if mistakes.is_empty() { Ok(()) } else { Err(Error::InvalidConfig(mistakes)) }
}

fn links(item: &Item) -> Vec<(&'static str, Key)> {
    let (cluster, field, repository) = match (item.settings(), item.resource().and_then(downcast::<ReaderSource>)) {
        (Some(settings), _) => {
            (&settings.cluster, "source.repository", settings.source.as_ref().map(|source| &source.repository))
        }
        (_, Some(reader)) => (&reader.cluster, "repository", reader.repository()),
        _ => return Vec::new(),
    };
    let cluster = (cluster != Settings::DEFAULT_CLUSTER).then(|| ("cluster", (Clusters, cluster.clone())));
    cluster.into_iter().chain(repository.map(|name| (field, (Repositories, name.clone())))).collect()
}
