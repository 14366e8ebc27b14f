//! Which workspaces do not fit a team's bounds.

use super::json::OutsideTeam;
use crate::app::error::Result;
use crate::domain::access::team::Team;
use crate::store::Db;

/// Those of its workspaces whose settings or keys lie outside it.
pub async fn of(db: &mut Db, team: &Team) -> Result<Vec<OutsideTeam>> {
    let globs = team.names();
    let mut names = db.workspace_names().await?;
    names.retain(|name| globs.matches(name));
    let mut outside = Vec::new();
    for workspace in db.workspaces_named(&Vec::from_iter(names.iter().map(String::as_str))).await? {
        let claims = db.claims(workspace.id).await?;
        let prefixes = claims.prefixes.iter().map(|prefix| &*prefix.path);
        let managed = prefixes.chain(claims.keys.iter().map(|key| &*key.path)).find(|path| !team.allows(path));
        let what = team.first_outside(&workspace.settings).or(managed.map(|path| format!("the path {path:?}")));
        outside.extend(what.map(|what| OutsideTeam { workspace: workspace.name.clone(), what }));
    }
    outside.sort_by(|a, b| a.workspace.cmp(&b.workspace));
    Ok(outside)
}

/// Those that would fall outside if `new` took the place of `old`, and do not already.
pub async fn after_change(db: &mut Db, old: Option<&Team>, new: &Team) -> Result<Vec<OutsideTeam>> {
    let mut outside = of(db, new).await?;
    if let Some(old) = old {
        let known = of(db, old).await?;
        outside.retain(|one| !known.contains(one));
        let before = old.names();
        let after = new.names();
        let mut left = db.workspace_names().await?;
        left.retain(|name| before.matches(name) && !after.matches(name));
        left.sort();
        outside.extend(left.into_iter().map(by_name));
    }
    Ok(outside)
}

pub fn by_name(workspace: String) -> OutsideTeam {
    OutsideTeam { workspace, what: "its name".to_owned() }
}
