//! Policies and freezes from the command line.

use serde_json::json;

use super::Shell;

const PORTS: &str =
    "\u{feff}workspaces: [web]\r\nvalues: [{paths: '**/port', parse: json, schema: {maximum: 65535}}]\r\n";

#[tokio::test]
async fn a_policy_is_tested_saved_and_enforced() {
    let shell = Shell::start().await;
    shell.write("ports.yaml", PORTS);
    shell.declare(json!({"port": 80800}));
    shell.run("apply web.json --auto-approve").exits(0);
    shell.run("policy test ports.yaml").prints("\"web/port\" in ").fails_with("applied keys break the policy");
    shell.run("policy set ports ports.yaml").exits(0);
    shell.write("again.json", shell.run("policy show ports").exits(0).out);
    shell.run("policy set ports again.json").exits(0);

    shell.declare(json!({"port": 80801}));
    shell.run("plan web.json").prints("80801").prints("Policies: ports failed.").fails_with("breaks a policy");
    shell.declare(json!({"port": 8080}));
    shell.run("apply web.json --auto-approve").prints("Policies: ports passed.").exits(0);
    shell.run("policy test ports.yaml").exits(0);
    shell.write("typo.yaml", PORTS.replace("**/port", "**/prot"));
    shell.run("policy test typo.yaml").prints("Nothing was checked");
    shell.run("policy list").prints("ports");
    shell.run("policy delete ports").exits(0);
}

#[tokio::test]
async fn files_are_checked_against_a_policy_with_no_server() {
    let mut shell = Shell::start().await;
    shell.server.kill();
    shell.write("ports.yaml", PORTS);
    shell.write("tree/db.yaml", "host: a\nport: 80800\n");
    shell.run("validate tree --prefix web/ --expand --policy ports.yaml").fails_with("db.yaml:2");
    shell.write("gonsul/port.txt", "{{PORT}}");
    let gonsul = "validate gonsul --prefix web/ --field gonsul.secrets=true --policy ports.yaml";
    shell.run(gonsul).prints("web/port was not checked").exits(0);
    shell.run(&format!("{gonsul} --var PORT=80800")).fails_with("greater than the maximum");
    shell.write(
        "tf/main.tf",
        "variable \"port\" {}\nresource \"consul_key_prefix\" \"a\" {\n path_prefix = \"web/\"\n subkeys = { port = var.port }\n}",
    );
    shell.run("validate tf --policy ports.yaml --var port=80800").fails_with("main.tf:2");
    assert_eq!(
        shell.run("validate tf --policy ports.yaml --var port=80 --json").exits(0).json()["diagnostics"],
        json!([])
    );
    shell.run("validate tf --policy ports.yaml").prints("consul_key_prefix.a was not checked").exits(0);
    shell.write("ports.yaml", "workspaces: [web]\nvalues: [{path: a}]");
    shell.run("validate tf --policy ports.yaml").fails_with("ports.yaml: values[0]");
}

#[tokio::test]
async fn unfreezing_ends_one_freeze_and_nothing_else() {
    let shell = Shell::start().await;
    shell.declare(json!({"a": 1}));
    shell.run("freeze w* --until Mon --zone Europe/Berlin -m Weekend").prints("It covers web.").exits(0);
    shell.run("freeze web --until 2h --zone UTC -m Maintenance").exits(0);
    shell.run("freeze web --until 2020-01-01 --zone UTC -m Late").fails_with("--until");
    shell.run("freeze web --until 1h --zone UTC -m Shorter").fails_with("Maintenance");
    shell.run("workspace list").prints(", frozen").exits(0);
    shell.run("unfreeze").fails_with("'w*'");
    shell.run("unfreeze w*").exits(0);
    shell.run("apply web.json --auto-approve").fails_with("Maintenance");
    shell.run("workspace show web").prints("Maintenance").exits(0);
    shell.run("unfreeze -w other").fails_with("'web'");
    shell.run("workspace lock web --reason Incident").exits(0);
    shell.run("unfreeze").exits(0);
    shell.run("apply web.json --auto-approve").fails_with("Incident");
    shell.run("unfreeze").fails_with("has frozen nothing");
    shell.run("freeze web,pay-* --until 2h --zone UTC -m Sale").prints("It covers web.").exits(0);
    shell.run("unfreeze pay-*,web").exits(0);
}
