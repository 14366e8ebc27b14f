//! A real Postgres server, and a real pooler.

use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rustix::process::Signal;
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::process::{Port, Process, program, run};

pub struct Postgres {
    pub process: Process,
    port: Port,
    is_durable: bool,
}

/// In session mode, and otherwise with its defaults.
pub struct PgBouncer {
    pub url: String,
    _process: Process,
    _port: Port,
}

impl PgBouncer {
    pub async fn start(database_url: &str) -> Self {
        let (mut process, port) = (Process::unprivileged("PgBouncer"), Port::claim());
        let (upstream, name) = database_url.rsplit_once(':').unwrap().1.split_once('/').unwrap();
        let settings = format!(
            "[databases]\npooled = host=127.0.0.1 port={upstream} dbname={name} user=kvplan pool_size=40\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\nauth_type = any\n",
            port.number
        );
        process.write("pgbouncer.ini", settings);
        let mut command = process.command(program("pgbouncer"));
        process.spawn(command.arg("pgbouncer.ini"));
        process.until(async || std::net::TcpStream::connect(port.address()).is_ok()).await;
        Self { url: format!("postgres://kvplan@{}/pooled", port.address()), _process: process, _port: port }
    }
}

impl Postgres {
    pub async fn start() -> Self {
        Self::create(false).await
    }

    /// It syncs to disk, as in production.
    pub async fn start_durable() -> Self {
        Self::create(true).await
    }

    async fn create(is_durable: bool) -> Self {
        let process = Process::unprivileged("Postgres");
        let options =
            ["--pgdata=data", "--username=kvplan", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"];
        run(process.command(program("initdb")).args(options));
        let mut postgres = Self { process, port: Port::claim(), is_durable };
        postgres.restart().await;
        postgres
    }

    /// The URL of a new, empty database.
    pub async fn create_database(&self) -> String {
        let name = format!("test_{}", fastrand::u64(..));
        self.administer(format!("CREATE DATABASE {name}")).await;
        self.url(&name)
    }

    /// Changes a setting for every connection, open ones included.
    pub async fn set(&self, name: &str, value: &str) {
        self.administer(format!("ALTER SYSTEM SET {name} = '{value}'")).await;
        self.process.signal(Signal::HUP);
    }

    pub async fn become_standby(&mut self) {
        self.process.signal(Signal::INT);
        self.process.exited().await;
        self.process.write("data/standby.signal", "");
        self.restart().await;
    }

    /// Returns the file of the authority that has signed its certificate.
    pub async fn offer_tls(&mut self) -> PathBuf {
        for arguments in [&["ca", "create"][..], &["cert", "create", "-server"]] {
            run(self.process.command(program("consul")).arg("tls").args(arguments));
        }
        let key = self.process.folder().join("dc1-server-consul-0-key.pem");
        set_permissions(&key, Permissions::from_mode(0o600)).unwrap();
        self.set("ssl_cert_file", "../dc1-server-consul-0.pem").await;
        self.set("ssl_key_file", key.to_str().unwrap()).await;
        self.set("ssl", "on").await;
        self.stop().await;
        self.restart().await;
        self.process.folder().join("consul-agent-ca.pem")
    }

    /// Dumps a database while it is in use.
    pub async fn back_up(&self, url: &str) {
        self.client("pg_dump", &["--file=backup.sql", url]).await;
    }

    /// Empties a database, and loads the last dump into it.
    pub async fn restore(&self, url: &str) {
        let name = url.rsplit('/').next().unwrap();
        self.administer(format!("DROP DATABASE {name} WITH (FORCE)")).await;
        self.administer(format!("CREATE DATABASE {name}")).await;
        self.client("psql", &["--set=ON_ERROR_STOP=1", "--single-transaction", "--file=backup.sql", url]).await;
    }

    /// As [`Postgres::restore`], but no server can tell, as after a disk's snapshot.
    pub async fn restore_unnoticed(&self, url: &str) {
        self.restore(url).await;
        self.client("psql", &["--command=DELETE FROM installation WHERE name = 'identity'", url]).await;
    }

    pub async fn rewrite_tables(&self, url: &str) {
        self.client("psql", &["--command=VACUUM (FULL, FREEZE)", url]).await;
    }

    /// Stops it, and promotes a standby that was copied from it, on the same port.
    pub async fn fail_over(&mut self) {
        let primary = format!("--dbname={}", self.url("postgres"));
        self.client("pg_basebackup", &["--pgdata=standby", "--checkpoint=fast", "--no-sync", &primary]).await;
        self.stop().await;
        let folder = self.process.folder();
        std::fs::rename(folder.join("data"), folder.join("old-primary")).unwrap();
        std::fs::rename(folder.join("standby"), folder.join("data")).unwrap();
        self.process.write("data/standby.signal", "");
        self.restart().await;
        self.administer("SELECT pg_promote()".to_owned()).await;
    }

    /// Stops at once, as in a crash. Every connection breaks, and the next start recovers from the log.
    pub async fn stop(&mut self) {
        self.process.signal(Signal::QUIT);
        self.process.exited().await;
    }

    /// Starts it again after [`Postgres::stop`], on the same port.
    pub async fn restart(&mut self) {
        let mut command = self.process.command(program("postgres"));
        command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &self.port.number.to_string()]);
        let fsync = if self.is_durable { "fsync=on" } else { "fsync=off" };
        for setting in [fsync, "shared_buffers=32MB", "dynamic_shared_memory_type=mmap"] {
            command.args(["-c", setting]);
        }
        self.process.spawn(&mut command);
        let url = self.url("postgres");
        self.process.until(async || PgConnection::connect(&url).await.is_ok()).await;
    }

    async fn administer(&self, sql: String) {
        let mut connection = PgConnection::connect(&self.url("postgres")).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await.unwrap();
    }

    async fn client(&self, name: &str, arguments: &[&str]) {
        // The one on `PATH` may be older than the server, and refuse it.
        let sibling = program("initdb").canonicalize().unwrap().with_file_name(name);
        let mut command = self.process.command(if sibling.exists() { sibling } else { program(name) });
        command.args(arguments);
        tokio::task::spawn_blocking(move || run(&mut command)).await.unwrap();
    }

    fn url(&self, database: &str) -> String {
        format!("postgres://kvplan@{}/{database}", self.port.address())
    }
}

impl Drop for Postgres {
    /// After `kill -9` its shared memory would stay allocated until the machine restarts.
    fn drop(&mut self) {
        if self.process.is_running() {
            self.process.signal(Signal::QUIT);
        }
        for _ in 0..500 {
            if !self.process.is_running() {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}
