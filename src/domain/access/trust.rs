//! Which CI jobs a trust admits, and which trusts would admit a stranger's.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::identity::{Claims, GOOGLE, texts};
use crate::domain::Grant;

/// `job_workflow_ref` and `ci_config_ref_uri` are left out, since a stranger's job can run a public workflow.
const PUBLIC_ISSUERS: [PublicIssuer; 5] = [
    PublicIssuer {
        addresses: &["https://token.actions.githubusercontent.com", "https://codeberg.org/api/actions"],
        owner_claims: &[
            "repository_id",
            "repository_owner_id",
            "repository",
            "repository_owner",
            "workflow_ref",
            "enterprise",
            "enterprise_id",
        ],
        subject_starts: &["repo:", "repository_id:", "repository_owner:", "repository_owner_id:"],
    },
    PublicIssuer {
        addresses: &["https://gitlab.com"],
        owner_claims: &[
            "project_id",
            "namespace_id",
            "project_path",
            "namespace_path",
            "job_project_id",
            "job_namespace_id",
            "job_project_path",
            "job_namespace_path",
        ],
        subject_starts: &["project_path:", "project_id:"],
    },
    PublicIssuer {
        addresses: &["https://agent.buildkite.com"],
        owner_claims: &["organization_slug", "organization_id", "pipeline_id", "cluster_id"],
        subject_starts: &["organization:"],
    },
    PublicIssuer {
        addresses: &["https://app.terraform.io", "https://app.eu.terraform.io"],
        owner_claims: &[
            "terraform_organization_id",
            "terraform_organization_name",
            "terraform_project_id",
            "terraform_workspace_id",
        ],
        subject_starts: &["organization:"],
    },
    PublicIssuer { addresses: &[GOOGLE], owner_claims: &["sub", "hd"], subject_starts: &[] },
];
/// Whoever gets a token can choose these, or has the same as everyone else.
const SAY_NOTHING: [&str; 6] = ["iss", "aud", "exp", "iat", "nbf", "jti"];

/// A job whose claims match every pattern gets the grants.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Trust {
    pub claims: BTreeMap<String, String>,
    pub grants: Vec<Grant>,
}

/// An issuer that gives a token to anyone who signs up.
struct PublicIssuer {
    addresses: &'static [&'static str],
    /// Their values start with the name or the id of the job's owner or project. The first is the one to suggest.
    owner_claims: &'static [&'static str],
    /// `sub` names the owner or the project after one of these.
    subject_starts: &'static [&'static str],
}

impl Trust {
    /// Why it would admit a stranger's job from `issuer`, as the end of a sentence about its claims. Such a trust cannot
    /// be saved, and one that an older version saved does not count.
    pub fn flaw(&self, issuer: &str) -> Option<String> {
        let address = issuer.trim_end_matches('/').to_ascii_lowercase();
        match PUBLIC_ISSUERS.iter().find(|public| public.addresses.contains(&address.as_str())) {
            Some(public) if self.fixes_owner(public) => None,
            Some(public) => Some(format!(
                "must fix the job's owner or project, as by {:?}, since anyone can get a token from {address}",
                public.owner_claims[0]
            )),
            None if self.keeps_anybody_out() => None,
            None => Some("must narrow down whose job it is, as by its repository".to_owned()),
        }
    }

    pub fn matches(&self, claims: &Claims) -> bool {
        self.claims.iter().all(|(name, pattern)| texts(claims, name).iter().any(|text| matches(pattern, text)))
    }

    fn fixes_owner(&self, issuer: &PublicIssuer) -> bool {
        self.claims.iter().any(|(name, pattern)| match name.as_str() {
            name if issuer.owner_claims.contains(&name) => starts_with_a_whole_name(pattern),
            "sub" => {
                let mut rests = issuer.subject_starts.iter().filter_map(|start| pattern.strip_prefix(start));
                rests.any(starts_with_a_whole_name)
            }
            // The domain of a service account's address is its project.
            "email" if issuer.addresses == [GOOGLE] => pattern.split_once('@').is_some_and(|(account, domain)| {
                !domain.contains('*') && (!account.contains('*') || domain.ends_with(".iam.gserviceaccount.com"))
            }),
            _ => false,
        })
    }

    fn keeps_anybody_out(&self) -> bool {
        self.claims.iter().any(|(name, pattern)| {
            let mut starts = PUBLIC_ISSUERS.iter().flat_map(|issuer| issuer.subject_starts);
            let after_start = starts.find_map(|start| pattern.strip_prefix(start));
            let own_part = if name == "sub" { after_start.unwrap_or(pattern) } else { pattern };
            !SAY_NOTHING.contains(&name.as_str()) && own_part.chars().any(char::is_alphanumeric)
        })
    }
}

/// `acme/*` does, and `acme*` does not, since anyone can register `acme-x`.
fn starts_with_a_whole_name(pattern: &str) -> bool {
    pattern.split(['/', ':', '@']).next().is_some_and(|name| !name.is_empty() && !name.contains('*'))
}

/// `*` matches any text, and every other character only itself.
fn matches(pattern: &str, text: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(rest) = text.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)).is_some_and(|rest| rest.ends_with(last))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_star_is_special_in_a_pattern() {
        for (pattern, text, expected) in [
            ("acme/infra", "acme/infra", true),
            ("acme/infra", "acme/infra-fork", false),
            ("acme/*", "acme/a/b:c", true),
            ("acme/*", "not-acme/a", false),
            ("*:ref:*/main", "repo:a:ref:refs/heads/main", true),
            ("ab*ba", "aba", false),
            ("v?.[0-9]", "v1.2", false),
        ] {
            assert_eq!(matches(pattern, text), expected, "{pattern} on {text}");
        }
    }

    #[test]
    fn a_trust_in_a_public_issuer_must_fix_the_owner_or_the_project() {
        let github = "https://token.actions.githubusercontent.com";
        for (issuer, claim, pattern, is_sound) in [
            (github, "ref", "refs/heads/main", false),
            (github, "actor", "ana", false),
            (github, "job_workflow_ref", "acme/ci/.github/workflows/plan.yml@refs/heads/main", false),
            (github, "repository", "*/infra", false),
            (github, "repository", "acme*", false),
            (github, "repository_id", "12*", false),
            (github, "sub", "repo:*:ref:refs/heads/main", false),
            (github, "sub", "*:acme/infra:*", false),
            (github, "sub", "repo:acme*/infra:*", false),
            (github, "project_id", "7", false),
            ("https://Token.Actions.GitHubUserContent.com/", "ref", "refs/heads/main", false),
            (github, "repository_id", "123", true),
            (github, "repository", "acme/*", true),
            (github, "repository_owner", "acme", true),
            (github, "sub", "repo:acme/infra:*", true),
            (github, "sub", "repo:acme@12/*", true),
            ("https://token.actions.githubusercontent.com/an-enterprise", "ref", "refs/heads/main", true),
            ("https://gitlab.com", "ref_protected", "true", false),
            ("https://gitlab.com", "namespace_path", "acme*", false),
            ("https://gitlab.com", "project_path", "acme/team/*", true),
            ("https://gitlab.com", "sub", "project_path:acme/infra:ref_type:branch:*", true),
            ("https://agent.buildkite.com", "pipeline_slug", "deploy", false),
            ("https://agent.buildkite.com", "sub", "organization:acme:pipeline:*", true),
            ("https://app.terraform.io", "terraform_workspace_name", "prod", false),
            (GOOGLE, "email", "*@gmail.com", false),
            (GOOGLE, "email", "ci@*.iam.gserviceaccount.com", false),
            (GOOGLE, "email", "*@acme.iam.gserviceaccount.com", true),
            ("https://gitlab.example.invalid", "ref_protected", "true", true),
            ("https://gitlab.example.invalid", "sub", "project_path:*", false),
            ("https://gitlab.example.invalid", "aud", "kvplan", false),
        ] {
            let trust = Trust { claims: [(claim.to_owned(), pattern.to_owned())].into(), grants: Vec::new() };
            assert_eq!(trust.flaw(issuer).is_none(), is_sound, "{claim} = {pattern} at {issuer}");
        }
    }
}
