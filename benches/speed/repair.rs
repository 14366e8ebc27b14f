//! Refilling an empty Consul, beside the bare transactions for as many keys.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::jobs::{self, deploy};
use crate::support::{Api, Consul};
use crate::workload::{self, Job};
use crate::{floor, percentile, seconds};

const WORKSPACES: usize = 1000;
const KEYS_IN_EACH: usize = 100;
const TURNS: usize = 5;

pub async fn run() {
    let consul = Consul::start_durable().await;
    let server = jobs::start(&consul, None).await;
    join_all((0..10).map(async |client| {
        for name in (client..WORKSPACES).step_by(10).map(|number| format!("team-{number}")) {
            server.post("/v1/workspaces", json!({"name": name, "settings": {"on_drift": "off"}})).await.ok();
            let keys: Value = workload::keys(KEYS_IN_EACH, 0).collect();
            deploy(&server, &name, json!({"format": "kv", "prefixes": {format!("{name}/"): keys}}).to_string()).await;
        }
    }))
    .await;

    let responder = server.person("responder", &[("responder", "*")]).await;
    let mut times = [const { Vec::new() }; 4];
    // In turns, so that a slow minute of the machine's is slow for both.
    for _ in 0..TURNS {
        let bare = floor::bare_calls(&consul, &consul.address(), WORKSPACES * KEYS_IN_EACH).await[&Job::FirstApply];
        consul.wipe().await;
        let (planning, applying) = repair(&responder).await;
        println!("Bare {bare:.1} s, plan {planning:.1} s, apply {applying:.1} s.");
        for (all, time) in times.iter_mut().zip([bare, planning, applying, (planning + applying) / bare]) {
            all.push(time);
        }
    }
    assert_eq!(consul.entries().await.len(), WORKSPACES * KEYS_IN_EACH);
    let [bare, planning, applying, ratio] = times.map(|times| percentile(times, 50));
    println!(
        "\nA repair takes {planning:.1} s to plan and {applying:.1} s to apply. The bare transactions take {bare:.1} s. \
         Within a turn, the whole repair takes {ratio:.1} times as long."
    );
}

/// The seconds to plan, and to apply.
async fn repair(responder: &Api) -> (f64, f64) {
    let request = json!({"workspaces": ["*"], "mode": "repair", "break_glass": true, "comment": "Consul was rebuilt"});
    let mut repair = Value::Null;
    let planning = seconds(async { repair = responder.post("/v1/rollouts?wait=300", request).await.ok() }).await;
    let start = format!("/v1/rollouts/{}/start?wait=300", repair["id"].as_str().unwrap());
    let applying = seconds(async { assert_eq!(responder.post(&start, json!({})).await.ok()["status"], "done") }).await;
    (planning, applying)
}
