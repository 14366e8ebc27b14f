//! Renaming and deleting a workspace, and how long its history stays.

use serde_json::json;

use super::{Site, confirm, each, kv};
use crate::support::{ADMIN_TOKEN, Api, assert_holds, eventually};

on_both_databases!(
    a_rename_writes_nothing_and_all_that_names_the_workspace_follows,
    a_rename_shows_what_covers_the_new_name_and_sheds_no_policy,
    a_setup_file_renames,
    a_deleted_workspace_keeps_its_history_until_it_is_purged,
    old_history_goes_only_if_a_setting_says_so,
);

async fn a_rename_writes_nothing_and_all_that_names_the_workspace_follows(site: Site) {
    site.create("dev-a", json!({})).await;
    site.create("by-name", json!({"after": ["dev-a"]})).await;
    site.create("by-glob", json!({"after": ["dev-*"]})).await;
    let first = site.write("dev-a", json!({"a/k": 1})).await;
    site.put("/v1/workspaces/dev-a/config", kv(json!({"a/k": 2}))).await.ok();
    site.put("/v1/workspaces/by-name/config", kv(json!({"b/k": 2}))).await.ok();
    let rollout = site.post("/v1/rollouts?wait=60", json!({"workspaces": ["dev-a", "by-name"]})).await.ok();
    let rollout = format!("/v1/rollouts/{}", rollout["id"].as_str().unwrap());
    site.post(&format!("{rollout}/approve"), json!({})).await.ok();

    let before = site.consul.entries_under("").await;
    assert_holds(site.run("workspace rename dev-a test-a --auto-approve"), &["by-glob goes on coming after it"]);
    assert_eq!(site.consul.entries_under("").await, before);
    site.get("/v1/workspaces/dev-a").await.problem(404, "not_found");
    assert_eq!(site.settled(&first).await["workspace"], "test-a");
    for (name, after) in [("by-name", json!(["test-a"])), ("by-glob", json!(["dev-*", "test-a"]))] {
        assert_eq!(site.get(&format!("/v1/workspaces/{name}/settings")).await.ok()["after"], after);
    }
    let done = site.post(&format!("{rollout}/start?wait=60"), json!({})).await.ok();
    assert_eq!((&done["status"], &done["stages"][0]["workspaces"]), (&json!("done"), &json!(["test-a"])));
    assert_eq!(each(&site.items("/v1/workspaces/test-a/history?path=a/k").await, "/after/value"), json!(["2", "1"]));
    assert_eq!(site.audited("workspace.rename").await[0]["detail"]["from"], "dev-a");

    // A configuration that reads the name declares other keys now, and that does not go out unseen.
    let main = r#"resource "consul_key_prefix" "all" {
      path_prefix = "named/"
      subkeys     = { (terraform.workspace) = "1" }
    }"#;
    site.create("old", json!({"required_approvals": 0})).await;
    site.put("/v1/workspaces/old/config", json!({"format": "terraform", "files": {"main.tf": main}})).await.ok();
    site.converge("old").await;
    site.patch("/v1/workspaces/old/settings", json!({"auto_apply": "always"})).await.ok();
    let renaming = site.post("/v1/workspaces/old/rename", json!({"name": "new"})).await.ok();
    assert_eq!(renaming["config_reads_name"], true);
    assert_eq!(site.get("/v1/workspaces/new").await.ok()["sync_status"], "out_of_sync");
    assert_eq!(site.plan("new", json!({})).await["status"], "approved");
}

async fn a_rename_shows_what_covers_the_new_name_and_sheds_no_policy(site: Site) {
    site.create("dev-a", json!({})).await;
    site.create("taken", json!({})).await;
    let freezes = json!([{"from": "2020-01-01", "to": "2199-01-01", "zone": "UTC", "reason": "Sale"}]);
    site.put("/v1/policies/careful", json!({"workspaces": ["prod-*"], "freezes": freezes})).await.ok();
    site.put("/v1/variable-sets/cheap", json!({"workspaces": ["dev-*"]})).await.ok();
    let dev = site.person("dev", &[("admin", "dev-*")]).await;
    let rename = async |who: &Api, from: &str, to: &str| {
        who.post(&format!("/v1/workspaces/{from}/rename"), json!({"name": to})).await
    };
    rename(&dev, "dev-a", "prod-a").await.problem(403, "forbidden");
    rename(&site, "dev-a", "taken").await.problem(409, "workspace_exists");
    assert_eq!(rename(&site, "dev-a", "not a name").await.status, 422);

    let effects = [
        "the policy careful starts covering it",
        "the variable set cheap stops covering it",
        "the grant admin on dev-* of the token of dev stops covering it",
    ];
    assert_holds(site.run("workspace rename dev-a prod-a --dry-run"), &effects);
    assert_holds(site.run_as(ADMIN_TOKEN, "workspace rename dev-a prod-a").unwrap_err(), &["--auto-approve"]);
    let browser = site.sign_in(ADMIN_TOKEN).await;
    let question = confirm(&browser, "/workspaces/dev-a/settings", &[("do", "rename"), ("new_name", "prod-a")]).await;
    assert_holds(question, &effects);

    site.put("/v1/workspaces/prod-a/config", kv(json!({"a/k": 1}))).await.ok();
    let plan = site.act(&site.plan("prod-a", json!({})).await, "approve").await.ok();
    site.act(&plan, "apply").await.problem(409, "frozen");
    rename(&site, "prod-a", "dev-a").await.problem(409, "sheds_policy");
}

async fn a_setup_file_renames(site: Site) {
    site.create("dev-cart", json!({})).await;
    site.create("prod-cart", json!({"after": ["dev-cart"]})).await;
    site.write("dev-cart", json!({"dev/k": 1})).await;
    site.put("/v1/policies/carts", json!({"workspaces": ["*-cart"]})).await.ok();
    let workspaces = "workspaces: [{name: '{env}-basket', renamed_from: '{env}-cart', matrix: {env: [dev, prod]}}]";
    site.file("all.yaml", workspaces);
    assert_holds(site.run_as(ADMIN_TOKEN, "setup plan all.yaml").unwrap_err(), &["would stop covering"]);

    site.file("all.yaml", &format!("policies: {{carts: {{workspaces: ['*-cart', '*-basket']}}}}\n{workspaces}"));
    assert_holds(site.run("setup apply all.yaml --prune --auto-approve"), &["dev-cart", "dev-basket"]);
    assert_eq!(each(&site.items("/v1/workspaces").await, "/name"), json!(["dev-basket", "prod-basket"]));
    assert_eq!(site.get("/v1/workspaces/prod-basket/settings").await.ok()["after"], json!(["dev-basket"]));
    assert_eq!(site.items("/v1/workspaces/dev-basket/history?path=dev/k").await.len(), 1);
    site.run("setup plan all.yaml --prune --detailed-exitcode");
}

async fn a_deleted_workspace_keeps_its_history_until_it_is_purged(site: Site) {
    site.create("web", json!({"sensitive": ["web/password"]})).await;
    let applied = site.write("web", json!({"web/host": "a", "web/password": "hunter22"})).await;
    site.put("/v1/workspaces/web/config", kv(json!({"web/host": "b"}))).await.ok();
    let open = site.plan("web", json!({})).await;
    let auditor = site.person("aud", &[("auditor", "web")]).await;
    let viewer = site.person("vic", &[("viewer", "web")]).await;
    let owner = site.person("own", &[("admin", "web")]).await;
    site.run("workspace delete web --forget");

    let path = Api::plan_path(&applied, "");
    for reader in [&auditor, &owner, &*site] {
        assert_eq!(reader.get(&path).await.ok()["approvals"][0]["subject"], "admin");
        assert_eq!(each(&reader.changes(&applied).await, "/after/value"), json!(["a", null]));
        assert_eq!(each(&reader.items("/v1/changes").await, "/after/value"), json!(["a", null]));
    }
    viewer.get(&path).await.problem(404, "not_found");
    site.get(&Api::plan_path(&open, "")).await.problem(404, "not_found");
    site.act(&applied, "apply").await.problem(404, "not_found");
    let browser = site.sign_in(ADMIN_TOKEN).await;
    assert_holds(browser.page(&path["/v1".len()..]).await, &["host"]);
    assert_holds(browser.page("/changes").await, &["Deleted workspaces"]);
    assert_holds(site.run("workspace list --deleted"), &["web"]);

    // The name and the keys are free, and whoever runs the successor has no claim to the past.
    site.create("web", json!({})).await;
    site.write("web", json!({"web/host": "c"})).await;
    assert_eq!(owner.items("/v1/changes").await.len(), 1);
    assert_eq!(auditor.items("/v1/changes").await.len(), 3);
    owner.get(&path).await.problem(404, "not_found");

    owner.delete("/v1/workspaces/web?forget=true&purge=true").await.problem(403, "forbidden");
    site.delete("/v1/workspaces/web?forget=true&purge=true").await.ok();
    assert_eq!(auditor.items("/v1/changes").await.len(), 2);
    site.run("workspace delete web --purge");
    auditor.get(&path).await.problem(404, "not_found");
    assert!(site.items("/v1/changes").await.is_empty() && site.items("/v1/deleted-workspaces").await.is_empty());
    assert_eq!(site.audited("workspace.purge").await.len(), 2);
}

async fn old_history_goes_only_if_a_setting_says_so(mut site: Site) {
    site.create("gone", json!({})).await;
    site.write("gone", json!({"gone/k": "gone"})).await;
    site.delete("/v1/workspaces/gone?forget=true").await.ok();
    site.create("web", json!({})).await;
    let first = site.write("web", json!({"web/k": "1"})).await;
    site.apply(&site.plan("web", json!({"set": {"web/held": "held"}})).await).await;
    site.write("web", json!({"web/k": "2"})).await;
    site.write("web", json!({"web/k": "3"})).await;
    site.server.restart().await;
    assert_eq!(site.items("/v1/changes").await.len(), 5);

    site.server.environment.insert("KVPLAN_HISTORY_RETENTION_SECONDS".to_owned(), "1".to_owned());
    site.server.restart().await;
    // What a standing override and a revert need stays.
    let is_pruned = async || each(&site.items("/v1/changes").await, "/after/value") == json!(["3", "held"]);
    eventually("old applies to go", async || is_pruned().await.then_some(())).await;
    assert!(site.items("/v1/deleted-workspaces").await.is_empty());
    assert_eq!(site.items("/v1/workspaces/web/overrides").await.len(), 1);
    let then = site.get(&format!("/v1/workspaces/web/state/keys?at={}", first["created_at"].as_str().unwrap())).await;
    assert_holds(then.text, &["is kept only since"]);
    site.apply(&site.plan("web", json!({"mode": "revert"})).await).await;
    assert_eq!(site.consul.keys().await["web/k"], "2");
}
