//! Changing one key of a kv configuration, without its editor.

use std::collections::BTreeSet;

use super::{SavedConfig, compile_upload, find_version};
use crate::app::App;
use crate::app::access::checked::{Checked, may};
use crate::app::compute::compute;
use crate::app::configs::compiler::Upload;
use crate::app::consul::connection::Connection;
use crate::app::error::{Error, Result};
use crate::config;
use crate::domain::Workspace;
use crate::domain::workspace::desired::Expected;
use crate::edit::claims::check_unclaimed;
use crate::features::workspaces::confinement::Confinement;
use crate::model::{Claims, Live, Scope, Target};
use crate::planner::not_allowed;

/// Where a kv configuration puts all of its keys.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Location {
    datacenter: Option<String>,
    datacenters: Option<Vec<String>>,
    partition: Option<String>,
    namespace: Option<String>,
}

/// Saves the newest version again, with the key set or taken out. With `datacenter`, it must change there alone.
pub async fn put(
    app: &App,
    workspace: &Checked<may::Configure>,
    path: String,
    datacenter: Option<&str>,
    value: Option<String>,
) -> Result<SavedConfig> {
    let config = find_version(app, workspace, None).await?;
    let (document, _) = app.store.read().blob_load(workspace.id, config.document).await?;
    let connection = app.connections.get(&workspace.settings.cluster).await?;
    let scopes = scopes(&connection, serde_json::from_str(&document.fields).unwrap_or_default()).await?;
    if let Some(wanted) = datacenter {
        check_datacenter(wanted, &scopes)?;
    }
    // Whoever changes one key has not looked at the others.
    let is_vouched = config.is_vouched && workspace.caller().can_vouch();
    if value.is_some() {
        let targets = Vec::from_iter(scopes.iter().map(|scope| Target::Key(scope.key(&*path))));
        check_allowed(app, workspace, &connection, &targets).await?;
        if !is_vouched {
            check_in_reach(app, workspace, &connection, &targets).await?;
        }
    }
    let json = compute(move || config::with_key(&document, &path, value.as_deref())).await?;
    let json = json.ok_or_else(|| Error::Invalid("only a kv configuration can be changed key by key".to_owned()))?;
    compile_upload(app, workspace, Upload::json(json), &Expected::OneOf(vec![config.version]), is_vouched).await
}

async fn scopes(connection: &Connection, location: Location) -> Result<Vec<Scope>> {
    let datacenters = match (location.datacenters, location.datacenter.filter(|name| !name.is_empty())) {
        (Some(names), _) => names,
        (None, Some(name)) => vec![name],
        (None, None) => vec![connection.default_datacenter().await?],
    };
    let partition = location.partition.unwrap_or_default();
    let namespace = location.namespace.unwrap_or_default();
    Ok(datacenters.iter().map(|name| connection.client.scope(name, &partition, &namespace)).collect())
}

fn check_datacenter(wanted: &str, scopes: &[Scope]) -> Result<()> {
    if scopes.iter().all(|scope| scope.datacenter().eq_ignore_ascii_case(wanted)) {
        return Ok(());
    }
    let names = Vec::from_iter(scopes.iter().map(Scope::datacenter)).join(" and ");
    let problem = format!(
        "is {wanted:?}, but the configuration gives each of its keys to {names}. Empty the field to change the key \
         there, or plan an override"
    );
    Err(Error::field("datacenter", problem))
}

/// A configuration with a key that no plan may write would fail every plan from then on.
async fn check_allowed(app: &App, workspace: &Workspace, connection: &Connection, targets: &[Target]) -> Result<()> {
    let rules = connection.rules(&workspace.settings_in_force())?;
    for target in targets {
        if rules.is_fence(target.path()) {
            return Err(Error::field("path", "lies among kvplan's own markers"));
        }
        if !rules.allows_target(target) {
            return Err(Error::Refused(not_allowed(target, &rules).into()));
        }
    }
    let wanted = Claims::of_targets(targets.iter().cloned(), Default::default());
    check_unclaimed(&mut app.store.read(), workspace, &wanted, &Default::default()).await.map(drop)
}

async fn check_in_reach(app: &App, workspace: &Workspace, connection: &Connection, targets: &[Target]) -> Result<()> {
    let Some(mut confinement) = Confinement::of(&app.store, &app.compiler, connection, workspace, None).await? else {
        return Ok(());
    };
    let datacenters = BTreeSet::from_iter(targets.iter().map(|target| target.scope().datacenter().to_owned()));
    let mut live = Live::default();
    connection.unless_hung(&datacenters, async { Ok(connection.fetch(&mut live, targets).await?) }).await?;
    for target in targets {
        if let Some(refusal) = confinement.refusal(target, &live, &Default::default()).await? {
            return Err(Error::Refused(refusal.into()));
        }
    }
    Ok(())
}
