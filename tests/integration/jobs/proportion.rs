//! What is read and stored follows the change. `scripts/bench far cost` gives the figures.

use serde_json::{Value, json};

use super::workspace;
use crate::support::{APP, Action, Api, Consul, Fault, Rig, Server, create_app, eventually, numbered, owning};

/// Twenty folders of fifty, declared one by one.
fn loose_keys() -> Value {
    (0..1000).map(|number| (format!("app/s{}/k{number}", number / 50), "v")).collect()
}

#[tokio::test]
async fn keys_declared_one_by_one_are_read_together_and_their_neighbours_never() {
    let rig = Rig::start().await;
    let large = [b'x'; 100_000];
    let theirs = ["app/theirs/a", "app/s3/theirs/a", "app/s4/k200-theirs", "other/a"];
    for path in theirs {
        rig.consul.put(path, large).await;
    }
    rig.put(&format!("{APP}/config"), json!({"format": "kv", "keys": loose_keys()})).await.ok();
    rig.converge("app").await;
    let replan = async || {
        let _ = (rig.proxy.take_requests(), rig.proxy.take_answered_bytes());
        let plan = rig.plan("app", json!({})).await;
        (plan, rig.proxy.take_requests().len(), rig.proxy.take_answered_bytes())
    };

    let (plan, requests, bytes) = replan().await;
    assert_eq!(plan["status"], "no_changes");
    assert!(requests <= 4, "{requests} requests");

    // A neighbour that moves in is read once, and is no part of the plan.
    rig.consul.put("app/s7/k350-theirs", large).await;
    rig.consul.put("app/s7/k351", "by hand").await;
    rig.consul.delete("app/s8/k400").await;
    for most in [bytes + 150_000, bytes + 50_000] {
        let (plan, _, bytes) = replan().await;
        assert_eq!(["create", "update", "delete"].map(|action| plan["summary"][action].clone()), [1, 1, 0]);
        assert!(bytes < most, "{bytes} bytes");
    }
    assert!(bytes < 300_000, "{bytes} bytes");
}

#[tokio::test]
async fn a_key_that_the_token_may_not_read_is_not_taken_for_absent_among_many() {
    let consul = Consul::start_with_acls().await;
    let rules = r#"key_prefix "" { policy = "write" }  key "app/s3/k150" { policy = "deny" }"#;
    let server = Server::configure(&consul.address()).env("CONSUL_HTTP_TOKEN", consul.token(rules).await).run().await;
    let keys = loose_keys();
    consul.write(keys.as_object().unwrap().keys().map(|path| (&**path, Some((&b"v"[..], 0))))).await;
    create_app(&server).await;
    server.put(&format!("{APP}/config"), json!({"format": "kv", "keys": keys})).await.ok();

    let plan = server.plan("app", json!({})).await;

    assert_eq!(plan["diagnostics"][0]["code"], "permission_denied", "{plan}");
    assert!(plan["diagnostics"][0].to_string().contains("app/s3/k150"), "{plan}");
}

#[tokio::test]
async fn at_rest_only_names_are_read_and_they_show_what_no_watch_reports() {
    let rig = Rig::start_with(|server| server.env("KVPLAN_DRIFT_SECONDS", "1")).await;
    rig.proxy.rule(|seen| seen.target.contains("&wait=").then(|| Fault::Before(Action::Hold(Default::default()))));
    let keys = numbered(300, &"x".repeat(200));
    rig.applied(&keys).await;
    rig.patch(&format!("{APP}/settings"), json!({"on_drift": "report"})).await.ok();
    let count = |word: &str| rig.proxy.requests().iter().filter(|seen| seen.target.contains(word)).count();
    let becomes = async |status: &str| {
        eventually(status, async || (workspace(&rig, "app").await["sync_status"] == status).then_some(())).await;
    };
    rig.proxy.request(|seen| seen.target.contains("keys&consistent")).await;
    rig.proxy.take_requests();
    eventually("three sweeps", async || (count("keys&consistent") >= 3).then_some(())).await;
    assert_eq!(count("recurse"), 0);

    rig.consul.put("app/k007", "by hand").await;
    becomes("drifted").await;
    rig.consul.put("app/k007", keys["app/k007"].as_str().unwrap()).await;
    becomes("in_sync").await;
    // Consul's index for the prefix does not show the delete of a parent.
    rig.consul.call(reqwest::Method::DELETE, "kv/ap?recurse", None).await;
    becomes("drifted").await;
}

#[tokio::test]
async fn one_changed_key_stores_little_and_every_version_outlives_a_sweep() {
    let mut rig = Rig::start_with(|server| server.env("KVPLAN_PLAN_RETENTION_SECONDS", "1")).await;
    let value = || format!("{:0100}", fastrand::u128(..));
    let mut keys: Value = (0..1000).map(|number| (format!("app/k{number:03}"), value())).collect();
    rig.applied(&keys).await;
    let (first, before) = (keys.clone(), rig.server.stored_bytes());
    for number in 0..10 {
        keys[format!("app/k{number}00")] = json!(value());
        rig.applied(&keys).await;
    }
    let each = (rig.server.stored_bytes() - before) / 10;
    assert!(each < 30_000, "{each} bytes for each change");

    let unapplied = rig.plan("app", json!({"mode": "destroy"})).await;
    rig.act(&unapplied, "cancel").await.ok();
    let is_pruned = async || rig.get(&Api::plan_path(&unapplied, "")).await.status == 404;
    eventually("a sweep", async || is_pruned().await.then_some(())).await;
    rig.server.restart().await;
    assert_eq!(rig.state().await, keys);
    let oldest = rig.get(&format!("{APP}/configs/1")).await.text;
    assert!(
        owning(&first)["prefixes"]["app/"].as_object().unwrap().values().all(|v| oldest.contains(v.as_str().unwrap()))
    );
}
