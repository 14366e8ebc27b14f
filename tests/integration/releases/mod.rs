//! Opens the databases that releases have written, which are kept in `tests/cases/releases`.
//!
//! Every later version must pass this with those files, and this file, unchanged. `RECORD_RELEASE=NAME` adds one.

mod record;
mod upgrade;

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::support::{Consul, Postgres, Server};

const KEY: &str = "YS1rZXktZm9yLXRoZS1rZXB0LWRhdGFiYXNlcy0wMDE=";

#[tokio::test]
async fn every_release_opens_on_sqlite() {
    for release in releases("sqlite", None).await {
        let consul = Consul::start().await;
        let server = configure(&consul.address(), None);
        let data = Path::new(&server.environment["KVPLAN_DATA_DIR"]);
        fs::create_dir(data).unwrap();
        fs::write(data.join("kvplan.db"), unpack(&release)).unwrap();
        check(&release, server, &consul).await;
    }
}

#[tokio::test]
async fn every_release_opens_on_postgres() {
    let postgres = Postgres::start().await;
    for release in releases("postgres", Some(&postgres)).await {
        let (consul, url) = tokio::join!(Consul::start(), postgres.create_database());
        let dump = AssertSqlSafe(String::from_utf8(unpack(&release)).unwrap());
        sqlx::raw_sql(dump).execute(&mut PgConnection::connect(&url).await.unwrap()).await.unwrap();
        check(&release, configure(&consul.address(), Some(&url)), &consul).await;
    }
}

async fn check(release: &Path, server: Server, consul: &Consul) {
    let then: Value = serde_json::from_slice(&fs::read(release.join("expected.json")).unwrap()).unwrap();
    for (path, value) in then["consul"].as_object().unwrap() {
        consul.put(path, value.as_str().unwrap()).await;
    }
    let server = server.run().await;

    for (route, answer) in then["answers"].as_object().unwrap() {
        assert_includes(&server.get(route).await.ok(), answer, route);
    }
    assert_eq!(server.settled(&then["interrupted"]).await["status"], "applied");
    let approver = server.with_token(then["token"].as_str().unwrap());
    approver.act(&then["waiting"], "approve").await.ok();
    assert_eq!(server.settled(&server.act(&then["waiting"], "apply").await.ok()).await["status"], "applied");

    assert_eq!(consul.keys().await, then["keys_after"]);
    assert_eq!(server.plan("app", json!({})).await["status"], "no_changes");

    for rollout in then["answers"].as_object().unwrap().keys().filter(|route| route.starts_with("/v1/rollouts/")) {
        server.post(&format!("{rollout}/approve"), json!({})).await.ok();
        assert_eq!(server.post(&format!("{rollout}/start?wait=60"), json!({})).await.ok()["status"], "done");
    }
}

/// A later version may add fields, and nothing else.
fn assert_includes(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().for_each(|(name, then)| assert_includes(&now[name], then, &format!("{place}.{name}")));
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_includes(now, then, &format!("{place}[]")));
        }
        // A workspace that waits had no reason before 0.3.0.
        (Value::String(_), Value::Null) if place.ends_with(".sync_reason") => {}
        _ => assert_eq!(now, then, "{place}"),
    }
}

async fn releases(database: &str, postgres: Option<&Postgres>) -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases/releases");
    if let Ok(name) = std::env::var("RECORD_RELEASE") {
        record::record(&root.join(name).join(database), postgres).await;
    }
    let found: Vec<_> = fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path().join(database)).collect();
    assert!(!found.is_empty());
    found
}

fn configure(consul_address: &str, database_url: Option<&str>) -> Server {
    let server = Server::configure(consul_address).env("KVPLAN_DATABASE_URL", database_url.unwrap_or_default());
    let server = server.env("KVPLAN_ENCRYPTION_KEY", KEY).env("KVPLAN_PUBLIC_URL", "https://kvplan.example");
    // The waiting plan must not be pruned, however old it gets.
    server.env("KVPLAN_PLAN_RETENTION_SECONDS", "9000000000").env("KVPLAN_LEASE_SECONDS", "5")
}

fn unpack(release: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    GzDecoder::new(fs::File::open(release.join("database.gz")).unwrap()).read_to_end(&mut bytes).unwrap();
    bytes
}
