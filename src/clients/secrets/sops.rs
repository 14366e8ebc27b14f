//! Runs `sops` with one key, on pipes, and with none of the server's environment.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

const TIME_LIMIT: Duration = Duration::from_secs(20);

/// `text` must name no key service, since `sops` would ask it. The error is a clause.
pub async fn decrypt(keys: &str, text: &str, format: &str) -> Result<Vec<u8>, String> {
    let mut command = Command::new(program().ok_or("the sops program is not on the server's PATH")?);
    command.args(["--config", "/dev/null", "--decrypt", "--input-type", format, "--output-type", format, "/dev/stdin"]);
    // It looks for more keys in the home folder. Other users cannot read a process's environment.
    command.env_clear().env("HOME", "/nonexistent").env("SOPS_AGE_KEY", keys).current_dir("/");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().map_err(|error| format!("sops cannot be run: {error}"))?;
    let stdin = child.stdin.take();
    let feed = async {
        if let Some(mut stdin) = stdin {
            // If sops stops reading, its exit status says why.
            let _ = stdin.write_all(text.as_bytes()).await;
        }
    };
    let finished = tokio::time::timeout(TIME_LIMIT, async { tokio::join!(feed, child.wait_with_output()).1 }).await;
    let output = finished.map_err(|_| format!("sops did not finish in {} s", TIME_LIMIT.as_secs()))?;
    let output = output.map_err(|error| format!("sops failed: {error}"))?;
    // Its own words can quote the file, so only the status is read.
    match output.status.code() {
        Some(0) => Ok(output.stdout),
        Some(128) => Err("none of the workspace's age keys opens it".to_owned()),
        Some(24 | 25) => Err("it is damaged, since a value or its MAC does not decrypt".to_owned()),
        Some(51 | 52) => Err("its MAC does not match, so it was changed without sops".to_owned()),
        Some(code) => Err(format!("it is damaged, and sops ends with status {code}")),
        None => Err(format!("sops failed: {}", output.status)),
    }
}

/// The identities in a key file, without its comments. `None` if it holds anything else, such as a plugin's identity.
pub fn identities(text: &str) -> Option<String> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let lines: Vec<&str> = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let is_identity = |line: &&str| {
        let data = line.strip_prefix("AGE-SECRET-KEY-1").or(line.strip_prefix("AGE-SECRET-KEY-PQ-1"));
        data.is_some_and(|data| data.len() == 58 && data.bytes().all(|byte| byte.is_ascii_alphanumeric()))
    };
    ((1..=100).contains(&lines.len()) && lines.iter().all(is_identity)).then(|| lines.join("\n"))
}

fn program() -> Option<PathBuf> {
    let folders = std::env::var_os("PATH")?;
    std::env::split_paths(&folders).map(|folder| folder.join("sops")).find(|path| path.is_absolute() && path.is_file())
}
