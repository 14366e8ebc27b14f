//! Undoing a whole rollout.

use serde_json::{Value, json};

use super::{roll_out, rollout_action, stage_names, three_stages, upload};
use crate::support::{Consul, Server, assert_holds};

/// Three stages, each with a change that is uploaded and not applied, and the keys that Consul holds.
async fn stages_with_a_change() -> (Consul, Server, Value) {
    let consul = Consul::start().await;
    let server = Server::start(&consul.address()).await;
    three_stages(&server).await;
    for name in ["dev", "staging", "prod"] {
        upload(&server, name, "new", "old").await;
    }
    let keys = consul.keys().await;
    (consul, server, keys)
}

#[tokio::test]
async fn a_rollout_is_reverted_in_the_opposite_order_and_only_once() {
    let (consul, server, before) = stages_with_a_change().await;
    server.put("/v1/workspaces/prod/lock", json!({"reason": "Not today"})).await.ok();
    let rollout = roll_out(&server, json!({"workspaces": ["*"]})).await;
    assert_eq!(rollout["status"], "halted");

    let short_id = &rollout["id"].as_str().unwrap()[..8];
    let too_short = server.post("/v1/rollouts", json!({"revert": short_id[..5]})).await.problem(422, "invalid_request");
    assert_eq!(too_short["field"], "revert");
    let revert = roll_out(&server, json!({"revert": short_id})).await;
    assert_eq!((&revert["status"], &revert["mode"]), (&json!("done"), &json!("revert")), "{revert}");
    assert_eq!(stage_names(&revert), json!(["staging", "dev"]));
    assert_eq!(consul.keys().await, before);
    assert_eq!(server.get(&format!("/v1/rollouts/{short_id}")).await.ok()["status"], "canceled");
    server.post("/v1/rollouts", json!({"revert": rollout["id"]})).await.problem(409, "nothing_to_revert");
}

#[tokio::test]
async fn after_a_later_apply_it_takes_a_pinned_revert_which_leaves_that_apply_alone() {
    let (consul, server, _) = stages_with_a_change().await;
    let rollout = roll_out(&server, json!({"workspaces": ["*"]})).await;
    upload(&server, "dev", "new", "later").await;
    server.converge("dev").await;

    let refusal = server.post("/v1/rollouts", json!({"revert": rollout["id"]})).await.problem(409, "wrong_status");
    assert_holds(refusal, &["dev", "--pin"]);
    assert_eq!(roll_out(&server, json!({"revert": rollout["id"], "pin": true})).await["status"], "done");
    let keys = consul.keys().await;
    assert_eq!([&keys["dev/a"], &keys["dev/b"], &keys["prod/a"]], ["old", "later", "old"]);
    assert_eq!(server.items("/v1/workspaces/staging/overrides").await.len(), 1);
}

#[tokio::test]
async fn a_workspace_that_another_revert_has_reached_first_counts_as_done() {
    let (consul, server, before) = stages_with_a_change().await;
    let rollout = roll_out(&server, json!({"workspaces": ["*"]})).await;
    let revert = server.post("/v1/rollouts?wait=60", json!({"revert": rollout["id"]})).await.ok();
    rollout_action(&server, &revert, "approve", json!({})).await.ok();
    let applied = server.get("/v1/workspaces/prod").await.ok()["last_applied_plan"].clone();
    let by_itself = server.plan("prod", json!({"revert": applied.as_str().unwrap()[..6]})).await;
    assert_eq!(server.apply(&by_itself).await["status"], "applied");

    assert_eq!(rollout_action(&server, &revert, "start", json!({})).await.ok()["status"], "planned");
    assert_eq!(rollout_action(&server, &revert, "start", json!({})).await.ok()["status"], "done");
    assert_eq!(consul.keys().await, before);
}

#[tokio::test]
async fn the_revert_of_a_repair_brings_back_a_hotfix_and_does_not_empty_consul_again() {
    let (consul, server, mut keys) = stages_with_a_change().await;
    consul.wipe().await;
    consul.put("prod/a", "hotfix").await;
    let repair = roll_out(&server, json!({"workspaces": ["*"], "mode": "repair"})).await;
    assert_eq!(consul.keys().await, keys);

    assert_eq!(roll_out(&server, json!({"revert": repair["id"]})).await["status"], "done");
    keys["prod/a"] = json!("hotfix");
    assert_eq!(consul.keys().await, keys);
}
