//! What a rename, a deletion and a hand-over do to a canary.

use serde_json::{Value, json};

use super::{Site, until, verdict};
use crate::support::{APP, Api, assert_holds, owning};

fn long_canary() -> Value {
    json!({"canary": {"jobs": ["web"], "steps": [1]}, "seconds": 3600})
}

impl Site {
    /// Applies a new value, and waits until the first of two instances has it.
    async fn in_the_first_step(&self) -> Value {
        self.with_canary(2, "report").await;
        self.verify(long_canary()).await;
        let plan = self.apply("new").await;
        until(&self.server, &plan, "the first step", |plan| plan["proof"]["have_it"] == 1).await
    }

    /// Gives an operator's verdict.
    async fn end(&self, plan: &Value, status: &str) {
        self.server
            .post(&Api::plan_path(plan, "/verification"), json!({"status": status, "comment": "Seen"}))
            .await
            .ok();
    }

    /// Makes a rollout in which `heir` takes `app/` over with this value. Returns its path and its two plans.
    async fn hand_over(&self, value: &str) -> (String, [Value; 2]) {
        let server = &self.server;
        server.put(&format!("{APP}/config"), json!({"format": "kv", "prefixes": {}})).await.ok();
        server.put("/v1/workspaces/heir/config", owning(&json!({"app/value": value, "app/other": "old"}))).await.ok();
        let rollout = server.post("/v1/rollouts?wait=60", json!({"workspaces": ["app", "heir"]})).await.ok();
        let plans = &rollout["stages"][0]["plans"];
        let plans = [server.settled(&plans[0]).await, server.settled(&plans[1]).await];
        (format!("/v1/rollouts/{}", rollout["id"].as_str().unwrap()), plans)
    }

    async fn create_heir(&self) {
        let settings = json!({"required_approvals": 0, "verify": {"canary": {"jobs": ["web"]}, "seconds": 1}});
        self.server.post("/v1/workspaces", json!({"name": "heir", "settings": settings})).await.ok();
    }
}

#[tokio::test]
async fn a_rename_carries_the_steps_along_and_a_deletion_waits_for_them() {
    let site = Site::start().await;
    let Site { nomad, server, .. } = &site;
    let plan = site.in_the_first_step().await;
    let refused = server.delete(&format!("{APP}?forget=true")).await.problem(409, "workspace_locked");
    assert_holds(&refused["detail"], &["is stepping through prod/default/web"]);

    server.post(&format!("{APP}/rename"), json!({"name": "shop"})).await.ok();
    site.end(&plan, "passed").await;
    assert_eq!(verdict(server, &plan, "passed").await["workspace"], "shop");
    assert_eq!((site.values().await, site.stopped().len()), (vec!["new".to_owned(); 2], 2));
    nomad.stop("web").await;
}

#[tokio::test]
async fn a_deleted_workspace_lets_go_of_the_job_that_it_held() {
    let site = Site::start().await;
    let Site { nomad, server, .. } = &site;
    let plan = site.in_the_first_step().await;
    site.end(&plan, "failed").await;
    verdict(server, &plan, "failed").await;
    server.delete(&format!("{APP}?forget=true")).await.ok();

    site.create_heir().await;
    server.put("/v1/workspaces/heir/config", owning(&json!({"app/value": "mended", "app/other": "old"}))).await.ok();
    verdict(server, &server.apply(&server.plan("heir", json!({"adopt": true})).await).await, "passed").await;
    assert_eq!(site.values().await, ["mended"; 2]);
    nomad.stop("web").await;
}

#[tokio::test]
async fn keys_that_only_move_concern_no_reader_and_a_new_value_takes_the_takers_steps() {
    let site = Site::start().await;
    let Site { nomad, server, .. } = &site;
    site.with_canary(2, "revert").await;
    site.create_heir().await;
    let readers = async |plan: &Value| server.items(&Api::plan_path(plan, "/readers")).await;
    let (_, plans) = site.hand_over("old").await;
    for plan in &plans {
        assert_eq!((&plan["summary"]["move"], &plan["proof"]), (&json!(2), &Value::Null), "{plan:#}");
        assert_eq!((readers(plan).await, &plan["diagnostics"]), (Vec::new(), &json!([])), "{plan:#}");
    }

    let (rollout, [giving, taking]) = site.hand_over("new").await;
    assert_eq!((readers(&giving).await.len(), &readers(&taking).await[0]["effect"]), (0, &json!("rewrites")));
    server.post(&format!("{rollout}/start"), json!({})).await.ok();
    verdict(server, &taking, "passed").await;
    assert_eq!(server.settled(&giving).await["verification"], Value::Null);
    assert_eq!((site.values().await, site.stopped().len()), (vec!["new".to_owned(); 2], 2));
    nomad.stop("web").await;
}

#[tokio::test]
async fn keys_stay_with_their_giver_until_its_instances_agree() {
    let site = Site::start().await;
    let Site { nomad, server, .. } = &site;
    let stepping = site.in_the_first_step().await;
    site.create_heir().await;
    let (_, [giving, taking]) = site.hand_over("new").await;
    let refusal = async |plan: &Value| server.act(plan, "apply").await.problem(409, "hand_over_not_ready");
    assert_holds(refusal(&taking).await, &["waits for an apply, a verification"]);
    site.end(&stepping, "failed").await;
    verdict(server, &stepping, "failed").await;
    for plan in [&giving, &taking] {
        assert_holds(refusal(plan).await, &["canary has stopped midway"]);
    }

    site.end(&stepping, "passed").await;
    verdict(server, &stepping, "passed").await;
    assert_eq!(server.apply(&taking).await["hand_overs"][0]["moved"], true);
    assert_eq!((site.values().await, site.stopped().len()), (vec!["new".to_owned(); 2], 2));
    nomad.stop("web").await;
}
