//! Lists of changes to keys, as a plan, drift and a key's history show them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use maud::{Markup, html};

use super::Result;
use super::parts::{Icon, Tone, action_sign, count, difference, preview, tag};
use super::visit::{Visit, address};
use crate::app::consul::secrecy::ShownChange;
use crate::app::paging::PageRequest;
use crate::model::{Action, Change, Key};
use crate::planner::difference::Extent;
use crate::planner::parcel::other_workspace;
use crate::planner::text::printable;

/// What all the diffs of one page may take.
const PATIENCE: Duration = Duration::from_millis(500);

pub struct Style {
    pub kind: Kind,
    pub extent: Extent,
    /// The address that shows a change's values whole, but for `&prefix=` and its path.
    pub whole: String,
    /// The workspace whose history each change links to.
    pub history_in: Option<String>,
    /// The workspace in which each change can be kept or repaired.
    pub decided_in: Option<String>,
    pub shows_scope: bool,
    pub shows_resource: bool,
    pub shows_folder: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Plan,
    /// A plan of which only some writes are made.
    PartlyApplied,
    Applied,
    /// Drift.
    Past,
    History,
}

impl Style {
    pub fn new(visit: &Visit, kind: Kind) -> Self {
        let extent = if visit.query.has("whole") { Extent::Whole } else { Extent::Brief };
        let whole = visit.address_with(&[("whole", "true"), ("prefix", "")]);
        Self {
            kind,
            extent,
            whole,
            history_in: None,
            decided_in: None,
            shows_scope: false,
            shows_resource: false,
            shows_folder: false,
        }
    }

    /// Whole values can be large, so a page holds few of them.
    pub fn page(&self, visit: &Visit) -> Result<PageRequest> {
        visit.page(if self.extent == Extent::Whole { 5 } else { 100 })
    }
}

pub async fn by_folder(changes: Vec<ShownChange>, mut style: Style) -> Result<Markup> {
    style.shows_scope |= changes.windows(2).any(|pair| pair[0].change.key.scope != pair[1].change.key.scope);
    let mut resources = changes.iter().filter_map(|shown| shown.change.resource.as_ref());
    style.shows_resource = resources.next().is_some_and(|first| resources.any(|other| other != first));
    compute(move |deadline| {
        let mut folders: BTreeMap<&str, Vec<&ShownChange>> = BTreeMap::new();
        for shown in &changes {
            folders.entry(split(&shown.change.key.path).0).or_default().push(shown);
        }
        html! {
            @for (folder, changes) in folders {
                details.card.folder id={ "folder-" (hex::encode(folder)) } open {
                    summary {
                        (Icon::Folder)
                        @if folder.is_empty() { "Top level" } @else { code { (printable(folder)) } }
                        span.muted { (count(changes.len(), "key")) }
                    }
                    @for shown in changes { (change(shown, &style, deadline)) }
                }
            }
        }
    })
    .await
}

/// Each change by itself, in the order given.
pub async fn each(changes: Vec<ShownChange>, style: Style) -> Result<Vec<Markup>> {
    compute(move |deadline| changes.iter().map(|shown| change(shown, &style, deadline)).collect()).await
}

/// Runs a diff or a layout off the async threads.
pub async fn compute<T: Send + 'static>(work: impl FnOnce(Instant) -> T + Send + 'static) -> Result<T> {
    Ok(crate::app::compute::compute(move || work(Instant::now() + PATIENCE)).await?)
}

/// The form that does `order` to one key.
pub fn key_address(workspace: &str, key: &Key, order: &str) -> String {
    let fields = [("path", &*key.path), ("datacenter", key.scope.datacenter()), ("order", order)];
    address(&format!("/workspaces/{workspace}/key"), fields)
}

pub fn hidden() -> Markup {
    html! { p.remark { (Icon::Lock) "The value is sensitive, and is never shown." } }
}

fn change(shown: &ShownChange, style: &Style, deadline: Instant) -> Markup {
    let Change { key, action, resource, before, after, drift, sensitive, .. } = &shown.change;
    let is_shown = action.writes() && !sensitive;
    let difference = is_shown.then(|| difference(before.as_ref(), after.as_ref(), style.extent, deadline));
    let changes_a_field = difference.as_ref().is_some_and(|difference| difference.changes_a_field);
    html! {
        article.change.(action) {
            header {
                span.verb { span aria-hidden="true" { (action_sign(*action)) } " " (verb(*action, style.kind)) }
                code.name title=(printable(&key.path)) { (printable(if style.shows_folder { &key.path } else { split(&key.path).1 })) }
                @if style.shows_scope && !key.scope.datacenter().is_empty() { (tag(Tone::Neutral, &printable(&key.scope.to_string()))) }
                @if *drift && style.kind == Kind::History && shown.applied {
                    span.tag.warning title="What this apply found was written in Consul, outside kvplan" {
                        (Icon::Drift) @if before.is_some() { "the old value was a hand edit" } @else { "it had been deleted by hand" }
                    }
                } @else if *drift && !matches!(style.kind, Kind::Past | Kind::History) {
                    span.tag.warning title="Someone changed this key in Consul, outside kvplan" { (Icon::Drift) "drift" }
                }
                @if let Some(layer) = &shown.change.layer { (tag(Tone::Neutral, &printable(&format!("from {layer}")))) }
                @if let Some((other, goes_there)) = other_workspace(&shown.change) {
                    (tag(Tone::Neutral, &format!("handed over {} {other}", if goes_there { "to" } else { "from" })))
                }
                @if shown.whitespace_only && !changes_a_field { (tag(Tone::Neutral, "whitespace only")) }
                @if style.kind == Kind::PartlyApplied && action.writes() {
                    @if shown.applied { (tag(Tone::Good, "written")) } @else { (tag(Tone::Neutral, "not written")) }
                }
                @if style.shows_resource && let Some(resource) = resource.as_ref() {
                    code.resource { (printable(resource.as_str())) }
                }
                @if let Some(workspace) = &style.decided_in {
                    a.history href=(key_address(workspace, key, "keep")) { "Keep" }
                    a.history href=(key_address(workspace, key, "repair")) { "Repair" }
                }
                @if let Some(workspace) = &style.history_in {
                    a.history href=(address(&format!("/workspaces/{workspace}/history"), [("path", &*key.path)])) { "History" }
                }
            }
            @if !action.writes() {
                p.remark {
                    (without_a_write(&shown.change))
                    @if shown.change.keeps_drift() { " " (preview(if *sensitive { None } else { after.as_ref() })) }
                }
            } @else if let Some(difference) = difference {
                (difference.markup)
                @if difference.is_cut_short {
                    @let path = serde_urlencoded::to_string([("prefix", &*key.path)]).unwrap_or_default();
                    p.remark { "This is cut short. " a href={ (style.whole) "&" (path) } { "Show the whole change" } }
                }
            } @else {
                (hidden())
            }
        }
    }
}

pub fn verb(action: Action, kind: Kind) -> &'static str {
    let (to_come, past) = match action {
        Action::Create => ("Create", "Created"),
        Action::Update => ("Update", "Updated"),
        Action::Delete => ("Delete", "Deleted"),
        Action::Adopt => ("Adopt", "Adopted"),
        Action::Move => ("Move", "Moved"),
        Action::Forget => ("Forget", "Forgotten"),
        Action::NotCompared => ("Not compared", "Not compared"),
    };
    if matches!(kind, Kind::Applied | Kind::Past | Kind::History) { past } else { to_come }
}

fn without_a_write(change: &Change) -> String {
    match (change.action, &change.moved_from) {
        (Action::Forget, _) => "No write: the workspace stops managing the key.".to_owned(),
        (Action::NotCompared, _) => "It depends on a secret, and a preview is given none. It may change.".to_owned(),
        _ if other_workspace(change).is_some() => "No write: the key only changes its workspace.".to_owned(),
        (_, Some(owner)) => format!("No write: the key moves from {}.", printable(owner.as_str())),
        _ if change.after.is_none() => "No write: the key is absent already.".to_owned(),
        _ => "No write: Consul has this value already.".to_owned(),
    }
}

/// The folder, with its slash, and the name. A key that ends in a slash is a name in its parent.
fn split(path: &str) -> (&str, &str) {
    path.split_at(path.strip_suffix('/').unwrap_or(path).rfind('/').map_or(0, |slash| slash + 1))
}
