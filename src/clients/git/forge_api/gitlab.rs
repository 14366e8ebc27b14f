//! GitLab's commit statuses, which are jobs in a pipeline.
//!
//! A status that matches no pipeline starts one of its own. That one becomes the merge request's pipeline, and its
//! success would allow a merge whose real pipeline has failed. So a status names the pipeline that it belongs to.

use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::{ForgeApi, Status, StatusState, shorten};
use crate::clients::git::{Error, Revision};

/// A project without CI never gets a pipeline, so after this many tries the status starts one.
const TRIES_FOR_FIRST_PIPELINE: u32 = 2;

#[derive(Deserialize)]
struct MergeRequest {
    sha: Option<String>,
    source_branch: Option<String>,
    head_pipeline: Option<Pipeline>,
}

#[derive(Deserialize)]
struct Pipeline {
    id: u64,
    sha: Option<String>,
    #[serde(rename = "ref")]
    reference: Option<String>,
    source: Option<String>,
}

/// Where a status is posted.
struct Place {
    commit: String,
    reference: Option<String>,
    pipeline: Option<u64>,
}

impl ForgeApi {
    pub(super) async fn set_gitlab_status(&self, commit: &str, status: &Status, tries: u32) -> Result<(), Error> {
        let place = self.place(commit, status.revision.as_ref(), tries).await?;
        // GitLab refuses the state that a status already has, and its new text with it. Both of these mean "not yet".
        let states: &[&str] = match status.state {
            StatusState::Pending => &["pending", "running"],
            StatusState::Success => &["success"],
            StatusState::Failure | StatusState::Error => &["failed"],
        };
        for state in states {
            let mut body = json!({
                "state": state, "name": status.context, "description": shorten(&status.description, 140),
                "target_url": status.url, "ref": place.reference, "pipeline_id": place.pipeline,
            });
            if let Some(fields) = body.as_object_mut() {
                fields.retain(|_, value| !value.is_null());
            }
            match self.call(Method::POST, &format!("{}/statuses/{}", self.repository, place.commit), Some(body)).await {
                Err(Error::ForgeRefused { status: 400, message, .. }) if message.contains("Cannot transition") => {}
                other => return other.map(drop),
            }
        }
        Ok(())
    }

    async fn place(&self, commit: &str, revision: Option<&Revision>, tries: u32) -> Result<Place, Error> {
        let on_branch = |branch: Option<String>| Place { commit: commit.to_owned(), reference: branch, pipeline: None };
        let number = match revision {
            Some(Revision::PullRequest(number)) => *number,
            Some(Revision::Branch(branch)) => match self.open_request_from(branch).await? {
                Some(number) => number,
                None => return Ok(on_branch(Some(branch.clone()))),
            },
            Some(Revision::Module(_)) | None => return Ok(on_branch(None)),
        };
        let (request, _): (MergeRequest, _) = self.get(&format!("{}/merge_requests/{number}", self.repository)).await?;
        // The pipeline of an older commit decides nothing.
        if request.sha.as_deref() != Some(commit) {
            return Ok(on_branch(request.source_branch));
        }
        match request.head_pipeline {
            Some(pipeline) if self.is_for(&pipeline, commit).await? => Ok(Place {
                commit: pipeline.sha.unwrap_or_else(|| commit.to_owned()),
                reference: pipeline.reference.or(request.source_branch),
                pipeline: Some(pipeline.id),
            }),
            // The project has CI, so a pipeline of kvplan's own must never stand in for the one that is to come.
            Some(pipeline) if pipeline.source.as_deref() != Some("external") => Err(Error::NoPipelineYet),
            _ if tries < TRIES_FOR_FIRST_PIPELINE => Err(Error::NoPipelineYet),
            _ => Ok(on_branch(request.source_branch)),
        }
    }

    /// A pipeline for merged results runs on a commit of GitLab's making, which has the request's as a parent.
    async fn is_for(&self, pipeline: &Pipeline, commit: &str) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct Merged {
            parent_ids: Vec<String>,
        }

        let Some(sha) = pipeline.sha.as_deref().filter(|sha| *sha != commit) else { return Ok(true) };
        if !pipeline.reference.as_deref().is_some_and(|name| name.ends_with("/merge") || name.ends_with("/train")) {
            return Ok(false);
        }
        let (merged, _): (Merged, _) = self.get(&format!("{}/repository/commits/{sha}", self.repository)).await?;
        Ok(merged.parent_ids.iter().any(|parent| parent == commit))
    }

    /// A branch that a workspace follows may itself be on its way into another.
    async fn open_request_from(&self, branch: &str) -> Result<Option<u64>, Error> {
        #[derive(Deserialize)]
        struct Listed {
            iid: u64,
            source_project_id: Option<u64>,
            target_project_id: u64,
        }

        let query = serde_urlencoded::to_string([("state", "opened"), ("source_branch", branch)]).unwrap_or_default();
        match self.get::<Vec<Listed>>(&format!("{}/merge_requests?{query}", self.repository)).await {
            Ok((open, _)) => Ok(open
                .iter()
                .find(|request| request.source_project_id == Some(request.target_project_id))
                .map(|request| request.iid)),
            // A project can have merge requests turned off.
            Err(Error::ForgeRefused { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
