//! One row for each key written.

use serde_json::{Value, json};

use super::{Site, each};
use crate::support::{ADMIN_TOKEN, assert_holds};

on_both_databases!(each_write_has_a_row_with_who_and_why, a_long_list_comes_whole_and_once);

fn rows(csv: &str) -> Vec<Value> {
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    let heading = reader.headers().unwrap().clone();
    reader.records().map(|row| heading.iter().zip(&row.unwrap()).collect()).collect()
}

async fn each_write_has_a_row_with_who_and_why(site: Site) {
    let commit = site.repository.commit("Start", &[("web/sum", "=1+1"), ("web/password", "hunter22")]);
    let source = json!({"repository": "infra", "format": "tree", "root": "web", "prefix": "web/"});
    let verify = json!({"services": ["consul"], "seconds": 600});
    site.create("prod-web", json!({"source": source, "sensitive": ["web/password"], "verify": verify})).await;
    site.post("/v1/workspaces/prod-web/sync?wait=60", json!({})).await.ok();
    let pushed = site.settled(&site.items("/v1/workspaces/prod-web/plans").await[0]).await;
    let pushed = site.person("ann", &[("approver", "*")]).await.act(&pushed, "approve").await.ok();
    site.apply(&pushed).await;
    site.run(&format!("verify {} passed -m Fine", pushed["id"].as_str().unwrap()));
    let responder = site.person("ray", &[("responder", "*")]).await;
    let request = json!({"set": {"web/sum": "2"}, "break_glass": true, "comment": "Outage"});
    responder.apply(&responder.plan("prod-web", request).await).await;
    assert_holds(site.run("history web/sum -w prod-web"), &["Test", "APPROVERS", "ann"]);
    site.post("/v1/workspaces/prod-web/rename", json!({"name": "shop"})).await.ok();
    site.create("dev-web", json!({})).await;
    site.write("dev-web", json!({"dev/k": 1})).await;

    let csv = site.run("changes -w prod-* --since 30d --csv");
    assert_eq!(csv, site.get("/v1/changes?workspaces=prod-*&format=csv").await.text);
    let browser = site.sign_in(ADMIN_TOKEN).await;
    assert_eq!(csv, browser.get("/changes.csv?workspace=prod-*").await.text);
    let rows = rows(&csv);
    for (column, expected) in [
        ("/workspace", json!(["shop", "shop", "shop"])),
        ("/former_name", json!(["prod-web", "prod-web", "prod-web"])),
        ("/path", json!(["web/sum", "web/password", "web/sum"])),
        ("/before", json!(["'=1+1", "", ""])),
        ("/after", json!(["2", "(sensitive)", "'=1+1"])),
        ("/commit", json!(["", commit, commit])),
        ("/approvers", json!(["ray", "ann", "ann"])),
        ("/break_glass", json!(["true", "false", "false"])),
        ("/verdict", json!(["", "passed", "passed"])),
    ] {
        assert_eq!(each(&rows, column), expected, "{column}");
    }
    assert_eq!((&rows[0]["author"], &rows[1]["plan"]), (&json!("ray"), &pushed["id"]));
    assert_eq!(rows[1]["author"], "Test");
    for shown in [site.run("changes"), site.get("/v1/changes").await.text, browser.page("/changes").await] {
        assert!(shown.contains("web/password") && shown.contains("dev/k") && !shown.contains("hunter22"), "{shown}");
    }
    let developer = site.person("dev", &[("viewer", "dev-*")]).await;
    assert_eq!(each(&developer.items("/v1/changes").await, "/path"), json!(["dev/k"]));
    assert!(site.items("/v1/changes?until=2020-01-01T00:00:00Z").await.is_empty());
}

async fn a_long_list_comes_whole_and_once(site: Site) {
    site.create("web", json!({"on_drift": "off"})).await;
    for value in ["1", "2"] {
        site.write("web", (0..700).map(|number| (format!("web/{number:03}"), value)).collect()).await;
    }
    let paths = (0..1400).map(|number| format!("web/{:03}", number % 700)).collect::<Value>();
    assert_eq!(each(&site.items_in_pages_of(350, "/v1/changes").await, "/path"), paths);
    assert_eq!(each(&rows(&site.get("/v1/changes?format=csv").await.text), "/path"), paths);
    assert_eq!(each(&rows(&site.run("changes --csv")), "/path"), paths);
}
