//! Commands on many workspaces at once, and at a chosen time.

use serde_json::json;

use super::Shell;
use crate::support::Api;

/// `staging-a`, `staging-b`, `prod-a` and `prod-c`, each with the key `NAME/port`.
async fn fleet() -> Shell {
    let shell = Shell::start().await;
    for (name, port) in [("staging-a", 1), ("staging-b", 1), ("prod-a", 2), ("prod-c", 1)] {
        shell.server.workspace(name, json!({"format": "kv", "prefixes": {format!("{name}/"): {"port": port}}})).await;
        shell.server.converge(name).await;
    }
    shell
}

#[tokio::test]
async fn the_questions_take_a_glob() {
    let shell = fleet().await;
    shell.consul.put("prod-c/port", "9").await;
    shell.run("drift -w staging-* --detailed-exitcode").exits(0).prints("Drift in 0 of 2 workspaces");
    shell.run("drift -w prod-* --detailed-exitcode").exits(2).prints("Workspace prod-c").prints("Drift in 1 of 2");
    assert_eq!(shell.run("drift -w prod-* --json").json()["items"][0]["workspace"], "prod-c");
    shell.run("keys -w prod-*").exits(0).prints("prod-a     dc1         prod-a/port  2");
    assert_eq!(shell.run("plans -w *-a --json").json()["items"].as_array().unwrap().len(), 2);
    shell.run("keys -w test-*").fails_with("no workspace matches test-*");

    shell.run("override set -w prod-a prod-a/port 3 --for 2h --auto-approve").exits(0).prints("ends by itself");
    let first_end = shell.run("override list -w * --json").json()["items"][0]["until"].as_str().unwrap().to_owned();
    shell.run("override extend -w prod-a prod-a/port --for 3h --auto-approve").exits(0);
    assert!(shell.run("override list -w * --json").json()["items"][0]["until"].as_str().unwrap() > &*first_end);
    shell.run("override extend -w prod-c prod-c/port --for 3h --auto-approve").fails_with("none to extend");

    let diff = shell.run("diff staging-* prod-* --detailed-exitcode").exits(2);
    diff.prints("+ prod-a, below \"prod-a/\"").prints("~ port").prints("With no partner: staging-b, prod-c");
    shell.run("diff staging-* prod-a").fails_with("exactly one *");

    shell.server.put("/v1/workspaces/prod-a/config", json!({"format": "kv", "prefixes": {"prod-a/": {}}})).await.ok();
    let listed =
        shell.run("workspace list -w prod-* --status out_of_sync").prints("configuration version 2 is not applied");
    assert_eq!(listed.out.lines().count(), 2, "{listed:?}");
    assert_eq!(shell.run("workspace list").out.lines().count(), 6);
    let metrics = shell.server.get("/metrics").await.text;
    assert!(
        metrics.contains("kvplan_workspaces_by_status{status=\"out_of_sync\"} 1")
            && metrics.contains("kvplan_overrides 1")
    );

    shell.run("workspace lock prod-* --reason Sale").exits(0);
    assert_eq!(shell.run("workspace list").out.matches("locked by").count(), 2);
    shell.run("workspace unlock prod-*").exits(0);
    assert_eq!(shell.run("workspace list").out.matches("locked by").count(), 0);
}

#[tokio::test]
async fn one_command_refills_consul_undoes_a_rollout_or_applies_later() {
    let shell = fleet().await;
    let applied = shell.consul.keys().await;
    shell.consul.wipe().await;
    shell.run("repair -w * --auto-approve").exits(0).prints("In all: 4 to create.").prints("is done");
    assert_eq!(shell.consul.keys().await, applied);
    shell.run("repair -w * --auto-approve").exits(0).prints(": done");

    shell.server.put("/v1/workspaces/prod-a/config", json!({"format": "kv", "prefixes": {"prod-a/": {}}})).await.ok();
    let rollout = shell.run("apply -w prod-* --auto-approve --json").exits(0).json();
    shell.run(&format!("rollout revert {:.8} --auto-approve", rollout["id"].as_str().unwrap())).exits(0);
    assert_eq!(shell.consul.keys().await, applied);

    let plan = shell.run("apply -w prod-a --at 2h --auto-approve --json").exits(0).json();
    let short_id = &plan["id"].as_str().unwrap()[..8];
    shell.run(&format!("show {short_id}")).prints("Approved, and scheduled.");
    shell.run(&format!("unschedule {short_id}")).exits(0);
    assert!(shell.server.get(&Api::plan_path(&plan, "")).await.ok()["schedule"].is_null());
    shell.run("apply -w prod-* --at 2h --auto-approve").exits(0).prints("will start at");
    assert_eq!(shell.consul.keys().await, applied);
}

#[tokio::test]
async fn keys_that_are_only_adopted_take_one_line() {
    let shell = Shell::start().await;
    for name in ["a", "b", "c"] {
        shell.consul.put(&format!("web/{name}"), "1").await;
    }
    shell.declare(json!({"a": 1, "b": 1, "c": 2}));
    let plan = shell.run("plan web.json --adopt").exits(0).prints("= 2 keys  (adopted").prints("~ web/c");
    assert!(!plan.out.contains("web/a"), "{plan:?}");
}
