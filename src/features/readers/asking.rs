//! Who reads a workspace's keys now, and who is blocked on one.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use super::deleted_keys;
use super::fetching::{KeyFetcher, home_of};
use crate::app::App;
use crate::app::access::checked::{Checked, may};
use crate::app::compute::{compute, deadline};
use crate::app::consul::secrecy::ClusterSecrecy;
use crate::app::error::{Error, Result};
use crate::app::readers::follower::Patience;
use crate::model::{Key, PrefixSet, State, common_start};
use crate::readers::{Changes, MOST_PATHS, Privacy, Usage};

const CONSUL_PATIENCE: Duration = Duration::from_secs(2);

/// The readers that may have to do with a workspace's keys.
#[derive(Default)]
pub struct Readership {
    /// Whether any source of readers is on the workspace's cluster.
    pub has_sources: bool,
    /// The sources that did not answer. Their readers are those that were last known.
    unanswered: Vec<String>,
    /// Without Consul's values, a path that is computed from one is only guessed, and no reader is seen to be blocked.
    has_missed_consul: bool,
    /// Some readers were not looked into.
    is_out_of_time: bool,
    /// In order of name.
    readers: Vec<Evaluated>,
    /// Those that it manages, holds absent, or has deleted.
    own_keys: BTreeSet<Key>,
    own_prefixes: PrefixSet,
}

struct Evaluated {
    name: String,
    instances: Option<u32>,
    usage: Usage,
}

pub struct KeyReader {
    pub name: String,
    pub instances: Option<u32>,
    /// The first of the keys that it reads.
    pub paths: BTreeSet<String>,
    /// The first of those that fit a path which it computes from something unknown.
    pub possible_paths: BTreeSet<String>,
    /// The absent keys that its next start would wait for.
    pub blocked_on: BTreeSet<String>,
}

pub async fn readership(app: &App, workspace: &Checked<may::View>, patience: Patience) -> Result<Readership> {
    let cluster = &workspace.settings.cluster;
    let followers = app.readers.of_cluster(cluster).await?;
    if followers.is_empty() {
        return Ok(Readership::default());
    }
    let asked = Vec::from_iter(followers.into_iter().map(|follower| follower.ask(patience)));
    let mut db = app.store.read();
    let state = db.state(workspace).await?;
    let mut answers = Vec::new();
    for asked in asked {
        answers.push((asked.answer().await, asked.follower));
    }
    let named = answers.iter().flat_map(|(answer, _)| answer.readers.iter()).flat_map(|reader| reader.named_paths());
    let not_held: HashSet<&str> = named.filter(|path| Key::named(path, &state.keys).next().is_none()).collect();
    let mut deleted = deleted_keys::among(&mut db, workspace, not_held).await?;
    deleted.extend(deleted_keys::by_last_apply(&mut db, workspace).await?);
    let secrecy = ClusterSecrecy::of(&app.store, cluster).await?;
    let connection = app.connections.get(cluster).await?;
    let app = app.clone();
    compute(move || {
        let mut found = Readership::of_keys(&state, deleted);
        let Some(start) = found.common_start() else { return found };
        // Which key a template goes on to read must tell nothing of a secret.
        let privacy =
            Privacy { is_private: &|key| !state.keys.contains_key(key), is_withheld: &|key| secrecy.hides(key) };
        let mut fetcher = KeyFetcher::new(&connection, CONSUL_PATIENCE);
        let out_of_time = deadline(&app.limits);
        for (answer, follower) in answers {
            let home = Handle::current().block_on(tokio::time::timeout(CONSUL_PATIENCE, home_of(&app, &follower)));
            let home = home.ok().flatten();
            if answer.problem.is_some() || home.is_none() {
                found.unanswered.push(follower.source.name.clone());
            }
            let Some(home) = home else { continue };
            let concerned = Vec::from_iter(answer.readers.iter().filter(|reader| reader.may_read_under(&start)));
            let readers = fetcher.ask_each(&concerned, &Changes::default(), privacy, |reader, keys| {
                (!out_of_time()).then(|| Evaluated {
                    name: reader.name.clone(),
                    instances: reader.instances(),
                    usage: Usage::of(reader, &home, keys),
                })
            });
            found.is_out_of_time |= readers.iter().any(Option::is_none);
            found.readers.extend(readers.into_iter().flatten());
        }
        found.readers.sort_by(|a, b| a.name.cmp(&b.name));
        Readership { has_missed_consul: fetcher.has_missed_consul, ..found }
    })
    .await
}

impl Readership {
    fn of_keys(state: &Arc<State>, deleted: Vec<Key>) -> Self {
        let own_keys = state.keys.keys().chain(state.overrides.keys()).cloned().chain(deleted).collect();
        Self { has_sources: true, own_keys, own_prefixes: state.prefixes().cloned().collect(), ..Self::default() }
    }

    /// The readers of the key at `path`, or of those under it if it is a folder. Without a path, those of any key.
    pub fn of_path(&self, path: &str) -> Vec<KeyReader> {
        let is_folder = path.is_empty() || path.ends_with('/');
        let is_asked = |key: &Key| {
            *key.path == *path || key.path.strip_prefix(path).is_some_and(|rest| is_folder || rest.starts_with('/'))
        };
        let mut asked: BTreeSet<Key> = self.own_keys.iter().filter(|key| is_asked(key)).cloned().collect();
        // A key that is absent can have readers too.
        let in_own_prefixes = self.own_prefixes.iter().map(|prefix| prefix.scope.key(path));
        asked.extend(in_own_prefixes.filter(|key| !is_folder && self.own_prefixes.holds(key)));
        let missing = self.readers.iter().flat_map(|reader| &reader.usage.missing);
        asked.extend(missing.filter(|key| is_asked(key) && self.own_prefixes.holds(key)).cloned());

        let first_paths =
            |keys: &mut dyn Iterator<Item = &Key>| keys.take(MOST_PATHS).map(|key| key.path.to_string()).collect();
        let mut found = Vec::new();
        for Evaluated { name, instances, usage } in &self.readers {
            let paths: BTreeSet<String> = first_paths(&mut usage.read_among(&asked));
            let possible_paths: BTreeSet<String> =
                first_paths(&mut usage.guessed_among(&asked).filter(|key| !paths.contains(&*key.path)));
            if !paths.is_empty() || !possible_paths.is_empty() {
                let blocked_on = first_paths(&mut usage.missing.iter());
                found.push(KeyReader { name: name.clone(), instances: *instances, paths, possible_paths, blocked_on });
            }
        }
        found
    }

    /// What keeps the list of readers from being whole.
    pub fn warnings(&self) -> Vec<String> {
        let of_source = |name| format!("the source of readers {name:?} does not answer, so there may be more readers");
        let of_consul = "Consul does not answer, so there may be more readers, and some may be blocked";
        let of_time = "the readers took longer than KVPLAN_MAX_EVALUATION_SECONDS, so there may be more readers";
        let mut warnings = Vec::from_iter(self.unanswered.iter().map(of_source));
        warnings.extend(self.has_missed_consul.then(|| of_consul.to_owned()));
        warnings.extend(self.is_out_of_time.then(|| of_time.to_owned()));
        warnings
    }

    /// The keys that have a known reader. It is refused while that cannot be told, since people delete the others.
    pub fn read_keys(&self) -> Result<BTreeSet<&Key>> {
        if let Some(warning) = self.warnings().pop() {
            return Err(Error::conflict("readers_unknown", warning));
        }
        let keys = &self.own_keys;
        Ok(self
            .readers
            .iter()
            .flat_map(|reader| reader.usage.read_among(keys).chain(reader.usage.likely_among(keys)))
            .collect())
    }

    /// What all of the workspace's paths start with. `None` if it has none.
    fn common_start(&self) -> Option<String> {
        let ends = [self.own_keys.first(), self.own_keys.last()];
        let paths = ends.into_iter().flatten().map(|key| &*key.path);
        let paths = paths.chain(self.own_prefixes.iter().map(|prefix| &*prefix.path));
        paths.reduce(|start, path| common_start(start, path)).map(str::to_owned)
    }
}
