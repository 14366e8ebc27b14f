//! What many workspaces share: variable sets, Vault, SOPS, and the file that sets a server up.

mod previews;
mod sets;
mod setup;
mod sops;
mod vault;

use std::process::Output;

use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::support::{Api, Consul, Server};

const SET: &str = "/v1/variable-sets/shared";

async fn start() -> (Consul, Server) {
    let consul = Consul::start().await;
    let server = Server::configure(&consul.address()).env("KVPLAN_LOG", "debug").run().await;
    (consul, server)
}

/// Writes each of these variables to the key of its name, under the workspace's.
fn using(variables: &[&str]) -> Value {
    let declared: String = variables.iter().map(|name| format!("variable \"{name}\" {{}}\n")).collect();
    let subkeys: String = variables.iter().map(|name| format!("{name} = var.{name}, ")).collect();
    json!({"format": "terraform", "files": {"main.tf": declared + &owning(&format!("{{ {subkeys} }}"))}})
}

fn owning(subkeys: &str) -> String {
    format!(
        "resource \"consul_key_prefix\" \"all\" {{\n  path_prefix = \"${{terraform.workspace}}/\"\n  subkeys = {subkeys}\n}}\n"
    )
}

async fn standing(api: &Api, name: &str) -> Value {
    api.get(&format!("/v1/workspaces/{name}")).await.ok()["sync_status"].clone()
}

async fn fails_with(api: &Api, workspace: &str, code: &str, words: &str) {
    let plan = api.plan(workspace, json!({})).await;
    assert_eq!((&plan["status"], &plan["diagnostics"][0]["code"]), (&json!("errored"), &json!(code)), "{plan}");
    assert!(plan["diagnostics"][0].to_string().contains(words), "{words:?} is not in {plan}");
}

/// Searches every page, the audit log, the sets, the server's log and its files.
async fn assert_unseen(server: &Server, secrets: &[&str]) {
    let pages = server.sign_in(crate::support::ADMIN_TOKEN).await.crawl().await;
    let mut places: Vec<(String, String)> = pages.into_iter().map(|(path, reply)| (path, reply.text)).collect();
    for path in ["/v1/audit?limit=1000", "/v1/variable-sets"] {
        places.push((path.to_owned(), server.get(path).await.text));
    }
    for file in WalkDir::new(server.process.folder()).into_iter().flatten() {
        let bytes = std::fs::read(file.path()).unwrap_or_default();
        places.push((file.path().display().to_string(), String::from_utf8_lossy(&bytes).into_owned()));
    }
    for (place, text) in places {
        assert_eq!(secrets.iter().find(|secret| text.contains(**secret)), None, "in {place}");
    }
}

fn printed(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}
