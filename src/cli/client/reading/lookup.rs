//! Finding applied keys, across workspaces and time.

use anyhow::Result;
use jiff::Timestamp;
use reqwest::Method;

use crate::cli::client::arguments::past_time;
use crate::cli::client::remote::Options;
use crate::cli::client::{many, terminal};
use crate::domain::promotion::after::is_glob;
use crate::features::state::json::{FoundKey, HistoryEntry, StateKey};
use crate::http::json::{List, Raw};

#[derive(clap::Args)]
pub struct Keys {
    /// What the paths start with
    prefix: Option<String>,
    /// What was applied then: an RFC 3339 time, a date in UTC, or a span such as 2h
    #[arg(long, value_name = "TIME", value_parser = past_time)]
    at: Option<Timestamp>,
    /// Only those with no known reader
    #[arg(long, conflicts_with = "at")]
    unread: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct History {
    path: String,
    /// Leave out the drift that the watcher saw
    #[arg(long)]
    no_drift: bool,
    #[arg(long, default_value_t = 50, value_name = "N")]
    limit: usize,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Search {
    /// A part of the path or of the value
    #[arg(required_unless_present_any = ["value", "path"])]
    text: Option<String>,
    /// A part of the value
    #[arg(long, value_name = "TEXT")]
    value: Option<String>,
    /// A glob of the whole path
    #[arg(long, value_name = "GLOB")]
    path: Option<String>,
    #[command(flatten)]
    options: Options,
}

impl Keys {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        let fetch = async |name: &str| {
            remote
                .in_named(Method::GET, name, &["state", "keys"])
                .query("prefix", &self.prefix)
                .query("unread", self.unread.then_some(true))
                .query("at", self.at)
                .all()
                .await
        };
        many::print_lists(&remote, fetch, ["DATACENTER", "PATH", "VALUE"], cells).await
    }
}

impl History {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        let request = remote.in_workspace(Method::GET, &["history"]).query("path", self.path);
        let answer = request.query("drift", !self.no_drift).query("limit", self.limit).answer().await?;
        remote.print(&answer, |history: &List<HistoryEntry>| {
            let rows = history.items.iter().map(
                |HistoryEntry { change, plan, time, requested_by, approvers, commit, comment, .. }| {
                    let [before, after] = [&change.before, &change.after].map(|side| terminal::value(side.as_ref()));
                    let author = commit.as_ref().map(|commit| &commit.author).or(requested_by.as_ref());
                    let by = author.cloned().unwrap_or_else(|| "(drift)".to_owned());
                    let plan = plan.map(|id| id.to_string()).unwrap_or_default();
                    [
                        terminal::time(*time),
                        change.location.datacenter.clone(),
                        before,
                        after,
                        by,
                        approvers.join(", "),
                        plan,
                        comment.clone(),
                    ]
                },
            );
            terminal::headed_table(["TIME", "DATACENTER", "FROM", "TO", "BY", "APPROVERS", "PLAN", "COMMENT"], rows)
        })
    }
}

impl Search {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        // A mistyped name must not read as "used nowhere".
        if remote.workspace().is_ok_and(|name| !is_glob(name)) {
            remote.in_workspace(Method::GET, &[]).answer::<Raw>().await?;
        }
        let request = remote.request(Method::GET, &["search"]).query("workspaces", remote.workspace().ok());
        let request = request.query("text", self.text).query("value", self.value).query("path", self.path);
        remote.print(&request.all().await?, |found: &List<FoundKey>| {
            let rows = found.items.iter().map(|FoundKey { workspace, key }| {
                let [datacenter, path, value] = cells(key);
                [workspace.clone(), datacenter, path, value]
            });
            terminal::headed_table(["WORKSPACE", "DATACENTER", "PATH", "VALUE"], rows)
        })
    }
}

fn cells(StateKey { location, content, .. }: &StateKey) -> [String; 3] {
    [location.datacenter.clone(), location.path.clone(), terminal::value(Some(content))]
}
