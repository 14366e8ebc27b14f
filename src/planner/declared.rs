//! Merges the keys of all resources into one list, and refuses those that may not be declared.

use super::{Findings, Situation, not_allowed};
use crate::model::{
    Code, Declaration, DeclaredKey, Diagnostic, Key, Limits, Resource, Rules, Scope, StateKey, Target, Whitespace,
    path_problem,
};

/// One key, however many resources declare it.
pub struct Wanted<'a> {
    pub owner: &'a Resource,
    /// As the first of them declares it. The fields below hold for them all.
    pub declared: &'a DeclaredKey,
    delete: bool,
    pub sensitive: bool,
    ignore_changes: bool,
    /// The earliest of those who declare it, since each of their dependents may rely on it.
    pub stage: u32,
}

impl<'a> Wanted<'a> {
    fn new(owner: &'a Resource, declared: &'a DeclaredKey) -> Self {
        let DeclaredKey { delete, sensitive, ignore_changes, .. } = *declared;
        Self { owner, declared, delete, sensitive, ignore_changes, stage: owner.stage }
    }

    /// Finds `key` in `rest`, which is in key order, and leaves in it only what comes after. The first is found at once.
    pub fn seek<'all>(rest: &mut &'all [Self], key: &Key) -> Option<&'all Self> {
        let is_earlier = |wanted: &Self| wanted.order() < (&key.path, &key.scope);
        if rest.first().is_some_and(is_earlier) {
            *rest = &rest[rest.partition_point(is_earlier)..];
        }
        if rest.first()?.order() == (&key.path, &key.scope) { rest.split_off_first() } else { None }
    }

    pub fn key(&self) -> Key {
        self.owner.key(self.declared)
    }

    /// What a state says of it.
    pub fn record(&self) -> StateKey {
        let Self { delete, sensitive, ignore_changes, .. } = *self;
        StateKey {
            owner: self.owner.address.clone(),
            content: self.declared.content.clone(),
            delete,
            sensitive,
            ignore_changes,
        }
    }

    /// It sorts as the key does.
    fn order(&self) -> (&'a str, &'a Scope) {
        (&self.declared.path, &self.owner.scope)
    }
}

/// Refuses what may not be declared, whatever Consul holds. It goes first, so that such paths are not even read.
pub fn check_declared(declaration: &Declaration, at: Situation<'_>) -> Result<Vec<Diagnostic>, Vec<Diagnostic>> {
    let mut findings = Findings::default();
    for owner in &declaration.resources {
        let keys = owner.keys.iter().filter_map(|declared| key_finding(owner, declared, at));
        findings
            .extend(prefix_finding(owner, at).into_iter().chain(keys).map(|finding| finding.at(owner.place.clone())));
    }
    findings.finish()
}

/// Every declared key once, in key order.
pub fn wanted_keys<'a>(declaration: &'a Declaration, at: Situation<'_>, findings: &mut Findings) -> Vec<Wanted<'a>> {
    let mut wanted = Vec::with_capacity(declaration.resources.iter().map(|resource| resource.keys.len()).sum());
    for owner in &declaration.resources {
        wanted.extend(owner.keys.iter().map(|declared| Wanted::new(owner, declared)));
    }
    wanted.sort_by_key(Wanted::order);
    wanted.dedup_by(|twin, first| {
        let is_twin = twin.order() == first.order();
        if is_twin {
            merge(first, twin, at, findings);
        }
        is_twin
    });
    if wanted.len() > at.limits.keys {
        let summary = format!("the configuration declares {} keys", wanted.len());
        findings.push(Limits::exceeded(summary, "keys", at.limits.keys));
    }
    wanted
}

fn merge<'a>(first: &mut Wanted<'a>, twin: &Wanted<'a>, at: Situation<'_>, findings: &mut Findings) {
    if !at.rules.same(&first.declared.content, &twin.declared.content) {
        let (one, other) = (&first.owner.address, &twin.owner.address);
        let detail = match one == other {
            true => format!("{one} declares it twice."),
            false => format!("Both {one} and {other} declare it."),
        };
        let summary = format!("the key {} is declared with two different values", first.key());
        findings.push(Diagnostic::error(Code::OwnershipConflict, summary).detail(detail).at(twin.owner.place.clone()));
    }
    // Where the two disagree, the more careful one counts.
    first.delete &= twin.delete;
    first.sensitive |= twin.sensitive;
    first.ignore_changes &= twin.ignore_changes;
    first.stage = first.stage.min(twin.stage);
    if at.state.keys.get(&first.key()).is_some_and(|held| held.owner == *twin.owner.address_in_state()) {
        first.owner = twin.owner;
    }
}

fn prefix_finding(resource: &Resource, at: Situation<'_>) -> Option<Diagnostic> {
    let prefix = resource.owned_prefix()?;
    let path = &*prefix.path;
    // The last segment of a prefix may be unfinished, so it is judged as the start of a key.
    if let Some(problem) = problem_with(&format!("{path}x"), at) {
        let summary = format!("the prefix {} of {} {problem}", shortened(path), resource.address);
        return Some(Diagnostic::error(Code::InvalidPath, summary));
    }
    if !at.rules.allows_owning(&prefix, at.state) {
        return Some(not_allowed(&Target::Prefix(prefix), at.rules));
    }
    (!path.is_empty() && !path.ends_with('/')).then(|| {
        Diagnostic::warning(Code::PrefixWithoutSlash, format!("the prefix {path:?} does not end with a slash"))
            .detail(format!("It also owns keys such as \"{path}-other/key\", and deletes them as strays."))
    })
}

pub fn key_finding(resource: &Resource, declared: &DeclaredKey, at: Situation<'_>) -> Option<Diagnostic> {
    let Rules { ignore, whitespace, .. } = at.rules;
    let path = &*declared.path;
    let address = &resource.address;
    if let Some(problem) = problem_with(path, at) {
        Some(Diagnostic::error(Code::InvalidPath, format!("the path {} of {address} {problem}", shortened(path))))
    } else if !at.rules.allows(path) {
        Some(not_allowed(&Target::Key(resource.key(declared)), at.rules))
    } else if ignore.matches(path) {
        Some(
            Diagnostic::error(Code::IgnoredKey, format!("{address} declares {path:?}, which the workspace ignores"))
                .detail("Remove the key, or the glob in the `ignore` setting that matches it."),
        )
    } else if *whitespace == Whitespace::Reject && !declared.content.is_trimmed() {
        Some(
            Diagnostic::error(Code::UntrimmedValue, format!("the value of {path:?} starts or ends with whitespace"))
                .detail(
                    "The `whitespace` setting is \"reject\". Trim the value; in Terraform's format, with trimspace().",
                ),
        )
    } else {
        None
    }
}

fn problem_with(path: &str, at: Situation<'_>) -> Option<String> {
    if path.len() > at.limits.path_bytes {
        Some(format!("is longer than {} bytes, the limit set by KVPLAN_MAX_PATH_BYTES", at.limits.path_bytes))
    } else if at.rules.is_fence(path) {
        Some(format!("lies under {:?}, where kvplan keeps its markers", at.rules.fence_prefix))
    } else {
        path_problem(path).map(str::to_owned)
    }
}

fn shortened(path: &str) -> String {
    match path.char_indices().nth(200) {
        Some((end, _)) => format!("{:?}…", &path[..end]),
        None => format!("{path:?}"),
    }
}
