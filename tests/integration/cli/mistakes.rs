//! Each mistake is told where it was made, and as early as it can be.

use serde_json::{Value, json};

use super::Shell;
use crate::support::{Repository, eventually};

const PORTS: &str = "workspaces: ['*']\nvalues: [{paths: '**/port', parse: json, schema: {maximum: 65535}}]\n";

#[tokio::test]
async fn a_breach_names_the_var_file_although_another_key_needs_a_secret() {
    let shell = Shell::start().await;
    shell.write("ports.yaml", PORTS);
    let variables = "variable \"port\" {}\nvariable \"password\" { sensitive = true }\n";
    let call = "module \"m\" {\n source = \"./m\"\n port = var.port\n password = var.password\n}\n";
    let resource = "resource \"consul_key_prefix\" \"a\" {\n path_prefix = \"web/\"\n \
                    subkeys = merge({ port = var.port }, { password = var.password })\n}\n";
    shell.write("tf/main.tf", [variables, call].concat());
    shell.write("tf/m/main.tf", [variables, resource].concat());
    shell.write("tf/terraform.tfvars", "# Production\nport = 80800\n");
    shell.run("validate tf --policy ports.yaml").fails_with("terraform.tfvars:2").fails_with("\"web/password\"");

    shell.run("policy set ports ports.yaml").exits(0);
    shell.run("plan tf --var password=x").exits(1).prints("terraform.tfvars:2");
    shell.run("plan tf --var password=x --var port=90900").exits(1).prints("m/main.tf:3");
}

#[tokio::test]
async fn a_breach_and_an_override_name_the_line_of_a_kv_file_whose_layout_makes_no_version() {
    let shell = Shell::start().await;
    let server = &shell.server;
    let file = |port: u32, blank_lines: usize| {
        let gap = "\r\n".repeat(blank_lines);
        format!("\u{feff}{{\"prefixes\": {{\"web/\": {{\r\n\"z\": 1,\r\n{gap}\"port\": {port},\r\n\"a\": 1}}}}}}\r\n")
    };
    shell.write("ports.yaml", PORTS);
    shell.write("web.json", file(80, 0));
    shell.run("apply web.json --auto-approve").exits(0);
    shell.run("override set web/port 81 --auto-approve").exits(0);
    shell.write("web.json", file(82, 2));
    shell.run("plan web.json").exits(0).prints("web.json:5");
    shell.run("override release web/port --auto-approve").exits(0);

    shell.write("web.json", file(80800, 0));
    shell.run("validate web.json --policy ports.yaml").fails_with("web.json:3");
    let repository = Repository::init();
    repository.commit("One", &[("envs/web.json", &file(80800, 1))]);
    let saved = json!({"url": repository.url(), "forge": "gitea", "webhook_secret": "s", "poll_seconds": 0});
    server.put("/v1/repositories/infra", saved).await.ok();
    let source = json!({"repository": "infra", "format": "kv", "root": "envs/web.json"});
    server.patch("/v1/workspaces/web/settings", json!({"source": source})).await.ok();
    let newest = async || server.items("/v1/workspaces/web/plans").await.swap_remove(0);
    let open = eventually("the push's plan", async || {
        Some(newest().await).filter(|plan| plan["origin"] == "push" && plan["status"] == "planned")
    })
    .await;
    shell.run("policy set ports ports.yaml").exits(0);
    let place = |plan: &Value| format!("{}:{}", plan["diagnostics"][0]["file"], plan["diagnostics"][0]["line"]);
    eventually("the plan to be judged again", async || (place(&newest().await) == "\"envs/web.json\":4").then_some(()))
        .await;

    repository.commit("Two", &[("envs/web.json", &file(80800, 4))]);
    shell.run("workspace sync");
    let again = eventually("the new lines", async || {
        Some(server.plan("web", json!({})).await).filter(|plan| place(plan) == "\"envs/web.json\":7")
    })
    .await;
    assert_eq!(again["config_version"], open["config_version"]);

    let wrong = json!({"format": "kv", "keys": {"web/a": 1}, "lines": {"file": "a", "keys": {"web/a": -1}}});
    assert!(server.post("/v1/workspaces/web/plans", json!({"config": wrong})).await.text.contains("lines must be"));
}

#[tokio::test]
async fn a_policy_is_saved_as_it_is_shown_unless_a_rule_is_misspelled() {
    let shell = Shell::start().await;
    shell.write("ports.yaml", PORTS);
    shell.run("policy set ports ports.yaml").exits(0);
    shell.write("shown.json", shell.run("policy show ports --json").out);
    shell.run("policy set copy shown.json").exits(0);
    for (condition, wrong) in [
        ("alltrue([for c in plan.changes : c.acton != \"delete\"])", Some("acton")),
        ("length([for c in [for c in plan.changes : c if c.drift] : c.after.val]) == 0", Some("val")),
        ("!contains(plan.changes[*].pth, \"a\")", Some("pth")),
        ("alltrue([for c in plan.changes : alltrue([for c in [{x = true}] : c.x])])", None),
    ] {
        let saved = shell
            .server
            .put("/v1/policies/rule", json!({"workspaces": ["*"], "rules": [{"condition": condition}]}))
            .await;
        match wrong {
            Some(name) => assert!(saved.problem(422, "invalid_request")["detail"].as_str().unwrap().contains(name)),
            None => drop(saved.ok()),
        }
    }
}

#[tokio::test]
async fn validate_refuses_keys_that_are_too_large_together() {
    let shell = Shell::start().await;
    let key = "key {\npath = count.index\nvalue = local.large\n}";
    let large = r#"locals { large = format("%300000s", "") }"#;
    shell.write("main.tf", format!("{large}\nresource \"consul_keys\" \"many\" {{\ncount = 1000\n{key}\n}}\n"));
    shell.run("validate .").fails_with("the declared keys hold");
}

#[tokio::test]
async fn a_matrix_cannot_multiply_a_glob_without_bound() {
    let shell = Shell::start().await;
    let numbers = Vec::from_iter(0..50);
    let glob = "{x,y}*?".repeat(280);
    let workspace = format!("name: 'w{{a}}-{{b}}', matrix: {{a: {numbers:?}, b: {numbers:?}}}");
    shell.write("kvplan.yaml", format!("workspaces:\n- {{{workspace}, settings: {{ignore: ['{glob}']}}}}\n"));
    shell.run("setup plan").fails_with("4 MiB in all");
}

#[tokio::test]
async fn setup_names_every_mistake_and_plans_without_its_secrets() {
    let shell = Shell::start().await;
    let workspaces =
        "workspaces:\n- name: 'a{n}'\n  matrix: {n: [1, 2]}\n  settings:\n    auto_aply: always\n    ignor: []\n";
    shell.write("kvplan.yaml", format!("groups:\n  dba: {{grant: []}}\n{workspaces}"));
    let failed =
        shell.run("setup plan").fails_with("kvplan.yaml:2").fails_with("kvplan.yaml:7").fails_with("kvplan.yaml:8");
    assert_eq!(failed.err.matches("error[").count(), 3, "{failed:?}");

    let repository = Repository::init();
    let file = |prefix: &str| {
        format!(
            "repositories:\n  infra: {{url: '{}', forge: gitea, webhook_secret: {{from_env: HOOK}}}}\n\
             variable_sets:\n  prod:\n    workspaces: ['*']\n    variables:\n      mq: {{kept_elsewhere: true}}\n      \
             db: {{value: {{from_env: DB}}}}\nworkspaces:\n- name: a\n  settings:\n    allowed_prefixes: [a/]\n    \
             source: {{repository: infra, format: tree, prefix: {prefix}}}\n",
            repository.url()
        )
    };
    for outside in ["b/", "''"] {
        shell.write("kvplan.yaml", file(outside));
        shell.run("setup plan").fails_with("outside allowed_prefixes").fails_with("kvplan.yaml:13");
    }
    shell.write("kvplan.yaml", file("a/"));
    shell.run("setup plan").exits(0).prints("+ repository infra");
    shell.run("setup apply --auto-approve").fails_with("\"HOOK\" is not set");
    super::Ran::of(shell.command("setup apply --auto-approve").envs([("HOOK", "s"), ("DB", "d")]), "").exits(0);
    shell.run("variable-set value prod mq rotated --sensitive").exits(0);
    let plan = shell.run("setup plan --detailed-exitcode").exits(0);
    assert!(plan.err.contains("not compared: DB, HOOK"), "{plan:?}");
}

#[tokio::test]
async fn a_push_that_errored_is_planned_again_when_a_set_or_a_policy_mends_it() {
    let shell = Shell::start().await;
    let server = &shell.server;
    let repository = Repository::init();
    let resource = "resource \"consul_keys\" \"a\" {\n key {\n  path = \"web/port\"\n  value = var.port\n }\n}\n";
    repository.commit("One", &[("main.tf", &format!("variable \"port\" {{}}\n{resource}"))]);
    shell.write("ports.yaml", PORTS);
    shell.run("policy set ports ports.yaml").exits(0);
    let saved = json!({"url": repository.url(), "forge": "gitea", "webhook_secret": "s", "poll_seconds": 0});
    server.put("/v1/repositories/infra", saved).await.ok();
    server
        .patch("/v1/workspaces/web/settings", json!({"source": {"repository": "infra", "format": "terraform"}}))
        .await
        .ok();
    let until = async |statuses: &[&str]| {
        let found = async || {
            Vec::from_iter(server.items("/v1/workspaces/web/plans").await.iter().map(|plan| plan["status"].clone()))
        };
        eventually("the plans", async || (found().await == statuses).then_some(())).await;
    };
    until(&["errored"]).await;
    server
        .put("/v1/variable-sets/all", json!({"workspaces": ["*"], "variables": {"port": {"value": 80800}}}))
        .await
        .ok();
    until(&["errored", "errored"]).await;
    shell.run("policy delete ports").exits(0);
    until(&["planned", "errored", "errored"]).await;
}
