//! A bare, shallow copy of one repository. It is only a cache: when it is damaged, it is made anew.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::command::Git;
use super::remote::is_http;
use super::{Error, Forge, Remote, validate_branch};
use crate::model::{Files, Limits, LinkedTree};

/// A repository holds more than one configuration, so it may be this many times as large as one.
const REPOSITORY_FACTOR: usize = 8;

/// How far back the commit is sought at which a pull request left its base.
const MERGE_DEPTH: u32 = 200;

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/v1\noid ";

/// Its owner must not call it twice at once.
pub struct Mirror {
    directory: PathBuf,
    limits: Limits,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Revision {
    Branch(String),
    PullRequest(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub id: String,
    /// The subject line.
    pub message: String,
    /// The name that the commit claims, which nothing has verified.
    pub author: String,
}

/// A file of a commit, or for anything else what is wrong with it as the end of a sentence.
type Listed<'a> = Result<Blob<'a>, &'static str>;

#[derive(Clone, Copy)]
struct Blob<'a> {
    id: &'a str,
    size: usize,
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

    /// The tree that merging a pull request's `head` into `base` gives, for [`Mirror::files`]. `None` if they conflict,
    /// parted too long ago, or `git` is older than 2.38.
    pub async fn merge(&self, remote: &Remote, number: u64, head: &str, base: &str) -> Result<Option<String>, Error> {
        validate_branch(base)?;
        let base = self.fetch_ref(remote, &Revision::Branch(base.to_owned()), MERGE_DEPTH).await?;
        self.fetch_ref(remote, &Revision::PullRequest(number), MERGE_DEPTH).await?;
        let merged = Git::new(&self.directory, &["merge-tree", "--write-tree", "--", &base, head]).run().await;
        let tree = merged.ok().map(|output| String::from_utf8_lossy(&output).trim().to_owned());
        Ok(tree.filter(|tree| is_object_id(tree)))
    }

    /// The files of a fetched commit for whose paths `wanted` is true. A link reads as what it leads to.
    pub async fn files(&self, commit_id: &str, wanted: &(dyn Fn(&str) -> bool + Sync)) -> Result<Files, Error> {
        if !is_object_id(commit_id) {
            return Err(Error::Invalid(format!("{commit_id:?} is not a commit id")));
        }
        let result = self.read_files(commit_id, wanted).await;
        if matches!(result, Err(Error::Git(_))) {
            self.discard().await;
        }
        result
    }

    /// Returns the mirror's own name for the revision.
    async fn fetch_ref(&self, remote: &Remote, revision: &Revision, depth: u32) -> Result<String, Error> {
        if !tokio::fs::try_exists(self.directory.join("HEAD")).await.unwrap_or(false) {
            let unwritable = |error| Error::Git(format!("{} cannot be made: {error}", self.directory.display()));
            tokio::fs::create_dir_all(&self.directory).await.map_err(unwritable)?;
            Git::new(&self.directory, &["init", "--quiet", "--bare", "--template="]).run().await?;
        }
        // Hashing the name lets the branch `a` follow a deleted `a/b`. Pull requests share one ref, so none piles up.
        let (theirs, ours) = match (revision, remote.forge) {
            (Revision::Branch(name), _) => (format!("heads/{name}"), hex::encode(Sha256::digest(name))),
            (Revision::PullRequest(number), Forge::Gitlab) => (format!("merge-requests/{number}/head"), "pull".into()),
            (Revision::PullRequest(number), _) => (format!("pull/{number}/head"), "pull".into()),
        };
        let ours = format!("refs/kvplan/{ours}");
        let refspec = format!("+refs/{theirs}:{ours}");
        let (url, credentials) = fetch_target(remote)?;
        let header = credentials.as_ref().map(|encoded| format!("Authorization: Basic {encoded}"));
        let depth = format!("--depth={depth}");
        let arguments = ["fetch", "--quiet", &depth, "--no-tags", "--no-recurse-submodules", "--", &url, &refspec];
        let fetch = Git { http_header: header.as_deref(), ..Git::new(&self.directory, &arguments) };
        tokio::select! {
            result = fetch.run() => result.map_err(|error| {
                explain(error, revision, [remote.token(), credentials.as_deref()])
            })?,
            error = self.outgrown() => return Err(error),
        };
        self.check_size().await?;
        Ok(ours)
    }

    async fn try_fetch(&self, remote: &Remote, revision: &Revision) -> Result<Commit, Error> {
        let ours = self.fetch_ref(remote, revision, 1).await?;
        let shown = Git::new(&self.directory, &["log", "-1", "--format=%H%n%an%n%s", &ours, "--"]).run().await?;
        let shown = String::from_utf8_lossy(&shown);
        let mut lines = shown.split('\n').map(|line| line.chars().filter(|c| !c.is_control()).take(300).collect());
        let mut next = || -> String { lines.next().unwrap_or_default() };
        let commit = Commit { id: next(), author: next(), message: next() };
        if is_object_id(&commit.id) { Ok(commit) } else { Err(Error::Git("the revision is not a commit".to_owned())) }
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
        let (directory, limit) = (self.directory.clone(), self.limits.body_bytes.saturating_mul(REPOSITORY_FACTOR));
        let size = tokio::task::spawn_blocking(move || disk_use(&directory)).await.unwrap_or(0);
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

    async fn read_files(&self, commit_id: &str, wanted: &(dyn Fn(&str) -> bool + Sync)) -> Result<Files, Error> {
        let Limits { files: most_files, body_bytes, .. } = self.limits;
        let too_many = |what, limit| Error::TooLarge { what, limit, setting: "KVPLAN_MAX_FILES" };
        let too_large = |what| Error::TooLarge { what, limit: body_bytes, setting: "KVPLAN_MAX_BODY_BYTES" };

        let arguments = ["ls-tree", "-r", "-z", "--long", "--full-tree", commit_id];
        let listing = Git { most_output: body_bytes + 1, ..Git::new(&self.directory, &arguments) }.run().await?;
        if listing.len() > body_bytes {
            return Err(too_large("the commit's list of files has too many bytes"));
        }
        let listing = String::from_utf8_lossy(&listing);
        let tree = self.linked_tree(&listing).await?;
        let linked = tree.linked_paths(most_files.saturating_mul(REPOSITORY_FACTOR));
        let linked = linked.ok_or_else(|| too_many("the commit's links lead to too many files", most_files))?;

        let own = tree.files.iter().map(|(path, listed)| (path, *listed));
        let mut chosen = Vec::new();
        for (path, listed) in own.chain(linked.iter().map(|(path, target)| (path, target.and_then(|listed| *listed)))) {
            if wanted(path) {
                chosen.push((path, listed.map_err(|problem| Error::BadFile { path: path.clone(), problem })?));
            }
        }
        if chosen.len() > most_files {
            return Err(too_many("the configuration has too many files", most_files));
        }
        if chosen.iter().fold(0, |sum: usize, (_, blob)| sum.saturating_add(blob.size)) > body_bytes {
            return Err(too_large("the configuration has too many bytes"));
        }
        let contents = self.contents(&chosen.iter().map(|(_, blob)| *blob).collect::<Vec<_>>()).await?;
        let mut files = Files::new();
        for ((path, _), bytes) in chosen.into_iter().zip(contents) {
            if bytes.starts_with(LFS_POINTER) {
                return Err(Error::BadFile {
                    path: path.clone(),
                    problem: "is in Git LFS, which kvplan does not fetch",
                });
            }
            files.insert(path.clone(), bytes);
        }
        Ok(files)
    }

    async fn linked_tree<'a>(&self, listing: &'a str) -> Result<LinkedTree<Listed<'a>>, Error> {
        let (mut files, mut links) = (BTreeMap::new(), Vec::new());
        for record in listing.split_terminator('\0') {
            let unreadable = || Error::Git("its list of files cannot be read".to_owned());
            let (facts, path) = record.split_once('\t').ok_or_else(unreadable)?;
            let [mode, kind, id, size] = facts.split_whitespace().collect::<Vec<_>>()[..] else {
                return Err(unreadable());
            };
            let listed = if kind == "commit" {
                Err("is a submodule, which kvplan does not fetch")
            } else if path.contains(char::REPLACEMENT_CHARACTER) {
                Err("is not named in UTF-8")
            } else if path.split('/').any(|segment| matches!(segment, "" | "." | "..")) {
                Err("has a . or .. segment")
            } else {
                Ok(Blob { id, size: size.parse().map_err(|_| unreadable())? })
            };
            let listed = match listed {
                Ok(blob) if mode == "120000" && blob.size <= 1024 => {
                    links.push((path, blob));
                    continue;
                }
                Ok(_) if mode == "120000" => Err("is a link with too long a target"),
                other => other,
            };
            files.insert(path.to_owned(), listed);
        }
        let targets = self.contents(&links.iter().map(|(_, blob)| *blob).collect::<Vec<_>>()).await?;
        let targets = targets.iter().map(|target| String::from_utf8_lossy(target).into_owned());
        Ok(LinkedTree { files, links: links.iter().map(|(path, _)| (*path).to_owned()).zip(targets).collect() })
    }

    async fn contents(&self, blobs: &[Blob<'_>]) -> Result<Vec<Arc<[u8]>>, Error> {
        if blobs.is_empty() {
            return Ok(Vec::new());
        }
        let ids: String = blobs.iter().flat_map(|blob| [blob.id, "\n"]).collect();
        let most_output = blobs.iter().map(|blob| blob.size + 100).sum();
        let git = Git { input: ids.as_bytes(), most_output, ..Git::new(&self.directory, &["cat-file", "--batch"]) };
        let output = git.run().await?;
        let mut rest = output.as_slice();
        let mut next = |blob: &Blob<'_>| {
            let body = rest.strip_prefix(format!("{} blob {}\n", blob.id, blob.size).as_bytes())?;
            rest = body.get(blob.size + 1..)?;
            Some(Arc::from(&body[..blob.size]))
        };
        blobs
            .iter()
            .map(|blob| next(blob).ok_or_else(|| Error::Git(format!("the object {} is missing", blob.id))))
            .collect()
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
    if says(&["couldn't find remote ref"]) {
        Error::NoSuchRevision(match revision {
            Revision::Branch(name) => format!("branch {name:?}"),
            Revision::PullRequest(number) => format!("pull request {number}"),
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

fn is_object_id(text: &str) -> bool {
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
