//! A staging with three instances and `verify`, and a production after it. Both apply themselves.

use std::ops::Deref;

use serde_json::{Value, json};

use super::{create, upload, verdict};
use crate::support::{Api, Consul, Server, eventually};

/// Long enough never to end by itself.
pub const FOR_EVER: u32 = 3600;

pub struct Stages {
    pub server: Server,
    pub consul: Consul,
}

impl Stages {
    pub async fn start(seconds: u32, on_failure: &str) -> Self {
        let consul = Consul::start().await;
        let stages = Self { server: Server::start(&consul.address()).await, consul };
        stages.set_instances("abc").await;
        let verify = json!({"services": ["web"], "seconds": seconds, "grace_seconds": 1, "on_failure": on_failure});
        create(&stages, "staging", json!({"verify": verify, "required_approvals": 0, "auto_apply": "always"})).await;
        create(&stages, "prod", json!({"after": ["stag*"], "required_approvals": 0, "auto_apply": "always"})).await;
        stages
    }

    /// A letter is an instance of `web` that passes, and a capital one that fails.
    pub async fn set_instances(&self, letters: &str) {
        for letter in letters.chars() {
            let id = letter.to_ascii_lowercase().to_string();
            let status = if letter.is_lowercase() { "passing" } else { "critical" };
            let instance = json!({
                "Node": "elsewhere", "Address": "127.0.0.1", "Service": {"Service": "web", "ID": id},
                "Check": {"CheckID": id, "Name": id, "ServiceID": id, "Status": status},
            });
            self.consul.call(reqwest::Method::PUT, "catalog/register", Some(instance)).await;
        }
    }

    /// Gives both stages these values, and returns their plans.
    pub async fn push(&self, a: &str, b: &str) -> [Value; 2] {
        for name in ["staging", "prod"] {
            upload(self, name, a, b).await;
        }
        [self.plan("staging", json!({})).await, self.plan("prod", json!({})).await]
    }

    /// Pushes a value of `a` that takes one instance down, and waits for staging to fail.
    pub async fn push_harm(&self) -> [Value; 2] {
        let plans = self.push("bad", "old").await;
        self.set_instances("A").await;
        assert_eq!(verdict(self, &plans[0]).await["status"], "failed");
        plans
    }

    pub async fn end_verification(&self, plan: &Value, status: &str) -> crate::support::Reply {
        self.post(&Api::plan_path(plan, "/verification"), json!({"status": status, "comment": "Looked at it"})).await
    }

    pub async fn until(&self, path: &str, value: &str) {
        eventually(&format!("{path} to be {value}"), async || (self.consul.keys().await[path] == value).then_some(()))
            .await;
        let name = path.split('/').next().unwrap();
        let is_over = async || self.get(&format!("/v1/workspaces/{name}/lock")).await.ok()["apply"].is_null();
        eventually("the apply's end", async || is_over().await.then_some(())).await;
    }

    /// Not even a person can give production what it declares. Returns why.
    pub async fn production_is_held(&self) -> String {
        let plan = self.plan("prod", json!({})).await;
        let refusal = self.act(&plan, "apply").await.problem(409, "upstream_not_ready");
        assert_eq!(self.consul.keys().await["prod/a"], "old");
        refusal["detail"].as_str().unwrap().to_owned()
    }
}

impl Deref for Stages {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.server
    }
}

pub fn blocker_kinds(shown: &Value) -> Vec<&str> {
    shown["blockers"].as_array().unwrap().iter().map(|blocker| blocker["kind"].as_str().unwrap()).collect()
}
