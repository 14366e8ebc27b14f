//! Applies, starts and releases at a chosen time: once, through a crash, and only if every gate is open.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{create, roll_out, rollout_action, three_stages, until_keys, upload};
use crate::support::{Api, Consul, Postgres, Receiver, Server, codes, eventually};

fn in_seconds(seconds: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_secs(seconds)
}

async fn schedule(api: &Api, plan: &Value, seconds: i64) -> Value {
    api.post(&Api::plan_path(plan, "/apply"), json!({"at": in_seconds(seconds)})).await.ok()
}

async fn count_in_audit(api: &Api, action: &str) -> usize {
    api.items(&format!("/v1/audit?action={action}")).await.len()
}

#[tokio::test]
async fn an_apply_and_a_release_happen_once_on_two_servers_of_which_one_dies() {
    let (consul, postgres) = tokio::join!(Consul::start(), Postgres::start());
    let url = postgres.create_database().await;
    let start = || Server::configure(&consul.address()).on_postgres(&url).env("KVPLAN_LEASE_SECONDS", "2").run();
    let mut first = start().await;
    let second = start().await;
    let third = start().await;
    create(&first, "web", json!({"auto_apply": "always"})).await;
    create(&first, "api", json!({})).await;

    upload(&first, "web", "new", "old").await;
    let plan = first.plan("web", json!({})).await;
    schedule(&first, &plan, 3600).await;
    let approved = first.act(&plan, "approve").await.ok();
    assert_eq!((&approved["status"], &approved["blockers"][0]["kind"]), (&json!("approved"), &json!("schedule")));
    let held = first.plan("api", json!({"set": {"api/a": "held"}, "until": in_seconds(4)})).await;
    assert_eq!(first.apply(&held).await["status"], "applied");
    let at: Timestamp = serde_json::from_value(schedule(&first, &plan, 2).await["schedule"]["at"].clone()).unwrap();
    first.kill();

    until_keys(&consul, json!({"api/a": "old", "api/b": "old", "web/a": "new", "web/b": "old"})).await;
    assert!(Timestamp::now() >= at);
    eventually("the override to end", async || {
        second.items("/v1/workspaces/api/overrides").await.is_empty().then_some(())
    })
    .await;
    assert_eq!(count_in_audit(&third, "plan.apply").await, 5);
    assert_eq!(third.items("/v1/workspaces/api/plans").await[0]["origin"], "expiry");
}

#[tokio::test]
async fn a_shut_gate_or_a_stale_plan_writes_nothing_and_is_announced() {
    let (consul, receiver) = tokio::join!(Consul::start(), Receiver::start());
    let server = Server::start(&consul.address()).await;
    create(&server, "web", json!({"notifications": [{"url": receiver.url()}]})).await;
    upload(&server, "web", "new", "old").await;
    let plan = server.plan("web", json!({})).await;
    server
        .post(&Api::plan_path(&plan, "/apply"), json!({"at": in_seconds(-1000)}))
        .await
        .problem(422, "invalid_request");

    schedule(&server, &plan, 0).await;
    receiver.nth(1, "plan.schedule_missed").await;
    let missed = server.act(&plan, "approve").await.ok();
    assert_eq!((&missed["schedule"], codes(&missed)), (&Value::Null, vec!["schedule_missed"]));

    schedule(&server, &plan, 3600).await;
    assert_eq!(server.delete(&Api::plan_path(&plan, "/schedule")).await.ok()["blockers"], json!([]));
    schedule(&server, &plan, 3600).await;
    upload(&server, "web", "newer", "old").await;
    assert_eq!(receiver.nth(2, "plan.schedule_missed").await["plan"], plan["id"]);

    let plan = server.plan("web", json!({})).await;
    server.act(&plan, "approve").await.ok();
    consul.put("web/a", "hotfix").await;
    schedule(&server, &plan, 0).await;
    assert_eq!(receiver.nth(3, "plan.schedule_missed").await["plan"], plan["id"]);
    assert_eq!(consul.keys().await["web/a"], "hotfix");
}

#[tokio::test]
async fn a_rollout_starts_at_its_time_unless_a_plan_of_it_has_gone_stale() {
    let (consul, receiver) = tokio::join!(Consul::start(), Receiver::start());
    let server = Server::start(&consul.address()).await;
    three_stages(&server).await;
    server.patch("/v1/workspaces/prod/settings", json!({"notifications": [{"url": receiver.url()}]})).await.ok();
    for name in ["dev", "staging", "prod"] {
        upload(&server, name, "new", "old").await;
    }
    let rollout = server.post("/v1/rollouts?wait=60", json!({"workspaces": ["*"]})).await.ok();
    let path = format!("/v1/rollouts/{}", rollout["id"].as_str().unwrap());
    let start_in =
        async |seconds| rollout_action(&server, &rollout, "start", json!({"at": in_seconds(seconds)})).await.ok();
    rollout_action(&server, &rollout, "approve", json!({})).await.ok();
    let first = &start_in(3600).await["stages"][0]["plans"][0];
    assert_eq!(first["blockers"][0]["kind"], "schedule");
    server.delete(&Api::plan_path(first, "/schedule")).await.problem(409, "wrong_status");
    assert!(server.delete(&format!("{path}/schedule")).await.ok()["schedule"].is_null());

    start_in(5).await;
    upload(&server, "prod", "newer", "old").await;
    receiver.nth(1, "plan.schedule_missed").await;
    assert_eq!(consul.keys().await["dev/a"], "old");

    assert_eq!(start_in(0).await["status"], "planned", "the stale plan is only made again");
    rollout_action(&server, &rollout, "approve", json!({})).await.ok();
    start_in(1).await;
    eventually("the rollout", async || (server.get(&path).await.ok()["status"] == "done").then_some(())).await;
    assert_eq!(consul.keys().await["prod/a"], "newer");
}

#[tokio::test]
async fn an_override_stays_if_its_key_or_its_configuration_has_changed_or_if_it_is_extended() {
    let (consul, receiver) = tokio::join!(Consul::start(), Receiver::start());
    let server = Server::start(&consul.address()).await;
    let hold = async |name: &str, seconds| {
        let plan = server.plan(name, json!({"set": {format!("{name}/a"): "held"}, "until": in_seconds(seconds)})).await;
        assert_eq!(server.apply(&plan).await["status"], "applied", "{plan}");
    };
    for name in ["extended", "written", "configured"] {
        create(&server, name, json!({"notifications": [{"url": receiver.url()}]})).await;
    }
    hold("extended", 4).await;
    hold("extended", 3600).await;
    hold("written", 4).await;
    consul.put("written/a", "hotfix").await;
    hold("configured", 6).await;
    upload(&server, "configured", "new", "old").await;
    server.converge("configured").await;

    receiver.nth(2, "override.not_released").await;
    let keys = consul.keys().await;
    assert_eq!([&keys["extended/a"], &keys["written/a"], &keys["configured/a"]], ["held", "hotfix", "held"]);
    assert_eq!(codes(&server.items("/v1/workspaces/written/plans").await[0]), ["changed_since"]);
    assert_eq!(server.items("/v1/workspaces/extended/plans").await[0]["origin"], "request");
    server
        .post("/v1/workspaces/written/plans", json!({"release": ["written/a"], "until": in_seconds(9)}))
        .await
        .problem(422, "invalid_request");
}

#[tokio::test]
async fn an_override_whose_time_ran_out_in_an_empty_consul_is_released_after_the_repair() {
    let consul = Consul::start().await;
    let server = Server::start(&consul.address()).await;
    create(&server, "web", json!({})).await;
    let configured = consul.keys().await;
    let held = server.plan("web", json!({"set": {"web/a": "held"}, "until": in_seconds(4)})).await;
    assert_eq!(server.apply(&held).await["status"], "applied");
    server.put("/v1/workspaces/web/lock", json!({"reason": "Until Consul is empty"})).await.ok();
    consul.wipe().await;
    server.delete("/v1/workspaces/web/lock").await.ok();
    let is_overdue =
        async || server.get("/v1/workspaces/web").await.ok()["sync_reason"].to_string().contains("outlasted");
    eventually("the release to be refused", async || is_overdue().await.then_some(())).await;

    assert_eq!(roll_out(&server, json!({"workspaces": ["web"], "mode": "repair"})).await["status"], "done");
    until_keys(&consul, configured).await;
    assert!(!is_overdue().await);
}
