//! The `kvplan serve` binary. It dereferences to an [`Api`] client with the admin's token.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::os::unix::fs::FileExt;
use std::process::{Command, ExitStatus};

use rustix::process::Signal;

use super::{Api, Port, Process, http_client};

pub const ADMIN_TOKEN: &str = "test-admin-token-0123456789abcdef0123456789";
const ENCRYPTION_KEY: &str = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";

pub struct Server {
    /// Its data directory is `data` in the process's folder.
    pub process: Process,
    /// Changes take effect at the next start.
    pub environment: BTreeMap<String, String>,
    api: Api,
    _port: Port,
}

impl Server {
    /// On SQLite, with the Consul or proxy at `consul_address`.
    pub async fn start(consul_address: &str) -> Self {
        Self::configure(consul_address).run().await
    }

    /// A server that has not been started.
    pub fn configure(consul_address: &str) -> Self {
        let (process, port) = (Process::new("kvplan"), Port::claim());
        let api = Api::new(&format!("http://{}", port.address()), ADMIN_TOKEN);
        let (listen, data) = (port.address(), process.folder().join("data").display().to_string());
        Self { process, environment: BTreeMap::new(), api, _port: port }
            .env("CONSUL_HTTP_ADDR", consul_address)
            .env("KVPLAN_LISTEN", listen)
            .env("KVPLAN_DATA_DIR", data)
            .env("KVPLAN_ADMIN_TOKEN", ADMIN_TOKEN)
    }

    pub fn env(mut self, name: &str, value: impl Into<String>) -> Self {
        self.environment.insert(name.to_owned(), value.into());
        self
    }

    /// Servers that are given one URL are replicas.
    pub fn on_postgres(self, database_url: &str) -> Self {
        self.env("KVPLAN_DATABASE_URL", database_url).env("KVPLAN_ENCRYPTION_KEY", ENCRYPTION_KEY)
    }

    pub async fn run(mut self) -> Self {
        self.restart().await;
        self
    }

    /// Kills it if it runs, and starts it on the same port and data.
    pub async fn restart(&mut self) {
        self.spawn();
        let (http, ready) = (http_client(), format!("{}/readyz", self.api.url));
        self.process.until(async || http.get(&ready).send().await.is_ok_and(|reply| reply.status() == 200)).await;
    }

    /// For a server that must refuse to start. Returns what it printed.
    pub async fn refusal(mut self) -> String {
        self.spawn();
        assert!(!self.process.exited().await.success(), "the server exited without an error");
        self.process.log()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Asks for a graceful shutdown, and waits for it.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.process.signal(Signal::TERM);
        self.process.exited().await
    }

    pub fn pause(&self) {
        self.process.signal(Signal::STOP);
    }

    pub fn resume(&self) {
        self.process.signal(Signal::CONT);
    }

    /// The size of a backup of its SQLite database.
    pub fn stored_bytes(&self) -> u64 {
        let backup = self.process.folder().join(format!("{}.db", fastrand::u64(..)));
        assert!(self.command().arg("backup").arg(&backup).output().unwrap().status.success());
        backup.metadata().unwrap().len()
    }

    /// Takes the mark off a copy that `kvplan backup` has made, so that it is like a disk's snapshot.
    pub fn unmark_backup(&self, name: &str) {
        const USER_VERSION_OFFSET: u64 = 60;
        let file = std::fs::File::options().write(true).open(self.process.folder().join(name)).unwrap();
        file.write_all_at(&[0; 4], USER_VERSION_OFFSET).unwrap();
    }

    /// The binary with this server's environment, and with the variables that lead client commands to it.
    pub fn command(&self) -> Command {
        // Another build can thus be timed by the same benchmark.
        let binary = std::env::var("SERVER_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_kvplan").to_owned());
        let mut command = self.process.command(&binary);
        command.envs(&self.environment).env("KVPLAN_URL", &self.api.url).env("KVPLAN_TOKEN", ADMIN_TOKEN);
        command
    }

    fn spawn(&mut self) {
        self.process.kill();
        let mut command = self.command();
        self.process.spawn(command.arg("serve"));
    }
}

impl Deref for Server {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}
