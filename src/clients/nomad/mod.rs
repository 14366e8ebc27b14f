//! Reads Nomad's jobs, and replaces allocations. The leader answers each read, so it shows all that came before it.

pub mod instances;

use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Method, Response, StatusCode, Url};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::consul::{self, ClientSettings};
use super::outbound;
use crate::readers::nomad::Job;

const TIMEOUT: Duration = Duration::from_secs(10);
const MOST_ANSWER_BYTES: usize = 128 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Settings(String),
    #[error("Nomad cannot be reached: {0}")]
    Unreachable(String),
    #[error("Nomad refuses the token, which needs list-jobs and read-job in each namespace")]
    Denied,
    #[error("Nomad refuses the token, which needs alloc-lifecycle to replace an allocation")]
    MayNotStop,
    #[error("the address answered {0}, and not as Nomad does")]
    Unexpected(StatusCode),
}

pub struct Client {
    base: Url,
    http: reqwest::Client,
    headers: HeaderMap,
}

/// A job as the list of jobs has it.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ListedJob {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(rename = "ParentID")]
    pub parent_id: String,
    pub namespace: String,
    pub stop: bool,
    pub status: String,
    /// It moves when the job is registered anew.
    pub job_modify_index: u64,
    pub submit_time: i64,
    pub job_summary: Option<JobSummary>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct JobSummary {
    /// It moves when one of the job's allocations starts or ends.
    pub modify_index: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Allocation {
    #[serde(rename = "ID")]
    pub id: String,
    pub task_group: String,
    pub job_version: u64,
    desired_status: String,
    client_status: String,
}

/// An answer, with the index of the last change that it reflects.
struct Indexed<T> {
    value: T,
    index: u64,
}

impl Client {
    /// Nomad's address, token and TLS take the same forms as Consul's.
    pub fn new(settings: &ClientSettings) -> Result<Self, Error> {
        let (base, http, headers) = settings.transport("x-nomad-token").map_err(|error| match error {
            consul::Error::Settings(problem) => Error::Settings(problem),
            other => Error::Settings(other.to_string()),
        })?;
        let base = Url::parse(&base).map_err(|error| Error::Settings(error.to_string()))?;
        Ok(Self { base, http, headers })
    }

    /// It moves whenever any job or its summary does, in whatever namespace.
    pub async fn jobs_index(&self, namespace: &str) -> Result<u64, Error> {
        let answer = self.get::<Vec<IgnoredAny>>(&["jobs"], &[("namespace", namespace), ("per_page", "1")]).await?;
        Ok(answer.ok_or(Error::Unexpected(StatusCode::NOT_FOUND))?.index)
    }

    /// The namespace `*` stands for all that the token may list.
    pub async fn jobs(&self, namespace: &str) -> Result<Vec<ListedJob>, Error> {
        let answer = self.get(&["jobs"], &[("namespace", namespace)]).await?;
        Ok(answer.ok_or(Error::Unexpected(StatusCode::NOT_FOUND))?.value)
    }

    /// `None` if it is gone.
    pub async fn job(&self, namespace: &str, id: &str) -> Result<Option<Job>, Error> {
        Ok(self.get(&["job", id], &[("namespace", namespace)]).await?.map(|answer| answer.value))
    }

    /// Those that run or are starting, and are meant to.
    pub async fn live_allocations(&self, namespace: &str, job: &str) -> Result<Vec<Allocation>, Error> {
        let answer = self.get::<Vec<Allocation>>(&["job", job, "allocations"], &[("namespace", namespace)]).await?;
        let mut allocations = answer.map(|answer| answer.value).unwrap_or_default();
        allocations.retain(|allocation| {
            allocation.desired_status == "run" && !matches!(&*allocation.client_status, "complete" | "failed" | "lost")
        });
        Ok(allocations)
    }

    /// The version of the job that an allocation runs. Nomad's list of versions has only the last few.
    pub async fn job_of_allocation(&self, namespace: &str, id: &str) -> Result<Option<Job>, Error> {
        #[derive(Deserialize)]
        struct WithJob {
            #[serde(rename = "Job")]
            job: Job,
        }
        let answer = self.get::<WithJob>(&["allocation", id], &[("namespace", namespace)]).await?;
        Ok(answer.map(|answer| answer.value.job))
    }

    /// Nomad then starts another in its place. Stopping one that is stopped already, or gone, does nothing.
    pub async fn stop_allocation(&self, namespace: &str, id: &str) -> Result<(), Error> {
        match self.send(Method::POST, &["allocation", id, "stop"], &[("namespace", namespace)], None).await {
            Err(Error::Denied) => Err(Error::MayNotStop),
            sent => sent.map(drop),
        }
    }

    /// Has the job's dead allocations replaced now, and not after the delay of its `reschedule` block.
    pub async fn reschedule(&self, namespace: &str, job: &str) -> Result<(), Error> {
        let body = json!({"JobID": job, "EvalOptions": {"ForceReschedule": true}});
        self.send(Method::POST, &["job", job, "evaluate"], &[("namespace", namespace)], Some(body)).await.map(drop)
    }

    async fn get<T: DeserializeOwned>(
        &self,
        route: &[&str],
        query: &[(&str, &str)],
    ) -> Result<Option<Indexed<T>>, Error> {
        let Some(response) = self.send(Method::GET, route, query, None).await? else { return Ok(None) };
        let index = response.headers().get("x-nomad-index").and_then(|index| index.to_str().ok()?.parse().ok());
        let index = index.ok_or(Error::Unexpected(StatusCode::OK))?;
        Ok(Some(Indexed { value: json_of(response).await?, index }))
    }

    /// `None` if what the route names is not there.
    async fn send(
        &self,
        method: Method,
        route: &[&str],
        query: &[(&str, &str)],
        body: Option<Value>,
    ) -> Result<Option<Response>, Error> {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an HTTP address has a path").pop_if_empty().push("v1").extend(route);
        let mut request = self.http.request(method, url).headers(self.headers.clone()).query(query).timeout(TIMEOUT);
        if let Some(body) = body {
            request = request.json(&body);
        }
        let response = request.send().await.map_err(|error| Error::Unreachable(outbound::root_cause(&error)))?;
        match response.status() {
            StatusCode::OK => Ok(Some(response)),
            StatusCode::NOT_FOUND => Ok(None),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Error::Denied),
            status if status.is_server_error() => Err(Error::Unreachable(format!("it answered {status}"))),
            status => Err(Error::Unexpected(status)),
        }
    }
}

async fn json_of<T: DeserializeOwned>(response: Response) -> Result<T, Error> {
    let body = outbound::body(response, MOST_ANSWER_BYTES).await;
    let body = body.map_err(|error| Error::Unreachable(error.to_string()))?;
    // The parser's message could quote a template.
    serde_json::from_slice(&body).map_err(|_| Error::Unexpected(StatusCode::OK))
}
