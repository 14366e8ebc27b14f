//! What was approved is what is written, and nothing else: against a real Consul, behind a proxy that injects faults.

mod connections;
mod crashes;
mod faults;
mod lanes;
mod replicas;
mod restores;
mod writes;

use serde_json::{Value, json};

use crate::support::{Api, Consul, eventually};

/// The plan has been applied, and both Consul and the state hold exactly `keys`.
async fn assert_applied(api: &Api, consul: &Consul, plan: &Value, keys: &Value) {
    let plan = api.settled(plan).await;
    assert_eq!(plan["status"], "applied", "{plan}");
    assert_eq!(plan["progress"]["done"], plan["progress"]["total"]);
    assert_eq!(plan["diagnostics"], json!([]));
    assert_eq!(&consul.keys().await, keys);
    assert_eq!(&api.state().await, keys);
}

/// The paths of the changes that the plan marks as made.
async fn made(api: &Api, plan: &Value) -> Vec<String> {
    let changes = api.changes(plan).await.into_iter().filter(|change| change["applied"] == true);
    changes.map(|change| change["path"].as_str().unwrap().to_owned()).collect()
}

/// Waits until the apply says that it is waiting for Consul.
async fn waiting(api: &Api, plan: &Value) -> Value {
    eventually("the plan to say why it waits", async || {
        Some(api.get(&Api::plan_path(plan, "")).await.ok())
            .filter(|plan| plan["diagnostics"][0]["code"] == "consul_unavailable")
    })
    .await
}

fn paths(keys: &Value) -> Vec<String> {
    keys.as_object().unwrap().keys().cloned().collect()
}
