//! A bare, shallow copy of one repository. It is only a cache: when it is damaged, it is made anew.

use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::command::Git;
use super::module_ref::ModuleRef;
use super::remote::is_http;
use super::{Error, Forge, Remote, validate_branch};
use crate::model::Limits;

/// A repository holds more than one configuration, so it may be this many times as large as one.
pub(super) const REPOSITORY_FACTOR: usize = 8;

/// How far back the commit is sought at which a pull request left its base, and how many commits' authors are read at first.
pub(super) const MERGE_DEPTH: u32 = 200;

/// The depth that `git` takes for no limit.
pub(super) const WHOLE_HISTORY: u32 = i32::MAX as u32;

/// Its owner must not call it twice at once.
#[derive(Clone)]
pub struct Mirror {
    pub(super) directory: PathBuf,
    pub(super) limits: Limits,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Revision {
    Branch(String),
    PullRequest(u64),
    /// A module's `ref`: a tag, a branch or a commit. `None` is the default branch.
    Module(Option<String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub id: String,
    /// The subject line.
    pub message: String,
    /// The name that the commit claims, which nothing has verified.
    pub author: String,
}

/// Succeeds if the repository's branches can be listed. It fetches none.
pub async fn check_readable(remote: &Remote) -> Result<(), Error> {
    remote.validate()?;
    let (url, credentials) = fetch_target(remote)?;
    let header = credentials.as_ref().map(|encoded| format!("Authorization: Basic {encoded}"));
    let folder = tempfile::tempdir();
    let arguments = ["ls-remote", "--", &url, "HEAD"];
    let folder = folder.map_err(|error| Error::Git(format!("no folder to run it in: {error}")))?;
    let listed = Git { http_header: header.as_deref(), ..Git::new(folder.path(), &arguments) }.run().await;
    let head = Revision::Branch("HEAD".to_owned());
    listed.map(drop).map_err(|error| explain(error, &head, [remote.token(), credentials.as_deref()]))
}

impl Mirror {
    pub fn new(directory: PathBuf, limits: Limits) -> Self {
        Self { directory, limits }
    }

    /// The commit that `revision` is at now, wherever it was before.
    pub async fn fetch(&self, remote: &Remote, revision: &Revision) -> Result<Commit, Error> {
        remote.validate()?;
        if let Revision::Branch(name) = revision {
            validate_branch(name)?;
        }
        let is_used = tokio::fs::try_exists(&self.directory).await.unwrap_or(false);
        let mut result = self.try_fetch(remote, revision).await;
        // What is not known to be the remote's fault may be the cache's: a lock left by a crash, a bad object.
        let blames_cache = |result: &Result<_, _>| matches!(result, Err(Error::Git(_) | Error::TooLarge { .. }));
        if is_used && blames_cache(&result) {
            self.discard().await;
            result = self.try_fetch(remote, revision).await;
        }
        if blames_cache(&result) {
            self.discard().await;
        }
        result
    }

    /// The tree that merging a pull request's `head` into `base` gives, for [`Mirror::snapshot`]. `None` if they conflict,
    /// parted too long ago, or `git` is older than 2.38.
    pub async fn merge(&self, remote: &Remote, number: u64, head: &str, base: &str) -> Result<Option<String>, Error> {
        validate_branch(base)?;
        let base = self.fetch_ref(remote, &Revision::Branch(base.to_owned()), MERGE_DEPTH).await?;
        self.fetch_ref(remote, &Revision::PullRequest(number), MERGE_DEPTH).await?;
        let merged = Git::new(&self.directory, &["merge-tree", "--write-tree", "--", &base, head]).run().await;
        let tree = merged.ok().map(|output| String::from_utf8_lossy(&output).trim().to_owned());
        Ok(tree.filter(|tree| is_object_id(tree)))
    }

    /// If `git` cannot read what it has fetched, the next fetch starts anew.
    pub(super) async fn healing<T>(&self, reading: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let result = reading.await;
        if matches!(result, Err(Error::Git(_))) {
            self.discard().await;
        }
        result
    }

    /// Returns the mirror's own name for the revision.
    pub(super) async fn fetch_ref(&self, remote: &Remote, revision: &Revision, depth: u32) -> Result<String, Error> {
        if !tokio::fs::try_exists(self.directory.join("HEAD")).await.unwrap_or(false) {
            let unwritable = |error| Error::Git(format!("{} cannot be made: {error}", self.directory.display()));
            tokio::fs::create_dir_all(&self.directory).await.map_err(unwritable)?;
            Git::new(&self.directory, &["init", "--quiet", "--bare", "--template="]).run().await?;
        }
        // Hashing the name lets the branch `a` follow a deleted `a/b`. Pull requests share one ref, so none piles up.
        let (theirs, ours) = match (revision, remote.forge) {
            (Revision::Branch(name), _) => (format!("refs/heads/{name}"), hex::encode(Sha256::digest(name))),
            (Revision::PullRequest(number), Forge::Gitlab) => {
                (format!("refs/merge-requests/{number}/head"), "pull".into())
            }
            (Revision::PullRequest(number), _) => (format!("refs/pull/{number}/head"), "pull".into()),
            (Revision::Module(name), _) => {
                let name = name.as_deref().unwrap_or("HEAD");
                (name.to_owned(), format!("modules/{}", hex::encode(Sha256::digest(name))))
            }
        };
        let ours = format!("refs/kvplan/{ours}");
        self.fetch_refspecs(remote, revision, &[&format!("+{theirs}:{ours}")], depth).await.map(|()| ours)
    }

    async fn fetch_refspecs(
        &self,
        remote: &Remote,
        revision: &Revision,
        refspecs: &[&str],
        depth: u32,
    ) -> Result<(), Error> {
        let (url, credentials) = fetch_target(remote)?;
        let header = credentials.as_ref().map(|encoded| format!("Authorization: Basic {encoded}"));
        let depth = format!("--depth={depth}");
        let arguments =
            [&["fetch", "--quiet", &depth, "--no-tags", "--no-recurse-submodules", "--", &url], refspecs].concat();
        let fetch = Git { http_header: header.as_deref(), ..Git::new(&self.directory, &arguments) };
        tokio::select! {
            result = fetch.run() => result.map_err(|error| {
                explain(error, revision, [remote.token(), credentials.as_deref()])
            })?,
            error = self.outgrown() => return Err(error),
        };
        self.check_size().await
    }

    async fn try_fetch(&self, remote: &Remote, revision: &Revision) -> Result<Commit, Error> {
        let ours = match revision {
            Revision::Module(Some(text)) => self.fetch_module_ref(remote, text).await?,
            _ => self.fetch_ref(remote, revision, 1).await?,
        };
        let shown = Git::new(&self.directory, &["log", "-1", "--format=%H%n%an%n%s", &ours, "--"]).run().await?;
        let shown = String::from_utf8_lossy(&shown);
        let mut lines = shown.split('\n').map(|line| line.chars().filter(|c| !c.is_control()).take(300).collect());
        let mut next = || -> String { lines.next().unwrap_or_default() };
        let commit = Commit { id: next(), author: next(), message: next() };
        if is_object_id(&commit.id) { Ok(commit) } else { Err(Error::Git("the revision is not a commit".to_owned())) }
    }

    /// Returns the id of the commit.
    async fn fetch_module_ref(&self, remote: &Remote, text: &str) -> Result<String, Error> {
        let wanted = ModuleRef::parse(text)?;
        let not_found = || Error::NoSuchRevision(format!("tag, branch or commit {text:?}"));
        let start = self.fetch_start_of(remote, &wanted).await?.ok_or_else(not_found)?;
        let commit = format!("{start}{}^{{commit}}", wanted.steps);
        let found = Git::new(&self.directory, &["rev-parse", "--verify", "--quiet", &commit]).run().await;
        Ok(String::from_utf8_lossy(&found.map_err(|_| not_found())?).trim().to_owned())
    }

    /// Returns the mirror's own name for what `wanted` names before its steps.
    async fn fetch_start_of(&self, remote: &Remote, wanted: &ModuleRef<'_>) -> Result<Option<String>, Error> {
        let depth = if wanted.steps.is_empty() { 1 } else { WHOLE_HISTORY };
        for name in wanted.remote_names() {
            match self.fetch_ref(remote, &Revision::Module(Some(name)), depth).await {
                Err(Error::NoSuchRevision(_)) => {}
                fetched => return fetched.map(Some),
            }
        }
        // Only a whole commit id can be asked for, and not of every server. So it is sought in the history.
        let Some(id) = wanted.commit_id() else { return Ok(None) };
        let all = ["+refs/heads/*:refs/kvplan/all/heads/*", "+refs/tags/*:refs/kvplan/all/tags/*"];
        self.fetch_refspecs(remote, &Revision::Module(Some(id.to_owned())), &all, WHOLE_HISTORY).await?;
        Ok(Some(id.to_owned()))
    }

    async fn outgrown(&self) -> Error {
        loop {
            tokio::time::sleep(Duration::from_millis(250)).await;
            if let Err(error) = self.check_size().await {
                return error;
            }
        }
    }

    async fn check_size(&self) -> Result<(), Error> {
        let directory = self.directory.clone();
        let limit = self.limits.body_bytes.saturating_mul(REPOSITORY_FACTOR);
        let size = crate::sharing::blocking(move || disk_use(&directory)).await.unwrap_or(0);
        if size <= limit as u64 {
            return Ok(());
        }
        Err(Error::TooLarge {
            what: "the repository has too many bytes",
            limit,
            setting: "KVPLAN_MAX_BODY_BYTES times 8",
        })
    }

    async fn discard(&self) {
        let _ = tokio::fs::remove_dir_all(&self.directory).await;
    }
}

/// The URL to fetch from, and the credentials for it in the form of HTTP's basic authentication.
fn fetch_target(remote: &Remote) -> Result<(String, Option<String>), Error> {
    let url = remote.parsed_url()?;
    if !is_http(&url) {
        return Ok((remote.url.clone(), None));
    }
    let user = match remote.forge {
        Forge::Github => "x-access-token",
        Forge::Gitlab | Forge::Gitea => "oauth2",
        Forge::Bitbucket => "x-token-auth",
    };
    let pair =
        remote.token().map(|token| if token.contains(':') { token.to_owned() } else { format!("{user}:{token}") });
    let url = url.as_str().trim_end_matches('/');
    // GitLab would redirect to this, and redirects are not followed.
    let suffix = if remote.forge == Forge::Gitlab && !url.ends_with(".git") { ".git" } else { "" };
    Ok((format!("{url}{suffix}"), pair.map(|pair| BASE64_STANDARD.encode(pair))))
}

/// Sorts a failed fetch by what `git` said. That includes the remote's own words, which could repeat a secret.
fn explain(error: Error, revision: &Revision, secrets: [Option<&str>; 2]) -> Error {
    let Error::Git(said) = error else { return error };
    let said = secrets.into_iter().flatten().fold(said, |said, secret| said.replace(secret, "(hidden)"));
    let lower = said.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    if says(&["couldn't find remote ref", "not our ref", "unadvertised object"]) {
        Error::NoSuchRevision(match revision {
            Revision::Branch(name) => format!("branch {name:?}"),
            Revision::PullRequest(number) => format!("pull request {number}"),
            Revision::Module(Some(name)) => format!("tag, branch or commit {name:?}"),
            Revision::Module(None) => "default branch".to_owned(),
        })
    } else if says(&["could not read username", "authentication failed"]) {
        Error::Inaccessible("it asks for credentials, and got none that it accepts".to_owned())
    } else if says(&["returned error: 30"]) {
        Error::Inaccessible(format!("it has moved, so give its new URL ({said})"))
    } else if says(&["returned error: 401", "returned error: 403", "' not found", "repository not found"])
        || says(&["does not appear to be a git", "permission denied (", "host key verification", "dubious ownership"])
    {
        Error::Inaccessible(said)
    } else if says(&["unable to access", "could not read from remote", "rpc failed"]) {
        Error::Unreachable(said)
    } else {
        Error::Git(said)
    }
}

pub(super) fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn disk_use(folder: &Path) -> u64 {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let size = |entry: std::fs::DirEntry| match entry.metadata() {
        Ok(facts) if facts.is_dir() => disk_use(&entry.path()),
        Ok(facts) => facts.len(),
        Err(_) => 0,
    };
    entries.map(size).sum()
}
