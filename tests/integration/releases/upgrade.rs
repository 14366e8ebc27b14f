//! What an upgrade works out, and what it does to a server of an older version.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use sqlx::{Connection, PgConnection};

use super::{configure, unpack};
use crate::rollouts::stages::Stages;
use crate::support::{Consul, Port, Postgres, Server};

#[tokio::test]
async fn what_format_1_had_applied_is_worked_out_from_its_plans() {
    let consul = Consul::start().await;
    let server = configure(&consul.address(), None);
    let data = Path::new(&server.environment["KVPLAN_DATA_DIR"]);
    fs::create_dir(data).unwrap();
    let release = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases/releases/0.1.0/sqlite");
    fs::write(data.join("kvplan.db"), unpack(&release)).unwrap();
    let server = server.run().await;

    for name in ["app", "git"] {
        let workspace = server.get(&format!("/v1/workspaces/{name}")).await.ok();
        let (plan, commit) = (&workspace["last_applied_plan"], &workspace["source_status"]["commit"]);
        assert_eq!(workspace["applied"], json!({"config_version": 1, "commit": commit, "plan": plan, "variables": []}));
    }
    // Its waiting plan holds a variable that was changed after the last apply.
    server.act(&server.get("/v1/workspaces/app").await.ok()["latest_plan"], "reject").await.ok();
    server.patch("/v1/workspaces/app/settings", json!({"on_drift": "off"})).await.ok();
    assert_eq!(server.get("/v1/workspaces/app").await.ok()["sync_reason"], "a change to its variables is not applied");
}

/// `0.2.0/verifying` holds a started rollout, whose first stage is being verified against three instances.
#[tokio::test]
async fn a_rollout_and_a_verification_that_were_running_in_format_2_go_on() {
    let release = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases/releases/0.2.0/verifying");
    let then: Value = serde_json::from_slice(&fs::read(release.join("expected.json")).unwrap()).unwrap();
    for is_harmful in [true, false] {
        let consul = Consul::start().await;
        for (path, value) in then["consul"].as_object().unwrap() {
            consul.put(path, value.as_str().unwrap()).await;
        }
        let mut stages = Stages { server: configure(&consul.address(), None), consul };
        stages.set_instances("abc").await;
        let data = Path::new(&stages.server.environment["KVPLAN_DATA_DIR"]);
        fs::create_dir(data).unwrap();
        fs::write(data.join("kvplan.db"), unpack(&release)).unwrap();
        stages.server.restart().await;

        let rollout = format!("/v1/rollouts/{}", then["rollout"].as_str().unwrap());
        if is_harmful {
            stages.set_instances("A").await;
            stages.until("staging/a", "old").await;
        } else {
            stages.end_verification(&stages.get(&rollout).await.ok()["stages"][0]["plans"][0], "passed").await.ok();
        }
        let status = stages.get(&format!("{rollout}?wait=60")).await.ok()["status"].clone();
        let expected = if is_harmful { ["halted", "old"] } else { ["done", "new"] };
        assert_eq!([&status, &stages.consul.keys().await["prod/a"]], expected);
    }
}

#[tokio::test]
async fn a_server_stops_once_the_database_is_migrated_past_it() {
    let (postgres, nobody) = (Postgres::start().await, Port::claim());
    let url = postgres.create_database().await;
    let mut server = Server::configure(&nobody.address()).on_postgres(&url).run().await;
    let mut database = PgConnection::connect(&url).await.unwrap();
    // These are what a server of format 1 asks when it is probed, and when it changes a workspace.
    for old in ["SELECT seq FROM keys", "SELECT sealed FROM workspaces"] {
        assert!(sqlx::raw_sql(old).execute(&mut database).await.is_err(), "{old}");
    }

    let newer = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time) \
                 VALUES (9999, 'from the future', true, '', 0)";
    sqlx::raw_sql(newer).execute(&mut database).await.unwrap();

    let write = server.request(reqwest::Method::POST, "/v1/workspaces").json(&json!({"name": "late"})).send().await;
    assert!(!write.is_ok_and(|reply| reply.status().is_success()));
    assert!(!server.process.exited().await.success());
    assert!(server.process.log().contains("newer version"), "{}", server.process.log());
}
