//! Workspaces, their settings and their locks.

use anyhow::{Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use reqwest::Method;
use serde_json::{Map, Value, json};
use strum::VariantArray;

use crate::cli::client::arguments::{Consent, assignment};
use crate::cli::client::plans::following::counts;
use crate::cli::client::reading::readers;
use crate::cli::client::remote::{Answer, Options, Remote};
use crate::cli::client::{many, terminal};
use crate::domain::SYSTEM;
use crate::domain::workspace::lock::AFTER_RESTORE;
use crate::features::history::json::DeletedWorkspace;
use crate::features::plans::json::PlanBrief;
use crate::features::policies::json::ActiveFreeze;
use crate::features::tokens::json::Identity;
use crate::features::workspaces::json::{Applied, Dependents, Lock, Workspace};
use crate::features::workspaces::renaming::Renaming;
use crate::http::json::{List, Raw};
use crate::model::{OnDrift, SyncStatus, split_each};
use crate::planner::text::printable;

#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  kvplan workspace create web --set required_approvals=2
  kvplan workspace set -w web auto_apply=without_deletes 'ignore=["web/runtime/**"]'
  kvplan workspace lock web --reason 'Release freeze'
  kvplan workspace unlock 'dev-*' web"#)]
pub struct Workspaces {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the workspaces that you may view, or those that -w matches if it is a glob
    List {
        /// Only those with this status
        #[arg(long, value_parser = PossibleValuesParser::new(SyncStatus::VARIANTS.iter().map(<&str>::from)).try_map(|name| name.parse::<SyncStatus>()))]
        status: Option<SyncStatus>,
        /// List the deleted ones whose history is kept
        #[arg(long, conflicts_with = "status")]
        deleted: bool,
    },
    /// Create a workspace
    Create {
        #[command(flatten)]
        named: Named,
        /// A setting, as JSON or as a bare string
        #[arg(long, value_name = "NAME=VALUE")]
        set: Vec<String>,
    },
    /// Show a workspace's status and settings
    Show(Named),
    /// Change settings
    Set {
        /// Each value is JSON, or a bare string
        #[arg(required = true, value_name = "NAME=VALUE")]
        settings: Vec<String>,
    },
    /// Fetch the workspace's branch now
    Sync(Named),
    /// Lock a workspace, or each that a glob matches, so that no apply starts
    Lock {
        #[command(flatten)]
        named: Named,
        #[arg(long, value_name = "TEXT")]
        reason: String,
    },
    /// End a lock. No policy's freeze is lifted
    Unlock {
        /// Names, or globs. A glob ends the locks that a restore has set, or if there are none, your own [default: that of -w]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
    },
    /// Show what would start or stop covering a workspace under a new name, ask, and rename it
    Rename {
        name: String,
        new_name: String,
        /// Only show that
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete a workspace. Its keys stay in Consul, and its applied plans stay on record
    Delete {
        name: String,
        /// Do so although it manages keys
        #[arg(long)]
        forget: bool,
        /// Erase its applied plans and history too. It may have been deleted earlier
        #[arg(long, conflicts_with = "dry_run")]
        purge: bool,
        /// Only say which workspaces it would block or release
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
struct Named {
    /// By default that of -w
    name: Option<String>,
}

impl Workspaces {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        let at = |method, name: &str, rest: &[&str]| remote.in_named(method, name, rest);
        match self.action {
            Action::List { deleted: true, .. } => list_deleted(&remote).await,
            Action::List { status, .. } => list(&remote, status).await,
            Action::Create { named, set } => {
                let body = json!({"name": named.name(&remote)?, "settings": settings(&set)?});
                let created = remote.request(Method::POST, &["workspaces"]).json(&body).answer().await?;
                remote.print(&created, |workspace: &Workspace| format!("Created workspace {}.", workspace.name))
            }
            Action::Show(named) => {
                let name = named.name(&remote)?;
                remote.print(&at(Method::GET, name, &[]).answer().await?, details)?;
                if remote.as_json { Ok(()) } else { readers::print_blocked(&remote, name).await }
            }
            Action::Set { settings: given } => {
                assignment("name the workspace with -w; a setting", &given[0])?;
                let request = remote.in_workspace(Method::PATCH, &["settings"]).json(&settings(&given)?);
                remote.print(&request.answer().await?, |settings: &Value| terminal::table(setting_rows(settings)))
            }
            Action::Sync(named) => {
                let synced = at(Method::POST, named.name(&remote)?, &["sync"]).query("wait", 120).answer().await?;
                remote.print(&synced, details)?;
                synced.value.source_status.and_then(|status| status.error).map_or(Ok(()), |error| bail!(error))
            }
            Action::Lock { named, reason } if many::names_several(named.name(&remote)?) => {
                lock_all(&remote, named.name(&remote)?, &reason).await
            }
            Action::Lock { named, reason } => {
                let request = at(Method::PUT, named.name(&remote)?, &["lock"]).json(&json!({"reason": reason}));
                remote.print(&request.answer().await?, |_: &Raw| "Locked. No apply starts until it is unlocked.".into())
            }
            Action::Unlock { names } if names.is_empty() => unlock(&remote, &[remote.workspace()?.to_owned()]).await,
            Action::Unlock { names } => unlock(&remote, &names).await,
            Action::Rename { name, new_name, dry_run, consent } => {
                let request = || at(Method::POST, &name, &["rename"]).json(&json!({"name": new_name}));
                let preview = request().query("dry_run", true).answer::<Renaming>().await?;
                if dry_run {
                    return remote.print(&preview, effects);
                }
                terminal::note(&effects(&preview.value));
                // The server refuses to shed a policy, so there is nothing to ask then.
                if !preview.value.clauses().is_empty() && preview.value.stops.policies.is_empty() {
                    consent.check_possible()?;
                    ensure!(consent.auto_approve || terminal::confirm("Rename it?")?, "nothing was renamed");
                }
                remote.print(&request().answer().await?, |_: &Renaming| format!("Renamed {name} to {new_name}."))
            }
            Action::Delete { name, forget, purge: true, .. } => {
                at(Method::DELETE, &name, &[]).query("forget", forget).query("purge", true).done().await?;
                terminal::note(&format!("Erased workspace {name}, with its plans and history."));
                Ok(())
            }
            Action::Delete { name, forget, dry_run, .. } => {
                let dependents = at(Method::DELETE, &name, &[]).query("dry_run", true).answer::<Dependents>().await?;
                let sentences = dependents.value.in_words();
                if dry_run {
                    let none = || "No workspace comes after it.".to_owned();
                    return remote
                        .print(&dependents, |_| if sentences.is_empty() { none() } else { sentences.join("\n") });
                }
                at(Method::DELETE, &name, &[]).query("forget", forget).done().await?;
                sentences.iter().for_each(|sentence| terminal::note(sentence));
                terminal::note(&format!("Deleted workspace {name}."));
                Ok(())
            }
        }
    }
}

impl Named {
    fn name<'a>(&'a self, remote: &'a Remote) -> Result<&'a str> {
        self.name.as_deref().map_or_else(|| remote.workspace(), Ok)
    }
}

async fn list(remote: &Remote, status: Option<SyncStatus>) -> Result<()> {
    let mut items = match remote.workspace() {
        // A single name may come from `KVPLAN_WORKSPACE`, which is not meant for this command.
        Ok(wanted) if many::names_several(wanted) || std::env::var("KVPLAN_WORKSPACE").as_deref() != Ok(wanted) => {
            many::matching(remote, wanted).await?
        }
        _ => remote.request(Method::GET, &["workspaces"]).all::<Workspace>().await?.value.items,
    };
    items.retain(|workspace| status.is_none_or(|status| workspace.sync_status == status));
    let value = List { items, next: None };
    remote.print(&Answer { json: serde_json::to_string(&value)?, value }, overview)
}

async fn list_deleted(remote: &Remote) -> Result<()> {
    remote.print(&remote.request(Method::GET, &["deleted-workspaces"]).all().await?, |list: &List<DeletedWorkspace>| {
        let rows = list.items.iter().map(|it| [it.name.clone(), terminal::time(it.deleted_at), it.id.to_string()]);
        terminal::headed_table(["WORKSPACE", "DELETED", "ID"], rows)
    })
}

fn effects(renaming: &Renaming) -> String {
    let lines = renaming.clauses().into_iter().map(|clause| format!("\n  {}", printable(&clause)));
    match String::from_iter(lines) {
        none if none.is_empty() => "The same grants, policies and variable sets cover the new name.".to_owned(),
        lines => format!("Under the name {}:{lines}", renaming.name),
    }
}

/// A lock that is there already stays as it is, with its holder and its reason.
async fn lock_all(remote: &Remote, glob: &str, reason: &str) -> Result<()> {
    for Workspace { name, lock, .. } in many::matching(remote, glob).await? {
        if let (Some(holder), Some(_)) = (lock.holder, lock.reason) {
            terminal::note(&format!("{name} is locked already, by {holder}."));
            continue;
        }
        remote.in_named(Method::PUT, &name, &["lock"]).json(&json!({"reason": reason})).done().await?;
        terminal::note(&format!("Locked {name}."));
    }
    Ok(())
}

/// Someone else's lock may be protecting a hotfix, so only its workspace's name ends it. After a restore, so may one's own.
async fn unlock(remote: &Remote, wanted: &[String]) -> Result<()> {
    let (globs, mut names): (Vec<String>, Vec<String>) =
        split_each(wanted.to_vec()).into_iter().partition(|text| many::names_several(text));
    if !globs.is_empty() {
        let mut matching = many::matching(remote, &globs.join(",")).await?;
        matching.retain(|workspace| !names.contains(&workspace.name));
        let is_of_restore =
            |lock: &Lock| (lock.holder.as_deref(), lock.reason.as_deref()) == (Some(SYSTEM), Some(AFTER_RESTORE));
        let is_after_restore = matching.iter().any(|workspace| is_of_restore(&workspace.lock));
        let me = remote.request(Method::GET, &["whoami"]).answer::<Identity>().await?.value.subject;
        for Workspace { name, lock, .. } in matching {
            let (Some(holder), Some(reason)) = (&lock.holder, &lock.reason) else { continue };
            if is_of_restore(&lock) || (!is_after_restore && *holder == me) {
                names.push(name);
            } else {
                terminal::note(&printable(&format!(
                    "{name} stays locked by {holder} ({reason}). To end that lock, name the workspace."
                )));
            }
        }
    }
    for name in &names {
        remote.request(Method::DELETE, &["workspaces", name, "lock"]).done().await?;
        terminal::note(&format!("Unlocked {name}."));
    }
    if names.is_empty() {
        terminal::note("No workspace that matches has a lock of yours, or one from a restore.");
    }
    Ok(())
}

fn settings(assignments: &[String]) -> Result<Map<String, Value>> {
    let setting = |text: &String| {
        let (name, value) = assignment("a setting", text)?;
        let value = match serde_json::from_str(value) {
            Ok(json) => json,
            Err(error) if value.starts_with(['[', '{']) => bail!("the value of {name} is not JSON: {error}"),
            Err(_) => Value::from(value),
        };
        Ok((name.to_owned(), value))
    };
    assignments.iter().map(setting).collect()
}

fn overview(list: &List<Workspace>) -> String {
    let rows = list.items.iter().map(|workspace| {
        let Workspace { name, key_count, override_count, lock, latest_plan, .. } = workspace;
        let locked = lock.holder.as_ref().map(|holder| format!(", locked by {holder}")).unwrap_or_default();
        let frozen = if workspace.freeze.is_some() { ", frozen" } else { "" };
        let latest_plan = latest_plan.as_ref().map(brief).unwrap_or_default();
        [
            name.clone(),
            status(workspace) + &locked + frozen,
            key_count.to_string(),
            override_count.to_string(),
            latest_plan,
            workspace.sync_reason.clone().unwrap_or_default(),
        ]
    });
    terminal::headed_table(["WORKSPACE", "STATUS", "KEYS", "OVERRIDES", "LATEST PLAN", "REASON"], rows)
}

/// `in_sync` would claim that there is no drift, which nobody knows unless it is watched.
fn status(workspace: &Workspace) -> String {
    match (workspace.sync_status, workspace.settings.on_drift) {
        (SyncStatus::InSync, OnDrift::Off) => "drift not watched".to_owned(),
        (status, _) => status.to_string(),
    }
}

fn applied(Applied { config_version, commit, plan, variables }: &Applied) -> String {
    let commit = commit.as_ref().map(|commit| format!(" at {:.10}", commit.id)).unwrap_or_default();
    let given = if variables.is_empty() { String::new() } else { format!(", given {}", variables.join(", ")) };
    format!("version {}{commit}, by plan {plan}{given}", config_version.unwrap_or_default())
}

fn frozen(ActiveFreeze { policy, reason, until }: &ActiveFreeze) -> String {
    let end = until.map_or("with no end".to_owned(), |end| format!("until {}", terminal::time(end)));
    format!("{end}, by the policy {policy}: {reason}")
}

fn details(workspace: &Workspace) -> String {
    let (source, Lock { holder, reason, .. }) = (workspace.source_status.as_ref(), &workspace.lock);
    let commit = source.and_then(|source| source.commit.as_ref());
    let facts = [
        ("Workspace", Some(workspace.name.clone())),
        ("Team", workspace.team.clone()),
        ("Status", Some(status(workspace))),
        ("Reason", workspace.sync_reason.clone()),
        ("Keys", Some(workspace.key_count.to_string())),
        ("Overrides", (workspace.override_count > 0).then(|| workspace.override_count.to_string())),
        ("Drifted keys", workspace.drift.as_ref().map(|drift| drift.count.to_string())),
        ("Configuration", workspace.config_version.map(|version| format!("version {version}"))),
        ("Applied", workspace.applied.as_ref().map(applied)),
        (
            "Passed",
            workspace
                .passed
                .as_ref()
                .map(|it| format!("version {}, by plan {}", it.config_version.unwrap_or_default(), it.plan)),
        ),
        (
            "Commit",
            commit.map(|commit| format!("{:.10} {}", commit.id, commit.message.lines().next().unwrap_or_default())),
        ),
        ("Source error", source.and_then(|source| source.error.clone())),
        ("Latest plan", workspace.latest_plan.as_ref().map(brief)),
        ("Locked", holder.as_ref().zip(reason.as_ref()).map(|(holder, reason)| format!("by {holder}: {reason}"))),
        ("Frozen", workspace.freeze.as_ref().map(frozen)),
        ("Policies", (!workspace.policies.is_empty()).then(|| workspace.policies.join(", "))),
    ];
    let blockers =
        workspace.blockers.iter().map(|blocker| ("Blocker", Some(format!("{}: {}", blocker.kind, blocker.message))));
    let facts =
        terminal::table(facts.into_iter().chain(blockers).filter_map(|(name, fact)| Some([name.to_owned(), fact?])));
    format!("{facts}\n{}", terminal::table(setting_rows(&json!(workspace.settings))))
}

fn setting_rows(settings: &Value) -> impl Iterator<Item = [String; 2]> {
    settings.as_object().into_iter().flatten().map(|(name, value)| [name.clone(), value.to_string()])
}

fn brief(plan: &PlanBrief) -> String {
    format!("{} {} ({})", plan.id, plan.status, counts(&plan.summary))
}
