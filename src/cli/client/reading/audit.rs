//! Reading the audit log.

use anyhow::Result;
use jiff::Timestamp;
use reqwest::Method;
use uuid::Uuid;

use crate::cli::client::arguments::past_time;
use crate::cli::client::arguments::plan_id;
use crate::cli::client::remote::Options;
use crate::cli::client::terminal;
use crate::features::audit::json::AuditEntry;
use crate::features::plans::json::Plan;
use crate::http::json::List;

#[derive(clap::Args)]
pub struct Audit {
    /// An RFC 3339 time, a date in UTC, or a span such as 2h
    #[arg(long, value_name = "TIME", value_parser = past_time)]
    since: Option<Timestamp>,
    #[arg(long, value_name = "TIME", value_parser = past_time)]
    until: Option<Timestamp>,
    /// Such as plan.apply, or plan for all that start so
    #[arg(long)]
    action: Option<String>,
    #[arg(long, value_name = "ID", value_parser = plan_id)]
    plan: Option<String>,
    #[arg(long)]
    subject: Option<String>,
    #[arg(long, default_value_t = 100, value_name = "N")]
    limit: usize,
    /// Print every entry, as CSV
    #[arg(long, conflicts_with_all = ["json", "limit"])]
    csv: bool,
    #[command(flatten)]
    options: Options,
}

impl Audit {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        // The log may outlive a plan, so only the start of an id is looked up.
        let plan = match self.plan {
            Some(start) if start.parse::<Uuid>().is_err() => {
                Some(remote.request(Method::GET, &["plans", &start]).answer::<Plan>().await?.value.id.to_string())
            }
            whole => whole,
        };
        let request = (remote.request(Method::GET, &["audit"]).query("workspaces", remote.workspace().ok()))
            .query("since", self.since)
            .query("until", self.until)
            .query("action", self.action)
            .query("plan", plan)
            .query("subject", self.subject);
        if self.csv {
            return terminal::print_data(&request.query("format", "csv").text().await?);
        }
        remote.print(&request.query("limit", self.limit).answer().await?, |log: &List<AuditEntry>| {
            let rows = log.items.iter().map(|AuditEntry { time, subject, action, workspace, target, detail }| {
                let time = terminal::time(*time);
                let workspace = workspace.clone().unwrap_or_default();
                [time, subject.clone(), action.clone(), workspace, target.clone(), detail.to_string()]
            });
            terminal::headed_table(["TIME", "SUBJECT", "ACTION", "WORKSPACE", "TARGET", "DETAIL"], rows)
        })
    }
}
