//! The encryption key: a wrong one is refused, and one command changes it.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{create, start, terraform};
use crate::support::{Api, Consul, Postgres, Repository, Server};

const KEY: &str = "KVPLAN_ENCRYPTION_KEY";
const MAIN: &str = r#"
variable "password" { sensitive = true }
resource "consul_key_prefix" "web" {
  path_prefix = "web/"
  subkeys     = { password = var.password }
}"#;

fn key(byte: u8) -> String {
    BASE64_STANDARD.encode([byte; 32])
}

/// Whether it succeeded, and what it printed.
fn rotate(server: &Server, new_key: &str) -> (bool, String) {
    let output = server.command().arg("rotate-key").env("KVPLAN_NEW_ENCRYPTION_KEY", new_key).output().unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

#[track_caller]
fn assert_refused((succeeded, printed): (bool, String), reason: &str) {
    assert!(!succeeded && printed.contains(reason), "{printed}");
}

/// What another server prints that is started on the same data with `key`.
async fn refusal_of(server: &Server, key: &str) -> String {
    let mut other = Server::configure(&server.environment["CONSUL_HTTP_ADDR"]);
    other.environment = server.environment.clone();
    other.env(KEY, key).refusal().await
}

/// Puts something in every encrypted table, and leaves a plan open. Returns a client with an issued token.
async fn fill(server: &Server, consul: &Consul, repository: &Repository) -> Api {
    server.put("/v1/clusters/east", json!({"address": consul.address(), "token": "t"})).await.ok();
    server
        .put("/v1/repositories/infra", json!({"url": repository.url(), "forge": "gitea", "webhook_secret": "s"}))
        .await
        .ok();
    create(server, "web", terraform(MAIN), json!({"cluster": "east"})).await;
    server.put("/v1/workspaces/web/variables/password", json!({"value": "first"})).await.ok();
    server.converge("web").await;
    server.plan("web", json!({"variables": {"password": "second"}})).await;
    server.person("ann", &[("admin", "*")]).await
}

async fn assert_nothing_is_lost(ann: &Api, consul: &Consul) {
    ann.get("/v1/repositories/infra").await.ok();
    assert_eq!(ann.apply(&ann.items("/v1/workspaces/web/plans").await[0]).await["status"], "applied");
    assert_eq!(consul.keys().await, json!({"web/password": "second"}));
    ann.converge("web").await;
    assert_eq!(consul.keys().await, json!({"web/password": "first"}));
    assert_eq!(ann.items("/v1/workspaces/web/history?path=web/password").await.len(), 3);
}

#[tokio::test]
async fn a_generated_key_is_rotated_in_the_data_directory() {
    let ((consul, mut server), repository) = (start().await, Repository::init());
    let ann = fill(&server, &consul, &repository).await;
    let file = server.process.folder().join("data/encryption-key");
    let old = fs::read_to_string(&file).unwrap();

    assert_refused(rotate(&server, ""), "another kvplan server");
    server.kill();
    assert_refused(rotate(&server, "short"), "32 bytes");
    assert_refused(rotate(&server, &old), "the same");
    assert_eq!(fs::read_to_string(&file).unwrap(), old);
    let (succeeded, printed) = rotate(&server, "");
    let new = fs::read_to_string(&file).unwrap();
    assert!(succeeded && new != old && !printed.contains(new.trim()), "{printed}");
    let retired = printed.trim().trim_end_matches('.').rsplit(' ').next().unwrap();
    assert_eq!(fs::read_to_string(retired).unwrap(), old);
    assert!(refusal_of(&server, &old).await.contains("not the one that this database was written with"));
    assert!(refusal_of(&server, "hunter2").await.contains("32 bytes in base64"));

    // A lost key is not replaced by a new one.
    let next = file.with_extension("next");
    fs::rename(&file, &next).unwrap();
    assert!(refusal_of(&server, "").await.contains("encryption key is missing"));

    // This is how a rotation leaves the files if it is cut off right after its commit.
    fs::write(&file, &old).unwrap();
    server.restart().await;
    assert_eq!((fs::read_to_string(&file).unwrap(), next.exists()), (new, false));
    assert_nothing_is_lost(&ann, &consul).await;
}

#[tokio::test]
async fn a_given_key_is_rotated_on_postgres_once_every_server_has_stopped() {
    let ((consul, postgres), repository) = (tokio::join!(Consul::start(), Postgres::start()), Repository::init());
    let database = postgres.create_database().await;
    let replica = || Server::configure(&consul.address()).on_postgres(&database).env(KEY, key(1)).run();
    let (mut server, mut peer) = (replica().await, replica().await);
    let ann = fill(&server, &consul, &repository).await;

    server.terminate().await;
    assert_refused(rotate(&server, &key(2)), "stop all of them");
    peer.get("/v1/workspaces/web/config").await.ok();
    peer.terminate().await;
    assert_refused(rotate(&server, ""), "set KVPLAN_NEW_ENCRYPTION_KEY");
    let (succeeded, printed) = rotate(&server, &key(2));
    assert!(succeeded, "{printed}");
    assert_refused(rotate(&server, &key(3)), "not the one");
    assert!(refusal_of(&server, &key(1)).await.contains("not the one that this database was written with"));

    let _server = server.env(KEY, key(2)).run().await;
    assert_nothing_is_lost(&ann, &consul).await;
}
