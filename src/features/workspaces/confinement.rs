//! Keeps a workspace without `allowed_prefixes` from the keys of others. `domain/workspace/reach.rs` has its record.

use std::collections::BTreeSet;

use crate::app::configs::compiler::Compiler;
use crate::app::consul::connection::{Connection, globs};
use crate::app::error::Result;
use crate::domain::{Blob, Variables, Workspace};
use crate::model::{Claims, Code, Diagnostic, Document, Globs, Key, Live, Resource, Scope, Target};
use crate::store::Store;

/// Past this many, the suggested `allowed_prefixes` names only top-level folders.
const MOST_SUGGESTED: usize = 12;

pub struct Confinement {
    store: Store,
    compiler: Compiler,
    connection: Connection,
    workspace: Workspace,
    managed: Claims,
    /// What it has read, and what is vouched for. Most plans never need these, so they are loaded on first use.
    granted: Option<Vec<Claims>>,
    /// What a plan's configuration names. A refusal's command allows all of that at once.
    asked: Option<(Blob<Document>, Variables)>,
    suggested: Option<BTreeSet<String>>,
}

impl Confinement {
    /// `None` if the workspace has `allowed_prefixes`, which then decide alone.
    pub async fn of(
        store: &Store,
        compiler: &Compiler,
        connection: &Connection,
        workspace: &Workspace,
        asked: Option<(Blob<Document>, Variables)>,
    ) -> Result<Option<Self>> {
        if workspace.allowed_prefixes().is_some() {
            return Ok(None);
        }
        Ok(Some(Self {
            store: store.clone(),
            compiler: compiler.clone(),
            connection: connection.clone(),
            workspace: workspace.clone(),
            managed: store.read().claims(workspace.id).await?,
            granted: None,
            asked,
            suggested: None,
        }))
    }

    /// For keys that another workspace hands over.
    pub fn allow<'a>(&mut self, keys: impl Iterator<Item = &'a Key>) {
        self.managed.add_keys(keys);
    }

    /// The refusal, if `live` has a key at `target` that is out of reach. Keys that match `unseen` do not count.
    pub async fn refusal(&mut self, target: &Target, live: &Live, unseen: &Globs) -> Result<Option<Diagnostic>> {
        let is_marker = |key: &Key| key.path.starts_with(&self.connection.fence_prefix);
        let is_foreign = |key: &&Key| !self.managed.holds(key) && !is_marker(key) && !unseen.matches(&key.path);
        let foreign: Vec<&Key> = live.keys_at(target).filter(is_foreign).collect();
        if foreign.is_empty() {
            return Ok(None);
        }
        if self.granted.is_none() {
            self.granted = Some(self.load_granted().await?);
        }
        if foreign.iter().all(|key| self.granted.iter().flatten().any(|granted| granted.holds(key))) {
            return Ok(None);
        }
        if self.suggested.is_none() {
            self.suggested = Some(self.paths_in_use().await?);
        }
        let paths = self.suggested.iter().flatten().map(String::as_str).chain([&**target.path()]);
        let command = allowing_command(&self.workspace.name, paths.collect());
        let summary = format!("{target} is in use, and is outside what the workspace may reach");
        let detail = format!("An admin on * can allow it with `{command}`.");
        Ok(Some(Diagnostic::error(Code::PathNotAllowed, summary).detail(detail)))
    }

    async fn load_granted(&self) -> Result<Vec<Claims>> {
        let mut db = self.store.read();
        let workspace = &self.workspace;
        let script = db.blob_or_empty(workspace.id, workspace.reach.applied_script).await?;
        let mut granted =
            vec![Claims::of_targets(script.reads.iter().map(|read| read.target.clone()), Globs::default())];
        if let Some(document) = workspace.reach.vouched_document {
            let mut variables = Variables::clone(&*db.blob_or_empty(workspace.id, workspace.variables).await?);
            variables.0.retain(|name, _| !workspace.reach.unvouched_variables.contains(name));
            granted.extend(self.named_by(document, &variables).await?);
        }
        Ok(granted)
    }

    /// What a configuration owns, less what the workspace ignores, and what it reads.
    async fn named_by(&self, document: Blob<Document>, variables: &Variables) -> Result<[Claims; 2]> {
        let outline = self.compiler.outline(&self.workspace, document, variables).await?;
        let default_datacenter = self.connection.default_datacenter().await?;
        // An outline is made without the cluster, so it lacks the cluster's defaults.
        let on_cluster = |scope: &Scope| {
            let datacenter = if scope.datacenter().is_empty() { &default_datacenter } else { scope.datacenter() };
            self.connection.client.scope(datacenter, scope.partition().unwrap_or(""), scope.namespace().unwrap_or(""))
        };
        let placed = |target: Target| match target {
            Target::Key(key) => Target::Key(on_cluster(&key.scope).key(key.path)),
            Target::Prefix(prefix) => Target::Prefix(on_cluster(&prefix.scope).prefix(prefix.path)),
        };
        let ignore = self.managed.ignore.union(&globs(&self.workspace.settings.ignore)?);
        Ok([
            Claims::of_targets(outline.resources.iter().flat_map(Resource::targets).map(placed), ignore),
            Claims::of_targets(outline.reads.into_iter().map(placed), Globs::default()),
        ])
    }

    /// `allowed_prefixes` replaces the whole reach, so it must also list what works today.
    async fn paths_in_use(&self) -> Result<BTreeSet<String>> {
        let asked = match &self.asked {
            Some((document, variables)) => Some(self.named_by(*document, variables).await?),
            None => None,
        };
        let mut paths = BTreeSet::new();
        for claims in self.granted.iter().flatten().chain(asked.iter().flatten()).chain([&self.managed]) {
            paths.extend(claims.prefixes.iter().map(|prefix| prefix.path.to_string()));
            paths.extend(claims.keys.iter().map(|key| key.path.to_string()));
        }
        Ok(paths)
    }
}

fn allowing_command(workspace: &str, paths: BTreeSet<&str>) -> String {
    let mut paths = Vec::from_iter(paths);
    paths.dedup_by(|inner, outer| outer.is_empty() || (outer.ends_with('/') && inner.starts_with(*outer)));
    if paths.len() > MOST_SUGGESTED {
        paths = paths.into_iter().map(|path| path.split_inclusive('/').next().unwrap_or(path)).collect();
        paths.dedup();
    }
    let list = serde_json::Value::from(paths).to_string().replace('\'', r"'\''");
    format!("kvplan workspace set -w {workspace} 'allowed_prefixes={list}'")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_lists_few_paths_and_keeps_them_text() {
        let many: Vec<String> = (0..20).map(|number| format!("flags/{number}")).collect();
        for (paths, list) in [
            (vec!["web/a", "web/", "shared/db"], r#"["shared/db","web/"]"#),
            (vec!["web/", ""], r#"[""]"#),
            (vec!["it's $(x)"], r#"["it'\''s $(x)"]"#),
            (many.iter().map(String::as_str).chain(["top"]).collect(), r#"["flags/","top"]"#),
        ] {
            let expected = format!("kvplan workspace set -w web 'allowed_prefixes={list}'");
            assert_eq!(allowing_command("web", paths.into_iter().collect()), expected);
        }
    }
}
