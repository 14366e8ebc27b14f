//! What a path on the command line is taken for, and what of it is uploaded.

use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::json;

use super::{Ran, Shell};
use crate::support::Process;

#[tokio::test]
async fn a_folder_brings_its_modules_and_nothing_else() {
    let shell = Shell::start().await;
    let module = r#"
        resource "consul_key_prefix" "this" {
          path_prefix = "db/"
          subkeys = { for name in fileset("${path.module}/../../shared", "*") : name => file("${path.module}/../../shared/${name}") }
        }"#;
    for (name, content) in [
        ("infra/envs/prod/main.tf", "module \"db\" {\n  source = \"../../modules/db\"\n}\n"),
        ("infra/modules/db/main.tf", module),
        ("infra/shared/host", "10.0.0.5"),
        ("infra/envs/staging/main.tf", "not for prod"),
        ("infra/envs/prod/terraform.tfstate", "secret"),
        ("infra/envs/prod/terraform.tfstate.backup", "secret"),
        ("infra/envs/prod/.terraform/modules/x/main.tf", "secret"),
        ("infra/envs/prod/.git/config", "secret"),
    ] {
        shell.write(name, content);
    }
    shell.run("apply infra/envs/prod --auto-approve").exits(0);
    assert_eq!(shell.consul.keys().await, json!({"db/host": "10.0.0.5"}));
    let config = shell.server.get("/v1/workspaces/web/config").await.ok();
    let names: Vec<_> = config["files"].as_object().unwrap().keys().collect();
    assert_eq!(names, ["envs/prod/main.tf", "modules/db/main.tf", "shared/host"]);

    let mut inside = shell.command("plan . --detailed-exitcode");
    Ran::of(inside.current_dir(shell.folder().join("infra/envs/prod")), "").exits(0);
    shell.run("plan infra/envs/prod/main.tf --detailed-exitcode").exits(0);
    shell.write("infra/envs/prod/more.tf", "");
    shell.run("plan infra/envs/prod/main.tf").fails_with("name its folder");
}

#[tokio::test]
async fn a_file_that_a_variable_chooses_is_sent_or_the_plan_fails() {
    let shell = Shell::start().await;
    let module = r#"
        variable "dir" {}
        resource "consul_key_prefix" "this" {
          path_prefix = "web/"
          subkeys = { for f in fileset(var.dir, "*") : f => try(file("${var.dir}/${f}"), null) }
        }"#;
    let main = "variable \"dir\" { default = \"../shared\" }\nmodule \"m\" {\n source = \"./m\"\n dir = var.dir\n}\n";
    for (name, content) in [("prod/main.tf", main), ("prod/m/main.tf", module), ("shared/a", "1"), ("other/b", "2")] {
        shell.write(name, content);
    }
    shell.run("apply prod --auto-approve").exits(0);
    assert_eq!(shell.consul.keys().await, json!({"web/a": "1"}));
    assert!(shell.server.get("/v1/workspaces/web/config").await.ok()["files"].get("other/b").is_none());
    shell.run("plan prod --var dir=../other").exits(0).prints("+ web/b");

    shell.run("variable set dir ../other").exits(0);
    shell.run("apply --auto-approve").exits(1).prints("was not sent");
    assert_eq!(shell.consul.keys().await, json!({"web/a": "1"}));
    shell.run("apply prod --auto-approve").exits(0);
    assert_eq!(shell.consul.keys().await, json!({"web/b": "2"}));
}

#[tokio::test]
async fn a_variable_that_the_format_cannot_use_warns() {
    let shell = Shell::start().await;
    shell.declare(json!({"a": "1"}));
    shell.run("apply web.json --var port=1 --auto-approve").exits(0).prints("the variable \"port\" is not used");
    shell.run("plan web.json --var port=1").exits(0).prints("the variable \"port\" is not used");
}

#[tokio::test]
async fn tf_var_ranks_just_above_the_default() {
    let shell = Shell::start().await;
    let declared: String =
        ["a", "b", "c", "d"].map(|name| format!("variable \"{name}\" {{ default = \"default\" }}\n")).concat();
    let more = "variable \"e\" { type = list(number) }\noutput \"x\" { value = [var.a, var.b, var.c, var.d, var.e] }";
    shell.write("tf/main.tf", declared + more);
    shell.write("envs/prod.tfvars", "b = \"file\"");
    shell.run("variable set c workspace").exits(0);
    let run = |line: &str| {
        let names = ["a", "b", "c", "d", "undeclared"].map(|name| (format!("TF_VAR_{name}"), "env"));
        Ran::of(shell.command(line).envs(names).env("TF_VAR_e", "[1]"), "").exits(0)
    };
    let applied = run("apply tf --field var_files=../envs/prod.tfvars --var d=flag --auto-approve");
    assert!(!applied.out.contains("undeclared"), "{applied:?}");
    assert_eq!(Ran::json(&shell.run("output x")), json!(["env", "file", "workspace", "flag", [1]]));
    run("plan --var d=flag --detailed-exitcode");
}

#[tokio::test]
async fn a_plan_names_each_value_s_layer() {
    let shell = Shell::start().await;
    shell.write("common.yaml", "a: 1\nb: 1\n");
    shell.write("web/prod.yaml", "b: 2\n");
    let ran =
        shell.run("plan web --prefix web/ --expand --field layers=../common.yaml --field layers=prod.yaml").exits(0);
    ran.prints("web/a  (created; from layer ../common.yaml)").prints("web/b  (created; from layer prod.yaml)");
}

#[tokio::test]
async fn formats_are_detected() {
    let shell = Shell::start().await;
    shell.write("tree/db.yaml", "host: a\n");
    shell.write("tree/.env", "secret");
    shell.write("tree/README.md", "no key");
    symlink("nowhere", shell.folder().join("tree/.#db.yaml")).unwrap();
    shell.run("plan tree").fails_with("--prefix");
    shell.run("apply tree --prefix web/ --expand --exclude *.md --auto-approve").exits(0);
    assert_eq!(shell.consul.keys().await, json!({"web/db/host": "a"}));
    assert_eq!(shell.server.get("/v1/workspaces/web/config").await.ok()["files"], json!({"db.yaml": "host: a\n"}));
    shell.run("plan tree --prefix web/ --field gonsul.input_ext=md").exits(0).prints("+ web/README");

    // Left out, its keys would be deleted.
    symlink("nowhere", shell.folder().join("tree/lost")).unwrap();
    shell.run("plan tree --prefix web/").fails_with("cannot read tree/lost");
    symlink(".", shell.folder().join("tree/round")).unwrap();
    shell.run("plan tree --prefix web/").fails_with("tree/round");

    let export = r#"[{"key": "web/db/host", "flags": 0, "value": "Yg=="}]"#;
    Ran::of(&mut shell.command("plan - --prefix web/"), export).exits(0).prints("+ \"b\"");
    shell.run("plan -").fails_with("is empty");
    shell.write("one/keys.JSON", r#"{"prefixes": {"web/": {"db/host": "c"}}}"#);
    shell.run("plan one").exits(0).prints("+ \"c\"");
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_dir_all(".", shell.folder().join("one")).unwrap();
    shell.write("one.tar", archive.into_inner().unwrap());
    shell.run("plan one.tar").exits(0).prints("+ \"c\"");
    shell.run("plan absent").fails_with("cannot read absent");
}

#[tokio::test]
async fn an_export_is_adopted() {
    let shell = Shell::start().await;
    shell.consul.put("web/host", "a \"${b}\"\n\tc").await;
    shell.write("web.json", shell.run("export web/").exits(0).out);
    shell.write("printed/main.tf", shell.run("export web/ --format terraform").exits(0).out);
    shell.run("export web/ --format terraform --output tf").exits(0);
    shell.run("export web/ --format terraform --output tf").fails_with("exists already");
    shell.run("export web/ --output web.json").fails_with("cannot write web.json");
    for path in ["web.json", "printed", "tf"] {
        let plan = shell.run(&format!("plan {path} --adopt --json")).exits(0).json();
        assert_eq!((&plan["summary"]["adopt"], &plan["progress"]["total"]), (&json!(1), &json!(0)), "{path}");
    }
}

#[test]
fn validate_help_and_completions_need_no_server() {
    let scratch = Process::new("kvplan");
    let run = |line: &str| Ran::of(scratch.command(env!("CARGO_BIN_EXE_kvplan")).args(line.split(' ')), "");
    scratch.write("main.tf", "locals {\n  a = uper(\"x\")\n  b = local.c\n}\n");
    run("validate").fails_with("main.tf:2:7").fails_with("a = uper(\"x\")").fails_with("upper").fails_with("main.tf:3");
    let verdict = run("validate . --json").exits(1).json();
    assert_eq!((&verdict["valid"], &verdict["diagnostics"][0]["line"]), (&json!(false), &json!(2)));
    scratch.write("web.json", "{\"format\": \"kv\",\n \"prefixs\": {}}");
    run("validate web.json").fails_with("web.json:2").fails_with("prefixes");
    let mut example = Command::new(env!("CARGO_BIN_EXE_kvplan"));
    Ran::of(example.args(["validate", concat!(env!("CARGO_MANIFEST_DIR"), "/examples/terraform")]), "").exits(0);

    let checkout = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/company/infra/checkout");
    run(&format!("validate {checkout} --field var_files=prod.tfvars"))
        .exits(0)
        .prints("module.checkout could not be checked");
    let port = "variable \"port\" {\n default = 0\n validation {\n condition = var.port > 0\n error_message = \"Too low.\"\n }\n}\n";
    let unknown = "variable \"open\" {}\ndata \"consul_keys\" \"d\" {}\noutput \"x\" { value = [var.open.x, data.consul_keys.d.var.x] }";
    scratch.write("main.tf", format!("{port}{unknown}"));
    run("validate").fails_with("Too low.").fails_with("main.tf:4");
    run("validate --var port=80").exits(0);

    run("plan --help").exits(0).prints("Examples:");
    run("plan --nonsense").fails_with("--nonsense");
    for shell in ["bash", "zsh", "fish"] {
        run(&format!("completions {shell}")).exits(0).prints("auto-approve");
    }
}

#[tokio::test]
async fn a_var_file_needs_no_ending_and_a_new_prefix_needs_its_slash() {
    let shell = Shell::start().await;
    let main =
        "variable \"a\" {}\nresource \"consul_keys\" \"k\" {\n key {\n path = \"web/a\"\n value = var.a\n }\n}\n";
    shell.write("infra/main.tf", main);
    for (text, value) in [("\u{feff}\r\n{\"a\": \"json\"}", "json"), ("a = \"native\"\n", "native")] {
        Ran::of(&mut shell.command("apply infra --auto-approve --var-file /dev/stdin"), text).exits(0);
        assert_eq!(shell.consul.keys().await, json!({"web/a": value}));
    }
    let refused = shell.server.put("/v1/workspaces/web/config", json!({"format": "kv", "prefixes": {"web": {}}})).await;
    assert_eq!(refused.problem(422, "invalid_config")["diagnostics"][0]["code"], "prefix_without_slash");
}
