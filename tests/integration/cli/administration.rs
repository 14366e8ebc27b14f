//! Workspaces, tokens, and what is said when the server cannot be used.

use serde_json::json;

use super::Shell;
use crate::support::{Port, Proxy};

#[tokio::test]
async fn workspaces_and_tokens() {
    let shell = Shell::start().await;
    shell.run("workspace create api --set required_approvals=0 --set whitespace=reject").exits(0);
    shell.run("workspace create api").fails_with("api");
    shell.run("workspace set -w api ignore=[\"a/**\"]").exits(0).prints("a/**");
    shell.run("workspace set -w api ignor=1").fails_with("ignor");
    let settings = &shell.run("workspace show api --json").exits(0).json()["settings"];
    assert_eq!((&settings["required_approvals"], &settings["whitespace"]), (&json!(0), &json!("reject")));
    shell.run("workspace list").exits(0).prints("api ").prints("web ");

    shell.declare(json!({"host": "a"}));
    shell.run("workspace lock api --reason release").exits(0);
    shell.run("workspace show api").exits(0).prints("by admin: release");
    let refusal = shell.run("apply -w api web.json --auto-approve --json").fails_with("release");
    assert_eq!(refusal.json()["code"], "workspace_locked");
    shell.run("workspace unlock ..").fails_with("is not a name");
    shell.run("workspace unlock api").exits(0);
    shell.run("apply -w api --auto-approve").exits(0);
    shell.run("workspace sync api").fails_with("source");
    shell.run("workspace delete api").fails_with("forget");
    shell.run("workspace delete api --forget").exits(0);
    assert_eq!(shell.consul.keys().await, json!({"web/host": "a"}));

    shell.run("token create ci --grant planer").fails_with("planner");
    let created = shell.run("token create ci --grant planner:web* --days 30 --json").exits(0).json();
    let (id, token) = (created["id"].as_str().unwrap(), created["token"].as_str().unwrap());
    assert!(created["expires_at"].is_string());
    shell.run_as(token, "token whoami").exits(0).prints("ci  planner:web*");
    assert!(!shell.run("token list").exits(0).prints(id).out.contains(token));
    shell.run(&format!("token revoke {id}")).exits(0);
    shell.run_as(token, "token whoami").fails_with("KVPLAN_TOKEN");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_cannot_be_used_gives_one_line() {
    let (shell, unused) = (Shell::start().await, Port::claim());
    let other = Proxy::answering(|_| (200, "<html>\n</html>".to_owned())).await;
    let gateway = Proxy::answering(|_| (502, "<html>\n</html>".to_owned())).await;
    for (ran, expected) in [
        (shell.run(&format!("plan --url {}", unused.address())), "cannot reach kvplan at http://127.0.0.1:"),
        (shell.run(&format!("plan --url {}", other.address())), "check KVPLAN_URL"),
        (shell.run(&format!("plan --url {}", gateway.address())), "502"),
        (shell.run("plan --url ftp://127.0.0.1"), "http or https"),
        (shell.run_as("wrong-token", "plan"), "does not accept the token"),
        (shell.run_as("wrong\ntoken", "plan"), "characters"),
        (shell.run_as("", "plan"), "set KVPLAN_TOKEN"),
        (shell.run("plan -w absent"), "absent"),
        (shell.run("plan --workspace="), "-w"),
    ] {
        let ran = ran.fails_with(expected);
        assert_eq!((ran.err.lines().count(), ran.out.as_str()), (1, ""), "{ran:?}");
        assert!(!ran.err.contains("wrong-token"));
    }
}
