//! Which readers a plan's verification will follow, from the survey of what the plan does to them.

use super::group::Group;
use super::{Proof, Traefik, Unproven};
use crate::domain::plan::readers::Survey;
use crate::domain::verification::verify::Verify;
use crate::model::{Code, Diagnostic};
use crate::readers::{AffectedTask, Effect, Impact, JobKind, JobName, Witness};

/// Each job costs three requests to Nomad in each reading.
const MOST_GROUPS: usize = 100;
const MOST_UNPROVEN: usize = 100;
const MOST_WARNINGS: usize = 10;

impl Proof {
    /// `survey` is `None` if the cluster has no source of readers. `earlier` is a proof that has not passed, whose
    /// unfinished work this one takes over.
    pub(in crate::domain) fn expected(verify: &Verify, survey: Option<&Survey>, earlier: Option<&Self>) -> Self {
        let mut proof = Self::default();
        proof.steps.extend(verify.canary.iter().flat_map(|canary| &canary.steps));
        if let Some(earlier) = earlier {
            proof.take_over(verify, earlier);
        }
        let Some(survey) = survey else {
            proof.doubt = Some("no source of readers is on the workspace's cluster".to_owned());
            return proof;
        };
        proof.doubt = survey.unanswered.first().map(|subject| format!("{subject} did not answer before the apply"));
        for impact in &survey.impacts {
            if let Some(reason) = proof.follow(verify, impact)
                && proof.unproven.len() < MOST_UNPROVEN
            {
                proof.unproven.push(Unproven { name: impact.name.clone(), reason: reason.to_owned() });
            }
        }
        proof
    }

    /// For a plan that only delivers. It passes no value, so it need not be sure that it knows every reader.
    pub(in crate::domain) fn without_doubt(self) -> Self {
        Self { doubt: None, ..self }
    }

    fn take_over(&mut self, verify: &Verify, earlier: &Self) {
        for group in &earlier.groups {
            let mut group = group.clone();
            group.is_affected = false;
            group.is_stepped &= is_listed(verify, &group.job);
            self.groups.push(group);
        }
        self.traefiks.extend(earlier.traefiks.iter().map(|old| Traefik { loaded: 0, stalled_ms: 0, ..old.clone() }));
    }

    /// Adds the reader. Returns why nothing will show that it has the change, if that is so.
    fn follow(&mut self, verify: &Verify, impact: &Impact) -> Option<&'static str> {
        match &impact.witness {
            Some(Witness::Nomad(task)) => self.follow_task(verify, impact, task),
            Some(Witness::Traefik) => {
                if self.traefiks.iter().all(|traefik| traefik.name != impact.name) {
                    let instances = impact.instances.unwrap_or(0);
                    let name = impact.name.clone();
                    self.traefiks.push(Traefik { name, plans: Vec::new(), instances, loaded: 0, stalled_ms: 0 });
                }
                None
            }
            None => Some("kvplan cannot ask it what it has loaded"),
        }
    }

    fn follow_task(&mut self, verify: &Verify, impact: &Impact, task: &AffectedTask) -> Option<&'static str> {
        let place = &task.place;
        if place.kind == JobKind::Batch {
            return Some("it is of a batch job, whose next run takes the change");
        }
        let job = JobName::of(&impact.name, place);
        let is_listed = is_listed(verify, &job);
        let is_stepped = is_listed && place.kind == JobKind::Service && task.reloading_file.is_none();
        let known = self.groups.iter().position(|group| group.job == job && group.name == place.group);
        if known.is_none() && !is_stepped && self.groups.len() >= MOST_GROUPS {
            self.doubt =
                Some(format!("the plan affects more than {MOST_GROUPS} groups of Nomad's, too many to follow"));
            return Some("too many others are followed");
        }
        let index = known.unwrap_or(self.groups.len());
        if known.is_none() {
            self.groups.push(Group::new(job, place.group.clone()));
        }
        let group = &mut self.groups[index];
        if !group.is_affected {
            group.is_affected = true;
            group.reloading_tasks.clear();
        }
        group.is_stepped |= is_stepped;
        group.owed = group.owed.max(impact.instances.unwrap_or(0));
        if task.reloading_file.is_some() {
            group.splay_seconds = group.splay_seconds.max(task.splay_seconds);
        }
        if task.is_sure_to_reload {
            group.reloading_tasks.insert(place.task.clone());
        }
        if is_stepped || task.is_sure_to_reload {
            None
        } else if impact.effect != Effect::Rewrites {
            Some("kvplan cannot tell whether Nomad will restart or signal it")
        } else if is_listed {
            Some("it is of a system job, and Nomad does not replace an allocation of one that is stopped")
        } else {
            Some("Nomad neither restarts nor signals it, so it may keep the old values until it next starts")
        }
    }
}

/// Warns of each task of a listed job whose instances would all take the change at once.
pub(in crate::domain) fn warnings(verify: &Verify, survey: &Survey) -> Vec<Diagnostic> {
    let warning = |impact: &Impact| {
        let Some(Witness::Nomad(AffectedTask { place, reloading_file: Some(file), .. })) = &impact.witness else {
            return None;
        };
        let summary = format!("Nomad reloads all instances of {} by itself, so none can go first", impact.name);
        let detail = format!(
            "In the job {:?}, group {:?}, task {:?}, give the template for {file:?} this line: change_mode = \"noop\"",
            place.job, place.group, place.task
        );
        let is_meant_for_steps = place.kind == JobKind::Service && is_listed(verify, &JobName::of(&impact.name, place));
        is_meant_for_steps.then(|| Diagnostic::warning(Code::RestartsByItself, summary).detail(detail))
    };
    survey.impacts.iter().filter_map(warning).take(MOST_WARNINGS).collect()
}

fn is_listed(verify: &Verify, job: &JobName) -> bool {
    verify.canary.as_ref().is_some_and(|canary| canary.lists(job))
}
