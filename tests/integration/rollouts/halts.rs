//! A rollout that meets trouble: it halts, applies nothing more, and can always be made to go on.

use serde_json::{Value, json};

use super::stages::{FOR_EVER, Stages};
use super::{upload, verdict};
use crate::support::{Api, Repository, eventually};

const MAIN_TF: &str = r#"
variable "a" {}
resource "consul_key_prefix" "all" {
  path_prefix = "${terraform.workspace}/"
  subkeys     = { a = var.a, b = "old" }
}
"#;

async fn act(api: &Api, rollout: &Value, action: &str) -> Value {
    api.post(&format!("/v1/rollouts/{}/{action}", rollout["id"].as_str().unwrap()), json!({})).await.ok()
}

async fn until(api: &Api, rollout: &Value, status: &str) -> Value {
    let path = format!("/v1/rollouts/{}", rollout["id"].as_str().unwrap());
    eventually(status, async || Some(api.get(&path).await.ok()).filter(|seen| seen["status"] == status)).await
}

async fn planned(api: &Api) -> Value {
    api.post("/v1/rollouts?wait=60", json!({"workspaces": ["*"]})).await.with_status(201)
}

/// Returns staging's plan, once that is being verified.
async fn started(stages: &Stages, rollout: &Value) -> Value {
    let plan = act(stages, rollout, "start").await["stages"][0]["plans"][0].clone();
    eventually("the first stage", async || Some(stages.settled(&plan).await).filter(|plan| plan["status"] == "applied"))
        .await
}

async fn share(api: &Api, value: &str) {
    api.put("/v1/variable-sets/all", json!({"workspaces": ["*"], "variables": {"a": {"value": value}}})).await.ok();
}

#[tokio::test]
async fn after_a_mend_in_every_stage_it_plans_them_all_again_and_keeps_the_failure_on_record() {
    let stages = Stages::start(FOR_EVER, "report").await;
    for name in ["staging", "prod"] {
        upload(&stages, name, "bad", "old").await;
    }
    let rollout = planned(&stages).await;
    let failed = started(&stages, &rollout).await;
    stages.set_instances("A").await;
    assert!(until(&stages, &rollout, "halted").await["reason"].to_string().contains("mend the configuration"));

    for name in ["staging", "prod"] {
        upload(&stages, name, "good", "old").await;
    }
    act(&stages, &rollout, "start").await;
    until(&stages, &rollout, "planned").await;
    stages.end_verification(&started(&stages, &rollout).await, "passed").await.ok();
    let done = until(&stages, &rollout, "done").await;
    assert_eq!((&done["halts"][0]["plan"], &stages.consul.keys().await["prod/a"]), (&failed["id"], &json!("good")));
}

#[tokio::test]
async fn in_git_its_plans_stay_in_it_and_a_variable_that_changes_under_it_halts_it() {
    let (stages, repository) = (Stages::start(FOR_EVER, "revert").await, Repository::init());
    repository.commit("Start", &[("main.tf", MAIN_TF)]);
    stages
        .put("/v1/repositories/r", json!({"url": repository.url(), "forge": "gitea", "webhook_secret": "s"}))
        .await
        .ok();
    share(&stages, "old").await;
    for name in ["staging", "prod"] {
        stages
            .patch(
                &format!("/v1/workspaces/{name}/settings"),
                json!({"source": {"repository": "r", "format": "terraform"}}),
            )
            .await
            .ok();
        let is_applied =
            async || stages.get(&format!("/v1/workspaces/{name}")).await.ok()["applied"]["commit"].is_object();
        eventually("the commit", async || is_applied().await.then_some(())).await;
    }

    share(&stages, "1").await;
    let rollout = planned(&stages).await;
    share(&stages, "2").await;
    let again = until(&stages, &rollout, "planned").await;
    assert_ne!(again["revision"], rollout["revision"]);
    assert_eq!(stages.consul.keys().await["staging/a"], "old");

    let watched = started(&stages, &rollout).await;
    share(&stages, "3").await;
    until(&stages, &rollout, "halted").await;
    stages.end_verification(&watched, "passed").await.ok();
    assert_eq!(verdict(&stages, &watched).await["status"], "passed");
    act(&stages, &rollout, "start").await;
    until(&stages, &rollout, "planned").await;
    assert_eq!(stages.consul.keys().await["prod/a"], "old");
    stages.end_verification(&started(&stages, &rollout).await, "passed").await.ok();
    until(&stages, &rollout, "done").await;
    assert_eq!(stages.consul.keys().await["prod/a"], "3");
}

#[tokio::test]
async fn a_halted_rollout_applies_nothing_although_its_cause_is_over() {
    let stages = Stages::start(FOR_EVER, "report").await;
    for name in ["staging", "prod"] {
        upload(&stages, name, "new", "old").await;
    }
    let rollout = planned(&stages).await;
    let plan = started(&stages, &rollout).await;
    stages.end_verification(&plan, "failed").await.ok();
    let path = format!("/v1/rollouts/{}", rollout["id"].as_str().unwrap());
    eventually("the halt", async || stages.get(&path).await.ok()["halts"].get(0).map(drop)).await;
    stages.end_verification(&plan, "passed").await.ok();

    let waiting = stages.settled(&until(&stages, &rollout, "halted").await["stages"][1]["plans"][0]).await;
    assert_eq!(waiting["blockers"].as_array().unwrap().last().unwrap()["kind"], "rollout");
    act(&stages, &rollout, "start").await;
    stages.until("prod/a", "new").await;
}
