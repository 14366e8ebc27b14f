//! A real Vault, with both versions of the KV engine.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use super::sets::follow;
use super::{SET, assert_unseen, fails_with, owning, standing, start, using};
use crate::support::{
    Action, Api, Consul, Fault, Gate, Port, Process, Proxy, Reply, Repository, Seen, Server, codes, http_client,
    program,
};

pub(super) const ROOT: &str = "the-root-token-of-vault";

pub(super) struct Vault {
    process: Process,
    port: Port,
}

impl Vault {
    /// It has `secret/` at version 2, and `old/kv/` at version 1.
    pub async fn start() -> Self {
        let mut vault = Self { process: Process::new("vault"), port: Port::claim() };
        let mut command = vault.process.command(program("vault"));
        let listen = format!("-dev-listen-address={}", vault.port.address());
        vault.process.spawn(command.args(["server", "-dev", &listen]).env("VAULT_DEV_ROOT_TOKEN_ID", ROOT));
        let ready = http_client().get(format!("{}/v1/secret/config", vault.address())).header("x-vault-token", ROOT);
        vault
            .process
            .until(async || ready.try_clone().unwrap().send().await.is_ok_and(|reply| reply.status() == 200))
            .await;
        vault.post("sys/mounts/old/kv", json!({"type": "kv"})).await;
        vault.post("old/kv/db", json!({"port": 5432, "data": {"password": "a decoy"}})).await;
        vault.rotate("first-secret").await;
        vault
    }

    pub fn address(&self) -> String {
        format!("http://{}", self.port.address())
    }

    async fn call(&self, method: Method, path: &str, body: Value) -> Value {
        let request = http_client().request(method, format!("{}/v1/{path}", self.address()));
        Reply::of(request.header("x-vault-token", ROOT).json(&body)).await.ok()
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        self.call(Method::POST, path, body).await
    }

    /// Makes a role that may read what the tests share, and returns a login for it.
    async fn role(&self, token_type: &str) -> Value {
        let policy =
            r#"path "secret/data/prod/*" { capabilities = ["read"] } path "old/kv/db" { capabilities = ["read"] }"#;
        self.post("sys/policies/acl/kvplan", json!({"policy": policy})).await;
        self.post("sys/auth/approle", json!({"type": "approle"})).await;
        let role = json!({"token_policies": ["kvplan"], "role_id": "the-role", "token_type": token_type});
        self.post("auth/approle/role/kvplan", role).await;
        let secret_id = self.post("auth/approle/role/kvplan/secret-id", json!({})).await["data"]["secret_id"].clone();
        json!({"address": self.address(), "role_id": "the-role", "secret_id": secret_id})
    }

    pub async fn rotate(&self, password: &str) {
        self.post("secret/data/prod/mq", json!({"data": {"password": password, "nothing": null}})).await;
    }
}

async fn share(api: &Api, vault: Value, password: &str) {
    let variables = json!({"password": {"vault": password}, "port": {"vault": "old/kv/db#port"}, "unused": {"vault": "no/such#thing"}});
    api.put(SET, json!({"workspaces": ["web*", "prod-*"], "vault": vault, "variables": variables})).await.ok();
}

#[tokio::test]
async fn the_apply_writes_what_vault_held_at_the_plan() {
    let ((consul, server), vault) = (start().await, Vault::start().await);
    let secret_id = vault.role("service").await["secret_id"].clone();
    vault.process.write("token", format!("\u{feff}{ROOT}\r\n"));
    server.workspace("web", using(&["password", "port"])).await;

    let address = vault.address();
    for (round, login) in [
        json!({"address": address, "token": ROOT}),
        // The stored token is kept.
        json!({"address": address}),
        json!({"address": address, "token_file": vault.process.folder().join("token")}),
        json!({"address": address, "role_id": "the-role", "secret_id": secret_id}),
    ]
    .into_iter()
    .enumerate()
    {
        share(&server, login, "secret/prod/mq#password").await;
        vault.rotate(&format!("approved-secret-{round}")).await;
        let plan = server.plan("web", json!({})).await;
        vault.rotate("later-secret").await;
        assert_eq!(server.apply(&plan).await["status"], "applied", "{plan}");
        assert_eq!(
            consul.keys().await,
            json!({"web/password": format!("approved-secret-{round}"), "web/port": "5432"})
        );
        assert_eq!(standing(&server, "web").await, "in_sync");
    }
    let tokens = vault.call(Method::GET, "auth/token/accessors?list=true", json!({})).await;
    assert_eq!(tokens["data"]["keys"].as_array().unwrap().len(), 1, "the AppRole's token was revoked");
    assert_unseen(&server, &["approved-secret", "later-secret", ROOT, secret_id.as_str().unwrap()]).await;
}

#[tokio::test]
async fn a_vault_that_gives_no_value_fails_the_plan_with_the_cause() {
    let ((consul, server), mut vault) = (start().await, Vault::start().await);
    let (address, good) = (vault.address(), "secret/prod/mq#password");
    let root = json!({"address": address, "token": ROOT});
    share(&server, root.clone(), good).await;
    server.workspace("web", using(&["password", "port"])).await;
    server.converge("web").await;
    vault.post("secret/data/gone", json!({"data": {"password": "x"}})).await;
    vault.call(Method::DELETE, "secret/data/gone", json!({})).await;
    vault.post("sys/auth/approle", json!({"type": "approle"})).await;
    let own_key = server.process.folder().join("data/encryption-key");
    for (login, reference, words) in [
        (root.clone(), "secret/prod/mq#pasword", "no field"),
        (root.clone(), "secret/prod/mq#nothing", "no field"),
        (root.clone(), "secret/gone#password", "deleted"),
        (root.clone(), "secret/data/prod/mq#password", "without data/"),
        (root.clone(), "sys/health#version", "no KV engine"),
        (json!({"address": address, "token": "wrong"}), good, "permission denied"),
        (json!({"address": address, "role_id": "r", "secret_id": "s"}), good, "invalid role or secret ID"),
        (json!({"address": address, "token_file": own_key}), good, "data directory"),
        (json!({"address": address, "token_file": vault.process.folder().join("none")}), good, "cannot be read"),
    ] {
        share(&server, login, reference).await;
        fails_with(&server, "web", "vault_refused", words).await;
    }
    share(&server, root, good).await;
    vault.post("sys/seal", json!({})).await;
    fails_with(&server, "web", "vault_unavailable", "is sealed").await;
    vault.process.kill();
    fails_with(&server, "web", "vault_unavailable", "cannot be reached").await;
    assert_eq!(consul.keys().await, json!({"web/password": "first-secret", "web/port": "5432"}));
    assert_eq!(server.apply(&server.plan("web", json!({"mode": "destroy"})).await).await["status"], "applied");
    assert_unseen(&server, &["first-secret", ROOT]).await;
}

#[tokio::test]
async fn an_expired_secret_id_is_tried_once_and_does_not_lock_the_role() {
    let ((_consul, mut server), vault) = (start().await, Vault::start().await);
    let proxy = Proxy::start(&vault.port.address()).await;
    let mut login = vault.role("service").await;
    login["address"] = json!(format!("http://{}", proxy.address()));
    let mut expired = login.clone();
    expired["secret_id"] = json!("an-expired-secret-id");
    share(&server, expired.clone(), "secret/prod/mq#password").await;
    let names: Vec<String> = (0..8).map(|number| format!("web-{number}")).collect();
    for name in &names {
        server.workspace(name, using(&["password"])).await;
    }
    join_all(names.iter().map(|name| fails_with(&server, name, "vault_refused", "invalid role or secret ID"))).await;
    server.restart().await;
    fails_with(&server, "web-0", "vault_refused", "does not sign in again before").await;
    assert_eq!(proxy.take_requests().len(), 1);

    share(&server, expired, "secret/prod/mq#password").await;
    fails_with(&server, "web-0", "vault_refused", "invalid role or secret ID").await;
    assert_eq!(proxy.take_requests().len(), 1, "saving the set as it is allows one more try");
    share(&server, login, "secret/prod/mq#password").await;
    assert_eq!(server.plan("web-0", json!({})).await["status"], "planned");
}

#[tokio::test]
async fn a_standby_that_lags_is_asked_again_and_a_batch_token_is_not_revoked() {
    let ((_consul, server), vault) = (start().await, Vault::start().await);
    let proxy = Proxy::start(&vault.port.address()).await;
    let mut login = vault.role("batch").await;
    login["address"] = json!(format!("http://{}", proxy.address()));
    share(&server, login, "secret/prod/mq#password").await;
    server.workspace("web", using(&["password"])).await;
    for (route, status) in [("/login", 412), ("/mounts/", 403), ("/secret/data/", 412)] {
        proxy.nth(
            1,
            move |seen: &Seen| seen.target.contains(route),
            Fault::Before(Action::Answer(status, "{}".into())),
        );
    }
    assert_eq!(server.plan("web", json!({})).await["status"], "planned");
    assert_eq!(proxy.requests().len(), 6);
    assert!(!server.process.log().contains("revoked"));
}

#[tokio::test]
async fn the_environments_proxy_is_used_but_never_for_loopback() {
    let (consul, vault) = (Consul::start().await, Vault::start().await);
    let proxy = Proxy::answering(|_| (502, String::new())).await;
    let server = Server::configure(&consul.address()).env("HTTP_PROXY", format!("http://{}", proxy.address()));
    let server = server.run().await;
    server.workspace("web", using(&["password"])).await;
    for address in [vault.address(), vault.address().replace("127.0.0.1", "localhost")] {
        share(&server, json!({"address": address, "token": ROOT}), "secret/prod/mq#password").await;
        assert_eq!(server.plan("web", json!({})).await["status"], "planned");
    }
    assert!(server.command().args(["token", "whoami"]).output().unwrap().status.success());
    assert!(proxy.requests().is_empty());

    // The proxy answers for this name, which is never looked up.
    share(&server, json!({"address": "http://vault.invalid", "token": ROOT}), "secret/prod/mq#password").await;
    fails_with(&server, "web", "vault_unavailable", "502").await;
    assert!(proxy.requests()[0].target.starts_with("http://vault.invalid/v1/"));
}

#[tokio::test]
async fn a_vault_that_hangs_holds_up_only_the_plans_that_read_it() {
    let (consul, server) = start().await;
    let hanging = Proxy::start(&consul.address()).await;
    let gate = Gate::default();
    hanging.rule(move |_| Some(Fault::Before(Action::Hold(gate.clone()))));
    share(&server, json!({"address": format!("http://{}", hanging.address()), "token": "t"}), "a/b#c").await;
    server.workspace("web", using(&["password"])).await;
    server.workspace("web-plain", json!({"format": "kv", "keys": {"a": "1"}})).await;
    let mut waiting = Vec::new();
    for _ in 0..10 {
        waiting.push(server.post("/v1/workspaces/web/plans", json!({})).await.ok());
    }
    assert_eq!(server.plan("web-plain", json!({})).await["status"], "planned");
    assert_eq!(server.plan("web", json!({"set": {"b": "1"}, "comment": "Incident"})).await["status"], "planned");
    let is_planning = async || server.get(&Api::plan_path(&waiting[0], "")).await.json["status"] == "planning";
    crate::support::eventually("the first to be under way", async || is_planning().await.then_some(())).await;
    let first = server.settled(&waiting[0]).await;
    assert!(codes(&first) == ["vault_unavailable"] && first.to_string().contains("within 10 s"), "{first}");
}

#[tokio::test]
async fn a_file_is_taken_from_git_although_its_name_lies_beside_a_value_from_vault() {
    let ((consul, server), vault, repository) = (start().await, Vault::start().await, Repository::init());
    let locals = "variable \"password\" {}\nlocals { mq = { file = \"url.tftpl\", password = var.password } }\n";
    let main = locals.to_owned() + &owning("{ url = templatefile(local.mq.file, local.mq) }");
    repository.commit("First", &[("main.tf", &main), ("url.tftpl", "amqp://${password}")]);
    share(&server, json!({"address": vault.address(), "token": ROOT}), "secret/prod/mq#password").await;
    follow(&server, json!({"url": repository.url(), "forge": "gitea", "webhook_secret": "s", "poll_seconds": 0})).await;
    server.converge("prod-a").await;
    assert_eq!(consul.keys().await, json!({"prod-a/url": "amqp://first-secret"}));
}

#[tokio::test]
async fn a_rotation_puts_its_workspaces_out_of_sync_and_no_push_carries_it_along() {
    let ((consul, server), vault) = (start().await, Vault::start().await);
    share(&server, json!({"address": vault.address(), "token": ROOT}), "secret/prod/mq#password").await;
    let file = |name: &str, other: &str| {
        format!(
            "variable \"password\" {{}}\nresource \"consul_key_prefix\" \"a\" {{\n path_prefix = \"{name}/\"\n \
             subkeys = {{ password = var.password, other = \"{other}\" }}\n}}\n"
        )
    };
    let repository = Repository::init();
    repository.commit("One", &[("a/main.tf", &file("prod-a", "1")), ("b/main.tf", &file("prod-b", "1"))]);
    server
        .put("/v1/repositories/infra", json!({"url": repository.url(), "forge": "gitea", "webhook_secret": "s"}))
        .await
        .ok();
    for root in ["a", "b"] {
        let source = json!({"repository": "infra", "format": "terraform", "root": root});
        let settings = json!({"source": source, "required_approvals": 0, "auto_apply": "always"});
        server.post("/v1/workspaces", json!({"name": format!("prod-{root}"), "settings": settings})).await.ok();
    }
    let until = async |name: &str, status: &str| {
        crate::support::eventually(status, async || (standing(&server, name).await == status).then_some(())).await;
    };
    until("prod-a", "in_sync").await;
    until("prod-b", "in_sync").await;
    let check = async || server.post(&format!("{SET}/check"), json!({})).await.ok()["affected"].clone();
    assert_eq!(check().await, json!([]));

    vault.rotate("second-secret").await;
    repository.commit("Unrelated", &[("a/main.tf", &file("prod-a", "2"))]);
    server.post("/v1/workspaces/prod-a/sync?wait=60", json!({})).await.ok();
    until("prod-a", "waiting_for_approval").await;
    until("prod-b", "out_of_sync").await;
    assert_eq!(
        codes(&server.settled(&server.items("/v1/workspaces/prod-a/plans").await[0]).await),
        ["secret_rotated", "interrupted"]
    );
    assert_eq!(consul.keys().await["prod-a/password"], "first-secret");
    assert_eq!(check().await, json!(["prod-a", "prod-b"]));

    assert!(
        server.command().args(["apply", "-w", "prod-a,prod-b", "--auto-approve"]).output().unwrap().status.success()
    );
    assert_eq!(consul.keys().await["prod-b/password"], "second-secret");
    assert_eq!(check().await, json!([]));
    vault.rotate("third-secret").await;
    assert_eq!(check().await, json!(["prod-a", "prod-b"]));
    assert_unseen(&server, &["first-secret", "second-secret", "third-secret"]).await;
}
