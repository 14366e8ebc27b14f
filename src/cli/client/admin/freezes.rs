//! A freeze on the spot. It is a policy of its own, so ending it ends nothing else.

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use reqwest::Method;

use crate::cli::client::remote::{Options, Remote};
use crate::cli::client::terminal;
use crate::domain::policy::Policy as NewPolicy;
use crate::domain::policy::freeze::Window;
use crate::domain::promotion::after::is_glob;
use crate::features::policies::json::Policy;
use crate::features::workspaces::json::Workspace;
use crate::model::split_names;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kvplan freeze 'prod-*' --until 'Mon 08:00' -m 'Weekend'
  kvplan freeze '*' --until 2h -m 'Network maintenance'")]
pub struct Freeze {
    /// Names or globs of workspaces, with commas between. A second freeze of the same replaces the first, but cannot shorten it
    workspaces: String,
    /// 'Mon 08:00', 2026-12-27, '2026-12-27 08:00', RFC 3339, or a span as 2h
    #[arg(long, value_name = "TIME")]
    until: String,
    /// The time zone of --until, such as Europe/Berlin [default: this machine's]
    #[arg(long)]
    zone: Option<String>,
    /// Tell whoever is refused why
    #[arg(short = 'm', long, visible_alias = "comment", value_name = "TEXT")]
    reason: String,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  kvplan unfreeze 'prod-*'")]
pub struct Unfreeze {
    /// As it was given to `freeze`. It may be left out if only one such freeze holds, or only one covers -w
    workspaces: Option<String>,
    #[command(flatten)]
    options: Options,
}

impl Freeze {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        let zone = self.zone.unwrap_or_else(|| TimeZone::system().iana_name().unwrap_or("UTC").to_owned());
        let freeze = Window::until(&self.until, &zone, self.reason, Timestamp::now())
            .map_err(|(flag, problem)| anyhow!("--{flag}: {problem}"))?;
        let done = format!("Frozen {freeze}. `kvplan unfreeze '{}'` ends it sooner.", self.workspaces);
        let (name, policy) = NewPolicy::of_freeze(&self.workspaces, freeze);
        let all = remote.request(Method::GET, &["workspaces"]).all::<Workspace>().await?;
        // A glob may be meant for workspaces to come, but an unknown name is a typo.
        let is_unknown = |name: &String| !is_glob(name) && all.value.items.iter().all(|found| found.name != *name);
        if let Some(unknown) = split_names(&self.workspaces).into_iter().find(is_unknown) {
            bail!("there is no workspace {unknown:?}");
        }
        let saved = remote.request(Method::PUT, &["policies", &name]).json(&policy).answer::<Policy>().await?;
        let names = policy.names();
        let covered = all.value.items.iter().map(|found| &*found.name).filter(|name| names.matches(name));
        remote.print(&saved, |_| match Vec::from_iter(covered).join(", ") {
            none if none.is_empty() => format!("{done}\nNo workspace matches yet."),
            covered => format!("{done}\nIt covers {covered}."),
        })
    }
}

impl Unfreeze {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        let freezes = spot_freezes(&remote).await?;
        let holds = |policy: &&Policy| policy.freezes.iter().any(|freeze| freeze.holds_at(Timestamp::now()));
        let is_meant = |policy: &&Policy| match &self.workspaces {
            Some(given) => {
                policy.workspaces == NewPolicy::frozen_by(given)
                    || policy.workspaces == [given.clone()]
                    || policy.name == *given
            }
            None => {
                holds(policy) && remote.workspace().ok().is_none_or(|name| policy.definition().names().matches(name))
            }
        };
        let [meant] = Vec::from_iter(freezes.iter().filter(is_meant))[..] else {
            match Vec::from_iter(
                freezes.iter().filter(holds).map(|policy| format!("'{}'", policy.workspaces.join(","))),
            ) {
                none if none.is_empty() => bail!("`kvplan freeze` has frozen nothing; see `kvplan policy list`"),
                known => bail!("name one of the freezes that hold: {}", known.join(", ")),
            }
        };
        remote.request(Method::DELETE, &["policies", &meant.name]).done().await?;
        terminal::note(&format!(
            "The freeze of '{}' has ended. Other policies and locks still hold.",
            meant.workspaces.join(",")
        ));
        Ok(())
    }
}

async fn spot_freezes(remote: &Remote) -> Result<Vec<Policy>> {
    let all = remote.request(Method::GET, &["policies"]).all::<Policy>().await?.value.items;
    Ok(all.into_iter().filter(|policy| policy.spot_freeze).collect())
}
