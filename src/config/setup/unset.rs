//! Lets `setup plan` do without the secrets that its environment lacks. They are then not compared.

use super::nodes::text;
use crate::config::data::{Member, Node, Value};

/// The server keeps each of these if it is left out.
const SECRETS: [&str; 8] =
    ["token", "client_key", "webhook_secret", "secret_id", "sops_age_key", "username", "password", "headers"];
/// In place of a secret that something new cannot do without.
const STAND_IN: &str = "(not given)";

pub struct Unset<'a> {
    pub is_set: &'a dyn Fn(&str) -> bool,
    /// The places of the server's secrets, such as `repositories.infra.token`.
    pub stored: &'a [String],
    /// The variables of the environment that were done without.
    pub names: Vec<String>,
}

impl Unset<'_> {
    /// `place` is the node's own, and ends with a dot unless it is the root's.
    pub fn leave_out(&mut self, node: &mut Node<'_>, place: &str) {
        let members = match &mut node.value {
            Value::Array(items) => return items.iter_mut().for_each(|item| self.leave_out(item, place)),
            Value::Object(members) => members,
            _ => return,
        };
        let is_variable = place.starts_with("variable_sets.") && place.contains(".variables.");
        for mut member in std::mem::take(members) {
            let name = &*member.name;
            let own_place = format!("{place}{name}");
            let is_secret =
                if is_variable { name == "value" } else { SECRETS.contains(&name) || name == "notifications" };
            let is_field = place.matches('.').count() >= 2;
            let is_required = matches!(name, "webhook_secret" | "secret_id") || own_place.ends_with(".vault.token");
            if !(is_secret && is_field && self.note_unset(&member.node)) {
                self.leave_out(&mut member.node, &format!("{own_place}."));
                members.push(member);
            } else if is_variable {
                members.push(Member::new("kept_elsewhere", Value::Bool(true)));
            } else if is_required && !self.stored.contains(&own_place) {
                member.node.value = Value::String(STAND_IN.into());
                members.push(member);
            }
        }
    }

    /// Returns whether the node needs any variable that is not set.
    fn note_unset(&mut self, node: &Node<'_>) -> bool {
        if let Some(name) = node.get("from_env").and_then(text) {
            let is_unset = !(self.is_set)(name);
            self.names.extend(is_unset.then(|| name.to_owned()));
            return is_unset;
        }
        let known = self.names.len();
        match &node.value {
            Value::Array(items) => items.iter().for_each(|item| _ = self.note_unset(item)),
            Value::Object(members) => members.iter().for_each(|member| _ = self.note_unset(&member.node)),
            _ => {}
        }
        self.names.len() > known
    }
}
