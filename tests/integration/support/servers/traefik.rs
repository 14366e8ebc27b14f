//! A Traefik that reads the root `traefik` of a Consul, and asks nothing beyond loopback.

use serde_json::Value;

use super::process::{Port, Process, http_client, program};

pub struct Traefik {
    process: Process,
    web: Port,
    api: Port,
}

impl Traefik {
    pub async fn start(consul_address: &str) -> Self {
        Self::start_with(consul_address, &[]).await
    }

    pub async fn start_with(consul_address: &str, flags: &[String]) -> Self {
        let mut process = Process::new("Traefik");
        let web = Port::claim();
        let api = Port::claim();
        let mut command = process.command(program("traefik"));
        command.args(["--global.checknewversion=false", "--global.sendanonymoususage=false"]);
        command.args(["--api.insecure=true", "--log.format=json", "--providers.providersThrottleDuration=10ms"]);
        command.arg(format!("--entrypoints.web.address={}", web.address()));
        command.arg(format!("--entrypoints.traefik.address={}", api.address()));
        command.arg(format!("--providers.consul.endpoints={consul_address}"));
        process.spawn(command.args(flags));
        let overview = format!("http://{}/api/overview", api.address());
        let is_ready = async || http_client().get(&overview).send().await.is_ok_and(|reply| reply.status() == 200);
        process.until(is_ready).await;
        Self { process, web, api }
    }

    /// Whether it has ever refused its keys.
    pub fn has_refused(&self) -> bool {
        self.process.log().contains("Provider error")
    }

    pub fn api_url(&self) -> String {
        format!("http://{}", self.api.address())
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.web.address())
    }

    /// What it has loaded.
    pub async fn loaded(&self) -> Value {
        http_client().get(format!("{}/api/rawdata", self.api_url())).send().await.unwrap().json().await.unwrap()
    }

    /// Of a request that has no password.
    pub async fn status_of(&self, path: &str) -> u16 {
        http_client().get(format!("{}{path}", self.url())).send().await.unwrap().status().as_u16()
    }
}
