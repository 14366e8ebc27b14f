//! A policy as an admin writes it. It is stored and served as written, so these types are also the API's.

pub mod freeze;
pub mod judgment;

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use self::freeze::{InForce, MOST_IN_A_ROW, Schedule, Window};
use crate::model::{Globs, PolicySeverity, PolicyStatus, Syntax, split_each, split_names};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = NewPolicy, examples(json!({
    "workspaces": ["prod-*"],
    "values": [{"paths": "**/port", "parse": "json", "schema": {"type": "integer", "maximum": 65535}}],
    "rules": [{"condition": "plan.summary.delete < 20", "message": "Delete in smaller steps"}],
    "approvals": [{"paths": "**/db/**", "group": "dba", "count": 1}],
    "freezes": [{"from": "Fri 16:00", "to": "Mon 08:00", "zone": "Europe/Berlin", "reason": "Weekend"}]
})))]
pub struct Policy {
    /// Globs of the names of the workspaces that it covers, now or later.
    pub workspaces: Vec<String>,
    #[serde(default)]
    pub values: Vec<ValueCheck>,
    #[serde(default)]
    pub rules: Vec<Rule>,
    #[serde(default)]
    pub approvals: Vec<GroupApproval>,
    #[serde(default)]
    pub freezes: Vec<Window>,
    /// It is a freeze on the spot, as `kvplan freeze` saves one. Such a policy has nothing but `freezes`, cannot be
    /// shortened, is never pruned by a setup, and is deleted when it has run out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spot_freeze: bool,
    /// The team whose admins may change it. It is filled in for them. An admin on `*` who leaves it out takes it over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
}

/// What each value that a plan writes to a matching path must be.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ValueCheck {
    /// A glob of whole paths.
    pub paths: String,
    #[serde(default)]
    pub parse: Syntax,
    /// A JSON Schema. Without one, the value only has to parse.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<serde_json::Value>,
    #[serde(default)]
    pub severity: PolicySeverity,
}

/// What must be true of a plan as a whole.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// An expression in Terraform's language, over `plan` and `workspace`.
    pub condition: String,
    /// What to say if it is false.
    #[serde(default)]
    pub message: String,
    #[serde(default)]
    pub severity: PolicySeverity,
}

/// Whose approval it takes to write or delete a matching path.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GroupApproval {
    /// A glob of whole paths.
    pub paths: String,
    /// As the provider or a token names it.
    pub group: String,
    #[serde(default = "one")]
    pub count: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SavedPolicy {
    pub name: String,
    /// Names its `values`, `rules` and `approvals`, and is `None` if it has none of them.
    pub revision: Option<Uuid>,
    pub policy: Policy,
    /// As it was typed into the dashboard, with its comments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

/// What a workspace keeps of a policy that covers it, so that its own lock is all that the gates need.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Cover {
    pub policy: String,
    pub revision: Option<Uuid>,
    pub freezes: Vec<Window>,
    #[serde(default)]
    pub is_spot_freeze: bool,
}

impl Policy {
    /// A freeze of these workspaces on the spot, and its name. A second freeze has the same name, and replaces the first.
    pub fn of_freeze(workspaces: &str, freeze: Window) -> (String, Self) {
        let workspaces = Self::frozen_by(workspaces);
        (freeze_name(&workspaces), Self { workspaces, freezes: vec![freeze], spot_freeze: true, ..Self::default() })
    }

    /// The `workspaces` of a spot freeze of this list, in whichever order it is given.
    pub fn frozen_by(list: &str) -> Vec<String> {
        Vec::from_iter(BTreeSet::from_iter(split_names(list)))
    }

    /// An entry such as `web-prod, pay-prod` would match no workspace.
    pub fn with_lists_split(self) -> Self {
        Self { workspaces: split_each(self.workspaces), ..self }
    }

    /// A short freeze for maintenance must not cut an incident's long one short unnoticed.
    pub fn check_replaces(&self, old: &Self, now: Timestamp) -> Result<(), String> {
        let end = self.freezes.iter().filter_map(|new| new.end_at(now)).max();
        match old.freezes.iter().find(|old| old.end_at(now) > end) {
            Some(longer) => {
                Err(format!("it is frozen for longer already, {longer}: {:?}; end that freeze first", longer.reason))
            }
            None => Ok(()),
        }
    }

    pub fn names(&self) -> Globs {
        Globs::new(&self.workspaces).unwrap_or_default()
    }

    pub fn judges(&self) -> bool {
        !(self.values.is_empty() && self.rules.is_empty() && self.approvals.is_empty())
    }
}

impl SavedPolicy {
    /// It keeps the old revision if no plan would be judged differently.
    pub fn new(name: &str, policy: Policy, old: Option<&Self>, fresh: Uuid) -> Self {
        let is_alike = |old: &&Self| {
            (&old.policy.values, &old.policy.rules, &old.policy.approvals)
                == (&policy.values, &policy.rules, &policy.approvals)
        };
        let revision = old.filter(is_alike).map_or(policy.judges().then_some(fresh), |old| old.revision);
        Self { name: name.to_owned(), revision, policy, text: None }
    }

    /// Whether it is a spot freeze that has run out, and so can go.
    pub fn is_ended_freeze(&self, now: Timestamp) -> bool {
        self.cover().is_ended_freeze(now)
    }

    pub fn cover(&self) -> Cover {
        Cover {
            policy: self.name.clone(),
            revision: self.revision,
            freezes: self.policy.freezes.clone(),
            is_spot_freeze: self.policy.spot_freeze,
        }
    }
}

impl Cover {
    pub fn is_ended_freeze(&self, now: Timestamp) -> bool {
        let has_ended = !self.freezes.is_empty() && self.freezes.iter().all(|freeze| freeze.is_over(now));
        self.is_spot_freeze && has_ended
    }
}

/// The hash keeps `prod` and `prod-*` apart.
pub(super) fn freeze_name(workspaces: &[String]) -> String {
    let workspaces = workspaces.join(" ");
    let words = workspaces.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let words: String = words.flat_map(|word| [word, "-"]).collect();
    format!("freeze-{words:.60}{:.8}", blake3::hash(workspaces.as_bytes()).to_hex().as_str())
}

fn one() -> u32 {
    1
}

/// What one revision of one policy has made of a plan.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Judgment {
    pub policy: String,
    pub revision: Uuid,
    pub errors: usize,
    pub warnings: usize,
    pub demands: Vec<Demand>,
}

/// The approvals that a plan needs from a group.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub group: String,
    pub count: usize,
    /// The first of the paths that call for it.
    pub path: String,
}

impl Judgment {
    pub fn status(&self) -> PolicyStatus {
        match (self.errors, self.warnings) {
            (0, 0) => PolicyStatus::Passed,
            (0, _) => PolicyStatus::Warned,
            _ => PolicyStatus::Failed,
        }
    }
}

/// Of several that hold, it names the one that lasts longest.
pub fn in_force(covers: &[Cover], now: Timestamp) -> Option<InForce> {
    let all = covers.iter().flat_map(|cover| cover.freezes.iter().map(move |window| (cover, window)));
    let all: Vec<_> = all.map(|(cover, window)| (cover, window, window.schedule())).collect();
    let longest = |time: Timestamp| {
        // A zone that this server does not know must not open the gate.
        let end = |schedule: &Result<Schedule, _>| schedule.as_ref().map_or(Some(Timestamp::MAX), |it| it.end_at(time));
        let holding = all.iter().filter_map(|(cover, window, schedule)| Some((cover, window, end(schedule)?)));
        holding.max_by_key(|(.., end)| *end)
    };
    let (cover, window, end) = longest(now)?;
    let ends = std::iter::successors(Some(end), |end| longest(*end).map(|(.., later)| later));
    let until = ends.take(MOST_IN_A_ROW).enumerate().last().filter(|(count, _)| count + 1 < MOST_IN_A_ROW);
    let policy = cover.policy.clone();
    let reason = window.reason.clone();
    let zone = window.zone.clone();
    Some(InForce { policy, reason, until: until.map(|(_, end)| end), zone })
}
