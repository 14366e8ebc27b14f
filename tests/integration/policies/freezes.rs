//! Freezes, and what passes them.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{assert_holds, databases, frozen, plan_of, save, until_status};
use crate::support::{ADMIN_TOKEN, APP, Api, BATCH, Rig, codes, eventually, numbered};

#[tokio::test]
async fn a_freeze_refuses_an_apply_lets_a_running_one_finish_and_lifts_no_lock() {
    let rig = Rig::start().await;
    let (running, gate) = (rig.approved(&numbered(BATCH + 1, "a")).await, rig.hold_batch(1));
    rig.act(&running, "apply").await.ok();
    gate.reached().await;
    save(&rig, "sale", frozen()).await;
    gate.release().await;
    assert_eq!(rig.settled(&running).await["status"], "applied");

    let plan = rig.approved(&json!({"app/a": "1"})).await;
    assert_eq!(plan["freeze"], json!({"policy": "sale", "reason": "Sale", "until": "2199-01-01T07:00:00Z"}));
    assert_holds(rig.act(&plan, "apply").await.problem(409, "frozen"), &["Sale", "2199-01-01 08:00 Europe/Berlin"]);
    let revert = rig.act(&rig.plan("app", json!({"mode": "revert"})).await, "approve").await.ok();
    rig.act(&revert, "apply").await.problem(409, "frozen");

    rig.put(&format!("{APP}/lock"), json!({"reason": "Incident"})).await.ok();
    rig.delete("/v1/policies/sale").await.ok();
    rig.act(&plan, "apply").await.problem(409, "workspace_locked");
    rig.delete(&format!("{APP}/lock")).await.ok();
    assert_eq!(rig.apply(&plan).await["status"], "applied");
}

#[tokio::test]
async fn a_plan_that_would_apply_itself_does_so_when_the_time_is_up() {
    let mut rig = Rig::start().await;
    rig.patch(&format!("{APP}/settings"), json!({"required_approvals": 0, "auto_apply": "always"})).await.ok();
    save(&rig, "sale", frozen()).await;
    let plan = plan_of(&rig, json!({"app/a": "1"})).await;
    assert_eq!((&plan["status"], codes(&plan)), (&json!("approved"), vec!["waiting"]));
    rig.server.restart().await;

    let end = Timestamp::now() + SignedDuration::from_secs(2);
    save(&rig, "sale", json!({"freezes": [{"to": end}]})).await;
    until_status(&rig, &plan, "applied").await;
    let started = &rig.get("/v1/audit?action=plan.apply").await.ok()["items"][0]["time"];
    assert!(started.as_str().unwrap().parse::<Timestamp>().unwrap() + SignedDuration::from_millis(1) >= end);
}

#[tokio::test]
async fn breaking_the_glass_and_an_automatic_revert_pass_freezes_and_groups() {
    let rig = Rig::start().await;
    rig.applied(&json!({"app/db/host": "old"})).await;
    let verify = json!({"services": ["db"], "seconds": 600, "on_failure": "revert"});
    rig.patch(&format!("{APP}/settings"), json!({"verify": verify})).await.ok();
    let harmful = rig.applied(&json!({"app/db/host": "new"})).await;
    let mut policy = frozen();
    (policy["approvals"], policy["rules"]) =
        (databases()["approvals"].clone(), json!([{"condition": "plan.mode != \"revert\""}]));
    save(&rig, "strict", policy).await;

    let verdict = json!({"status": "failed", "comment": "It hurts"});
    rig.post(&Api::plan_path(&harmful, "/verification"), verdict).await.ok();
    eventually("the revert", async || (rig.state().await == json!({"app/db/host": "old"})).then_some(())).await;

    let responder = rig.person("rae", &[("responder", "app")]).await;
    let plan =
        responder.plan("app", json!({"set": {"app/db/host": "spare"}, "break_glass": true, "comment": "Now"})).await;
    assert_eq!(responder.apply(&plan).await["status"], "applied");
}

#[tokio::test]
async fn a_rollout_waits_at_a_frozen_stage_and_says_so() {
    let rig = Rig::start().await;
    for (name, after) in [("staging", json!([])), ("prod", json!(["staging"]))] {
        let config = json!({"format": "kv", "prefixes": {format!("{name}/"): {"a": "1"}}});
        let settings = json!({"required_approvals": 0, "after": after});
        rig.post("/v1/workspaces", json!({"name": name, "config": config, "settings": settings})).await.ok();
    }
    save(&rig, "sale", json!({"workspaces": ["prod"], "freezes": frozen()["freezes"]})).await;
    let rollout = rig.post("/v1/rollouts?wait=60", json!({"workspaces": ["staging", "prod"]})).await.ok();
    let path = format!("/v1/rollouts/{}", rollout["id"].as_str().unwrap());
    assert_holds(rig.sign_in(ADMIN_TOKEN).await.page(&path["/v1".len()..]).await, &["Sale"]);
    rig.post(&format!("{path}/start"), json!({})).await.ok();
    let wait = eventually("the wait", async || {
        let wait = rig.get(&path).await.ok()["waiting_for"].as_str()?.to_owned();
        wait.starts_with("prod: ").then_some(wait)
    })
    .await;
    assert_holds(wait, &["Sale"]);
    assert_eq!(rig.consul.keys().await, json!({"staging/a": "1"}));
    rig.delete("/v1/policies/sale").await.ok();
    assert_eq!(rig.get(&format!("{path}?wait=60")).await.ok()["status"], "done");
}

#[tokio::test]
async fn no_save_shortens_a_freeze_that_was_made_on_the_spot() {
    let rig = Rig::start().await;
    let freeze = |until: &str| rig.server.command().args(["freeze", "app", "--until", until, "-m", "Sale"]).output();
    assert!(freeze("2199-01-01").unwrap().status.success());
    let name = rig.get(APP).await.ok()["freeze"]["policy"].as_str().unwrap().to_owned();
    let until = |end: &str| json!({"workspaces": ["app"], "freezes": [{"to": end}]});

    let problem = rig.put(&format!("/v1/policies/{name}"), until("2198-01-01")).await.problem(422, "invalid_request");
    assert_holds(problem, &["frozen for longer already", "Sale"]);
    let setup = json!({"setup": {"policies": {&name: until("2198-01-01")}}});
    rig.post("/v1/setup/apply", setup).await.problem(422, "invalid_config");
    assert_holds(String::from_utf8(freeze("2h").unwrap().stderr).unwrap(), &["frozen for longer already"]);
    rig.put(&format!("/v1/policies/{name}"), until("2200-01-01")).await.ok();
}

#[tokio::test]
async fn a_freeze_that_is_over_is_refused_unless_it_is_saved_already() {
    let rig = Rig::start().await;
    let policy = |to: &str| json!({"workspaces": ["*"], "freezes": [{"to": to}]});
    for (to, cause) in [("27-01-02", "a year of four digits"), ("2020-01-02", "over already")] {
        assert_holds(
            rig.put("/v1/policies/sale", policy(to)).await.problem(422, "invalid_request"),
            &["freezes[0].to", cause],
        );
    }
    let end = Timestamp::now() + SignedDuration::from_secs(2);
    save(&rig, "sale", policy(&end.to_string())).await;
    eventually("the freeze's end", async || (Timestamp::now() > end).then_some(())).await;
    save(&rig, "sale", policy(&end.to_string())).await;
}
