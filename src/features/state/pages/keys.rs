//! The managed keys as a tree, and the history of one of them.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use maud::{Markup, html};

use crate::app::consul::secrecy::ShownKey;
use crate::domain::{Permission, Plan};
use crate::features::drift;
use crate::features::readers::pages::sections as readers;
use crate::features::state::{self, TreeEntry, history};
use crate::features::workspaces::WorkspaceView;
use crate::features::workspaces::pages::frame;
use crate::planner::text::printable;
use crate::ui::Result;
use crate::ui::changes::{self, Kind, Style};
use crate::ui::layout::Page;
use crate::ui::parts::{self, Icon, Tone, ago, count};
use crate::ui::visit::{Visit, address};

/// Deeper folders are shown flat, which bounds the recursion here and in the browser.
const MOST_LEVELS: usize = 12;
const PATIENCE: Duration = Duration::from_secs(3);

struct Tree {
    home: String,
    drifted: HashSet<String>,
    shows_scope: bool,
    /// Set if the tree is that of an earlier time.
    at: String,
    edited_in: Option<String>,
}

pub async fn show(visit: &Visit) -> Result<Page> {
    let view = frame::load(visit).await?;
    let prefix = visit.query.get("prefix");
    let name = &view.workspace.name;
    let at = visit.query.time("at")?;
    let page = state::list_tree(&visit.app, &visit.workspace().await?, prefix, at, &visit.page(300)?).await?;
    let (drifted, is_drift_whole) =
        if at.is_some() { (HashSet::new(), true) } else { drifted_paths(visit, &view).await? };
    let tree = Tree {
        home: format!("/workspaces/{}", view.workspace.name),
        drifted,
        at: visit.query.get("at").to_owned(),
        edited_in: (at.is_none() && visit.caller.can(Permission::Override, name)).then(|| name.clone()),
        shows_scope: page.items.windows(2).any(|pair| pair[0].last_key().scope != pair[1].last_key().scope),
    };
    let blocked_readers = readers::blocked(visit).await?;
    let body = html! {
        form.filters.of-keys role="search" data-filter {
            input #search type="search" name="prefix" value=(prefix) placeholder="Go to a prefix" aria-label="Prefix"
                autocomplete="off" autocapitalize="off";
            label.when { "As applied at, in UTC " input #at type="datetime-local" step="1" name="at" value=(tree.at); }
            noscript { button { "Show" } }
        }
        section #keys data-live {
            (blocked_readers)
            @if let Some(at) = at {
                p.muted role="status" {
                    "These are the keys that were applied at " (at.strftime("%F %T")) " UTC. "
                    a href=(address("/compare", [("left", &*format!("{name}@{at}")), ("right", name)])) { "Compare with now" }
                }
            }
            @if !is_drift_whole { p.muted { "Consul does not answer, so only the first of the drifted keys are tagged." } }
            @if !page.items.is_empty() {
                @if !prefix.is_empty() { (tree.crumbs(prefix)) }
                .card.tree { (tree.level(&page.items, 0, 0)) }
            } @else if at.is_some() {
                (parts::empty("No such key was applied then", html! {}))
            } @else if view.workspace.key_count > 0 {
                (parts::empty("No managed key starts with that", html! {
                    a.button href=(tree.home) { "Show all keys" }
                    p { "If it is a key that was deleted, see " a href=(address(&format!("{}/history", tree.home), [("path", prefix)])) { "its history" } "." }
                }))
            } @else {
                #no-keys { (parts::empty("No keys yet", frame::first_step(visit, &view))) }
            }
            (visit.pager(&page))
        }
    };
    Ok(frame::frame(visit, &view, "Keys", body))
}

/// The record of drift names only its first keys, so for more Consul is asked. Also says whether these are all.
async fn drifted_paths(visit: &Visit, view: &WorkspaceView) -> Result<(HashSet<String>, bool)> {
    let Some(drift) = &view.workspace.drift else { return Ok((HashSet::new(), true)) };
    if drift.count > drift.paths.len() {
        let workspace = visit.workspace().await?;
        if let Ok(Ok(paths)) = tokio::time::timeout(PATIENCE, drift::drifted_paths(&visit.app, &workspace)).await {
            return Ok((paths, true));
        }
    }
    Ok((drift.paths.iter().cloned().collect(), drift.count <= drift.paths.len()))
}

pub async fn history(visit: &Visit) -> Result<Page> {
    let view = frame::load(visit).await?;
    let path = visit.query.get("path");
    let style = Style::new(visit, Kind::History);
    let page = history::of_key(&visit.app, &visit.workspace().await?, path, true, &style.page(visit)?).await?;
    let pager = visit.pager(&page);
    let (plans, changes): (Vec<_>, Vec<_>) =
        page.items.into_iter().map(|entry| ((entry.plan, entry.time), entry.change)).unzip();
    let changes = changes::each(changes, Style { shows_scope: true, ..style }).await?;
    let readers = readers::of_key(visit, path).await?;
    let body = html! {
        (readers)
        h2 { "History of " code { (printable(path)) } }
        section #history .stack data-live {
            @for ((plan, time), change) in plans.iter().zip(changes) {
                .card.folder { (plan.as_ref().map_or_else(|| seen_by_watcher(*time), |plan| applied_by(plan, *time))) (change) }
            }
            @if plans.is_empty() {
                (parts::empty("No history", html! { p { "No apply in this workspace has changed that key." } }))
            }
            (pager)
        }
    };
    Ok(frame::frame(visit, &view, "Keys", body))
}

fn seen_by_watcher(time: Timestamp) -> Markup {
    html! { .caption { span.title { (Icon::Drift) " Changed outside kvplan" } p.meta { span { "Seen " (ago(time)) } } } }
}

fn applied_by(plan: &Plan, time: Timestamp) -> Markup {
    let approvers: Vec<&str> = plan.approvals.iter().map(|approval| approval.subject.as_str()).collect();
    html! {
        .caption {
            a.title href={ "/plans/" (plan.id) } { (parts::plan_title(plan)) }
            p.meta {
                span { "Applied by " b { (plan.applied_by.as_deref().unwrap_or_default()) } " " (ago(time)) }
                @if !approvers.is_empty() { span { "Approved by " b { (approvers.join(", ")) } } }
                @if let Some(commit) = &plan.inputs.commit { (parts::commit(commit)) }
            }
        }
    }
}

impl Tree {
    fn crumbs(&self, prefix: &str) -> Markup {
        html! {
            nav.crumbs aria-label="Folder" {
                a href=(self.home) { "All keys" }
                @for (slash, _) in prefix.match_indices('/') {
                    @let name = prefix[..slash].rsplit('/').next().unwrap_or_default();
                    a href=(address(&self.home, [("prefix", &prefix[..=slash]), ("at", &self.at)])) { code { (printable(name)) } }
                }
            }
        }
    }

    /// The entries are in path order, and share their first `start` bytes.
    fn level(&self, entries: &[TreeEntry], start: usize, depth: usize) -> Markup {
        let folder_of = |entry: &TreeEntry| {
            let rest = &entry.path()[start..];
            let inner =
                if matches!(entry, TreeEntry::Folder { .. }) { rest.strip_suffix('/').unwrap_or(rest) } else { rest };
            if depth < MOST_LEVELS { inner.find('/').map(|slash| rest[..=slash].to_owned()) } else { None }
        };
        html! {
            @for group in entries.chunk_by(|a, b| folder_of(a).is_some() && folder_of(a) == folder_of(b)) {
                @match (folder_of(&group[0]), &group[0]) {
                    (Some(folder), first) => details id={ "folder-" (hex::encode(&first.path()[..start + folder.len()])) } open {
                        summary { (Icon::Folder) code { (printable(&folder)) } }
                        .branch { (self.level(group, start + folder.len(), depth + 1)) }
                    },
                    (None, TreeEntry::Folder { path, key_count, .. }) => a.leaf href=(address(&self.home, [("prefix", &**path), ("at", &self.at)])) {
                        span { (Icon::Folder) " " code.name { (printable(&path[start..])) } }
                        span.muted { (count(*key_count, "key")) }
                    },
                    (None, TreeEntry::Key { shown, is_overridden }) => .key {
                        (self.leaf(shown, *is_overridden, start))
                        @if let Some(workspace) = &self.edited_in {
                            a.edit href=(changes::key_address(workspace, &shown.key, ""))
                                aria-label={ "Edit " (printable(&shown.key.path)) } { "Edit" }
                        }
                    },
                }
            }
        }
    }

    fn leaf(&self, ShownKey { key, held }: &ShownKey, is_overridden: bool, start: usize) -> Markup {
        let name = Some(&key.path[start..]).filter(|name| !name.is_empty()).unwrap_or("(the folder's own key)");
        html! {
            a.leaf href=(address(&format!("{}/history", self.home), [("path", &*key.path)])) title="Show its history" {
                span {
                    code.name { (printable(name)) }
                    @if self.shows_scope { " " (parts::tag(Tone::Neutral, &printable(&key.scope.to_string()))) }
                    @if is_overridden { " " (parts::tag(Tone::Neutral, "overridden")) }
                    @if self.drifted.contains(&*key.path) { " " span.tag.warning { (Icon::Drift) "drift" } }
                }
                span.value { (parts::preview((!held.sensitive).then_some(&held.content))) }
            }
        }
    }
}
