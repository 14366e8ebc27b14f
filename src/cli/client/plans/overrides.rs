//! Holding keys, and giving them back. Each is a plan, which is shown, approved and applied like any other.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use reqwest::Method;
use serde_json::value::to_raw_value;

use crate::cli::client::admin::variables::read_value;
use crate::cli::client::arguments::{Consent, future_time};
use crate::cli::client::remote::{Options, Remote};
use crate::cli::client::{many, terminal};
use crate::features::plans::json::{Change, NewPlan};
use crate::features::state::json::Override;
use crate::http::json::Object;
use crate::model::Mode;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kvplan override set -w web web/flags/checkout off -m 'Payments are failing'
  kvplan override keep -w web --all -m 'The hotfix from last night'
  kvplan override release -w web web/flags/checkout")]
pub struct Overrides {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Hold a key at a value
    Set {
        path: String,
        /// The value, or - to read it from standard input, without its last newline
        #[arg(allow_negative_numbers = true)]
        value: String,
        /// Hide the value, although the key was not sensitive
        #[arg(long)]
        sensitive: bool,
        #[command(flatten)]
        intent: Intent,
    },
    /// Hold keys absent
    Remove(Paths),
    /// Hold keys as they are in Consul now
    Keep {
        #[arg(value_name = "PATH", required_unless_present = "all")]
        paths: Vec<String>,
        /// Every key that has drifted
        #[arg(long, conflicts_with = "paths")]
        all: bool,
        #[command(flatten)]
        intent: Intent,
    },
    /// Give overrides a new time to end, with --for
    Extend(Paths),
    /// Give keys back to the applied configuration
    Release(Paths),
    /// Undo the drift of these keys alone
    Repair(Paths),
    /// List the overrides, with who made each, when and why
    List,
}

#[derive(clap::Args)]
struct Paths {
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<String>,
    #[command(flatten)]
    intent: Intent,
}

#[derive(clap::Args)]
struct Intent {
    /// Tell others why
    #[arg(short = 'm', long, value_name = "TEXT")]
    comment: Option<String>,
    /// End the override by itself after a span such as 2h, or at a time such as 03:00
    #[arg(long = "for", visible_alias = "until", value_name = "TIME", value_parser = future_time)]
    until: Option<jiff::Timestamp>,
    /// For a path that the workspace has in several
    #[arg(long, value_name = "NAME")]
    datacenter: Option<String>,
    /// Do not wait for approval. It needs the responder role, and is announced
    #[arg(long, requires = "comment")]
    break_glass: bool,
    /// Make it a warning that the plan breaks a program which reads its keys
    #[arg(long)]
    break_readers: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Overrides {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        let none = NewPlan::default();
        let (request, intent) = match self.action {
            Action::List => return list(&remote).await,
            Action::Set { path, value, sensitive, intent } => {
                let value = if value == "-" { read_value()? } else { value };
                (
                    NewPlan {
                        set: Some(Object([(path, to_raw_value(&value)?)].into())),
                        sensitive: Some(sensitive),
                        ..none
                    },
                    intent,
                )
            }
            Action::Remove(Paths { paths, intent }) => (NewPlan { remove: Some(paths), ..none }, intent),
            Action::Extend(Paths { intent: Intent { until: None, .. }, .. }) => bail!("give the new time with --for"),
            Action::Extend(Paths { paths, intent }) => {
                check_held(&remote, &paths).await?;
                (NewPlan { keep: Some(paths), ..none }, intent)
            }
            Action::Release(Paths { paths, intent }) => (NewPlan { release: Some(paths), ..none }, intent),
            Action::Repair(Paths { paths, intent }) => (NewPlan { repair: Some(paths), ..none }, intent),
            Action::Keep { paths, all: false, intent } => (NewPlan { keep: Some(paths), ..none }, intent),
            Action::Keep { intent, .. } => match drifted(&remote, intent.datacenter.as_deref()).await? {
                None => return terminal::print("No drift, so there is nothing to keep."),
                Some((name, paths)) => {
                    (NewPlan { keep: Some(paths), ..none }, Intent { datacenter: Some(name), ..intent })
                }
            },
        };
        let Intent { comment, until, datacenter, break_glass, break_readers, consent } = intent;
        let break_readers = break_readers.then_some(true);
        let mode = Some(Mode::Override);
        let break_glass = Some(break_glass);
        consent
            .plan_and_apply(
                &remote,
                NewPlan { mode, comment, until, datacenter, break_glass, break_readers, ..request },
                None,
            )
            .await
    }
}

/// The datacenter that has drifted, and its paths.
async fn drifted(remote: &Remote, wanted: Option<&str>) -> Result<Option<(String, Vec<String>)>> {
    let mut changes = remote.in_workspace(Method::GET, &["drift"]).all::<Change>().await?.value.items;
    changes.retain(|change| wanted.is_none_or(|name| name.eq_ignore_ascii_case(&change.location.datacenter)));
    let names: BTreeSet<String> = changes.iter().map(|change| change.location.datacenter.clone()).collect();
    if names.len() > 1 {
        bail!("there is drift in {}; give --datacenter", Vec::from_iter(names).join(" and "));
    }
    Ok(names.into_iter().next().map(|name| (name, changes.into_iter().map(|change| change.location.path).collect())))
}

async fn list(remote: &Remote) -> Result<()> {
    let fetch = async |name: &str| remote.in_named(Method::GET, name, &["overrides"]).all().await;
    let row = |Override { location, held, declared, requested_by, time, until, comment, .. }: &Override| {
        let [held, declared] = [held, declared].map(|side| terminal::value(side.as_ref()));
        let path = location.path.clone();
        let datacenter = location.datacenter.clone();
        let overdue = if until.is_some_and(|end| end < jiff::Timestamp::now()) { " (overdue)" } else { "" };
        let until = until.map(terminal::time).unwrap_or_default() + overdue;
        [path, datacenter, held, declared, requested_by.clone(), terminal::time(*time), until, comment.clone()]
    };
    many::print_lists(remote, fetch, ["PATH", "DATACENTER", "HELD AT", "DECLARED", "BY", "SINCE", "UNTIL", "WHY"], row)
        .await
}

async fn check_held(remote: &Remote, paths: &[String]) -> Result<()> {
    let held = remote.in_workspace(Method::GET, &["overrides"]).all::<Override>().await?.value.items;
    match paths.iter().find(|path| held.iter().all(|one| one.location.path != **path)) {
        Some(path) => bail!("no override holds {path:?}, so there is none to extend"),
        None => Ok(()),
    }
}
