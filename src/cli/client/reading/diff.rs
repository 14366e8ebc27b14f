//! Comparing the applied keys of two workspaces, or of each pair that two globs make.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::{Value, json};

use crate::cli::client::arguments::{DetailedExit, past_time};
use crate::cli::client::remote::{Answer, Options, Remote, Request};
use crate::cli::client::{many, terminal};
use crate::features::state::comparison::Disagreement;
use crate::features::state::json::{Difference, Differences, StateKey};
use crate::http::json::List;
use crate::planner::text::printable;

#[derive(clap::Args)]
pub struct Diff {
    /// A workspace, or NAME@TIME for what it had applied then. With a * on each side, workspaces are paired by what it matches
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

impl Diff {
    pub async fn run(self) -> Result<ExitCode> {
        let remote = self.options.connect()?;
        if self.left.contains('*') || self.right.contains('*') {
            return Ok(self.exit.code(self.compare_pairs(&remote).await?));
        }
        let answer = self.request(&remote, &self.left, &self.right).all().await?;
        match remote.as_json {
            true => terminal::print_json(&answer.json)?,
            false => terminal::print_diff(&self.text(&remote, &self.left, &self.right, &answer).await?)?,
        }
        Ok(self.exit.code(has_differences(&answer)))
    }

    /// Returns whether a pair differs, or a workspace has no partner.
    async fn compare_pairs(&self, remote: &Remote) -> Result<bool> {
        let lefts = by_what_the_star_matches(remote, &self.left).await?;
        let mut rights = by_what_the_star_matches(remote, &self.right).await?;
        let mut texts = Vec::new();
        let mut pairs = Vec::new();
        let mut unpaired = Vec::new();
        let mut differs = false;
        for (matched, left) in lefts {
            let Some(right) = rights.remove(&matched) else {
                unpaired.push(left);
                continue;
            };
            let answer = self.request(remote, &left, &right).all().await?;
            differs |= has_differences(&answer);
            texts.push(self.text(remote, &left, &right, &answer).await?);
            pairs.push(json!({"left": left, "right": right, "items": serde_json::from_str::<List<Value>>(&answer.json)?.items}));
        }
        unpaired.extend(rights.into_values());
        texts.extend((!unpaired.is_empty()).then(|| format!("With no partner: {}\n", unpaired.join(", "))));
        match remote.as_json {
            true => terminal::print_json(&json!({"pairs": pairs, "unpaired": unpaired}).to_string())?,
            false => terminal::print_diff(&texts.join("\n"))?,
        }
        Ok(differs || !unpaired.is_empty())
    }

    fn request<'a>(&self, remote: &'a Remote, left: &str, right: &str) -> Request<'a> {
        (remote.request(Method::GET, &["diff"]).query("left", left).query("right", right))
            .query("left_prefix", &self.left_prefix)
            .query("right_prefix", &self.right_prefix)
            .query("left_datacenter", &self.left_datacenter)
            .query("right_datacenter", &self.right_datacenter)
    }

    async fn text(
        &self,
        remote: &Remote,
        left: &str,
        right: &str,
        answer: &Answer<List<Difference>>,
    ) -> Result<String> {
        let Differences { left_prefix, right_prefix, .. } =
            self.request(remote, left, right).query("limit", 1).answer().await?.value;
        let differences: String = answer.value.items.iter().map(difference_text).collect();
        let differences = if differences.is_empty() { "No differences.\n" } else { &differences };
        Ok(format!("- {left}, below {left_prefix:?}\n+ {right}, below {right_prefix:?}\n\n{differences}"))
    }
}

/// Each workspace that `side` matches, with the side's time if it has one.
async fn by_what_the_star_matches(remote: &Remote, side: &str) -> Result<BTreeMap<String, String>> {
    let (glob, time) = side.split_at(side.find('@').unwrap_or(side.len()));
    let [before, after] = Vec::from_iter(glob.split('*'))[..] else {
        anyhow::bail!("to pair workspaces, each side needs exactly one *, and {glob:?} has not");
    };
    ensure!(
        !many::names_several(&[before, after].concat()),
        "to pair workspaces, {glob:?} may have no pattern but the *"
    );
    let named = |name: String| (name[before.len()..name.len() - after.len()].to_owned(), name + time);
    Ok(many::matching(remote, glob).await?.into_iter().map(|workspace| named(workspace.name)).collect())
}

fn has_differences(answer: &Answer<List<Difference>>) -> bool {
    answer.value.items.iter().any(|difference| difference.status != Disagreement::NotCompared)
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
    if *status == Disagreement::NotCompared {
        return text;
    }
    for (sign, side) in [('-', left), ('+', right)] {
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
