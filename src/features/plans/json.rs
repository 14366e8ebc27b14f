//! Plans, their changes and their blockers.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::requests::PlanRequest;
use super::views::PlanView;
use crate::app::configs::compiler::Upload;
use crate::app::consul::secrecy::ShownChange;
use crate::app::error::Error;
use crate::domain::apply::{blocker, schedule};
use crate::domain::plan::hand_over::Transfer;
use crate::domain::plan::summary::is_zero;
use crate::domain::{self, OverrideRequest};
use crate::features::configs::json::{Commit, Config};
use crate::features::policies::json::{ActiveFreeze, PolicyResult};
use crate::features::verification::json::{Proof, Verification, Verify};
use crate::http::json::{Diagnostic, KeyValue, Location, Object, Raw, Review, raw};
use crate::model::{self, Action, BlockerKind, Mode, Status};

/// One thing that keeps a plan from being applied now.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Blocker {
    pub kind: BlockerKind,
    /// The root cause, and what to do about it.
    pub message: String,
    /// If false, it clears by itself.
    pub needs_person: bool,
    /// It stops only what is applied unattended, so a person may apply the plan all the same.
    pub can_go_ahead: bool,
    /// The other workspace that is the root cause, if the caller may view it.
    pub workspace: Option<String>,
    /// The other plan that is the root cause.
    pub plan: Option<Uuid>,
}

impl From<&blocker::Blocker> for Blocker {
    fn from(blocker: &blocker::Blocker) -> Self {
        Self {
            kind: blocker.kind(),
            message: blocker.to_string(),
            needs_person: blocker.needs_person(),
            can_go_ahead: blocker.can_go_ahead(),
            workspace: blocker.workspace().map(str::to_owned),
            plan: blocker.plan().map(|id| id.0),
        }
    }
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({}), json!({"comment": "Move the database", "variables": {"port": 5433}}), json!({"mode": "destroy"}), json!({"mode": "override", "set": {"web/flags/checkout": "off"}})))]
pub struct NewPlan {
    pub mode: Option<Mode>,
    /// By name, over the workspace's own.
    #[schema(value_type = Option<BTreeMap<String, Value>>)]
    pub variables: Option<Object>,
    /// Allows taking over prefixes that hold other keys. The plan lists each key that it would delete.
    pub adopt: Option<bool>,
    /// Keeps a plan that needs no approval from applying itself under `auto_apply`.
    pub hold: Option<bool>,
    pub comment: Option<String>,
    /// A configuration of the plan's own, which makes it speculative.
    #[schema(value_type = Option<Config>)]
    pub config: Option<Raw>,
    /// Makes the plan speculative without a `config`.
    pub speculative: Option<bool>,
    /// An earlier version to plan from.
    pub config_version: Option<u64>,
    /// The plan to undo. Without `pin`, it must be the workspace's last applied or failed one.
    /// A unique start of the id will do.
    pub revert: Option<String>,
    /// Has a revert hold the old values as overrides, so that it lasts until the configuration is mended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pin: Option<bool>,
    /// For an override: the value to hold each path at. It is text, a number or a boolean.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<BTreeMap<String, Value>>)]
    pub set: Option<Object>,
    /// For an override: paths to hold absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remove: Option<Vec<String>>,
    /// For an override: paths to hold as they are in Consul now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep: Option<Vec<String>>,
    /// For an override: paths to give back to the applied configuration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<Vec<String>>,
    /// For an override: paths whose drift to undo. It holds none of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<Vec<String>>,
    /// For an override: hides its values, as it does anyway for a key that is sensitive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sensitive: Option<bool>,
    /// For an override of a path that the workspace has in several datacenters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub datacenter: Option<String>,
    /// For an override: when it ends by itself. Approving the plan approves that release too.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
    /// For a repair: also deletes the keys under an owned prefix that were never applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delete_strays: Option<bool>,
    /// Has an override, a repair or a pinned revert count as approved. It needs `responder`, and a `comment`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub break_glass: Option<bool>,
    /// Makes `breaks_reader` a warning. Such a plan never applies itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub break_readers: Option<bool>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"comment": "Checked against the runbook"})))]
pub struct NewReview {
    pub comment: Option<String>,
}

/// What approving and applying take.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({}), json!({"comment": "Checked against the runbook"})))]
pub struct NewConsent {
    /// It is kept with an approval.
    pub comment: Option<String>,
    /// The plan's `revision` when you read it. If it has another now, the answer is 409 `revision_mismatch`.
    pub revision: Option<String>,
}

/// What applying a plan and starting a rollout take.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({}), json!({"at": "2026-03-04T03:00:00Z"})))]
pub struct NewStart {
    pub comment: Option<String>,
    /// The `revision` when you read it. If it has another now, the answer is 409 `revision_mismatch`.
    pub revision: Option<String>,
    /// When to start, if not now. Every gate is checked at that time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub at: Option<Timestamp>,
}

/// A start at a chosen time.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Schedule {
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub by: String,
}

impl From<&schedule::Schedule> for Schedule {
    fn from(schedule: &schedule::Schedule) -> Self {
        Self { at: schedule.at, by: schedule.by.clone() }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Plan {
    pub id: Uuid,
    /// Names its changes, and is null until it is made. It changes only if a restored database makes the plan again.
    pub revision: Option<String>,
    pub workspace: String,
    pub status: Status,
    pub mode: Mode,
    /// It cannot be applied.
    pub speculative: bool,
    pub adopt: bool,
    /// It is a revert that holds what it puts back, as overrides.
    pub pin: bool,
    /// A responder has asked for it to count as approved.
    pub break_glass: bool,
    /// Its request allows it to break the readers that it shows as broken.
    pub break_readers: bool,
    /// All its writes fit one Consul transaction.
    pub atomic: bool,
    pub summary: Summary,
    pub outputs: BTreeMap<String, OutputChange>,
    pub progress: Progress,
    /// All that keeps it from being applied now. Empty unless it is `planned` or `approved`.
    pub blockers: Vec<Blocker>,
    /// One from before a `failed_upstream` warning is left out, since it no longer counts.
    pub approvals: Vec<Review>,
    pub required_approvals: u32,
    pub rejection: Option<Review>,
    /// What each policy with `values`, `rules` or `approvals` has made of it.
    pub policies: Vec<PolicyResult>,
    /// The policy's freeze that keeps it from being applied now.
    pub freeze: Option<ActiveFreeze>,
    /// How its apply will be verified. Approving the plan approves this too.
    pub verify: Option<Verify>,
    /// Null until the apply is over.
    pub verification: Option<Verification>,
    /// Null unless `verify` has `readers` or a canary.
    pub proof: Option<Proof>,
    pub rollout: Option<Uuid>,
    /// The keys that it hands to other workspaces, and takes from them.
    #[serde(default)]
    pub hand_overs: Vec<HandOver>,
    pub schedule: Option<Schedule>,
    /// When its overrides end by themselves.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
    pub diagnostics: Vec<Diagnostic>,
    pub comment: String,
    /// `request`, `push`, `pull_request`, `drift`, `verification` or `expiry`.
    pub origin: String,
    pub requested_by: String,
    pub applied_by: Option<String>,
    pub canceled_by: Option<String>,
    pub config_version: Option<u64>,
    pub commit: Option<Commit>,
    pub pull_request: Option<u64>,
    /// The plan that it undoes.
    pub revert: Option<Uuid>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Timestamp,
    /// Its page in the dashboard.
    pub url: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct HandOver {
    /// The other workspace has the name that it had when the plan was made.
    pub from: String,
    pub to: String,
    pub keys: usize,
    /// They have changed their workspace, whatever becomes of the plan.
    pub moved: bool,
}

impl HandOver {
    fn all_of(plan: &domain::Plan) -> Vec<Self> {
        let moved = plan.hand_over.as_ref().is_some_and(|hand_over| hand_over.has_moved);
        let describe = |transfer: &Transfer| {
            let own = plan.workspace.clone();
            let other = transfer.other_name.clone();
            let (from, to) = if transfer.is_giving { (own, other) } else { (other, own) };
            Self { from, to, keys: transfer.key_count, moved }
        };
        plan.transfers().iter().map(describe).collect()
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct PlanBrief {
    pub id: Uuid,
    pub status: Status,
    pub mode: Mode,
    pub summary: Summary,
    pub requested_by: String,
    pub commit: Option<Commit>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

/// The number of changes of each action, and how many of them meet drift.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(examples(json!({"create": 0, "update": 1, "delete": 0, "adopt": 0, "move": 0, "forget": 0, "drift": 1})))]
pub struct Summary {
    pub create: usize,
    pub update: usize,
    pub delete: usize,
    pub adopt: usize,
    pub r#move: usize,
    pub forget: usize,
    /// Only in the plan of a previewer or a pull request: the keys that depend on a secret.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub not_compared: usize,
    pub drift: usize,
}

/// Counted in writes.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Progress {
    pub done: usize,
    pub total: usize,
}

/// Both sides are null if the output is sensitive.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct OutputChange {
    #[schema(value_type = Value)]
    pub before: Option<Raw>,
    #[schema(value_type = Value)]
    pub after: Option<Raw>,
    pub changed: bool,
    pub sensitive: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(examples(json!({
    "datacenter": "dc1", "path": "web/db/host", "action": "update", "resource": "consul_key_prefix.web", "moved_from": null,
    "before": {"value": "10.0.0.9", "flags": 0}, "after": {"value": "10.0.0.5", "flags": 0},
    "drift": true, "whitespace_only": false, "sensitive": false, "applied": false
})))]
pub struct Change {
    #[serde(flatten)]
    pub location: Location,
    pub action: Action,
    pub resource: Option<String>,
    /// The resource that owned the key before, if that was another. In a hand-over, this or `resource` is
    /// `workspace NAME`.
    pub moved_from: Option<String>,
    /// The layer of a tree that gave the value.
    pub layer: Option<String>,
    /// What Consul held. Null for a `create`.
    pub before: Option<KeyValue>,
    /// What Consul will hold. Null for a `delete`.
    pub after: Option<KeyValue>,
    /// Consul differed from the state.
    pub drift: bool,
    pub whitespace_only: bool,
    pub sensitive: bool,
    pub applied: bool,
}

impl TryFrom<NewPlan> for PlanRequest {
    type Error = Error;

    fn try_from(plan: NewPlan) -> Result<Self, Error> {
        let text = |raw: Raw| String::from(Box::<str>::from(raw));
        let value = |(path, raw): (String, Raw)| match serde_json::from_str(raw.get()) {
            Ok(value) => Ok((path, value)),
            // A number keeps its digits as they were written.
            Err(_) if !raw.get().starts_with(['{', '[', 'n', '"']) => Ok((path, text(raw))),
            Err(_) => Err(Error::in_field("set", format!("the value of {path:?} must be text, a number or a boolean"))),
        };
        let set = plan.set.unwrap_or_default().0.into_iter().map(value).collect::<Result<_, _>>()?;
        let [remove, keep, release, repair] =
            [plan.remove, plan.keep, plan.release, plan.repair].map(|paths| paths.into_iter().flatten().collect());
        let datacenter = plan.datacenter.filter(|name| !name.is_empty());
        Ok(Self {
            mode: plan.mode,
            variables: plan
                .variables
                .unwrap_or_default()
                .0
                .into_iter()
                .map(|(name, value)| (name, text(value)))
                .collect(),
            adopt: plan.adopt.unwrap_or(false),
            review_first: plan.hold.unwrap_or(false),
            comment: plan.comment.unwrap_or_default(),
            config: plan.config.map(|config| Upload::json(text(config))),
            speculative: plan.speculative.unwrap_or(false),
            config_version: plan.config_version,
            revert: plan.revert,
            pin: plan.pin.unwrap_or(false),
            override_request: OverrideRequest {
                datacenter,
                sensitive: plan.sensitive.unwrap_or(false),
                set,
                remove,
                keep,
                release,
                repair,
            },
            break_glass: plan.break_glass.unwrap_or(false),
            break_readers: plan.break_readers.unwrap_or(false),
            rollout: None,
            until: plan.until,
            deletes_strays: plan.delete_strays.unwrap_or(false),
        })
    }
}

impl From<PlanView> for Plan {
    fn from(view: PlanView) -> Self {
        let freeze = view.freeze();
        let PlanView { plan, workspace, outputs, url, blockers, .. } = view;
        Self {
            schedule: plan.schedule.as_ref().map(Into::into),
            until: plan.expiry.map(|expiry| expiry.at),
            hand_overs: HandOver::all_of(&plan),
            policies: PolicyResult::all_of(&plan, &workspace.settings),
            freeze: freeze.map(Into::into),
            blockers: blockers.iter().map(Into::into).collect(),
            approvals: plan.approvals.iter().filter(|it| !plan.is_outdated(it)).cloned().map(Into::into).collect(),
            id: plan.id.0,
            revision: plan.revision(),
            verification: Verification::of(&plan),
            proof: Proof::of(&plan),
            verify: plan.verify.clone().map(Into::into),
            rollout: plan.rollout.map(|id| id.0),
            status: plan.status,
            mode: plan.kind.mode(),
            speculative: plan.kind.is_speculative(),
            adopt: plan.adopt,
            pin: plan.kind.pins(),
            break_glass: plan.break_glass,
            break_readers: plan.break_readers,
            atomic: plan.outcome.as_ref().is_some_and(|outcome| outcome.atomic),
            summary: plan.summary().into(),
            outputs: outputs.iter().map(|output| (output.name.clone(), output.into())).collect(),
            progress: Progress { done: plan.written().count(), total: plan.summary().writes() },
            required_approvals: workspace.settings.required_approvals,
            rejection: plan.rejection.map(Into::into),
            diagnostics: plan.diagnostics.iter().map(Into::into).collect(),
            workspace: plan.workspace,
            comment: plan.comment,
            origin: plan.kind.origin().to_owned(),
            requested_by: plan.requested_by,
            applied_by: plan.applied_by,
            canceled_by: plan.canceled_by,
            config_version: plan.inputs.config_version,
            commit: plan.inputs.commit.map(Into::into),
            pull_request: plan.kind.pull_request(),
            revert: plan.kind.reverts().map(|id| id.0),
            created_at: plan.created_at,
            updated_at: plan.updated_at,
            url,
        }
    }
}

impl From<&domain::Plan> for PlanBrief {
    fn from(plan: &domain::Plan) -> Self {
        Self {
            id: plan.id.0,
            status: plan.status,
            mode: plan.kind.mode(),
            summary: plan.summary().into(),
            requested_by: plan.requested_by.clone(),
            commit: plan.inputs.commit.clone().map(Into::into),
            created_at: plan.created_at,
        }
    }
}

impl From<domain::Summary> for Summary {
    fn from(
        domain::Summary { create, update, delete, adopt, r#move, forget, not_compared, drift }: domain::Summary,
    ) -> Self {
        Self { create, update, delete, adopt, r#move, forget, not_compared, drift }
    }
}

impl From<&model::OutputChange> for OutputChange {
    fn from(output: &model::OutputChange) -> Self {
        let shown = |json: &Option<String>| if output.sensitive { None } else { json.as_deref().map(raw) };
        Self {
            before: shown(&output.before),
            after: shown(&output.after),
            changed: output.before != output.after,
            sensitive: output.sensitive,
        }
    }
}

impl From<ShownChange> for Change {
    fn from(ShownChange { change, whitespace_only, applied }: ShownChange) -> Self {
        let side =
            |content: &Option<model::Content>| content.as_ref().map(|content| KeyValue::new(content, change.sensitive));
        Self {
            location: (&change.key).into(),
            action: change.action,
            resource: change.resource.as_ref().map(ToString::to_string),
            layer: change.layer.as_deref().map(str::to_owned),
            moved_from: change.moved_from.as_ref().map(ToString::to_string),
            before: side(&change.before),
            after: side(&change.after),
            drift: change.drift,
            whitespace_only,
            sensitive: change.sensitive,
            applied,
        }
    }
}
