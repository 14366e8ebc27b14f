//! Watches, locks and rollouts that wait or fail, and the work beside them that must go on.

use std::time::Duration;

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::{create, metric, workspace};
use crate::support::{Action, Api, Consul, Fault, Postgres, Proxy, Server, eventually};

const FOR_EVER: Fault = Fault::Before(Action::Delay(Duration::from_secs(3600)));

async fn register(consul: &Consul, service: &str) {
    let instance = json!({"Node": "elsewhere", "Address": "127.0.0.1", "Service": {"Service": service}});
    consul.call(Method::PUT, "catalog/register", Some(instance)).await;
}

async fn start_rollout(api: &Api, glob: &str) -> String {
    let rollout = api.post("/v1/rollouts?wait=60", json!({"workspaces": [glob]})).await.ok();
    let path = format!("/v1/rollouts/{}", rollout["id"].as_str().unwrap());
    api.post(&format!("{path}/start"), json!({})).await.ok();
    path
}

async fn until_over(api: &Api, rollout: &str) -> Value {
    let is_over = |rollout: &Value| rollout["status"] != "running";
    eventually("the rollout to end", async || Some(api.get(rollout).await.ok()).filter(is_over)).await
}

#[tokio::test]
async fn watches_share_their_readings_and_a_wait_for_a_connection_is_no_silence() {
    let consul = Consul::start().await;
    let proxy = Proxy::start(&consul.address()).await;
    let server = Server::start(&proxy.address()).await;
    let services = Vec::from_iter((0..20).map(|number| format!("s{number}")));
    join_all(services.iter().map(|name| register(&consul, name))).await;
    for number in 0..32 {
        create(&server, &format!("w{number}"), json!({"verify": {"services": services, "seconds": 3}}), "dc1").await;
    }
    // Twenty readings take two turns of the connections, and so longer than Consul has for one answer.
    let slow = Fault::Before(Action::Delay(Duration::from_millis(1600)));
    proxy.rule(move |seen| seen.target.contains("/health/").then(|| slow.clone()));

    let rollout = until_over(&server, &start_rollout(&server, "w*").await).await;

    assert_eq!(rollout["status"], "done", "{}", rollout["reason"]);
    let readings = proxy.requests().iter().filter(|seen| seen.target.contains("/health/service/s0?")).count();
    assert!(readings < 32, "{readings} readings of one service");
}

#[tokio::test]
async fn an_override_has_a_worker_and_a_connection_when_all_others_are_taken() {
    let consul = Consul::start().await;
    let proxy = Proxy::start(&consul.address()).await;
    let server = Server::start(&proxy.address()).await;
    create(&server, "well", json!({"on_drift": "off"}), "dc1").await;
    server.converge("well").await;
    let mut stuck = Vec::new();
    for name in (0..34).map(|number| format!("stuck{number}")) {
        create(&server, &name, json!({"on_drift": "off"}), "dc1").await;
        server.converge(&name).await;
        stuck.push(server.plan(&name, json!({"mode": "destroy"})).await);
    }
    proxy.rule(|seen| seen.written_keys().iter().any(|path| path.starts_with("stuck")).then_some(FOR_EVER));
    proxy.take_requests();
    for plan in &stuck {
        server.act(plan, "apply").await.ok();
    }
    let batches = || proxy.requests().iter().filter(|seen| seen.is_batch()).count();
    eventually("all connections to be taken", async || (batches() >= 16).then_some(())).await;

    let plan = server.apply(&server.plan("well", json!({"set": {"well/a": "urgent"}})).await).await;

    assert_eq!((&plan["status"], &consul.keys().await["well/a"]), (&json!("applied"), &json!("urgent")));
    assert_eq!(batches(), 17, "a request has given up its connection meanwhile");
}

#[tokio::test]
async fn applies_that_wait_for_a_hung_prometheus_have_workers_of_their_own() {
    let (consul, postgres) = tokio::join!(Consul::start(), Postgres::start());
    let (database, proxy) = (postgres.create_database().await, Proxy::start(&consul.address()).await);
    let server = Server::configure(&proxy.address()).on_postgres(&database).run().await;
    let url = format!("http://{}", proxy.address());
    create(&server, "measured", json!({"verify": {"prometheus": [{"url": url, "query": "up"}]}}), "dc1").await;
    create(&server, "plain", json!({}), "dc1").await;
    proxy.rule(|seen| (seen.is_batch() || seen.target.contains("/api/v1/query")).then_some(FOR_EVER));
    for name in ["measured", "plain"] {
        server.act(&server.plan(name, json!({})).await, "apply").await.ok();
    }

    let sql = "SELECT destination FROM jobs WHERE lane = 'apply' ORDER BY seq";
    let mut database = PgConnection::connect(&database).await.unwrap();
    let destinations: Vec<String> = sqlx::query_scalar(sql).fetch_all(&mut database).await.unwrap();
    assert_eq!(Vec::from_iter(destinations.iter().map(|destination| destination.contains(&url))), [true, false]);
}

#[tokio::test]
async fn those_who_wait_for_a_locked_row_leave_connections_to_the_others() {
    let (consul, postgres) = tokio::join!(Consul::start(), Postgres::start());
    let url = postgres.create_database().await;
    let server = Server::configure(&consul.address()).on_postgres(&url).run().await;
    let names = Vec::from_iter((0..40).map(|number| format!("held{number}")));
    for name in names.iter().map(String::as_str).chain(["free"]) {
        create(&server, name, json!({}), "dc1").await;
    }
    // An installation's first apply records where the markers are, under the registry's lock.
    server.converge("held0").await;
    // This is what a server leaves that is paused while it saves a freeze.
    let mut paused = PgConnection::connect(&url).await.unwrap();
    let locks = "BEGIN; SELECT pg_advisory_xact_lock(hashtextextended('registry', 0));
                 SELECT 1 FROM workspaces WHERE name LIKE 'held%' FOR UPDATE";
    sqlx::raw_sql(locks).execute(&mut paused).await.unwrap();

    let waiting = join_all(names.iter().map(async |name| {
        let path = format!("/v1/workspaces/{name}/lock");
        let lock = server.put(&path, json!({"reason": "Wait"}));
        let (lock, new) = tokio::join!(lock, server.post("/v1/workspaces", json!({"name": format!("new-{name}")})));
        lock.ok();
        new.ok();
    }));
    let unrelated = async {
        let sql = "SELECT COUNT(*) FROM pg_locks WHERE NOT granted";
        let mut count = async || sqlx::query_scalar::<_, i64>(sql).fetch_one(&mut paused).await.unwrap();
        eventually("requests to wait", async || (count().await >= 4).then_some(())).await;
        server.converge("free").await;
        assert_eq!(count().await, 4);
        sqlx::raw_sql("COMMIT").execute(&mut paused).await.unwrap();
    };
    tokio::join!(waiting, unrelated);
    assert_eq!(workspace(&server, "held39").await["lock"]["reason"], "Wait");
}

#[tokio::test]
async fn a_rollout_that_the_database_refuses_stops_no_other_and_goes_on_once_it_can() {
    let (consul, postgres) = tokio::join!(Consul::start(), Postgres::start());
    let url = postgres.create_database().await;
    let server = Server::configure(&consul.address()).on_postgres(&url).run().await;
    for name in ["sick", "well1", "well2", "well3"] {
        create(&server, name, json!({}), "dc1").await;
    }
    let mut database = PgConnection::connect(&url).await.unwrap();
    let id = workspace(&server, "sick").await["id"].take();
    let refusal = format!(
        "ALTER TABLE plans ADD CONSTRAINT sick CHECK (status <> 'applying' OR workspace_id <> '{}')",
        id.as_str().unwrap()
    );
    sqlx::raw_sql(AssertSqlSafe(refusal)).execute(&mut database).await.unwrap();

    let sick = start_rollout(&server, "sick").await;
    for name in ["well1", "well2", "well3"] {
        assert_eq!(until_over(&server, &start_rollout(&server, name).await).await["status"], "done");
    }
    assert!(metric(&server, r#"kvplan_jobs_total{kind="conduct",outcome="failed"}"#).await > 0.0);

    sqlx::raw_sql("ALTER TABLE plans DROP CONSTRAINT sick").execute(&mut database).await.unwrap();
    assert_eq!(until_over(&server, &sick).await["status"], "done");
}
