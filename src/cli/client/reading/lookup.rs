//! Finding applied keys, across workspaces and time.

use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;
use reqwest::Method;

use crate::cli::client::arguments::DetailedExit;
use crate::cli::client::arguments::past_time;
use crate::cli::client::remote::Options;
use crate::cli::client::terminal;
use crate::domain::promotion::after::is_glob;
use crate::features::state::comparison::Disagreement;
use crate::features::state::json::{Difference, FoundKey, HistoryEntry, StateKey};
use crate::http::json::{List, Raw};
use crate::planner::text::printable;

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

#[derive(clap::Args)]
pub struct Diff {
    /// A workspace, or NAME@TIME for what it had applied then
    #[arg(value_parser = side)]
    left: String,
    #[arg(value_parser = side)]
    right: String,
    /// By default, the longest folder that the side's keys have in common
    #[arg(long, value_name = "PREFIX")]
    left_prefix: Option<String>,
    #[arg(long, value_name = "PREFIX")]
    right_prefix: Option<String>,
    #[arg(long, value_name = "NAME")]
    left_datacenter: Option<String>,
    #[arg(long, value_name = "NAME")]
    right_datacenter: Option<String>,
    #[command(flatten)]
    exit: DetailedExit,
    #[command(flatten)]
    options: Options,
}

impl Keys {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        let request = remote.in_workspace(Method::GET, &["state", "keys"]).query("prefix", self.prefix);
        let request = request.query("unread", self.unread.then_some(true));
        remote.print(&request.query("at", self.at).all().await?, |keys: &List<StateKey>| {
            terminal::headed_table(["DATACENTER", "PATH", "VALUE"], keys.items.iter().map(cells))
        })
    }
}

impl History {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        let request = remote.in_workspace(Method::GET, &["history"]).query("path", self.path);
        let answer = request.query("drift", !self.no_drift).query("limit", self.limit).answer().await?;
        remote.print(&answer, |history: &List<HistoryEntry>| {
            let rows =
                history.items.iter().map(|HistoryEntry { change, plan, time, requested_by, comment, .. }| {
                    let [before, after] = [&change.before, &change.after].map(|side| terminal::value(side.as_ref()));
                    let by = requested_by.clone().unwrap_or_else(|| "(drift)".to_owned());
                    let plan = plan.map(|id| id.to_string()).unwrap_or_default();
                    [
                        terminal::time(*time),
                        change.location.datacenter.clone(),
                        before,
                        after,
                        by,
                        plan,
                        comment.clone(),
                    ]
                });
            terminal::headed_table(["TIME", "DATACENTER", "FROM", "TO", "BY", "PLAN", "COMMENT"], rows)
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

impl Diff {
    pub async fn run(self) -> Result<ExitCode> {
        let remote = self.options.connect()?;
        let request = (remote.request(Method::GET, &["diff"]).query("left", &self.left).query("right", &self.right))
            .query("left_prefix", self.left_prefix)
            .query("right_prefix", self.right_prefix)
            .query("left_datacenter", self.left_datacenter)
            .query("right_datacenter", self.right_datacenter);
        let answer = request.all::<Difference>().await?;
        let differences = &answer.value.items;
        if remote.as_json {
            terminal::print_json(&answer.json)?;
        } else if differences.is_empty() {
            terminal::print("No differences.")?;
        } else {
            let text: String = differences.iter().map(difference_text).collect();
            terminal::print_diff(&format!("- {}\n+ {}\n\n{text}", self.left, self.right))?;
        }
        Ok(self.exit.code(differences.iter().any(|difference| difference.status != Disagreement::NotCompared)))
    }
}

fn cells(StateKey { location, content, .. }: &StateKey) -> [String; 3] {
    [location.datacenter.clone(), location.path.clone(), terminal::value(Some(content))]
}

fn difference_text(Difference { path, status, left, right }: &Difference) -> String {
    let (sign, remark) = match status {
        Disagreement::Different => ('~', "differs"),
        Disagreement::OnlyLeft => ('-', "only on the left"),
        Disagreement::OnlyRight => ('+', "only on the right"),
        Disagreement::NotCompared => ('.', "sensitive, so not compared"),
    };
    let datacenters = Vec::from_iter([left, right].into_iter().flatten().map(|side| &*side.location.datacenter));
    let place = if datacenters.iter().all(|name| *name == datacenters[0]) {
        format!(", in {}", datacenters[0])
    } else {
        String::new()
    };
    let mut text = printable(&format!("{sign} {path}  ({remark}{place})")) + "\n";
    for (sign, side) in [('-', left), ('+', right)].into_iter().filter(|_| *status != Disagreement::NotCompared) {
        let Some(StateKey { content, .. }) = side else { continue };
        let whole = content.value.as_deref().filter(|value| value.trim() == *value && !value.is_empty());
        let flags = if content.flags == 0 { String::new() } else { format!("  (flags {})", content.flags) };
        let value = whole.map_or_else(|| terminal::value(Some(content)), str::to_owned) + &flags;
        text.extend(value.split('\n').map(|line| format!("    {sign} {}\n", printable(line))));
    }
    text
}

fn side(text: &str) -> Result<String, String> {
    text.split_once('@').map_or(Ok(text.to_owned()), |(name, time)| Ok(format!("{name}@{}", past_time(time)?)))
}
