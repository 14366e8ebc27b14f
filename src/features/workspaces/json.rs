//! Workspaces, their settings and their locks.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::WorkspaceView;
use crate::app::error::Error;
use crate::domain::promotion::{self, removal};
use crate::domain::{self, Actor, Permission, Secret};
use crate::features::configs::json::{Commit, Config};
use crate::features::plans::json::{Blocker, PlanBrief};
use crate::features::policies::json::ActiveFreeze;
use crate::features::verification::json::Verify;
use crate::http::json::{Diagnostic, Object, Raw, given, raw};
use crate::model::{AutoApply, NotificationFormat, OnDrift, SyncStatus, Whitespace};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"name": "web", "config": {"format": "kv", "prefixes": {"web/": {"db/host": "10.0.0.5"}}}})))]
pub struct NewWorkspace {
    #[schema(pattern = "^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length = 100)]
    pub name: String,
    #[schema(value_type = Option<Config>)]
    pub config: Option<Raw>,
    pub settings: Option<SettingsPatch>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Workspace {
    pub id: Uuid,
    pub name: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// The team whose globs match its name.
    pub team: Option<String>,
    pub sync_status: SyncStatus,
    /// Why it is `failing`, `out_of_sync` or `waiting_for_approval`.
    pub sync_reason: Option<String>,
    /// Those of its open plan. Without one, those that its next plan would meet.
    pub blockers: Vec<Blocker>,
    /// The applied inputs that last passed a verification as a whole.
    pub passed: Option<Passed>,
    /// What the keys were made from. Null before the first apply, and after a destroy.
    pub applied: Option<Applied>,
    /// The newest plan that is not speculative.
    pub latest_plan: Option<PlanBrief>,
    /// The last plan whose apply changed the state. It is the one that can be reverted.
    pub last_applied_plan: Option<Uuid>,
    /// The newest version, whether or not it is applied.
    pub config_version: Option<u64>,
    /// Goes up with each apply that changes the state.
    pub serial: u64,
    pub key_count: usize,
    /// How many keys an override holds.
    pub override_count: usize,
    pub settings: Settings,
    pub lock: Lock,
    /// The names of the policies that cover it.
    pub policies: Vec<String>,
    /// The policy's freeze that holds now. It is apart from `lock`.
    pub freeze: Option<ActiveFreeze>,
    /// What the watcher last found. The drift route reads Consul afresh.
    pub drift: Option<DriftBrief>,
    /// Null unless the configuration comes from git.
    pub source_status: Option<SourceStatus>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Applied {
    pub config_version: Option<u64>,
    pub commit: Option<Commit>,
    /// The plan that applied it, that went back to it, or that found nothing to change.
    pub plan: Uuid,
    /// The names of the variables that the plan's request gave.
    pub variables: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Passed {
    pub config_version: Option<u64>,
    pub commit: Option<Commit>,
    /// The plan whose verification passed them.
    pub plan: Uuid,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
}

/// The workspaces that come directly after a deleted one, as far as the caller may view them.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Dependents {
    /// They name it in full, so they wait until it is back, or out of their `after`.
    pub blocks: Vec<String>,
    /// A glob of theirs matches it, so they no longer wait for it.
    pub releases: Vec<String>,
    /// How many more there are.
    pub hidden: usize,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct DriftBrief {
    pub count: usize,
    /// The first hundred.
    pub paths: Vec<String>,
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SourceStatus {
    /// The head of the branch when it was last fetched.
    pub commit: Option<Commit>,
    /// Why the last fetch gave no configuration, in one line.
    pub error: Option<String>,
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Lock {
    /// Whether a holder or a running apply keeps applies from starting.
    pub locked: bool,
    /// Who locked the workspace.
    pub holder: Option<String>,
    pub reason: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
    pub apply: Option<RunningApply>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct RunningApply {
    pub plan: Uuid,
    pub by: String,
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    /// The plan has failed, but what it wrote is unknown until Consul answers.
    pub abandoned: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"reason": "Release freeze until Monday"})))]
pub struct NewLock {
    pub reason: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Settings {
    pub cluster: String,
    pub ignore: Vec<String>,
    pub sensitive: Vec<String>,
    pub allowed_prefixes: Option<Vec<String>>,
    pub whitespace: Whitespace,
    pub required_approvals: u32,
    pub allow_self_approval: bool,
    pub auto_apply: AutoApply,
    pub on_drift: OnDrift,
    #[schema(value_type = Option<Source>)]
    pub source: Option<Object>,
    pub notifications: Vec<Notification>,
    pub verify: Option<Verify>,
    pub after: Vec<String>,
}

/// The settings to change. The rest stay.
#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"ignore": ["web/runtime/**"], "required_approvals": 2})))]
pub struct SettingsPatch {
    /// It cannot change while the workspace manages keys.
    #[serde(default, deserialize_with = "given")]
    #[schema(nullable = false)]
    cluster: Option<String>,
    /// Globs of paths under an owned prefix that belong to others.
    #[serde(default, deserialize_with = "given")]
    #[schema(nullable = false)]
    ignore: Option<Vec<String>>,
    /// Globs of paths whose values are always hidden.
    #[serde(default, deserialize_with = "given")]
    #[schema(nullable = false)]
    sensitive: Option<Vec<String>>,
    /// Confines writes, reads and export. Null allows every path.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<Vec<String>>)]
    allowed_prefixes: Option<Option<Vec<String>>>,
    #[serde(default, deserialize_with = "given")]
    #[schema(nullable = false)]
    whitespace: Option<Whitespace>,
    /// From distinct subjects.
    #[serde(default, deserialize_with = "given")]
    #[schema(nullable = false, maximum = 100)]
    required_approvals: Option<u32>,
    #[serde(default, deserialize_with = "given")]
    #[schema(nullable = false)]
    allow_self_approval: Option<bool>,
    #[serde(default, deserialize_with = "given")]
    #[schema(nullable = false)]
    auto_apply: Option<AutoApply>,
    #[serde(default, deserialize_with = "given")]
    #[schema(nullable = false)]
    on_drift: Option<OnDrift>,
    /// Takes the configuration from git. Setting it fetches and plans at once.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<Source>)]
    source: Option<Option<Object>>,
    #[serde(default, deserialize_with = "given")]
    #[schema(nullable = false)]
    notifications: Option<Vec<NewNotification>>,
    /// Null verifies nothing.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<Verify>)]
    verify: Option<Option<Verify>>,
    /// Names or globs of the workspaces that must be applied and verified first.
    #[serde(default, deserialize_with = "given")]
    #[schema(nullable = false)]
    after: Option<Vec<String>>,
}

/// Any other field is the format's own.
#[derive(ToSchema)]
#[schema(examples(json!({"repository": "infra", "branch": "main", "format": "terraform", "root": "envs/prod"})))]
#[expect(dead_code, reason = "it only describes what is read as an `Object`")]
struct Source {
    repository: String,
    /// `main` if it is left out.
    branch: Option<String>,
    format: String,
    root: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewNotification {
    url: String,
    /// Signs deliveries as Standard Webhooks specifies.
    secret: Option<String>,
    events: Option<Vec<String>>,
    #[serde(default)]
    format: NotificationFormat,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Notification {
    /// Only the host, since the rest can be a credential.
    pub url: String,
    pub signed: bool,
    pub events: Vec<String>,
    pub format: NotificationFormat,
}

impl From<WorkspaceView> for Workspace {
    fn from(WorkspaceView { workspace, latest_plan, standing, blockers, freeze, .. }: WorkspaceView) -> Self {
        let status = &workspace.source_status;
        Self {
            id: workspace.id.0,
            created_at: workspace.created_at,
            team: workspace.team.as_ref().map(|membership| membership.team.clone()),
            sync_status: standing.status,
            sync_reason: standing.reason,
            blockers: blockers.iter().map(Into::into).collect(),
            passed: workspace.promotion.passed.clone().map(Into::into),
            applied: workspace.applied.clone().map(Into::into),
            latest_plan: latest_plan.as_ref().map(Into::into),
            last_applied_plan: workspace.last_apply.as_ref().map(|last| last.plan.0),
            config_version: workspace.config.as_ref().map(|config| config.version),
            serial: workspace.serial,
            key_count: workspace.key_count,
            override_count: workspace.override_count,
            lock: (&workspace).into(),
            policies: workspace.policies.iter().map(|cover| cover.policy.clone()).collect(),
            freeze: freeze.map(Into::into),
            source_status: workspace.settings.source.as_ref().map(|_| SourceStatus {
                commit: status.commit.clone().map(Into::into),
                error: status.errors.iter().find(|error| error.is_error()).map(ToString::to_string),
                diagnostics: status.errors.iter().map(Into::into).collect(),
            }),
            drift: workspace.drift.map(|drift| DriftBrief {
                count: drift.count,
                paths: drift.paths,
                since: drift.since,
            }),
            settings: workspace.settings.into(),
            name: workspace.name,
        }
    }
}

impl From<promotion::Passed> for Passed {
    fn from(promotion::Passed { plan, at, config_version, commit }: promotion::Passed) -> Self {
        Self { config_version, commit: commit.map(Into::into), plan: plan.0, at }
    }
}

impl Dependents {
    pub fn seen_by(caller: &Actor, removal::Dependents { blocked, released }: removal::Dependents) -> Self {
        let total = blocked.len() + released.len();
        let may_view = |name: &String| caller.can(Permission::View, name);
        let [blocks, releases] = [blocked, released].map(|names| Vec::from_iter(names.into_iter().filter(may_view)));
        Self { hidden: total - blocks.len() - releases.len(), blocks, releases }
    }

    /// A sentence for each kind of dependent.
    pub fn in_words(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        if !self.blocks.is_empty() {
            sentences.push(format!("Deleting it blocks {}, until it is out of their `after`.", self.blocks.join(", ")));
        }
        if !self.releases.is_empty() {
            sentences
                .push(format!("Deleting it releases {}, which will no longer wait for it.", self.releases.join(", ")));
        }
        if self.hidden > 0 {
            sentences.push(format!("Workspaces after it that you may not view: {}.", self.hidden));
        }
        sentences
    }
}

impl From<domain::Applied> for Applied {
    fn from(domain::Applied { plan, inputs }: domain::Applied) -> Self {
        Self {
            config_version: inputs.config_version,
            commit: inputs.commit.map(Into::into),
            plan: plan.0,
            variables: Vec::from_iter(inputs.request_variables),
        }
    }
}

impl From<&domain::Workspace> for Lock {
    fn from(domain::Workspace { lock, apply, .. }: &domain::Workspace) -> Self {
        Self {
            locked: lock.is_some() || apply.is_some(),
            holder: lock.as_ref().map(|lock| lock.holder.clone()),
            reason: lock.as_ref().map(|lock| lock.reason.clone()),
            since: lock.as_ref().map(|lock| lock.since),
            apply: apply.clone().map(|apply| RunningApply {
                plan: apply.plan.0,
                by: apply.by,
                since: apply.since,
                abandoned: apply.abandoned,
            }),
        }
    }
}

impl From<domain::Settings> for Settings {
    fn from(settings: domain::Settings) -> Self {
        let domain::Settings {
            cluster,
            ignore,
            sensitive,
            allowed_prefixes,
            whitespace,
            required_approvals,
            allow_self_approval,
            auto_apply,
            on_drift,
            source,
            notifications,
            verify,
            after,
        } = settings;
        let source = source.map(|domain::Source { repository, branch, fields }| {
            let mut object: Object = serde_json::from_str(&fields).unwrap_or_default();
            let text = |text: String| raw(&serde_json::Value::from(text).to_string());
            object.0.extend([("repository".to_owned(), text(repository)), ("branch".to_owned(), text(branch))]);
            object
        });
        let notification = |receiver: &domain::Notification| Notification {
            url: receiver.host(),
            signed: receiver.secret.is_some(),
            events: receiver.event_names(),
            format: receiver.format,
        };
        Self {
            cluster,
            ignore,
            sensitive,
            allowed_prefixes,
            whitespace,
            required_approvals,
            allow_self_approval,
            auto_apply,
            on_drift,
            source,
            notifications: notifications.iter().map(notification).collect(),
            verify: verify.map(Into::into),
            after,
        }
    }
}

impl TryFrom<SettingsPatch> for domain::SettingsPatch {
    type Error = Error;

    fn try_from(patch: SettingsPatch) -> Result<Self, Error> {
        let notification = |NewNotification { url, secret, events, format }| domain::Notification {
            url: Secret::new(url),
            secret: Secret::given_or(secret, None),
            events,
            format,
        };
        Ok(Self {
            cluster: patch.cluster,
            ignore: patch.ignore,
            sensitive: patch.sensitive,
            allowed_prefixes: patch.allowed_prefixes,
            whitespace: patch.whitespace,
            required_approvals: patch.required_approvals,
            allow_self_approval: patch.allow_self_approval,
            auto_apply: patch.auto_apply,
            on_drift: patch.on_drift,
            verify: patch.verify.map(|verify| verify.map(Into::into)),
            after: patch.after,
            source: patch.source.map(|source| source.map(source_record).transpose()).transpose()?,
            notifications: patch.notifications.map(|receivers| receivers.into_iter().map(notification).collect()),
        })
    }
}

fn source_record(mut object: Object) -> Result<domain::Source, Error> {
    let mut text = |field: &str, default: Option<&str>| {
        let value =
            object.0.remove(field).map_or(default.map(str::to_owned), |value| serde_json::from_str(value.get()).ok());
        value.ok_or_else(|| Error::field(format!("source.{field}"), "must be a string"))
    };
    let repository = text("repository", None)?;
    let branch = text("branch", Some("main"))?;
    let fields = serde_json::to_string(&object).map_err(|error| Error::Invalid(error.to_string()))?;
    Ok(domain::Source { repository, branch, fields })
}
