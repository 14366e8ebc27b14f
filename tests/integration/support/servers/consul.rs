//! Real Consul agents, and an outsider's view of their keys.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use serde_json::{Value, json};

use super::process::{Port, Process, eventually, http_client, program, run};

pub(super) const MANAGEMENT_TOKEN: &str = "0a11ce55-0000-4000-8000-000000000001";

/// One server. Its own methods use a plain HTTP port and the management token, whatever else it offers.
pub struct Consul {
    pub process: Process,
    pub datacenter: String,
    ports: Ports,
    is_durable: bool,
    http: reqwest::Client,
}

/// Three servers that keep their data on disk.
pub struct ConsulCluster {
    pub servers: Vec<Consul>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub bytes: Vec<u8>,
    pub flags: u64,
    pub modify_index: u64,
}

struct Ports {
    http: Port,
    https: Port,
    server: Port,
    lan: Port,
    wan: Port,
}

impl Consul {
    pub async fn start() -> Self {
        Self::start_with(json!({})).await
    }

    /// `extra` is a second configuration file, which Consul merges over the first.
    pub async fn start_with(extra: Value) -> Self {
        Self::prepare("dc1").launch(extra).await
    }

    /// It writes to disk, as in production.
    pub async fn start_durable() -> Self {
        let extra = json!({"bootstrap_expect": 1, "performance": {"raft_multiplier": 1}});
        Self { is_durable: true, ..Self::prepare("dc1") }.launch(extra).await
    }

    /// `dc1` and `dc2`, joined.
    pub async fn start_two_datacenters() -> (Self, Self) {
        let near = Self::prepare("dc1");
        let join = json!({"retry_join_wan": [near.ports.wan.address()], "retry_interval_wan": "200ms"});
        let (near, far) = tokio::join!(near.launch(json!({})), Self::prepare("dc2").launch(join));
        let reaches = async || near.try_call(Method::GET, "kv/probe?dc=dc2", None).await.filter(|reply| reply.0 == 404);
        eventually("the datacenters to join", reaches).await;
        (near, far)
    }

    /// Everything is denied but what [`Consul::token`] allows.
    pub async fn start_with_acls() -> Self {
        Self::start_with(acl_settings()).await
    }

    /// Also listens at [`Consul::https_address`], for clients with the certificate in [`Consul::tls_environment`].
    pub async fn start_with_mutual_tls() -> Self {
        Self::start_with_mutual_tls_and(json!({})).await
    }

    pub async fn start_with_acls_and_mutual_tls() -> Self {
        Self::start_with_mutual_tls_and(acl_settings()).await
    }

    async fn start_with_mutual_tls_and(mut extra: Value) -> Self {
        let consul = Self::prepare("dc1");
        for arguments in [&["ca", "create"][..], &["cert", "create", "-server"], &["cert", "create", "-cli"]] {
            run(consul.process.command(program("consul")).arg("tls").args(arguments));
        }
        let tls = json!({
            "ports": {"https": consul.ports.https.number},
            "ca_file": "consul-agent-ca.pem",
            "cert_file": "dc1-server-consul-0.pem",
            "key_file": "dc1-server-consul-0-key.pem",
            "verify_incoming_https": true,
        });
        extra.as_object_mut().unwrap().extend(tls.as_object().unwrap().clone());
        consul.launch(extra).await
    }

    /// Also listens at [`Consul::socket_address`].
    pub async fn start_with_socket() -> Self {
        let consul = Self::prepare("dc1");
        let extra = json!({"addresses": {"http": format!("127.0.0.1 {}", consul.socket_address())}});
        consul.launch(extra).await
    }

    pub fn address(&self) -> String {
        self.ports.http.address()
    }

    pub fn https_address(&self) -> String {
        format!("https://{}", self.ports.https.address())
    }

    pub fn socket_address(&self) -> String {
        format!("unix://{}/http.sock", self.process.folder().display())
    }

    /// The variables that lead the `consul` command, or kvplan, to the HTTPS port.
    pub fn tls_environment(&self) -> Vec<(&'static str, String)> {
        let file = |name: &str| self.process.folder().join(name).display().to_string();
        vec![
            ("CONSUL_HTTP_ADDR", self.https_address()),
            ("CONSUL_CACERT", file("consul-agent-ca.pem")),
            ("CONSUL_CLIENT_CERT", file("dc1-cli-consul-0.pem")),
            ("CONSUL_CLIENT_KEY", file("dc1-cli-consul-0-key.pem")),
        ]
    }

    /// A new token with these ACL rules.
    pub async fn token(&self, rules: &str) -> String {
        let name = format!("policy-{}", fastrand::u64(..));
        self.call(Method::PUT, "acl/policy", Some(json!({"Name": name, "Rules": rules}))).await;
        let token = self.call(Method::PUT, "acl/token", Some(json!({"Policies": [{"Name": name}]}))).await;
        token["SecretID"].as_str().unwrap().to_owned()
    }

    pub async fn put(&self, path: &str, value: impl AsRef<[u8]>) {
        self.write([(path, Some((value.as_ref(), 0)))]).await;
    }

    pub async fn delete(&self, path: &str) {
        self.write([(path, None)]).await;
    }

    pub async fn modify_index(&self, path: &str) -> u64 {
        self.call(Method::GET, &format!("kv/{path}"), None).await[0]["ModifyIndex"].as_u64().unwrap()
    }

    /// Sets keys to bytes and flags, or deletes them. A transaction carries any name, however odd.
    pub async fn write<'a>(&self, changes: impl IntoIterator<Item = (&'a str, Option<(&'a [u8], u64)>)>) {
        let operation = |(path, content)| match content {
            Some((bytes, flags)) => {
                json!({"KV": {"Verb": "set", "Key": path, "Value": BASE64_STANDARD.encode(bytes), "Flags": flags}})
            }
            None => json!({"KV": {"Verb": "delete", "Key": path}}),
        };
        for batch in changes.into_iter().map(operation).collect::<Vec<_>>().chunks(64) {
            self.call(Method::PUT, "txn", Some(batch.into())).await;
        }
    }

    /// False for a real Consul that is as new as the stand-in pretends to be.
    pub async fn stores_any_name(&self) -> bool {
        let odd_name = json!([{"KV": {"Verb": "delete", "Key": "/ "}}]);
        self.try_call(Method::PUT, "txn", Some(odd_name)).await.expect("Consul answers").0 == 200
    }

    /// Makes a session hold `path`, as the leader of an election does.
    pub async fn lock(&self, path: &str) {
        let session = self.call(Method::PUT, "session/create", Some(json!({"Checks": []}))).await;
        let operation = json!({"KV": {"Verb": "lock", "Key": path, "Session": session["ID"]}});
        self.call(Method::PUT, "txn", Some(json!([operation]))).await;
    }

    /// Deletes every key, kvplan's markers included.
    pub async fn wipe(&self) {
        self.call(Method::DELETE, "kv/?recurse", None).await;
    }

    /// Every key under `prefix`, kvplan's markers included.
    pub async fn entries_under(&self, prefix: &str) -> BTreeMap<String, Stored> {
        let rows = self.call(Method::GET, &format!("kv/{prefix}?recurse&consistent"), None).await;
        let entry = |row: &Value| {
            let bytes = BASE64_STANDARD.decode(row["Value"].as_str().unwrap_or_default()).unwrap();
            let [flags, modify_index] = ["Flags", "ModifyIndex"].map(|name| row[name].as_u64().unwrap());
            (row["Key"].as_str().unwrap().to_owned(), Stored { bytes, flags, modify_index })
        };
        rows.as_array().into_iter().flatten().map(entry).collect()
    }

    /// Every key but kvplan's markers.
    pub async fn entries(&self) -> BTreeMap<String, Stored> {
        let mut entries = self.entries_under("").await;
        entries.retain(|path, _| !path.starts_with("_kvplan/"));
        entries
    }

    /// The same as an object of texts, to compare with `json!({…})`.
    pub async fn keys(&self) -> Value {
        let text = |stored: Stored| String::from_utf8_lossy(&stored.bytes).into_owned();
        self.entries().await.into_iter().map(|(path, stored)| (path, text(stored))).collect()
    }

    /// Calls a route under `/v1/`, which must answer 200 or 404.
    pub async fn call(&self, method: Method, route: &str, body: Option<Value>) -> Value {
        let (status, text) = self.try_call(method, route, body).await.expect("Consul answers");
        assert!(matches!(status, 200 | 404), "Consul answered {status} to {route}: {text}");
        serde_json::from_str(&text).unwrap_or_default()
    }

    /// Starts it again after `process.kill()`. Only durable servers keep their keys.
    pub async fn restart(&mut self) {
        let mut command = self.process.command(program("consul"));
        command.args(["agent", "-config-file=base.json", "-config-file=extra.json"]);
        self.process.spawn(command.args(if self.is_durable { &["-server", "-data-dir=data"][..] } else { &["-dev"] }));
        let nodes = self.request(Method::GET, "catalog/nodes?consistent");
        // Sessions need the node in the catalog, which comes a moment after the leader.
        let is_registered = async || match nodes.try_clone().unwrap().send().await {
            Ok(reply) => reply.json::<Vec<Value>>().await.is_ok_and(|nodes| !nodes.is_empty()),
            Err(_) => false,
        };
        self.process.until(is_registered).await;
    }

    fn prepare(datacenter: &str) -> Self {
        let [http, https, server, lan, wan] = std::array::from_fn(|_| Port::claim());
        let process = Process::new("Consul");
        let base = json!({
            "datacenter": datacenter,
            "node_name": format!("node-{}", http.number),
            "bind_addr": "127.0.0.1",
            "client_addr": "127.0.0.1",
            "disable_update_check": true,
            "log_level": "warn",
            "connect": {"enabled": false},
            "ports": {
                "http": http.number, "server": server.number, "serf_lan": lan.number, "serf_wan": wan.number,
                "dns": -1, "grpc": -1,
            },
        });
        process.write("base.json", with_newer_settings(base).to_string());
        let ports = Ports { http, https, server, lan, wan };
        Self { process, datacenter: datacenter.to_owned(), ports, is_durable: false, http: http_client() }
    }

    async fn launch(mut self, extra: Value) -> Self {
        self.process.write("extra.json", extra.to_string());
        self.restart().await;
        self
    }

    fn request(&self, method: Method, route: &str) -> reqwest::RequestBuilder {
        self.http
            .request(method, format!("http://{}/v1/{route}", self.address()))
            .header("x-consul-token", MANAGEMENT_TOKEN)
    }

    async fn try_call(&self, method: Method, route: &str, body: Option<Value>) -> Option<(u16, String)> {
        let request = self.request(method, route).body(body.map(|body| body.to_string()).unwrap_or_default());
        let reply = request.send().await.ok()?;
        Some((reply.status().as_u16(), reply.text().await.ok()?))
    }
}

impl ConsulCluster {
    pub async fn start() -> Self {
        let mut servers: Vec<Consul> = (0..3).map(|_| Consul::prepare("dc1")).collect();
        let extra = json!({
            "bootstrap_expect": 3,
            "retry_join": servers.iter().map(|server| server.ports.lan.address()).collect::<Vec<_>>(),
            "retry_interval": "500ms",
            "performance": {"raft_multiplier": 1},
            "autopilot": {"cleanup_dead_servers": false},
        });
        servers.iter_mut().for_each(|server| server.is_durable = true);
        let launches = servers.into_iter().map(|server| server.launch(extra.clone()));
        Self { servers: futures_util::future::join_all(launches).await }
    }

    /// The position of the leader in `servers`, once a running server says that it leads.
    pub async fn leader(&self) -> usize {
        eventually("a leader", async || {
            for (position, server) in self.servers.iter().enumerate() {
                let named = server.try_call(Method::GET, "status/leader", None).await;
                if named.is_some_and(|(_, text)| text.contains(&server.ports.server.address())) {
                    return Some(position);
                }
            }
            None
        })
        .await
    }
}

fn acl_settings() -> Value {
    // The setting was renamed in 1.11.
    let name = if minor_version() < 11 { "master" } else { "initial_management" };
    let tokens = json!({name: MANAGEMENT_TOKEN, "agent": MANAGEMENT_TOKEN});
    json!({"primary_datacenter": "dc1", "acl": {"enabled": true, "default_policy": "deny", "tokens": tokens}})
}

/// The minor number of Consul 1, or one past them all.
fn minor_version() -> u32 {
    static MINOR: LazyLock<u32> = LazyLock::new(|| {
        let printed = run(std::process::Command::new(program("consul")).arg("version"));
        let minor = printed.strip_prefix("Consul v1.").and_then(|rest| rest.split('.').next()?.parse().ok());
        minor.unwrap_or(u32::MAX)
    });
    *MINOR
}

/// Since 1.14 a server opens one more port, at a fixed number, and older versions refuse the setting that closes it.
fn with_newer_settings(mut settings: Value) -> Value {
    if minor_version() >= 14 {
        settings["ports"]["grpc_tls"] = json!(-1);
    }
    settings
}
