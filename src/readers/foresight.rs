//! Works out what a change does to one reader, from the keys before it and after it.

use std::collections::BTreeSet;

use super::effect::{Effect, Impact, MOST_PATHS};
use super::keys::{Found, Keys, Moment};
use super::reader::{Program, Reader, Task, is_declared};
use super::template::{ChangeMode, Outcome, Template, TemplateSpec};
use super::traefik::{self, Kind, Problem};
use super::witness::{AffectedTask, Witness};
use crate::model::{Globs, Key, Prefix, Scope, Target};

/// An effect on one version of a reader.
struct Finding<'a> {
    effect: Effect,
    reason: Reason<'a>,
    already_broken: bool,
    instances: Option<u32>,
    paths: BTreeSet<String>,
    witness: Option<Witness>,
}

enum Reason<'a> {
    Plain(String),
    QuotingValue(String),
    /// It is worded once the instances of all versions are counted.
    Rendered(&'a TemplateSpec),
}

/// `None` if the changes leave the reader alone. `home` is where it reads a path that names no datacenter.
pub fn impact(reader: &Reader, home: &Scope, keys: &Keys<'_>) -> Option<Impact> {
    let mut findings = match &reader.program {
        Program::Templates(tasks) => tasks.iter().filter_map(|task| of_task(task, home, keys)).collect(),
        Program::Traefik { root, instances } => {
            let finding = of_traefik(&traefik::prefix(home, root), keys)?;
            let is_shown = finding.witness.is_some() && instances.is_some();
            vec![Finding { instances: *instances, witness: is_shown.then_some(Witness::Traefik), ..finding }]
        }
        Program::Declared { needs, reads } => vec![of_declared(needs, reads, home, keys)?],
    };
    findings.sort_by_key(Finding::rank);
    let worst = findings.first()?;
    let alike = findings.iter().filter(|finding| finding.rank() == worst.rank());
    let instances = alike.map(|finding| finding.instances).sum();
    let reason = match &worst.reason {
        Reason::Plain(text) | Reason::QuotingValue(text) => text.clone(),
        Reason::Rendered(spec) => what_follows(spec, instances),
    };
    let mut witness = worst.witness.clone();
    if let Some(Witness::Nomad(task)) = &mut witness {
        // The instances of another version of the job may not reload.
        task.is_sure_to_reload &= instances == reader.instances();
    }
    Some(Impact {
        witness,
        name: reader.name.clone(),
        instances,
        effect: worst.effect,
        paths: findings.iter().flat_map(|finding| &finding.paths).take(MOST_PATHS).cloned().collect(),
        reason,
        quotes_value: matches!(worst.reason, Reason::QuotingValue(_)),
        already_broken: worst.already_broken,
    })
}

impl<'a> Finding<'a> {
    fn new(effect: Effect, reason: Reason<'a>) -> Self {
        Self { effect, reason, already_broken: false, instances: None, paths: BTreeSet::new(), witness: None }
    }

    fn plain(effect: Effect, reason: impl Into<String>) -> Self {
        Self::new(effect, Reason::Plain(reason.into()))
    }

    fn rank(&self) -> (bool, Effect) {
        (!self.effect.is_harm() || self.already_broken, self.effect)
    }
}

fn of_task<'a>(task: &'a Task, home: &Scope, keys: &Keys<'_>) -> Option<Finding<'a>> {
    let mut findings = Vec::new();
    let mut paths = BTreeSet::new();
    let mut fatal = None;
    let mut affected = task.place.as_ref().map(AffectedTask::unexamined);
    for template in task.templates.iter().filter(|template| template.may_read(keys.changes())) {
        let before = template.render(home, keys, Moment::Before);
        let after = template.render(home, keys, Moment::After);
        let changed = first_paths(after.among(keys.changes()).chain(before.among(keys.changes())));
        if !changed.is_empty()
            && let Some(finding) = compare(template, &before, &after, keys)
        {
            if let Some(affected) = &mut affected
                && matches!(template.spec.change_mode, ChangeMode::Restart | ChangeMode::Signal | ChangeMode::Script)
            {
                affected.reloading_file.get_or_insert_with(|| template.spec.destination.clone());
                affected.splay_seconds = affected.splay_seconds.max(template.spec.splay_seconds);
                // A running task whose template is broken keeps an older file, which may be what comes out now.
                affected.is_sure_to_reload |= matches!(finding.reason, Reason::Rendered(_)) && !before.is_broken();
            }
            if before.failure.is_none() && task.instances > Some(0) {
                fatal = fatal.or(will_fail(template, &after));
            }
            findings.push(finding);
            paths.extend(changed);
        } else if before.failure.is_some() && task.instances > Some(0) {
            // A task whose template fails does not run, so kvplan may be wrong, and has not seen what it goes on to read.
            let reason =
                format!("{} seems to fail already, so kvplan cannot tell what it reads", template.spec.destination);
            findings.push(Finding::plain(Effect::Unknown, reason));
            paths.extend(first_paths(template.reachable(keys.changes())));
        }
    }
    let mut worst = findings.into_iter().min_by_key(|finding| finding.effect)?;
    // A task starts only if all of its templates render.
    let mut already_broken = worst.effect.is_harm()
        && task.templates.iter().any(|template| template.render(home, keys, Moment::Before).is_broken());
    // Instances outlive a missing key, and die of a template that fails.
    if already_broken && let Some(fatal) = fatal {
        worst = fatal;
        already_broken = false;
    }
    Some(Finding { already_broken, instances: task.instances, paths, witness: affected.map(Witness::Nomad), ..worst })
}

fn compare<'a>(template: &'a Template, before: &Outcome, after: &Outcome, keys: &Keys<'_>) -> Option<Finding<'a>> {
    let file = &template.spec.destination;
    if let Some(missing) = after.missing.first() {
        let key = missing.key.as_ref().map_or("a key whose path comes from a value".to_owned(), quoted);
        let text = format!("{file} needs {key}, which will be absent, so its next start hangs");
        let reason = if missing.is_computed { Reason::QuotingValue(text) } else { Reason::Plain(text) };
        return Some(Finding::new(Effect::Blocks, reason));
    }
    if let Some(finding) = will_fail(template, after) {
        return Some(finding);
    }
    if let Some(doubt) = after.doubt_since(before, keys) {
        return Some(Finding::plain(Effect::Unknown, format!("{file} {doubt}")));
    }
    if after.output == before.output && !before.is_broken() {
        return None;
    }
    let effect = match template.spec.change_mode {
        ChangeMode::Restart => Effect::Restarts,
        ChangeMode::Signal | ChangeMode::Script => Effect::Signals,
        ChangeMode::Noop | ChangeMode::Once | ChangeMode::Unstated => Effect::Rewrites,
    };
    Some(Finding::new(effect, Reason::Rendered(&template.spec)))
}

fn will_fail(template: &Template, after: &Outcome) -> Option<Finding<'static>> {
    let failure = after.failure.as_ref()?;
    Some(Finding::plain(Effect::Fails, format!("{} will fail: {failure}", template.spec.destination)))
}

fn what_follows(spec: &TemplateSpec, instances: Option<u32>) -> String {
    let file = &spec.destination;
    let who = match instances {
        None => "each instance".to_owned(),
        Some(0) => return format!("{file} changes for its next run, and none runs now"),
        Some(1) => "its 1 instance".to_owned(),
        Some(count) => format!("all {count} instances"),
    };
    let when = match spec.splay_seconds {
        0 => "at once".to_owned(),
        seconds => format!("within {seconds} s"),
    };
    match spec.change_mode {
        ChangeMode::Restart => format!("{file} changes, which restarts {who} {when}"),
        ChangeMode::Signal => format!("{file} changes, which signals {who} {when}"),
        ChangeMode::Script => format!("{file} changes, which runs a script in {who} {when}"),
        ChangeMode::Noop => format!("{file} changes in {who}, and the program is not told"),
        ChangeMode::Once => format!("{file} changes, but only when the task next starts"),
        ChangeMode::Unstated => format!("{file} renders anew, and consul-template runs its command, if it has one"),
    }
}

fn of_traefik(root: &Prefix, keys: &Keys<'_>) -> Option<Finding<'static>> {
    let target = Target::Prefix(root.clone());
    let changed = || keys.changes().at(&target);
    changed().next()?;
    let entries = |moment| {
        let entries = keys.under(root, moment)?.into_iter().map(|(key, found)| traefik::Entry {
            path: &key.path[root.path.len()..],
            value: if let Found::Value(bytes) = found { Some(String::from_utf8_lossy(bytes)) } else { None },
            is_private: keys.is_private(key),
        });
        Some(entries.collect())
    };
    let finding = match entries(Moment::Before)
        .zip(entries(Moment::After))
        .map(|(before, after)| traefik::check(before, after))
    {
        None => Finding::plain(Effect::Unknown, "kvplan could not read all of Traefik's keys"),
        Some([before, after]) => match worst_problem(&before, &after) {
            Some(finding) => finding,
            None if changed().any(|key| keys.is_withheld(key)) => {
                Finding::plain(Effect::Unknown, "it reads a sensitive key, which a preview does not look at")
            }
            None => Finding::plain(Effect::Rewrites, "Traefik loads the change with no restart"),
        },
    };
    let is_shown = changed().any(|key| traefik::is_shown(&key.path[root.path.len()..]));
    Some(Finding { paths: first_paths(changed()), witness: is_shown.then_some(Witness::Traefik), ..finding })
}

/// A refusal counts even if it is old, since Traefik then does not load the change.
fn worst_problem(before: &[Problem], after: &[Problem]) -> Option<Finding<'static>> {
    let old: BTreeSet<_> = before.iter().map(Problem::identity).collect();
    let counts = |problem: &&Problem| problem.kind == Kind::RefusesAll || !old.contains(&problem.identity());
    let problem = after.iter().filter(counts).min_by_key(|problem| problem.kind)?;
    let text = problem.to_string();
    let reason = if problem.quotes_value { Reason::QuotingValue(text) } else { Reason::Plain(text) };
    if problem.kind == Kind::Doubt {
        return Some(Finding::new(Effect::Unknown, reason));
    }
    let already_broken = before.iter().any(|problem| problem.kind == Kind::RefusesAll);
    Some(Finding { already_broken, ..Finding::new(Effect::Fails, reason) })
}

fn of_declared(needs: &[String], reads: &Globs, home: &Scope, keys: &Keys<'_>) -> Option<Finding<'static>> {
    let changes = keys.changes();
    let paths = first_paths(changes.keys().filter(|key| key.scope == *home && is_declared(&key.path, needs, reads)));
    if paths.is_empty() {
        return None;
    }
    let finding = match keys.absent(needs, home, Moment::After).iter().find(|key| changes.has(key)) {
        Some(key) => Finding {
            already_broken: !keys.absent(needs, home, Moment::Before).is_empty(),
            ..Finding::plain(Effect::Blocks, format!("it is declared to need {}, which will be absent", quoted(key)))
        },
        None => Finding::plain(Effect::Unknown, "it is declared to read what changes, and kvplan cannot look into it"),
    };
    Some(Finding { paths, ..finding })
}

fn first_paths<'a>(keys: impl Iterator<Item = &'a Key>) -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    for key in keys {
        paths.insert(key.path.to_string());
        if paths.len() == MOST_PATHS {
            break;
        }
    }
    paths
}

fn quoted(key: &Key) -> String {
    format!("{:?}", key.path)
}
