//! Who wrote the commits that led to a branch's head.

use std::collections::BTreeSet;

use super::command::Git;
use super::mirror::{MERGE_DEPTH, WHOLE_HISTORY};
use super::{Error, Footprint, Mirror, Remote, Revision};

const MOST_LOG_BYTES: usize = 128 << 20;

/// A fetched head, whose past is fetched only as far as somebody asks about it.
pub struct History<'a> {
    mirror: &'a Mirror,
    remote: &'a Remote,
    branch: &'a str,
    head: &'a str,
    depth: u32,
    /// Of the last fetch, so that every workspace hears of it and it is not tried again for each.
    failure: Option<Error>,
}

impl<'a> History<'a> {
    pub fn new(mirror: &'a Mirror, remote: &'a Remote, branch: &'a str, head: &'a str) -> Self {
        Self { mirror, remote, branch, head, depth: 1, failure: None }
    }

    /// Fetches all that lies between `since` and the head, however much that is.
    pub async fn reach(&mut self, since: &str) -> Result<(), Error> {
        self.deepen(Some(since), MERGE_DEPTH).await?;
        match self.deepen(Some(since), WHOLE_HISTORY).await?.first() {
            Some(id) => {
                Err(Error::Git(format!("the commits before {id} cannot be fetched, so their authors are unknown")))
            }
            None => Ok(()),
        }
    }

    /// The addresses, in lower case, on the commits after `since` that changed the footprint. Merges do not count.
    /// Without [`History::reach`], only the newest commits are looked at.
    pub async fn authors(&mut self, since: Option<&str>, footprint: &Footprint) -> Result<BTreeSet<String>, Error> {
        // A commit whose parents are cut off seems to have added every file.
        let cut = self.deepen(since, MERGE_DEPTH).await?;
        let format = ["log", "--no-merges", "--no-renames", "--root", "--name-only", "-z", "--format=/%H %ae"];
        let log = self.walk(&format, since).await?;
        let mut authors = BTreeSet::new();
        let mut author = None;
        for field in log.split('\0') {
            // No path starts with a slash.
            match field.strip_prefix('/').and_then(|heading| heading.split_once(' ')) {
                Some((id, email)) => author = (!cut.contains(id)).then_some(email),
                None if footprint.covers(field.trim_start_matches('\n')) => {
                    authors.extend(author.take().map(str::to_ascii_lowercase));
                }
                None => {}
            }
        }
        Ok(authors)
    }

    /// Returns the commits after `since` whose parents are still missing.
    async fn deepen(&mut self, since: Option<&str>, depth: u32) -> Result<BTreeSet<String>, Error> {
        let cut = self.cut(since).await?;
        if cut.is_empty() {
            return Ok(cut);
        }
        if self.depth < depth && self.failure.is_none() {
            let branch = Revision::Branch(self.branch.to_owned());
            match self.mirror.fetch_ref(self.remote, &branch, depth).await {
                Ok(_) => self.depth = depth,
                Err(error) => self.failure = Some(error),
            }
        }
        match &self.failure {
            Some(error) if self.depth < depth => Err(error.clone()),
            _ => self.cut(since).await,
        }
    }

    async fn cut(&self, since: Option<&str>) -> Result<BTreeSet<String>, Error> {
        let shallow = tokio::fs::read_to_string(self.mirror.directory.join("shallow")).await.unwrap_or_default();
        let parentless = self.walk(&["rev-list", "--max-parents=0"], since).await?;
        Ok(parentless.lines().filter(|id| shallow.contains(id)).map(str::to_owned).collect())
    }

    /// After a forced push `since` may be gone, and the whole history then counts.
    async fn walk(&self, command: &[&str], since: Option<&str>) -> Result<String, Error> {
        let excluded = since.map(|id| format!("^{id}"));
        let range = ["--ignore-missing", self.head].into_iter().chain(excluded.as_deref());
        let arguments: Vec<_> = command.iter().copied().chain(range).chain(["--"]).collect();
        let git = Git { most_output: MOST_LOG_BYTES, ..Git::new(&self.mirror.directory, &arguments) };
        Ok(String::from_utf8_lossy(&git.run().await?).into_owned())
    }
}
