//! Tokens.

use anyhow::{Result, anyhow};
use jiff::{SignedDuration, Timestamp};
use reqwest::Method;
use strum::VariantArray;

use crate::cli::client::remote::Options;
use crate::cli::client::terminal;
use crate::features::tokens::json::{Identity, NewToken, Revocation, Revoked, Token};
use crate::http::json::{Grant, List};
use crate::model::Role;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kvplan token create ana --grant approver
  kvplan token create pipeline --grant 'planner:web-*' --grant 'operator:web-*' --days 90")]
pub struct Tokens {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a token, and print it this once
    Create {
        /// Who it speaks for. Approvals count distinct subjects
        subject: String,
        /// viewer, auditor, previewer, planner, approver, operator, responder or admin; on every workspace, or those that match
        #[arg(long, required_unless_present = "group", value_name = "ROLE[:GLOB]")]
        grant: Vec<String>,
        /// A group whose grants it has too
        #[arg(long, value_name = "NAME")]
        group: Vec<String>,
        /// Let it expire after this many days
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..=36_500))]
        days: Option<i64>,
    },
    /// List the tokens
    List,
    /// End a token at once
    Revoke { id: String },
    /// End all of a subject's tokens and sessions at once
    RevokeAll { subject: String },
    /// Show who your token speaks for
    Whoami,
}

impl Tokens {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        match self.action {
            Action::Create { subject, grant, group: groups, days } => {
                let grants = grant.iter().map(|text| read_grant(text)).collect::<Result<_>>()?;
                let expires_at = days.map(|days| Timestamp::now() + SignedDuration::from_hours(24 * days));
                let request =
                    remote.request(Method::POST, &["tokens"]).json(&NewToken { subject, grants, groups, expires_at });
                let created = request.answer::<Token>().await?;
                terminal::note(&format!("Created token {}. It is not shown again.", created.value.id));
                remote.print(&created, |token| token.token.clone().unwrap_or_default())
            }
            Action::List => {
                remote.print(&remote.request(Method::GET, &["tokens"]).all().await?, |list: &List<Token>| {
                    let rows = list.items.iter().map(|token| {
                        let expiry = token.expires_at.map_or("never".to_owned(), terminal::time);
                        let used = token.last_used_at.map_or("never".to_owned(), terminal::time);
                        [
                            token.id.to_string(),
                            token.subject.clone(),
                            with_groups(&token.grants, &token.groups),
                            expiry,
                            used,
                        ]
                    });
                    terminal::headed_table(["ID", "SUBJECT", "GRANTS", "EXPIRES", "LAST USED"], rows)
                })
            }
            Action::Revoke { id } => {
                remote.request(Method::DELETE, &["tokens", &id]).done().await?;
                terminal::note("Revoked.");
                Ok(())
            }
            Action::RevokeAll { subject } => {
                let request = remote.request(Method::POST, &["tokens", "revoke"]).json(&Revocation { subject });
                remote.print(&request.answer().await?, |all: &Revoked| {
                    format!("Tokens and sign-ins ended: {}.", all.revoked)
                })
            }
            Action::Whoami => {
                let me = remote.request(Method::GET, &["whoami"]).answer::<Identity>().await?;
                me.value.advice.iter().for_each(|advice| terminal::note(advice));
                remote.print(&me, |me| terminal::table([[me.subject.clone(), with_groups(&me.grants, &me.groups)]]))
            }
        }
    }
}

pub fn read_grant(text: &str) -> Result<Grant> {
    let (role, workspaces) = text.split_once(':').unwrap_or((text, "*"));
    let known: Vec<_> = Role::VARIANTS.iter().map(Role::to_string).collect();
    let unknown = |_| anyhow!("there is no role {role:?}; there are {}", known.join(", "));
    Ok(Grant { role: role.parse().map_err(unknown)?, workspaces: workspaces.to_owned() })
}

fn with_groups(grants: &[Grant], groups: &[String]) -> String {
    let groups = groups.iter().map(|name| format!(" group:{name}")).collect::<Vec<_>>().concat();
    (written(grants) + &groups).trim_start().to_owned()
}

pub fn written(grants: &[Grant]) -> String {
    grants.iter().map(|grant| format!("{}:{}", grant.role, grant.workspaces)).collect::<Vec<_>>().join(" ")
}
