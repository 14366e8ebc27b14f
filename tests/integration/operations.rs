//! Running a server: starting it, watching it, and what it does under load.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{ADMIN_TOKEN, APP, Action, Api, Fault, Gate, Port, Reply, Rig, Server, eventually, owning};

/// A server that is never asked for a plan.
fn without_consul(nobody: &Port) -> Server {
    Server::configure(&nobody.address())
}

#[tokio::test]
async fn it_starts_with_no_settings_and_keeps_its_files_to_itself() {
    let nobody = Port::claim();
    let mut server = without_consul(&nobody);
    server.environment.retain(|name, _| !matches!(&**name, "KVPLAN_ADMIN_TOKEN" | "KVPLAN_DATA_DIR"));
    let server = server.run().await;
    let data = server.process.folder().join("kvplan-data");

    server.get("/v1/workspaces").await.problem(401, "unauthorized");
    server.with_token(fs::read_to_string(data.join("admin-token")).unwrap().trim()).get("/v1/workspaces").await.ok();
    for path in fs::read_dir(&data).unwrap().map(|entry| entry.unwrap().path()).chain([data]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[tokio::test]
async fn a_database_that_is_in_use_or_newer_is_refused() {
    let nobody = Port::claim();
    let mut first = without_consul(&nobody).run().await;
    let data = first.environment["KVPLAN_DATA_DIR"].clone();
    let second = || without_consul(&nobody).env("KVPLAN_DATA_DIR", &data);
    let said = second().refusal().await;
    assert!(said.contains("kvplan.db") && said.contains("Postgres"), "{said}");

    first.terminate().await;
    let newer = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time) \
                 VALUES (9999, 'from the future', true, x'00', 0)";
    rusqlite::Connection::open(format!("{data}/kvplan.db")).unwrap().execute_batch(newer).unwrap();
    let said = second().refusal().await;
    assert!(said.contains("newer"), "{said}");
}

#[tokio::test]
async fn a_wrong_setting_is_named_at_the_start() {
    let nobody = Port::claim();
    for (name, value, named) in [
        ("KVPLAN_DATABASE_URL", "postgres://127.0.0.1:1/kvplan", "required with Postgres"),
        ("KVPLAN_DATABASE_URL", "mysql://127.0.0.1:1/kvplan", "postgres://"),
        ("KVPLAN_ENCRYPTION_KEY", "short", "KVPLAN_ENCRYPTION_KEY"),
        ("KVPLAN_LEASE_SECONDS", "0", "lease-seconds"),
        ("KVPLAN_LISTEN", "no port", "no port"),
        ("CONSUL_CACERT", "missing.pem", "missing.pem"),
    ] {
        let said = without_consul(&nobody).env(name, value).refusal().await;
        assert!(said.contains(named), "{name}: {said}");
    }
}

#[tokio::test]
async fn a_request_is_found_in_the_log_by_its_id() {
    let nobody = Port::claim();
    let server = without_consul(&nobody).run().await;
    let reply =
        Reply::of(server.request(reqwest::Method::GET, "/v1/workspaces").header("x-request-id", "ticket-7")).await;

    assert_eq!(reply.headers["x-request-id"], "ticket-7");
    let log = server.process.log();
    let line: Value = serde_json::from_str(log.lines().find(|line| line.contains("ticket-7")).unwrap()).unwrap();
    assert_eq!((&line["status"], &line["span"]["subject"]), (&json!(200), &json!("admin")));
}

#[tokio::test]
async fn the_metrics_count_what_happened() {
    let rig = Rig::start().await;
    rig.applied(&json!({"app/a": "1", "app/b": "2"})).await;
    rig.patch(&format!("{APP}/settings"), json!({"on_drift": "report"})).await.ok();
    rig.consul.put("app/a", "hotfix").await;

    let scrape = async || Some(rig.get("/metrics").await.text).filter(|text| text.contains("kvplan_drifted_keys 1\n"));
    let metrics = eventually("the drift to be counted", scrape).await;
    for line in [
        "kvplan_writes_total 2\n",
        "kvplan_managed_keys 2\n",
        "kvplan_queue_depth{lane=\"apply\"} 0\n",
        "kvplan_jobs_total{kind=\"plan\",outcome=\"done\"} 1\n",
        "kvplan_http_requests_total{method=\"POST\",route=\"/v1/plans/{id}/approve\",status=\"200\"} 1\n",
        "kvplan_consul_requests_total{",
    ] {
        assert!(metrics.contains(line), "{line} is not in\n{metrics}");
    }
    let manual = include_str!("../../docs/operations.md");
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(manual.contains(name), "the manual lacks {name}");
    }
}

#[tokio::test]
async fn a_busy_server_says_when_to_come_back() {
    let rig =
        Rig::start_with(|server| server.env("KVPLAN_MAX_QUEUED_PLANS", "2").env("KVPLAN_MAX_REQUESTS", "2")).await;
    rig.put(&format!("{APP}/config"), owning(&json!({"app/a": "1"}))).await.ok();
    rig.proxy.rule(|_| Some(Fault::Before(Action::Hold(Gate::default()))));
    let (plans, refusal) = (format!("{APP}/plans"), |reply: Reply| Some(reply).filter(|reply| reply.status >= 400));
    let plan = rig.post(&plans, json!({})).await.ok();

    let full = eventually("the queue to fill", async || refusal(rig.post(&plans, json!({})).await)).await;
    assert!(full.headers.contains_key("retry-after"));
    full.problem(429, "queue_full");

    let wait = async || loop {
        rig.get(&Api::plan_path(&plan, "?wait=300")).await;
    };
    let busy = async {
        let busy = eventually("the slots to fill", async || refusal(rig.get(APP).await)).await;
        rig.get("/healthz").await.ok();
        busy
    };
    let busy = tokio::select! { busy = busy => busy, (never, _) = async { tokio::join!(wait(), wait()) } => never };
    assert!(busy.headers.contains_key("retry-after"));
    busy.problem(503, "overloaded");
}

#[tokio::test]
async fn a_client_that_stalls_is_cut_off() {
    let nobody = Port::claim();
    let server = without_consul(&nobody).env("KVPLAN_CLIENT_TIMEOUT_SECONDS", "1").run().await;
    let head = format!("POST /v1/workspaces HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {ADMIN_TOKEN}\r\n");
    let answer_to = async |sent: &str| {
        let mut stream = TcpStream::connect(&server.environment["KVPLAN_LISTEN"]).await.unwrap();
        stream.write_all(sent.as_bytes()).await.unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.unwrap();
        answer
    };

    assert_eq!(answer_to(&head).await, "");
    assert!(answer_to(&format!("{head}Content-Length: 20\r\n\r\n{{")).await.starts_with("HTTP/1.1 408"));
}

#[tokio::test]
async fn old_plans_are_pruned_unless_they_were_applied() {
    let mut rig = Rig::start().await;
    rig.applied(&json!({"app/a": "1"})).await;
    let applied = rig.applied(&json!({"app/a": "2"})).await;
    let rejected = rig.approved(&json!({"app/a": "3"})).await;
    rig.act(&rejected, "reject").await.ok();
    rig.approved(&json!({"app/a": "4"})).await;

    rig.server.environment.insert("KVPLAN_PLAN_RETENTION_SECONDS".to_owned(), "1".to_owned());
    rig.server.restart().await;
    let is_gone = async || (rig.get(&Api::plan_path(&rejected, "")).await.status == 404).then_some(());
    eventually("the plan to be pruned", is_gone).await;
    // What is left must come from the database, not from a cache.
    rig.server.environment.remove("KVPLAN_PLAN_RETENTION_SECONDS");
    rig.server.restart().await;

    assert_eq!(rig.items(&format!("{APP}/history?path=app/a")).await.len(), 2);
    rig.apply(&rig.plan("app", json!({"mode": "revert", "revert": applied["id"]})).await).await;
    assert_eq!(rig.consul.keys().await, json!({"app/a": "1"}));
    assert_eq!(rig.plan("app", json!({"config_version": 3})).await["summary"]["update"], 1);
}

#[tokio::test]
async fn the_served_openapi_document_is_the_one_checked_in() {
    let nobody = Port::claim();
    let server = without_consul(&nobody).run().await;
    let anyone = server.with_token("");
    let served = serde_json::to_string_pretty(&anyone.get("/openapi.json").await.ok()).unwrap() + "\n";
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/openapi/kvplan.json");
    if std::env::var_os("UPDATE_OPENAPI").is_some() {
        fs::write(file, &served).unwrap();
    }

    assert!(fs::read_to_string(file).unwrap() == served, "run `UPDATE_OPENAPI=1 scripts/test openapi`");
    assert!(anyone.get("/docs/").await.text.contains("swagger"));
}
