//! Which profiles are active, and so which documents count.

use std::collections::{BTreeMap, BTreeSet};

use super::settings::{List, Settings};
use crate::config::data::Node;
use crate::config::report::Report;

const MOST_NESTING: usize = 32;
/// The active profiles are worked out for each file, so these bound what a file costs.
const MOST_ACTIVE: usize = 200;
const LONGEST_NAME: usize = 255;

/// The folder of keys that Spring shares among the applications beside it.
const SHARED_FOLDER: &str = "application";

/// The tree's `profiles`, with what its files add to them.
pub struct Activation<'a> {
    given: &'a [String],
    /// The settings of the documents that always count, by the folder of keys that their file makes.
    settings: BTreeMap<String, Settings>,
}

/// The profiles that are active for one folder of keys.
pub struct Profiles {
    active: BTreeSet<String>,
    /// Why `active` is not all of them.
    unknown: Option<String>,
}

impl<'a> Activation<'a> {
    pub fn new(given: &'a [String]) -> Self {
        Self { given, settings: BTreeMap::new() }
    }

    /// Every document is noted before any is judged, since a group may be defined after its members' documents.
    pub fn note(&mut self, folder: &str, document: &Node<'_>) {
        let settings = Settings::of(document);
        if conditions(&settings).next().is_none() {
            self.settings.entry(folder.to_owned()).or_default().absorb(settings);
        }
    }

    pub fn profiles_for(&self, folder: &str) -> Profiles {
        let parent = folder.rfind('/').map_or("", |end| &folder[..=end]);
        let folders = ["", &format!("{parent}{SHARED_FOLDER}"), folder];
        let all: Vec<&Settings> = folders.iter().filter_map(|name| self.settings.get(*name)).collect();
        let last = |pick: &dyn Fn(&Settings) -> Option<&List>| {
            all.iter().rev().copied().find_map(pick).map(|list| list.items.as_slice())
        };

        let chosen = match self.given {
            [] => last(&|settings| settings.active.as_ref()).unwrap_or_default(),
            given => given,
        };
        let included = all.iter().flat_map(|settings| &settings.include).flat_map(|list| &list.items);
        let mut named: Vec<&String> = chosen.iter().chain(included).take(MOST_ACTIVE + 1).collect();
        let default = ["default".to_owned()];
        if named.is_empty() {
            let defaults = last(&|settings| settings.default.as_ref()).unwrap_or(&default);
            named.extend(defaults.iter().take(MOST_ACTIVE + 1));
        }
        let mut active = BTreeSet::new();
        let mut position = 0;
        while let Some(&name) = named.get(position) {
            if named.len() > MOST_ACTIVE || name.len() > LONGEST_NAME {
                let why = format!(
                    "more than {MOST_ACTIVE} profiles are named as active, or one's name is longer than {LONGEST_NAME} bytes"
                );
                return Profiles { active, unknown: Some(why) };
            }
            if active.insert(name.clone()) {
                let members = last(&|settings| settings.groups.get(name)).unwrap_or_default();
                named.extend(members.iter().take(MOST_ACTIVE));
            }
            position += 1;
        }
        let why = "spring.profiles.active, default, include or group holds a placeholder; write the profile's name there, \
                   or in the field profiles";
        let unknown = active.iter().any(|name| is_placeholder(name)).then(|| why.to_owned());
        Profiles { active, unknown }
    }
}

impl Profiles {
    /// A document counts if it names no profile, or if one of its expressions matches.
    pub fn accept(&self, document: &Node<'_>, report: &mut Report<'_>) -> bool {
        let settings = Settings::of(document);
        let expressions = [&settings.on_profile, &settings.legacy_on_profile].into_iter().flatten();
        let expressions = expressions.flat_map(|list| list.items.iter().map(|text| (text, list.at)));
        // If the profiles are unknown, each further expression would only repeat that error.
        let expressions = expressions.take(if self.unknown.is_some() { 1 } else { usize::MAX });
        let matches = expressions.map(|(text, at)| self.matches(text, at, report)).reduce(|one, other| one || other);
        let counts = matches.unwrap_or(true);

        // Before 2.4, Spring let a profile's own document include others, and read it only if it counted.
        let is_read_by_spring = counts || settings.on_profile.is_some();
        if let Some(addition) = settings.additions().next()
            && matches.is_some()
            && is_read_by_spring
        {
            let summary = "Spring does not let a document for some profiles include or group others; define \
                           spring.profiles.group in a document that always counts";
            report.invalid(addition.at, summary);
        }
        if let Some(platform) = &settings.on_cloud_platform
            && !platform.items.is_empty()
            && counts
        {
            let summary = "kvplan cannot know on which cloud platform the application runs; choose this document by \
                           a profile";
            report.invalid(platform.at, summary);
        }
        counts
    }

    fn matches(&self, expression: &str, at: usize, report: &mut Report<'_>) -> bool {
        if is_placeholder(expression) {
            report.invalid(at, "kvplan cannot know what this placeholder stands for; write the profile's name");
            return false;
        }
        if let Some(why) = &self.unknown {
            report.invalid(at, format!("kvplan cannot know whether this document counts, since {why}"));
            return false;
        }
        let mut rest = expression;
        match self.expression(&mut rest, MOST_NESTING) {
            Some(truth) if rest.is_empty() => truth,
            _ => {
                report.invalid(at, "this is not a profile expression, such as prod, \"!test\" or \"prod & (eu | us)\"");
                false
            }
        }
    }

    /// `None` if it is malformed. Spring does not let `&` and `|` mix without parentheses.
    fn expression(&self, rest: &mut &str, depth_left: usize) -> Option<bool> {
        let mut truth = self.operand(rest, depth_left)?;
        let Some(operator) = rest.chars().next().filter(|next| matches!(next, '&' | '|')) else { return Some(truth) };
        while let Some(after) = rest.strip_prefix(operator) {
            *rest = after;
            let next = self.operand(rest, depth_left)?;
            truth = if operator == '&' { truth && next } else { truth || next };
        }
        Some(truth)
    }

    fn operand(&self, rest: &mut &str, depth_left: usize) -> Option<bool> {
        let text = rest.trim_start();
        if let Some(after) = text.strip_prefix('!') {
            *rest = after;
            return self.operand(rest, depth_left.checked_sub(1)?).map(|truth| !truth);
        } else if let Some(after) = text.strip_prefix('(') {
            *rest = after;
            let truth = self.expression(rest, depth_left.checked_sub(1)?)?;
            *rest = rest.strip_prefix(')')?.trim_start();
            return Some(truth);
        }
        let (name, after) = text.split_at(text.find(['&', '|', '(', ')', '!']).unwrap_or(text.len()));
        *rest = after;
        (!name.trim().is_empty()).then(|| self.active.contains(name.trim()))
    }
}

/// The settings that keep a document from always counting.
fn conditions(settings: &Settings) -> impl Iterator<Item = &List> {
    let all = [&settings.on_profile, &settings.legacy_on_profile, &settings.on_cloud_platform];
    all.into_iter().flatten().filter(|list| !list.items.is_empty())
}

/// The running application fills in `${NAME}`, and Maven fills in `@name@`.
fn is_placeholder(name: &str) -> bool {
    name.contains("${") || (name.starts_with('@') && name.ends_with('@'))
}
