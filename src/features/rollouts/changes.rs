//! A rollout's changes for one review: the same change in many workspaces is shown once.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::RolloutView;
use crate::app::App;
use crate::app::consul::secrecy::{Secrecy, ShownChange};
use crate::app::error::Result;
use crate::domain::Plan;
use crate::model::{Action, Content, Key, Scope, Severity, Status};
use crate::planner::text::{self, Tense, printable};

pub struct SharedChange {
    /// Its path is relative to each workspace's common folder. It has a scope only where a plan has several.
    pub shown: ShownChange,
    pub workspaces: Vec<String>,
    /// Most of the workspaces agree on some change, and few have this one.
    pub is_odd: bool,
    /// The workspaces that change, but not in this way. It is filled in only if most do.
    pub but_for: Vec<String>,
}

type Likeness = (Key, Action, [Option<(std::sync::Arc<[u8]>, u64)>; 2], bool, bool);

/// The odd ones come first. Sensitive values are not compared, so that nobody can test a guess.
pub(super) async fn shared(app: &App, view: &RolloutView) -> Result<Vec<SharedChange>> {
    let (mut groups, mut changing) = (BTreeMap::<Likeness, SharedChange>::new(), BTreeSet::new());
    for plan in view.plans() {
        for shown in relative_changes(app, plan).await? {
            let change = &shown.change;
            let side = |content: &Option<Content>| content.clone().map(|content| (content.bytes, content.flags));
            let likeness = (
                change.key.clone(),
                change.action,
                [&change.before, &change.after].map(side),
                change.sensitive,
                change.drift,
            );
            let new = SharedChange { shown, workspaces: Vec::new(), is_odd: false, but_for: Vec::new() };
            groups.entry(likeness).or_insert(new).workspaces.push(plan.workspace.clone());
            changing.insert(&plan.workspace);
        }
    }
    let is_of_most = |group: &SharedChange| group.workspaces.len() * 2 > changing.len();
    let has_norm = groups.values().any(is_of_most);
    let mut groups: Vec<SharedChange> = groups.into_values().collect();
    for group in &mut groups {
        group.is_odd = has_norm && group.workspaces.len() * 2 < changing.len();
        if is_of_most(group) {
            group.but_for =
                changing.iter().filter(|name| !group.workspaces.contains(name)).map(|name| (*name).clone()).collect();
        }
    }
    groups.sort_by_key(|group| !group.is_odd);
    Ok(groups)
}

pub(super) async fn render(app: &App, view: &RolloutView) -> Result<String> {
    let mut out = format!(
        "Rollout {}: {}\nAsked for by {}\n",
        view.rollout.id,
        view.status,
        printable(&view.rollout.requested_by)
    );
    if !view.rollout.comment.is_empty() {
        let _ = writeln!(out, "Comment: {}", printable(&view.rollout.comment));
    }
    for group in shared(app, view).await? {
        let scope = &group.shown.change.key.scope;
        let place = if scope.datacenter().is_empty() { String::new() } else { format!("; datacenter {scope}") };
        let _ =
            write!(out, "\n{} {}{}\n", if group.is_odd { "!" } else { "@" }, group.where_in_words(), printable(&place));
        text::change(&mut out, &group.shown.change, Tense::Planned, None);
    }
    for (number, stage) in (1..).zip(&view.stages) {
        let _ = writeln!(out, "\nStage {number}");
        for plan in stage {
            let _ = writeln!(
                out,
                "  {}: {}, {}  (plan {})",
                plan.workspace,
                plan.status,
                plan.summary().in_words(),
                plan.id
            );
            let promise =
                plan.verify.as_ref().filter(|_| plan.status != Status::Applied).map(|verify| verify.in_words());
            let outcome = plan.verification.as_ref().map(|verification| verification.in_words());
            let findings = plan.diagnostics.iter().map(|found| {
                let severity = if found.severity == Severity::Error { "error" } else { "warning" };
                format!("{severity}[{}]: {}", found.code, found.summary)
            });
            let findings = findings.chain(view.blockers_of(plan).iter().map(|blocker| format!("blocked: {blocker}")));
            out.extend(findings.chain(promise).chain(outcome).map(|line| format!("    {}\n", printable(&line))));
        }
    }
    let earlier = view.earlier_halts().iter();
    out.extend(earlier.map(|halt| format!("\nEarlier it halted at {}\n", printable(&halt.to_string()))));
    out.extend(view.waiting_for().map(|wait| format!("\nWaiting at {}\n", printable(&wait))));
    out.extend(view.reason.as_ref().map(|reason| format!("\nHalted at {}\n", printable(reason))));
    Ok(out)
}

async fn relative_changes(app: &App, plan: &Plan) -> Result<Vec<ShownChange>> {
    let mut db = app.store.read();
    let (Some(outcome), Some(workspace)) = (&plan.outcome, db.workspace(plan.workspace_id).await?) else {
        return Ok(Vec::new());
    };
    let script = db.script(plan).await?;
    let state = db.blob_or_empty(workspace.id, outcome.state).await?;
    let secrecy = Secrecy::of(&app.store, &workspace).await?;
    let folder = state.common_folder(&script.changes);
    let nowhere = Scope::of_datacenter("");
    let relative = |mut shown: ShownChange| {
        let Key { scope, path } = &shown.change.key;
        let scope = if outcome.datacenters.len() > 1 { scope } else { &nowhere };
        shown.change.key = scope.key(Some(&path[folder.len()..]).filter(|rest| !rest.is_empty()).unwrap_or("./"));
        shown.change.resource = None;
        shown.change.moved_from = None;
        shown.change.layer = None;
        shown
    };
    Ok(script.changes.iter().map(|change| secrecy.show(change, false)).map(relative).collect())
}

impl SharedChange {
    pub fn where_in_words(&self) -> String {
        match (self.workspaces.len(), &self.but_for[..]) {
            _ if self.is_odd => format!("Only in {}", self.workspaces.join(", ")),
            (count @ 4.., [_, ..]) => format!("In {count} workspaces: all but {}", self.but_for.join(", ")),
            (count @ 4.., []) => format!("In {count} workspaces: {}", self.workspaces.join(", ")),
            _ => format!("In {}", self.workspaces.join(", ")),
        }
    }
}
