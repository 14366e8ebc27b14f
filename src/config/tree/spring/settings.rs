//! The properties of a document that bear on which documents count.

use std::collections::BTreeMap;

use super::name::elements;
use crate::config::data::{Node, Value, yaml};

/// Each is `None` where the document does not have it.
#[derive(Default)]
pub struct Settings {
    pub on_profile: Option<List>,
    /// `spring.profiles`, which `on-profile` replaced in Spring Boot 2.4.
    pub legacy_on_profile: Option<List>,
    pub on_cloud_platform: Option<List>,
    pub active: Option<List>,
    pub default: Option<List>,
    pub include: Option<List>,
    pub groups: BTreeMap<String, List>,
}

/// A setting's items, from a list or from between commas.
#[derive(Clone)]
pub struct List {
    pub items: Vec<String>,
    pub at: usize,
}

/// Whether the file is worth parsing for the settings that choose profiles.
pub fn may_choose_profiles(text: &str) -> bool {
    text.to_ascii_lowercase().contains("profiles")
}

impl Settings {
    pub fn of(document: &Node<'_>) -> Self {
        let mut settings = Self::default();
        for member in document.members().unwrap_or_default() {
            if elements(&member.name).first().is_some_and(|first| first.text == "spring") {
                settings.collect(&member.name, &member.node);
            }
        }
        settings
    }

    /// Lays the settings of a later document over these, as far as they choose the active profiles.
    pub fn absorb(&mut self, later: Self) {
        self.active = later.active.or(self.active.take());
        self.default = later.default.or(self.default.take());
        match &mut self.include {
            Some(include) => include.items.extend(later.include.into_iter().flat_map(|list| list.items)),
            None => self.include = later.include,
        }
        self.groups.extend(later.groups);
    }

    /// Those that add to the active profiles.
    pub fn additions(&self) -> impl Iterator<Item = &List> {
        self.include.iter().chain(self.groups.values())
    }

    /// A name may be nested, dotted or both.
    fn collect(&mut self, name: &str, node: &Node<'_>) {
        let mut parts = elements(name);
        // A properties file writes a list as `name[0]`.
        parts.pop_if(|last| last.is_in_brackets && last.is_index());
        let parts: Vec<&str> = parts.iter().map(|part| part.text.as_str()).collect();
        if let Value::Object(members) = &node.value {
            if matches!(parts[..], ["spring"] | ["spring", "config" | "profiles", ..]) && parts.len() < 6 {
                members.iter().for_each(|member| self.collect(&format!("{name}.{}", member.name), &member.node));
            }
            return;
        }
        let empty = || List { items: Vec::new(), at: node.at };
        let list = match parts[..] {
            ["spring", "config", "activate", "onprofile"] => self.on_profile.get_or_insert_with(empty),
            ["spring", "config", "activate", "oncloudplatform"] => self.on_cloud_platform.get_or_insert_with(empty),
            ["spring", "profiles"] => self.legacy_on_profile.get_or_insert_with(empty),
            ["spring", "profiles", "active"] => self.active.get_or_insert_with(empty),
            ["spring", "profiles", "default"] => self.default.get_or_insert_with(empty),
            ["spring", "profiles", "include"] => self.include.get_or_insert_with(empty),
            ["spring", "profiles", "group", _, ..] => self.groups.entry(group_name(name)).or_insert_with(empty),
            _ => return,
        };
        add_items(node, &mut list.items);
    }
}

/// What follows `spring.profiles.group`, without an index. It is a profile's name, so its spelling counts.
fn group_name(property: &str) -> String {
    let rest = property.splitn(4, ['.', '[']).last().unwrap_or_default().trim_start_matches('[');
    rest.split(['[', ']']).next().unwrap_or_default().to_owned()
}

fn add_items(node: &Node<'_>, items: &mut Vec<String>) {
    let text = match &node.value {
        Value::Array(nodes) => return nodes.iter().for_each(|node| add_items(node, items)),
        Value::Plain(text) if yaml::is_null(text) => return,
        Value::Plain(text) | Value::String(text) => &**text,
        Value::Number(text) => text,
        Value::Null | Value::Bool(_) | Value::Object(_) => return,
    };
    items.extend(text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned));
}
