//! What `.gitattributes` makes of a file when it is checked out: its line endings, its encoding and `$Id$`.
//!
//! `git` does the converting. It has no filter configured, so it runs no program that a repository names.

use std::collections::BTreeMap;

use bytes::Bytes;
use tempfile::TempDir;

use super::command::Git;
use super::{Error, Mirror};

/// A file's path in the commit, and its object's id.
pub(super) type Entry<'a> = (&'a str, &'a str);

/// The `.gitattributes` files of one commit.
pub(super) struct Attributes {
    files: Vec<(String, String)>,
}

impl Attributes {
    pub fn among(entries: &[Entry<'_>]) -> Self {
        let files = entries.iter().filter(|(path, _)| path.rsplit('/').next() == Some(".gitattributes"));
        Self { files: files.map(|(path, id)| ((*path).to_owned(), (*id).to_owned())).collect() }
    }

    /// The paths that a checkout may convert, each with the attributes that say how.
    pub async fn conversions(&self, mirror: &Mirror, entries: &[Entry<'_>]) -> Result<BTreeMap<String, String>, Error> {
        if self.files.is_empty() {
            return Ok(BTreeMap::new());
        }
        let folder = self.index(mirror, &[]).await?;
        let arguments = ["check-attr", "--cached", "-z", "--stdin", "--all"];
        let answer = run(mirror, &folder, &arguments, &paths(entries)).await?;
        let fields: Vec<&str> = answer.split('\0').collect();
        let mut settings: BTreeMap<&str, Vec<(&str, &str)>> = BTreeMap::new();
        for [path, name, value] in fields.as_chunks().0 {
            if matches!(*name, "text" | "crlf" | "eol" | "ident" | "working-tree-encoding") {
                settings.entry(path).or_default().push((name, value));
            }
        }
        let converts = |setting: &(&str, &str)| {
            matches!(setting, ("eol", "crlf") | ("ident", "set") | ("working-tree-encoding", _))
        };
        let converted = settings.into_iter().filter(|(_, settings)| settings.iter().any(converts));
        Ok(converted.map(|(path, settings)| (path.to_owned(), format!("{settings:?}"))).collect())
    }

    /// The contents of `entries`, in their order.
    pub async fn check_out(&self, mirror: &Mirror, entries: &[Entry<'_>]) -> Result<Vec<Bytes>, Error> {
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        let folder = self.index(mirror, entries).await?;
        // With --temp, git names the files, so no path of the repository's is written to.
        let listing = run(mirror, &folder, &["checkout-index", "--temp", "-z", "--stdin"], &paths(entries)).await?;
        let mut contents = Vec::new();
        for (name, _) in listing.split('\0').filter_map(|record| record.split_once('\t')) {
            contents.push(tokio::fs::read(folder.path().join(name)).await.map_err(no_folder)?.into());
        }
        if contents.len() != entries.len() {
            return Err(Error::Git("it did not check out every file".to_owned()));
        }
        Ok(contents)
    }

    /// A folder with an index that holds the attributes and `entries`.
    async fn index(&self, mirror: &Mirror, entries: &[Entry<'_>]) -> Result<TempDir, Error> {
        let folder = TempDir::new().map_err(no_folder)?;
        let all = self.files.iter().map(|(path, id)| (path.as_str(), id.as_str())).chain(entries.iter().copied());
        let records: String = all.map(|(path, id)| format!("100644 {id}\t{path}\0")).collect();
        run(mirror, &folder, &["update-index", "-z", "--index-info"], &records).await?;
        Ok(folder)
    }
}

fn paths(entries: &[Entry<'_>]) -> String {
    entries.iter().flat_map(|(path, _)| [path, "\0"]).collect()
}

async fn run(mirror: &Mirror, folder: &TempDir, arguments: &[&str], input: &str) -> Result<String, Error> {
    let most_bytes = mirror.limits.body_bytes;
    let git = Git {
        input: input.as_bytes(),
        work_tree: Some(folder.path()),
        most_output: most_bytes + 1,
        ..Git::new(&mirror.directory, arguments)
    };
    let output = git.run().await?;
    if output.len() > most_bytes {
        let what = "the commit's attributes have too many bytes";
        return Err(Error::TooLarge { what, limit: most_bytes, setting: "KVPLAN_MAX_BODY_BYTES" });
    }
    Ok(String::from_utf8_lossy(&output).into_owned())
}

fn no_folder(error: std::io::Error) -> Error {
    Error::Git(format!("its temporary folder cannot be used: {error}"))
}
