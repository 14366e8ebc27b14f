//! One Consul under two names, a backup that brings a workspace back, and a snapshot that brings a secret back.

use serde_json::{Value, json};

use super::{create, on_both, workspace};
use crate::support::{APP, Action, Consul, Fault, Postgres, Proxy, Rig, Server, codes, eventually};

#[tokio::test]
async fn two_names_for_one_consul_share_their_owners_and_their_secrets() {
    let (consul, other, postgres) = tokio::join!(Consul::start(), Consul::start(), Postgres::start());
    let detour = Proxy::start(&consul.address()).await;
    for server in on_both(&consul.address(), &postgres).await {
        tokio::join!(consul.wipe(), other.wipe());
        let server = server.run().await;
        create(&server, "web", json!({"sensitive": ["web/a"]}), "dc1").await;
        server.converge("web").await;
        let second = json!({"address": detour.address(), "fence_prefix": "_second/"});
        assert_eq!(server.put("/v1/clusters/second", second).await.ok()["same_as"], json!(["default"]));
        assert_eq!(
            server.put("/v1/clusters/other", json!({"address": other.address()})).await.ok()["same_as"],
            json!([])
        );

        for (cluster, status) in [("second", "errored"), ("other", "planned")] {
            let config = json!({"format": "kv", "prefixes": {"web/": {"a": 2}}});
            server
                .post("/v1/workspaces", json!({"name": cluster, "config": config, "settings": {"cluster": cluster}}))
                .await
                .ok();
            assert_eq!(server.plan(cluster, json!({})).await["status"], status);
        }
        let export = server.get("/v1/workspaces/second/export?prefix=web/").await.ok();
        assert_eq!(export["prefixes"]["web/"]["a"]["sensitive"], true, "{export}");
        assert_eq!(consul.keys().await, json!({"web/a": "1"}), "no probe is left");
    }
}

#[tokio::test]
async fn an_overlap_from_before_the_names_were_compared_is_a_warning() {
    let rig = Rig::start().await;
    let is_probe = |seen: &crate::support::Seen| format!("{} {:?}", seen.target, seen.body).contains("/probe-");
    rig.proxy.rule(move |seen| is_probe(seen).then(|| Fault::Before(Action::Answer(500, "Not now".to_owned()))));
    rig.put("/v1/clusters/second", json!({"address": rig.consul.address()})).await.ok();
    rig.applied(&json!({"app/a": "1"})).await;
    let config = json!({"format": "kv", "prefixes": {"app/": {"a": 2}}});
    let settings = json!({"cluster": "second", "required_approvals": 0, "auto_apply": "always", "on_drift": "off"});
    rig.post("/v1/workspaces", json!({"name": "twin", "config": config, "settings": settings})).await.ok();
    assert_eq!(rig.converge("twin").await["status"], "applied");

    rig.proxy.clear_rules();
    eventually("the names to be compared", async || {
        rig.get("/v1/clusters/second").await.ok()["same_as"].get(0).cloned()
    })
    .await;

    rig.consul.put("app/a", "3").await;
    let plan = rig.plan("twin", json!({})).await;
    assert_eq!((&plan["status"], codes(&plan)[0]), (&json!("approved"), "ownership_conflict"));
}

#[tokio::test]
async fn a_workspace_whose_marker_is_gone_waits_for_a_person() {
    let consul = Consul::start().await;
    let server = Server::start(&consul.address()).await;
    create(&server, "web", json!({}), "dc1").await;
    server.converge("web").await;
    // As a backup would find it, after the workspace was deleted and another has taken its prefix over.
    consul.wipe().await;
    consul.put("web/theirs", "1").await;
    server.patch("/v1/workspaces/web/settings", json!({"auto_apply": "always", "on_drift": "plan"})).await.ok();

    let waiting = async || {
        let mut approved = server.items("/v1/workspaces/web/plans?status=approved").await;
        approved.pop().filter(|plan| plan["summary"]["delete"] == 1)
    };
    let repair = eventually("the repair", waiting).await;
    assert_eq!((codes(&repair)[0], consul.keys().await), ("marker_missing", json!({"web/theirs": "1"})));

    assert_eq!(server.apply(&repair).await["status"], "applied");
    consul.put("web/a", "by hand").await;
    eventually("a repair that applies itself", async || (consul.keys().await == json!({"web/a": "1"})).then_some(()))
        .await;
    eventually("its end", async || (workspace(&server, "web").await["sync_status"] == "in_sync").then_some(())).await;
}

#[tokio::test]
async fn a_path_that_was_sensitive_stays_hidden_until_it_is_declared_as_plain() {
    let rig = Rig::start().await;
    let secret = json!({"value": "hunter2", "sensitive": true});
    rig.applied(&json!({"app/old": secret})).await;
    rig.applied(&json!({"app/new": secret})).await;
    rig.patch(&format!("{APP}/settings"), json!({"ignore": ["app/theirs"]})).await.ok();
    rig.consul.put("app/old", "hunter2").await;

    let changes = Value::from(rig.changes(&rig.plan("app", json!({})).await).await).to_string();
    for shown in
        [changes, rig.get(&format!("{APP}/drift")).await.text, rig.get(&format!("{APP}/export?prefix=app/")).await.text]
    {
        assert!(shown.contains("old") && !shown.contains("hunter2"), "{shown}");
    }

    rig.applied(&json!({"app/old": "plain"})).await;
    assert_eq!(rig.state().await, json!({"app/old": "plain"}));
}
