//! An HTTP proxy that records requests, and can hold, delay, drop or answer them before or after it forwards them.
//!
//! With a rule that always answers, it also stands in for a service that cannot run here.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes, to_bytes};
use axum::http::{HeaderMap, Method, Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use super::process::{eventually, http_client};

pub struct Proxy {
    address: String,
    shared: Arc<Shared>,
    listener: JoinHandle<()>,
}

/// A request as it arrived.
#[derive(Clone, Debug)]
pub struct Seen {
    pub method: Method,
    /// The path and the query.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub time: Instant,
}

#[derive(Clone)]
pub enum Fault {
    /// Acts before the request is forwarded. After `Drop` or `Answer` it never is.
    Before(Action),
    /// Acts once the upstream has answered, so whatever the request does is done.
    After(Action),
    /// Closes the connection at once, and forwards the request only after the action, as a slow network may.
    Late(Action),
}

#[derive(Clone)]
pub enum Action {
    /// Closes the connection without an answer.
    Drop,
    Answer(u16, String),
    /// Answers with this status and one header.
    Header(u16, &'static str, String),
    /// Changes the request before it is forwarded.
    Rewrite(fn(&mut Seen)),
    Delay(Duration),
    /// Waits for the gate's release. The request goes on even if its sender has given up or died by then.
    Hold(Gate),
}

#[derive(Clone, Default)]
pub struct Gate(Arc<watch::Sender<Passage>>);

#[derive(Default)]
struct Passage {
    is_reached: bool,
    is_released: bool,
    is_forwarded: bool,
}

type Rule = Box<dyn FnMut(&Seen) -> Option<Fault> + Send>;

struct Shared {
    upstream: String,
    mount: String,
    http: reqwest::Client,
    seen: Mutex<Vec<Seen>>,
    rules: Mutex<Vec<Rule>>,
    answered_bytes: AtomicUsize,
}

impl Proxy {
    /// `upstream` is `host:port`.
    pub async fn start(upstream: &str) -> Self {
        Self::start_under("", upstream).await
    }

    /// Serves the upstream under a path such as `/consul`, as a reverse proxy may.
    pub async fn start_under(mount: &str, upstream: &str) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap().to_string();
        let (upstream, mount) = (upstream.to_owned(), mount.to_owned());
        let shared = Arc::new(Shared {
            upstream,
            mount,
            http: http_client(),
            seen: Mutex::default(),
            rules: Mutex::default(),
            answered_bytes: 0.into(),
        });
        Self { address, listener: tokio::spawn(listen(socket, shared.clone())), shared }
    }

    /// Forwards nothing, and gives each request the status and body that `answer` returns.
    pub async fn answering(mut answer: impl FnMut(&Seen) -> (u16, String) + Send + 'static) -> Self {
        let proxy = Self::start("").await;
        proxy.rule(move |seen| {
            let (status, body) = answer(seen);
            Some(Fault::Before(Action::Answer(status, body)))
        });
        proxy
    }

    pub fn address(&self) -> String {
        self.address.clone()
    }

    /// Each request gets the fault of the first rule that gives one.
    pub fn rule(&self, rule: impl FnMut(&Seen) -> Option<Fault> + Send + 'static) {
        self.shared.rules.lock().unwrap().push(Box::new(rule));
    }

    /// Gives `fault` to the `number`th matching request from now, counting from 1.
    pub fn nth(&self, number: usize, matches: impl Fn(&Seen) -> bool + Send + 'static, fault: Fault) {
        let mut count = 0;
        self.rule(move |seen| {
            count += usize::from(matches(seen));
            (matches(seen) && count == number).then(|| fault.clone())
        });
    }

    pub fn clear_rules(&self) {
        self.shared.rules.lock().unwrap().clear();
    }

    pub fn requests(&self) -> Vec<Seen> {
        self.shared.seen.lock().unwrap().clone()
    }

    /// The requests since the last call, which are then forgotten.
    pub fn take_requests(&self) -> Vec<Seen> {
        std::mem::take(&mut self.shared.seen.lock().unwrap())
    }

    /// The size of the upstream's answers since the last call.
    pub fn take_answered_bytes(&self) -> usize {
        self.shared.answered_bytes.swap(0, Ordering::Relaxed)
    }

    /// The first matching request, once there is one.
    pub async fn request(&self, matches: impl Fn(&Seen) -> bool) -> Seen {
        eventually("a request", async || self.requests().into_iter().find(&matches)).await
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

impl Seen {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<String> {
        self.headers.get(name).map(|value| value.to_str().unwrap().to_owned())
    }

    /// The keys that this Consul transaction would write or delete, in order. Reads and permission probes have none.
    pub fn written_keys(&self) -> Vec<String> {
        let body = self.json();
        let operations = body.as_array().into_iter().flatten().map(|operation| &operation["KV"]);
        let writes = operations.filter(|operation| {
            let verb = operation["Verb"].as_str().unwrap_or("get");
            !verb.starts_with("get") && !verb.starts_with("check") && operation["Index"] != u64::MAX
        });
        writes.map(|operation| operation["Key"].as_str().unwrap().to_owned()).collect()
    }

    /// Whether it takes the fence: it writes the marker, deletes any lanes, and does nothing else.
    pub fn is_fence(&self) -> bool {
        !self.written_keys().is_empty() && !self.is_batch()
    }

    /// Whether it is one of an apply's batches.
    pub fn is_batch(&self) -> bool {
        self.written_keys().iter().any(|path| !path.starts_with("_kvplan/"))
    }

    /// The allocation that it asks Nomad to stop.
    pub fn stopped_allocation(&self) -> Option<&str> {
        self.target.strip_prefix("/v1/allocation/")?.split_once("/stop").map(|(id, _)| id)
    }
}

impl Gate {
    /// Waits until a request is held here.
    pub async fn reached(&self) {
        eventually("a request to reach the gate", async || self.0.borrow().is_reached.then_some(())).await;
    }

    /// Lets the held request go on, and waits until the upstream has dealt with it.
    pub async fn release(&self) {
        self.0.send_modify(|passage| passage.is_released = true);
        eventually("the held request to be forwarded", async || self.0.borrow().is_forwarded.then_some(())).await;
    }
}

async fn listen(socket: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = socket.accept().await {
        while connections.try_join_next().is_some() {}
        let _ = stream.set_nodelay(true);
        let shared = shared.clone();
        let service = hyper::service::service_fn(move |request| receive(shared.clone(), request));
        connections.spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

/// An error makes hyper close the connection.
async fn receive(shared: Arc<Shared>, request: Request<Incoming>) -> io::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = to_bytes(Body::new(body), usize::MAX).await.map_err(io::Error::other)?;
    let seen =
        Seen { method: head.method, target: head.uri.to_string(), headers: head.headers, body, time: Instant::now() };
    let fault = shared.rules.lock().unwrap().iter_mut().find_map(|rule| rule(&seen));
    shared.seen.lock().unwrap().push(seen.clone());
    match fault {
        Some(Fault::Late(action)) => {
            tokio::spawn(async move { shared.disturb(seen, Fault::Before(action)).await });
            Err(io::Error::other("dropped on purpose"))
        }
        // A task of its own outlives the sender's connection.
        Some(fault) => tokio::spawn(async move { shared.disturb(seen, fault).await }).await?,
        None => shared.forward(seen).await,
    }
}

impl Shared {
    async fn disturb(&self, mut seen: Seen, fault: Fault) -> io::Result<Response<Body>> {
        let (action, early) = match fault {
            Fault::Before(action) | Fault::Late(action) => (action, None),
            Fault::After(action) => (action, Some(self.forward(seen.clone()).await)),
        };
        match &action {
            Action::Drop => return Err(io::Error::other("dropped on purpose")),
            Action::Answer(status, body) => return Ok(answer(*status, body)),
            Action::Header(status, name, value) => {
                return Ok(Response::builder().status(*status).header(*name, value).body(Body::empty()).unwrap());
            }
            Action::Rewrite(rewrite) => {
                rewrite(&mut seen);
                seen.headers.remove("content-length");
            }
            Action::Delay(delay) => tokio::time::sleep(*delay).await,
            Action::Hold(gate) => {
                gate.0.send_modify(|passage| passage.is_reached = true);
                drop(gate.0.subscribe().wait_for(|passage| passage.is_released).await);
            }
        }
        let response = match early {
            Some(response) => response,
            None => self.forward(seen).await,
        };
        if let Action::Hold(gate) = action {
            gate.0.send_modify(|passage| passage.is_forwarded = true);
        }
        response
    }

    async fn forward(&self, seen: Seen) -> io::Result<Response<Body>> {
        let Some(target) = seen.target.strip_prefix(&self.mount) else { return Ok(answer(404, "")) };
        let request = self.http.request(seen.method, format!("http://{}{target}", self.upstream));
        let reply = request.headers(seen.headers).body(seen.body).send().await.map_err(io::Error::other)?;
        let (status, mut headers) = (reply.status(), reply.headers().clone());
        headers.remove("transfer-encoding");
        headers.remove("connection");
        let body = reply.bytes().await.map_err(io::Error::other)?;
        self.answered_bytes.fetch_add(body.len(), Ordering::Relaxed);
        let mut response = Response::new(Body::from(body));
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    }
}

fn answer(status: u16, body: &str) -> Response<Body> {
    Response::builder().status(status).body(Body::from(body.to_owned())).unwrap()
}
