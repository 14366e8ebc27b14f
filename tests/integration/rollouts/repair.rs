//! Refilling a Consul that has lost its keys: what was applied comes back, and nothing else.

use serde_json::json;

use super::{roll_out, rollout_action, stage_names, three_stages, upload};
use crate::support::{ADMIN_TOKEN, Consul, Postgres, Server, assert_holds, eventually};

#[tokio::test]
async fn a_repair_puts_back_what_was_applied_with_its_overrides_and_no_unapplied_change() {
    let postgres = Postgres::start().await;
    for database in [None, Some(postgres.create_database().await)] {
        let consul = Consul::start().await;
        let server = Server::configure(&consul.address());
        let server = if let Some(url) = &database { server.on_postgres(url) } else { server }.run().await;
        three_stages(&server).await;
        server.apply(&server.plan("prod", json!({"set": {"prod/a": "held"}, "remove": ["prod/b"]})).await).await;
        let verify = json!({"services": ["down"], "seconds": 600});
        server.patch("/v1/workspaces/staging/settings", json!({"verify": verify})).await.ok();
        upload(&server, "dev", "unapproved", "old").await;
        let mut applied = consul.keys().await;

        consul.wipe().await;
        consul.put("dev/stray", "x").await;
        let admin = server.sign_in(ADMIN_TOKEN).await;
        eventually("the offer", async || admin.page("/").await.contains("keys of 3 workspaces").then_some(())).await;
        let offered = [("do", "create"), ("mode", "repair"), ("workspaces", "dev staging prod")];
        admin.post("/rollouts", &offered).await;
        assert_eq!(server.items("/v1/rollouts").await[0]["mode"], "repair");

        let repair = roll_out(&server, json!({"workspaces": ["*"], "mode": "repair"})).await;
        assert_eq!((&repair["status"], &repair["summary"]["create"]), (&json!("done"), &json!(5)), "{repair}");
        assert_eq!(stage_names(&repair), json!(["prod", "staging", "dev"]));
        assert!(repair["stages"][1]["plans"][0]["verification"].is_null());
        applied["dev/stray"] = json!("x");
        assert_eq!(consul.keys().await, applied);
        assert_eq!(server.items("/v1/workspaces/prod/overrides").await.len(), 2);
        eventually("the offer to go", async || (!admin.page("/").await.contains("lost the markers")).then_some(()))
            .await;

        let strays = roll_out(&server, json!({"workspaces": ["*"], "mode": "repair", "delete_strays": true})).await;
        assert_eq!(strays["summary"]["delete"], 1);
        assert_eq!(consul.keys().await.get("dev/stray"), None);
    }
}

#[tokio::test]
async fn one_workspace_that_fails_stops_no_other_and_a_second_start_finishes() {
    let consul = Consul::start().await;
    let server = Server::start(&consul.address()).await;
    three_stages(&server).await;
    let applied = consul.keys().await;
    consul.wipe().await;
    server.put("/v1/workspaces/prod/lock", json!({"reason": "An incident"})).await.ok();

    let grants = json!([{"role": "responder", "workspaces": "*"}]);
    let token = server.post("/v1/tokens", json!({"subject": "ana", "grants": grants})).await.ok();
    let responder = server.with_token(token["token"].as_str().unwrap());
    let mut request = json!({"workspaces": ["*"], "mode": "repair", "comment": "Consul was rebuilt"});
    let unapproved = responder.post("/v1/rollouts?wait=60", request.clone()).await.ok();
    rollout_action(&responder, &unapproved, "start", json!({})).await.problem(409, "approval_required");
    request["break_glass"] = json!(true);
    server.post("/v1/rollouts", request.clone()).await.problem(403, "forbidden");
    let repair = responder.post("/v1/rollouts?wait=60", request).await.ok();

    consul.put("staging/a", "written meanwhile").await;
    let halted = rollout_action(&responder, &repair, "start", json!({})).await.ok();
    assert_eq!(halted["status"], "halted", "{halted}");
    assert_eq!(consul.keys().await, json!({"dev/a": "old", "dev/b": "old", "staging/a": "written meanwhile"}));

    server.delete("/v1/workspaces/prod/lock").await.ok();
    assert_eq!(rollout_action(&responder, &repair, "start", json!({})).await.ok()["status"], "planned");
    assert_eq!(rollout_action(&responder, &repair, "start", json!({})).await.ok()["status"], "done");
    assert_eq!(consul.keys().await, applied);
    assert_holds(rollout_action(&server, &repair, "approve", json!({})).await.problem(409, "wrong_status"), &["done"]);
}
