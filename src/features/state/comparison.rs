//! How the applied keys of two workspaces differ, or those of one workspace at two times.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::app::App;
use crate::app::access::Caller;
use crate::app::access::checked::{Checked, may};
use crate::app::consul::secrecy::ShownKey;
use crate::app::error::{Error, Result};
use crate::app::paging::{Page, PageRequest};
use crate::features::state;
use crate::model::{Key, Scope, State, common_folder, past_time};

pub struct Side {
    workspace: Checked<may::View>,
    at: Option<Timestamp>,
    prefix: Option<String>,
    datacenter: Option<String>,
}

pub struct Comparison {
    pub prefixes: [String; 2],
    pub page: Page<Difference>,
}

pub struct Difference {
    /// Its path is relative to each side's prefix. It has a scope only if the sides are paired by scope.
    pub key: Key,
    pub verdict: Disagreement,
    pub sides: [Option<ShownKey>; 2],
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Verdict)]
pub enum Disagreement {
    Different,
    OnlyLeft,
    OnlyRight,
    /// A side is sensitive. It is listed whether or not the values agree, or anyone could test a guess.
    NotCompared,
}

/// `text` is `NAME` or `NAME@TIME`, from the query's `field`.
pub(super) async fn side(
    app: &App,
    caller: &Caller,
    field: &str,
    text: &str,
    prefix: Option<String>,
    datacenter: Option<String>,
) -> Result<Side> {
    let (name, time) = text.split_once('@').map_or((text, None), |(name, time)| (name, Some(time)));
    let at = time.map(|time| past_time(time, Timestamp::now())).transpose();
    let at = at.map_err(|advice| Error::Unreadable(format!("{field}: after the @, {advice}")))?;
    Ok(Side { workspace: app.access.workspace(caller, name).await?, at, prefix, datacenter })
}

pub(super) async fn compare(app: &App, left: &Side, right: &Side, page: &PageRequest) -> Result<Comparison> {
    let (one, other) = tokio::try_join!(
        state::state_at(app, &left.workspace, left.at),
        state::state_at(app, &right.workspace, right.at)
    )?;
    let keys = [left.keys(&one.0)?, right.keys(&other.0)?];
    // One workspace has the same paths at both times, although its common folder may have changed.
    let shared = (left.workspace.id == right.workspace.id && left.prefix.is_none() && right.prefix.is_none())
        .then(|| common_folder(keys.iter().flatten().map(|key| &*key.path)));
    let prefixes = [(left, &keys[0]), (right, &keys[1])].map(|(side, keys)| {
        side.prefix.as_deref().or(shared).unwrap_or_else(|| common_folder(keys.iter().map(|key| &*key.path))).to_owned()
    });
    let by_scope = keys.iter().any(|keys| keys.windows(2).any(|pair| pair[0].scope != pair[1].scope));

    let (mut pairs, nowhere) = (BTreeMap::<Key, [Option<ShownKey>; 2]>::new(), Scope::of_datacenter(""));
    for (index, (state, secrecy)) in [&one, &other].into_iter().enumerate() {
        for key in &keys[index] {
            let relative = if by_scope { &key.scope } else { &nowhere }.key(&key.path[prefixes[index].len()..]);
            pairs.entry(relative).or_default()[index] = Some(secrecy.show_key(key, &state.keys[*key]));
        }
    }
    let differences =
        pairs.into_iter().filter_map(|(key, sides)| Some(Difference { key, verdict: verdict(&sides)?, sides }));
    Ok(Comparison { prefixes, page: page.fill_keyed(differences, |difference| &difference.key)? })
}

impl Side {
    fn keys<'a>(&self, state: &'a State) -> Result<Vec<&'a Key>> {
        let is_there = |key: &&Key| self.datacenter.as_ref().is_none_or(|name| key.scope.datacenter() == name);
        let mut keys: Vec<&Key> = state.keys.keys().filter(is_there).collect();
        if keys.is_empty()
            && !state.keys.is_empty()
            && let Some(name) = self.datacenter.as_ref()
        {
            return Err(Error::Invalid(format!(
                "workspace {:?} has no keys in the datacenter {name:?}",
                self.workspace.name
            )));
        }
        keys.retain(|key| key.path.starts_with(self.prefix.as_deref().unwrap_or_default()));
        Ok(keys)
    }
}

fn verdict(sides: &[Option<ShownKey>; 2]) -> Option<Disagreement> {
    match sides {
        [_, None] => Some(Disagreement::OnlyLeft),
        [None, _] => Some(Disagreement::OnlyRight),
        [Some(left), Some(right)] if left.held.sensitive || right.held.sensitive => Some(Disagreement::NotCompared),
        [Some(left), Some(right)] => (left.held.content != right.held.content).then_some(Disagreement::Different),
    }
}
