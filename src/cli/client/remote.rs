//! Requests to the server, and one clear line for each way in which they fail.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use backon::{ConstantBuilder, Retryable};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, IF_MATCH, LOCATION};
use reqwest::{Certificate, Method, RequestBuilder, StatusCode, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

use super::credentials::Credential;
use super::failure::Failure;
use super::terminal;
use crate::features::tokens::json::{Exchange, ShortLivedToken};
use crate::http::json::{List, Problem, Raw};

/// How long the server may be away while something is followed.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Options {
    /// The workspace
    #[arg(short, long, env = "KVPLAN_WORKSPACE", global = true, value_name = "NAME", help_heading = "Server")]
    workspace: Option<String>,
    /// The server's address
    #[arg(long, env = "KVPLAN_URL", global = true, default_value = "http://127.0.0.1:8700", help_heading = "Server")]
    url: String,
    /// Prefer the variable: other users of the machine can read arguments
    #[arg(long, env = "KVPLAN_TOKEN", global = true, hide_env_values = true, help_heading = "Server")]
    token: Option<String>,
    /// The authorities to trust for the server, in PEM, in place of the system's
    #[arg(long, env = "KVPLAN_CACERT", global = true, value_name = "FILE", help_heading = "Server")]
    cacert: Option<String>,
    /// Print the API's answer
    #[arg(long, global = true, help_heading = "Server")]
    json: bool,
}

pub struct Remote {
    /// Whether the user wants the API's answers in place of text.
    pub as_json: bool,
    workspace: Option<String>,
    base: Url,
    credential: Option<Credential>,
    /// What a job's identity was traded for, at the first request.
    exchanged: OnceCell<String>,
    http: reqwest::Client,
}

pub struct Request<'a> {
    remote: &'a Remote,
    builder: Result<RequestBuilder>,
}

/// An answer, and the JSON that it came as, which may have fields that this version does not know.
pub struct Answer<T> {
    pub value: T,
    pub json: String,
}

pub struct Reply {
    pub headers: HeaderMap,
    pub text: String,
}

impl Options {
    pub fn connect(&self) -> Result<Remote> {
        self.connect_as(Some(self.credential()?))
    }

    pub fn credential(&self) -> Result<Credential> {
        Credential::find(self.token.as_deref(), self.base()?.as_str().trim_end_matches('/'))
    }

    pub fn connect_as(&self, credential: Option<Credential>) -> Result<Remote> {
        let mut http = crate::clients::outbound::builder();
        if let Some(path) = self.cacert.as_deref().filter(|path| !path.is_empty()) {
            http = http.tls_certs_only(authorities(path)?);
        }
        let workspace = self.workspace.clone();
        let exchanged = OnceCell::new();
        Ok(Remote { as_json: self.json, workspace, base: self.base()?, credential, exchanged, http: http.build()? })
    }

    fn base(&self) -> Result<Url> {
        let url = self.url.trim();
        let base = Url::parse(&if url.contains("://") { url.to_owned() } else { format!("http://{url}") }).ok();
        let is_plain = |url: &Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
        base.filter(|url| matches!(url.scheme(), "http" | "https") && is_plain(url)).ok_or_else(|| {
            anyhow!("KVPLAN_URL must be the server's http or https address, such as https://kvplan.example.com")
        })
    }
}

fn authorities(path: &str) -> Result<Vec<Certificate>> {
    let bytes = std::fs::read(path).map_err(|error| anyhow!("KVPLAN_CACERT: cannot read {path}: {error}"))?;
    let found = Certificate::from_pem_bundle(crate::model::decode_text(&bytes).unwrap_or_default().as_bytes()).ok();
    found.filter(|found| !found.is_empty()).ok_or_else(|| anyhow!("KVPLAN_CACERT: {path} holds no certificate in PEM"))
}

impl Remote {
    pub fn workspace(&self) -> Result<&str> {
        let name = self.workspace.as_deref().filter(|name| !name.is_empty());
        name.ok_or_else(|| anyhow!("name a workspace with -w, or set KVPLAN_WORKSPACE"))
    }

    /// `path` follows `/v1/`.
    pub fn request(&self, method: Method, path: &[&str]) -> Request<'_> {
        let builder = self.url(path).map(|url| self.http.request(method, url));
        Request { remote: self, builder }
    }

    /// `path` follows the chosen workspace's own.
    pub fn in_workspace(&self, method: Method, path: &[&str]) -> Request<'_> {
        match self.workspace() {
            Ok(name) => self.in_named(method, name, path),
            Err(error) => Request { remote: self, builder: Err(error) },
        }
    }

    pub fn in_named(&self, method: Method, workspace: &str, path: &[&str]) -> Request<'_> {
        self.request(method, &[&["workspaces", workspace], path].concat())
    }

    /// Prints the answer itself, or what `text` makes of it.
    pub fn print<T>(&self, answer: &Answer<T>, text: impl FnOnce(&T) -> String) -> Result<()> {
        if self.as_json { terminal::print_json(&answer.json) } else { terminal::print(&text(&answer.value)) }
    }

    fn url(&self, path: &[&str]) -> Result<Url> {
        // A URL drops these segments, and the request would reach another route.
        if let Some(name) = path.iter().find(|segment| matches!(**segment, "" | "." | "..")) {
            bail!("{name:?} is not a name");
        }
        let mut url = self.base.clone();
        url.path_segments_mut().map_err(|()| anyhow!("KVPLAN_URL has no host"))?.pop_if_empty().push("v1").extend(path);
        Ok(url)
    }

    pub fn address(&self) -> &str {
        self.base.as_str().trim_end_matches('/')
    }

    async fn send(&self, request: RequestBuilder) -> Result<Reply> {
        let Some(credential) = &self.credential else { return self.transmit(request, None).await };
        let token = match credential {
            Credential::Given(token) | Credential::Login(token) => token,
            Credential::Job(job) => {
                let exchange = async || {
                    let body = Exchange { jwt: job.jwt(self.address()).await? };
                    let request = self.http.post(self.url(&["tokens", "exchange"])?).json(&body);
                    anyhow::Ok(self.parse::<ShortLivedToken>(self.transmit(request, None).await?.text)?.value.token)
                };
                self.exchanged.get_or_try_init(exchange).await?
            }
        };
        self.transmit(request.bearer_auth(token), Some(credential.advice())).await
    }

    /// `advice` is for a token that is not accepted.
    async fn transmit(&self, request: RequestBuilder, advice: Option<&str>) -> Result<Reply> {
        let address = self.address();
        let away = |error: reqwest::Error| {
            Failure::Away(format!("cannot reach kvplan at {address}: {}", anyhow::Error::from(error).root_cause()))
        };
        let response = request.send().await.map_err(away)?;
        let status = response.status();
        let headers = response.headers().clone();
        let text = response.text().await.map_err(away)?;
        if status.is_success() {
            return Ok(Reply { headers, text });
        }
        let message = match (serde_json::from_str::<Problem>(&text), headers.get(LOCATION)) {
            (Ok(problem), _) => match (status, advice) {
                (StatusCode::UNAUTHORIZED, Some(advice)) => format!("{address} does not accept the token: {advice}"),
                _ => problem.detail,
            },
            (_, Some(to)) => bail!("{address} redirects to {}; check KVPLAN_URL", to.to_str().unwrap_or("elsewhere")),
            _ if status.is_server_error() => bail!(Failure::Away(format!("{address} answered {status}"))),
            _ => bail!("{address} answered {status}, and not as kvplan does; check KVPLAN_URL"),
        };
        bail!(Failure::Refused { message, status, json: text, as_json: self.as_json })
    }

    fn parse<T: DeserializeOwned>(&self, json: String) -> Result<Answer<T>> {
        match serde_json::from_str(&json) {
            Ok(value) => Ok(Answer { value, json }),
            Err(_) => bail!("{} did not answer as this version of kvplan does; check KVPLAN_URL", self.address()),
        }
    }
}

impl Request<'_> {
    /// A value that is `None` is left out.
    pub fn query(self, name: &str, value: impl Serialize) -> Self {
        self.with(|builder| builder.query(&[(name, value)]))
    }

    pub fn json(self, body: &impl Serialize) -> Self {
        self.with(|builder| builder.json(body))
    }

    /// It is refused if what it would replace is no longer at this version.
    pub fn over(self, version: u64) -> Self {
        self.with(|builder| builder.header(IF_MATCH, format!("\"{version}\"")))
    }

    pub fn json_text(self, body: String) -> Self {
        self.with(|builder| builder.header(CONTENT_TYPE, "application/json").body(body))
    }

    pub async fn answer<T: DeserializeOwned>(self) -> Result<Answer<T>> {
        self.remote.parse(self.remote.send(self.builder?).await?.text)
    }

    /// Asks again while the server is away, since what is being followed outlives a restart.
    pub async fn answer_patiently<T: DeserializeOwned>(self) -> Result<Answer<T>> {
        let remote = self.remote;
        let builder = self.builder?;
        let ask = || {
            let builder = builder.try_clone().ok_or_else(|| anyhow!("the request cannot be repeated"));
            Self { remote, builder }.answer()
        };
        let pauses = ConstantBuilder::new().with_delay(Duration::from_millis(500)).without_max_times();
        let start = Instant::now();
        ask.retry(pauses)
            .when(|error| error.downcast_ref().is_some_and(Failure::is_passing) && start.elapsed() < PATIENCE)
            .await
    }

    /// For a route that answers with nothing.
    pub async fn done(self) -> Result<()> {
        self.remote.send(self.builder?).await.map(drop)
    }

    /// The form that a person reads.
    pub async fn text(self) -> Result<String> {
        Ok(self.text_with_headers().await?.text)
    }

    pub async fn text_with_headers(self) -> Result<Reply> {
        self.remote.send(self.builder?.header(ACCEPT, "text/plain")).await
    }

    /// Every page of a list, as one.
    pub async fn all<T: DeserializeOwned>(self) -> Result<Answer<List<T>>> {
        let Self { remote, builder } = self.query("limit", 1000);
        let builder = builder?;
        let mut all = List::<Raw> { items: Vec::new(), next: None };
        loop {
            let builder = builder.try_clone().ok_or_else(|| anyhow!("the request cannot be repeated"));
            let page: List<Raw> = Self { remote, builder }.query("cursor", &all.next).answer().await?.value;
            all.items.extend(page.items);
            all.next = page.next;
            if all.next.is_none() {
                return remote.parse(serde_json::to_string(&all)?);
            }
        }
    }

    fn with(self, change: impl FnOnce(RequestBuilder) -> RequestBuilder) -> Self {
        Self { builder: self.builder.map(change), ..self }
    }
}
