//! Teams, handing keys over, renames, and history that outlives a workspace. Each test runs on both databases.

/// Makes a test for each database of each `async fn(Site)`.
macro_rules! on_both_databases {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn on_sqlite() {
                super::$test(super::Site::start(None).await).await;
            }

            #[tokio::test]
            async fn on_postgres() {
                super::$test(super::Site::start(Some(crate::support::Postgres::start().await)).await).await;
            }
        }
    )+};
}

mod changes;
mod erasing;
mod hand_overs;
mod names;
mod teams;

use std::ops::Deref;

use serde_json::{Value, json};

use crate::support::{ADMIN_TOKEN, Api, Consul, Postgres, Repository, Server};

struct Site {
    server: Server,
    consul: Consul,
    repository: Repository,
    _postgres: Option<Postgres>,
}

impl Site {
    /// With the repository `infra`, which is not polled.
    async fn start(postgres: Option<Postgres>) -> Self {
        let consul = Consul::start().await;
        let mut server = Server::configure(&consul.address()).env("KVPLAN_LEASE_SECONDS", "3");
        if let Some(postgres) = &postgres {
            server = server.on_postgres(&postgres.create_database().await);
        }
        let site = Self { server: server.run().await, consul, repository: Repository::init(), _postgres: postgres };
        let infra = json!({"url": site.repository.url(), "forge": "gitea", "webhook_secret": "s", "poll_seconds": 0});
        site.put("/v1/repositories/infra", infra).await.ok();
        site
    }

    async fn create(&self, name: &str, settings: Value) {
        self.post("/v1/workspaces", json!({"name": name, "settings": settings})).await.ok();
    }

    /// Uploads keys by their full paths, and applies them.
    async fn write(&self, name: &str, keys: Value) -> Value {
        self.put(&format!("/v1/workspaces/{name}/config"), kv(keys)).await.ok();
        self.converge(name).await
    }

    /// All that a command prints, or else what it has failed with. The words of `line` are split at spaces.
    fn run_as(&self, token: &str, line: &str) -> Result<String, String> {
        let output = self.server.command().env("KVPLAN_TOKEN", token).args(line.split(' ')).output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        if output.status.success() { Ok(printed) } else { Err(printed) }
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        self.run_as(ADMIN_TOKEN, line).unwrap()
    }

    /// Writes a file where commands run.
    fn file(&self, name: &str, text: &str) {
        std::fs::write(self.server.process.folder().join(name), text).unwrap();
    }

    async fn token(&self, subject: &str, grants: &[(&str, &str)]) -> String {
        self.issue(subject, grants).await["token"].as_str().unwrap().to_owned()
    }

    async fn audited(&self, action: &str) -> Vec<Value> {
        self.items(&format!("/v1/audit?action={action}")).await
    }
}

impl Deref for Site {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.server
    }
}

fn kv(keys: Value) -> Value {
    json!({"format": "kv", "keys": keys})
}

/// What each item has at a JSON pointer.
fn each(items: &[Value], pointer: &str) -> Value {
    items.iter().map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
}

/// Posts a form that must ask first, and then confirms it. Returns the page with the question.
async fn confirm(visitor: &crate::support::Visitor, path: &str, fields: &[(&str, &str)]) -> String {
    let question = visitor.post(path, fields).await.text;
    let answer = regex::Regex::new(r#"name="anyway" value="(\w+)""#).unwrap();
    let answer = &answer.captures(&question).unwrap_or_else(|| panic!("no question in {question}"))[1];
    visitor.submit(path, &[fields, &[("anyway", answer)]].concat()).await;
    question
}
