//! Four eyes.

use serde_json::{Value, json};

use super::{create, kv, start};
use crate::support::{Action, Api, Consul, Fault, Gate, Proxy, Seen, Server};

const SETTINGS: &str = "/v1/workspaces/web/settings";

async fn member(server: &Api, subject: &str) -> Api {
    server.person(subject, &[("planner", "web"), ("approver", "web"), ("operator", "web")]).await
}

fn approvers(plan: &Value) -> Vec<&str> {
    plan["approvals"].as_array().unwrap().iter().map(|approval| approval["subject"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn approvals_count_subjects_and_not_tokens_or_requests() {
    let (consul, server) = start().await;
    create(&server, "web", kv(json!({"web/a": 1})), json!({"required_approvals": 2})).await;
    let (ann, ann_again, bob) =
        (member(&server, "ann").await, member(&server, "ann").await, member(&server, "bob").await);
    let plan = server.plan("web", json!({})).await;

    let at_once = [&ann, &ann_again, &ann, &ann_again].map(|ann| ann.act(&plan, "approve"));
    for reply in futures_util::future::join_all(at_once).await {
        let plan = reply.ok();
        assert_eq!((&plan["status"], approvers(&plan)), (&json!("planned"), vec!["ann"]));
    }
    ann.act(&plan, "apply").await.problem(409, "approval_required");
    assert_eq!(consul.keys().await, json!({}));

    let approved = bob.act(&plan, "approve").await.ok();
    assert_eq!((&approved["status"], approvers(&approved)), (&json!("approved"), vec!["ann", "bob"]));

    // A stricter rule counts for plans that are open already.
    server.patch(SETTINGS, json!({"required_approvals": 3})).await.ok();
    ann.act(&plan, "apply").await.problem(409, "approval_required");
    server.act(&plan, "approve").await.ok();
    assert_eq!(ann.apply(&approved).await["status"], "applied");
}

#[tokio::test]
async fn an_approval_belongs_to_one_plan_and_a_rejection_ends_it() {
    let (consul, server) = start().await;
    server.workspace("web", kv(json!({"web/a": 1}))).await;
    let (ann, bob) = (member(&server, "ann").await, member(&server, "bob").await);
    let (first, twin) = (ann.plan("web", json!({})).await, ann.plan("web", json!({})).await);
    bob.act(&first, "approve").await.ok();
    ann.act(&twin, "apply").await.problem(409, "approval_required");

    ann.act(&twin, "approve").await.ok();
    assert_eq!(bob.act(&twin, "reject").await.ok()["status"], "rejected");
    for action in ["approve", "apply", "cancel"] {
        server.act(&twin, action).await.problem(409, "wrong_status");
    }

    ann.put("/v1/workspaces/web/config", kv(json!({"web/a": "not what bob saw"}))).await.ok();
    ann.act(&first, "apply").await.problem(409, "plan_stale");
    let next = ann.plan("web", json!({})).await;
    assert!(approvers(&next).is_empty());
    ann.act(&next, "apply").await.problem(409, "approval_required");
    assert_eq!(consul.keys().await, json!({}));
}

#[tokio::test]
async fn without_self_approval_no_author_of_a_change_can_approve_it() {
    let (_consul, server) = start().await;
    create(&server, "web", Value::Null, json!({"allow_self_approval": false})).await;
    let (ann, bob) = (member(&server, "ann").await, member(&server, "bob").await);
    let (cy, dee) = (member(&server, "cy").await, member(&server, "dee").await);
    ann.put("/v1/workspaces/web/config", kv(json!({"web/a": 1}))).await.ok();
    bob.put("/v1/workspaces/web/variables/size", json!({"value": 1})).await.ok();
    let plan = cy.plan("web", json!({})).await;
    for author in [&ann, &bob, &cy, &member(&server, "ann").await] {
        author.act(&plan, "approve").await.problem(403, "self_approval");
    }
    assert_eq!(dee.apply(&plan).await["status"], "applied");

    // The apply has settled what they wrote, so they can review the next change.
    dee.put("/v1/workspaces/web/config", kv(json!({"web/a": 2}))).await.ok();
    let plan = dee.plan("web", json!({})).await;
    assert_eq!(ann.act(&plan, "approve").await.ok()["status"], "approved");
}

#[tokio::test]
async fn the_author_of_a_version_that_was_never_applied_stays_its_author() {
    let (_consul, server) = start().await;
    create(&server, "web", Value::Null, json!({"allow_self_approval": false})).await;
    let (ann, bob, cy) = (member(&server, "ann").await, member(&server, "bob").await, member(&server, "cy").await);
    bob.put("/v1/workspaces/web/config", kv(json!({"web/a": "bob's"}))).await.ok();
    ann.put("/v1/workspaces/web/config", kv(json!({"web/a": "ann's"}))).await.ok();

    // Neither applying an older version nor a revert puts what ann wrote before other eyes.
    for request in [json!({"config_version": 1}), json!({"mode": "revert"})] {
        assert_eq!(cy.apply(&bob.plan("web", request).await).await["status"], "applied");
        ann.act(&bob.plan("web", json!({})).await, "approve").await.problem(403, "self_approval");
    }

    // Nor does applying a newer version.
    bob.put("/v1/workspaces/web/config", kv(json!({"web/a": "bob's again"}))).await.ok();
    assert_eq!(cy.apply(&bob.plan("web", json!({})).await).await["status"], "applied");
    ann.act(&bob.plan("web", json!({"config_version": 2})).await, "approve").await.problem(403, "self_approval");
}

#[tokio::test]
async fn forbidding_self_approval_voids_one_that_was_given() {
    let (_consul, server) = start().await;
    server.workspace("web", kv(json!({"web/a": 1}))).await;
    let plan = server.plan("web", json!({})).await;
    assert_eq!(server.act(&plan, "approve").await.ok()["status"], "approved");
    server.patch(SETTINGS, json!({"allow_self_approval": false})).await.ok();
    assert_eq!(server.settled(&plan).await["status"], "planned");
    server.act(&plan, "apply").await.problem(409, "approval_required");
}

#[tokio::test]
async fn only_an_operator_can_cancel_a_plan_that_is_applying() {
    let consul = Consul::start().await;
    let (proxy, gate) = (Proxy::start(&consul.address()).await, Gate::default());
    let server = Server::start(&proxy.address()).await;
    create(&server, "web", kv(json!({"web/a": 1})), json!({"required_approvals": 0})).await;
    let plan = server.plan("web", json!({})).await;
    proxy.nth(1, Seen::is_batch, Fault::Before(Action::Hold(gate.clone())));
    server.act(&plan, "apply").await.ok();
    gate.reached().await;

    let refusal =
        server.person("pat", &[("planner", "web")]).await.act(&plan, "cancel").await.problem(403, "forbidden");
    assert!(refusal["detail"].as_str().unwrap().contains("operator"));
    server.person("olga", &[("operator", "web")]).await.act(&plan, "cancel").await.ok();
}
