//! Events, and the server's health.

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::features::plans::json::{Progress, Summary};

/// The `data` of each server-sent event, and the body of a notification.
#[derive(ToSchema)]
#[expect(dead_code, reason = "the service writes it, since notifications carry it too")]
pub struct Event {
    /// `plan.` and a status, `plan.progress`, `plan.schedule_missed`, `override.not_released`, `drift.detected`, `drift.cleared` or `source.failed`.
    event: String,
    #[schema(value_type = String, format = DateTime)]
    time: Timestamp,
    workspace: String,
    url: String,
    plan: Option<Uuid>,
    summary: Option<Summary>,
    /// At most 100.
    paths: Option<Vec<String>>,
    progress: Option<Progress>,
}

#[derive(Serialize, ToSchema)]
#[schema(examples(json!({"status": "ok", "version": "0.1.0"})))]
pub struct Health {
    pub status: &'static str,
    pub version: &'static str,
}
