//! Single sign-on, CI jobs' identity and TLS, against a real OpenID provider.

mod jobs;
mod people;
mod roles;
mod tls;

use std::collections::BTreeMap;
use std::process::{Command, Output};

use reqwest::Url;
use serde_json::{Value, json};

use crate::support::{Api, Consul, Port, Process, Reply, Server, http_client, program};

/// It has characters that must be encoded on their way to the provider.
const CLIENT_SECRET: &str = "a secret: 100%+";

struct Provider {
    url: String,
    process: Process,
    command: Command,
    _port: Port,
}

/// A browser without scripts, which keeps cookies.
#[derive(Clone, Default)]
struct Agent(BTreeMap<String, String>);

/// A server with the workspace `web`, and its provider. `claims_in` is `userinfo` or `id_token`.
async fn start(claims_in: &str, adjust: impl FnOnce(Server) -> Server) -> (Consul, Provider, Server) {
    let consul = Consul::start().await;
    let server = Server::configure(&consul.address());
    let (process, port) = (Process::new("oidc-provider"), Port::claim());
    process.write("provider.cjs", include_str!("provider.cjs"));
    let mut command = process.command(program("node"));
    command.arg("provider.cjs").env("PORT", port.number.to_string()).env("CLAIMS_IN", claims_in);
    command.env("NODE_PATH", std::env::var_os("NODE_PATH").expect("scripts/test gets oidc-provider"));
    command.env("CLIENT_SECRET", CLIENT_SECRET).env("REDIRECT_URI", format!("{}/sign-in/callback", server.url));
    let mut provider = Provider { url: format!("http://{}", port.address()), process, command, _port: port };
    provider.restart().await;

    let server = server.env("KVPLAN_OIDC_ISSUER", &provider.url).env("KVPLAN_OIDC_CLIENT_ID", "kvplan");
    let server = adjust(server.env("KVPLAN_OIDC_CLIENT_SECRET", CLIENT_SECRET)).run().await;
    server.workspace("web", json!({"format": "kv", "keys": {"web/a": 1}})).await;
    (consul, provider, server)
}

fn grants(role: &str) -> Value {
    json!([{"role": role, "workspaces": "web"}])
}

fn ana() -> Value {
    json!({"email": "Ana@Example.invalid", "email_verified": true, "groups": ["/web team", "staff"]})
}

/// A client command with no token.
fn command(server: &Server, line: &str) -> Command {
    let mut command = server.command();
    command.args(line.split(' ')).env_remove("KVPLAN_TOKEN");
    command
}

/// All that the command printed.
#[track_caller]
fn run(command: &mut Command, code: i32) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let printed = String::from_utf8([stdout, stderr].concat()).unwrap();
    assert_eq!(status.code(), Some(code), "{printed}");
    printed
}

#[track_caller]
fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in: {text}");
}

impl Provider {
    async fn restart(&mut self) {
        self.process.kill();
        self.process.spawn(&mut self.command);
        let probe = format!("{}/test/fetches", self.url);
        self.process.until(async || http_client().get(&probe).send().await.is_ok()).await;
    }

    async fn rotate_key(&mut self) {
        std::fs::remove_file(self.process.folder().join("key.json")).unwrap();
        self.restart().await;
    }

    /// `order` has `claims`, and may have `header` and `signer`.
    async fn mint(&self, order: Value) -> String {
        Reply::of(http_client().get(format!("{}/test/mint", self.url)).query(&[("order", order.to_string())]))
            .await
            .text
    }

    async fn key_fetches(&self) -> u64 {
        Api::new(&self.url, "").get("/test/fetches").await.ok().as_u64().unwrap()
    }
}

impl Agent {
    async fn signed_in(server: &Api, claims: &Value) -> Self {
        let mut agent = Self::default();
        let callback = agent.authorize(server, "/", claims).await;
        let reply = agent.get(&callback).await;
        assert_eq!(reply.status, 303, "{}", reply.text);
        agent
    }

    /// Signs in at the provider, and returns the address that it sends the browser back to.
    async fn authorize(&mut self, server: &Api, next: &str, claims: &Value) -> String {
        let start = Url::parse_with_params(&format!("{}/sign-in/start", server.url), [("next", next)]).unwrap();
        self.follow_to_callback(start, claims).await
    }

    async fn follow_to_callback(&mut self, mut url: Url, claims: &Value) -> String {
        while url.path() != "/sign-in/callback" {
            if url.path().starts_with("/interaction/") {
                url.query_pairs_mut().append_pair("claims", &claims.to_string());
            }
            let reply = self.get(url.as_str()).await;
            assert_eq!(reply.status, 303, "{url}: {}", reply.text);
            url = url.join(reply.headers["location"].to_str().unwrap()).unwrap();
        }
        url.into()
    }

    async fn get(&mut self, url: &str) -> Reply {
        self.send(http_client().get(url)).await
    }

    async fn send(&mut self, request: reqwest::RequestBuilder) -> Reply {
        let cookies: Vec<_> = self.0.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let reply = Reply::of(request.header("cookie", cookies.join("; "))).await;
        for line in reply.headers.get_all("set-cookie") {
            let cookie = cookie::Cookie::parse(line.to_str().unwrap()).unwrap();
            self.0.insert(cookie.name().to_owned(), cookie.value().to_owned());
        }
        reply
    }
}
