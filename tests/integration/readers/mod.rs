//! What a plan says of the programs that read its keys, with a real Nomad and a real Traefik.

mod asking;
mod nomad;
mod outages;
mod plans;
mod sources;
mod traefik;

use serde_json::{Value, json};

use crate::support::{APP, Api, Consul, Nomad, Server, create_app, owning};

/// A server with the workspace `app`, which needs no approval and has applied `keys`.
async fn start(keys: &Value) -> (Consul, Server) {
    let consul = Consul::start().await;
    let server = Server::start(&consul.address()).await;
    create_app(&server).await;
    server.applied(keys).await;
    server.patch(&format!("{APP}/settings"), json!({"required_approvals": 0})).await.ok();
    (consul, server)
}

/// Declares `keys` in `app`, and plans them.
async fn plan(api: &Api, keys: &Value, request: Value) -> Value {
    api.put(&format!("{APP}/config"), owning(keys)).await.ok();
    api.plan("app", request).await
}

async fn readers(api: &Api, plan: &Value) -> Vec<Value> {
    api.items(&Api::plan_path(plan, "/readers")).await
}

/// Each affected reader as `EFFECT NAME`, in the order given.
async fn effects(api: &Api, plan: &Value) -> Vec<String> {
    let words = |reader: &Value| format!("{} {}", reader["effect"].as_str().unwrap(), reader["name"].as_str().unwrap());
    readers(api, plan).await.iter().map(words).collect()
}

/// Saves the source `files`.
async fn templates(api: &Api, files: Value) {
    api.put("/v1/readers/files", json!({"kind": "templates", "files": files})).await.ok();
}

fn service(nomad: &Nomad, id: &str, count: u32, template: &str) -> Value {
    let template = json!({"EmbeddedTmpl": template, "DestPath": "local/app.env", "Envvars": true});
    json!({"ID": id, "TaskGroups": [nomad.group("app", count, json!([template]))]})
}

/// A job that is registered, and never runs.
fn idle(nomad: &Nomad, id: &str, template: &str) -> Value {
    let mut job = service(nomad, id, 1, template);
    job["Type"] = json!("batch");
    job["ParameterizedJob"] = json!({"Payload": "optional"});
    job
}
