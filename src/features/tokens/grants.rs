//! Grants, as the pages of tokens, groups and issuers show them and as people type them.

use maud::{Markup, html};

use crate::domain::Grant;
use crate::model::{Globs, Role};
use crate::ui::Result;
use crate::ui::forms::field::Field;
use crate::ui::forms::{Form, invalid};
use crate::ui::parts::{self, Icon, Tone};

pub fn field(form: &Form) -> Field<'_> {
    form.area("grants", "Grants", 3).placeholder("approver web-*\nviewer *").hint(
        "A role and a glob of workspaces on each line. The roles are viewer, auditor, previewer, planner, approver, \
         operator, responder and admin.",
    )
}

pub fn read(form: &Form) -> Result<Vec<Grant>> {
    form.lines("grants").iter().map(|line| grant(line)).collect()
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

fn grant(line: &str) -> Result<Grant> {
    let ([role, workspaces] | [role, "on", workspaces]) = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return Err(invalid(format!("the grant {line:?} is not a role and a glob, such as \"approver web-*\"")));
    };
    let role = role.to_lowercase().parse().map_err(|_| invalid(format!("there is no role {role:?}")))?;
    Ok(Grant { role, workspaces: workspaces.to_owned() })
}
