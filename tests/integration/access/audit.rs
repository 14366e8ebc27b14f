//! The audit log has each kind of act.

use serde_json::{Value, json};

use super::kv;
use crate::support::{Action, Consul, Fault, Gate, Proxy, Repository, Seen, Server};

#[tokio::test]
async fn each_act_leaves_one_entry_that_says_who_did_it() {
    let (consul, repository) = (Consul::start().await, Repository::init());
    let proxy = Proxy::start(&consul.address()).await;
    let server = Server::start(&proxy.address()).await;
    let token = server.issue("ann", &[("admin", "*")]).await;
    let ann = server.with_token(token["token"].as_str().unwrap());
    let web = |rest: &str| format!("/v1/workspaces/web{rest}");

    ann.put("/v1/clusters/east", json!({"address": consul.address()})).await.ok();
    ann.delete("/v1/clusters/east").await.ok();
    ann.put("/v1/repositories/infra", json!({"url": repository.url(), "forge": "gitea", "webhook_secret": "s"}))
        .await
        .ok();
    ann.delete("/v1/repositories/infra").await.ok();
    ann.post("/v1/workspaces", json!({"name": "web"})).await.ok();
    // The second time changes nothing, and is no act.
    for _ in 0..2 {
        ann.put(&web("/config"), kv(json!({"web/a": 1}))).await.ok();
        ann.put(&web("/variables/size"), json!({"value": 1})).await.ok();
        ann.patch(&web("/settings"), json!({"on_drift": "off"})).await.ok();
    }
    ann.delete(&web("/variables/size")).await.ok();
    ann.put(&web("/lock"), json!({"reason": "Release"})).await.ok();
    ann.delete(&web("/lock")).await.ok();
    for action in ["reject", "cancel"] {
        ann.act(&ann.plan("web", json!({})).await, action).await.ok();
    }
    let applied = ann.converge("web").await;
    ann.get(&web("/outputs?reveal=true")).await.ok();

    let (destroy, gate) = (ann.plan("web", json!({"mode": "destroy"})).await, Gate::default());
    proxy.nth(1, Seen::is_fence, Fault::Before(Action::Hold(gate.clone())));
    proxy.nth(1, Seen::is_batch, Fault::Before(Action::Hold(gate.clone())));
    ann.act(&destroy, "approve").await.ok();
    ann.act(&destroy, "apply").await.ok();
    gate.reached().await;
    ann.act(&destroy, "abandon").await.ok();
    ann.delete(&web("?forget=true")).await.ok();
    server.delete(&format!("/v1/tokens/{}", token["id"].as_str().unwrap())).await.ok();

    let entries = server.items("/v1/audit?subject=ann").await;
    let acts: Vec<&str> = entries
        .iter()
        .rev()
        .map(|entry| entry["action"].as_str().unwrap())
        .filter(|act| *act != "plan.finish")
        .collect();
    let expected = "cluster.put cluster.delete repository.put repository.delete workspace.create config.put variable.put \
        settings.update variable.delete lock.put lock.delete plan.create plan.reject plan.create plan.cancel plan.create \
        plan.approve plan.apply outputs.reveal plan.create plan.approve plan.apply plan.abandon workspace.delete";
    assert_eq!(acts.join(" "), expected);
    let by_admin = server.items("/v1/audit?subject=admin").await;
    assert_eq!(Vec::from_iter(by_admin.iter().map(|entry| &entry["action"])), ["token.revoke", "token.create"]);

    // The log outlives the workspace.
    let entries = server.items("/v1/audit?workspace=web").await;
    let detail = |action: &str| -> &Value {
        &entries.iter().find(|entry| entry["action"] == action && entry["target"] == applied["id"]).unwrap()["detail"]
    };
    assert_eq!(detail("plan.apply")["approvers"], json!(["ann"]));
    assert_eq!(detail("plan.finish")["status"], "applied");
    assert!(entries.iter().all(|entry| entry["workspace"] == "web"));
}
