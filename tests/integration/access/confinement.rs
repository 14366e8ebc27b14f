//! `allowed_prefixes` keeps a team from another's keys.

use serde_json::json;

use super::{assert_errored, create, kv, start, terraform};

const SETTINGS: &str = "/v1/workspaces/web/settings";

#[tokio::test]
async fn no_configuration_writes_or_reads_outside_the_allowed_prefixes() {
    let (consul, server) = start().await;
    consul.put("billing/iban", "theirs").await;
    consul.put("web-admin/key", "theirs").await;
    consul.put("web/own", "ours").await;
    let before = consul.keys().await;
    create(&server, "web", kv(json!({})), json!({"allowed_prefixes": ["web/"]})).await;
    let team = server.person("wendy", &[("admin", "web")]).await;

    let read = |path: &str| {
        terraform(&format!(
            "data \"consul_keys\" \"a\" {{\n key {{\n name = \"a\"\n path = {path}\n }}\n}}\noutput \"a\" {{ value = data.consul_keys.a.var.a }}"
        ))
    };
    let list = |prefix: &str| {
        terraform(&format!(
            "data \"consul_key_prefix\" \"a\" {{ path_prefix = \"{prefix}\" }}\noutput \"a\" {{ value = data.consul_key_prefix.a.subkeys }}"
        ))
    };
    let outside = [
        kv(json!({"billing/iban": "mine"})),
        kv(json!({"web/fine": 1, "web-admin/key": "mine"})),
        terraform("resource \"consul_key_prefix\" \"a\" { path_prefix = \"web\" }"),
        json!({"format": "kv", "prefixes": {"": {"web/own": "ours"}}}),
        json!({"format": "tree", "prefix": "billing/", "files": {"iban": "mine"}}),
        json!({"format": "consul_export", "entries": [{"key": "billing/iban", "flags": 0, "value": ""}]}),
        terraform("resource \"consul_keys\" \"a\" {\n key {\n path = \"billing/iban\"\n value = \"mine\"\n }\n}"),
        terraform("resource \"consul_keys\" \"a\" {\n key {\n name = \"a\"\n path = \"billing/iban\"\n }\n}"),
        read("\"billing/iban\""),
        read("lower(\"BILLING/iban\")"),
        list("billing/"),
        list("web"),
        list(""),
    ];
    for config in outside {
        let plan = team.plan("web", json!({"config": config, "adopt": true})).await;
        assert_errored(&plan, "path_not_allowed");
        assert!(!plan.to_string().contains("theirs"), "{plan}");
    }
    // A path that only starts inside is one that Consul would resolve to another.
    for config in [read("\"web/../billing/iban\""), read("\"web/%2e%2e/billing/iban\""), list("web/../billing/")] {
        let reply = team.post("/v1/workspaces/web/plans?wait=60", json!({"config": config})).await;
        assert!(reply.status < 500 && !reply.text.contains("theirs"), "{}", reply.text);
    }
    assert_eq!(team.plan("web", json!({"config": read("\"web/own\"")})).await["outputs"]["a"]["after"], "ours");

    for query in ["", "prefix=web", "prefix=billing/", "prefix=billing/&format=terraform"] {
        team.get(&format!("/v1/workspaces/web/export?{query}")).await.problem(403, "path_not_allowed");
    }
    team.get("/v1/workspaces/web/export?prefix=web/../billing/").await.problem(422, "invalid_path");
    assert_eq!(
        team.get("/v1/workspaces/web/export?prefix=web/").await.ok()["prefixes"],
        json!({"web/": {"own": "ours"}})
    );
    assert_eq!(consul.keys().await, before);

    server.patch(SETTINGS, json!({"allowed_prefixes": []})).await.ok();
    assert_errored(&team.plan("web", json!({"config": kv(json!({"web/a": 1}))})).await, "path_not_allowed");
}

#[tokio::test]
async fn an_entry_without_a_slash_is_a_key_and_a_folder() {
    let (consul, server) = start().await;
    consul.put("web-admin/key", "theirs").await;
    create(&server, "web", kv(json!({"web": 1, "web/a": 1})), json!({"allowed_prefixes": ["web"]})).await;
    server.converge("web").await;
    let listing = terraform("data \"consul_key_prefix\" \"a\" { path_prefix = \"web\" }");
    for config in [kv(json!({"web-admin/key": 1})), kv(json!({"webhook": 1})), listing] {
        assert_errored(&server.plan("web", json!({"config": config})).await, "path_not_allowed");
    }
    server.get("/v1/workspaces/web/export?prefix=web").await.problem(403, "path_not_allowed");
    server.get("/v1/workspaces/web/export?prefix=web/").await.ok();
}

#[tokio::test]
async fn a_workspaces_own_admin_cannot_widen_its_reach() {
    let (_consul, server) = start().await;
    create(&server, "web", kv(json!({})), json!({"allowed_prefixes": ["web/"]})).await;
    let (team, before) = (server.person("wendy", &[("admin", "web")]).await, server.get(SETTINGS).await.ok());
    let reaches = json!({"allowed_prefixes": null, "cluster": "default", "source": null, "notifications": []});
    for (field, value) in reaches.as_object().unwrap() {
        team.patch(SETTINGS, json!({field: value, "required_approvals": 0})).await.problem(403, "forbidden");
    }
    assert_eq!(server.get(SETTINGS).await.ok(), before);
}

#[tokio::test]
async fn narrowing_stops_an_approved_plan_and_every_later_way_to_the_keys() {
    let (consul, server) = start().await;
    let config = |value| json!({"format": "kv", "prefixes": {"web/": {"a": value}, "shared/": {"a": value}}});
    server.workspace("web", config(1)).await;
    server.converge("web").await;
    server.put("/v1/workspaces/web/config", config(2)).await.ok();
    let plan = server.plan("web", json!({})).await;
    server.act(&plan, "approve").await.ok();

    server.patch(SETTINGS, json!({"allowed_prefixes": ["web/"]})).await.ok();
    server.act(&plan, "apply").await.problem(409, "plan_stale");
    assert_errored(&server.plan("web", json!({})).await, "path_not_allowed");

    consul.put("shared/a", "theirs").await;
    consul.put("shared/b", "theirs").await;
    assert!(!server.get("/v1/workspaces/web/drift").await.text.contains("theirs"));
    for mode in ["revert", "destroy"] {
        let plan = server.plan("web", json!({"mode": mode})).await;
        let changes = server.changes(&plan).await;
        assert!(!json!(changes).to_string().contains("theirs"), "{changes:?}");
        let writes_outside = |change: &&serde_json::Value| {
            change["path"].as_str().unwrap().starts_with("shared/") && change["action"] != "forget"
        };
        assert_eq!(changes.iter().find(writes_outside), None, "{mode}");
    }

    // Leaving the keys out of the configuration would delete them, which is a write too.
    server.put("/v1/workspaces/web/config", json!({"format": "kv", "prefixes": {"web/": {"a": 2}}})).await.ok();
    assert_errored(&server.plan("web", json!({})).await, "path_not_allowed");
    assert_eq!(consul.keys().await, json!({"web/a": "1", "shared/a": "theirs", "shared/b": "theirs"}));
}
