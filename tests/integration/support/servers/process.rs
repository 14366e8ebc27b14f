//! Child processes that never outlive their test, ports that no other test takes, and waiting for a condition.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process, kill_process_group};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(90);
const NOBODY: u32 = 65534;

/// A scratch folder with a log, and the child that runs in it. The log's end is printed if the test fails.
pub struct Process {
    name: &'static str,
    folder: TempDir,
    /// Postgres and Gitea refuse to run as root.
    user: Option<u32>,
    running: Option<Running>,
}

struct Running {
    child: Child,
    /// Waits on a pipe from this process, and kills the child when it closes. `Drop` does not run after a Ctrl-C.
    watchdog: Child,
}

/// A loopback port that is this test's until dropped, so a server can also restart on it.
///
/// It lies below the ranges that Nomad hands to tasks and the kernel to connections. A file lock keeps other tests off it.
pub struct Port {
    pub number: u16,
    _claim: File,
}

impl Process {
    pub fn new(name: &'static str) -> Self {
        let folder = tempfile::Builder::new().prefix("kvplan-test-").tempdir().unwrap();
        Self { name, folder, user: None, running: None }
    }

    pub fn unprivileged(name: &'static str) -> Self {
        let mut process = Self::new(name);
        process.user = geteuid().is_root().then_some(NOBODY);
        std::os::unix::fs::chown(process.folder(), process.user, process.user).unwrap();
        process
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.folder().join(name);
        fs::write(&path, content).unwrap();
        std::os::unix::fs::chown(path, self.user, self.user).unwrap();
    }

    /// A command that runs in the folder, without any variable that could point it at a real cluster.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let passed_on = ["PATH", "TMPDIR", "RUST_BACKTRACE", "LLVM_PROFILE_FILE"];
        command.env_clear().envs(passed_on.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.env("HOME", self.folder()).current_dir(self.folder()).stdin(Stdio::null());
        if let Some(user) = self.user {
            command.uid(user).gid(user).env("USER", "nobody");
        }
        command
    }

    pub fn spawn(&mut self, command: &mut Command) {
        assert!(self.running.is_none(), "{} is already running", self.name);
        let log = OpenOptions::new().create(true).append(true).open(self.folder().join("output.log")).unwrap();
        let child = command.process_group(0).stdout(log.try_clone().unwrap()).stderr(log).spawn();
        let child = child.unwrap_or_else(|error| panic!("{} does not start: {error}", self.name));
        let mut watchdog = Command::new("sh");
        watchdog.args(["-c", r#"read -r _; kill -s KILL -- "-$1"; sleep 1; rm -rf "$2""#, "watchdog"]);
        watchdog.arg(child.id().to_string()).arg(self.folder()).process_group(0);
        let watchdog = watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        self.running = Some(Running { child, watchdog });
    }

    /// Waits for `ready`, and fails at once if the child exits first.
    pub async fn until(&mut self, mut ready: impl AsyncFnMut() -> bool) {
        let what = format!("{} to be ready", self.name);
        eventually(&what, async || {
            assert_eq!(self.exit_status(), None, "{} exited while starting", self.name);
            ready().await.then_some(())
        })
        .await;
    }

    pub async fn exited(&mut self) -> ExitStatus {
        let what = format!("{} to exit", self.name);
        let status = eventually(&what, async || self.exit_status()).await;
        self.kill();
        status
    }

    pub fn id(&self) -> u32 {
        self.running.as_ref().expect("it is running").child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.running.as_ref().expect("it is running").child), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.running.is_some() && self.exit_status().is_none()
    }

    /// `kill -9`, to the child and all that it started.
    pub fn kill(&mut self) {
        let Some(Running { mut child, mut watchdog }) = self.running.take() else { return };
        let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        let _ = watchdog.kill();
        let _ = watchdog.wait();
        let _ = child.wait();
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder().join("output.log")).unwrap_or_default()).into_owned()
    }

    fn exit_status(&mut self) -> Option<ExitStatus> {
        self.running.as_mut().expect("it was started").child.try_wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        let log = self.log();
        if std::thread::panicking() && !log.is_empty() {
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("--- the end of {}'s log ---\n{}", self.name, lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}

impl Port {
    pub fn claim() -> Self {
        let claims = std::env::temp_dir().join(format!("kvplan-test-ports-{}", geteuid().as_raw()));
        fs::create_dir_all(&claims).unwrap();
        loop {
            let number = fastrand::u16(12_000..20_000);
            let claim = File::create(claims.join(number.to_string())).unwrap();
            // A test listener could linger in a child that another thread is just starting, so connect instead.
            if claim.try_lock().is_ok() && TcpStream::connect(("127.0.0.1", number)).is_err() {
                return Self { number, _claim: claim };
            }
        }
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }
}

/// Asks until `attempt` gives something. `what` finishes the sentence "waited for".
pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = attempt().await {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "waited {PATIENCE:?} for {what}");
        tokio::time::sleep((started.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(100))).await;
    }
}

/// Finds a program on `PATH`, or where Debian keeps those of Postgres.
pub fn program(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let postgres = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut folders = std::env::split_paths(&path).chain(postgres.map(|version| version.path().join("bin")));
    let found = folders.find(|folder| folder.join(name).is_file());
    found.unwrap_or_else(|| panic!("{name} is not on PATH; scripts/test gets what the tests need")).join(name)
}

/// For plain HTTP on loopback. It keeps no connection, since tests kill the servers at the other end.
pub fn http_client() -> reqwest::Client {
    http_client_builder().build().unwrap()
}

pub(super) fn http_client_builder() -> reqwest::ClientBuilder {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
    builder.pool_max_idle_per_host(0).timeout(Duration::from_secs(400))
}

/// Runs a command to its end, which must be a success, and returns what it printed.
pub(super) fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?} does not start: {error}"));
    let printed = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    assert!(output.status.success(), "{command:?} failed: {printed} {}", String::from_utf8_lossy(&output.stderr));
    printed
}
