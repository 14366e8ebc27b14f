//! Named clusters.

use serde_json::{Value, json};

use super::{assert_errored, create, kv, start};
use crate::support::{ADMIN_TOKEN, Action, Consul, Fault, Gate, Port, Proxy};

const RULES: &str = "key_prefix \"web/\" { policy = \"write\" }\nkey_prefix \"_kvplan/\" { policy = \"write\" }";

async fn credentials(consul: &Consul) -> Value {
    let pem = |index: usize| std::fs::read_to_string(&consul.tls_environment()[index].1).unwrap();
    json!({
        "address": consul.https_address(), "token": consul.token(RULES).await, "datacenter": "dc1",
        "ca_cert": pem(1), "client_cert": pem(2), "client_key": pem(3),
    })
}

#[tokio::test]
async fn two_workspaces_apply_to_two_clusters_one_with_acls_and_tls() {
    let ((plain, mut server), secure) = tokio::join!(start(), Consul::start_with_acls_and_mutual_tls());
    let mut cluster = credentials(&secure).await;
    let saved = server.put("/v1/clusters/secure", cluster.clone()).await.with_status(201);
    assert_eq!((&saved["has_token"], &saved["has_client_key"]), (&json!(true), &json!(true)));

    // One path on two clusters is two keys, so neither workspace is in the other's way.
    create(&server, "staging", kv(json!({"web/env": "staging"})), json!({})).await;
    create(&server, "production", kv(json!({"web/env": "production"})), json!({"cluster": "secure"})).await;
    tokio::join!(server.converge("staging"), server.converge("production"));
    assert_eq!(
        (plain.keys().await, secure.keys().await),
        (json!({"web/env": "staging"}), json!({"web/env": "production"}))
    );
    assert_errored(
        &server.plan("production", json!({"config": kv(json!({"billing/a": 1}))})).await,
        "permission_denied",
    );

    // Secrets that are left out are kept, also across a restart.
    cluster.as_object_mut().unwrap().retain(|field, _| field != "token" && field != "client_key");
    server.put("/v1/clusters/secure", cluster).await.with_status(200);
    server.restart().await;
    secure.put("web/env", "changed by hand").await;
    assert_eq!(server.items("/v1/workspaces/production/drift").await.len(), 1);
    assert!(server.items("/v1/workspaces/staging/drift").await.is_empty());
    server.converge("production").await;
    assert_eq!(secure.keys().await, json!({"web/env": "production"}));

    server.delete("/v1/clusters/secure").await.problem(409, "cluster_in_use");
    server
        .patch("/v1/workspaces/production/settings", json!({"cluster": "default"}))
        .await
        .problem(409, "workspace_not_empty");
    server.delete("/v1/clusters/default").await.problem(409, "cluster_reserved");
}

#[tokio::test]
async fn a_cluster_is_saved_only_if_it_answers() {
    let ((plain, server), secure) = tokio::join!(start(), Consul::start_with_acls_and_mutual_tls());
    let (good, unused) = (credentials(&secure).await, Port::claim());
    let saved = server.put("/v1/clusters/secure", good.clone()).await.ok();
    let mistakes = [
        json!({"address": unused.address()}),
        json!({"address": "consul://here"}),
        json!({"token": "0a11ce55-0000-4000-8000-00000000dead"}),
        json!({"datacenter": "dc9"}),
        json!({"ca_cert": "not PEM"}),
        json!({"client_cert": "", "client_key": ""}),
        json!({"client_key": "not PEM"}),
        json!({"tls_server_name": "another.invalid"}),
        json!({"fence_prefix": "/"}),
        json!({"txn_max_ops": 1}),
    ];
    for mistake in mistakes {
        let mut cluster = good.clone();
        cluster.as_object_mut().unwrap().extend(mistake.as_object().unwrap().clone());
        let reply = server.put("/v1/clusters/secure", cluster).await;
        assert_eq!(reply.status, 422, "{mistake}: {}", reply.text);
    }
    assert_eq!(server.get("/v1/clusters/secure").await.ok(), saved);

    // Its token does not follow it to another address, and neither do the plans that were made for it.
    create(&server, "web", kv(json!({"web/a": 1})), json!({"cluster": "secure", "required_approvals": 0})).await;
    let plan = server.plan("web", json!({})).await;
    assert_eq!(server.put("/v1/clusters/secure", json!({"address": plain.address()})).await.ok()["has_token"], false);
    server.act(&plan, "apply").await.problem(409, "plan_stale");
}

#[tokio::test]
async fn a_private_key_in_one_file_with_its_certificate_is_used_and_never_shown() {
    let ((_plain, server), secure) = tokio::join!(start(), Consul::start_with_acls_and_mutual_tls());
    let mut cluster = credentials(&secure).await;
    let (key, certificate) = (cluster["client_key"].take(), cluster["client_cert"].take());
    let (key, certificate) = (key.as_str().unwrap(), certificate.as_str().unwrap());
    cluster["client_cert"] = format!("\u{feff}{key}{certificate}").replace('\n', "\r\n").into();
    assert_eq!(server.put("/v1/clusters/secure", cluster).await.ok()["has_client_key"], true);

    let page = server.sign_in(ADMIN_TOKEN).await.page("/clusters?edit=secure").await;
    for shown in [page, server.get("/v1/clusters").await.text] {
        assert!(
            shown.contains(certificate.lines().nth(1).unwrap()) && !shown.contains(key.lines().nth(1).unwrap()),
            "{shown}"
        );
    }
}

#[tokio::test]
async fn a_save_without_the_token_does_not_undo_a_rotation_that_overtakes_it() {
    let (consul, server) = start().await;
    let proxy = Proxy::start(&consul.address()).await;
    let save = async |token: Option<&str>| {
        server.put("/v1/clusters/east", json!({"address": proxy.address(), "token": token})).await.ok()
    };
    save(Some("old")).await;
    let gate = Gate::default();
    proxy.nth(1, |_| true, Fault::Before(Action::Hold(gate.clone())));
    let rotation = async {
        gate.reached().await;
        save(Some("new")).await;
        gate.release().await;
    };
    tokio::join!(save(None), rotation);

    create(&server, "web", kv(json!({"web/a": 1})), json!({"cluster": "east"})).await;
    server.plan("web", json!({})).await;
    let read = proxy.request(|seen| seen.target.contains("web/a")).await;
    assert_eq!(read.header("x-consul-token").unwrap(), "new");
}
