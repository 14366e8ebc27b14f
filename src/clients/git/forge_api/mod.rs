//! What kvplan asks of a forge and tells it: pull requests, commit statuses and comments.

mod gitlab;
mod rate_limit;

use std::time::Duration;

use jiff::Timestamp;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Method, Url};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::remote::is_http;
use super::{Error, Forge, Remote, Revision};
use crate::clients::outbound;

/// GitHub's limit is 65,536 characters, and the lowest.
const MOST_COMMENT_BYTES: usize = 65_000;
const MOST_COMMENT_PAGES: u32 = 50;
const MOST_PULL_REQUEST_PAGES: u32 = 4;
const MOST_REPLY_BYTES: usize = 32 << 20;
const SLASH: &AsciiSet = &CONTROLS.add(b'/');

pub struct ForgeApi {
    forge: Forge,
    http: reqwest::Client,
    root: String,
    /// The route of the repository under `root`.
    repository: String,
    token: SecretString,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PullRequest {
    pub open: bool,
    /// Its author need not have the right to push to the repository.
    pub from_fork: bool,
    pub base_branch: String,
    pub head_commit: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub state: StatusState,
    /// The status's name. A later one of the same name replaces it.
    pub context: String,
    pub description: String,
    pub url: String,
    /// The branch or pull request that the commit came from, if that is known.
    pub revision: Option<Revision>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatusState {
    Pending,
    Success,
    Failure,
    Error,
}

/// A pull request on GitHub or Gitea.
#[derive(Deserialize)]
struct Pull {
    #[serde(default)]
    number: u64,
    state: String,
    head: Side,
    base: Side,
}

/// A merge request on GitLab.
#[derive(Deserialize)]
struct Merge {
    #[serde(default)]
    iid: u64,
    state: String,
    target_branch: String,
    sha: Option<String>,
    source_project_id: Option<u64>,
    target_project_id: u64,
}

/// The head or base of a pull request on GitHub or Gitea.
#[derive(Deserialize)]
pub(super) struct Side {
    #[serde(rename = "ref", default)]
    branch: String,
    sha: Option<String>,
    repo_id: Option<i64>,
    repo: Option<Identified>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
struct Identified {
    id: i64,
}

#[derive(Deserialize)]
struct Comment {
    id: u64,
    body: Option<String>,
    #[serde(alias = "author")]
    user: Option<Identified>,
}

struct Reply {
    body: Vec<u8>,
    has_next_page: bool,
}

impl ForgeApi {
    /// `None` without a token, for Bitbucket, and for a local path without an `api_url`.
    pub fn new(remote: &Remote) -> Option<Self> {
        remote.validate().ok()?;
        let token = remote.token()?;
        let (root, repository) = locate(remote)?;
        let scheme = if remote.forge == Forge::Gitea { "token" } else { "Bearer" };
        let mut authorization = HeaderValue::from_str(&format!("{scheme} {token}")).ok()?;
        authorization.set_sensitive(true);
        let mut headers = HeaderMap::new();
        headers.insert("authorization", authorization);
        let accepted = if remote.forge == Forge::Github { "application/vnd.github+json" } else { "application/json" };
        headers.insert("accept", HeaderValue::from_static(accepted));

        let mut builder = outbound::builder().default_headers(headers).timeout(Duration::from_secs(20));
        if root.starts_with("http:") {
            // The system's authorities are slow to load, and may be missing.
            builder = builder.tls_certs_only([]);
        }
        let http = builder.build().inspect_err(|error| tracing::warn!(?error, "no client for the forge's API")).ok()?;
        Some(Self { forge: remote.forge, http, root, repository, token: token.into() })
    }

    pub async fn pull_request(&self, number: u64) -> Result<PullRequest, Error> {
        Ok(match self.forge {
            Forge::Gitlab => self.get::<Merge>(&format!("{}/merge_requests/{number}", self.repository)).await?.0.into(),
            _ => self.get::<Pull>(&format!("{}/pulls/{number}", self.repository)).await?.0.into(),
        })
    }

    /// Those that have changed most recently, by number.
    pub async fn open_pull_requests(&self) -> Result<Vec<(u64, PullRequest)>, Error> {
        let list = match self.forge {
            Forge::Gitlab => "merge_requests?state=opened&order_by=updated_at&per_page=50",
            Forge::Gitea => "pulls?state=open&sort=recentupdate&limit=50",
            _ => "pulls?state=open&sort=updated&direction=desc&per_page=50",
        };
        let mut open = Vec::new();
        for page in 1..=MOST_PULL_REQUEST_PAGES {
            let route = format!("{}/{list}&page={page}", self.repository);
            let has_more = if self.forge == Forge::Gitlab {
                let (merges, has_more): (Vec<Merge>, _) = self.get(&route).await?;
                open.extend(merges.into_iter().map(|merge| (merge.iid, merge.into())));
                has_more
            } else {
                let (pulls, has_more): (Vec<Pull>, _) = self.get(&route).await?;
                open.extend(pulls.into_iter().map(|pull| (pull.number, pull.into())));
                has_more
            };
            if !has_more {
                break;
            }
        }
        Ok(open)
    }

    /// `tries` is how often this has failed so far.
    pub async fn set_status(&self, commit_id: &str, status: &Status, tries: u32) -> Result<(), Error> {
        if commit_id.is_empty() || !commit_id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(Error::Invalid(format!("{commit_id:?} is not a commit id")));
        }
        if self.forge == Forge::Gitlab {
            return self.set_gitlab_status(commit_id, status, tries).await;
        }
        let state = match status.state {
            StatusState::Pending => "pending",
            StatusState::Success => "success",
            StatusState::Failure => "failure",
            StatusState::Error => "error",
        };
        let body = json!({
            "state": state,
            "context": status.context,
            "description": shorten(&status.description, 140),
            "target_url": status.url,
        });
        self.call(Method::POST, &format!("{}/statuses/{commit_id}", self.repository), Some(body)).await.map(drop)
    }

    /// Edits the pull request's comment that holds `marker`, or makes one. The marker is added if `body` lacks it.
    pub async fn upsert_comment(&self, number: u64, marker: &str, body: &str) -> Result<(), Error> {
        let mut text = shorten(body, MOST_COMMENT_BYTES.saturating_sub(marker.len()));
        if !text.contains(marker) {
            text = format!("{marker}\n{text}");
        }
        let repository = &self.repository;
        let (list, edit, edits) = if self.forge == Forge::Gitlab {
            // GitLab runs a line that starts with a slash as a command, such as /merge.
            text = format!("\n{text}").replace('\r', "").replace("\n/", "\n /").split_off(1);
            let notes = format!("{repository}/merge_requests/{number}/notes");
            (notes.clone(), Method::PUT, notes)
        } else {
            (format!("{repository}/issues/{number}/comments"), Method::PATCH, format!("{repository}/issues/comments"))
        };

        let (method, route) = match self.own_comment(&list, marker).await? {
            Some(comment) if comment.body.as_deref().map(str::trim) == Some(text.trim()) => return Ok(()),
            Some(comment) => (edit, format!("{edits}/{}", comment.id)),
            None => (Method::POST, list),
        };
        self.call(method, &route, Some(json!({ "body": text }))).await.map(drop)
    }

    /// A reply that quotes the comment holds its marker too, and must not be overwritten.
    async fn own_comment(&self, list: &str, marker: &str) -> Result<Option<Comment>, Error> {
        let is_marked = |body: &str| body.lines().any(|line| line.contains(marker) && !line.starts_with('>'));
        let mut marked = Vec::new();
        for page in 1..=MOST_COMMENT_PAGES {
            let (comments, has_more): (Vec<Comment>, _) = self.get(&format!("{list}?per_page=100&page={page}")).await?;
            marked.extend(comments.into_iter().filter(|comment| comment.body.as_deref().is_some_and(is_marked)));
            if !has_more {
                break;
            }
        }
        if marked.is_empty() {
            return Ok(None);
        }
        match self.get::<Identified>("user").await {
            Ok((own, _)) => marked.retain(|comment| comment.user == Some(own)),
            // An app's token, or a narrow one, may not ask who it is.
            Err(Error::ForgeRefused { .. }) => {}
            Err(error) => return Err(error),
        }
        Ok(marked.into_iter().min_by_key(|comment| comment.id))
    }

    /// The answer, and whether it has a next page.
    async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<(T, bool), Error> {
        let reply = self.call(Method::GET, route, None).await?;
        let value = serde_json::from_slice(&reply.body).map_err(|_| Error::ForgeRefused {
            status: 200,
            request: format!("GET {}/{route}", self.root),
            message: format!("the answer is not {}'s; check forge and api_url", self.forge),
        })?;
        Ok((value, reply.has_next_page))
    }

    async fn call(&self, method: Method, route: &str, body: Option<Value>) -> Result<Reply, Error> {
        let api = format!("{}/{}", self.root, self.repository);
        if let Some(wait) = rate_limit::wait_left(&api) {
            return Err(Error::Throttled(wait));
        }
        let url = format!("{}/{route}", self.root);
        let request = format!("{method} {url}");
        let broken = |cause: String| Error::ForgeUnavailable(format!("{request}: {cause}"));
        let mut builder = self.http.request(method, url);
        if let Some(body) = &body {
            builder = builder.json(body);
        }
        let response = builder.send().await.map_err(|error| broken(outbound::root_cause(&error)))?;
        let status = response.status();
        let headers = response.headers().clone();
        let links = headers.get("link").and_then(|value| value.to_str().ok());
        let has_next_page = links.is_some_and(|links| links.contains("rel=\"next\""));
        let body = outbound::body(response, MOST_REPLY_BYTES).await.map_err(|error| broken(error.to_string()))?;
        if status.is_success() {
            return Ok(Reply { body, has_next_page });
        }
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        let message = match answer.get("message").or_else(|| answer.get("error")) {
            Some(Value::String(text)) => text.clone(),
            Some(other) => other.to_string(),
            None => status.canonical_reason().unwrap_or_default().to_owned(),
        };
        if let Some(wait) = rate_limit::wait_asked(status, &headers, &message, Timestamp::now()) {
            rate_limit::keep_quiet(api, wait);
            return Err(Error::Throttled(wait));
        }
        if matches!(status.as_u16(), 408 | 409 | 429 | 500..) {
            return Err(Error::ForgeUnavailable(format!("{request}: {status}")));
        }
        let message = shorten(&message.replace(self.token.expose_secret(), "(hidden)"), 300);
        Err(Error::ForgeRefused { status: status.as_u16(), request, message })
    }
}

impl From<Pull> for PullRequest {
    fn from(Pull { state, head, base, .. }: Pull) -> Self {
        Self {
            open: state == "open",
            from_fork: head.is_outside(&base),
            base_branch: base.branch,
            head_commit: head.sha,
        }
    }
}

impl From<Merge> for PullRequest {
    fn from(merge: Merge) -> Self {
        let from_fork = merge.source_project_id != Some(merge.target_project_id);
        Self { open: merge.state == "opened", from_fork, base_branch: merge.target_branch, head_commit: merge.sha }
    }
}

impl Side {
    /// A head whose repository was deleted counts. So does one without a branch, which Gitea lets any reader push.
    pub fn is_outside(&self, base: &Side) -> bool {
        let repository = |side: &Side| side.repo_id.or(side.repo.map(|repo| repo.id));
        repository(self).is_none() || repository(self) != repository(base) || self.branch.starts_with("refs/pull/")
    }
}

/// The root of the API, and the route of the repository under it.
pub(super) fn locate(remote: &Remote) -> Option<(String, String)> {
    let url = remote.parsed_url().ok()?;
    let path = url.path().trim_matches('/');
    let segments: Vec<&str> = path.strip_suffix(".git").unwrap_or(path).split('/').collect();
    let (folders, owner_and_name) = segments.split_at_checked(segments.len().checked_sub(2)?)?;
    let version = match remote.forge {
        Forge::Github => "api/v3",
        Forge::Gitlab => "api/v4",
        Forge::Gitea => "api/v1",
        Forge::Bitbucket => return None,
    };
    let root = match remote.api_url.as_deref().map(|given| given.trim_end_matches('/')) {
        Some(given) if remote.forge == Forge::Github || given.ends_with(version) => given.to_owned(),
        Some(given) => format!("{given}/{version}"),
        None => match (remote.forge, url.host_str()?) {
            (Forge::Github, "github.com" | "www.github.com" | "ssh.github.com") => "https://api.github.com".to_owned(),
            (_, host) if !is_http(&url) => format!("https://{host}/{version}"),
            // Gitea has no groups, so what comes before the owner is where it is mounted.
            (Forge::Gitea, _) => {
                [&[url.origin().ascii_serialization().as_str()], folders, &[version]].concat().join("/")
            }
            _ => format!("{}/{version}", url.origin().ascii_serialization()),
        },
    };
    if remote.forge != Forge::Gitlab {
        return Some((root, format!("repos/{}", owner_and_name.join("/"))));
    }
    let project = if url.scheme() == "file" { owner_and_name } else { &segments }.join("/");
    let mount = Url::parse(&root).ok()?.path().trim_start_matches('/').strip_suffix(version)?.to_owned();
    let project = if is_http(&url) { project.strip_prefix(&mount).unwrap_or(&project) } else { &project };
    Some((root, format!("projects/{}", utf8_percent_encode(project, SLASH))))
}

fn shorten(text: &str, most_bytes: usize) -> String {
    if text.len() <= most_bytes {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(most_bytes.saturating_sub('…'.len_utf8()))])
}
