//! Runs `git` apart from the user's configuration, within a time limit, and leaves no child behind.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use super::Error;

const TIME_LIMIT: Duration = Duration::from_secs(300);

/// All that an operator can set for `git`: how to find programs, keys, authorities and proxies.
const INHERITED: &[&str] = &[
    "PATH",
    "HOME",
    "TMPDIR",
    "SSH_AUTH_SOCK",
    "GIT_SSH_COMMAND",
    "GIT_SSL_CAINFO",
    "GIT_SSL_CAPATH",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTPS_PROXY",
    "https_proxy",
    "http_proxy",
    "NO_PROXY",
    "no_proxy",
];

const SETTINGS: &[(&str, &str)] = &[
    ("core.hooksPath", "/dev/null"),
    ("core.attributesFile", "/dev/null"),
    // A redirect would be sent the token.
    ("http.followRedirects", "false"),
    ("http.lowSpeedLimit", "100"),
    ("http.lowSpeedTime", "30"),
    // A pack's size on disk can be watched as it arrives, and loose objects would not be bounded by it.
    ("fetch.unpackLimit", "1"),
    // Old commits are cleared out now and then, as part of a fetch and never behind it.
    ("gc.autoDetach", "false"),
    ("gc.pruneExpire", "now"),
    ("maintenance.autoDetach", "false"),
];

pub(super) struct Git<'a> {
    pub directory: &'a Path,
    pub arguments: &'a [&'a str],
    /// Sent in the environment, which other users cannot list.
    pub http_header: Option<&'a str>,
    pub input: &'a [u8],
    /// A folder that serves as the work tree, and holds the index.
    pub work_tree: Option<&'a Path>,
    pub most_output: usize,
}

/// Ends a process group when dropped, since `git` hands its work to helpers that outlive it.
struct Group(Option<Pid>);

impl<'a> Git<'a> {
    pub fn new(directory: &'a Path, arguments: &'a [&'a str]) -> Self {
        Self { directory, arguments, http_header: None, input: &[], work_tree: None, most_output: 1 << 20 }
    }

    /// The output, cut at `most_output`. A failure is [`Error::Git`] with what `git` said.
    pub async fn run(self) -> Result<Vec<u8>, Error> {
        let broken = |error: std::io::Error| Error::Git(error.to_string());
        super::check_version().await?;
        let mut child = self.command().spawn().map_err(broken)?;
        let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        let stdin = child.stdin.take();
        let stdout = child.stdout.take();
        let stderr = child.stderr.take();
        let feed = async {
            if let Some(mut stdin) = stdin {
                // If git stops reading, its exit status says why.
                let _ = stdin.write_all(self.input).await;
            }
        };
        let work = async { tokio::join!(feed, drain(stdout, self.most_output), drain(stderr, 4096), child.wait()) };
        let too_slow = |_| Error::Unreachable(format!("git did not finish in {} s", TIME_LIMIT.as_secs()));
        let ((), output, complaint, status) = tokio::time::timeout(TIME_LIMIT, work).await.map_err(too_slow)?;
        group.0 = None;

        let status = status.map_err(broken)?;
        if status.success() {
            return output.map_err(broken);
        }
        let complaint = String::from_utf8_lossy(&complaint.unwrap_or_default()).replace(char::is_control, " ");
        let words: Vec<&str> = complaint.split_whitespace().filter(|word| *word != "fatal:").collect();
        Err(Error::Git(if words.is_empty() { status.to_string() } else { words.join(" ") }))
    }

    fn command(&self) -> Command {
        let mut command = Command::new("git");
        command.env_clear().envs([
            ("GIT_ATTR_NOSYSTEM", "1"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_ALLOW_PROTOCOL", "https:http:ssh:file"),
            ("GIT_SSH_COMMAND", "ssh -o BatchMode=yes -o ConnectTimeout=20 -o ServerAliveInterval=10"),
            ("LC_ALL", "C"),
        ]);
        command.envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        let header = self.http_header.map(|header| ("http.extraHeader", header));
        for (position, (name, value)) in SETTINGS.iter().copied().chain(header).enumerate() {
            command.env(format!("GIT_CONFIG_KEY_{position}"), name).env(format!("GIT_CONFIG_VALUE_{position}"), value);
            command.env("GIT_CONFIG_COUNT", (position + 1).to_string());
        }
        if let Some(folder) = self.work_tree {
            command.env("GIT_WORK_TREE", folder).env("GIT_INDEX_FILE", folder.join(".index"));
        }
        command.env("GIT_DIR", self.directory).args(self.arguments).process_group(0).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// Keeps the first `most` bytes, and reads on so that the writer never blocks.
async fn drain(pipe: Option<impl AsyncRead + Unpin>, most: usize) -> std::io::Result<Vec<u8>> {
    let mut kept = Vec::new();
    if let Some(mut pipe) = pipe {
        (&mut pipe).take(most as u64).read_to_end(&mut kept).await?;
        tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await?;
    }
    Ok(kept)
}
