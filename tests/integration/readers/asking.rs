//! Who reads a key, which keys have no known reader, and who is blocked now.

use serde_json::{Value, json};

use super::{start, templates};
use crate::support::{ADMIN_TOKEN, APP};

#[tokio::test]
async fn the_api_the_commands_and_the_pages_say_who_reads_a_key() {
    let keys = json!({"app/db/host": "a", "app/flags/x": "1", "app/nodes/a": "1", "app/old": "1", "app/spring/a": "1"});
    let (consul, server) = start(&keys).await;
    consul.put("theirs/a", "1").await;
    let files = json!({
        "web": r#"{{ key "app/db/host" }}{{ range ls "app/flags" }}{{ .Value }}{{ end }}"#,
        "node": r#"{{ key (print "app/nodes/" (env "NODE")) }}"#,
        "theirs": r#"{{ key "theirs/a" }}"#,
    });
    templates(&server, files).await;
    server.put("/v1/readers/spring", json!({"kind": "declared", "reads": ["app/spring/**"]})).await.ok();
    let viewer = server.person("vic", &[("viewer", "app")]).await;
    for (path, expected) in [
        ("", vec!["files/node", "files/web", "spring"]),
        ("app/db/host", vec!["files/web"]),
        ("app/flags", vec!["files/web"]),
        ("app/flags/not-yet", vec!["files/web"]),
        ("app/nodes/", vec!["files/node"]),
        ("app/old", vec![]),
        ("theirs/a", vec![]),
    ] {
        let readers = viewer.items_in_pages_of(2, &format!("{APP}/readers?path={path}")).await;
        assert_eq!(Vec::from_iter(readers.iter().map(|reader| &reader["name"])), expected, "{path}");
    }
    let run = |line: &str| {
        let output = server.command().args(line.split(' ')).env("KVPLAN_WORKSPACE", "app").output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let unread = run("keys --unread");
    assert!(unread.contains("app/old") && unread.lines().count() == 2, "{unread}");
    assert_eq!(run("readers app/old").trim(), "No known reader.");
    let visitor = server.sign_in(ADMIN_TOKEN).await;
    assert!(visitor.page("/workspaces/app/history?path=app/db/host").await.contains("files/web"));
    assert!(!visitor.page("/workspaces/app").await.contains("blocked-readers"));

    let refused =
        server.command().args("override remove -w app app/db/host --auto-approve".split(' ')).output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("--break-readers") && !refused.status.success());
    run("override remove app/db/host --auto-approve --break-readers");
    assert_eq!(viewer.items(&format!("{APP}/readers")).await[1]["blocked_on"], json!(["app/db/host"]));
    let pages = [visitor.page("/workspaces/app").await, visitor.page("/workspaces/app/readers").await];
    for shown in pages.into_iter().chain([run("readers"), run("workspace show")]) {
        assert!(shown.to_lowercase().contains("blocked") && shown.contains("files/web"), "{shown}");
    }
}

#[tokio::test]
async fn a_reader_stays_listed_while_it_is_blocked_on_a_key_that_was_deleted_long_ago() {
    let (consul, server) = start(&json!({"app/a": "0"})).await;
    let apply = async |loose_keys: Value, value: &str| {
        let config = json!({"format": "kv", "prefixes": {"app/": {"a": value}}, "keys": loose_keys});
        server.put(&format!("{APP}/config"), config).await.ok();
        let plan = server.apply(&server.plan("app", json!({})).await).await;
        assert_eq!(plan["status"], "applied", "{plan}");
    };
    apply(json!({"shared/gone": "1", "shared/needed": "1"}), "0").await;
    apply(json!({}), "0").await;
    apply(json!({}), "1").await;
    templates(&server, json!({"web": r#"{{ key "shared/gone" }}"#, "theirs": r#"{{ key "shared/never" }}"#})).await;
    server.put("/v1/readers/spring", json!({"kind": "declared", "needs": ["shared/needed"]})).await.ok();

    let blocked = async || -> Value {
        let readers = server.items(&format!("{APP}/readers")).await;
        readers.iter().map(|reader| (reader["name"].as_str().unwrap(), reader["blocked_on"].clone())).collect()
    };
    assert_eq!(blocked().await, json!({"files/web": ["shared/gone"], "spring": ["shared/needed"]}));
    consul.put("shared/gone", "by hand").await;
    assert_eq!(blocked().await["files/web"], json!([]));
}
