//! Each feature in a folder of its own: its use cases, jobs, routes, JSON and pages.
//!
//! Routes and pages only translate, and decide nothing. A use case reads, asks `domain`, and stores.

pub mod api;
pub mod apply;
pub mod audit;
pub mod clusters;
pub mod configs;
pub mod drift;
pub mod git;
pub mod groups;
pub mod history;
pub mod issuers;
pub mod notifications;
pub mod operations;
pub mod pages;
pub mod plans;
pub mod policies;
pub mod readers;
pub mod repositories;
pub mod rollouts;
pub mod setup;
pub mod sign_on;
pub mod state;
pub mod teams;
pub mod tokens;
pub mod variable_sets;
pub mod variables;
pub mod verification;
pub mod workspaces;

use self::apply::marker_place;
use self::clusters::recognition::RecogniseClusters;
use self::drift::job::WatchDrift;
use self::git::checks::ReportCommit;
use self::git::preview::PreviewPullRequest;
use self::git::sync::{FindPullRequests, PollRepository};
use self::operations::pruning::Prune;
use self::operations::upgrade;
use self::rollouts::on_time::StartOnTime;
use crate::app::App;
use crate::app::error::Result;
use crate::domain::access::team::Team;
use crate::domain::jobs::follow_ups::{
    ApplyOnTime, ApplyPlan, AwaitReaders, Conduct, DeleteMarkers, JudgePlan, MakePlan, Notify, PlanRepair,
    ReleaseOnTime, ReportInvalid, ReportPlan, SettleApply, SyncRepository, VerifyApply, WatchVaults, WriteComment,
};
use crate::domain::policy::SavedPolicy;
use crate::domain::sets::VariableSet;
use crate::jobs::JobKinds;
use crate::registry::kinds::{EachKind, Kind};
use crate::store::records::{Cluster, Group, Issuer, ReaderSource, Repository};

/// The named resources. Each gets its routes and its section of a setup file from this list.
pub fn each_resource(each: &mut impl EachKind) {
    each.visit::<Cluster>();
    each.visit::<Repository>();
    each.visit::<Group>();
    each.visit::<Issuer>();
    each.visit::<Team>();
    each.visit::<SavedPolicy>();
    each.visit::<VariableSet>();
    each.visit::<ReaderSource>();
}

pub fn resources() -> Vec<Kind> {
    let mut kinds = Vec::new();
    each_resource(&mut kinds);
    kinds
}

/// The kinds of job that the features bring.
pub fn jobs() -> JobKinds {
    JobKinds::default()
        .with::<MakePlan>()
        .with::<ApplyPlan>()
        .with::<JudgePlan>()
        .with::<AwaitReaders>()
        .with::<SettleApply>()
        .with::<DeleteMarkers>()
        .with::<SyncRepository>()
        .with::<PollRepository>()
        .with::<FindPullRequests>()
        .with::<PreviewPullRequest>()
        .with::<ReportPlan>()
        .with::<ReportInvalid>()
        .with::<ReportCommit>()
        .with::<WriteComment>()
        .with::<Notify>()
        .with::<PlanRepair>()
        .with::<VerifyApply>()
        .with::<ApplyOnTime>()
        .with::<ReleaseOnTime>()
        .with::<StartOnTime>()
        .with::<WatchVaults>()
        .with::<Conduct>()
        .with::<WatchDrift>()
        .with::<Prune>()
        .with::<RecogniseClusters>()
}

/// Upgrades the records of an older version, and refuses settings that contradict the database.
pub async fn prepare(app: &App) -> Result<()> {
    upgrade::run(app).await?;
    marker_place::check_at_start(&app.store, &app.connections.default.1).await
}
