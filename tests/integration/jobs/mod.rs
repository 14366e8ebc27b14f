//! A sick dependency holds up nothing else, and load does not multiply cost.

mod cost;
mod isolation;
mod own_faults;
mod proportion;
mod shortcut;
mod traps;
mod waiting;

use serde_json::{Value, json};

use crate::support::{Api, Postgres, Server};

/// A server on each database, neither of them started.
async fn on_both(consul: &str, postgres: &Postgres) -> [Server; 2] {
    [Server::configure(consul), Server::configure(consul).on_postgres(&postgres.create_database().await)]
}

/// A workspace that needs no approval, and declares `NAME/a`.
async fn create(api: &Api, name: &str, mut settings: Value, datacenter: &str) {
    settings["required_approvals"] = json!(0);
    let config = json!({"format": "kv", "datacenter": datacenter, "prefixes": {format!("{name}/"): {"a": 1}}});
    api.post("/v1/workspaces", json!({"name": name, "config": config, "settings": settings})).await.ok();
}

async fn workspace(api: &Api, name: &str) -> Value {
    api.get(&format!("/v1/workspaces/{name}")).await.ok()
}

/// The sum of the series whose line starts with `name`.
async fn metric(api: &Api, name: &str) -> f64 {
    let text = api.get("/metrics").await.text;
    text.lines()
        .filter(|line| line.starts_with(name))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}
