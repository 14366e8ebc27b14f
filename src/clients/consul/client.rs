//! Sends one request, and sorts its failure into an [`Error`].

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Instant;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use hashlink::LruCache;
use reqwest::header::{CONNECTION, HeaderMap};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::Deserialize;

use super::agent::{Agent, Pool};
use super::batches::CONCURRENT_REQUESTS;
use super::rows::KnownRows;
use super::transcript::{Answer, Head, Question, Transcript};
use super::{ClientSettings, Error};
use crate::clients::outbound::root_cause;
use crate::model::{PrefixSet, Scope, State};

/// One cluster. Clones share what it has learnt.
#[derive(Clone)]
pub struct Client(pub(super) Arc<Shared>, Manner);

#[derive(Clone, Default)]
struct Manner {
    is_urgent: bool,
    transcript: Option<Arc<Transcript>>,
    expected: Weak<State>,
}

pub(super) struct Shared {
    address: String,
    base: String,
    pub agent: Arc<Agent>,
    transport: Arc<reqwest::Client>,
    /// They go with each request, since clusters with other tokens share the transport.
    headers: HeaderMap,
    datacenter: OnceLock<String>,
    /// Empty if unset, as is the namespace.
    partition: String,
    namespace: String,
    /// Whether each datacenter has ACLs, and when it said so.
    pub acls: Mutex<HashMap<String, (bool, Instant)>>,
    /// Scopes with a namespace or a partition that Consul is known to honour.
    pub honoured_scopes: Mutex<HashSet<Scope>>,
    /// The prefixes through which to read a set of keys, by its first scope and a hash of its paths.
    pub runs: Mutex<LruCache<(Scope, u64), Arc<PrefixSet>>>,
    pub known_rows: KnownRows,
}

/// An answer that is not a failure in itself: 200, 404 or 409, or 401 and 403 for the caller to put in context.
pub(super) struct Reply {
    pub status: StatusCode,
    pub index: Option<u64>,
    pub filtered: bool,
    pub body: Bytes,
}

impl Client {
    pub fn new(settings: &ClientSettings) -> Result<Self, Error> {
        let endpoint = settings.endpoint()?;
        let agent = Agent::at(endpoint.agent.clone());
        let transport = agent.transport(settings.hash_of_tls(&endpoint), settings.http_client(&endpoint)?);
        let datacenter = settings.datacenter.clone().filter(|name| !name.is_empty());
        // Unset, so that keys which were written without the name stay the same keys.
        let unless_default = |name: &Option<String>| name.clone().filter(|name| name != "default").unwrap_or_default();
        let shared = Shared {
            address: settings.address.trim().to_owned(),
            agent,
            transport,
            headers: settings.headers(&endpoint, "x-consul-token")?,
            base: endpoint.base,
            datacenter: datacenter.map_or_else(OnceLock::new, OnceLock::from),
            partition: unless_default(&settings.partition),
            namespace: unless_default(&settings.namespace),
            acls: Mutex::default(),
            honoured_scopes: Mutex::default(),
            runs: Mutex::new(LruCache::new(1024)),
            known_rows: KnownRows::default(),
        };
        Ok(Self(Arc::new(shared), Manner::default()))
    }

    /// Its requests wait behind no others.
    pub fn urgent(&self) -> Self {
        Self(self.0.clone(), Manner { is_urgent: true, ..self.1.clone() })
    }

    /// It notes its requests in the transcript, and takes the answers that are kept there. It must only read.
    pub fn with_transcript(&self, transcript: Arc<Transcript>) -> Self {
        Self(self.0.clone(), Manner { transcript: Some(transcript), ..self.1.clone() })
    }

    /// It reads the same, but into less memory where Consul holds what the state does.
    pub fn expecting(&self, state: Weak<State>) -> Self {
        Self(self.0.clone(), Manner { expected: state, ..self.1.clone() })
    }

    pub(super) fn expected(&self) -> Option<Arc<State>> {
        self.1.expected.upgrade()
    }

    /// Whether both were made from one reading of a cluster's settings.
    pub fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Asks all of an earlier transcript again. The answers are kept in the new one, in case they must be decoded.
    pub async fn ask_again(&self, earlier: &Transcript) -> Result<Arc<Transcript>, Error> {
        let transcript = Arc::new(Transcript::default());
        let ask = |question: Question| {
            let transcript = transcript.clone();
            let client = self.with_transcript(transcript.clone());
            async move {
                let Some(copy) = question.copy() else { return Ok(()) };
                let read = |answer: Answer| async {
                    Ok((answer.head, answer.chunks().await.map_err(|error| client.broken(&error))?))
                };
                let (head, chunks) = client.ask(copy, read).await?;
                transcript.keep(&question, head, chunks);
                Ok(())
            }
        };
        let requests = Vec::from_iter(earlier.questions().into_iter().map(ask));
        stream::iter(requests).buffer_unordered(CONCURRENT_REQUESTS).try_collect::<()>().await?;
        Ok(transcript)
    }

    /// An empty partition or namespace means that of the settings.
    pub fn scope(&self, datacenter: &str, partition: &str, namespace: &str) -> Scope {
        let partition = if partition.is_empty() { &self.0.partition } else { partition };
        let namespace = if namespace.is_empty() { &self.0.namespace } else { namespace };
        Scope::new(datacenter, partition, namespace)
    }

    /// The datacenter of the settings, or else the agent's own.
    pub async fn default_datacenter(&self) -> Result<String, Error> {
        if let Some(name) = self.0.datacenter.get() {
            return Ok(name.clone());
        }
        let name = self.agent_datacenter().await?;
        Ok(self.0.datacenter.get_or_init(|| name).clone())
    }

    async fn agent_datacenter(&self) -> Result<String, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct AgentAnswer {
            config: AgentConfig,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct AgentConfig {
            datacenter: String,
        }

        let reply = self.send("datacenters", Pool::Quick, "", self.request(Method::GET, "catalog/datacenters")).await?;
        let names: Vec<String> = serde_json::from_slice(&reply.body).unwrap_or_default();
        let nearest = names.first().ok_or_else(|| self.unexpected(&reply, "a list of datacenters"))?;
        if names.len() > 1 {
            // The agent knows for certain, but tells only a token with an agent permission.
            let reply = self.send("agent", Pool::Quick, "", self.request(Method::GET, "agent/self")).await?;
            if let Ok(agent) = serde_json::from_slice::<AgentAnswer>(&reply.body) {
                return Ok(agent.config.datacenter);
            }
        }
        Ok(nearest.clone())
    }

    pub(super) fn address(&self) -> String {
        self.0.address.clone()
    }

    pub(super) fn request(&self, method: Method, route: &str) -> RequestBuilder {
        let Shared { base, agent, transport, headers, .. } = &*self.0;
        let request = transport.request(method, format!("{base}/v1/{route}")).headers(headers.clone());
        if agent.may_keep_connections(transport) { request } else { request.header(CONNECTION, "close") }
    }

    pub(super) async fn send(
        &self,
        call: &'static str,
        pool: Pool,
        datacenter: &str,
        request: RequestBuilder,
    ) -> Result<Reply, Error> {
        self.exchange(call, pool, datacenter, request, |answer| self.receive(answer, datacenter)).boxed().await
    }

    /// The connection counts as taken until `read` is done with the answer.
    pub(super) async fn exchange<T, Read: Future<Output = Result<T, Error>>>(
        &self,
        call: &'static str,
        pool: Pool,
        datacenter: &str,
        request: RequestBuilder,
        read: impl FnOnce(Answer) -> Read,
    ) -> Result<T, Error> {
        let request = request.timeout(pool.timeout()).build().map_err(|error| self.broken(&error))?;
        self.ask(Question { call, pool, datacenter: datacenter.to_owned(), request }, read).await
    }

    async fn ask<T, Read: Future<Output = Result<T, Error>>>(
        &self,
        question: Question,
        read: impl FnOnce(Answer) -> Read,
    ) -> Result<T, Error> {
        let mut record = None;
        if let Some(transcript) = &self.1.transcript {
            match transcript.ask(&question) {
                (_, Some(kept)) => return read(kept).await,
                (name, None) => record = Some((transcript.clone(), name)),
            }
        }
        let Question { call, pool, datacenter, request } = question;
        let agent = &self.0.agent;
        let _turn = if self.1.is_urgent {
            agent.urgent_turn(pool, &datacenter).await
        } else {
            agent.turn(pool, &datacenter).await
        };
        measured(call, async {
            let response = self.0.transport.execute(request).await.map_err(|error| self.broken(&error))?;
            read(Answer::new(response, record)).await
        })
        .await
    }

    pub(super) async fn receive(&self, answer: Answer, datacenter: &str) -> Result<Reply, Error> {
        let head = answer.head;
        let status = head.status;
        let mut chunks = answer.chunks().await.map_err(|error| self.broken(&error))?;
        let reply = Reply { body: chunks.make_contiguous().concat().into(), ..head.into() };
        if matches!(status.as_u16(), 200 | 404 | 409) {
            return Ok(reply);
        }

        // A refusal that was forwarded from a server can arrive as a 500, so the text counts before the status.
        let address = self.address();
        let cause = reply.summary();
        Err(match status.as_u16() {
            _ if cause.contains("ACL not found") => Error::UnknownToken { address },
            _ if cause.contains("No path to datacenter") => {
                Error::UnknownDatacenter { address, datacenter: datacenter.to_owned() }
            }
            401 | 403 => return Ok(reply),
            413 => Error::TooLarge { address, cause },
            408 | 429 | 500.. => Error::Unavailable { address, cause },
            400 => Error::Refused { address, cause },
            _ => Error::NotConsul { address, cause },
        })
    }

    pub fn timed_out(&self) -> Error {
        Error::Unavailable { address: self.address(), cause: "it did not answer in time".to_owned() }
    }

    pub(super) fn broken(&self, error: &reqwest::Error) -> Error {
        let address = self.address();
        if error.is_timeout() {
            return self.timed_out();
        }
        let cause = root_cause(error);
        let lower = cause.to_lowercase();
        let says = |words: &[&str]| words.iter().any(|word| lower.contains(word));
        // Under TLS 1.3 the refusal of a client certificate comes after the connection seems made.
        if says(&["certificate", "unknownca"]) || (error.is_connect() && says(&["fatal alert", "corrupt message"])) {
            Error::Tls { address, cause }
        } else if says(&["invalid http version"]) {
            Error::NotConsul { address, cause: "it does not speak HTTP".to_owned() }
        } else {
            Error::Unavailable { address, cause }
        }
    }

    /// The error for a reply that is not the `wanted` one.
    pub(super) fn unexpected(&self, reply: &Reply, wanted: &str) -> Error {
        let address = self.address();
        match reply.status.as_u16() {
            401 | 403 => Error::Refused { address, cause: reply.summary() },
            _ => Error::NotConsul { address, cause: format!("it answered {}, and not with {wanted}", reply.status) },
        }
    }
}

impl From<Head> for Reply {
    fn from(Head { status, index, filtered }: Head) -> Self {
        Self { status, index, filtered, body: Bytes::new() }
    }
}

impl Reply {
    pub fn is_denial(&self) -> bool {
        self.status == StatusCode::FORBIDDEN && self.summary().contains("Permission denied")
    }

    /// The status, with the reason if it is one line of plain text, as Consul's are. Another server's page could
    /// repeat the request.
    pub fn summary(&self) -> String {
        let text = String::from_utf8_lossy(&self.body[..self.body.len().min(400)]);
        let text = text.trim();
        if text.is_empty() || text.starts_with(['<', '{', '[']) || text.contains(char::is_control) {
            return self.status.to_string();
        }
        format!("{} ({text})", self.status)
    }
}

pub(super) async fn measured<T>(call: &'static str, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let started = Instant::now();
    let result = work.await;
    let outcome = result.as_ref().map_or_else(Error::label, |_| "answered");
    metrics::counter!("kvplan_consul_requests_total", "call" => call, "outcome" => outcome).increment(1);
    metrics::histogram!("kvplan_consul_request_seconds", "call" => call).record(started.elapsed());
    result
}
