//! Reads fields of Vault's KV engine, of either version. A failure is never taken for an empty value.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::future::join_all;
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Certificate, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};
use url::Url;

use crate::clients::outbound::{self, BodyError};
use crate::domain::sets::{Vault, VaultLogin};
use crate::model::retry::doubling;
use crate::model::{Code, Diagnostic, decode_text};

/// For signing in and all reads together.
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// For a standby that has not yet caught up with a write, such as that of a new token.
const PAUSES: ExponentialBuilder = doubling(Duration::from_millis(100), Duration::from_secs(1)).with_max_times(4);
const READS_AT_ONCE: usize = 8;
const MOST_BYTES: usize = 4 << 20;
const MOST_TOKEN_BYTES: u64 = 8192;

/// `path#field`.
#[derive(Clone, Copy)]
pub struct Reference<'a> {
    path: &'a str,
    field: &'a str,
}

pub struct Client<'a> {
    vault: &'a Vault,
    base: Url,
    http: reqwest::Client,
    deadline: Instant,
}

pub struct Token {
    header: HeaderValue,
    /// A login has just made it.
    is_fresh: bool,
    /// It is this client's own, and not a batch token, which Vault cannot revoke.
    is_to_be_revoked: bool,
}

pub enum SignInError {
    /// Vault has turned the AppRole's credentials down, and counts that toward locking the role.
    Rejected(Diagnostic),
    Other(Diagnostic),
}

struct Answer {
    status: StatusCode,
    body: Vec<u8>,
}

type Fields = BTreeMap<String, Box<RawValue>>;

#[derive(Deserialize)]
struct Wrapped<T> {
    data: T,
}

impl<'a> Reference<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        if text.len() > 1000 || text.contains(char::is_control) {
            return None;
        }
        let (path, field) = text.split_once('#')?;
        let path = path.trim_start_matches('/');
        (is_path(path) && path.contains('/') && !field.is_empty()).then_some(Self { path, field })
    }
}

/// Whether a URL keeps each of its segments.
pub fn is_path(path: &str) -> bool {
    path.split('/').all(|segment| !matches!(segment, "" | "." | ".."))
}

impl<'a> Client<'a> {
    /// It makes no request. The error names the field that is wrong.
    pub fn new(vault: &'a Vault) -> Result<Self, &'static str> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && (url.username(), url.password(), url.query(), url.fragment()) == ("", None, None, None)
        };
        let base = Url::parse(&vault.address).ok().filter(is_plain);
        let base =
            base.ok_or("address must be an http or https URL with no user, such as https://vault.example.com:8200")?;
        let mut headers = HeaderMap::new();
        // An agent or a proxy may insist on this one.
        headers.insert("x-vault-request", HeaderValue::from_static("true"));
        if let Some(namespace) = &vault.namespace {
            headers.insert("x-vault-namespace", namespace.parse().map_err(|_| "namespace must be one line of text")?);
        }
        let mut http = outbound::builder().default_headers(headers);
        if let Some(pem) = &vault.ca_cert {
            let found = Certificate::from_pem_bundle(pem.as_bytes()).ok();
            let found = found.filter(|found| !found.is_empty() && !pem.contains("PRIVATE KEY"));
            http = http.tls_certs_only(found.ok_or("ca_cert must hold certificates in PEM, and no key")?);
        }
        let http = http.build().map_err(|_| "ca_cert must hold certificates in PEM")?;
        Ok(Self { vault, base, http, deadline: Instant::now() + TIME_LIMIT })
    }

    /// No token is read from a file in the `private` folder.
    pub async fn sign_in(&self, private: &Path) -> Result<Token, SignInError> {
        match &self.vault.login {
            VaultLogin::Token(token) => Ok(self.token(token.expose())?),
            VaultLogin::TokenFile(path) => {
                let token = token_in(path, private).await.map_err(|why| {
                    self.refusal(format!("cannot be asked, since the token_file {path:?} cannot be read: {why}"))
                })?;
                Ok(self.token(&token)?)
            }
            VaultLogin::AppRole { mount, role_id, secret_id } => {
                self.log_in(mount, &json!({"role_id": role_id, "secret_id": secret_id.expose()})).await
            }
        }
    }

    /// The JSON of each. Fields of one secret come from one reading, so a rotation cannot part a user from its password.
    pub async fn read(&self, token: Token, references: &[Reference<'_>]) -> Vec<Result<String, Diagnostic>> {
        let read = self.read_with(&token, references).await;
        if token.is_to_be_revoked {
            let revoke = self.http.post(self.url("auth/token/revoke-self")).header("x-vault-token", token.header);
            if let Err(error) = revoke.timeout(Duration::from_secs(1)).send().await.and_then(Response::error_for_status)
            {
                tracing::warn!(%error, "the AppRole's token could not be revoked, and lives until its lease ends");
            }
        }
        read
    }

    async fn read_with(&self, token: &Token, references: &[Reference<'_>]) -> Vec<Result<String, Diagnostic>> {
        let paths = Vec::from_iter(references.iter().map(|reference| reference.path).collect::<BTreeSet<_>>());
        let mut secrets = BTreeMap::new();
        for paths in paths.chunks(READS_AT_ONCE) {
            for (path, fields) in paths.iter().zip(join_all(paths.iter().map(|path| self.secret(token, path))).await) {
                secrets.insert(*path, fields);
            }
        }
        let value = |Reference { path, field }: &Reference<'_>| {
            let fields = secrets[path].as_ref().map_err(Diagnostic::clone)?;
            let json = fields.get(*field).map(|json| json.get().to_owned()).filter(|json| json != "null");
            json.ok_or_else(|| self.refusal(format!("has no field {field:?} in the secret {path:?}")))
        };
        references.iter().map(value).collect()
    }

    async fn log_in(&self, mount: &str, credentials: &Value) -> Result<Token, SignInError> {
        let what = "the AppRole login";
        let request = || self.http.post(self.url(&format!("auth/{mount}/login"))).json(credentials);
        let answer = self.send(request, &[StatusCode::PRECONDITION_FAILED], what).await?;
        let is_rejected = matches!(answer.status, StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN);
        let login = match self.parse::<Value>(answer, what) {
            Ok(login) => login.unwrap_or_default(),
            Err(why) if is_rejected => return Err(SignInError::Rejected(why)),
            Err(why) => return Err(SignInError::Other(why)),
        };
        let text = login["auth"]["client_token"].as_str();
        let token = self.token(text.ok_or_else(|| self.refusal(format!("has no AppRole login at {mount:?}")))?)?;
        Ok(Token { is_fresh: true, is_to_be_revoked: login["auth"]["token_type"] != "batch", ..token })
    }

    fn token(&self, text: &str) -> Result<Token, Diagnostic> {
        let mut header = HeaderValue::from_str(text)
            .map_err(|_| self.refusal("cannot be asked, since the token is not one line of text".to_owned()))?;
        header.set_sensitive(true);
        Ok(Token { header, is_fresh: false, is_to_be_revoked: false })
    }

    /// As the `vault` command does, it asks which engine the path lies in.
    async fn secret(&self, token: &Token, path: &str) -> Result<Fields, Diagnostic> {
        let what = &format!("the read of {path:?}");
        let mount: Option<Value> = self.get(token, &format!("sys/internal/ui/mounts/{path}"), what).await?;
        let mount = &mount.unwrap_or_default()["data"];
        // Reading from another engine could make a credential for each plan.
        let is_kv = matches!(mount["type"].as_str(), Some("kv" | "generic"));
        let engine = if is_kv { mount["path"].as_str() } else { None };
        let within = engine.and_then(|engine| Some((engine, path.strip_prefix(engine)?)));
        let (engine, rest) = within.ok_or_else(|| self.refusal(format!("has no KV engine that holds {path:?}")))?;
        let fields = if mount["options"]["version"] == "2" {
            let found = self.get::<Wrapped<Wrapped<Fields>>>(token, &format!("{engine}data/{rest}"), what).await?;
            found.map(|found| found.data.data)
        } else {
            self.get::<Wrapped<Fields>>(token, path, what).await?.map(|found| found.data)
        };
        let hint = if rest.starts_with("data/") { "Write the path as for vault kv get, without data/." } else { "" };
        fields.ok_or_else(|| {
            self.refusal(format!("has no secret {path:?}, or its newest version is deleted")).detail(hint)
        })
    }

    async fn get<T: DeserializeOwned>(&self, token: &Token, path: &str, what: &str) -> Result<Option<T>, Diagnostic> {
        // A standby answers 412 if it knows that it is behind, and else 403 for a token that it has not heard of.
        let passing: &[StatusCode] = match token.is_fresh {
            true => &[StatusCode::PRECONDITION_FAILED, StatusCode::FORBIDDEN],
            false => &[StatusCode::PRECONDITION_FAILED],
        };
        let request = || self.http.get(self.url(path)).header("x-vault-token", &token.header);
        self.parse(self.send(request, passing, what).await?, what)
    }

    /// Asks again for a moment while the status is one of `passing`.
    async fn send(
        &self,
        request: impl Fn() -> RequestBuilder,
        passing: &[StatusCode],
        what: &str,
    ) -> Result<Answer, Diagnostic> {
        let exchange = async {
            let mut response = request().send().await.map_err(BodyError::Broken)?;
            for pause in PAUSES.build() {
                if !passing.contains(&response.status()) {
                    break;
                }
                sleep(pause).await;
                response = request().send().await.map_err(BodyError::Broken)?;
            }
            Ok(Answer { status: response.status(), body: outbound::body(response, MOST_BYTES).await? })
        };
        match timeout_at(self.deadline, exchange).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(BodyError::TooLong(most))) => {
                Err(self.refusal(format!("answered {what} with more than {most} bytes")))
            }
            Ok(Err(broken)) => Err(self.absence(format!("cannot be reached: {broken}"))),
            Err(_) => {
                Err(self.absence(format!("timed out: it did not answer {what} within {} s", TIME_LIMIT.as_secs())))
            }
        }
    }

    /// `None` for a 404. What Vault says is not passed on, since it can quote the request.
    fn parse<T: DeserializeOwned>(&self, Answer { status, body }: Answer, what: &str) -> Result<Option<T>, Diagnostic> {
        let says = |words: &str| memchr::memmem::find(&body, words.as_bytes()).is_some();
        Err(match status {
            StatusCode::NOT_FOUND => return Ok(None),
            StatusCode::OK => match serde_json::from_slice(&body) {
                Ok(answer) => return Ok(Some(answer)),
                Err(_) => self.refusal(format!("did not answer {what} as Vault does")),
            },
            StatusCode::FORBIDDEN => self.refusal(format!("refused {what}: permission denied")).detail(
                "The token may have expired, its policy may not allow the path, or no engine is mounted there.",
            ),
            _ if says("is sealed") => self.absence("is sealed".to_owned()),
            _ if says("invalid role or secret ID") => {
                self.refusal(format!("refused {what}: invalid role or secret ID"))
            }
            _ if status.is_server_error() || matches!(status.as_u16(), 307 | 412 | 429) => {
                self.absence(format!("answered {what} with {status}"))
            }
            _ => self.refusal(format!("refused {what} with {status}")),
        })
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path.split('/'));
        }
        url
    }

    fn refusal(&self, problem: String) -> Diagnostic {
        Diagnostic::error(Code::VaultRefused, format!("Vault at {} {problem}", self.vault.address))
    }

    fn absence(&self, problem: String) -> Diagnostic {
        Diagnostic { code: Code::VaultUnavailable, ..self.refusal(problem) }
    }
}

impl From<Diagnostic> for SignInError {
    fn from(why: Diagnostic) -> Self {
        Self::Other(why)
    }
}

impl From<SignInError> for Diagnostic {
    fn from((SignInError::Rejected(why) | SignInError::Other(why)): SignInError) -> Self {
        why
    }
}

/// What the file holds is sent to an address that an admin chooses, so it must not be one of the server's own secrets.
async fn token_in(path: &str, private: &Path) -> std::io::Result<String> {
    let path = tokio::fs::canonicalize(path).await?;
    let private = tokio::fs::canonicalize(private).await.unwrap_or_else(|_| private.to_owned());
    if [private, PathBuf::from("/proc")].iter().any(|folder| path.starts_with(folder)) {
        return Err(std::io::Error::other("it lies in the server's data directory, or in /proc"));
    }
    let found = tokio::fs::metadata(&path).await?;
    let bytes = if found.is_file() && found.len() <= MOST_TOKEN_BYTES { tokio::fs::read(&path).await? } else { vec![] };
    let token = decode_text(&bytes).unwrap_or_default().trim().to_owned();
    let is_token = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    is_token.then_some(token).ok_or_else(|| std::io::Error::other("it does not hold one token"))
}
