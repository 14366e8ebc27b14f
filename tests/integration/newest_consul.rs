//! What only a current Consul does, as the stand-in imitates it.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::{APP, Api, Consul, Server, StandIn, codes, create_app, eventually, numbered, owning};

const REFUSED_STRAYS: [&str; 3] = ["app/ends in a space ", "app/my%20report", "app/../up"];

async fn serve(consul_address: &str) -> Server {
    let server = Server::start(consul_address).await;
    create_app(&server).await;
    server
}

/// As if Consul had been upgraded under it.
async fn move_to(server: &mut Server, stand_in: &StandIn) {
    server.environment.insert("CONSUL_HTTP_ADDR".to_owned(), stand_in.address());
    server.restart().await;
}

#[track_caller]
fn assert_names(plan: &Value, path: &str) {
    let mut summaries = plan["diagnostics"].as_array().unwrap().iter().map(|found| found["summary"].as_str().unwrap());
    assert!(summaries.any(|summary| summary.contains(path)), "{path:?} is not in {plan}");
}

#[tokio::test]
async fn a_name_that_consul_would_refuse_fails_the_plan_and_not_the_apply() {
    let consul = Consul::start().await;
    let stand_in = StandIn::start(&consul.address()).await;
    let server = serve(&stand_in.address()).await;
    for path in ["app/my%20report", "app/%2e%2e/up", "app/a b%41"] {
        let mut keys = numbered(200, "v");
        keys[path] = json!("v");
        server.put(&format!("{APP}/config"), owning(&keys)).await.ok();
        let plan = server.plan("app", json!({})).await;
        assert_eq!((&plan["status"], codes(&plan)), (&json!("errored"), vec!["invalid_path"]));
        assert_names(&plan, path);
    }
    let in_terraform = "resource \"consul_keys\" \"a\" {\n  key {\n    path = \"app/my${\"%\"}20report\"\n    \
                        value = 1\n  }\n}\n";
    server.put(&format!("{APP}/config"), json!({"format": "terraform", "files": {"main.tf": in_terraform}})).await.ok();
    let plan = server.plan("app", json!({})).await;
    assert_eq!((&plan["status"], codes(&plan)), (&json!("errored"), vec!["invalid_path"]));
    assert_names(&plan, "app/my%20report");

    let near_misses = json!({"app/50% off": "1", "app/a%2Fb": "2", "app/v1..2": "3", "app/a /b": "4"});
    server.applied(&near_misses).await;
    assert_eq!(consul.keys().await, near_misses);
}

#[tokio::test]
async fn a_stray_is_named_and_left_only_where_consul_cannot_delete_it() {
    let consul = Consul::start().await;
    let stand_in = StandIn::start(&consul.address()).await;
    let mut server = serve(&consul.address()).await;
    server.applied(&numbered(1, "one")).await;
    if !consul.stores_any_name().await {
        // This Consul cannot be given such a stray.
        return;
    }
    let plant = async || consul.write(REFUSED_STRAYS.map(|path| (path, Some((&b"stray"[..], 0))))).await;
    plant().await;
    server.applied(&numbered(1, "two")).await;
    assert_eq!(consul.keys().await, numbered(1, "two"));

    plant().await;
    let made_before = server.approved(&numbered(100, "three")).await;
    move_to(&mut server, &stand_in).await;
    let failed = server.apply(&made_before).await;
    assert_eq!((&failed["status"], codes(&failed)), (&json!("failed"), vec!["invalid_path"]));
    assert_eq!(consul.keys().await["app/k000"], "two", "it wrote nothing");

    consul.put("app/plain stray", "stray").await;
    let applied = server.applied(&numbered(100, "three")).await;
    assert_eq!(codes(&applied), ["stray_left"; 3]);
    let mut expected = numbered(100, "three");
    for path in REFUSED_STRAYS {
        assert_names(&applied, path);
        expected[path] = json!("stray");
    }
    assert_eq!(consul.keys().await, expected);
    assert!(server.items(&format!("{APP}/drift")).await.is_empty());
    assert_eq!(server.plan("app", json!({})).await["status"], "no_changes");
}

#[tokio::test]
async fn nine_names_for_one_agent_share_fewer_than_100_connections() {
    let consul = Consul::start().await;
    let stand_in = StandIn::start(&consul.address()).await;
    let server = Server::configure(&stand_in.address()).env("KVPLAN_DRIFT_SECONDS", "3600").run().await;
    let address = stand_in.address();
    let spellings = [address.clone(), format!("http://{address}/"), address.replace("127.0.0.1", "localhost")];
    let mut workspaces = Vec::new();
    for (cluster, address) in (0..9).map(|number| format!("c{number}")).zip(spellings.iter().cycle()) {
        server.put(&format!("/v1/clusters/{cluster}"), json!({"address": address})).await.ok();
        for name in (0..18).map(|number| format!("{cluster}-{number}")) {
            let config = json!({"format": "kv", "prefixes": {format!("{name}/"): {"a": "1"}}});
            let settings = json!({"cluster": cluster, "required_approvals": 0});
            server.post("/v1/workspaces", json!({"name": name, "config": config, "settings": settings})).await.ok();
            workspaces.push(name);
        }
    }
    join_all(workspaces.iter().map(|name| Api::converge(&server, name))).await;

    // Those that got no blocking query notice a hand edit too.
    let edited: Vec<String> = workspaces.iter().map(|name| format!("{name}/a")).collect();
    consul.write(edited.iter().map(|path| (path.as_str(), Some((&b"2"[..], 0))))).await;
    let has_drifted = |workspace: &Value| workspace["sync_status"] == "drifted";
    let all_drifted = async || server.items("/v1/workspaces").await.iter().all(has_drifted).then_some(());
    eventually("every hand edit to be noticed", all_drifted).await;
    println!("at most {} connections", stand_in.most_connections_seen());
    assert!(stand_in.most_connections_seen() < 100);
}
