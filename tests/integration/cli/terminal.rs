//! The question, the colours and the progress bar, on a pseudo-terminal that util-linux's `script` provides.

use serde_json::json;

use super::{Ran, Shell};
use crate::support::program;

const ESCAPE: char = '\u{1b}';

#[tokio::test]
async fn only_yes_applies() {
    let shell = Shell::start().await;
    shell.declare(json!({"host": "a"}));
    for answer in ["no\n", "y\n", "\n"] {
        on_terminal(&shell, "", "apply web.json", answer).exits(1).prints("Type yes").prints("nothing was written");
    }
    assert_eq!(shell.server.items("/v1/workspaces/web/plans?status=canceled").await.len(), 3);
    assert_eq!(shell.consul.keys().await, json!({}));
    on_terminal(&shell, "", "apply web.json", "yes\n").exits(0).prints("of 1 writes").prints("is applied");
    on_terminal(&shell, "", "destroy", "no\n").exits(1).prints("DELETE 1 key");
    assert_eq!(shell.consul.keys().await, json!({"web/host": "a"}));
}

#[tokio::test]
async fn apply_asks_also_where_plans_apply_themselves() {
    let shell = Shell::start().await;
    shell.run("workspace set auto_apply=always required_approvals=0").exits(0);
    shell.declare(json!({"host": "a"}));
    on_terminal(&shell, "", "apply web.json", "no\n").exits(1).prints("+ web/host").prints("nothing was written");
    assert_eq!(shell.consul.keys().await, json!({}));
    on_terminal(&shell, "", "apply web.json", "yes\n").exits(0).prints("is applied");
    assert_eq!(shell.consul.keys().await, json!({"web/host": "a"}));
}

#[tokio::test]
async fn colour_is_for_terminals_that_want_it() {
    let shell = Shell::start().await;
    shell.declare(json!({"host": "a"}));
    let green = "\u{1b}[32m";
    on_terminal(&shell, "", "plan web.json", "").exits(0).prints(&format!("{green}+ web/host"));
    assert!(!on_terminal(&shell, "NO_COLOR=1", "plan web.json", "").exits(0).out.contains(green));
    let piped = shell.run("plan web.json").exits(0);
    assert!(!piped.out.contains(ESCAPE) && piped.err.is_empty(), "{piped:?}");
}

#[tokio::test]
async fn escapes_in_what_people_wrote_are_shown_as_text() {
    let shell = Shell::start().await;
    let escapes = "\u{1b}]0;title\u{7}\u{9b}2J\u{202e}";
    let main = r#"
        variable "text" {}
        output "text" { value = var.text }
        resource "consul_key_prefix" "web" {
          path_prefix = "web/"
          subkeys     = { text = var.text }
        }"#;
    shell.write("tf/main.tf", main);
    shell.write("broken/main.tf", format!("locals {{ a = nope(\"{escapes}\") }}"));
    shell.run(&format!("variable set text {escapes}")).exits(0);
    shell.run(&format!("apply tf --auto-approve -m {escapes}")).exits(0).prints("\\u{1b}]0;title");
    shell.consul.put(&format!("web/{escapes}"), escapes).await;
    shell.run(&format!("workspace lock --reason {escapes}")).exits(0);

    for line in ["plan", "plans", "drift", "drift --json", "output", "output text", "variable list", "workspace show"]
        .into_iter()
        .chain(["apply --auto-approve", "validate broken", "output --json"])
    {
        // Forced colour turns off the stripping that a pipe gets, so this is what a terminal would receive.
        let ran = Ran::of(shell.command(line).env("CLICOLOR_FORCE", "1"), "");
        let all = ran.out + &ran.err;
        assert!(all.contains("title"), "{line}: {all}");
        assert!(!all.contains("\u{1b}]") && !all.contains(['\u{7}', '\u{9b}', '\u{202e}']), "{line}: {all:?}");
    }
    assert_eq!(shell.run("output --json").json()["text"]["value"], escapes);
    assert_eq!(shell.run("output text --raw").out, escapes);
    assert!(!on_terminal(&shell, "", "output text --raw", "").exits(0).prints("title").out.contains(ESCAPE));
}

fn on_terminal(shell: &Shell, variables: &str, line: &str, typed: &str) -> Ran {
    let (kvplan, mut script) = (shell.command(line), shell.server.process.command(program("script")));
    for (name, value) in kvplan.get_envs() {
        match value {
            Some(value) => script.env(name, value),
            None => script.env_remove(name),
        };
    }
    let line = format!("{variables} \"$BINARY\" {line}");
    script.env("BINARY", kvplan.get_program()).env("TERM", "xterm").env("SHELL", "/bin/sh");
    Ran::of(script.args(["--quiet", "--return", "--command", &line, "/dev/null"]), typed)
}
