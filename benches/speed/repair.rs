//! Refilling an empty Consul, beside the bare transactions for as many keys.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::jobs::{self, deploy};
use crate::support::Consul;
use crate::workload::{self, Job};
use crate::{floor, seconds};

const WORKSPACES: usize = 1000;
const KEYS_IN_EACH: usize = 100;

pub async fn run() {
    let consul = Consul::start_durable().await;
    let bare = floor::bare_calls(&consul, &consul.address(), WORKSPACES * KEYS_IN_EACH).await[&Job::FirstApply];
    consul.wipe().await;
    let server = jobs::start(&consul, None).await;
    join_all((0..10).map(async |client| {
        for name in (client..WORKSPACES).step_by(10).map(|number| format!("team-{number}")) {
            server.post("/v1/workspaces", json!({"name": name, "settings": {"on_drift": "off"}})).await.ok();
            let keys: Value = workload::keys(KEYS_IN_EACH, 0).collect();
            deploy(&server, &name, json!({"format": "kv", "prefixes": {format!("{name}/"): keys}}).to_string()).await;
        }
    }))
    .await;
    consul.wipe().await;

    let responder = server.person("responder", &[("responder", "*")]).await;
    let request = json!({"workspaces": ["*"], "mode": "repair", "break_glass": true, "comment": "Consul was rebuilt"});
    let mut repair = Value::Null;
    let planning = seconds(async { repair = responder.post("/v1/rollouts?wait=300", request).await.ok() }).await;
    let start = format!("/v1/rollouts/{}/start?wait=300", repair["id"].as_str().unwrap());
    let applying = seconds(async { assert_eq!(responder.post(&start, json!({})).await.ok()["status"], "done") }).await;
    println!(
        "\nA repair takes {planning:.1} s to plan and {applying:.1} s to apply. The bare transactions take {bare:.1} s."
    );
}
