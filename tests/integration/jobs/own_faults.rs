//! A log that cannot be written, and a database that is full or refuses.

use std::process::Stdio;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::{create, metric};
use crate::support::{APP, Api, Consul, Postgres, Rig, Server, codes, eventually, numbered, owning};

#[tokio::test]
async fn a_log_that_cannot_be_written_loses_only_its_lines() {
    let consul = Consul::start().await;
    let mut server = Server::configure(&consul.address());
    let mut command = server.process.command("sh");
    command.envs(&server.environment).stdin(Stdio::null());
    server.process.spawn(command.args(["-c", r#"exec "$0" serve 2>/dev/full"#, env!("CARGO_BIN_EXE_kvplan")]));
    let probe = || server.request(reqwest::Method::GET, "/readyz").send();
    eventually("the server", async || probe().await.ok().filter(|reply| reply.status() == 200)).await;
    create(&server, "web", json!({}), "dc1").await;
    server.converge("web").await;
}

#[tokio::test]
async fn a_full_disk_is_named_and_fails_readiness_until_there_is_room() {
    let rig = Rig::start().await;
    let pid = Pid::from_raw(rig.server.process.id() as i32);
    let limit_files_to = |current| prlimit(pid, Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    limit_files_to(Some(4096));

    let refusal =
        rig.put(&format!("{APP}/config"), owning(&numbered(3, "1"))).await.problem(503, "database_unwritable");
    assert!(refusal["detail"].as_str().unwrap().contains("disk"), "{refusal}");
    assert!(rig.get("/readyz").await.problem(503, "not_ready")["detail"].to_string().contains("cannot be written"));
    rig.get(APP).await.ok();

    limit_files_to(None);
    rig.get("/readyz").await.ok();
    rig.applied(&numbered(3, "1")).await;
}

#[tokio::test]
async fn a_plan_that_the_database_does_not_take_is_not_made_for_ever() {
    let (consul, postgres) = tokio::join!(Consul::start(), Postgres::start());
    let url = postgres.create_database().await;
    let server = Server::configure(&consul.address()).on_postgres(&url).run().await;
    create(&server, "web", json!({}), "dc1").await;
    let mut database = PgConnection::connect(&url).await.unwrap();
    let runs = async |api: &Api| metric(api, r#"kvplan_job_seconds_count{kind="plan"}"#).await;

    // Postgres cannot be given a small disk here, so a trigger raises its errors.
    for (condition, code, tries) in [("disk_full", "database_unwritable", 4.0), ("check_violation", "internal", 1.0)] {
        let trigger = format!(
            "CREATE OR REPLACE FUNCTION refuse() RETURNS trigger AS 'BEGIN RAISE {condition}; END' LANGUAGE plpgsql;
             CREATE OR REPLACE TRIGGER refuse BEFORE INSERT ON chunks FOR EACH ROW EXECUTE FUNCTION refuse()"
        );
        sqlx::raw_sql(AssertSqlSafe(trigger)).execute(&mut database).await.unwrap();
        let before = runs(&server).await;
        let plan = server.plan("web", json!({})).await;
        assert_eq!((&plan["status"], codes(&plan)), (&json!("errored"), vec![code]));
        eventually("the count", async || (runs(&server).await == before + tries).then_some(())).await;
    }
}
