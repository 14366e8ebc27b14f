//! Writes out what is live under a prefix as a configuration.

use crate::app::App;
use crate::app::access::Caller;
use crate::app::access::checked::{Checked, may};
use crate::app::compute::compute;
use crate::app::consul::secrecy::ClusterSecrecy;
use crate::app::error::{Error, Result};
use crate::config::{self, Exported};
use crate::domain::{Settings, Workspace};
use crate::features::workspaces::confinement::Confinement;
use crate::model::{Code, Diagnostic, Format, Live, Rules, Target, path_problem};
use crate::planner::not_allowed;

/// JSON that can be uploaded as the workspace's configuration. Ignored keys and held locks are left out.
pub(super) async fn of_workspace(
    app: &App,
    workspace: &Checked<may::Configure>,
    prefix: &str,
    datacenter: Option<&str>,
    format: Format,
) -> Result<String> {
    let confined = if workspace.caller().can_vouch() { None } else { Some(&**workspace) };
    Ok(read(app, &workspace.settings_in_force(), confined, prefix, datacenter, format).await?.0)
}

/// The same for a workspace that is yet to be made. `None` if the prefix holds no keys.
pub async fn for_new_workspace(
    app: &App,
    caller: &Caller,
    name: &str,
    cluster: &str,
    prefix: &str,
    datacenter: Option<&str>,
    format: Format,
) -> Result<Option<String>> {
    let mut settings = Settings { cluster: cluster.to_owned(), ..Settings::default() };
    if caller.may_run_server().is_err() {
        let team = caller.team_of(name)?;
        if let Some(what) = team.first_outside(&settings) {
            return Err(team.refusal(what).into());
        }
        settings.allowed_prefixes = Some(team.prefixes.clone());
    }
    let (json, key_count) = read(app, &settings, None, prefix, datacenter, format).await?;
    Ok((key_count > 0).then_some(json))
}

/// The JSON, and how many keys it declares. They must be in the reach of `confined`.
async fn read(
    app: &App,
    settings: &Settings,
    confined: Option<&Workspace>,
    prefix: &str,
    datacenter: Option<&str>,
    format: Format,
) -> Result<(String, usize)> {
    let connection = app.connections.get(&settings.cluster).await?;
    let rules = connection.rules(settings)?;
    let problem =
        path_problem(&format!("{prefix}x")).or(rules.is_fence(prefix).then_some("holds kvplan's own markers"));
    if let Some(problem) = problem.or((prefix.len() > app.limits.path_bytes).then_some("is too long")) {
        return Err(Error::Refused(
            Diagnostic::error(Code::InvalidPath, format!("the prefix {prefix:?} {problem}")).into(),
        ));
    }
    let datacenter = match datacenter.filter(|name| !name.is_empty()) {
        Some(name) => name.to_owned(),
        None => connection.default_datacenter().await?,
    };
    let prefix = connection.client.scope(&datacenter, "", "").prefix(prefix);
    let target = Target::Prefix(prefix.clone());
    if !rules.allows_target(&target) {
        return Err(Error::Refused(not_allowed(&target, &rules).into()));
    }
    let mut live = Live::default();
    let read = async { Ok(connection.fetch(&mut live, std::slice::from_ref(&target)).await?) };
    connection.unless_hung(&[datacenter].into(), read).await?;
    if let Some(workspace) = confined
        && let Some(mut confinement) = Confinement::of(&app.store, &app.compiler, &connection, workspace, None).await?
        && let Some(refusal) = confinement.refusal(&target, &live, &rules.ignore).await?
    {
        return Err(Error::Refused(refusal.into()));
    }
    let secrecy = ClusterSecrecy::of(&app.store, &settings.cluster).await?;

    compute(move || {
        let keys: Vec<Exported> = live
            .under(&prefix)
            .filter(|(key, _)| !rules.is_fence(&key.path) && !rules.ignore.matches(&key.path))
            .filter(|(key, entry)| Rules::reason_to_leave(key, entry).is_none())
            .map(|(key, entry)| Exported {
                path: key.path.clone(),
                content: entry.content.clone(),
                sensitive: rules.sensitive.matches(&key.path) || secrecy.hides(key),
            })
            .collect();
        config::export(format, &prefix, &keys).map(|json| (json, keys.len())).map_err(Error::Refused)
    })
    .await?
}
