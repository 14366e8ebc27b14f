//! The dashboard, in a real browser and over plain HTTP.

pub mod browser;
mod claims;
mod conflicts;
mod drafts;
mod editor;
mod forms;
mod intents;
mod journey;
mod merging;
mod pages;
mod session;
mod signs;
mod truth;

use serde_json::{Value, json};

use crate::support::{Consul, Server};

const SETTINGS: &str = "/workspaces/web/settings";
const CONFIGURATION: &str = "/workspaces/web/configuration";

/// A server with the workspace `web`, whose one key is applied.
async fn start() -> (Consul, Server) {
    let consul = Consul::start().await;
    let server = Server::start(&consul.address()).await;
    server.workspace("web", web(json!({"db/host": "10.0.0.5"}))).await;
    server.converge("web").await;
    (consul, server)
}

/// The name of the editor's field for a file.
fn file(path: &str) -> String {
    format!("file-{}", hex::encode(path))
}

fn web(keys: Value) -> Value {
    json!({"format": "kv", "prefixes": {"web/": keys}})
}

async fn plan_of(server: &Server, keys: Value) -> Value {
    server.put("/v1/workspaces/web/config", web(keys)).await.ok();
    server.plan("web", json!({})).await
}

fn page_of(plan: &Value) -> String {
    format!("/plans/{}", plan["id"].as_str().unwrap())
}

async fn token(server: &Server, subject: &str, role: &str) -> String {
    server.issue(subject, &[(role, "web")]).await["token"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_holds(page: &str, text: &str) {
    assert!(page.contains(text), "the page lacks {text:?}: {page}");
}
