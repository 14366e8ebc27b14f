//! Modules from git: how their sources are spelled, and where their files stand among the configuration's own.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::config::paths;
use crate::hcl::{Error, Result, path};
use crate::model::{Code, Diagnostic, FileKind, FileSource, Files};

/// Nothing under `.terraform` is ever taken from a user, so no upload can pass for a fetched module.
const MOUNTS: &str = ".terraform/git/";
/// Terraform knows that these hosts serve git, and takes them without `git::`.
const KNOWN_HOSTS: [&str; 3] = ["github.com/", "gitlab.com/", "bitbucket.org/"];

/// The service implements it, and blocks while it fetches.
pub trait ModuleFetcher {
    /// The commit that the revision is at now, and its files.
    fn fetch(&self, revision: &GitRevision) -> Result<(String, Arc<dyn FileSource>), Diagnostic>;
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GitRevision {
    pub url: String,
    /// `None` for the default branch.
    #[serde(rename = "ref")]
    pub reference: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FetchedModule {
    #[serde(flatten)]
    pub revision: GitRevision,
    pub commit: String,
}

/// The revision and the folder that a source names. `None` if it is not spelled as one in git.
pub fn parse_source(source: &str) -> Result<Option<(GitRevision, String)>> {
    let invalid = |summary: &str| Error::new(Code::InvalidConfig, summary);
    let forced = source.strip_prefix("git::");
    let (address, query) = forced.unwrap_or(source).split_once('?').unwrap_or((forced.unwrap_or(source), ""));
    let start = address.find("://").map_or(0, |scheme| scheme + 3);
    let (url, folder) = match address[start..].split_once("//") {
        Some((rest, folder)) => (&address[..start + rest.len()], folder),
        None => (address, ""),
    };
    let is_like_scp = url.split_once(':').is_some_and(|(host, _)| host.contains('@') && !host.contains('/'));
    let (url, folder) = match url.splitn(4, '/').collect::<Vec<_>>()[..] {
        [host, owner, name, ref within @ ..] if KNOWN_HOSTS.iter().any(|known| url.starts_with(known)) => {
            match host {
                // Its groups nest, so only `//` can start the folder.
                "gitlab.com" => (format!("https://{url}"), folder.to_owned()),
                _ => (format!("https://{host}/{owner}/{name}"), [within, &[folder]].concat().join("/")),
            }
        }
        _ if forced.is_some() || is_like_scp => (without_credentials(url), folder.to_owned()),
        _ => return Ok(None),
    };
    let mut reference = None;
    for (name, value) in
        query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")))
    {
        match name {
            "ref" => {
                reference =
                    Some(percent_decode_str(value).decode_utf8_lossy().into_owned()).filter(|name| !name.is_empty())
            }
            "depth" => {}
            _ => {
                return Err(invalid("A git source takes only the parameters ref and depth")
                    .detail("The saved repository has the credentials."));
            }
        }
    }
    if url.is_empty() || url.starts_with('-') || url.contains(char::is_control) {
        return Err(invalid("The source's URL is not that of a repository").detail("It may not start with a dash."));
    }
    if reference.as_ref().is_some_and(|name| name.starts_with(['-', '+']) || name.contains(char::is_control)) {
        return Err(
            invalid("The source's ref is not a branch, a tag or a commit").detail("It may not start with - or +.")
        );
    }
    let folder = path::resolve("", folder.trim_start_matches('/')).ok_or_else(outside_repository)?;
    Ok(Some((GitRevision { url, reference }, folder)))
}

pub fn outside_repository() -> Error {
    Error::new(Code::InvalidConfig, "The source leads outside the module's repository")
}

/// Whether a source has a password or a token in its URL.
pub fn has_credentials(source: &str) -> bool {
    without_credentials(source) != source || source.contains("sshkey=")
}

fn without_credentials(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://").filter(|(scheme, _)| scheme.contains("http")) else {
        return url.to_owned();
    };
    let host_at = rest.split('/').next().and_then(|authority| authority.rfind('@')).map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[host_at..])
}

impl GitRevision {
    /// The folder that stands for its top. It stays when the ref moves, so equal files give an equal configuration.
    pub fn mount(&self) -> String {
        let name = paths::name(self.url.trim_end_matches('/')).trim_end_matches(".git");
        let label = format!("{name}@{}", self.reference.as_deref().unwrap_or("HEAD"));
        let plain = |character: char| {
            if character.is_ascii_alphanumeric() || ".-@".contains(character) { character } else { '_' }
        };
        let hash = Sha256::digest(format!("{}\0{:?}", self.url, self.reference.as_deref().unwrap_or_default()));
        format!("{MOUNTS}{}-{}", label.chars().take(80).map(plain).collect::<String>(), hex::encode(&hash[..8]))
    }
}

impl std::fmt::Display for GitRevision {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {}", self.url, self.reference.as_deref().unwrap_or("its default branch"))
    }
}

/// The top of the repository that `path` is in, and the path from there. The top is "" for the configuration's own.
pub fn split_mount(path: &str) -> (&str, &str) {
    let Some(rest) = path.strip_prefix(MOUNTS) else { return ("", path) };
    let (name, within) = rest.split_once('/').unwrap_or((rest, ""));
    (&path[..MOUNTS.len() + name.len()], within)
}

pub fn is_mounted(path: &str) -> bool {
    path.starts_with(MOUNTS)
}

/// Whether a file is a tool's own, in whichever repository it is.
pub fn is_withheld(path: &str) -> bool {
    paths::is_clutter(split_mount(path).1)
}

/// Whether `path` is `folder` or lies in it, in the same repository.
pub fn encloses(folder: &str, path: &str) -> bool {
    split_mount(folder).0 == split_mount(path).0 && (path == folder || paths::relative(path, folder).is_some())
}

/// A source of files, with the repositories that have been fetched so far.
pub struct Mounts<'a> {
    own: &'a dyn FileSource,
    fetcher: Option<&'a dyn ModuleFetcher>,
    fetched: RefCell<BTreeMap<String, Mount>>,
}

type Mount = (FetchedModule, Arc<dyn FileSource>);

impl<'a> Mounts<'a> {
    pub fn new(own: &'a dyn FileSource, fetcher: Option<&'a dyn ModuleFetcher>) -> Self {
        Self { own, fetcher, fetched: RefCell::default() }
    }

    /// Returns whether its files are there, which they are not if nothing can fetch them.
    pub fn mount(&self, revision: &GitRevision) -> Result<bool, Diagnostic> {
        let Some(fetcher) = self.fetcher else { return Ok(false) };
        if let std::collections::btree_map::Entry::Vacant(free) = self.fetched.borrow_mut().entry(revision.mount()) {
            let (commit, files) = fetcher.fetch(revision)?;
            free.insert((FetchedModule { revision: revision.clone(), commit }, files));
        }
        Ok(true)
    }

    pub fn modules(&self) -> Vec<FetchedModule> {
        self.fetched.borrow().values().map(|(module, _)| module.clone()).collect()
    }

    fn ask<T: Default>(
        &self,
        mount: &str,
        question: impl FnOnce(&dyn FileSource) -> Result<T, Diagnostic>,
    ) -> Result<T, Diagnostic> {
        match self.fetched.borrow().get(mount) {
            Some((module, files)) => question(&**files).map_err(|failure| Diagnostic {
                summary: format!("in {}, {}", module.revision, failure.summary),
                ..failure
            }),
            None if mount.is_empty() => question(self.own),
            None => Ok(T::default()),
        }
    }
}

impl FileSource for Mounts<'_> {
    fn kind(&self, path: &str) -> Result<Option<FileKind>, Diagnostic> {
        let (mount, within) = split_mount(path);
        self.ask(mount, |files| files.kind(within))
    }

    fn list(&self, folder: &str, depth: usize) -> Result<Vec<String>, Diagnostic> {
        let (mount, within) = split_mount(folder);
        let listed = self.ask(mount, |files| files.list(within, depth))?;
        Ok(listed.into_iter().filter(|path| !is_mounted(path)).map(|path| under(mount, path)).collect())
    }

    fn read(&self, paths: &[&str]) -> Result<Files, Diagnostic> {
        let mut all = Files::new();
        for alike in paths.chunk_by(|one, next| split_mount(one).0 == split_mount(next).0) {
            let mount = split_mount(alike[0]).0;
            let within = Vec::from_iter(alike.iter().map(|path| split_mount(path).1));
            let files = self.ask(mount, |files| files.read(&within))?;
            all.extend(files.into_iter().map(|(path, bytes)| (under(mount, path), bytes)));
        }
        Ok(all)
    }

    fn check_listable(&self, folder: &str, depth: usize) -> Result<(), Diagnostic> {
        let (mount, within) = split_mount(folder);
        self.ask(mount, |files| files.check_listable(within, depth))
    }
}

pub fn under(mount: &str, path: String) -> String {
    match (mount, &*path) {
        ("", _) => path,
        (_, "") => mount.to_owned(),
        _ => format!("{mount}/{path}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_names_a_repository_a_ref_and_a_folder() {
        for (source, url, reference, folder) in [
            ("git::https://h.test/a/b.git//m/db?ref=v1.2", "https://h.test/a/b.git", Some("v1.2"), "m/db"),
            ("git::https://ci:s3cret@h.test/a/b?depth=1&ref=x%2Fy", "https://h.test/a/b", Some("x/y"), ""),
            ("git::ssh://git@h.test:22/a/b.git//./m/", "ssh://git@h.test:22/a/b.git", None, "m"),
            ("git::file:///srv/b//m?ref=main", "file:///srv/b", Some("main"), "m"),
            ("git::/srv/b//m", "/srv/b", None, "m"),
            ("git@h.test:a/b.git//m?ref=v1", "git@h.test:a/b.git", Some("v1"), "m"),
            ("git::deploy@h.test:b.git", "deploy@h.test:b.git", None, ""),
            ("github.com/a/b//m?ref=v1", "https://github.com/a/b", Some("v1"), "m"),
            ("github.com/a/b.git/m/db", "https://github.com/a/b.git", None, "m/db"),
            ("gitlab.com/a/b/c//m", "https://gitlab.com/a/b/c", None, "m"),
        ] {
            let revision = GitRevision { url: url.to_owned(), reference: reference.map(str::to_owned) };
            assert_eq!(parse_source(source).unwrap(), Some((revision, folder.to_owned())), "{source}");
        }
        for other in ["hashicorp/consul/aws", "app.test/a/b/c//m", "https://h.test/m.zip", "s3::https://h.test/m", ""] {
            assert_eq!(parse_source(other).unwrap(), None, "{other}");
        }
        for bad in
            ["git::--upload-pack=x", "git::", "git::/b?ref=-x", "git::/b?ref=%2Dx", "git::/b//../c", "git::/b?sshkey=x"]
        {
            assert!(parse_source(bad).is_err(), "{bad}");
        }
    }
}
