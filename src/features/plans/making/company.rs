//! The workspaces of one push, pull request or rollout. All its plans share one reading of them, or a change that takes a
//! key from each of 1,000 workspaces would read 1,000 workspaces 1,000 times.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use uuid::Uuid;

use crate::app::App;
use crate::app::consul::DeclaredClaims;
use crate::app::error::Result;
use crate::domain::jobs::follow_ups::SyncRepository;
use crate::domain::plan::planning;
use crate::domain::{Edit, Kind, Plan, PlanId, Preview, RolloutId, SYSTEM, Source, Workspace};
use crate::features::git::preview::PreviewPullRequest;
use crate::model::retry::{doubling, nth_pause};
use crate::sharing::Keyed;

/// How long a plan waits for its push to reach the other workspaces.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long a reading is believed.
pub const FRESH: Duration = Duration::from_secs(10);

static READINGS: LazyLock<Keyed<Occasion, Mutex<Option<Arc<Company>>>>> = LazyLock::new(Keyed::default);

/// Those on one Consul that have a configuration to apply.
pub struct Company {
    pub members: Vec<Member>,
    /// The plans that had been asked for when it was read. It is too old for any other.
    serves: HashSet<PlanId>,
    until: Instant,
}

pub struct Member {
    pub workspace: Arc<Workspace>,
    /// Stands for its configuration. `None` if that cannot be read.
    pub plan: Option<Plan>,
    /// Filled by the first plan that needs it.
    pub declared: Mutex<Option<Arc<DeclaredClaims>>>,
}

/// Plans with the same occasion have the same company.
#[derive(PartialEq, Eq, Hash)]
struct Occasion {
    cluster: String,
    rollout: Option<RolloutId>,
    repository_and_branch: Option<(String, String)>,
    pull_request_and_commit: Option<(u64, Option<String>)>,
}

/// The plan's own workspace may be among its members.
pub async fn of(app: &App, workspace: &Workspace, plan: &Plan) -> Result<Arc<Company>> {
    let source = workspace.settings.source.as_ref();
    let commit = plan.inputs.commit.as_ref().map(|commit| commit.id.clone());
    let occasion = Occasion {
        cluster: workspace.settings.cluster.clone(),
        rollout: if plan.awaits_start() { plan.rollout } else { None },
        repository_and_branch: source.map(|source| (source.repository.clone(), source.branch.clone())),
        pull_request_and_commit: plan.kind.pull_request().map(|number| (number, commit)),
    };
    let shared = READINGS.get(occasion, Mutex::default);
    let mut last = shared.lock().await;
    if let Some(company) = last.as_ref().filter(|it| it.serves.contains(&plan.id) && Instant::now() < it.until) {
        return Ok(company.clone());
    }
    let company = last.insert(Arc::new(read(app, workspace, plan).await?)).clone();
    // A reading is forgotten when nobody holds it.
    let kept = shared.clone();
    tokio::spawn(async move {
        tokio::time::sleep(FRESH).await;
        drop(kept);
    });
    Ok(company)
}

async fn read(app: &App, workspace: &Workspace, plan: &Plan) -> Result<Company> {
    let mut db = app.store.read();
    let mut all = BTreeMap::new();
    if let Some(id) = plan.rollout
        && plan.awaits_start()
        && let Some(rollout) = db.rollout(id).await?
    {
        let members = db.workspaces_named(&Vec::from_iter(rollout.stages.iter().flatten().map(String::as_str))).await?;
        all.extend(members.into_iter().map(|member| (member.name.clone(), (member, true))));
    }
    if let Some(source) = &workspace.settings.source {
        let followers = followers(app, workspace, source, plan.kind.pull_request()).await?;
        all.extend(
            followers.into_iter().map(|(found, is_at_head)| (found.name.clone(), (Arc::new(found), is_at_head))),
        );
    }
    let mut clusters = db.cluster_aliases(&workspace.settings.cluster).await?;
    clusters.push(workspace.settings.cluster.clone());
    all.retain(|_, (other, _)| clusters.contains(&other.settings.cluster));

    let mut members = Vec::new();
    let mut serves = HashSet::new();
    for (other, is_at_head) in all.into_values() {
        let theirs = match plan.kind.pull_request() {
            Some(number) => {
                let commit = plan.inputs.commit.as_ref().map(|commit| &commit.id);
                match other.previews.get(&number).filter(|preview| Some(&preview.commit) == commit) {
                    Some(preview) if !preview.errors.is_empty() => None,
                    Some(Preview { plan: Some(id), .. }) => {
                        serves.insert(*id);
                        db.plan(*id).await?
                    }
                    _ => continue,
                }
            }
            None if !is_at_head || !other.source_status.errors.is_empty() => None,
            None if other.is_desired_applied() => continue,
            None => {
                serves.extend(other.latest_plan);
                let new_id = || PlanId(Uuid::new_v4());
                let edit =
                    Edit::new(Workspace::clone(&other), Vec::new(), Arc::default(), SYSTEM, plan.created_at, new_id);
                Some(planning::draft(&edit, Kind::Push))
            }
        };
        members.push(Member { workspace: other, plan: theirs, declared: Mutex::default() });
    }
    Ok(Company { members, serves, until: Instant::now() + FRESH })
}

/// The followers of the branch, each with whether it is at the same commit. A sync reaches them one by one.
async fn followers(
    app: &App,
    own: &Workspace,
    source: &Source,
    pull_request: Option<u64>,
) -> Result<Vec<(Workspace, bool)>> {
    let mut db = app.store.read();
    let repository = source.repository.clone();
    let deadline = Instant::now() + PATIENCE;
    let mut tries = 0;
    loop {
        let is_under_way = match pull_request {
            Some(number) => db.job_is_pending(&PreviewPullRequest { repository: repository.clone(), number }).await?,
            None => db.job_is_pending(&SyncRepository { repository: repository.clone() }).await?,
        };
        let mut all = db.workspaces_of_repository(&repository).await?;
        all.retain(|other| other.settings.source.as_ref().is_some_and(|theirs| theirs.branch == source.branch));
        let head = all.iter().find(|found| found.id == own.id).unwrap_or(own).source_status.commit.clone();
        let is_at_head = |other: &Workspace| other.source_status.commit == head;
        let is_complete = pull_request.is_none() && all.iter().all(is_at_head);
        if is_complete || !is_under_way || Instant::now() > deadline {
            return Ok(all
                .into_iter()
                .map(|other| {
                    let is_at_head = is_at_head(&other);
                    (other, is_at_head)
                })
                .collect());
        }
        tokio::time::sleep(nth_pause(doubling(Duration::from_millis(20), Duration::from_secs(2)), tries)).await;
        tries += 1;
    }
}
