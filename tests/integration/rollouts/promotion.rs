//! The ways in which a bad value could get past staging, or a good one be undone.

use serde_json::json;

use super::stages::{FOR_EVER, Stages, blocker_kinds};
use super::{create, upload, verdict};
use crate::support::{codes, eventually};

#[tokio::test]
async fn an_unrelated_push_does_not_pass_on_top_of_harm_and_a_mend_does() {
    let stages = Stages::start(3, "report").await;
    stages.push_harm().await;
    let [unrelated, _] = stages.push("bad", "new").await;
    let found = verdict(&stages, &unrelated).await;
    assert_eq!([&found["status"], &found["measured"][0]["before"]], [&json!("failed"), &json!(3)]);
    stages.production_is_held().await;

    let [mend, _] = stages.push("good", "newer").await;
    stages.set_instances("a").await;
    stages.until("prod/a", "good").await;
    assert_eq!(stages.get("/v1/workspaces/staging").await.ok()["passed"]["plan"], mend["id"]);
}

#[tokio::test]
async fn a_second_push_waits_for_the_verification_and_one_that_goes_ahead_is_reverted_with_the_first() {
    let stages = Stages::start(FOR_EVER, "revert").await;
    let [first, _] = stages.push("bad", "old").await;
    let [second, _] = stages.push("bad", "new").await;
    assert_eq!((&second["status"], blocker_kinds(&second)), (&json!("approved"), vec!["verification"]));
    assert!(codes(&second).contains(&"joins_verification"));

    stages.apply(&second).await;
    stages.set_instances("A").await;
    for plan in [&first, &second] {
        assert_eq!(verdict(&stages, plan).await["status"], "failed");
    }
    stages.until("staging/a", "old").await;
    assert_eq!(stages.consul.keys().await["staging/b"], "old");
    assert!(stages.production_is_held().await.contains("was reverted"));
    let reason = stages.get("/v1/workspaces/staging").await.ok()["sync_reason"].to_string();
    assert!(reason.contains("reverted automatically"), "{reason}");
    stages.end_verification(&first, "passed").await.problem(409, "wrong_status");
}

#[tokio::test]
async fn a_revert_of_the_automatic_revert_is_verified_but_not_undone() {
    let stages = Stages::start(FOR_EVER, "revert").await;
    stages.push_harm().await;
    stages.until("staging/a", "old").await;
    stages.set_instances("a").await;

    let redone = stages.apply(&stages.plan("staging", json!({"mode": "revert"})).await).await;
    assert!(stages.production_is_held().await.contains("is running"));
    stages.set_instances("A").await;
    let found = verdict(&stages, &redone).await;
    assert_eq!([&found["status"], &found["revert"]], [&json!("failed"), &json!(null)]);
    stages.production_is_held().await;
}

#[tokio::test]
async fn a_value_that_an_override_hid_is_verified_when_it_is_released() {
    let stages = Stages::start(FOR_EVER, "revert").await;
    assert_eq!(stages.plan("staging", json!({"set": {"staging/a": "held"}})).await["verification"], json!(null));
    stages.push("bad", "old").await;
    assert!(stages.production_is_held().await.contains("overrides hide"));

    let release = stages.plan("staging", json!({"release": ["staging/a"]})).await;
    assert_eq!(release["verification"]["status"], "running");
    stages.production_is_held().await;
    stages.end_verification(&release, "passed").await.ok();
    stages.until("prod/a", "bad").await;
}

#[tokio::test]
async fn a_value_that_was_replaced_by_hand_has_not_been_tried() {
    let stages = Stages::start(4, "revert").await;
    let [plan, _] = stages.push("bad", "old").await;
    stages.consul.put("staging/a", "hotfix").await;
    let found = verdict(&stages, &plan).await;
    assert!(found["status"] == "inconclusive" && found["reason"].to_string().contains("staging/a"), "{found}");
    stages.production_is_held().await;
}

#[tokio::test]
async fn a_new_instance_does_not_make_up_for_a_broken_one_and_an_operator_can_pass_the_failure() {
    let stages = Stages::start(FOR_EVER, "report").await;
    let [plan, _] = stages.push("new", "old").await;
    stages.set_instances("dA").await;
    let found = verdict(&stages, &plan).await;
    assert_eq!([&found["status"], &found["measured"][0]["now"]], [&json!("failed"), &json!(3)]);
    stages.production_is_held().await;

    stages.end_verification(&plan, "passed").await.ok();
    stages.until("prod/a", "new").await;
}

#[tokio::test]
async fn time_down_adds_up_and_the_default_grace_outlasts_a_reload() {
    let stages = Stages::start(FOR_EVER, "report").await;
    let settings = "/v1/workspaces/staging/settings";
    stages
        .patch(settings, json!({"verify": {"services": ["web"], "seconds": 5, "grace_seconds": 5}}))
        .await
        .problem(422, "invalid_request");
    assert_eq!(
        stages.patch(settings, json!({"verify": {"services": ["web"]}})).await.ok()["verify"]["grace_seconds"],
        30
    );
    stages
        .patch(settings, json!({"verify": {"services": ["web"], "seconds": FOR_EVER, "grace_seconds": 3}}))
        .await
        .ok();

    let [plan, _] = stages.push("bad", "old").await;
    let mut spells = 0;
    // Each spell ends as soon as kvplan has seen it.
    while stages.settled(&plan).await["verification"]["status"] == "running" {
        for (letter, count) in [("A", 2), ("a", 3)] {
            stages.set_instances(letter).await;
            eventually("a reading", async || {
                let found = stages.settled(&plan).await["verification"].clone();
                (found["measured"][0]["now"] == count || found["status"] != "running").then_some(())
            })
            .await;
        }
        spells += 1;
    }
    assert!(verdict(&stages, &plan).await["status"] == "failed" && spells > 1, "{spells}");
}

#[tokio::test]
async fn a_value_that_failed_in_staging_needs_a_new_approval_in_production_and_never_applies_itself() {
    let stages = Stages::start(FOR_EVER, "revert").await;
    stages.patch("/v1/workspaces/prod/settings", json!({"required_approvals": 1})).await.ok();
    let [_, production] = stages.push("bad", "old").await;
    stages.act(&production, "approve").await.ok();
    stages.set_instances("A").await;
    let has_warning =
        async || Some(stages.settled(&production).await).filter(|plan| codes(plan).contains(&"failed_upstream"));
    let warned = eventually("the warning", has_warning).await;
    assert_eq!([&warned["status"], &warned["approvals"]], [&json!("planned"), &json!([])]);

    stages.until("staging/a", "old").await;
    stages.set_instances("a").await;
    upload(&stages, "staging", "good", "old").await;
    stages.end_verification(&stages.plan("staging", json!({})).await, "passed").await.ok();
    stages.act(&production, "apply").await.problem(409, "approval_required");
    let approved = stages.settled(&stages.act(&production, "approve").await.ok()).await;
    assert_eq!((&approved["status"], blocker_kinds(&approved)), (&json!("approved"), vec!["warning"]));
    assert!(codes(&stages.plan("prod", json!({})).await).contains(&"failed_upstream"));
    assert_eq!(stages.apply(&approved).await["status"], "applied");
}

#[tokio::test]
async fn a_stage_that_holds_back_a_change_cannot_be_deleted_and_any_other_says_whom_it_affects() {
    let stages = Stages::start(FOR_EVER, "revert").await;
    create(&stages, "backup", json!({"after": ["staging"]})).await;
    stages.patch("/v1/workspaces/backup/settings", json!({"after": ["stagign"]})).await.problem(422, "invalid_request");
    let expected = json!({"blocks": ["backup"], "releases": ["prod"], "hidden": 0});
    assert_eq!(stages.delete("/v1/workspaces/staging?dry_run=true").await.with_status(200), expected);
    let own_admin = stages.person("owen", &[("admin", "staging")]).await;
    assert_eq!(
        own_admin.delete("/v1/workspaces/staging?dry_run=true").await.ok(),
        json!({"blocks": [], "releases": [], "hidden": 2})
    );

    stages.push_harm().await;
    stages.until("staging/a", "old").await;
    stages.delete("/v1/workspaces/staging?forget=true").await.problem(409, "holds_back_change");
    stages.patch("/v1/workspaces/staging/settings", json!({"verify": null})).await.ok();
    stages.production_is_held().await;

    stages.push("old", "old").await;
    assert_eq!(stages.delete("/v1/workspaces/staging?forget=true").await.with_status(200), expected);
}

#[tokio::test]
async fn an_override_or_a_repair_calls_off_no_automatic_revert_and_outlasts_it() {
    let stages = Stages::start(FOR_EVER, "revert").await;
    let [plan, _] = stages.push("bad", "old").await;
    stages.consul.put("staging/b", "by hand").await;
    for request in [json!({"repair": ["staging/b"]}), json!({"set": {"staging/b": "held"}})] {
        assert_eq!(stages.apply(&stages.plan("staging", request).await).await["status"], "applied");
    }
    assert_eq!(stages.settled(&plan).await["verification"]["status"], "running");

    stages.set_instances("A").await;
    stages.until("staging/a", "old").await;
    assert_eq!(stages.consul.keys().await["staging/b"], "held");
    assert_eq!(stages.items("/v1/workspaces/staging/overrides").await.len(), 1);
}
