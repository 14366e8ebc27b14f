use serde_json::json;

use super::{column, hold};
use crate::support::{APP, Consul, Postgres, Receiver, Repository, Rig, Server, codes, eventually, numbered, owning};

const OVERRIDES: &str = "/v1/workspaces/app/overrides";
const PLANS: &str = "/v1/workspaces/app/plans";

#[tokio::test]
async fn an_override_reads_and_writes_only_its_keys_and_outlives_a_restart() {
    let mut rig = Rig::start().await;
    rig.applied(&numbered(3, "1")).await;
    rig.put(&format!("{APP}/config"), owning(&numbered(3, "2"))).await.ok();
    rig.consul.put("app/k002", "by hand").await;
    rig.proxy.take_requests();

    let plan = hold(&rig, json!({"set": {"app/k000": 0.5}, "remove": ["app/k001"], "comment": "Shed load"})).await;

    assert!(rig.proxy.requests().iter().all(|seen| !seen.target.contains("recurse")));
    assert_eq!(rig.consul.keys().await, json!({"app/k000": "0.5", "app/k002": "by hand"}));
    rig.server.restart().await;
    let held = rig.items(OVERRIDES).await;
    assert_eq!(
        (column(&held, "/held/value"), column(&held, "/declared/value")),
        (json!(["0.5", null]), json!(["1", "1"]))
    );
    assert_eq!(
        [&held[0]["plan"], &held[0]["requested_by"], &held[0]["comment"]],
        [&plan["id"], &json!("admin"), &json!("Shed load")]
    );
    let workspace = rig.get(APP).await.ok();
    assert_eq!((&workspace["override_count"], &workspace["sync_status"]), (&json!(2), &json!("out_of_sync")));

    assert_eq!(codes(&rig.converge("app").await), ["overridden"; 2]);
    hold(&rig, json!({"release": ["app/k001"]})).await;
    assert_eq!(rig.consul.keys().await, json!({"app/k000": "0.5", "app/k001": "2", "app/k002": "2"}));
    rig.apply(&rig.plan("app", json!({"mode": "destroy"})).await).await;
    assert_eq!((rig.consul.keys().await, rig.items(OVERRIDES).await.len()), (json!({}), 0));
}

#[tokio::test]
async fn what_terraform_derives_from_a_key_does_not_follow_its_override() {
    let rig = Rig::start().await;
    let file = r#"
        resource "consul_key_prefix" "app" {
          path_prefix = "app/"
          subkeys     = { host = "db1" }
        }
        data "consul_keys" "read" {
          key {
            name = "host"
            path = "app/host"
          }
          depends_on = [consul_key_prefix.app]
        }
        resource "consul_keys" "url" {
          key {
            path  = "url"
            value = "${consul_key_prefix.app.subkeys.host} ${data.consul_keys.read.var.host}"
          }
        }"#;
    rig.put(&format!("{APP}/config"), json!({"format": "terraform", "files": {"main.tf": file}})).await.ok();
    rig.converge("app").await;
    hold(&rig, json!({"set": {"app/host": "db2"}})).await;

    let plan = rig.plan("app", json!({})).await;
    let warning = &plan["diagnostics"][0];
    assert_eq!(
        (&plan["status"], codes(&plan), &warning["file"]),
        (&json!("no_changes"), vec!["overridden"], &json!("main.tf"))
    );
    assert!(warning["detail"].as_str().unwrap().contains("db1"), "{warning}");
    rig.patch(&format!("{APP}/settings"), json!({"sensitive": ["app/host"]})).await.ok();
    assert!(!rig.settled(&plan).await.to_string().contains("db1"));
}

#[tokio::test]
async fn a_pinned_revert_lasts_until_git_is_mended() {
    let (consul, postgres, repository) = (Consul::start().await, Postgres::start().await, Repository::init());
    let server = Server::configure(&consul.address()).on_postgres(&postgres.create_database().await).run().await;
    repository.commit("Start", &[("a.yaml", "port: 0")]);
    server
        .put("/v1/repositories/r", json!({"url": repository.url(), "forge": "gitea", "webhook_secret": "s"}))
        .await
        .ok();
    let source = json!({"repository": "r", "format": "tree", "prefix": "app/", "expand": true});
    let settings = json!({"source": source, "required_approvals": 0, "auto_apply": "always", "on_drift": "plan"});
    server.post("/v1/workspaces", json!({"name": "app", "settings": settings})).await.ok();
    let push = async |text: &str| {
        let commit = repository.commit("Change", &[("a.yaml", text)]);
        server.post("/v1/repositories/r/sync?wait=60", json!({})).await.ok();
        let applied = async || {
            Some(server.get(APP).await.ok()["applied"].clone())
                .filter(|applied| applied["commit"]["id"] == *commit || applied["commit"] == *commit)
        };
        server
            .get(&format!("/v1/plans/{}", eventually("the apply", applied).await["plan"].as_str().unwrap()))
            .await
            .ok()
    };
    push("host: good\nport: 1").await;
    let bad = push("host: bad\nport: 2").await;
    push("host: bad\nport: 3").await;

    let revert = server.apply(&server.plan("app", json!({"revert": bad["id"], "pin": true})).await).await;
    assert_eq!((&revert["status"], codes(&revert)), (&json!("applied"), vec!["changed_since"]));

    let warning = push("port: 4\nhost: bad").await["diagnostics"][0].clone();
    assert_eq!(
        [&warning["code"], &warning["file"], &warning["line"]],
        [&json!("overridden"), &json!("a.yaml"), &json!(2)]
    );
    consul.put("app/a/host", "by hand").await;
    let held = json!({"app/a/host": "good", "app/a/port": "4"});
    eventually("the repair", async || (consul.keys().await == held).then_some(())).await;
    push("port: 4\nhost: good").await;
    assert!(server.items(OVERRIDES).await.is_empty());
}

#[tokio::test]
async fn a_key_that_changes_between_a_keep_and_its_apply_makes_the_plan_stale() {
    let rig = Rig::start().await;
    rig.applied(&json!({"app/a": {"value": "old secret", "sensitive": true}})).await;
    rig.consul.put("app/a", "hotfix").await;
    let plan = rig.plan("app", json!({"mode": "override", "keep": ["app/a"]})).await;
    rig.consul.put("app/a", "second hotfix").await;
    assert_eq!(rig.apply(&plan).await["status"], "stale");

    hold(&rig, json!({"set": {"app/new": "another hotfix"}, "sensitive": true})).await;
    assert_eq!(codes(&rig.plan("app", json!({"remove": ["app/typo"]})).await), ["missing_key"]);
    let kept = hold(&rig, json!({"keep": ["app/a"]})).await;
    assert!(rig.items(&format!("{APP}/drift")).await.is_empty());
    let shown =
        json!([rig.changes(&kept).await, rig.items(OVERRIDES).await, rig.plan("app", json!({})).await]).to_string();
    assert!(!shown.contains("hotfix") && !shown.contains("old secret"), "{shown}");
}

#[tokio::test]
async fn only_a_responder_breaks_the_glass_and_only_for_an_override() {
    let (rig, receiver) = tokio::join!(Rig::start(), Receiver::start());
    let first = rig.applied(&numbered(1, "1")).await;
    let settings =
        json!({"required_approvals": 2, "allow_self_approval": false, "notifications": [{"url": receiver.url()}]});
    rig.patch(&format!("{APP}/settings"), settings).await.ok();
    let responder = rig.person("rita", &[("responder", "app")]).await;
    let request = json!({"mode": "override", "set": {"app/k000": "off"}, "break_glass": true, "comment": "Outage"});

    rig.post(PLANS, request.clone()).await.problem(403, "forbidden");
    for other in [json!({}), json!({"mode": "destroy"}), json!({"revert": first["id"]})] {
        responder.post(PLANS, other).await.problem(403, "forbidden");
    }
    responder.act(&first, "apply").await.problem(403, "forbidden");
    let unhurried = responder.plan("app", json!({"revert": first["id"], "pin": true})).await;
    responder.act(&unhurried, "apply").await.problem(409, "approval_required");

    let plan = responder.plan("app", request).await;
    assert_eq!(
        [&plan["status"], &plan["break_glass"], &plan["approvals"][0]["subject"]],
        [&json!("approved"), &json!(true), &json!("rita")]
    );
    rig.put(&format!("{APP}/lock"), json!({"reason": "Hands off"})).await.ok();
    responder.act(&plan, "apply").await.problem(409, "workspace_locked");
    rig.delete(&format!("{APP}/lock")).await.with_status(204);
    assert_eq!(responder.apply(&plan).await["status"], "applied");
    assert_eq!(receiver.nth(1, "plan.break_glass").await["plan"], plan["id"]);
    assert_eq!(column(&rig.items("/v1/audit?action=plan.break_glass").await, "/subject"), json!(["rita"]));
}

#[tokio::test]
async fn a_wrong_override_is_refused_with_its_cause() {
    let rig = Rig::start().await;
    rig.applied(&numbered(1, "1")).await;
    rig.workspace("other", json!({"format": "kv", "prefixes": {"other/": {"a": 1}}})).await;
    rig.converge("other").await;
    rig.patch(&format!("{APP}/settings"), json!({"allowed_prefixes": ["app/", "other/"], "ignore": ["app/theirs"]}))
        .await
        .ok();
    for (request, words) in [
        (json!({"mode": "override"}), "needs a path"),
        (json!({"set": {"app/a": "1"}, "keep": ["app/a"]}), "in both set and keep"),
        (json!({"release": ["app/k000"]}), "no override holds"),
        (json!({"set": {"app/a": null}}), "must be text"),
        (json!({"mode": "normal", "remove": ["app/a"]}), "only with the mode"),
        (json!({"pin": true}), "only with the mode"),
    ] {
        let reply = rig.post(PLANS, request).await;
        assert!(reply.status == 422 && reply.text.contains(words), "{}", reply.text);
    }
    for (path, code) in [
        ("other/a", "ownership_conflict"),
        ("free", "path_not_allowed"),
        ("app/theirs", "ignored_key"),
        ("app//a", "invalid_path"),
    ] {
        for request in [json!({"set": {path: "1"}}), json!({"remove": [path]})] {
            let plan = rig.plan("app", request).await;
            assert_eq!((&plan["status"], codes(&plan)[0]), (&json!("errored"), code));
        }
    }
}

#[tokio::test]
async fn a_path_in_two_datacenters_needs_one_named() {
    let (near, far) = Consul::start_two_datacenters().await;
    let server = Server::start(&near.address()).await;
    server
        .workspace("app", json!({"format": "kv", "datacenters": ["dc1", "dc2"], "prefixes": {"app/": {"a": 1}}}))
        .await;
    server.converge("app").await;
    assert_eq!(codes(&server.plan("app", json!({"set": {"app/a": 2}})).await), ["invalid_path"]);
    hold(&server, json!({"set": {"app/a": 2}, "datacenter": "dc2"})).await;
    assert_eq!((near.keys().await, far.keys().await), (json!({"app/a": "1"}), json!({"app/a": "2"})));
    let between = server.items("/v1/diff?left=app&right=app&left_datacenter=dc1&right_datacenter=dc2").await;
    assert_eq!(column(&between, "/right/value"), json!(["2"]));
}
