//! Planning, reviewing and applying.

use serde_json::json;

use super::{Ran, Shell};
use crate::support::{Fault, Gate, Proxy, Seen, Server};

#[tokio::test]
async fn plan_apply_drift_revert_and_destroy() {
    let shell = Shell::start().await;
    shell.declare(json!({"host": "a", "port": 1}));
    shell.run("plan web.json").exits(0).prints("+ web/host").prints("speculative");
    shell.run("plan web.json --detailed-exitcode").exits(2);
    shell.run("apply web.json").fails_with("--auto-approve");
    shell.server.get("/v1/workspaces/web/config").await.problem(404, "not_found");
    assert_eq!(shell.consul.keys().await, json!({}));

    shell.run("apply web.json --auto-approve").exits(0).prints("is applied: 2 create");
    shell.run("plan --detailed-exitcode").exits(0).prints("No changes");
    shell.run("apply --auto-approve").exits(0).prints("No changes");
    shell.run("drift --detailed-exitcode").exits(0).prints("No drift");

    shell.consul.put("web/host", "by hand").await;
    shell.run("drift").exits(0).prints("~ web/host");
    shell.run("drift --detailed-exitcode").exits(2);
    assert_eq!(shell.run("drift --detailed-exitcode --json").exits(2).json()["items"][0]["path"], "web/host");
    assert_eq!(shell.run("apply --auto-approve --json").exits(0).json()["status"], "applied");
    assert_eq!(shell.consul.keys().await, json!({"web/host": "a", "web/port": "1"}));

    shell.run("revert").fails_with("--auto-approve");
    shell.run("revert --auto-approve").exits(0).prints("Revert plan");
    assert_eq!(shell.consul.keys().await["web/host"], "by hand");
    shell.run("plan --destroy --speculative --detailed-exitcode").exits(2).prints("- web/port");
    shell.run("destroy").fails_with("--auto-approve");
    shell.run("destroy --auto-approve").exits(0).prints("2 delete");
    assert_eq!(shell.consul.keys().await, json!({}));
}

#[tokio::test]
async fn one_asks_and_another_approves() {
    let shell = Shell::start().await;
    shell.run("workspace set allow_self_approval=false").exits(0);
    let approver = shell.run("token create ana --grant approver:web").exits(0).out;
    shell.declare(json!({"host": "a"}));
    let waiting = shell.run("apply web.json --auto-approve --json -m first").fails_with("waits for approval").json();
    let (id, link) = (waiting["id"].as_str().unwrap(), waiting["url"].as_str().unwrap());
    shell.run("plans --status planned").exits(0).prints(id).prints("first");
    shell.run(&format!("apply --plan {id}")).fails_with("--auto-approve");
    shell.run(&format!("approve {id}")).exits(1);
    shell.run_as(&approver, &format!("approve {link} -m fine")).exits(0).prints("is approved");
    shell.run(&format!("show {id}")).exits(0).prints("Approved by ana: fine");
    shell.run_as(&approver, &format!("apply --plan {id}")).fails_with("operator");
    assert_eq!(shell.consul.keys().await, json!({}));
    shell.run(&format!("apply --plan {id}")).exits(0).prints("is applied");
    shell.run(&format!("apply --plan {id}")).exits(0).prints("Applied.");

    shell.declare(json!({"host": "b"}));
    let saved = || shell.run("plan web.json --save --json").exits(0).json()["id"].as_str().unwrap().to_owned();
    for (verb, status) in [("reject", "is rejected"), ("cancel", "is canceled")] {
        let id = saved();
        shell.run(&format!("{verb} {id}")).exits(0).prints(status);
        shell.run(&format!("apply --plan {id} --auto-approve")).fails_with(status);
    }
    let id = saved();
    shell.run_as(&approver, &format!("approve {id}")).exits(0);
    shell.consul.put("web/host", "by hand").await;
    shell.run(&format!("apply --plan {id}")).fails_with("is stale").fails_with("web/host");
    let speculative = shell.run("plan web.json --json").exits(0).json();
    shell.run(&format!("apply --plan {}", speculative["id"].as_str().unwrap())).fails_with("--save");
    assert_eq!(shell.consul.keys().await, json!({"web/host": "by hand"}));
}

#[tokio::test]
async fn plan_does_not_write_unasked_where_plans_apply_themselves() {
    let shell = Shell::start().await;
    shell.run("workspace set auto_apply=always required_approvals=0").exits(0);
    shell.declare(json!({"host": "a"}));
    shell.run("plan web.json --save").exits(0).prints("Approved, and ready to apply.");
    assert_eq!(shell.run("plan --json").exits(0).json()["status"], "approved");
    assert_eq!(shell.consul.keys().await, json!({}));

    shell.run("workspace set required_approvals=1").exits(0);
    let plan = shell.run("plan --json").exits(0).json();
    assert_eq!(shell.server.act(&plan, "approve?wait=60").await.ok()["status"], "applied");
}

#[tokio::test]
async fn slips_are_told_what_to_type() {
    let shell = Shell::start().await;
    shell.write("db.yaml", "host: a");
    shell.run("plan db.yaml").fails_with("name their folder");
    shell.run("variable set host=a").fails_with("two arguments");
    shell.run("workspace set web required_approvals=0").fails_with("with -w");
}

#[tokio::test]
async fn variables_and_outputs() {
    let shell = Shell::start().await;
    shell.write(
        "tf/main.tf",
        r#"
        variable "host" {}
        variable "ports" { type = list(number) }
        variable "password" { sensitive = true }
        output "host" { value = var.host }
        output "ports" { value = var.ports }
        output "password" {
          value     = var.password
          sensitive = true
        }"#,
    );
    shell.run("plan tf --detailed-exitcode").fails_with("no plan could be made").prints("variable \"host\" {}");
    Ran::of(&mut shell.command("variable set password --sensitive"), "hunter2\n").exits(0);
    shell.run("variable set password").fails_with("standard input is empty");
    shell.run("variable set ports [1] --typed").exits(0);
    let listed = shell.run("variable list").exits(0).out;
    assert_eq!(listed, "password  =  (sensitive)\nports     =  [1]\n");

    shell.write("a.tfvars", "\u{feff}host = \"from a\"\r\nports = [80]\r\n");
    shell.write("b.json", r#"{"ports": [443, 12345678901234567890123]}"#);
    shell.write("broken.tfvars", "host = \n");
    shell.run("plan tf --var-file broken.tfvars").fails_with("broken.tfvars:1");
    shell.run("plan tf --var host").fails_with("NAME=VALUE");
    let applied = shell.run("apply tf --auto-approve --var host=x=1 --var-file a.tfvars --var-file b.json").exits(0);
    assert!(!applied.out.contains("hunter2"));

    shell.run("output").exits(0).prints("(sensitive)").prints("[443,12345678901234567890123]");
    assert_eq!(shell.run("output host").exits(0).out, "\"x=1\"\n");
    assert_eq!(shell.run("output host --raw").exits(0).out, "x=1");
    assert_eq!(shell.run("output --json").exits(0).json()["password"], json!({"value": null, "sensitive": true}));
    shell.run("output password --raw").fails_with("--reveal");
    assert_eq!(shell.run("output password --raw --reveal").exits(0).out, "hunter2");
    shell.run("output hots").fails_with("did you mean \"host\"");
    shell.run("variable delete ports").exits(0);
    assert_eq!(shell.run("variable list --json").json()["items"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn an_apply_is_followed_through_a_restart_of_the_server() {
    let consul = crate::support::Consul::start().await;
    let (proxy, gate) = (Proxy::start(&consul.address()).await, Gate::default());
    let server = Server::configure(&proxy.address()).env("KVPLAN_LEASE_SECONDS", "2").run().await;
    let front = Proxy::start(server.url.trim_start_matches("http://")).await;
    let mut shell = Shell { consul, server };
    shell.run("workspace create").exits(0);
    shell.declare((0..200).map(|number| (format!("key{number}"), number)).collect());
    proxy.nth(2, Seen::is_batch, Fault::Before(crate::support::Action::Hold(gate.clone())));

    let mut command = shell.command(&format!("apply web.json --auto-approve --url {}", front.address()));
    let applying = tokio::task::spawn_blocking(move || Ran::of(&mut command, ""));
    gate.reached().await;
    let follows_apply = |seen: &[Seen]| seen.iter().skip_while(|seen| !seen.target.ends_with("/apply")).count() > 1;
    crate::support::eventually("the client to follow", async || follows_apply(&front.requests()).then_some(())).await;
    shell.server.restart().await;
    applying.await.unwrap().exits(0).prints("is applied: 200 create");
    assert_eq!(shell.consul.entries().await.len(), 200);
}
