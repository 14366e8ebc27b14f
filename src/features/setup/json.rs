//! A server's whole setup, and the JSON Schema of the file that declares it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{PartialSchema, ToSchema};

use super::fleet;
use super::sections::{Setup, SetupWorkspace};
use crate::features::setup;
use crate::features::workspaces::json::SettingsPatch;
use crate::http::json::{Diagnostic, Raw, raw};
use crate::model::{SetupAction, SetupSection};
use crate::registry::shape::FieldChange;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"setup": {"workspaces": [{"name": "web", "settings": {"allowed_prefixes": ["web/"]}}]}})))]
pub struct SetupRequest {
    pub setup: Setup,
    /// From each section that the setup has, remove what it does not name, but never a workspace that manages keys.
    #[serde(default)]
    pub prune: bool,
    /// For an apply: the ids of the changes that the plan showed. If there is any other by now, the answer is 412.
    pub approved: Option<BTreeSet<String>>,
}

/// Give `name` or `match`. The command line makes workspaces of these entries.
#[derive(ToSchema)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "it only describes what `config::SetupFile` reads")]
struct WorkspaceEntry {
    /// In it and in the settings, `{env}` stands for each value of `env` in the matrix.
    name: Option<String>,
    /// One workspace is made for each combination of these values.
    matrix: Option<BTreeMap<String, Vec<Value>>>,
    /// Its earlier name. If the server has a workspace of that name and none of this one, it is renamed.
    renamed_from: Option<String>,
    /// A glob. The settings are laid over those of the workspaces above that it matches.
    r#match: Option<String>,
    settings: Option<SettingsPatch>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SetupPlan {
    pub changes: Vec<SetupChange>,
    /// What the server has, the setup does not name, and stays.
    pub unlisted: Vec<Unlisted>,
    /// The workspaces that use something of a variable set's that changes.
    pub affected: Vec<String>,
    /// Here and in a refusal, `path` is the section, a slash and the name.
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SetupChange {
    pub id: String,
    pub section: SetupSection,
    pub name: String,
    pub action: SetupAction,
    pub fields: Vec<SetupField>,
}

/// A side is null if the field is not set there, and `"(sensitive)"` if it is a secret.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct SetupField {
    pub field: String,
    #[schema(value_type = Value)]
    pub before: Option<Raw>,
    #[schema(value_type = Value)]
    pub after: Option<Raw>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Unlisted {
    pub section: SetupSection,
    pub name: String,
    /// Why pruning does not remove it.
    pub kept_because: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SetupExport {
    #[schema(value_type = Setup)]
    pub setup: Raw,
    /// The secrets that it leaves out. Applied to this server, it keeps them.
    pub left_out: Vec<String>,
}

impl Setup {
    /// That of the API's own types, with what the command line adds: matrices, and texts from the environment.
    pub fn file_schema() -> String {
        let mut named = vec![(WorkspaceEntry::name().into_owned(), WorkspaceEntry::schema())];
        Self::schemas(&mut named);
        let mut definitions: BTreeMap<_, _> = named.into_iter().map(|(name, schema)| (name, json!(schema))).collect();
        definitions.remove(&*SetupWorkspace::name());
        let fields = definitions.values_mut().filter_map(|schema| schema.get_mut("properties")?.as_object_mut());
        for field in fields.flat_map(|fields| fields.values_mut()) {
            if field["type"] == "string" || field["type"][0] == "string" {
                let text = json!({"type": field.as_object_mut().and_then(|field| field.remove("type"))});
                field["anyOf"] = json!([text, {"$ref": "#/$defs/FromEnv"}]);
            }
        }
        let name = json!({"type": "string", "description": "The name of a variable of the environment."});
        let from_env = json!({"type": "object", "required": ["from_env"], "properties": {"from_env": name}, "additionalProperties": false});
        definitions.insert("FromEnv".to_owned(), from_env);
        let mut root = json!(Self::schema());
        root["properties"]["workspaces"] = json!({"type": "array", "items": {"$ref": "#/$defs/WorkspaceEntry"}});
        root["patternProperties"] = json!({"^(x-|\\$schema$)": {}});
        (root["$schema"], root["title"]) =
            (json!("https://json-schema.org/draft/2020-12/schema"), json!("kvplan setup"));
        root["$defs"] = json!(definitions);
        format!("{root:#}\n").replace("#/components/schemas/", "#/$defs/")
    }
}

impl From<setup::SetupPlan> for SetupPlan {
    fn from(plan: setup::SetupPlan) -> Self {
        let field = |FieldChange { field, before, after }| SetupField {
            field,
            before: before.as_deref().map(raw),
            after: after.as_deref().map(raw),
        };
        let change = |setup::SetupChange { id, section, name, action, fields }| SetupChange {
            id,
            section,
            name,
            action,
            fields: fields.into_iter().map(field).collect(),
        };
        let unlisted = |fleet::Unlisted { section, name, kept_because }| Unlisted {
            section,
            name,
            kept_because: kept_because.map(str::to_owned),
        };
        Self {
            changes: plan.changes.into_iter().map(change).collect(),
            unlisted: plan.unlisted.into_iter().map(unlisted).collect(),
            affected: plan.affected,
            diagnostics: plan.warnings.iter().map(Into::into).collect(),
        }
    }
}
