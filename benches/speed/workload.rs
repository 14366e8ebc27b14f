//! The keys and the Terraform files that every contender gets.

use std::collections::BTreeMap;

pub type Files = BTreeMap<&'static str, String>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    FirstApply,
    FirstReplan,
    Replan,
    OneChange,
    Modules,
}

impl Job {
    pub const ALL: [Self; 5] = [Self::FirstApply, Self::FirstReplan, Self::Replan, Self::OneChange, Self::Modules];

    pub fn name(self) -> &'static str {
        match self {
            Self::FirstApply => "First apply",
            Self::FirstReplan => "The first plan with no changes after that",
            Self::Replan => "Plan with no changes",
            Self::OneChange => "Apply one changed key",
            Self::Modules => "Plan 1,000 module instances",
        }
    }
}

/// Paths below the prefix, with values of 100 bytes. Only the middle one differs between revisions.
pub fn keys(count: usize, revision: usize) -> impl Iterator<Item = (String, String)> {
    let value = move |n: usize| if n == count / 2 { n + revision } else { n };
    (0..count).map(move |n| (format!("service-{}/key-{n}", n / 100), format!("{:0100}", value(n))))
}

/// One resource that owns `flat/`.
pub fn flat(count: usize, revision: usize) -> Files {
    let lines: String = keys(count, revision).map(|(path, value)| format!("    \"{path}\" = \"{value}\"\n")).collect();
    let file = format!(
        "resource \"consul_key_prefix\" \"flat\" {{\n  path_prefix = \"flat/\"\n  subkeys = {{\n{lines}  }}\n}}\n"
    );
    [("main.tf", file)].into()
}

/// A thousand instances of a module with ten keys.
pub fn modules() -> Files {
    let root = r#"
        module "service" {
          for_each = { for n in range(1000) : "service-${n}" => n }
          source   = "./service"
          name     = each.key
        }
        output "folders" { value = length(values(module.service)[*].folder) }
    "#;
    let service = r#"
        variable "name" { type = string }
        resource "consul_key_prefix" "settings" {
          path_prefix = "modules/${var.name}/"
          subkeys     = { for n in range(10) : "key-${n}" => "${n} of ${var.name}" }
        }
        output "folder" { value = consul_key_prefix.settings.path_prefix }
    "#;
    [("main.tf", root.to_owned()), ("service/main.tf", service.to_owned())].into()
}
