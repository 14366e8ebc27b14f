//! Every key written, for an auditor, and the erasing of past values.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use reqwest::Method;

use crate::cli::client::arguments::{Consent, past_time};
use crate::cli::client::remote::Options;
use crate::cli::client::terminal;
use crate::features::history::json::{ErasureRequest, ErasureResult, WrittenKey};
use crate::http::json::List;
use crate::http::spreadsheet;
use crate::model::split_names;

#[derive(clap::Args)]
pub struct Changes {
    /// What the paths start with
    prefix: Option<String>,
    /// An RFC 3339 time, a date in UTC, or a span such as 30d
    #[arg(long, value_name = "TIME", value_parser = past_time)]
    since: Option<Timestamp>,
    #[arg(long, value_name = "TIME", value_parser = past_time)]
    until: Option<Timestamp>,
    /// Print whole values, as CSV that is safe in a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Erase {
    /// A key's whole path. Without -w, every workspace is searched
    path: String,
    /// Only say what would be erased
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    options: Options,
}

impl Changes {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        let request = || {
            let request = remote.request(Method::GET, &["changes"]).query("workspaces", remote.workspace().ok());
            request.query("prefix", &self.prefix).query("since", self.since).query("until", self.until)
        };
        if remote.as_json {
            return terminal::print_json(&request().all::<WrittenKey>().await?.json);
        }
        // Each page is printed as it comes.
        let mut cursor = None;
        loop {
            let page: List<WrittenKey> = request().query("limit", 1000).query("cursor", &cursor).answer().await?.value;
            if !self.csv {
                let heading =
                    ["TIME", "WORKSPACE", "PATH", "FROM", "TO", "PLAN", "COMMIT", "AUTHOR", "APPROVERS", "REMARKS"];
                terminal::print(&terminal::headed_table(heading, page.items.iter().map(row)))?;
            } else {
                let heading = cursor.is_none().then(|| WrittenKey::COLUMNS.map(str::to_owned));
                terminal::print_data(&spreadsheet::lines(
                    heading.into_iter().chain(page.items.iter().map(WrittenKey::cells)),
                ))?;
            }
            cursor = page.next;
            if cursor.is_none() {
                return Ok(());
            }
        }
    }
}

impl Erase {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        let workspaces = split_names(remote.workspace().unwrap_or_default());
        let send = |dry_run| {
            let request = ErasureRequest { path: self.path.clone(), workspaces: workspaces.clone(), dry_run };
            remote.request(Method::POST, &["erasures"]).json(&request).answer::<ErasureResult>()
        };
        if self.dry_run || !self.consent.auto_approve {
            let preview = send(true).await?;
            if self.dry_run {
                return remote.print(&preview, |result| in_words("Past values to erase", result));
            }
            terminal::note(&in_words("Past values to erase", &preview.value));
            self.consent.check_possible()?;
            ensure!(terminal::confirm("Erase them? This cannot be undone.")?, "nothing was erased");
        }
        remote.print(&send(false).await?, |result| in_words("Past values erased", result))
    }
}

fn in_words(lead: &str, result: &ErasureResult) -> String {
    let clauses = result.clauses().into_iter().map(|clause| format!("\n  {clause}"));
    format!("{lead}: {}{}", result.values, String::from_iter(clauses))
}

fn row(key: &WrittenKey) -> [String; 10] {
    let mut remarks = Vec::from_iter(key.verdict.map(|verdict| format!("verification {verdict}")));
    remarks.extend(key.break_glass.then(|| "broke the glass".to_owned()));
    remarks.extend(key.former_name.as_ref().map(|name| format!("then named {name}")));
    remarks.extend(key.workspace_deleted.then(|| "workspace deleted".to_owned()));
    [
        terminal::time(key.time),
        key.workspace.clone(),
        key.location.path.clone(),
        terminal::value(key.before.as_ref()),
        terminal::value(key.after.as_ref()),
        key.plan.to_string(),
        key.commit.as_ref().map(|commit| format!("{:.10}", commit.id)).unwrap_or_default(),
        key.author.clone(),
        key.approvers.join(", "),
        remarks.join(", "),
    ]
}
