//! Grants, as the pages of tokens, groups and issuers show them and as people type them.

use maud::{Markup, html};

use crate::domain::Grant;
use crate::model::{Globs, Role, split_names};
use crate::ui::Result;
use crate::ui::forms::field::Field;
use crate::ui::forms::{Form, invalid};
use crate::ui::parts::{self, Icon, Tone};

pub fn field(form: &Form) -> Field<'_> {
    form.area("grants", "Grants", 3).placeholder("approver web-*\nviewer *").hint(
        "On each line a role, and names or globs of workspaces. The roles are viewer, auditor, previewer, planner, approver, \
         operator, responder and admin.",
    )
}

pub fn read(form: &Form) -> Result<Vec<Grant>> {
    let lines: Result<Vec<_>> = form.lines("grants").iter().map(|line| grants(line)).collect();
    Ok(lines?.concat())
}

pub fn tags(grants: &[Grant]) -> Markup {
    html! { @for grant in grants { " " (parts::tag(Tone::Neutral, &format!("{} on {}", grant.role, grant.workspaces))) } }
}

pub fn cautions(grants: &[Grant], workspaces: &[(String, bool)]) -> Markup {
    html! { @for warning in warnings(grants, workspaces) { p.caution { (Icon::Warning) (warning) } } }
}

/// `workspaces` are each one's name, and whether it is kept from any path.
pub(super) fn warnings(grants: &[Grant], workspaces: &[(String, bool)]) -> Vec<String> {
    let warning = |Grant { role, workspaces: glob }: &Grant| {
        let names = Globs::new([glob]).ok()?;
        let reached: Vec<_> = workspaces.iter().filter(|(name, _)| names.matches(name)).collect();
        let mut open = reached.iter().filter(|(_, is_confined)| !is_confined).map(|(name, _)| name);
        match open.next() {
            _ if *role == Role::Admin && matches!(&**glob, "*" | "**") => None,
            _ if reached.is_empty() => Some(format!("The grant {role} on {glob} matches no workspace.")),
            Some(first) if role.includes(Role::Planner) => {
                let others =
                    Some(open.count()).filter(|others| *others > 0).map(|others| format!(" and {others} more"));
                Some(format!(
                    "The grant {role} on {glob} reaches {first}{}, where every path is allowed. So it can read every key of the \
                     cluster, other workspaces' secrets included.",
                    others.unwrap_or_default()
                ))
            }
            _ => None,
        }
    };
    grants.iter().filter_map(warning).collect()
}

fn grants(line: &str) -> Result<Vec<Grant>> {
    let words = split_names(line);
    let (role, names) = match &words[..] {
        [role, on, names @ ..] if on == "on" && !names.is_empty() => (role, names),
        [role, names @ ..] if !names.is_empty() => (role, names),
        _ => return Err(invalid(format!("the grant {line:?} is not a role and a glob, such as \"approver web-*\""))),
    };
    // In "viewer web, admin pay", the first role must not reach the second's workspaces.
    if let Some(second) = names[..names.len() - 1].iter().find(|name| name.parse::<Role>().is_ok()) {
        return Err(invalid(format!("the grant {line:?} has a second role, {second}; give each role a line")));
    }
    let role: Role = role.to_lowercase().parse().map_err(|_| invalid(format!("there is no role {role:?}")))?;
    Ok(names.iter().map(|workspaces| Grant { role, workspaces: workspaces.clone() }).collect())
}
