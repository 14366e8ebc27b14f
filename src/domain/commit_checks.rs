//! The one status that sums up what a commit does to all workspaces.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub commit: String,
    /// The branch that it is the head of, or the base of its pull request.
    pub branch: String,
    pub pull_request: Option<u64>,
    /// Those that it changes, by name. `None` until all have been looked at.
    pub workspaces: Option<BTreeMap<String, Finding>>,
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

impl Check {
    /// It is passed over before the check is complete, since completing it looks at each workspace again.
    pub fn update(&mut self, workspace: String, finding: Finding) {
        if let Some(workspaces) = &mut self.workspaces {
            workspaces.insert(workspace, finding);
        }
    }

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
        let finding = |verdict| Finding { verdict, url: format!("{verdict:?}") };
        let overall = |check: &Check| check.overall().map(|all| (all.verdict, all.description));
        let mut check = Check { commit: "c".into(), branch: "main".into(), pull_request: Some(7), workspaces: None };
        check.update("a".into(), finding(CheckState::Success));
        assert!(overall(&check).is_none() && !check.is_complete());

        check.workspaces = Some(BTreeMap::new());
        assert_eq!(overall(&check), Some((CheckState::Success, "No workspace changes".to_owned())));
        for (workspace, verdict, expected, description) in [
            ("a", CheckState::Pending, CheckState::Pending, "1 workspace changes; not all is done"),
            ("b", CheckState::Failure, CheckState::Failure, "2 workspaces change; see b"),
            ("b", CheckState::Success, CheckState::Pending, "2 workspaces change; not all is done"),
            ("a", CheckState::Success, CheckState::Success, "2 workspaces change"),
        ] {
            check.update(workspace.into(), finding(verdict));
            assert_eq!(overall(&check), Some((expected, description.to_owned())));
        }
    }
}
