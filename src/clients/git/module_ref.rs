//! A module's `ref`, which Terraform hands to `git checkout` in a fresh clone.

use super::{Error, validate_branch};

/// How a clone names the branches of the repository that it was made from.
const TRACKING_PREFIXES: [&str; 3] = ["origin/", "remotes/origin/", "refs/remotes/origin/"];

pub(super) struct ModuleRef<'a> {
    name: &'a str,
    /// What leads on from the named commit, as in `~2` or `^{}`.
    pub steps: &'a str,
}

impl<'a> ModuleRef<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Error> {
        let (name, steps) = text.split_at(text.find(['~', '^']).unwrap_or(text.len()));
        let counts = steps.trim_end_matches("^{}").trim_end_matches("^{commit}");
        let is_valid = (name == "HEAD" || validate_branch(name).is_ok())
            && counts.bytes().all(|byte| byte.is_ascii_digit() || b"~^".contains(&byte));
        if !is_valid {
            return Err(Error::Invalid(format!("{text:?} is not the name of a tag, a branch or a commit")));
        }
        Ok(Self { name, steps })
    }

    /// What to ask the remote for, in the order in which a clone would find them.
    pub fn remote_names(&self) -> Vec<String> {
        let tracked = TRACKING_PREFIXES.iter().find_map(|prefix| self.name.strip_prefix(prefix));
        let in_clone = match tracked {
            Some("HEAD") => "HEAD".to_owned(),
            Some(branch) => format!("refs/heads/{branch}"),
            None if self.name == "origin" => "HEAD".to_owned(),
            // The remote tells a tag from a branch, and prefers the tag.
            None => return vec![self.name.to_owned()],
        };
        vec![format!("refs/tags/{}", self.name), in_clone, self.name.to_owned()]
    }

    /// The commit id that it may be, alone or at the end of what `git describe` prints.
    pub fn commit_id(&self) -> Option<&'a str> {
        let id = self.name.rsplit_once("-g").map_or(self.name, |(_, id)| id);
        let is_id = (4..=64).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_id.then_some(id)
    }
}
