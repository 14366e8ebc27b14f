//! A plan's life: its statuses, its text, undoing it, and what holds it back.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{APP, Api, Reply, Rig, codes, numbered, owning};

async fn text(api: &Api, plan: &Value) -> String {
    Reply::of(api.request(Method::GET, &Api::plan_path(plan, "")).header("accept", "text/plain")).await.text
}

#[tokio::test]
async fn only_an_approved_plan_is_applied_and_only_once() {
    let rig = Rig::start().await;
    rig.put(&format!("{APP}/config"), owning(&json!({"app/a": "1"}))).await.ok();
    let plan = rig.post(&format!("{APP}/plans?wait=60"), json!({})).await.with_status(201);
    rig.act(&plan, "apply").await.problem(409, "approval_required");
    for (action, status) in [("reject", "rejected"), ("cancel", "canceled")] {
        let ended = rig.plan("app", json!({})).await;
        assert_eq!(rig.act(&ended, action).await.ok()["status"], status);
        assert_eq!((rig.act(&ended, "approve").await.status, rig.act(&ended, "apply").await.status), (409, 409));
    }
    let speculative = rig.plan("app", json!({"config": owning(&json!({"app/b": "2"}))})).await;
    rig.act(&speculative, "apply").await.problem(409, "speculative_plan");
    assert_eq!(rig.consul.keys().await, json!({}));

    rig.apply(&plan).await;
    rig.consul.put("app/a", "hotfix").await;

    assert_eq!(rig.act(&plan, "apply").await.with_status(200)["status"], "applied");
    assert_eq!(rig.consul.keys().await, json!({"app/a": "hotfix"}));
}

#[tokio::test]
async fn what_bears_on_the_diff_makes_open_plans_stale() {
    let rig = Rig::start().await;
    let keys = json!({"app/a": "1"});
    for (method, route, body, status) in [
        (Method::PUT, "config", owning(&keys), "approved"),
        (Method::PATCH, "settings", json!({"on_drift": "report"}), "approved"),
        (Method::PUT, "config", owning(&json!({"app/a": "2"})), "stale"),
        (Method::PUT, "variables/port", json!({"value": 1}), "stale"),
        (Method::PATCH, "settings", json!({"ignore": ["app/run/**"]}), "stale"),
        (Method::PATCH, "settings", json!({"whitespace": "ignore"}), "stale"),
    ] {
        let plan = rig.approved(&keys).await;
        Reply::of(rig.request(method, &format!("{APP}/{route}")).json(&body)).await.ok();
        assert_eq!(rig.settled(&plan).await["status"], status, "{route} {body}");
        if status == "stale" {
            rig.act(&plan, "apply").await.problem(409, "plan_stale");
        }
    }
}

#[tokio::test]
async fn changes_are_paged_in_path_order_and_filtered() {
    let rig = Rig::start().await;
    rig.applied(&json!({"app/gone": "1"})).await;
    let plan = rig.approved(&numbered(1000, "new")).await;
    let paths = async |query: &str| -> Vec<String> {
        let changes = rig.items(&Api::plan_path(&plan, &format!("/changes{query}"))).await;
        changes.iter().map(|change| change["path"].as_str().unwrap().to_owned()).collect()
    };

    let all = paths("").await;
    assert!(all.len() == 1001 && all.is_sorted());
    assert_eq!(paths("?action=delete").await, ["app/gone"]);
    assert_eq!(paths("?prefix=app/k99").await.len(), 10);
}

#[tokio::test]
async fn the_text_of_a_plan_tells_its_changes_apart() {
    let rig = Rig::start().await;
    let long = |middle: &str| format!("one\ntwo\n{middle}\nfour\nfive\n");
    let kept = json!({"value": "x", "delete": false});
    let first = json!({"host": "a", "padded": "b", "long": long("three"), "old": "c"});
    rig.put(&format!("{APP}/config"), json!({"format": "kv", "prefixes": {"app/": first}, "keys": {"kept": kept}}))
        .await
        .ok();
    rig.converge("app").await;
    rig.consul.put("app/host", "hotfix").await;
    let secret = json!({"value": "hunter2", "sensitive": true});
    let second = json!({"host": "a", "padded": "b ", "long": long("3"), "password": secret, "new": "\u{1b}[2J"});
    rig.put(&format!("{APP}/config"), json!({"format": "kv", "prefixes": {"app/": second}})).await.ok();

    let shown = text(&rig, &rig.plan("app", json!({})).await).await;

    assert_eq!(shown.split_once('\n').unwrap().1, include_str!("../cases/plan.txt"), "{shown}");
}

#[tokio::test]
async fn auto_apply_stops_at_deletes_and_destroys() {
    let rig = Rig::start().await;
    rig.patch(&format!("{APP}/settings"), json!({"required_approvals": 0, "auto_apply": "without_deletes"})).await.ok();
    let status_of = async |keys: Value, request: Value| {
        rig.put(&format!("{APP}/config"), owning(&keys)).await.ok();
        rig.plan("app", request).await["status"].clone()
    };
    assert_eq!(status_of(json!({"app/a": "1"}), json!({})).await, "applied");
    assert_eq!(status_of(json!({"app/b": "1"}), json!({})).await, "approved");

    rig.patch(&format!("{APP}/settings"), json!({"auto_apply": "always"})).await.ok();
    assert_eq!(status_of(json!({"app/b": "1"}), json!({"adopt": true})).await, "approved");
    assert_eq!(status_of(json!({"app/b": "1"}), json!({"mode": "destroy"})).await, "approved");
    assert_eq!(status_of(json!({"app/b": "1"}), json!({})).await, "applied");
    assert_eq!(rig.consul.keys().await, json!({"app/b": "1"}));
}

#[tokio::test]
async fn a_revert_brings_back_hotfixes_and_strays() {
    let rig = Rig::start().await;
    let declared = json!({"app/a": "1", "app/b": "1"});
    let first = rig.applied(&declared).await;
    rig.consul.write([("app/a", Some((&b"hotfix"[..], 7))), ("app/stray", Some((&b"\xff"[..], 0)))]).await;
    let contents = async || -> Vec<_> {
        rig.consul.entries().await.into_iter().map(|(path, stored)| (path, stored.bytes, stored.flags)).collect()
    };
    let before = contents().await;
    let regretted = rig.applied(&json!({"app/a": "2", "app/c": "2"})).await;
    rig.patch(&format!("{APP}/settings"), json!({"auto_apply": "always"})).await.ok();

    rig.post(&format!("{APP}/plans"), json!({"mode": "revert", "revert": first["id"]}))
        .await
        .problem(409, "not_revertible");
    let revert = rig.plan("app", json!({"mode": "revert", "revert": regretted["id"]})).await;
    assert_eq!(rig.act(&revert, "approve").await.ok()["status"], "approved");
    assert_eq!(rig.apply(&rig.settled(&revert).await).await["status"], "applied");

    assert_eq!((contents().await, rig.state().await), (before, declared));
    assert_eq!(rig.get(APP).await.ok()["settings"]["auto_apply"], "off");
}

#[tokio::test]
async fn a_failed_apply_is_reverted_as_far_as_it_got() {
    let rig = Rig::start().await;
    rig.applied(&numbered(200, "old")).await;
    let (plan, gate) = (rig.approved(&numbered(200, "new")).await, rig.hold_batch(1));
    rig.act(&plan, "apply").await.ok();
    gate.reached().await;
    rig.consul.put("app/k100", "hotfix").await;
    gate.release().await;
    assert_eq!(rig.settled(&plan).await["status"], "failed");

    rig.apply(&rig.plan("app", json!({"mode": "revert", "revert": plan["id"]})).await).await;

    let mut expected = numbered(200, "old");
    assert_eq!(rig.state().await, expected);
    expected["app/k100"] = json!("hotfix");
    assert_eq!(rig.consul.keys().await, expected);
}

#[tokio::test]
async fn an_earlier_version_is_planned_and_each_key_has_its_history() {
    let rig = Rig::start().await;
    rig.applied(&json!({"app/a": "1", "app/b": "1"})).await;
    rig.applied(&json!({"app/a": "2", "app/b": "1"})).await;
    rig.post(&format!("{APP}/plans"), json!({"config_version": 9})).await.problem(422, "invalid_request");

    let back = rig.apply(&rig.plan("app", json!({"config_version": 1})).await).await;

    let history = rig.items(&format!("{APP}/history?path=app/a")).await;
    assert_eq!(history.iter().map(|entry| &entry["after"]["value"]).collect::<Vec<_>>(), ["1", "2", "1"]);
    assert_eq!((&history[0]["plan"], &history[0]["approvers"]), (&back["id"], &json!(["admin"])));
    assert_eq!(rig.items(&format!("{APP}/history?path=app/b")).await.len(), 1);
}

#[tokio::test]
async fn a_freeze_names_its_holder_and_reason() {
    let rig = Rig::start().await;
    rig.put(&format!("{APP}/lock"), json!({"reason": "Release week"})).await.ok();
    let plan = rig.approved(&json!({"app/a": "1"})).await;

    let refusal = rig.act(&plan, "apply").await.problem(409, "workspace_locked")["detail"].to_string();
    assert!(refusal.contains("admin") && refusal.contains("Release week"), "{refusal}");

    rig.delete(&format!("{APP}/lock")).await.ok();
    assert_eq!(rig.apply(&plan).await["status"], "applied");
}

#[tokio::test]
async fn what_is_exported_is_adopted_without_a_write() {
    let rig = Rig::start().await;
    rig.consul.write([("app/text", Some((&b" a\r\n"[..], 3))), ("app/bytes", Some((&b"\0\xff"[..], 0)))]).await;
    rig.consul.put("app/folder/", "").await;
    let before = rig.consul.entries().await;
    rig.put(&format!("{APP}/config"), owning(&json!({}))).await.ok();
    assert_eq!(codes(&rig.plan("app", json!({})).await), ["prefix_not_empty"]);

    rig.put(&format!("{APP}/config"), rig.get(&format!("{APP}/export?prefix=app/")).await.ok()).await.ok();

    assert_eq!(rig.converge("app").await["summary"]["adopt"], 3);
    assert_eq!(rig.consul.entries().await, before);
}

#[tokio::test]
async fn a_variable_that_the_format_cannot_use_is_warned_of() {
    let rig = Rig::start().await;
    rig.put(&format!("{APP}/config"), owning(&json!({"app/port": "${port}"}))).await.ok();

    let plan = rig.plan("app", json!({"variables": {"port": 80}})).await;

    assert_eq!((&plan["status"], codes(&plan)), (&json!("planned"), vec!["unused_variable"]));
    assert_eq!(plan["diagnostics"][0]["summary"], r#"the variable "port" is not used"#);
}
