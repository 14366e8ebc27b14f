//! Written keys, deleted workspaces and erasures.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::changes;
use crate::domain;
use crate::features::configs::json::Commit;
use crate::http::json::{KeyValue, Location};
use crate::model::{Action, VerificationStatus};

/// One write of one apply.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct WrittenKey {
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    /// Its name today, or when it was deleted.
    pub workspace: String,
    /// Its name at the time, if that was another.
    pub former_name: Option<String>,
    pub workspace_deleted: bool,
    #[serde(flatten)]
    pub location: Location,
    pub action: Action,
    pub before: Option<KeyValue>,
    pub after: Option<KeyValue>,
    pub sensitive: bool,
    pub plan: Uuid,
    pub commit: Option<Commit>,
    /// The commit's author, or else whoever asked for the plan.
    pub author: String,
    pub approvers: Vec<String>,
    pub applied_by: Option<String>,
    pub break_glass: bool,
    /// What the verification came to, if there was one.
    pub verdict: Option<VerificationStatus>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct DeletedWorkspace {
    pub id: Uuid,
    pub name: String,
    #[schema(value_type = String, format = DateTime)]
    pub deleted_at: Timestamp,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"path": "web/db/password", "dry_run": true})))]
pub struct ErasureRequest {
    /// A key's whole path.
    pub path: String,
    /// Names or globs, of deleted workspaces too. Without any, all are searched.
    #[serde(default)]
    pub workspaces: Vec<String>,
    /// Erases nothing, and only says what would be erased.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ErasureResult {
    pub path: String,
    /// How many past values it has had. What a state holds now is no past value, nor what an open plan is to write.
    pub values: usize,
    /// Each whose plans have shown or read the path.
    pub workspaces: Vec<ErasedIn>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct ErasedIn {
    pub workspace: String,
    /// How many were rewritten, as for the next field.
    pub plans: usize,
    pub configurations: usize,
    /// Old versions that gave such a value, and in which it could not be replaced.
    pub configurations_removed: usize,
    /// What is still in use and holds a past value, such as `the newest configuration`. Change that, and erase again.
    pub remaining: Vec<String>,
}

impl WrittenKey {
    pub const COLUMNS: [&str; 15] = [
        "time",
        "workspace",
        "former_name",
        "datacenter",
        "path",
        "action",
        "before",
        "after",
        "plan",
        "commit",
        "author",
        "approvers",
        "applied_by",
        "break_glass",
        "verdict",
    ];

    /// For a spreadsheet, in the order of [`Self::COLUMNS`].
    pub fn cells(&self) -> [String; 15] {
        let value = |side: &Option<KeyValue>| match side {
            None => String::new(),
            Some(KeyValue { value: Some(text), .. }) => text.clone(),
            Some(KeyValue { base64: Some(encoded), .. }) => format!("base64:{encoded}"),
            Some(_) => "(sensitive)".to_owned(),
        };
        let Location { datacenter, partition, namespace, path } = &self.location;
        let place = [datacenter].into_iter().chain(partition).chain(namespace).map(String::as_str);
        [
            self.time.to_string(),
            self.workspace.clone(),
            self.former_name.clone().unwrap_or_default(),
            Vec::from_iter(place).join("/"),
            path.clone(),
            self.action.to_string(),
            value(&self.before),
            value(&self.after),
            self.plan.to_string(),
            self.commit.as_ref().map(|commit| commit.id.clone()).unwrap_or_default(),
            self.author.clone(),
            self.approvers.join(", "),
            self.applied_by.clone().unwrap_or_default(),
            self.break_glass.to_string(),
            self.verdict.map(|verdict| verdict.to_string()).unwrap_or_default(),
        ]
    }
}

impl ErasureResult {
    /// A clause for each workspace, and one for each place that still holds a value.
    pub fn clauses(&self) -> Vec<String> {
        let mut clauses = Vec::new();
        for ErasedIn { workspace, plans, configurations, configurations_removed, remaining } in &self.workspaces {
            clauses.push(format!(
                "in {workspace}, plans rewritten: {plans}, old configurations rewritten: {configurations}, and removed: \
                 {configurations_removed}"
            ));
            clauses.extend(remaining.iter().map(|place| format!("in {workspace}, a past value stays in {place}")));
        }
        clauses
    }
}

impl From<changes::WrittenKey> for WrittenKey {
    fn from(changes::WrittenKey { time, workspace, plan, change, .. }: changes::WrittenKey) -> Self {
        let change = change.change;
        let [before, after] =
            [&change.before, &change.after].map(|side| Some(KeyValue::new(side.as_ref()?, change.sensitive)));
        Self {
            time,
            workspace: workspace.name.clone(),
            former_name: Some(workspace.name_at(time).to_owned()).filter(|name| *name != workspace.name),
            workspace_deleted: workspace.deleted_at.is_some(),
            location: (&change.key).into(),
            action: change.action,
            before,
            after,
            sensitive: change.sensitive,
            plan: plan.id.0,
            commit: plan.inputs.commit.clone().map(Into::into),
            author: plan.author().to_owned(),
            approvers: plan.approvals.iter().map(|approval| approval.subject.clone()).collect(),
            applied_by: plan.applied_by.clone(),
            break_glass: plan.break_glass,
            verdict: plan.verification_status(),
        }
    }
}

impl From<domain::Workspace> for DeletedWorkspace {
    fn from(workspace: domain::Workspace) -> Self {
        Self { id: workspace.id.0, name: workspace.name, deleted_at: workspace.deleted_at.unwrap_or_default() }
    }
}
