//! What a workspace may reach while it has no `allowed_prefixes`.

use serde_json::{Value, json};

use super::{assert_errored, create, kv, start, terraform};
use crate::support::{Api, Consul, Repository, Server};

const WEB: &str = "/v1/workspaces/web";

/// The workspace `web` has applied its prefix, beside `billing`'s secret and a key that nobody manages.
async fn neighbours() -> (Consul, Server, Api) {
    let (consul, server) = start().await;
    consul.put("vault/core", "theirs").await;
    consul.put("shared/region", "eu").await;
    server.workspace("billing", kv(json!({"billing/iban": {"value": "theirs", "sensitive": true}}))).await;
    server.workspace("web", terraform(OWN)).await;
    for name in ["billing", "web"] {
        server.converge(name).await;
    }
    let team = server.person("wendy", &[("admin", "web")]).await;
    (consul, server, team)
}

const OWN: &str = "resource \"consul_key_prefix\" \"own\" {\n path_prefix = \"web/\"\n subkeys = { a = 1 }\n}\n";

/// Prints the key at `path`, which is an expression.
fn reading(path: &str) -> String {
    format!(
        "{OWN}variable \"path\" {{ default = \"shared/region\" }}\n\
         data \"consul_keys\" \"a\" {{\n key {{\n name = \"a\"\n path = {path}\n }}\n}}\n\
         output \"a\" {{ value = nonsensitive(data.consul_keys.a.var.a) }}\n"
    )
}

async fn save(caller: &Api, main: &str) {
    caller.put(&format!("{WEB}/config"), terraform(main)).await.ok();
}

async fn assert_refused(caller: &Api, request: Value) -> Value {
    let plan = caller.plan("web", request).await;
    assert_errored(&plan, "path_not_allowed");
    assert!(!plan.to_string().contains("theirs"), "{plan}");
    plan
}

async fn assert_reads_region(caller: &Api, request: Value) {
    let plan = caller.plan("web", request).await;
    assert_eq!(plan["outputs"]["a"]["after"], "eu", "{plan}");
}

#[tokio::test]
async fn a_planner_cannot_see_the_keys_of_others() {
    let (_consul, server, team) = neighbours().await;
    let kept = r#"resource "consul_key_prefix" "a" {
          path_prefix = "vault/"
          lifecycle {
            ignore_changes = [subkeys]
            postcondition {
              condition     = length(self.subkeys) == 0
              error_message = jsonencode(self.subkeys)
            }
          }
        }"#;
    for settings in [json!({"allowed_prefixes": ["web/"]}), json!({"allowed_prefixes": null})] {
        server.patch(&format!("{WEB}/settings"), settings).await.ok();
        for config in [
            terraform(&reading("\"billing/iban\"")),
            terraform(&reading("\"vault/core\"")),
            terraform("data \"consul_key_prefix\" \"a\" { path_prefix = \"\" }"),
            terraform(kept),
            kv(json!({"vault/core": "mine"})),
            json!({"format": "kv", "prefixes": {"vault/": {}}}),
        ] {
            let plan = assert_refused(&team, json!({"config": config, "adopt": true})).await;
            assert!(config.to_string().contains("core") || !plan.to_string().contains("core"), "{plan}");
        }
        assert_refused(&team, json!({"set": {"vault/core": "mine"}})).await;
        assert_refused(&team, json!({"keep": ["vault/core"]})).await;
        for prefix in ["", "vault/", "billing/"] {
            team.get(&format!("{WEB}/export?prefix={prefix}")).await.problem(403, "path_not_allowed");
        }
    }
    // An admin who plans it has not written it.
    save(&team, &reading("\"vault/core\"")).await;
    assert_refused(&server, json!({})).await;

    team.get(&format!("{WEB}/export?prefix=web/")).await.ok();
    server.get(&format!("{WEB}/export?prefix=vault/")).await.ok();
    let empty = json!({"format": "kv", "prefixes": {"web/": {"a": 2}, "new/": {"a": 1}}, "keys": {"vault/new": 1}});
    team.put(&format!("{WEB}/config"), empty).await.ok();
    team.converge("web").await;
}

#[tokio::test]
async fn what_an_admin_has_written_is_in_reach_and_no_variable_steers_it() {
    let (_consul, server, team) = neighbours().await;
    save(&server, &reading("var.path")).await;
    assert_reads_region(&team, json!({})).await;
    assert_refused(&team, json!({"variables": {"path": "vault/core"}})).await;
    team.put(&format!("{WEB}/variables/path"), json!({"value": "vault/core"})).await.ok();
    assert_refused(&server, json!({})).await;
    team.delete(&format!("{WEB}/variables/path")).await.ok();

    // It outlasts the team's edits, first as the admin's and then as read by the last apply.
    for edit in ["# One", "# Two"] {
        save(&team, &(reading("\"shared/region\"") + edit).replace("a = 1", &format!("a = {edit:?}"))).await;
        assert_reads_region(&team, json!({})).await;
        team.converge("web").await;
    }
    save(&team, OWN).await;
    team.converge("web").await;
    assert_refused(&team, json!({"config": terraform(&reading("var.path"))})).await;
    assert_reads_region(&server, json!({"config_version": 2})).await;
}

#[tokio::test]
async fn a_refusal_gives_the_command_that_allows_all_that_the_plan_needs() {
    let (_consul, server, team) = neighbours().await;
    let second = "data \"consul_key_prefix\" \"b\" { path_prefix = \"vault/\" }";
    save(&team, &(reading("var.path") + second)).await;
    let plan = assert_refused(&team, json!({})).await;
    let setting = r#"allowed_prefixes=["shared/region","vault/","web/"]"#;
    let command = plan["diagnostics"][0]["detail"].as_str().unwrap().split('`').nth(1).unwrap();
    assert_eq!(command, format!("kvplan workspace set -w web '{setting}'"));
    assert!(server.command().args(["workspace", "set", "-w", "web", setting]).output().unwrap().status.success());
    assert_reads_region(&team, json!({})).await;

    server.patch(&format!("{WEB}/settings"), json!({"allowed_prefixes": [""]})).await.ok();
    team.get(&format!("{WEB}/export")).await.ok();
}

#[tokio::test]
async fn keys_that_the_workspace_ignores_are_not_its_own() {
    let (consul, server) = start().await;
    consul.put("web/inner/key", "theirs").await;
    create(&server, "web", terraform(OWN), json!({"ignore": ["web/inner/**"]})).await;
    let team = server.person("wendy", &[("admin", "web")]).await;
    for _ in ["before its first apply", "after it"] {
        assert_refused(&team, json!({"config": terraform(&reading("\"web/inner/key\""))})).await;
        save(&team, &OWN.replace("a = 1", "a = uuid()")).await;
        team.converge("web").await;
    }
    team.patch(&format!("{WEB}/settings"), json!({"ignore": []})).await.ok();
    for mode in ["normal", "destroy"] {
        assert_refused(&team, json!({"mode": mode, "adopt": true})).await;
    }
}

#[tokio::test]
async fn only_the_commit_at_which_the_source_was_set_is_the_admins() {
    let ((_consul, server, team), repository) = (neighbours().await, Repository::init());
    let saved = json!({"url": repository.url(), "forge": "gitea", "webhook_secret": "s", "poll_seconds": 0});
    server.put("/v1/repositories/infra", saved).await.ok();
    let sync = async || server.post(&format!("{WEB}/sync?wait=60"), json!({})).await.with_status(200);
    repository.commit("First", &[("main.tf", &reading("\"shared/region\""))]);
    server
        .patch(&format!("{WEB}/settings"), json!({"source": {"repository": "infra", "format": "terraform"}}))
        .await
        .ok();
    sync().await;
    assert_reads_region(&team, json!({})).await;

    repository.commit("Second", &[("main.tf", &reading("\"vault/core\""))]);
    sync().await;
    assert_refused(&server, json!({})).await;
}
