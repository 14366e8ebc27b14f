//! What someone does in an incident: change one key, keep a hotfix, undo, and look things up.

mod lookup;
mod overrides;
mod pages;

use serde_json::{Value, json};

use crate::support::Api;

/// Plans an override in `app`, and applies it.
async fn hold(api: &Api, mut request: Value) -> Value {
    request["mode"] = json!("override");
    let plan = api.apply(&api.plan("app", request).await).await;
    assert_eq!(plan["status"], "applied", "{plan}");
    plan
}

fn column(items: &[Value], field: &str) -> Value {
    items.iter().map(|item| item.pointer(field).cloned().unwrap_or_default()).collect()
}
