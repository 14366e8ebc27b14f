//! A change goes stage by stage, and one that hurts a service undoes itself.

mod blockers;
mod halts;
mod on_time;
mod order;
mod page;
mod prometheus;
mod promotion;
mod repair;
mod review;
pub mod stages;
mod undoing;
mod verification;

use serde_json::{Value, json};

use crate::support::{Api, Consul, eventually};

/// Registers one instance of a service, as an agent of another node would.
async fn set_health(consul: &Consul, service: &str, is_passing: bool) {
    let status = if is_passing { "passing" } else { "critical" };
    let instance = json!({
        "Node": "elsewhere", "Address": "127.0.0.1", "Service": {"Service": service},
        "Check": {"CheckID": service, "Name": service, "ServiceID": service, "Status": status},
    });
    consul.call(reqwest::Method::PUT, "catalog/register", Some(instance)).await;
}

fn config(name: &str, keys: Value) -> Value {
    json!({"format": "kv", "prefixes": {format!("{name}/"): keys}})
}

/// A workspace that has applied `NAME/a` and `NAME/b` as "old", and then has got these settings.
async fn create(api: &Api, name: &str, settings: Value) {
    api.workspace(name, config(name, json!({"a": "old", "b": "old"}))).await;
    api.converge(name).await;
    api.patch(&format!("/v1/workspaces/{name}/settings"), settings).await.ok();
}

async fn upload(api: &Api, name: &str, a: &str, b: &str) {
    api.put(&format!("/v1/workspaces/{name}/config"), config(name, json!({"a": a, "b": b}))).await.ok();
}

/// The plan's verification, once it is over.
async fn verdict(api: &Api, plan: &Value) -> Value {
    let over = async || {
        Some(api.settled(plan).await["verification"].clone())
            .filter(|found| found["status"].as_str().is_some_and(|status| status != "running"))
    };
    eventually("a verdict", over).await
}

async fn until_keys(consul: &Consul, keys: Value) {
    eventually(&keys.to_string(), async || (consul.keys().await == keys).then_some(())).await;
}

/// `dev`, `staging` and `prod`, in that order, each as `create` leaves it.
async fn three_stages(api: &Api) {
    for (name, after) in [("dev", json!([])), ("staging", json!(["dev"])), ("prod", json!(["staging"]))] {
        create(api, name, json!({"after": after})).await;
    }
}

async fn rollout_action(api: &Api, rollout: &Value, action: &str, body: Value) -> crate::support::Reply {
    api.post(&format!("/v1/rollouts/{}/{action}?wait=60", rollout["id"].as_str().unwrap()), body).await
}

/// Makes a rollout, approves it, and starts it. The answer is the rollout when it has stopped.
async fn roll_out(api: &Api, request: Value) -> Value {
    let rollout = api.post("/v1/rollouts?wait=60", request).await.ok();
    rollout_action(api, &rollout, "approve", json!({})).await.ok();
    rollout_action(api, &rollout, "start", json!({})).await.ok()
}

fn stage_names(rollout: &Value) -> Value {
    rollout["stages"].as_array().unwrap().iter().map(|stage| stage["workspaces"][0].clone()).collect()
}
