//! A Nomad agent that is server and client, and asks nothing beyond loopback.

use std::collections::BTreeMap;
use std::path::Path;

use reqwest::Method;
use serde_json::{Value, json};

use super::process::{Port, Process, eventually, http_client, http_client_builder, program, run};

const MANAGEMENT_TOKEN: &str = "2b778dd9-f5f1-4f29-b4b4-9a5fa948757a";
const AUTHORITY: &str = "nomad-agent-ca.pem";
const CLIENT_CERT: &str = "global-cli-nomad.pem";
const CLIENT_KEY: &str = "global-cli-nomad-key.pem";

pub struct Nomad {
    pub process: Process,
    ports: [Port; 3],
    url: String,
    http: reqwest::Client,
}

#[derive(Clone, Copy, PartialEq)]
enum Guard {
    None,
    Acls,
    MutualTls,
}

impl Nomad {
    pub async fn start(consul_address: &str) -> Self {
        Self::launch(consul_address, Guard::None).await
    }

    pub async fn start_with_acls(consul_address: &str) -> Self {
        Self::launch(consul_address, Guard::Acls).await
    }

    /// It takes only HTTPS, from clients with the certificate in [`Nomad::tls_fields`].
    pub async fn start_with_mutual_tls(consul_address: &str) -> Self {
        Self::launch(consul_address, Guard::MutualTls).await
    }

    async fn launch(consul_address: &str, guard: Guard) -> Self {
        let has_acls = guard == Guard::Acls;
        let mut process = Process::new("Nomad");
        let ports = [Port::claim(), Port::claim(), Port::claim()];
        let [http, rpc, serf] = &ports;
        let mut config = json!({
            "data_dir": process.folder().join("data"),
            "log_level": "WARN",
            "disable_update_check": true,
            "bind_addr": "127.0.0.1",
            "advertise": {"http": http.address(), "rpc": rpc.address(), "serf": serf.address()},
            "ports": {"http": http.number, "rpc": rpc.number, "serf": serf.number},
            "server": {"enabled": true, "bootstrap_expect": 1},
            "acl": {"enabled": has_acls},
            "client": {
                "enabled": true,
                "network_interface": "lo",
                // Otherwise it asks the clouds' metadata addresses.
                "options": {"fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean"},
                "cpu_total_compute": 100_000,
                "gc_max_allocs": 5000,
                // The sandbox starts a process for each file, which is slow.
                "template": {"disable_file_sandbox": true, "wait": {"min": "200ms", "max": "1s"}},
            },
            "consul": {
                "address": consul_address,
                "auto_advertise": false, "server_auto_join": false, "client_auto_join": false,
            },
            "plugin": [{"raw_exec": [{"config": [{"enabled": true}]}]}],
        });
        let mut url = format!("http://{}", http.address());
        let mut client = http_client();
        if guard == Guard::MutualTls {
            for arguments in [&["ca", "create"][..], &["cert", "create", "-server"], &["cert", "create", "-cli"]] {
                run(process.command(program("nomad")).arg("tls").args(arguments));
            }
            config["tls"] = json!({
                "http": true, "verify_https_client": true, "ca_file": AUTHORITY,
                "cert_file": "global-server-nomad.pem", "key_file": "global-server-nomad-key.pem",
            });
            url = format!("https://{}", http.address());
            let authority = reqwest::Certificate::from_pem(read(&process, AUTHORITY).as_bytes()).unwrap();
            let identity = read(&process, CLIENT_CERT) + &read(&process, CLIENT_KEY);
            let identity = reqwest::Identity::from_pem(identity.as_bytes()).unwrap();
            client = http_client_builder().tls_certs_only([authority]).identity(identity).build().unwrap();
        }
        process.write("agent.json", config.to_string());
        process.spawn(process.command(program("nomad")).args(["agent", "-config", "agent.json"]));
        let nodes = format!("{url}/v1/nodes");
        let bootstrap = format!("{url}/v1/acl/bootstrap");
        let is_ready = async || {
            if has_acls {
                // It is refused until there is a leader, and again once it has worked.
                let _ = client.post(&bootstrap).json(&json!({"BootstrapSecret": MANAGEMENT_TOKEN})).send().await;
            }
            let Ok(reply) = client.get(&nodes).bearer_auth(MANAGEMENT_TOKEN).send().await else { return false };
            reply.json::<Value>().await.is_ok_and(|nodes| nodes[0]["Status"] == "ready")
        };
        process.until(is_ready).await;
        Self { process, ports, url, http: client }
    }

    pub fn address(&self) -> String {
        self.ports[0].address()
    }

    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// As a source of readers takes them.
    pub fn tls_fields(&self) -> Value {
        let [authority, cert, key] = [AUTHORITY, CLIENT_CERT, CLIENT_KEY].map(|name| read(&self.process, name));
        json!({"ca_cert": authority, "client_cert": cert, "client_key": key})
    }

    /// A new token with these rules.
    pub async fn token(&self, rules: &str) -> String {
        let name = format!("policy-{}", fastrand::u64(..));
        self.call(Method::POST, &format!("/v1/acl/policy/{name}"), json!({"Name": name, "Rules": rules})).await;
        let token = self.call(Method::POST, "/v1/acl/token", json!({"Type": "client", "Policies": [name]})).await;
        token["SecretID"].as_str().unwrap().to_owned()
    }

    pub async fn call(&self, method: Method, path: &str, body: Value) -> Value {
        let request = self.http.request(method, format!("{}{path}", self.url())).bearer_auth(MANAGEMENT_TOKEN);
        let reply = if body.is_null() { request } else { request.json(&body) }.send().await.unwrap();
        assert!(reply.status().is_success(), "{path}: {}", reply.text().await.unwrap());
        // Some routes answer with no body.
        reply.json().await.unwrap_or_default()
    }

    /// A group with one task, `main`, which has these templates and lasts as long as the agent's folder.
    pub fn group(&self, name: &str, count: u32, templates: Value) -> Value {
        let script = format!("while [ -d {} ]; do sleep 1; done", self.process.folder().display());
        json!({
            "Name": name,
            "Count": count,
            "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
            "ReschedulePolicy": {"Attempts": 0, "Unlimited": false},
            "EphemeralDisk": {"SizeMB": 10},
            "Tasks": [{
                "Name": "main",
                "Driver": "raw_exec",
                "Config": {"command": "/bin/sh", "args": ["-c", script]},
                "Resources": {"CPU": 1, "MemoryMB": 10},
                "LogConfig": {"Disabled": true, "MaxFiles": 1, "MaxFileSizeMB": 1},
                "Templates": templates,
            }],
        })
    }

    /// A service whose tasks take `$VALUE` from `key`, and die at once if that is `crash`. Each notes its start.
    pub fn job_reading(&self, id: &str, count: u32, key: &str, change_mode: &str) -> Value {
        let template = json!({
            "EmbeddedTmpl": format!(r#"VALUE={{{{ key "{key}" }}}}"#), "DestPath": "local/app.env", "Envvars": true,
            "ChangeMode": change_mode, "Splay": 0,
        });
        let mut group = self.group("app", count, json!([template]));
        let folder = self.process.folder().display();
        let wait = group["Tasks"][0]["Config"]["args"][1].as_str().unwrap();
        let script =
            format!(r#"echo "$NOMAD_ALLOC_ID $VALUE" >>{folder}/starts; [ "$VALUE" = crash ] && exit 1; {wait}"#);
        group["Tasks"][0]["Config"]["args"][1] = json!(script);
        group["Update"] = json!({"MaxParallel": 1, "MinHealthyTime": 100_000_000});
        group["ReschedulePolicy"] = json!({"Unlimited": true, "Delay": 5_000_000_000u64, "DelayFunction": "constant"});
        json!({"ID": id, "TaskGroups": [group]})
    }

    /// Registers the job, and waits until its deployment is over.
    pub async fn deploy(&self, job: Value) {
        let path = format!("/v1/job/{}/deployment", job["ID"].as_str().unwrap());
        let index = self.call(Method::POST, "/v1/jobs", json!({"Job": job})).await["JobModifyIndex"].as_u64();
        eventually("the deployment", async || {
            let deployment = self.call(Method::GET, &path, Value::Null).await;
            (deployment["Status"] == "successful" && deployment["CreateIndex"].as_u64() > index).then_some(())
        })
        .await;
    }

    /// Each start of a task of [`Nomad::job_reading`], as its allocation and its value.
    pub fn starts(&self) -> Vec<(String, String)> {
        let text = std::fs::read_to_string(self.process.folder().join("starts")).unwrap_or_default();
        text.lines().filter_map(|line| line.split_once(' ')).map(|(id, value)| (id.into(), value.into())).collect()
    }

    /// The value that each running allocation last started with, by its id.
    pub async fn values(&self, job: &str) -> BTreeMap<String, String> {
        let mut running = self.allocations(job).await;
        running.retain(|one| one["ClientStatus"] == "running" && one["DesiredStatus"] == "run");
        self.starts().into_iter().filter(|(id, _)| running.iter().any(|one| one["ID"] == **id)).collect()
    }

    pub async fn register(&self, job: Value) {
        self.call(Method::POST, "/v1/jobs", json!({"Job": job})).await;
    }

    pub async fn allocations(&self, job: &str) -> Vec<Value> {
        serde_json::from_value(self.call(Method::GET, &format!("/v1/job/{job}/allocations"), Value::Null).await)
            .unwrap()
    }

    pub async fn until_running(&self, job: &str, count: usize) {
        eventually("the job's allocations to run", async || {
            let running = self.allocations(job).await.into_iter().filter(|one| one["ClientStatus"] == "running");
            (running.count() == count).then_some(())
        })
        .await;
    }

    /// Tasks outlive their agent, so a test stops its jobs.
    pub async fn stop(&self, job: &str) {
        self.call(Method::DELETE, &format!("/v1/job/{job}"), Value::Null).await;
        self.until_running(job, 0).await;
    }
}

/// Run as root, Nomad mounts each task's secrets. That would keep the agent's folder, and with it the tasks.
impl Drop for Nomad {
    fn drop(&mut self) {
        self.process.kill();
        let mounts = std::fs::read_to_string("/proc/mounts").unwrap_or_default();
        let places = mounts.lines().filter_map(|line| line.split(' ').nth(1));
        let own = Vec::from_iter(places.filter(|place| Path::new(place).starts_with(self.process.folder())));
        if !own.is_empty() {
            // A failure leaves only litter, and a panic here would hide the test's own.
            let _ = self.process.command("umount").args(["--lazy", "--no-canonicalize"]).args(own).output();
        }
    }
}

fn read(process: &Process, name: &str) -> String {
    std::fs::read_to_string(process.folder().join(name)).unwrap()
}
