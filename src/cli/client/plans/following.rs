//! Asking for a plan, following it to its end, and saying where it stands.

use std::fmt::Display;

use anyhow::{Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use reqwest::Method;
use serde::Serialize;

use crate::cli::client::remote::{Answer, Remote, Request};
use crate::cli::client::terminal;
use crate::features::plans::json::{NewPlan, Plan, Summary};
use crate::model::{Code, Status, VerificationStatus};

/// Asks for a plan, and waits until no job is at work on it. It is held, so that nothing is written unseen.
pub async fn make(remote: &Remote, request: NewPlan) -> Result<Answer<Plan>> {
    let request = NewPlan { hold: Some(true), ..request };
    follow(remote, remote.in_workspace(Method::POST, &["plans"]).json(&request).answer().await?).await
}

pub fn get(remote: &Remote, id: impl Display) -> Request<'_> {
    remote.request(Method::GET, &["plans", &id.to_string()])
}

pub async fn act(remote: &Remote, id: impl Display, action: &str, body: &impl Serialize) -> Result<Answer<Plan>> {
    remote.request(Method::POST, &["plans", &id.to_string(), action]).json(body).answer().await
}

/// Waits until no job is at work on the plan. A terminal shows how far it is.
pub async fn follow(remote: &Remote, mut plan: Answer<Plan>) -> Result<Answer<Plan>> {
    let spinner = ProgressStyle::with_template("{spinner} {msg} {elapsed}")?;
    let writes = ProgressStyle::with_template("{msg} [{bar:30}] {human_pos} of {human_len} writes, {elapsed}")?;
    let bar = ProgressBar::no_length().with_style(spinner).with_finish(ProgressFinish::AndClear);
    let id = plan.value.id;
    while plan.value.status.is_running() {
        if plan.value.status == Status::Applying {
            bar.set_style(writes.clone().progress_chars("=> "));
            bar.set_length(plan.value.progress.total as u64);
            bar.set_position(plan.value.progress.done as u64);
        }
        bar.set_message(plan.value.status.to_string());
        let newer = get(remote, id).query("wait", if bar.is_hidden() { 20 } else { 1 }).answer_patiently().await;
        plan = newer
            .map_err(|error| anyhow!("{error}; the plan goes on, and `kvplan show {id}` will tell how it ended"))?;
    }
    Ok(plan)
}

pub async fn show(remote: &Remote, plan: &Answer<Plan>) -> Result<()> {
    if remote.as_json {
        return terminal::print_json(&plan.json);
    }
    terminal::print_diff(&get(remote, plan.value.id).text().await?)
}

/// An error if the plan has ended badly.
pub fn check(plan: &Plan) -> Result<()> {
    match plan.status {
        Status::Errored if plan.policies.iter().any(|policy| policy.errors > 0) => bail!("the plan breaks a policy"),
        Status::Errored if plan.diagnostics.iter().any(|found| found.code == Code::BreaksReader.to_string()) => {
            bail!("the plan breaks a reader; to do so all the same, give --break-readers")
        }
        Status::Errored => bail!("no plan could be made"),
        Status::Failed | Status::Rejected | Status::Canceled | Status::Stale => Err(anyhow!(standing(plan))),
        _ => Ok(()),
    }
}

/// Where the plan stands, in one line.
pub fn standing(plan: &Plan) -> String {
    let done = plan.progress.done;
    let total = plan.progress.total;
    let is_behind = plan.diagnostics.iter().any(|diagnostic| diagnostic.code == Code::StateBehind.to_string());
    let rest = match plan.status {
        status
            if status.is_open()
                && let Some(schedule) = &plan.schedule =>
        {
            let approval = if status == Status::Planned {
                format!(", if it is approved by then at {}", plan.url)
            } else {
                String::new()
            };
            format!(
                "will be applied at {}{approval}. `kvplan unschedule {}` calls that off",
                terminal::time(schedule.at),
                plan.id
            )
        }
        Status::Planned => {
            let groups = plan.policies.iter().flat_map(|policy| &policy.approvals);
            let groups =
                groups.map(|it| format!("{} of {} approvals from the group {:?}", it.given, it.required, it.group));
            let all = format!("{} of {} approvals", plan.approvals.len(), plan.required_approvals);
            let mut counts = Vec::from_iter(groups);
            if plan.required_approvals > 0 || counts.is_empty() {
                counts.insert(0, all);
            }
            format!("has {}", counts.join(", and "))
        }
        Status::Applied
            if plan.verification.as_ref().is_some_and(|found| found.status == VerificationStatus::Passed) =>
        {
            format!("is applied and verified: {}", counts(&plan.summary))
        }
        Status::Applied => format!("is applied: {}", counts(&plan.summary)),
        Status::Failed | Status::Canceled | Status::Stale if is_behind => {
            format!("is {}, with {done} of {total} writes on record", plan.status)
        }
        Status::Failed => format!("failed after {done} of {total} writes"),
        Status::Rejected | Status::Canceled | Status::Stale => format!("is {}; nothing was written", plan.status),
        Status::Approved if !plan.blockers.is_empty() => {
            format!("is approved, but {}", plan.blockers[0].message.trim_end_matches('.'))
        }
        status => format!("is {status}"),
    };
    format!("Plan {} {rest}.", plan.id)
}

pub fn counts(Summary { create, update, delete, adopt, r#move, forget, not_compared, .. }: &Summary) -> String {
    let counts = [create, update, delete, adopt, r#move, forget, not_compared];
    let named = counts.into_iter().zip(["create", "update", "delete", "adopt", "move", "forget", "not compared"]);
    let words: Vec<_> =
        named.filter(|(count, _)| **count > 0).map(|(count, action)| format!("{count} {action}")).collect();
    if words.is_empty() { "no keys".to_owned() } else { words.join(", ") }
}
