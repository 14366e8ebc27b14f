//! The client commands, run as a user runs them, against a real server.

mod administration;
mod files;
mod many;
mod mistakes;
mod overrides;
mod plans;
mod policies;
mod rollouts;
mod terminal;

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::{Consul, Server};

/// A server with the workspace `web`, which commands use unless they name another.
struct Shell {
    consul: Consul,
    server: Server,
}

#[derive(Debug)]
struct Ran {
    code: i32,
    out: String,
    err: String,
}

impl Shell {
    async fn start() -> Self {
        let consul = Consul::start().await;
        let server = Server::start(&consul.address()).await;
        server.post("/v1/workspaces", json!({"name": "web"})).await.ok();
        Self { consul, server }
    }

    /// The words of `line` are split at spaces.
    fn command(&self, line: &str) -> Command {
        let mut command = self.server.command();
        command.args(line.split(' ')).env("KVPLAN_WORKSPACE", "web");
        for colour_switch in ["NO_COLOR", "CLICOLOR", "CLICOLOR_FORCE"] {
            command.env_remove(colour_switch);
        }
        command
    }

    fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line), "")
    }

    fn run_as(&self, token: &str, line: &str) -> Ran {
        Ran::of(self.command(line).env("KVPLAN_TOKEN", token), "")
    }

    fn folder(&self) -> &Path {
        self.server.process.folder()
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.folder().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Writes `web.json`, which declares these keys under `web/`.
    fn declare(&self, keys: Value) {
        self.write("web.json", json!({"format": "kv", "prefixes": {"web/": keys}}).to_string());
    }
}

impl Ran {
    fn of(command: &mut Command, input: &str) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A command that fails early may not read it.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap(), out, err }
    }

    #[track_caller]
    fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    fn prints(self, text: &str) -> Self {
        assert!(self.out.contains(text), "no {text:?} in:\n{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    fn fails_with(self, text: &str) -> Self {
        assert!(self.err.contains(text), "no {text:?} in:\n{}", self.err);
        self.exits(1)
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}
