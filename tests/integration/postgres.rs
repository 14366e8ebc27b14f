//! The ways that Postgres is reached: through a pooler, over TLS, and after a failover.

use std::path::Path;

use futures_util::future::join_all;
use serde_json::json;
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::support::{
    APP, Consul, Link, PgBouncer, Port, Postgres, Process, Server, create_app, eventually, numbered, program,
};

#[tokio::test]
async fn two_servers_work_through_pgbouncer_in_session_mode() {
    let (consul, postgres) = tokio::join!(Consul::start(), Postgres::start());
    let pooler = PgBouncer::start(&postgres.create_database().await).await;
    let replica = || Server::configure(&consul.address()).on_postgres(&pooler.url).run();
    let (server, mut other) = (replica().await, replica().await);
    create_app(&server).await;
    server.applied(&numbered(3, "one")).await;
    // Its new connections are given sessions that have been used before.
    other.restart().await;
    other.applied(&numbered(3, "two")).await;
    assert_eq!(consul.keys().await, numbered(3, "two"));
}

#[tokio::test]
async fn a_read_only_database_is_let_go_until_it_takes_writes_again() {
    let (nobody, mut postgres) = (Port::claim(), Postgres::start().await);
    let url = postgres.create_database().await;
    let configure = |url: &str| Server::configure(&nobody.address()).on_postgres(url);
    let server = configure(&url).run().await;
    create_app(&server).await;

    // Connections stay open through this, as they do when an address is moved to another server.
    postgres.set("default_transaction_read_only", "on").await;
    eventually("it to be unready", async || (server.get("/readyz").await.status == 503).then_some(())).await;
    let is_explained = async || server.process.log().contains("read-only, as a standby is").then_some(());
    eventually("the log to name the cause", is_explained).await;
    postgres.set("default_transaction_read_only", "off").await;
    let change = async || server.patch(&format!("{APP}/settings"), json!({"required_approvals": 2})).await.status;
    eventually("a write", async || (change().await == 200).then_some(())).await;

    postgres.become_standby().await;
    assert!(configure(&url).refusal().await.contains("read-only, as a standby is"));
    let two_hosts = url.replace('@', &format!("@{},", nobody.address()));
    assert!(configure(&two_hosts).refusal().await.contains("a list of hosts"));
}

#[tokio::test]
async fn a_transaction_that_is_given_up_midway_is_rolled_back_and_its_connection_is_kept() {
    let (nobody, postgres) = (Port::claim(), Postgres::start().await);
    let url = postgres.create_database().await;
    let server = Server::configure(&nobody.address()).on_postgres(&url).run().await;
    create_app(&server).await;
    let mut holder = PgConnection::connect(&url).await.unwrap();
    let mut observer = PgConnection::connect(&url).await.unwrap();
    let mut sessions = async |condition: &str| {
        let sql = format!("SELECT pid FROM pg_stat_activity WHERE application_name = 'kvplan' AND {condition}");
        sqlx::query_scalar::<_, i32>(AssertSqlSafe(sql)).fetch_all(&mut observer).await.unwrap()
    };

    sqlx::raw_sql("BEGIN; SELECT 1 FROM workspaces FOR UPDATE").execute(&mut holder).await.unwrap();
    let path = format!("{APP}/lock");
    let waiting = tokio::select! {
        _ = join_all((0..3).map(|_| server.put(&path, json!({"reason": "Never"})))) => panic!("the row is locked"),
        waiting = eventually("the requests to wait", async || {
            Some(sessions("wait_event_type = 'Lock'").await).filter(|waiting| waiting.len() >= 3)
        }) => waiting,
    };
    // The clients have hung up. This one fails in the middle of its transaction.
    let refusal = "ALTER TABLE audit ADD CONSTRAINT sick CHECK (workspace <> 'sick') NOT VALID";
    sqlx::raw_sql(AssertSqlSafe(format!("{refusal}; COMMIT"))).execute(&mut holder).await.unwrap();
    assert_eq!(server.post("/v1/workspaces", json!({"name": "sick"})).await.status, 500);

    eventually("their connections to be free", async || {
        let idle = sessions("state = 'idle'").await;
        waiting.iter().all(|session| idle.contains(session)).then_some(())
    })
    .await;
    let names = Vec::from_iter((0..20).map(|number| json!({"name": format!("well{number}")})));
    for reply in join_all(names.into_iter().map(|name| server.post("/v1/workspaces", name))).await {
        reply.ok();
    }
    let stored: i64 = sqlx::query_scalar("SELECT COUNT(*) FROM workspaces").fetch_one(&mut holder).await.unwrap();
    assert_eq!(stored, 21);
}

#[tokio::test]
async fn the_certificate_is_verified_whenever_libpq_would() {
    let (nobody, mut postgres) = (Port::claim(), Postgres::start().await);
    let (url, authority) = (postgres.create_database().await, postgres.offer_tls().await);
    let with = |query: &str| Server::configure(&nobody.address()).on_postgres(&format!("{url}?{query}"));

    let verified = with(&format!("sslmode=verify-full&sslrootcert={}", authority.display())).run().await;
    assert!(!verified.process.log().contains("does not verify"));
    assert!(with("sslmode=verify-full").refusal().await.contains("certificate"));
    assert!(with("sslmode=require").run().await.process.log().contains("does not verify"));

    let required = |authority: &Path| with(&format!("sslmode=require&sslrootcert={}", authority.display()));
    assert!(!required(&authority).run().await.process.log().contains("does not verify"));
    let stranger = Process::new("another authority");
    assert!(stranger.command(program("consul")).args(["tls", "ca", "create"]).output().unwrap().status.success());
    assert!(required(&stranger.folder().join("consul-agent-ca.pem")).refusal().await.contains("certificate"));
}

#[tokio::test]
async fn a_server_stops_while_its_statements_get_no_answer() {
    let (nobody, postgres) = (Port::claim(), Postgres::start().await);
    let url = postgres.create_database().await;
    let mut server = Server::configure(&nobody.address()).on_postgres(&url).run().await;
    let mut holder = PgConnection::connect(&url).await.unwrap();
    sqlx::raw_sql("BEGIN; LOCK TABLE jobs").execute(&mut holder).await.unwrap();
    let sql = "SELECT COUNT(*) >= 4 FROM pg_locks WHERE NOT granted";
    let mut are_stuck = async || sqlx::query_scalar::<_, bool>(sql).fetch_one(&mut holder).await.unwrap();
    eventually("the queues to wait", async || are_stuck().await.then_some(())).await;
    assert!(server.terminate().await.success());
    assert!(!server.process.log().contains("gone silent"), "it stopped only after a time-out");
}

#[tokio::test]
async fn a_server_whose_listener_goes_silent_connects_again_and_misses_no_apply() {
    let (consul, postgres) = tokio::join!(Consul::start(), Postgres::start());
    let url = postgres.create_database().await;
    let direct = url.split(['@', '/']).nth(3).unwrap();
    let link = Link::start(direct).await;
    let replica = |url: &str| Server::configure(&consul.address()).on_postgres(url).run();
    // The first server to start is the one that watches for drift.
    let watcher = replica(&url.replace(direct, &link.address())).await;
    watcher.workspace("first", json!({"format": "kv", "keys": {"first": "1"}})).await;
    let has_drifted = async |name: &str| {
        (watcher.get(&format!("/v1/workspaces/{name}")).await.ok()["sync_status"] == "drifted").then_some(())
    };
    watcher.converge("first").await;
    consul.put("first", "by hand").await;
    eventually("the watch to be under way", async || has_drifted("first").await).await;

    let other = replica(&url).await;
    assert_eq!(link.silence("LISTEN"), 1);
    other.workspace("second", json!({"format": "kv", "keys": {"second": "1"}})).await;
    other.converge("second").await;
    consul.put("second", "by hand").await;
    eventually("the hand edit to be noticed", async || has_drifted("second").await).await;
    eventually("the silence to be noticed", async || watcher.process.log().contains("gone silent").then_some(())).await;
    assert!(!other.process.log().contains("gone silent"));
}
