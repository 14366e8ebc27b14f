//! Runs the commands of the README and of the walk-through as they are written.

use std::fs;

use rustix::process::Signal;

use crate::support::{Consul, Port, Process, Server, StandIn, eventually};

#[tokio::test]
async fn the_readme_runs_as_written() {
    let (mut dev, port) = (Process::new("kvplan dev"), Port::claim());
    let mut command = dev.command(env!("CARGO_BIN_EXE_kvplan"));
    dev.spawn(command.args(["dev", "--listen", &port.address()]));
    let greeting =
        eventually("the greeting", async || Some(dev.log()).filter(|log| log.contains("--auto-approve"))).await;
    let (greeting, rollout) = greeting.split_once("Roll out").unwrap();
    let next_steps =
        greeting.lines().skip_while(|line| !line.contains("export ")).filter(|line| line.starts_with("  "));
    let run = |script: String| printed_by(dev.command("bash"), &script);
    let exports: String =
        next_steps.clone().filter(|line| line.contains("export ")).map(|line| format!("{line}\n")).collect();
    let printed = run(next_steps.collect::<Vec<_>>().join("\n"));
    assert!(printed.contains("! drift") && printed.contains("breaks_reader"), "{printed}");

    let rollout: Vec<_> = rollout.lines().filter(|line| line.starts_with("  ")).collect();
    let printed = run(format!("{exports}{} 2>&1 || true", rollout.join("\n")));
    assert!(printed.contains("verification passed") && printed.contains("halted at shop-staging"), "{printed}");

    follow_section("A first plan", |script| run(exports.clone() + &script));
    follow_section("A plan knows who reads", |script| run(exports.clone() + &script));

    let consul = exports.rsplit_once("CONSUL_HTTP_ADDR=").unwrap().1.trim().to_owned();
    dev.signal(Signal::INT);
    eventually("both to stop", async || {
        (!dev.is_running() && std::net::TcpStream::connect(&consul).is_err()).then_some(())
    })
    .await;
    assert!(dev.exited().await.success());
    assert_eq!(fs::read_dir(dev.folder()).unwrap().count(), 1, "it left files beside its log");
}

/// The stand-in runs in this process, so it needs a thread while the shell is waited for.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_first_plan_runs_against_a_current_consul_with_acls() {
    let consul = Consul::start_with_acls().await;
    let stand_in = StandIn::start(&consul.address()).await;
    let token =
        consul.token(r#"key_prefix "web/" { policy = "write" } key_prefix "_kvplan/" { policy = "write" }"#).await;
    let server = Server::configure(&stand_in.address()).env("CONSUL_HTTP_TOKEN", &token).run().await;
    // The README's own calls to Consul need a token too.
    server.process.write(".curlrc", format!("header = \"X-Consul-Token: {token}\"\n"));
    follow_section("A first plan", |script| printed_by(shell_of(&server), &script));
    assert_eq!(consul.keys().await["web/db/port"], "5432");
}

/// Its first step starts the servers on their usual ports, so the test starts its own.
#[tokio::test]
async fn the_walk_through_runs_as_written() {
    let consul = Consul::start().await;
    let server = Server::configure(&consul.address()).run().await;
    server.process.write(".gitconfig", "[user]\nname = Ana\nemail = ana@example.com\n");
    let (_, steps) = include_str!("../../docs/walk-through.md").split_once("\n## 2. ").unwrap();
    follow(steps, |script| printed_by(shell_of(&server), &script));
    assert_eq!(consul.keys().await["staging/shop/timeout"], "45");
}

fn follow_section(title: &str, run: impl FnOnce(String) -> String) {
    let readme = include_str!("../../README.md");
    follow(readme.split("\n## ").find(|section| section.starts_with(title)).unwrap(), run);
}

/// Runs a text's `sh` blocks as one script, which must print each of its `text` blocks.
fn follow(text: &str, run: impl FnOnce(String) -> String) {
    let blocks = |fence| text.split(fence).skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let printed = run(blocks("```sh\n").collect());
    for shown in blocks("```text\n") {
        assert!(printed.contains(shown), "the manual shows\n{shown}\nand the commands print\n{printed}");
    }
}

/// A shell in which `kvplan` is the binary under test, and talks to this server.
fn shell_of(server: &Server) -> std::process::Command {
    let mut shell = server.process.command("bash");
    shell.envs(server.command().get_envs().filter_map(|(name, value)| Some((name, value?))));
    let binaries = std::path::Path::new(env!("CARGO_BIN_EXE_kvplan")).parent().unwrap();
    shell.env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()));
    shell
}

fn printed_by(mut shell: std::process::Command, script: &str) -> String {
    let output = shell.args(["-euo", "pipefail", "-c", script]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_manual_has_every_setting() {
    let help = Process::new("kvplan").command(env!("CARGO_BIN_EXE_kvplan")).args(["serve", "--help"]).output().unwrap();
    let help = String::from_utf8(help.stdout).unwrap();
    let variables: Vec<_> = regex::Regex::new(r"\b(KVPLAN|CONSUL)_[A-Z_]+").unwrap().find_iter(&help).collect();
    assert!(variables.len() > 20, "{help}");
    for variable in variables.iter().map(regex::Match::as_str) {
        assert!(
            include_str!("../../docs/settings.md").contains(&format!("`{variable}`")),
            "the manual lacks {variable}"
        );
    }
}

/// `cargo install --git` looks at every package in a repository, and gives up if two have a binary.
#[test]
fn only_one_package_has_a_binary() {
    let kinds = |manifest: &str| {
        let mut cargo = std::process::Command::new(env!("CARGO"));
        cargo.args(["metadata", "--no-deps", "--offline", "--format-version=1", "--manifest-path", manifest]);
        let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
        let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        let targets = metadata["packages"][0]["targets"].as_array().unwrap().iter();
        targets.map(|target| target["kind"][0].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert!(kinds("Cargo.toml").contains(&"bin".to_owned()));
    assert_eq!(kinds("fuzz/Cargo.toml"), ["example"]);
}
