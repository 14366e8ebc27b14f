//! Writes live keys out as a configuration.

use std::collections::HashSet;

use crate::config::Exported;
use crate::hcl::{normalized, quoted};
use crate::model::{Code, Diagnostic, Files, Prefix, path_problem};

const MOST_REFUSALS: usize = 20;

/// The files of a configuration that owns `prefix` and declares `keys`.
pub fn export(prefix: &Prefix, keys: &[Exported]) -> Result<Files, Vec<Diagnostic>> {
    let refusals: Vec<_> = keys.iter().filter_map(refusal).take(MOST_REFUSALS).collect();
    if !refusals.is_empty() {
        return Err(refusals);
    }
    let mut variables = String::new();
    let mut names = HashSet::new();
    let mut subkeys = Vec::new();
    let mut blocks = String::new();
    for key in keys {
        let path = key.path.strip_prefix(&*prefix.path).unwrap_or(&key.path);
        let value = if key.sensitive {
            let name = variable_name(path, &mut names);
            variables += &variable(&name, &key.path);
            format!("var.{name}")
        } else {
            quoted(key.content.text().unwrap_or_default())
        };
        match key.content.flags {
            0 => subkeys.push((quoted(path), value)),
            flags => {
                let path = quoted(path);
                blocks +=
                    &format!("\n  subkey {{\n    path  = {path}\n    value = {value}\n    flags = {flags}\n  }}\n");
            }
        }
    }
    let main = format!("resource \"consul_key_prefix\" \"this\" {{\n{}{}{blocks}}}\n", header(prefix), map(&subkeys));
    let files = [("main.tf", main), ("variables.tf", variables.trim_start().to_owned())];
    Ok(files.into_iter().filter(|(_, text)| !text.is_empty()).map(|(name, text)| (name.into(), text.into())).collect())
}

/// Terraform's strings are UTF-8 in normal form C, so other bytes would come back changed.
fn refusal(key: &Exported) -> Option<Diagnostic> {
    if let Some(problem) = path_problem(&key.path) {
        let summary = format!("The path {:?} {problem}, so it cannot be declared", key.path);
        return Some(Diagnostic::error(Code::InvalidPath, summary).detail("Add it to the workspace's ignore setting."));
    }
    let problem = match key.content.text() {
        _ if normalized(&key.path) != *key.path => "Its path is not in Unicode's normal form C",
        None => "Its value is not UTF-8",
        Some(text) if normalized(text) != text => "Its value is not in Unicode's normal form C",
        Some(_) => return None,
    };
    let summary = format!("The terraform format cannot hold the key {:?}", key.path);
    Some(Diagnostic::error(Code::Unsupported, summary).detail(format!("{problem}. Export as kv, or ignore the key.")))
}

fn header(prefix: &Prefix) -> String {
    let arguments = [
        ("datacenter", Some(prefix.scope.datacenter())),
        ("partition", prefix.scope.partition()),
        ("namespace", prefix.scope.namespace()),
        ("path_prefix", Some(&*prefix.path)),
    ];
    arguments.into_iter().filter_map(|(name, value)| Some(format!("  {name:11} = {}\n", quoted(value?)))).collect()
}

fn map(entries: &[(String, String)]) -> String {
    if entries.is_empty() {
        return String::new();
    }
    let width = entries.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0).min(80);
    let lines: String = entries.iter().map(|(name, value)| format!("    {name:width$} = {value}\n")).collect();
    format!("\n  subkeys = {{\n{lines}  }}\n")
}

fn variable(name: &str, path: &str) -> String {
    let description = quoted(&format!("The value of {path}."));
    format!(
        "\nvariable \"{name}\" {{\n  description = {description}\n  type        = string\n  sensitive   = true\n}}\n"
    )
}

fn variable_name(path: &str, taken: &mut HashSet<String>) -> String {
    let words: String = path.chars().take(60).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let is_usable = words.starts_with(|first: char| first.is_ascii_alphabetic()) && !super::load::is_reserved(&words);
    let mut name = if is_usable { words } else { format!("key_{words}") };
    while taken.contains(&name) {
        name = format!("{name}_{}", taken.len() + 1);
    }
    taken.insert(name.clone());
    name
}
