//! The one status that sums up what a commit does to all workspaces.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// More than polling finds open pull requests, so that one is not forgotten and found again at once.
const MOST_COMMITS: usize = 500;

/// A repository's recent commits, oldest first.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Checks {
    pub repository: String,
    commits: Vec<Check>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub commit: String,
    /// The branch that it is the head of, or the base of its pull request.
    pub branch: String,
    pub pull_request: Option<u64>,
    /// Those that it changes, by name. `None` until all have been looked at.
    workspaces: Option<BTreeMap<String, Finding>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub verdict: CheckState,
    pub url: String,
}

/// The worst is the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckState {
    Success,
    Pending,
    Error,
    Failure,
}

#[derive(Debug, PartialEq)]
pub struct Overall {
    pub verdict: CheckState,
    pub description: String,
    /// That of the one workspace that decides the verdict, if only one does.
    pub url: Option<String>,
}

impl Checks {
    pub fn new(repository: &str) -> Self {
        Self { repository: repository.to_owned(), commits: Vec::new() }
    }

    pub fn get(&self, commit: &str, pull_request: Option<u64>) -> Option<&Check> {
        self.position(commit, pull_request).map(|position| &self.commits[position])
    }

    /// Whether the newest commit of a pull request is still being compared with the workspaces.
    pub fn is_looking_at(&self, pull_request: u64) -> bool {
        let newest = self.commits.iter().rfind(|check| check.pull_request == Some(pull_request));
        newest.is_some_and(|check| !check.is_complete())
    }

    /// Makes it the newest commit. `workspaces` is `None` while they are being looked at.
    pub fn put(
        &mut self,
        commit: &str,
        branch: &str,
        pull_request: Option<u64>,
        workspaces: Option<BTreeMap<String, Finding>>,
    ) {
        self.commits.retain(|check| (check.commit.as_str(), check.pull_request) != (commit, pull_request));
        self.commits.push(Check { commit: commit.to_owned(), branch: branch.to_owned(), pull_request, workspaces });
        self.commits.drain(..self.commits.len().saturating_sub(MOST_COMMITS));
    }

    /// It is passed over before the check is complete, since completing it looks at each workspace again.
    pub fn update(&mut self, commit: &str, pull_request: Option<u64>, workspace: &str, finding: Finding) {
        let position = self.position(commit, pull_request);
        if let Some(workspaces) = position.and_then(|position| self.commits[position].workspaces.as_mut()) {
            workspaces.insert(workspace.to_owned(), finding);
        }
    }

    fn position(&self, commit: &str, pull_request: Option<u64>) -> Option<usize> {
        self.commits.iter().rposition(|check| check.commit == commit && check.pull_request == pull_request)
    }
}

impl Check {
    pub fn is_complete(&self) -> bool {
        self.workspaces.is_some()
    }

    /// `None` until it is complete.
    pub fn overall(&self) -> Option<Overall> {
        let all = self.workspaces.as_ref()?;
        let verdict = all.values().map(|finding| finding.verdict).max().unwrap_or(CheckState::Success);
        let deciding: Vec<_> = all.iter().filter(|(_, finding)| finding.verdict == verdict).collect();
        let changed = match all.len() {
            0 => "No workspace changes".to_owned(),
            1 => "1 workspace changes".to_owned(),
            count => format!("{count} workspaces change"),
        };
        let description = match verdict {
            CheckState::Success => changed,
            // It names none, or each plan that ends would post it again.
            CheckState::Pending => format!("{changed}; not all is done"),
            CheckState::Error | CheckState::Failure => {
                format!(
                    "{changed}; see {}",
                    deciding.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")
                )
            }
        };
        let url = if let [(_, only)] = deciding[..] { Some(only.url.clone()) } else { None };
        Some(Overall { verdict, description, url })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worst_workspace_decides_once_all_are_looked_at() {
        let (mut checks, finding) = (Checks::new("infra"), |verdict| Finding { verdict, url: format!("{verdict:?}") });
        let overall =
            |checks: &Checks| checks.get("c", Some(7)).unwrap().overall().map(|all| (all.verdict, all.description));
        checks.put("c", "main", Some(7), None);
        checks.update("c", Some(7), "a", finding(CheckState::Success));
        assert!(overall(&checks).is_none() && checks.is_looking_at(7));

        checks.put("c", "main", Some(7), Some(BTreeMap::new()));
        assert_eq!(overall(&checks), Some((CheckState::Success, "No workspace changes".to_owned())));
        for (workspace, verdict, expected, description) in [
            ("a", CheckState::Pending, CheckState::Pending, "1 workspace changes; not all is done"),
            ("b", CheckState::Failure, CheckState::Failure, "2 workspaces change; see b"),
            ("b", CheckState::Success, CheckState::Pending, "2 workspaces change; not all is done"),
            ("a", CheckState::Success, CheckState::Success, "2 workspaces change"),
        ] {
            checks.update("c", Some(7), workspace, finding(verdict));
            assert_eq!(overall(&checks), Some((expected, description.to_owned())));
        }
        (0..MOST_COMMITS).for_each(|later| checks.put(&later.to_string(), "main", None, None));
        assert!(checks.get("c", Some(7)).is_none() && checks.get("0", None).is_some());
    }
}
