//! Asking about each workspace that `-w` matches, when that is a glob or a list.

use anyhow::{Result, ensure};
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::remote::{Answer, Remote};
use super::terminal;
use crate::domain::promotion::after::is_glob;
use crate::features::workspaces::json::Workspace;
use crate::http::json::List;
use crate::model::{Globs, split_names};

pub fn names_several(text: &str) -> bool {
    is_glob(text) || text.contains(',')
}

/// Those that the caller may view, in order of name. A name or a glob that matches none may be a typo, so it is an error.
pub async fn matching(remote: &Remote, text: &str) -> Result<Vec<Workspace>> {
    let globs = Globs::new(split_names(text))?;
    let mut all = remote.request(Method::GET, &["workspaces"]).all::<Workspace>().await?.value.items;
    all.retain(|workspace| globs.matches(&workspace.name));
    for pattern in globs.patterns() {
        let glob = Globs::new([pattern])?;
        ensure!(all.iter().any(|workspace| glob.matches(&workspace.name)), "no workspace matches {pattern}");
    }
    ensure!(!all.is_empty(), "{text:?} names no workspace");
    Ok(all)
}

/// Prints one workspace's list, or those of several as one, with the workspace of each item.
pub async fn print_lists<T: DeserializeOwned, const N: usize>(
    remote: &Remote,
    fetch: impl AsyncFn(&str) -> Result<Answer<List<T>>>,
    heading: [&str; N],
    row: impl Fn(&T) -> [String; N],
) -> Result<()> {
    let wanted = remote.workspace()?;
    if !names_several(wanted) {
        return remote
            .print(&fetch(wanted).await?, |list| terminal::headed_table(heading, list.items.iter().map(&row)));
    }
    let mut answers = Vec::new();
    for Workspace { name, .. } in matching(remote, wanted).await? {
        answers.push((fetch(&name).await?, name));
    }
    if remote.as_json {
        return print_json(answers.iter().map(|(answer, name)| (&**name, &*answer.json)));
    }
    let mut rows = vec![["WORKSPACE"].iter().chain(&heading).map(|&cell| cell.to_owned()).collect()];
    for (answer, name) in &answers {
        rows.extend(answer.value.items.iter().map(|item| [&[name.clone()][..], &row(item)].concat()));
    }
    terminal::print(&terminal::table::<Vec<String>>(rows))
}

/// Joins the workspaces' lists, which are given as JSON.
pub fn print_json<'a>(lists: impl Iterator<Item = (&'a str, &'a str)>) -> Result<()> {
    let mut items = Vec::new();
    for (name, json) in lists {
        for mut item in serde_json::from_str::<List<Value>>(json)?.items {
            item["workspace"] = json!(name);
            items.push(item);
        }
    }
    terminal::print_json(&json!({"items": items, "next": null}).to_string())
}
