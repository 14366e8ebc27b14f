//! A rollout's changes for one review: the same change in many workspaces is shown once.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use super::RolloutView;
use super::oddities::{self, Oddness, Variant};
use crate::app::App;
use crate::app::compute::compute;
use crate::app::consul::secrecy::{Secrecy, ShownChange};
use crate::app::error::Result;
use crate::domain::{Outcome, WorkspaceId};
use crate::model::{Action, Change, Content, Key, RolloutMode, Scope, first_names};

/// Fewer than these are best named.
const FEWEST_COUNTED: usize = 4;
const MOST_NAMED: usize = 30;
const SCRIPTS_AT_ONCE: usize = 64;

static NOWHERE: LazyLock<Scope> = LazyLock::new(|| Scope::of_datacenter(""));

pub struct SharedChange {
    /// Its path is relative to each workspace's common folder. It has a scope only where a plan has several.
    pub shown: ShownChange,
    pub workspaces: Vec<String>,
    /// Such as "In 11 workspaces: all but prod-sa-api".
    pub where_in_words: String,
    /// The workspaces that stand out by having this change, or by lacking it.
    pub odd: Vec<(String, Oddness)>,
}

/// The workspaces whose plans have been made, in the order of their stages.
#[derive(Default)]
struct Members {
    names: Vec<String>,
    stages: Vec<Range<usize>>,
}

type Side = Option<(Arc<[u8]>, u64)>;
/// What a change leaves behind, and then what it finds.
type Likeness = ((Action, Side, bool), (Side, bool));

/// The odd ones come first. Sensitive values are not compared, so that nobody can test a guess.
pub(super) async fn shared(app: &App, view: &RolloutView) -> Result<Vec<SharedChange>> {
    let mut members = Members::default();
    let mut by_key: BTreeMap<Key, BTreeMap<Likeness, (ShownChange, Vec<usize>)>> = BTreeMap::new();
    let secrecies = secrecies(app, view).await?;
    for stage in &view.stages {
        let start = members.names.len();
        let made = Vec::from_iter(stage.iter().filter_map(|plan| Some((plan, plan.outcome.as_ref()?))));
        for some in made.chunks(SCRIPTS_AT_ONCE) {
            let wanted = Vec::from_iter(some.iter().map(|(plan, outcome)| (plan.workspace_id, outcome.script)));
            for ((plan, outcome), script) in some.iter().zip(app.store.read().blobs(&wanted).await?) {
                let Some(secrecy) = secrecies.get(&plan.workspace_id) else { continue };
                for shown in script.changes.iter().map(|change| relative(secrecy.show(change, false), outcome)) {
                    let alike = by_key.entry(shown.change.key.clone()).or_default().entry(likeness(&shown.change));
                    alike.or_insert((shown, Vec::new())).1.push(members.names.len());
                }
                members.names.push(plan.workspace.clone());
            }
        }
        members.stages.push(start..members.names.len());
    }
    // A repair gives each workspace its own keys back, so nobody expects them to be alike.
    let is_repair = view.rollout.mode == RolloutMode::Repair;
    compute(move || {
        let keys = Vec::from_iter(by_key.values().map(variants));
        let odd = if is_repair { vec![Vec::new(); keys.len()] } else { oddities::find(&members.stages, &keys) };
        let groups = by_key.into_values().zip(odd).flat_map(|(alike, odd)| members.describe(alike.into_values(), odd));
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|group| (!group.is_odd(), group.odd.is_empty()));
        groups
    })
    .await
}

fn likeness(change: &Change) -> Likeness {
    let side = |content: &Option<Content>| content.clone().map(|content| (content.bytes, content.flags));
    // Creating a key and updating it can leave the same behind.
    let action = if change.action == Action::Create { Action::Update } else { change.action };
    ((action, side(&change.after), change.sensitive), (side(&change.before), change.drift))
}

fn variants(alike: &BTreeMap<Likeness, (ShownChange, Vec<usize>)>) -> Vec<Variant> {
    let mut outcomes = BTreeMap::new();
    let mut variants = Vec::new();
    for (change, ((left_behind, _), (_, workspaces))) in alike.iter().enumerate() {
        let outcome = *outcomes.entry(left_behind).or_insert(change);
        variants.extend(workspaces.iter().map(|&workspace| Variant { workspace, outcome, change }));
    }
    variants
}

/// A workspace that has just been deleted has none.
async fn secrecies(app: &App, view: &RolloutView) -> Result<HashMap<WorkspaceId, Secrecy>> {
    let unread =
        Vec::from_iter(view.plans().filter(|plan| view.workspace_of(plan).is_none()).map(|plan| plan.workspace_id));
    let others = app.store.read().workspaces_among(&unread).await?;
    let all = view.plans().filter_map(|plan| view.workspace_of(plan)).chain(&others);
    Secrecy::of_each(&app.store, &Vec::from_iter(all)).await
}

fn relative(mut shown: ShownChange, outcome: &Outcome) -> ShownChange {
    let Key { scope, path } = &shown.change.key;
    let scope = if outcome.datacenters.len() > 1 { scope } else { &*NOWHERE };
    let rest = path.strip_prefix(&outcome.folder).unwrap_or(path);
    shown.change.key = scope.key(if rest.is_empty() { "./" } else { rest });
    shown.change.resource = None;
    shown.change.moved_from = None;
    shown.change.layer = None;
    shown
}

/// The first few of many names.
pub(super) fn some_names<'a>(names: impl Iterator<Item = &'a str>) -> String {
    first_names(names, MOST_NAMED)
}

impl Members {
    /// The changes to one key, the most usual first. A workspace that lacks them all is told of with that one.
    fn describe(
        &self,
        alike: impl Iterator<Item = (ShownChange, Vec<usize>)>,
        mut odd: Vec<(usize, Oddness)>,
    ) -> Vec<SharedChange> {
        let mut alike = Vec::from_iter(alike);
        alike.sort_by_key(|(_, having)| std::cmp::Reverse(having.len()));
        let describe = |(shown, having): (ShownChange, Vec<usize>)| {
            let is_told_here =
                |(at, oddness): &mut (usize, Oddness)| *oddness == Oddness::Lacks || having.binary_search(at).is_ok();
            let odd = Vec::from_iter(odd.extract_if(.., is_told_here));
            let odd_ones = BTreeSet::from_iter(odd.iter().map(|(at, _)| at));
            let is_only_in_odd_ones = having.iter().all(|at| odd_ones.contains(at));
            let where_in_words =
                if is_only_in_odd_ones { format!("Only in {}", self.list(&having)) } else { self.in_words(&having) };
            SharedChange {
                shown,
                workspaces: having.iter().map(|at| self.names[*at].clone()).collect(),
                where_in_words,
                odd: odd.into_iter().map(|(at, oddness)| (self.names[at].clone(), oddness)).collect(),
            }
        };
        alike.into_iter().map(describe).collect()
    }

    /// It names those that have a change, or those of their stages that lack it, whichever are fewer.
    fn in_words(&self, having: &[usize]) -> String {
        let count = having.len();
        if count < FEWEST_COUNTED {
            return format!("In {}", self.list(having));
        }
        let has = BTreeSet::from_iter(having.iter().copied());
        let stages = (1..).zip(&self.stages).filter(|(_, stage)| has.range(Range::clone(stage)).next().is_some());
        let (numbers, stages): (Vec<usize>, Vec<&Range<usize>>) = stages.unzip();
        let lacking =
            Vec::from_iter(stages.iter().flat_map(|stage| Range::clone(stage)).filter(|at| !has.contains(at)));
        let of_stages = match &Vec::from_iter(numbers.iter().map(usize::to_string))[..] {
            _ if count + lacking.len() == self.names.len() => String::new(),
            [earlier @ .., last] if !earlier.is_empty() => format!(" of stages {} and {last}", earlier.join(", ")),
            only => format!(" of stage {}", only.concat()),
        };
        match lacking.len() {
            0 => format!("In all {count} workspaces{of_stages}"),
            few if few < count => format!("In {count} workspaces{of_stages}: all but {}", self.list(&lacking)),
            _ => format!("In {count} workspaces: {}", self.list(having)),
        }
    }

    fn list(&self, members: &[usize]) -> String {
        some_names(members.iter().map(|at| &*self.names[*at]))
    }
}

impl SharedChange {
    /// Whether a workspace that has it stands out by that.
    pub fn is_odd(&self) -> bool {
        self.odd.iter().any(|(_, oddness)| *oddness != Oddness::Lacks)
    }
}
