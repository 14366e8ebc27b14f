//! `kvplan dev`: a server with a throwaway Consul agent and an example, all on loopback.

use super::serve::{Serve, stop_requested};
use super::shop;
use crate::app::App;
use crate::app::access::new_credential;
use crate::app::configs::compiler::Upload;
use crate::domain::SettingsPatch;
use crate::features::plans::requests::{self, PlanRequest};
use crate::features::plans::{decisions, text, views};
use crate::features::readers::json::{NewReaderSource, SourceKind};
use crate::features::workspaces;
use crate::model::Status;
use crate::registry;
use crate::store::records::ReaderSource;
use anyhow::{Result, anyhow, bail, ensure};
use clap::{Args, FromArgMatches};
use serde_json::json;
use std::fs::{self, File};
use std::net::TcpListener;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};
use tokio::process::{Child, Command};

const EXAMPLE: &str = include_str!("../../../examples/demo.json");
const EXAMPLE_READER: &str = include_str!("../../../examples/demo.env.ctmpl");
const WORKSPACE: &str = "demo";
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Dev {
    /// The address to listen on
    #[arg(long, env = "KVPLAN_LISTEN", default_value = "127.0.0.1:8700", value_name = "ADDRESS")]
    listen: String,
}

impl Dev {
    pub async fn run(self) -> Result<()> {
        let stop = stop_requested()?;
        let folder = tempfile::Builder::new().prefix("kvplan-dev-").tempdir()?;
        let (mut consul, consul_address) = start_consul(folder.path()).await?;
        let token = new_credential("kvp");
        let server = self.settings(folder.path(), &consul_address, &token)?.start().await?;
        let app = server.app.clone();
        let mut running = std::pin::pin!(server.run(stop));
        let outcome = tokio::select! {
            stopped = &mut running => stopped,
            shown = show_example(&app, &token, &consul_address) => match shown {
                Ok(()) => running.await,
                Err(error) => Err(error),
            },
        };
        let _ = consul.kill().await;
        outcome
    }

    /// Nothing is taken from the environment, which may point at a real cluster or database.
    fn settings(&self, folder: &Path, consul: &str, token: &str) -> Result<Serve> {
        let command = Serve::augment_args(clap::Command::new("serve")).mut_args(|argument| argument.env(None));
        let data = folder.join("data").display().to_string();
        let flags = [
            ("listen", &*self.listen),
            ("data-dir", &data),
            ("admin-token", token),
            ("consul-http-addr", consul),
            ("log", "warn"),
        ];
        let words = ["serve".to_owned()].into_iter().chain(flags.map(|(flag, value)| format!("--{flag}={value}")));
        Ok(Serve::from_arg_matches(&command.try_get_matches_from(words)?)?)
    }
}

async fn start_consul(folder: &Path) -> Result<(Child, String)> {
    let sockets = (0..4).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<Vec<_>, _>>()?;
    let ports = sockets.into_iter().map(|socket| Ok(socket.local_addr()?.port())).collect::<Result<Vec<_>>>()?;
    let cannot_run = |error| {
        anyhow!("cannot run `consul`: {error}; put it on PATH, or run scripts/dev from a checkout, which gets it")
    };
    let version = Command::new("consul").arg("version").output().await.map_err(cannot_run)?;
    let mut config = json!({
        "bind_addr": "127.0.0.1", "client_addr": "127.0.0.1", "node_name": "kvplan-dev", "log_level": "warn",
        "disable_update_check": true, "connect": {"enabled": false},
        "ports": {"http": ports[0], "server": ports[1], "serf_lan": ports[2], "serf_wan": ports[3], "dns": -1, "grpc": -1},
    });
    if opens_grpc_tls(&String::from_utf8_lossy(&version.stdout)) {
        config["ports"]["grpc_tls"] = json!(-1);
    }
    fs::write(folder.join("consul.json"), config.to_string())?;
    let log = File::create(folder.join("consul.log"))?;
    let mut command = Command::new("consul");
    command.args(["agent", "-dev", "-config-file=consul.json"]).current_dir(folder).kill_on_drop(true);
    let mut consul = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn().map_err(cannot_run)?;

    let address = format!("127.0.0.1:{}", ports[0]);
    let client = crate::clients::outbound::builder().build()?;
    let start = Instant::now();
    let has_leader = async || {
        client
            .get(format!("http://{address}/v1/kv/probe?consistent"))
            .send()
            .await
            .is_ok_and(|reply| reply.status() == 404)
    };
    while !has_leader().await {
        if consul.try_wait()?.is_some() || start.elapsed() > PATIENCE {
            bail!("Consul did not start:\n{}", fs::read_to_string(folder.join("consul.log"))?);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok((consul, address))
}

/// Since 1.14 a server opens port 8503. Older versions refuse the setting that closes it.
fn opens_grpc_tls(printed_version: &str) -> bool {
    let minor = printed_version.strip_prefix("Consul v1.").and_then(|rest| rest.split('.').next()?.parse().ok());
    minor.is_none_or(|minor: u32| minor >= 14)
}

async fn show_example(app: &App, token: &str, consul: &str) -> Result<()> {
    let admin = app.access.authenticate(token).await?;
    workspaces::create(app, &admin, WORKSPACE, SettingsPatch::default(), Some(Upload::json(EXAMPLE))).await?;
    let request = PlanRequest { comment: "The first plan of examples/demo.json".to_owned(), ..PlanRequest::default() };
    let plan = requests::ask(app, &app.access.workspace(&admin, WORKSPACE).await?, request).await?;
    views::get(app, &plan, PATIENCE).await?;
    decisions::approve(app, &app.access.plan(&admin, plan.id()).await?, None, String::new()).await?;
    decisions::apply(app, &app.access.plan(&admin, plan.id()).await?, None).await?;
    let view = views::get(app, &plan, PATIENCE).await?;
    let is_applied = view.plan.status == Status::Applied;
    println!("{}", text::render(app, view).await?);
    ensure!(is_applied, "the example was not applied");

    let files = Some([("app.env".to_owned(), EXAMPLE_READER.to_owned())].into());
    let reader = NewReaderSource { kind: SourceKind::Templates, files, ..NewReaderSource::default() };
    registry::put::<ReaderSource>(app, &admin, "demo-app", reader, &Default::default()).await?;
    shop::set_up(app, &admin).await?;
    tokio::spawn(shop::keep_running(consul.to_owned()));

    let url = app.links.root();
    let program = std::env::current_exe()?.display().to_string();
    println!(
        r#"kvplan is running, with a throwaway Consul. Ctrl-C stops both, and nothing is kept.

  Dashboard  {url}  (sign in with the token below)
  API        {url}/docs

In another terminal:

  export KVPLAN_URL={url}
  export KVPLAN_TOKEN={token}
  export CONSUL_HTTP_ADDR={consul}

Change a key behind kvplan's back, and see the plan that puts it right:

  curl -s -X PUT -d 10.0.0.9 "$CONSUL_HTTP_ADDR/v1/kv/demo/db/host"
  curl -s -X POST -H "Authorization: Bearer $KVPLAN_TOKEN" -H "Accept: text/plain" \
    "$KVPLAN_URL/v1/workspaces/{WORKSPACE}/plans?wait=60"

Delete a key that the example's template needs, and see the plan stopped:

  curl -s -H "Authorization: Bearer $KVPLAN_TOKEN" -H "Accept: text/plain" \
    -d '{{"remove": ["demo/db/port"]}}' "$KVPLAN_URL/v1/workspaces/{WORKSPACE}/plans?wait=60"

Roll out a pool that is too large for staging. It passes in dev, undoes itself in staging, and never reaches production.
Watch that at {url}/rollouts:

  for stage in dev staging prod; do {program} variable set -w shop-$stage pool_size 500; done
  {program} apply -w 'shop-*' --auto-approve -m 'Raise the pool size'
"#
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_consul_that_knows_the_grpc_tls_port_is_told_to_close_it() {
        let printed = ["v1.7.3", "v1.13.9", "v1.14.0", "v1.22.0+ent", "v2.0.0"];
        let opens = printed.map(|version| super::opens_grpc_tls(&format!("Consul {version}\nRevision 1.2\n")));
        assert_eq!(opens, [false, false, true, true, true]);
    }
}
