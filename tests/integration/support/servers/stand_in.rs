//! Makes the tests' Consul, which may be 1.7.3, answer as Consul 2.1 is known to.
//!
//! `docs/code-map.md` lists what it imitates. It shares no code with kvplan's own rules for names.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::{Body, Bytes, to_bytes};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use regex::Regex;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use super::consul::MANAGEMENT_TOKEN;
use super::process::http_client;

/// Consul's `http_max_conns_per_client`.
const MOST_CONNECTIONS: usize = 200;
const TOO_MANY_CONNECTIONS: &str = "Your IP is issuing too many concurrent connections, please rate limit your calls\n";
const TOKEN: &str = "x-consul-token";
const FILTERED: &str = "x-consul-results-filtered-by-acls";

pub struct StandIn {
    address: String,
    shared: Arc<Shared>,
    listener: JoinHandle<()>,
}

struct Shared {
    upstream: String,
    http: reqwest::Client,
    most_connections_seen: AtomicUsize,
}

struct Answer {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

impl StandIn {
    /// `upstream` is `host:port`.
    pub async fn start(upstream: &str) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap().to_string();
        let shared =
            Arc::new(Shared { upstream: upstream.to_owned(), http: http_client(), most_connections_seen: 0.into() });
        Self { address, listener: tokio::spawn(listen(socket, shared.clone())), shared }
    }

    pub fn address(&self) -> String {
        self.address.clone()
    }

    /// The most that have been open at once, idle ones included.
    pub fn most_connections_seen(&self) -> usize {
        self.shared.most_connections_seen.load(Ordering::SeqCst)
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

async fn listen(socket: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = socket.accept().await {
        while connections.try_join_next().is_some() {}
        shared.most_connections_seen.fetch_max(connections.len() + 1, Ordering::SeqCst);
        if connections.len() >= MOST_CONNECTIONS {
            tokio::spawn(turn_away(stream));
            continue;
        }
        let _ = stream.set_nodelay(true);
        let shared = shared.clone();
        let service = hyper::service::service_fn(move |request| receive(shared.clone(), request));
        connections.spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn turn_away(mut stream: TcpStream) -> io::Result<()> {
    let length = TOO_MANY_CONNECTIONS.len();
    let head = format!("HTTP/1.1 429 Too Many Requests\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n");
    stream.readable().await?;
    stream.write_all((head + TOO_MANY_CONNECTIONS).as_bytes()).await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop)
}

/// An error makes hyper close the connection, as the upstream has done.
async fn receive(shared: Arc<Shared>, request: Request<Incoming>) -> io::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = to_bytes(Body::new(body), usize::MAX).await.map_err(io::Error::other)?;
    let answer = match head.uri.path() {
        "/v1/txn" => shared.transaction(&head, body).await?,
        _ => shared.other(&head, body).await?,
    };
    let mut response = Response::new(Body::from(answer.body));
    *response.status_mut() = answer.status;
    *response.headers_mut() = answer.headers;
    Ok(response)
}

impl Shared {
    async fn transaction(&self, head: &Parts, mut body: Bytes) -> io::Result<Answer> {
        let mut operations: Vec<Value> = serde_json::from_slice(&body).unwrap_or_default();
        let mut names = operations.iter().filter_map(|operation| operation["KV"]["Key"].as_str());
        if let Some(problem) = names.find_map(name_problem) {
            return Ok(Answer::bad_request(format!("Invalid key in transaction: {problem}")));
        }
        // The community edition knows the field, and ignores it.
        let fields = operations.iter_mut().filter_map(|operation| operation.get_mut("KV")?.as_object_mut());
        if fields.filter_map(|fields| fields.remove("Partition")).count() > 0 {
            body = json!(operations).to_string().into();
        }

        let is_read = |operation: &Value| operation["KV"]["Verb"].as_str().is_some_and(|verb| verb.starts_with("get"));
        let mut answer = match operations.iter().all(is_read) {
            true => self.read(head, body).await?,
            false => self.forward(head, body, None).await?,
        };
        let Ok(mut result) = serde_json::from_slice::<Value>(&answer.body) else { return Ok(answer) };
        for failure in result["Errors"].as_array_mut().into_iter().flatten() {
            if failure["What"] == "Permission denied" {
                let operation = &operations[failure["OpIndex"].as_u64().unwrap() as usize]["KV"];
                let is_check = operation["Verb"] == "check-index" || operation["Verb"] == "get-tree";
                let access = if is_check { "read" } else { "write" };
                failure["What"] = json!(denial(head, access, operation["Key"].as_str().unwrap_or_default()));
            }
        }
        if answer.headers.contains_key(FILTERED) {
            result["ResultsFilteredByACLs"] = json!(true);
        }
        answer.body = result.to_string().into();
        Ok(answer)
    }

    async fn other(&self, head: &Parts, body: Bytes) -> io::Result<Answer> {
        let has_parameter = |wanted: &str| {
            url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).any(|(name, _)| name == wanted)
        };
        if has_parameter("partition") {
            let problem = r#"Invalid query parameter: "partition" - Partitions are a Consul Enterprise feature"#;
            return Ok(Answer::bad_request(problem.to_owned()));
        }
        let name = head.uri.path().strip_prefix("/v1/kv/").map(|name| percent_decode_str(name).decode_utf8_lossy());
        let name = name.unwrap_or_default();
        if !name.is_empty()
            && let Some(problem) = name_problem(&name)
        {
            return Ok(Answer::bad_request(problem.to_owned()));
        }

        let is_list = ["recurse", "keys"].into_iter().any(has_parameter) || head.uri.path().starts_with("/v1/health/");
        let mut answer = match head.method == "GET" && is_list && !has_parameter("index") {
            true => self.read(head, body).await?,
            false => self.forward(head, body, None).await?,
        };
        if answer.status == StatusCode::FORBIDDEN {
            if answer.body == "Permission denied" {
                answer.body = denial(head, if head.method == "GET" { "read" } else { "write" }, &name).into();
            } else if answer.body == "ACL not found" && head.uri.path() == "/v1/acl/token/self" {
                answer.body = "token does not exist: ACL not found".into();
            }
        }
        Ok(answer)
    }

    /// Says whether ACLs hid anything, if a token was sent. Whatever the management token sees both before and after
    /// the read was there during it.
    async fn read(&self, head: &Parts, body: Bytes) -> io::Result<Answer> {
        if !head.headers.contains_key(TOKEN) {
            return self.forward(head, body, None).await;
        }
        let before = self.forward(head, body.clone(), Some(MANAGEMENT_TOKEN)).await?.names();
        let mut answer = self.forward(head, body.clone(), None).await?;
        let unseen = &before - &answer.names();
        let is_answered = matches!(answer.status, StatusCode::OK | StatusCode::NOT_FOUND);
        if is_answered
            && !unseen.is_empty()
            && !unseen.is_disjoint(&self.forward(head, body, Some(MANAGEMENT_TOKEN)).await?.names())
        {
            answer.headers.insert(FILTERED, HeaderValue::from_static("true"));
        }
        Ok(answer)
    }

    async fn forward(&self, head: &Parts, body: Bytes, other_token: Option<&'static str>) -> io::Result<Answer> {
        let mut headers = head.headers.clone();
        headers.remove("content-length");
        if let Some(token) = other_token {
            headers.insert(TOKEN, HeaderValue::from_static(token));
        }
        let request = self.http.request(head.method.clone(), format!("http://{}{}", self.upstream, head.uri));
        let reply = request.headers(headers).body(body).send().await.map_err(io::Error::other)?;
        let status = reply.status();
        let mut headers = reply.headers().clone();
        for name in ["transfer-encoding", "connection", "content-length"] {
            headers.remove(name);
        }
        Ok(Answer { status, headers, body: reply.bytes().await.map_err(io::Error::other)? })
    }
}

impl Answer {
    fn bad_request(text: String) -> Self {
        Self { status: StatusCode::BAD_REQUEST, headers: HeaderMap::new(), body: text.into() }
    }

    /// Of the keys or the service instances in it.
    fn names(&self) -> BTreeSet<String> {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let rows = body.get("Results").unwrap_or(&body).as_array().into_iter().flatten();
        let name = |row: &Value| {
            let places = ["", "/Key", "/KV/Key", "/Service/ID"];
            places.iter().find_map(|place| Some(row.pointer(place)?.as_str()?.to_owned()))
        };
        rows.filter_map(name).collect()
    }
}

fn name_problem(name: &str) -> Option<&'static str> {
    static ONLY_ESCAPES: std::sync::LazyLock<Regex> =
        std::sync::LazyLock::new(|| Regex::new("^([^%]*%[[:xdigit:]]{2})+[^%]*$").unwrap());
    let decoded = percent_decode_str(name).decode_utf8_lossy();
    if name.is_empty() {
        Some("empty key name is not allowed")
    } else if name.starts_with('/') {
        Some("invalid key name, must not begin with a '/'")
    } else if name.trim_matches(' ') != name {
        Some("invalid key name, leading/trailing spaces are not allowed")
    } else if format!("/{name}/").contains("/../") {
        Some("invalid key name, path traversal is not allowed")
    } else if ONLY_ESCAPES.is_match(name) && (decoded.contains(' ') || decoded.contains("..")) {
        Some("invalid key name, encoded spaces or path traversal are not allowed")
    } else {
        None
    }
}

fn denial(head: &Parts, access: &str, name: &str) -> String {
    let lack = format!("lacks permission 'key:{access}' on {name:?}");
    match head.headers.contains_key(TOKEN) {
        true => format!("Permission denied: token with AccessorID '0a11ce55-0000-4000-8000-00000000000a' {lack}"),
        false => format!(
            "Permission denied: anonymous token {lack}. The anonymous token is used implicitly when a request does not \
             specify a token."
        ),
    }
}
