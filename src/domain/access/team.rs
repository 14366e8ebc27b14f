//! A team: the bounds within which the admins of its workspaces need no admin on `*`.
//!
//! The promise: whatever a team's admin does, the server reaches no path, cluster, repository, job or address that an
//! admin on `*` has not named, and no workspace or prefix belongs to two teams.

use serde::{Deserialize, Serialize};

use crate::domain::{Refusal, Settings, SettingsPatch};
use crate::model::{Globs, Role, Rules, Witness, find_name};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Team {
    pub name: String,
    /// Globs of names.
    pub workspaces: Vec<String>,
    /// As in a workspace's `allowed_prefixes`.
    pub prefixes: Vec<String>,
    pub clusters: Vec<String>,
    pub repositories: Vec<String>,
    /// Globs of the Nomad jobs that may be its canaries.
    pub jobs: Vec<String>,
}

/// What a workspace keeps of its team, so that a plan need not read the team.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub team: String,
    pub prefixes: Vec<String>,
    pub clusters: Vec<String>,
}

impl Membership {
    pub fn allows(&self, path: &str) -> bool {
        Rules { allowed_prefixes: Some(self.prefixes.clone()), ..Rules::default() }.allows(path)
    }
}

impl Team {
    pub fn names(&self) -> Globs {
        Globs::new(&self.workspaces).unwrap_or_default()
    }

    pub fn membership(&self) -> Membership {
        Membership { team: self.name.clone(), prefixes: self.prefixes.clone(), clusters: self.clusters.clone() }
    }

    /// Whether every name that the globs could ever match is the team's.
    pub fn holds_all(&self, globs: &[String]) -> bool {
        find_name(&[globs], &self.workspaces) == Witness::None
    }

    /// `path` is a key, or an entry of `allowed_prefixes`.
    pub fn allows(&self, path: &str) -> bool {
        self.membership().allows(path)
    }

    /// For a team's admin who changes the settings of one of its workspaces. `old` is `None` if that is new.
    pub fn check_settings(&self, patch: &SettingsPatch, old: Option<&Settings>) -> Result<(), Refusal> {
        let base = old.cloned().unwrap_or_default();
        let new = patch.clone().over(base.clone());
        let asks_more = new.verify != base.verify && patch.adds_address_to_verify(&base);
        if asks_more || new.notifications != base.notifications {
            let on = "all workspaces (*), since the server would reach an address or run a query".to_owned();
            return Err(Refusal::Forbidden { role: Role::Admin, on });
        }
        // After the team has been narrowed, what lies outside it may stay as it is.
        let has_moved =
            old.is_none() || (&new.cluster, &new.allowed_prefixes) != (&base.cluster, &base.allowed_prefixes);
        if has_moved && let Some(excess) = self.place_outside(&new) {
            return Err(self.refusal(excess));
        }
        if new.source != base.source
            && let Some(excess) = self.source_outside(&new)
        {
            return Err(self.refusal(excess));
        }
        // On another cluster, the same name stands for a job of another Nomad.
        let kept_jobs = if new.cluster == base.cluster { base.canary_jobs() } else { &[] };
        let added_jobs = new.canary_jobs().iter().filter(|job| !kept_jobs.contains(job));
        self.job_outside(added_jobs).map_or(Ok(()), |excess| Err(self.refusal(excess)))
    }

    /// The first of these settings that lies outside the team, as the subject of a sentence.
    pub fn first_outside(&self, settings: &Settings) -> Option<String> {
        self.place_outside(settings)
            .or_else(|| self.source_outside(settings))
            .or_else(|| self.job_outside(settings.canary_jobs()))
    }

    pub fn refusal(&self, what: String) -> Refusal {
        Refusal::OutsideTeam { what, team: self.name.clone() }
    }

    /// Refuses a prefix or a name that another team has too. `names` are those of the workspaces.
    ///
    /// `*-pay-*` and `*-web-*` share names such as `a-pay-web-b`, as any two such globs do. So globs may cross, as long
    /// as no workspace has a name that both match, and neither lies wholly within the other team.
    pub fn check_apart(&self, other: &Self, names: &[&str]) -> Result<(), Refusal> {
        let conflict = |what: String| {
            Err(Refusal::TeamConflict(format!(
                "the teams {:?} and {:?} would both claim {what}",
                self.name, other.name
            )))
        };
        for (inner, outer) in [(self, other), (other, self)] {
            if let Some(prefix) = inner.prefixes.iter().find(|prefix| outer.allows(prefix)) {
                return conflict(format!("the prefix {prefix:?}"));
            }
            if let Some(glob) = inner.workspaces.iter().find(|glob| outer.holds_all(std::slice::from_ref(glob))) {
                return conflict(format!("the names {glob:?}"));
            }
        }
        let own = self.names();
        let theirs = other.names();
        match names.iter().find(|name| own.matches(name) && theirs.matches(name)) {
            Some(name) => conflict(format!("the workspace {name:?}")),
            None => Ok(()),
        }
    }

    fn place_outside(&self, settings: &Settings) -> Option<String> {
        if !self.clusters.contains(&settings.cluster) {
            return Some(format!("the cluster {:?}", settings.cluster));
        }
        let prefix = settings.allowed_prefixes.iter().flatten().find(|prefix| !self.allows(prefix))?;
        Some(format!("the prefix {prefix:?}"))
    }

    fn source_outside(&self, settings: &Settings) -> Option<String> {
        let source = settings.source.as_ref()?;
        if !self.repositories.contains(&source.repository) {
            return Some(format!("the repository {:?}", source.repository));
        }
        let prefix = source.prefix().unwrap_or_default();
        let leads_inside = self.allows(&prefix) || self.prefixes.iter().any(|own| own.starts_with(&prefix));
        (!leads_inside).then(|| format!("the prefix {prefix:?}"))
    }

    /// `default/pay-api` names fewer jobs than `pay-api` does, so a glob that allows the second allows the first.
    fn job_outside<'a>(&self, entries: impl IntoIterator<Item = &'a String>) -> Option<String> {
        let allowed = Globs::new(&self.jobs).unwrap_or_default();
        let is_allowed = |entry: &str| {
            let mut tails = entry.match_indices('/').take(2).map(|(at, _)| &entry[at + 1..]);
            allowed.matches(entry) || tails.any(|tail| allowed.matches(tail))
        };
        let job = entries.into_iter().find(|entry| !is_allowed(entry))?;
        Some(format!("the job {job:?}"))
    }
}

/// The team of the workspace that has, or is to have, this name.
pub fn claiming<'a>(teams: impl IntoIterator<Item = &'a Team>, name: &str) -> Result<Option<&'a Team>, Refusal> {
    match Vec::from_iter(teams.into_iter().filter(|team| team.names().matches(name)))[..] {
        [] => Ok(None),
        [only] => Ok(Some(only)),
        [one, other, ..] => Err(Refusal::TeamConflict(format!(
            "the teams {:?} and {:?} would both claim the workspace {name:?}",
            one.name, other.name
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::verification::canary::Canary;
    use crate::domain::verification::verify::{Probe, Verify};
    use crate::domain::{Actor, Grant, Notification, Secret, Source};

    fn team(name: &str, glob: &str, prefix: &str) -> Team {
        Team {
            name: name.to_owned(),
            workspaces: vec![glob.to_owned()],
            prefixes: vec![prefix.to_owned()],
            clusters: vec!["default".to_owned()],
            repositories: vec!["infra".to_owned()],
            jobs: vec!["pay-*".to_owned(), "billing/*".to_owned()],
        }
    }

    #[test]
    fn two_teams_share_no_prefix_and_no_workspace() {
        let pay = team("pay", "*-pay-*", "prod/pay");
        for (glob, prefix, is_apart) in [
            ("*-web-*", "prod/web/", true),
            ("*-web-*", "prod/payroll/", true),
            ("*-web-*", "prod/pay/db/", false),
            ("*-web-*", "prod/", false),
            ("prod-pay-*", "prod/web/", false),
            ("*", "prod/web/", false),
            ("dev-*", "dev/", true),
            ("prod-*", "prod/web/", false),
        ] {
            let verdict = pay.check_apart(&team("other", glob, prefix), &["prod-pay-api"]);
            assert_eq!(verdict.is_ok(), is_apart, "{glob} {prefix}");
        }
        assert!(claiming(&[pay, team("web", "*-web-*", "web/")], "a-pay-web-b").is_err());
    }

    #[test]
    fn a_grant_that_only_crosses_a_teams_globs_makes_nobody_its_admin() {
        for (glob, new_name, is_admin) in [
            ("*-pay-*", "prod-pay-new", true),
            ("prod-pay-new", "prod-pay-new", true),
            ("*-*", "prod-pay-new", true),
            ("dev-*", "dev-pay-new", true),
            ("prod-*", "prod-pay-new", false),
            ("*-web-*", "a-web-pay-b", false),
        ] {
            let actor = Actor::new("ana".to_owned(), vec![Grant { role: Role::Admin, workspaces: glob.to_owned() }]);
            let workspaces = vec!["dev-pay-api".to_owned(), "prod-web-api".to_owned()];
            let actor = actor.among_teams(vec![team("pay", "*-pay-*", "prod/pay/")], workspaces);
            assert_eq!(actor.team_of(new_name).is_ok(), is_admin, "{glob}");
            assert_eq!(actor.team_covering(&[new_name.to_owned()]).is_ok(), is_admin, "{glob}");
            assert_eq!(actor.may_serve_a_team().is_ok(), is_admin, "{glob}");
        }
    }

    #[test]
    fn a_teams_admin_stays_within_its_bounds() {
        let pay = team("pay", "*-pay-*", "prod/pay/");
        let prefixes = |entry: &str| SettingsPatch { allowed_prefixes: Some(Some(vec![entry.into()])), ..none() };
        let source = |repository: &str| {
            let source = Source { repository: repository.into(), branch: "main".into(), fields: "{}".into() };
            SettingsPatch { source: Some(Some(source)), ..none() }
        };
        let url = Secret::new("http://127.0.0.1:1/");
        let receiver = Notification { url, secret: None, events: None, format: Default::default() };
        for (index, (patch, is_allowed)) in [
            (prefixes("prod/pay/api/"), true),
            (prefixes("prod/pay/"), true),
            (prefixes("prod/pay"), false),
            (prefixes("prod/payroll/"), false),
            (prefixes(""), false),
            (SettingsPatch { allowed_prefixes: Some(None), ..none() }, true),
            (SettingsPatch { cluster: Some("other".into()), ..none() }, false),
            (source("infra"), true),
            (source("secrets"), false),
            (SettingsPatch { notifications: Some(Vec::new()), ..none() }, true),
            (SettingsPatch { notifications: Some(vec![receiver]), ..none() }, false),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(pay.check_settings(&patch, None).is_ok(), is_allowed, "case {index}");
        }
        // On a cluster that the team has lost, even its own prefixes are not its to allow.
        let stranded = Settings { cluster: "other".into(), ..Settings::default() };
        assert!(pay.check_settings(&none(), Some(&stranded)).is_ok());
        assert!(pay.check_settings(&prefixes("prod/pay/"), Some(&stranded)).is_err());
    }

    #[test]
    fn a_teams_admin_adds_only_its_jobs_and_no_address() {
        let pay = Team { clusters: vec!["default".into(), "other".into()], ..team("pay", "*-pay-*", "prod/pay/") };
        let verify = |job: &str, http: &[Probe]| {
            let canary = Canary { jobs: vec![job.to_owned()], steps: Canary::DEFAULT_STEPS.into() };
            Some(Verify { canary: Some(canary), http: http.to_vec(), ..Verify::default() })
        };
        let patch = |job: &str, http: &[Probe]| SettingsPatch { verify: Some(verify(job, http)), ..none() };
        for (job, is_allowed) in [
            ("pay-api", true),
            ("default/pay-api", true),
            ("prod/default/pay-api", true),
            ("billing/api", true),
            ("prod/billing/api", true),
            ("api", false),
            ("pay-namespace/web", false),
            ("billing/default/web", false),
        ] {
            assert_eq!(pay.check_settings(&patch(job, &[]), None).is_ok(), is_allowed, "{job}");
        }
        let probes = [Probe { url: "http://127.0.0.1:1/".to_owned(), status: 200, contains: None }];
        assert!(pay.check_settings(&patch("pay-api", &probes), None).is_err());

        // What an admin on `*` has named may stay, but does not go along to another cluster.
        let given = Settings { verify: verify("web", &probes), ..Settings::default() };
        assert_eq!(pay.first_outside(&given).as_deref(), Some("the job \"web\""));
        assert!(pay.check_settings(&patch("web", &[]), Some(&given)).is_ok());
        assert!(pay.check_settings(&patch("pay-api", &probes), Some(&given)).is_ok());
        assert!(pay.check_settings(&SettingsPatch { cluster: Some("other".into()), ..none() }, Some(&given)).is_err());
    }

    fn none() -> SettingsPatch {
        SettingsPatch::default()
    }
}
