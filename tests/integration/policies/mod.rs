//! Policies stop a bad value, a bad plan and a bad time before any write.

mod approvals;
mod checks;
mod freezes;
mod pages;

use serde_json::{Value, json};

use crate::support::{APP, Api, assert_holds, eventually, owning};

/// Saves a policy that covers `app`, unless it names other workspaces.
async fn save(api: &Api, name: &str, mut policy: Value) {
    policy.as_object_mut().unwrap().entry("workspaces").or_insert(json!(["ap*"]));
    api.put(&format!("/v1/policies/{name}"), policy).await.ok();
}

fn ports() -> Value {
    json!({"values": [{"paths": "**/port", "parse": "json", "schema": {"type": "integer", "maximum": 65535}}]})
}

fn databases() -> Value {
    json!({"approvals": [{"paths": "**/db/**", "group": "dba"}]})
}

fn frozen() -> Value {
    json!({"freezes": [{"from": "2020-01-01", "to": "2199-01-01 08:00", "zone": "Europe/Berlin", "reason": "Sale"}]})
}

/// Declares `keys` in `app`, and plans them.
async fn plan_of(api: &Api, keys: Value) -> Value {
    api.put(&format!("{APP}/config"), owning(&keys)).await.ok();
    api.plan("app", json!({})).await
}

async fn member(api: &Api, subject: &str, group: &str) -> Api {
    let token = json!({"subject": subject, "grants": [{"role": "admin", "workspaces": "app"}], "groups": [group]});
    api.with_token(api.post("/v1/tokens", token).await.ok()["token"].as_str().unwrap())
}

async fn until_status(api: &Api, plan: &Value, status: &str) {
    eventually(status, async || (api.settled(plan).await["status"] == status).then_some(())).await;
}
