//! `kvplan setup`: one file for a server's workspaces and all around them.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::Method;
use serde_path_to_error::Segment;

use crate::cli::client::arguments::{Consent, DetailedExit};
use crate::cli::client::failure::{Failure, Mistakes};
use crate::cli::client::folder::read_text;
use crate::cli::client::remote::{Options, Remote};
use crate::cli::client::terminal;
use crate::config::{SetupFile, write_setup};
use crate::features::setup::json::{SetupChange, SetupExport, SetupField, SetupPlan};
use crate::features::{self, setup};
use crate::http;
use crate::http::body;
use crate::http::json::{Problem, Raw, raw};
use crate::model::{Code, Diagnostic, SetupAction, SetupSection};
use crate::planner::text::{self, printable};

const MOST_MISTAKES: usize = 100;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kvplan setup export kvplan.yaml
  kvplan setup plan kvplan.yaml --detailed-exitcode
  kvplan setup apply kvplan.yaml")]
pub struct Setup {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show how the server differs from the file
    Plan {
        #[command(flatten)]
        given: Given,
        #[command(flatten)]
        exit: DetailedExit,
    },
    /// Show that, ask, and change all of it at once
    Apply {
        #[command(flatten)]
        given: Given,
        #[command(flatten)]
        consent: Consent,
    },
    /// Write the file for a running server, without its secrets
    Export {
        /// A new file, in JSON if its name says so. Without one, YAML is printed
        file: Option<PathBuf>,
    },
    /// Print the file's JSON Schema, for editors
    Schema,
}

#[derive(clap::Args)]
struct Given {
    /// YAML or JSON, or - for standard input
    #[arg(default_value = "kvplan.yaml")]
    file: PathBuf,
    /// From each section that the file has, remove what it does not name, but never a workspace that manages keys
    #[arg(long)]
    prune: bool,
}

impl Setup {
    pub async fn run(self) -> Result<ExitCode> {
        match self.action {
            Action::Plan { given, exit } => return Ok(exit.code(given.plan(&self.options).await?)),
            Action::Apply { given, consent } => given.apply(&self.options, &consent).await?,
            Action::Export { file } => export(&self.options.connect()?, file.as_deref()).await?,
            Action::Schema => terminal::print_exactly(setup::sections::Setup::file_schema().as_bytes())?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Given {
    fn text(&self) -> Result<String> {
        Ok(read_text(&self.file)?.replace("\r\n", "\n").replace('\r', "\n"))
    }

    fn read<'a>(&self, text: &'a str, stored: Option<&[String]>) -> Result<SetupFile<'a>> {
        let name = self.file.display().to_string();
        let mut file =
            SetupFile::read(&name, text, &|variable| std::env::var(variable).ok(), stored).map_err(Mistakes)?;
        let mut mistakes = Vec::new();
        let mut removed: Vec<Vec<String>> = Vec::new();
        // serde stops at the first mistake, so each is taken out in turn.
        while let Some((steps, summary)) = first_mistake(&file) {
            // A field that is missing only because it was misspelled is no second mistake.
            if !removed.iter().any(|earlier| earlier.starts_with(&steps)) {
                mistakes.push(
                    Diagnostic::error(Code::InvalidConfig, summary).at(file.place_of(steps.iter().map(String::as_str))),
                );
            }
            if mistakes.len() == MOST_MISTAKES || !file.remove(steps.iter().map(String::as_str)) {
                break;
            }
            removed.push(steps);
        }
        mistakes.sort_by_key(|mistake| mistake.place.as_ref().map(|place| place.line));
        if mistakes.is_empty() { Ok(file) } else { Err(Mistakes(mistakes).into()) }
    }

    async fn plan(&self, options: &Options) -> Result<bool> {
        let text = self.text()?;
        // The file's own mistakes are told first, and need no server.
        let mut file = self.read(&text, Some(&[]))?;
        let remote = options.connect()?;
        if !file.unset.is_empty() {
            let stored = remote.request(Method::GET, &["setup"]).answer::<SetupExport>().await?.value.left_out;
            file = self.read(&text, Some(&stored))?;
            let names = Vec::from_iter(BTreeSet::from_iter(file.unset.clone())).join(", ");
            terminal::note(&format!("These are not set, so their secrets are not compared: {names}."));
        }
        let plan = self.send(&remote, &file, None).await?;
        show(&remote, &plan)?;
        Ok(!plan.changes.is_empty())
    }

    async fn apply(&self, options: &Options, consent: &Consent) -> Result<()> {
        let text = self.text()?;
        let file = self.read(&text, None)?;
        let remote = options.connect()?;
        let plan = self.send(&remote, &file, None).await?;
        if plan.changes.is_empty() {
            return show(&remote, &plan);
        } else if remote.as_json {
            terminal::note(&in_words(&plan));
        } else {
            show(&remote, &plan)?;
        }
        consent.check_possible()?;
        ensure!(consent.auto_approve || terminal::confirm("Apply this setup?")?, "nothing was applied");
        let applied = self.send(&remote, &file, Some(&plan)).await?;
        if remote.as_json { show(&remote, &applied) } else { terminal::print("Applied.") }
    }

    /// Plans, or applies what was `approved`.
    async fn send(&self, remote: &Remote, file: &SetupFile<'_>, approved: Option<&SetupPlan>) -> Result<SetupPlan> {
        let ids = serde_json::json!(approved.map(|plan| Vec::from_iter(plan.changes.iter().map(|change| &change.id))));
        let body = format!(r#"{{"setup":{},"prune":{},"approved":{ids}}}"#, file.json(), self.prune);
        let route = ["setup", if approved.is_some() { "apply" } else { "plan" }];
        let locate = |found: Vec<http::json::Diagnostic>| file.locate(found.into_iter().map(Into::into));
        let mut plan: SetupPlan = match remote.request(Method::POST, &route).json_text(body).answer().await {
            Ok(answer) => answer.value,
            Err(error) => {
                let Some(Failure::Refused { json, .. }) = error.downcast_ref() else { return Err(error) };
                let found = serde_json::from_str(json).map_or(Vec::new(), |problem: Problem| problem.diagnostics);
                return Err(if found.is_empty() { error } else { Mistakes(locate(found)).into() });
            }
        };
        plan.diagnostics = locate(plan.diagnostics).iter().map(Into::into).collect();
        // The server hides the fields that are secret. The environment may have given others.
        let given =
            Vec::from_iter(file.secrets.iter().map(|secret| serde_json::Value::from(secret.trim()).to_string()));
        let fields = plan.changes.iter_mut().flat_map(|change| &mut change.fields);
        for side in fields.flat_map(|field| [&mut field.before, &mut field.after]).flatten() {
            if given.iter().any(|secret| side.get().contains(secret)) {
                *side = raw("\"(sensitive)\"");
            }
        }
        Ok(plan)
    }
}

/// Where the file first differs from what the API takes, and how.
fn first_mistake(file: &SetupFile<'_>) -> Option<(Vec<String>, String)> {
    let json = file.json();
    let mismatch =
        serde_path_to_error::deserialize::<_, setup::sections::Setup>(&mut serde_json::Deserializer::from_str(&json))
            .err()?;
    let step =
        |segment: &Segment| if let Segment::Seq { index } = segment { index.to_string() } else { segment.to_string() };
    // An index counts the workspaces that the matrices have made, and would mislead.
    let summary = body::mismatch(&mismatch).to_string();
    let summary =
        summary.strip_prefix("workspaces[").and_then(|rest| rest.split_once("].")).map_or(&*summary, |(_, rest)| rest);
    Some((mismatch.path().iter().map(step).collect(), summary.to_owned()))
}

async fn export(remote: &Remote, file: Option<&Path>) -> Result<()> {
    let SetupExport { setup, left_out } = remote.request(Method::GET, &["setup"]).answer().await?.value;
    let file = file.filter(|path| *path != Path::new("-"));
    let is_json = |path: &Path| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    let as_json = file.map_or(remote.as_json, is_json);
    let mut text = write_setup(setup.get(), as_json).context("the server's setup cannot be read")?;
    if !left_out.is_empty() {
        let places: String = left_out.iter().map(|place| format!("#   {}\n", printable(place))).collect();
        let note = format!(
            "# These secrets are left out, and this server keeps them. Give each as {{from_env: NAME}} for another.\n{places}"
        );
        if as_json { terminal::note(note.trim_end()) } else { text.insert_str(0, &note) }
    }
    let Some(path) = file else { return terminal::print_data(&text) };
    // It has no matrices and no comments, so it must not replace a file that someone wrote.
    let is_empty = path.metadata().is_ok_and(|found| found.len() == 0);
    let written = std::fs::File::options().write(true).create_new(!is_empty).open(path);
    written
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(|error| anyhow!("cannot write {}: {error}", path.display()))
}

fn show(remote: &Remote, plan: &SetupPlan) -> Result<()> {
    if remote.as_json {
        terminal::print_json(&serde_json::to_string(plan)?)
    } else {
        terminal::print_diff(&in_words(plan))
    }
}

fn in_words(SetupPlan { changes, unlisted, affected, diagnostics }: &SetupPlan) -> String {
    let mut blocks: Vec<String> = vec![changes.iter().map(change_in_words).collect()];
    let rows = unlisted.iter().map(|left| {
        let why = left.kept_because.as_ref().map(|why| format!("  (never pruned, since {why})")).unwrap_or_default();
        format!("  {} {}{why}\n", noun(left.section), printable(&left.name))
    });
    blocks.extend(
        (!unlisted.is_empty()).then(|| format!("Not in the file, and left alone:\n{}", String::from_iter(rows))),
    );
    if !affected.is_empty() {
        blocks.push(format!(
            "These workspaces use what changes in a set, and will need an apply: {}.",
            affected.join(", ")
        ));
    }
    blocks.push(text::diagnostics(&Vec::from_iter(diagnostics.iter().cloned().map(Into::into))));
    let counts = [SetupAction::Create, SetupAction::Update, SetupAction::Delete].into_iter().filter_map(|action| {
        let count = changes.iter().filter(|change| change.action == action).count();
        (count > 0).then(|| format!("{count} to {action}"))
    });
    blocks.push(match changes.is_empty() {
        true => "No changes. The server is as the file says.".to_owned(),
        false => format!("Plan: {}.", Vec::from_iter(counts).join(", ")),
    });
    Vec::from_iter(blocks.iter().map(|block| block.trim_end()).filter(|block| !block.is_empty())).join("\n\n")
}

fn change_in_words(SetupChange { section, name, action, fields, .. }: &SetupChange) -> String {
    let json = |side: &Raw| printable(&side.get().replace("\"(sensitive)\"", "(sensitive)")).to_string();
    let field = |SetupField { field, before, after }: &SetupField| {
        let before = if *action == SetupAction::Create { None } else { before.as_ref() };
        let (sign, sides) = match (before, after) {
            (Some(before), Some(after)) => ('~', format!("{} -> {}", json(before), json(after))),
            (Some(before), None) => ('-', json(before)),
            (None, after) => ('+', after.as_ref().map_or("null".to_owned(), json)),
        };
        format!("    {sign} {}: {sides}\n", printable(field))
    };
    let sign = match action {
        SetupAction::Create => '+',
        SetupAction::Update => '~',
        SetupAction::Delete => '-',
    };
    format!("{sign} {} {}\n{}", noun(*section), printable(name), String::from_iter(fields.iter().map(field)))
}

fn noun(section: SetupSection) -> &'static str {
    features::resources().iter().find(|kind| kind.section == section).map_or("workspace", |kind| kind.noun)
}
