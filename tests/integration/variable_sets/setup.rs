//! `kvplan setup`, run as a user runs it.

use std::fs;

use serde_json::{Value, json};
use walkdir::WalkDir;

use super::{assert_unseen, printed, standing, start, using};
use crate::support::{Consul, Port, Postgres, Repository, Server, eventually};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SECRETS: [(&str, &str); 3] =
    [("WEBHOOK_SECRET", "hook-secret"), ("FORGE_TOKEN", "forge-secret"), ("PASSWORD", "first-secret")];

/// One of each thing. Its addresses are filled in with the test's own.
const FLEET: &str = r#"
x-grants: &grants [{role: viewer, workspaces: "*"}]
clusters:
  east: {address: "CONSUL", token: {from_env: FORGE_TOKEN}}
repositories:
  infra: {url: "REPOSITORY", forge: gitea, webhook_secret: {from_env: WEBHOOK_SECRET}, poll_seconds: 0}
groups:
  staff: {grants: *grants}
issuers:
  ci: {issuer: "http://CONSUL", audience: kvplan, trusts: [{claims: {repository: acme/infra}, grants: *grants}]}
policies:
  ports: {workspaces: ["prod-*"], values: [{paths: "**/port", parse: json, schema: {type: integer}}]}
variable_sets:
  shared:
    workspaces: ["*"]
    variables: {password: {value: {from_env: PASSWORD}}, big: {value: 12345678901234567890123}}
workspaces:
  - name: "{env}-{service}"
    matrix: {env: [dev, prod], service: [cart, search]}
    settings:
      allowed_prefixes: ["{env}-{service}/"]
      ignore: ["{env}-{service}/{{literal}}"]
  - match: "prod-*"
    settings:
      cluster: east
      required_approvals: 2
      after: ["dev-{service}"]
      notifications: [{url: "http://CONSUL/url-secret", events: [drift.detected]}]
  - name: loose
    settings: {source: {repository: infra, format: tree, prefix: loose/}, allowed_prefixes: [""]}
"#;

#[track_caller]
fn run(server: &Server, line: &str, code: i32) -> String {
    let output = server.command().arg("setup").args(line.split(' ')).envs(SECRETS).output().unwrap();
    assert_eq!(output.status.code(), Some(code), "{}", printed(&output));
    assert!(!printed(&output).contains("-secret"), "{}", printed(&output));
    printed(&output)
}

fn fleet(consul: &Consul, repository: &Repository) -> String {
    repository.commit("First", &[("a", "1")]);
    FLEET.replace("CONSUL", &consul.address()).replace("REPOSITORY", &repository.url())
}

async fn audit_length(server: &Server) -> usize {
    server.items("/v1/audit").await.len()
}

#[tokio::test]
async fn a_file_is_applied_once_and_exported_without_its_secrets() {
    let (consul, postgres, repository) = (Consul::start().await, Postgres::start().await, Repository::init());
    let text = fleet(&consul, &repository);
    for server in [
        Server::configure(&consul.address()),
        Server::configure(&consul.address()).on_postgres(&postgres.create_database().await),
    ] {
        let server = server.run().await;
        server.process.write("kvplan.yaml", format!("\u{feff}{text}").replace('\n', "\r\n"));
        let plan = run(&server, "plan --detailed-exitcode", 2);
        for part in
            ["+ workspace prod-cart\n", "+ required_approvals: 2", "+ token: (sensitive)", "Plan: 11 to create."]
        {
            assert!(plan.contains(part), "{part:?} is not in {plan}");
        }
        assert!(plan.matches("is allowed every path").count() == 1 && plan.contains("kvplan.yaml:29"), "{plan}");
        assert!(run(&server, "apply", 1).contains("--auto-approve") && audit_length(&server).await == 0);
        run(&server, "apply --auto-approve", 0);
        assert_eq!(server.get("/v1/workspaces/prod-cart/settings").await.ok()["after"], json!(["dev-cart"]));
        assert!(run(&server, "apply", 0).contains("No changes"));

        for name in ["exported.yaml", "exported.json"] {
            run(&server, &format!("export {name}"), 0);
            assert!(run(&server, &format!("export {name}"), 1).contains("exists"));
            run(&server, &format!("plan {name} --prune --detailed-exitcode"), 0);
        }
        let exported = run(&server, "export", 0);
        assert!(
            exported.contains("#   clusters.east.token") && exported.contains("12345678901234567890123"),
            "{exported}"
        );
        let schema = jsonschema::validator_for(&server.get("/setup.schema.json").await.ok()).unwrap();
        let exported = fs::read_to_string(server.process.folder().join("exported.json")).unwrap();
        schema.validate(&serde_json::from_str(&exported).unwrap()).unwrap();

        // A new secret is a difference, and reaches the workspaces that use it.
        server.put("/v1/workspaces/dev-cart/config", using(&["password"])).await.ok();
        server.converge("dev-cart").await;
        let mut rotate = server.command();
        let rotated = rotate.args(["setup", "apply", "--auto-approve"]).envs(SECRETS).env("PASSWORD", "second-secret");
        let said = printed(&rotated.output().unwrap());
        for part in
            ["~ variables.password.value: (sensitive) -> (sensitive)", "an apply: dev-cart.", "Plan: 1 to update."]
        {
            assert!(said.contains(part), "{said}");
        }
        assert_eq!(standing(&server, "dev-cart").await, "out_of_sync");
        assert_unseen(&server, &["hook-secret", "forge-secret", "first-secret", "second-secret"]).await;
        consul.wipe().await;
    }
}

#[tokio::test]
async fn a_mistake_has_its_line_and_nothing_changes() {
    let ((consul, server), repository, nobody) = (start().await, Repository::init(), Port::claim());
    let text = fleet(&consul, &repository);
    for (right, wrong, line, words) in [
        ("required_approvals: 2", "required_approvals: many", 26, "whole number"),
        ("required_approvals: 2", "required_aprovals: 2", 26, "unknown field"),
        ("required_approvals: 2", "required_approvals: 200", 26, "between 0 and 100"),
        ("cluster: east", "cluster: west", 25, "no \"west\""),
        ("\"dev-{service}\"", "\"prod-*\"", 27, "cycle"),
        ("\"dev-{service}\"", "\"dev-{servise}\"", 27, "Did you mean"),
        ("\"dev-{service}\"", "deb-cart", 27, "no \"deb-cart\""),
        ("forge: gitea", "forge: {from_env: PASSWORD}", 6, "not (sensitive)"),
        ("value: {from_env: PASSWORD}", "value: null, sensitive: true", 16, "cannot be null"),
        ("repository: infra,", "repository: other,", 30, "no \"other\""),
        ("prefix: loose/", "prefix: loose/, expnd: true", 30, "expnd"),
        ("forge: gitea", "forge: svn", 6, "forge must be"),
        ("{repository: acme/infra}", "{}", 10, "narrow down"),
        ("type: integer", "type: whole", 12, "schema"),
        ("from_env: PASSWORD", "from_env: UNSET", 16, "UNSET"),
        ("groups:", "grups:", 7, "unknown field"),
        ("  staff: {", "  staff: {{", 9, "invalid YAML"),
        (&format!("address: \"{}\"", consul.address()), &format!("address: \"{}\"", nobody.address()), 4, "Consul"),
    ] {
        server.process.write("kvplan.yaml", text.replace(right, wrong));
        let said = run(&server, "apply --auto-approve", 1);
        assert!(said.matches(&format!("kvplan.yaml:{line}:")).count() == 1 && said.contains(words), "{wrong}: {said}");
    }
    assert_eq!(audit_length(&server).await, 0);
}

#[tokio::test]
async fn a_field_that_changed_after_the_plan_is_not_overwritten() {
    let (_consul, server) = start().await;
    server.post("/v1/workspaces", json!({"name": "web"})).await.ok();
    let (settings, wanted) = ("/v1/workspaces/web/settings", json!({"required_approvals": 2, "on_drift": "report"}));
    let setup = json!({"groups": {"staff": {"grants": []}}, "workspaces": [{"name": "web", "settings": wanted}]});
    for (meanwhile, status) in [
        (json!({"required_approvals": 3}), 412),
        // The plan showed no change to this one.
        (json!({"on_drift": "off"}), 412),
        (json!({"ignore": ["theirs/**"]}), 200),
    ] {
        let plan = server.post("/v1/setup/plan", json!({"setup": setup})).await.ok();
        let ids: Value = plan["changes"].as_array().unwrap().iter().map(|change| change["id"].clone()).collect();
        server.patch(settings, meanwhile.clone()).await.ok();
        server.post("/v1/setup/apply", json!({"setup": setup, "approved": ids})).await.with_status(status);
        let (field, value) = meanwhile.as_object().unwrap().iter().next().unwrap();
        assert_eq!(server.get(settings).await.ok()[field], *value);
        assert_eq!(server.items("/v1/groups").await.len(), usize::from(status == 200));
    }
}

#[tokio::test]
async fn pruning_spares_a_workspace_with_keys_and_what_it_uses() {
    let ((consul, server), repository) = (start().await, Repository::init());
    server.process.write("kvplan.yaml", fleet(&consul, &repository));
    run(&server, "apply --auto-approve", 0);
    server.patch("/v1/workspaces/dev-cart/settings", json!({"cluster": "east"})).await.ok();
    server.put("/v1/workspaces/dev-cart/config", using(&["big"])).await.ok();
    server.converge("dev-cart").await;
    server.process.write("kvplan.yaml", "workspaces: [{name: dev-search}]");
    let said = run(&server, "plan --detailed-exitcode", 0);
    assert!(said.contains("left alone") && said.contains("  group staff\n"), "{said}");

    let sections =
        async || Vec::from_iter(server.get("/v1/setup").await.ok()["setup"].as_object().unwrap().keys().cloned());
    let before = sections().await;
    let said = run(&server, "apply --prune --auto-approve", 0);
    assert!(said.contains("group staff  (never pruned, since the file lacks its section)"), "{said}");
    assert_eq!(sections().await, before);

    let empty = ["clusters", "repositories", "groups", "issuers", "policies", "variable_sets"]
        .map(|name| format!("{name}: {{}}\n"));
    server.process.write("kvplan.yaml", empty.concat() + "workspaces: [{name: dev-search}]");
    let said = run(&server, "apply --prune --auto-approve", 0);
    assert!(said.contains("workspace dev-cart  (never pruned, since it manages keys)"), "{said}");
    let left = server.get("/v1/setup").await.ok()["setup"].clone();
    assert!(left.as_object().unwrap().keys().eq(["clusters", "workspaces"]), "{left}");
    assert!(left["workspaces"].as_array().unwrap().iter().map(|it| &it["name"]).eq(["dev-cart", "dev-search"]));
    assert_eq!(consul.keys().await, json!({"dev-cart/big": "12345678901234567890123"}));
}

#[tokio::test]
async fn the_example_takes_an_empty_server_to_waiting_plans() {
    let ((_consul, server), infra, modules) = (start().await, Repository::init(), Repository::init());
    let local = |file: &std::path::Path| {
        let text = fs::read_to_string(file).unwrap().replace("https://git.example.com/acme/infra.git", &infra.url());
        // A folder has no forge to tell.
        let text = text.replace("    token: {from_env: FORGE_TOKEN}\n", "");
        text.replace("https://git.example.com/acme/modules.git", &modules.url())
    };
    for (name, repository) in [("infra", &infra), ("modules", &modules)] {
        let folder = format!("{ROOT}/examples/company/{name}");
        for file in WalkDir::new(&folder).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
            repository
                .commit("Add", &[(file.path().strip_prefix(&folder).unwrap().to_str().unwrap(), &local(file.path()))]);
        }
    }
    modules.git(&["tag", "v1.0.0"]);
    server.process.write("kvplan.yaml", local(format!("{ROOT}/examples/company/kvplan.yaml").as_ref()));
    assert!(!run(&server, "apply --auto-approve", 0).contains("warning"));
    for name in ["checkout-staging", "checkout-prod", "search-staging", "search-prod"] {
        let is_waiting = async || (standing(&server, name).await == "waiting_for_approval").then_some(());
        eventually(name, is_waiting).await;
    }
}

#[test]
fn the_schema_beside_the_openapi_document_is_current_and_knows_the_file() {
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_kvplan")).args(["setup", "schema"]).output().unwrap();
    let file = format!("{ROOT}/openapi/setup.schema.json");
    if std::env::var_os("UPDATE_OPENAPI").is_some() {
        fs::write(&file, &output.stdout).unwrap();
    }
    assert!(fs::read(file).unwrap() == output.stdout, "run `UPDATE_OPENAPI=1 scripts/test openapi`");
    let schema = jsonschema::validator_for(&serde_json::from_slice(&output.stdout).unwrap()).unwrap();
    for (file, is_valid) in [
        (
            json!({"workspaces": [{"name": "{a}", "matrix": {"a": [1]}}, {"match": "*", "settings": {"ignore": []}}]}),
            true,
        ),
        (json!({"x-anchors": 1, "clusters": {"a": {"address": "a", "token": {"from_env": "A"}}}}), true),
        (json!({"workspaces": [{"name": "a", "settings": {"required_aprovals": 2}}]}), false),
        (json!({"workspaces": [{"name": "a", "settings": {"auto_apply": "sometimes"}}]}), false),
        (json!({"repositories": {"a": {"forge": "gitea"}}}), false),
    ] {
        assert_eq!(schema.is_valid(&file), is_valid, "{file}");
    }
}
