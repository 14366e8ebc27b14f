//! Several teams on one server: roles, approvals, confinement, secrets, clusters and the audit log.

mod approvals;
mod audit;
mod clusters;
mod confinement;
mod encryption;
mod pages;
mod reach;
mod routes;
mod secrets;
mod settings;
mod tokens;

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Api, Consul, Server};

/// An open event stream, and all that has come through it.
struct Stream {
    response: reqwest::Response,
    text: String,
}

async fn start() -> (Consul, Server) {
    let consul = Consul::start().await;
    let server = Server::start(&consul.address()).await;
    (consul, server)
}

fn kv(keys: Value) -> Value {
    json!({"format": "kv", "keys": keys})
}

fn terraform(main: &str) -> Value {
    json!({"format": "terraform", "files": {"main.tf": main}})
}

async fn create(server: &Api, name: &str, config: Value, settings: Value) {
    server.post("/v1/workspaces", json!({"name": name, "config": config, "settings": settings})).await.ok();
}

#[track_caller]
fn assert_errored(plan: &Value, code: &str) {
    assert_eq!(
        (plan["status"].as_str(), plan["diagnostics"][0]["code"].as_str()),
        (Some("errored"), Some(code)),
        "{plan}"
    );
}

impl Stream {
    async fn open(caller: &Api) -> Self {
        let response = caller.request(Method::GET, "/v1/events").send().await.unwrap();
        assert_eq!(response.status(), 200);
        Self { response, text: String::new() }
    }

    async fn read_until(&mut self, text: &str) {
        while !self.text.contains(text) {
            assert!(self.read().await, "the stream ended before {text:?}");
        }
    }

    async fn read_to_end(&mut self) {
        let all = async { while self.read().await {} };
        tokio::time::timeout(Duration::from_secs(90), all).await.expect("the stream ends");
    }

    async fn read(&mut self) -> bool {
        let chunk = self.response.chunk().await.unwrap();
        chunk.inspect(|chunk| self.text.push_str(&String::from_utf8_lossy(chunk))).is_some()
    }
}
