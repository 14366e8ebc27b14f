//! The named resource, and templates from a repository.

use serde_json::json;

use super::{effects, plan, start, templates};
use crate::support::{ADMIN_TOKEN, Consul, Port, Postgres, Repository, Server, codes, create_app};

#[tokio::test]
async fn a_wrong_source_is_refused_with_its_field() {
    let (_consul, server) = start(&json!({"app/a": "1"})).await;
    for (source, words) in [
        (json!({"kind": "nomad"}), "address is needed"),
        (json!({"kind": "nomad", "address": "ftp://127.0.0.1:1"}), "is not host:port"),
        (json!({"kind": "nomad", "address": "127.0.0.1:1", "root": "a"}), "root does not go with the kind nomad"),
        (json!({"kind": "nomad", "address": "127.0.0.1:1", "namespaces": ["a/b"]}), "namespaces"),
        (json!({"kind": "traefik", "api": ["127.0.0.1:1"]}), "api[0]"),
        (json!({"kind": "traefik", "cluster": "absent"}), "there is no cluster"),
        (json!({"kind": "templates", "repository": "absent", "globs": ["*"]}), "there is no repository"),
        (json!({"kind": "templates", "files": {"a": "\n{{ if 1 }}"}}), "line 2 has no end"),
        (json!({"kind": "declared", "needs": ["/a"]}), "needs[0]"),
        (json!({"kind": "declared"}), "give needs"),
    ] {
        let reply = server.put("/v1/readers/wrong", source).await;
        assert!(reply.status == 422 && reply.text.contains(words), "{words}: {}", reply.text);
    }
    assert!(server.items("/v1/readers").await.is_empty());
}

#[tokio::test]
async fn the_command_saves_lists_and_deletes_a_source() {
    let (_consul, server) = start(&json!({"app/a": "1"})).await;
    let nobody = Port::claim();
    let run = |line: &str| {
        let output = server.command().arg("reader-source").args(line.split(' ')).output().unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    server.process.write("spring.json", "\u{feff}{\"kind\": \"declared\", \"needs\": [\"app/a\"]}\r\n");
    server
        .process
        .write("nomad.json", json!({"kind": "nomad", "address": nobody.address(), "token": "its-token"}).to_string());
    server.process.write("wrong.json", json!({"kind": "nomad"}).to_string());
    assert!(run("set spring spring.json").0 && run("set prod nomad.json").0);
    let (is_saved, refusal) = run("set wrong wrong.json");
    assert!(!is_saved && refusal.contains("address is needed"), "{refusal}");

    let list = run("list").1;
    assert!(list.contains("declared") && list.contains("cannot be reached") && list.lines().count() == 3, "{list}");
    assert!(!run("list --json").1.contains("its-token"));
    assert!(run("delete prod").0 && !run("delete prod").0);
    assert_eq!(codes(&plan(&server, &json!({"app/b": "1"}), json!({})).await), ["breaks_reader"]);
}

#[tokio::test]
async fn the_setup_file_and_the_dashboard_keep_what_is_never_shown() {
    let (consul, server) = start(&json!({"app/a": "1"})).await;
    let setup = json!({
        "clusters": {"alias": {"address": consul.address()}},
        "readers": {
            "files": {"kind": "templates", "files": {"web": r#"{{ key "app/a" }} its-text"#}},
            "nomad": {"kind": "nomad", "address": "127.0.0.1:1", "token": "its-token", "datacenter": "far"},
            "spring": {"kind": "declared", "needs": ["app/a"], "cluster": "alias"},
        },
    });
    let applied = server.post("/v1/setup/apply", json!({"setup": setup})).await.ok();
    let exported = server.get("/v1/setup").await.ok();
    let visitor = server.sign_in(ADMIN_TOKEN).await;
    let mut shown = format!("{applied} {exported} {:?}", server.items("/v1/readers").await);
    for name in ["files", "nomad"] {
        shown += &visitor.page(&format!("/readers?edit={name}")).await;
    }
    assert!(!shown.contains("its-token") && !shown.contains("its-text"), "{shown}");
    let again = server.post("/v1/setup/plan", json!({"setup": exported["setup"]})).await.ok();
    assert_eq!(again["changes"], json!([]));
    assert!(server.get("/v1/readers/nomad").await.ok()["problem"].as_str().unwrap().contains("cannot be reached"));
    server.delete("/v1/clusters/alias").await.problem(409, "cluster_in_use");
    let pruned = server.post("/v1/setup/plan", json!({"setup": {"clusters": {}}, "prune": true})).await.ok();
    assert_eq!(pruned["unlisted"][0]["kept_because"], "a reader uses it");

    visitor.submit("/readers?kind=declared", &[("do", "save"), ("name", "typed"), ("reads", "app/**\r\n")]).await;
    // Saving the cluster by its route waits until it is known to be the same Consul.
    server.put("/v1/clusters/alias", json!({"address": consul.address()})).await.ok();
    let stopped = plan(&server, &json!({"app/b": "1"}), json!({})).await;
    assert_eq!(effects(&server, &stopped).await, ["blocks files/web", "blocks spring", "unknown typed"]);
    assert!(!codes(&stopped).contains(&"readers_unknown"), "the silent Nomad reads another datacenter");

    server.delete("/v1/readers/spring").await.ok();
    templates(&server, json!({"web": "nothing"})).await;
    assert_eq!(server.plan("app", json!({})).await["status"], "approved");
}

#[tokio::test]
async fn templates_follow_their_branch_and_are_remembered_by_every_server() {
    let consul = Consul::start().await;
    let postgres = Postgres::start().await;
    let url = postgres.create_database().await;
    let server = Server::configure(&consul.address()).on_postgres(&url).run().await;
    create_app(&server).await;
    server.applied(&json!({"app/a": "1", "app/b": "1"})).await;
    let repository = Repository::init();
    repository.commit("Start", &[("web/a.ctmpl", r#"{{ key "app/a" }}"#), ("notes.md", r#"{{ key "app/b" }}"#)]);
    let remote = json!({"url": repository.url(), "forge": "gitea", "webhook_secret": "s", "poll_seconds": 0});
    server.put("/v1/repositories/infra", remote).await.ok();
    server
        .put("/v1/readers/git", json!({"kind": "templates", "repository": "infra", "globs": ["**/*.ctmpl"]}))
        .await
        .ok();
    server.delete("/v1/repositories/infra").await.problem(409, "repository_in_use");
    assert!(effects(&server, &plan(&server, &json!({"app/a": "1"}), json!({})).await).await.is_empty());

    repository.commit("Need b", &[("web/b.ctmpl", r#"{{ key "app/b" }}"#)]);
    assert_eq!(effects(&server, &server.plan("app", json!({})).await).await, ["blocks git/web/b.ctmpl"]);

    // A refresh stores what it has found before the next one starts.
    server.get("/v1/readers/git").await.ok();
    drop(server);
    drop(repository);
    let other = Server::configure(&consul.address()).on_postgres(&url).run().await;
    let stopped = other.plan("app", json!({})).await;
    assert_eq!(codes(&stopped), ["breaks_reader", "readers_unknown"], "{stopped}");
    other.delete("/v1/readers/git").await.ok();
}
