//! Keeps up with one source of readers. Whoever asks waits only so long, and then takes what was last known.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::error::Elapsed;
use tokio::time::{Instant, timeout_at};

use super::known::{Known, News};
use super::nomad_jobs::{self, NomadJobs};
use super::template_files;
use crate::app::compute::compute;
use crate::app::configs::mirrors::Mirrors;
use crate::app::consul::connection::globs;
use crate::app::error::Result;
use crate::clients::nomad;
use crate::readers::{Program, Reader};
use crate::store::Store;
use crate::store::records::{ReaderKind, ReaderSource};

/// A forge can take seconds for a fetch, so a branch that was fetched this recently counts as known meanwhile.
const BRANCH_STAYS_FRESH: Duration = Duration::from_secs(120);

pub struct Follower {
    pub source: ReaderSource,
    store: Store,
    mirrors: Mirrors,
    /// `None` for a source whose record says all there is to know. One refresh at a time holds it.
    remote: Option<Mutex<Remote>>,
    status: watch::Sender<Status>,
    /// For verifications, which must not wait for a refresh.
    nomad: OnceLock<std::result::Result<nomad::Client, String>>,
}

struct Remote {
    known: Known,
    /// The origins whose change the database does not have yet.
    unstored: BTreeSet<String>,
    nomad: Option<NomadJobs>,
}

#[derive(Default)]
struct Status {
    readers: Arc<[Arc<Reader>]>,
    /// When the last refresh that has ended began. It has seen all that happened before then.
    as_of: Option<Instant>,
    /// Why that refresh failed.
    problem: Option<String>,
    /// When the refresh that is under way began.
    busy_since: Option<Instant>,
    /// When the source last gave a sign of life.
    last_sign: Option<Instant>,
}

/// How long a caller waits for a source.
#[derive(Clone, Copy, Default)]
pub struct Patience {
    /// For any sign that it is there.
    pub first_sign: Duration,
    pub whole: Duration,
    /// An answer of this age will do, and the source is then not asked.
    pub accepted_age: Duration,
}

/// A refresh that has been asked for.
pub struct Asked {
    pub follower: Arc<Follower>,
    /// The answer has to show all that happened before this time.
    at: Instant,
    sign_due: Instant,
    deadline: Instant,
}

pub struct Answer {
    /// In order of name.
    pub readers: Arc<[Arc<Reader>]>,
    /// Set if the readers are only those that were last known.
    pub problem: Option<String>,
}

impl Follower {
    pub async fn load(source: ReaderSource, store: Store, mirrors: Mirrors) -> Result<Self> {
        let named = |program| Arc::from([Arc::new(Reader { name: source.name.clone(), program })]);
        let mut remote = None;
        let readers = match &source.kind {
            ReaderKind::Traefik { root, api } => {
                let instances = u32::try_from(api.len()).ok().filter(|count| *count > 0);
                named(Program::Traefik { root: root.clone(), instances })
            }
            ReaderKind::Declared { needs, reads } => {
                named(Program::Declared { needs: needs.clone(), reads: globs(reads)? })
            }
            ReaderKind::Templates(templates) if templates.repository.is_none() => {
                let templates = templates.clone();
                Known::new(&source.name, compute(move || template_files::given(&templates)).await?).readers()
            }
            ReaderKind::Templates(_) | ReaderKind::Nomad(_) => {
                let known = Known::new(&source.name, store.read().known_readers(&source.name).await?);
                let readers = known.readers();
                remote = Some(Mutex::new(Remote { known, unstored: BTreeSet::new(), nomad: None }));
                readers
            }
        };
        let status = watch::Sender::new(Status { readers, ..Status::default() });
        Ok(Self { source, store, mirrors, remote, status, nomad: OnceLock::new() })
    }

    pub fn nomad(&self) -> std::result::Result<&nomad::Client, String> {
        let connect = || match &self.source.kind {
            ReaderKind::Nomad(access) => nomad_jobs::client(access).map_err(|error| error.to_string()),
            _ => Err("its source of readers is no longer a Nomad".to_owned()),
        };
        self.nomad.get_or_init(connect).as_ref().map_err(String::clone)
    }

    /// Starts a refresh, which goes on whether or not anyone waits for it. Those who ask meanwhile share the next.
    pub fn ask(self: Arc<Self>, patience: Patience) -> Asked {
        let now = Instant::now();
        let at = now.checked_sub(patience.accepted_age).unwrap_or(now);
        let Status { busy_since, last_sign, as_of, .. } = *self.status.borrow();
        // Nobody waits for a source that has been silent to an earlier caller for as long already.
        let silent_since = busy_since.filter(|since| last_sign < Some(*since)).unwrap_or(now);
        if self.remote.is_some() && as_of < Some(at) {
            tokio::spawn(self.clone().refresh(at));
        }
        Asked { follower: self, at, sign_due: silent_since + patience.first_sign, deadline: now + patience.whole }
    }

    async fn refresh(self: Arc<Self>, asked_at: Instant) {
        let Some(remote) = &self.remote else { return };
        let mut remote = remote.lock().await;
        if self.status.borrow().as_of >= Some(asked_at) {
            return;
        }
        let began = Instant::now();
        self.status.send_modify(|status| status.busy_since = Some(began));
        let (news, problem) = match self.read(&mut remote).await {
            Ok(news) => (news, None),
            Err(problem) => (News::default(), Some(problem)),
        };
        let has_news = news.origins().next().is_some();
        remote.unstored.extend(news.origins().cloned());
        remote.known.take_in(news);
        self.status.send_modify(|status| {
            if let Some(problem) = problem.as_ref().filter(|_| status.problem.is_none()) {
                tracing::warn!(source = self.source.name, problem, "a source of readers does not answer");
            }
            if has_news {
                status.readers = remote.known.readers();
            }
            status.as_of = Some(began);
            status.problem = problem;
            status.busy_since = None;
        });
        if let Err(error) = self.store_changes(&mut remote).await {
            tracing::warn!(source = self.source.name, %error, "what is known of its readers could not be stored");
        }
    }

    async fn read(&self, remote: &mut Remote) -> std::result::Result<News, String> {
        match &self.source.kind {
            ReaderKind::Nomad(access) => {
                let jobs = match &mut remote.nomad {
                    Some(jobs) => jobs,
                    unset => unset.insert(NomadJobs::new(access).map_err(|error| error.to_string())?),
                };
                let index = jobs.index().await.map_err(|error| error.to_string())?;
                self.status.send_modify(|status| status.last_sign = Some(Instant::now()));
                jobs.read(index, remote.known.by_origin()).await.map_err(|error| error.to_string())
            }
            ReaderKind::Templates(templates) => {
                template_files::fetch(&self.store, &self.mirrors, templates, remote.known.by_origin()).await
            }
            ReaderKind::Traefik { .. } | ReaderKind::Declared { .. } => Ok(News::default()),
        }
    }

    async fn store_changes(&self, remote: &mut Remote) -> Result<()> {
        if remote.unstored.is_empty() {
            return Ok(());
        }
        let mut tx = self.store.begin().await?;
        for origin in &remote.unstored {
            match remote.known.by_origin().get(origin) {
                Some(found) => tx.known_readers_put(&self.source.name, found).await?,
                None => tx.known_readers_delete(&self.source.name, origin).await?,
            }
        }
        tx.commit().await?;
        remote.unstored.clear();
        Ok(())
    }
}

impl Asked {
    pub async fn answer(&self) -> Answer {
        let is_fresh = self.follower.remote.is_none() || self.wait().await.is_ok();
        let status = self.follower.status.borrow();
        let is_recent_branch = matches!(self.follower.source.kind, ReaderKind::Templates(_))
            && status.as_of.is_some_and(|as_of| as_of.elapsed() < BRANCH_STAYS_FRESH);
        let is_late = !is_fresh && !is_recent_branch;
        let problem = status.problem.clone().or(is_late.then(|| "it has not answered in time".to_owned()));
        Answer { readers: status.readers.clone(), problem }
    }

    async fn wait(&self) -> std::result::Result<(), Elapsed> {
        let mut status = self.follower.status.subscribe();
        let since = Some(self.at);
        timeout_at(self.sign_due, status.wait_for(|status| status.last_sign >= since || status.as_of >= since))
            .await
            .map(drop)?;
        timeout_at(self.deadline, status.wait_for(|status| status.as_of >= since)).await.map(drop)
    }
}
