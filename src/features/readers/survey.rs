//! Works out what a plan's writes do to each reader: as the plan is made, at its apply, and when a source answers late.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use super::fetching::{KeyFetcher, home_of};
use crate::app::App;
use crate::app::compute::{compute, deadline};
use crate::app::consul::connection::Connection;
use crate::app::consul::secrecy::Secrecy;
use crate::app::consul::withheld::SecretKeys;
use crate::app::error::Result;
use crate::app::readers::follower::{Asked, Patience};
use crate::domain::plan::readers::{StoredSurvey, Survey};
use crate::domain::{Plan, Workspace, WorkspaceId};
use crate::model::{Action, Change, Key, State};
use crate::readers::{self, Changes, Impact, Privacy};
use crate::store::Tx;

const LONGEST_WAIT: Duration = Duration::from_millis(1800);
pub const PATIENCE: Patience = Patience { first_sign: LONGEST_WAIT, whole: LONGEST_WAIT, accepted_age: Duration::ZERO };
/// A Nomad that works gives a sign within milliseconds, while the plan is still reading Consul.
pub const HASTE: Patience = Patience { first_sign: Duration::from_millis(200), ..PATIENCE };
/// For a page that is about something else, and is shown anew at each event.
pub const GLANCE: Patience = Patience { accepted_age: Duration::from_secs(5), ..HASTE };
const CONSUL_PATIENCE: Duration = Duration::from_secs(10);
const CONSUL_PATIENCE_IN_HASTE: Duration = Duration::from_secs(1);

/// A survey whose sources have been asked. They answer while the plan is being made.
pub struct Surveyor {
    app: App,
    connection: Connection,
    asked: Vec<Asked>,
    state: Arc<State>,
    secrecy: Secrecy,
    is_urgent: bool,
    /// A pull request's comment holds no value at all.
    quotes_no_value: bool,
}

impl Surveyor {
    /// `None` if no source of readers is on the workspace's cluster.
    pub async fn start(app: &App, workspace: &Workspace, plan: &Plan) -> Result<Option<Self>> {
        let followers = app.readers.of_cluster(&workspace.settings.cluster).await?;
        if followers.is_empty() {
            return Ok(None);
        }
        let patience = if plan.is_urgent() { HASTE } else { PATIENCE };
        Ok(Some(Self {
            asked: followers.into_iter().map(|follower| follower.ask(patience)).collect(),
            app: app.clone(),
            connection: app.connections.get(&workspace.settings.cluster).await?,
            state: app.store.read().state(workspace).await?,
            secrecy: Secrecy::of(&app.store, workspace).await?,
            is_urgent: plan.is_urgent(),
            quotes_no_value: plan.is_preview(),
        }))
    }

    /// It blocks. `secret_keys` is set for a preview.
    pub fn survey(&self, planned: &[Change], secret_keys: Option<&SecretKeys>) -> Survey {
        let mut changes = Changes::default();
        let mut sensitive = BTreeSet::new();
        for change in planned {
            if change.action == Action::NotCompared {
                changes.insert(change.key.clone(), Some("".into()), Some("".into()));
            } else if change.action.writes() {
                changes.insert(change.key.clone(), change.before.clone(), change.after.clone());
            }
            if change.sensitive || change.action == Action::NotCompared {
                sensitive.insert(&change.key);
            }
        }
        let mut survey = Survey::default();
        if changes.is_empty() {
            return survey;
        }
        // A reader may read any key, and the plan's viewers may see only the workspace's.
        let is_private = |key: &Key| {
            let is_visible = self.state.keys.get(key).map_or(changes.has(key), |held| !held.sensitive);
            self.quotes_no_value || !is_visible || sensitive.contains(key) || self.secrecy.hides(key)
        };
        let is_withheld = |key: &Key| secret_keys.is_some_and(|secret| secret.has_live(key) || sensitive.contains(key));
        let privacy = Privacy { is_private: &is_private, is_withheld: &is_withheld };

        let datacenters = BTreeSet::from_iter(changes.keys().map(|key| key.scope.datacenter()));
        let start = changes.common_start();
        let consul_patience = if self.is_urgent { CONSUL_PATIENCE_IN_HASTE } else { CONSUL_PATIENCE };
        let mut fetcher = KeyFetcher::new(&self.connection, consul_patience);
        let out_of_time = deadline(&self.app.limits);
        for asked in &self.asked {
            let source = format!("the source of readers {:?}", asked.follower.source.name);
            let Some(home) = Handle::current().block_on(home_of(&self.app, &asked.follower)) else {
                survey.unanswered.push(format!("the cluster of {source}"));
                continue;
            };
            let answer = Handle::current().block_on(asked.answer());
            // The first test is the cheaper one, and most plans stay within one folder.
            let nearby = answer.readers.iter().filter(|reader| reader.may_read_under(start));
            let concerned = Vec::from_iter(nearby.filter(|reader| reader.may_read(&changes)));
            let impacts = fetcher.ask_each(&concerned, &changes, privacy, |reader, keys| {
                if out_of_time() { Some(Impact::unexamined(reader)) } else { readers::impact(reader, &home, keys) }
            });
            let impacts = Vec::from_iter(impacts.into_iter().flatten());
            if answer.problem.is_some() && (datacenters.contains(home.datacenter()) || !impacts.is_empty()) {
                survey.unanswered.push(source);
            }
            survey.impacts.extend(impacts);
        }
        if fetcher.has_missed_consul {
            survey.unanswered.push("Consul, asked for the other keys of the readers,".to_owned());
        }
        survey.impacts.sort_by_key(Impact::rank);
        survey
    }
}

/// For a plan that has been made, and is no preview. `None` if no source is left.
pub async fn again(app: &App, workspace: &Workspace, plan: &Plan) -> Result<Option<Survey>> {
    let Some(surveyor) = Surveyor::start(app, workspace, plan).await? else { return Ok(None) };
    let script = app.store.read().script(plan).await?;
    compute(move || Some(surveyor.survey(&script.changes, None))).await
}

pub async fn store(app: &App, tx: &mut Tx, workspace: WorkspaceId, survey: Survey) -> Result<StoredSurvey> {
    let blob = tx.blob_insert(workspace, &app.store.pack(survey.impacts.clone())).await?;
    Ok(StoredSurvey { survey, blob })
}
