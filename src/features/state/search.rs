//! Finds applied keys across workspaces. It reads each state in turn, so no index holds a value in the clear.

use std::ops::Bound;
use std::pin::pin;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use memchr::memmem::Finder;
use tokio_util::task::AbortOnDropHandle;

use crate::app::App;
use crate::app::access::Caller;
use crate::app::consul::secrecy::{Secrecy, ShownKey};
use crate::app::error::{Error, Result};
use crate::app::names::{given_glob, given_workspaces};
use crate::app::paging::{Page, PageRequest, position_of};
use crate::domain::{Permission, Workspace};
use crate::model::{Globs, Key, StateKey};
use crate::store::Store;

/// A group of workspaces is searched by one task, and shares its queries.
const WORKSPACES_PER_GROUP: usize = 64;
/// Enough to hide the database's latency. It also bounds the memory, since a task holds one state at a time.
const GROUPS_AT_ONCE: usize = 4;

#[derive(Default, serde::Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SearchQuery {
    /// A part of the value, in the same letter case.
    #[param(example = "db.internal")]
    pub value: Option<String>,
    /// A glob of the whole path.
    pub path: Option<String>,
    /// A part of the path or of the value.
    pub text: Option<String>,
    /// A glob of workspaces' names.
    pub workspaces: Option<String>,
}

pub struct Found {
    pub workspace: String,
    pub key: ShownKey,
}

struct Search {
    store: Store,
    paths: Option<Globs>,
    value: Option<Finder<'static>>,
    text: Option<Finder<'static>>,
    /// The workspace and the key at which the page before ended.
    after: Option<(String, Key)>,
    most_kept: usize,
    counts_all: bool,
}

#[derive(Default)]
struct Matches {
    first: Vec<Found>,
    total: usize,
}

/// By workspace, and then by path.
pub(super) async fn find(app: &App, caller: &Caller, query: &SearchQuery, page: &PageRequest) -> Result<Page<Found>> {
    let search = Arc::new(Search::new(&app.store, query, page)?);
    let names = given_workspaces(query.workspaces.as_deref())?;
    let mut workspaces = app.store.read().workspaces_after("", usize::MAX).await?;
    workspaces.retain(|Workspace { name, .. }| {
        caller.can(Permission::View, name)
            && names.as_ref().is_none_or(|names| names.matches(name))
            && search.after.as_ref().is_none_or(|(last, _)| name >= last)
    });
    let start = |group| AbortOnDropHandle::new(tokio::spawn(search.clone().among(group)));
    let mut groups = stream::iter(workspaces).chunks(WORKSPACES_PER_GROUP).map(start).buffered(GROUPS_AT_ONCE);
    let mut all = Matches::default();
    while search.wants_more(&all)
        && let Some(group) = groups.next().await
    {
        let Matches { first, total } = group.map_err(|error| Error::Internal(error.to_string()))??;
        all.first.extend(first.into_iter().take(search.most_kept - all.first.len()));
        all.total += total;
    }
    let page = page.fill(all.first, |found| format!("{}\0{}", found.workspace, position_of(&found.key.key)));
    page.counted(async { Ok(all.total) }).await
}

impl Search {
    fn new(store: &Store, query: &SearchQuery, page: &PageRequest) -> Result<Self> {
        let paths = given_glob("path", query.path.as_deref())?;
        let [value, text] = [&query.value, &query.text]
            .map(|part| part.as_deref().filter(|part| !part.is_empty()).map(|part| Finder::new(part).into_owned()));
        if value.is_none() && text.is_none() && paths.is_none() {
            return Err(Error::Unreadable("give a value, a path or a text to search for".to_owned()));
        }
        let after = page.after_named_key()?;
        let most_kept = page.to_fetch();
        let counts_all = page.is_numbered();
        Ok(Self { store: store.clone(), paths, value, text, after, most_kept, counts_all })
    }

    async fn among(self: Arc<Self>, workspaces: Vec<Workspace>) -> Result<Matches> {
        let mut states = pin!(self.store.read().states(workspaces));
        let mut matches = Matches::default();
        while self.wants_more(&matches)
            && let Some((workspace, state)) = states.try_next().await?
        {
            let start = self.after.as_ref().filter(|(name, _)| *name == workspace.name);
            let keys =
                state.keys.range((start.map_or(Bound::Unbounded, |(_, key)| Bound::Excluded(key)), Bound::Unbounded));
            let candidates: Vec<_> = keys.filter(|(key, held)| self.fits(key, held, held.sensitive)).collect();
            if candidates.is_empty() {
                continue;
            }
            let secrecy = Secrecy::of(&self.store, &workspace).await?;
            for (key, held) in
                candidates.into_iter().filter(|(key, held)| !secrecy.hides(key) || self.fits(key, held, true))
            {
                matches.total += 1;
                if matches.first.len() < self.most_kept {
                    matches.first.push(Found { workspace: workspace.name.clone(), key: secrecy.show_key(key, held) });
                }
            }
        }
        Ok(matches)
    }

    fn fits(&self, key: &Key, held: &StateKey, is_hidden: bool) -> bool {
        let in_value = |part: &Finder<'_>| !is_hidden && part.find(&held.content.bytes).is_some();
        self.value.as_ref().is_none_or(in_value)
            && self.text.as_ref().is_none_or(|part| in_value(part) || part.find(key.path.as_bytes()).is_some())
            && self.paths.as_ref().is_none_or(|paths| paths.matches(&key.path))
    }

    fn wants_more(&self, matches: &Matches) -> bool {
        self.counts_all || matches.first.len() < self.most_kept
    }
}
