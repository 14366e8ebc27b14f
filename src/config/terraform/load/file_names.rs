//! Which files Terraform reads, by their names.

use crate::config::paths;
use crate::model::Files;

/// Whether `path` is named like a module's source file, in either syntax.
pub fn is_terraform_file(path: &str) -> bool {
    module_file(paths::name(path)).is_some()
}

/// Whether `path` is named like a file that `Configuration::load` reads.
pub fn is_source_file(path: &str) -> bool {
    is_terraform_file(path) || variable_file_rank(paths::name(path)).is_some()
}

/// The name without its ending, if it is that of a module's source file.
pub fn module_file(name: &str) -> Option<&str> {
    if name.starts_with('.') || name.contains('/') {
        return None;
    }
    let native = without_ending(name, ".json").unwrap_or(name);
    without_ending(native, ".tf").or(without_ending(native, ".tofu"))
}

/// As in OpenTofu, `main.tofu` stands in for `main.tf`.
pub fn is_shadowed(files: &Files, name: &str) -> bool {
    let twin = |ending: &str, other: &str| Some(format!("{}{other}", without_ending(name, ending)?));
    twin(".tf", ".tofu").or_else(|| twin(".tf.json", ".tofu.json")).is_some_and(|twin| files.contains_key(&twin))
}

/// A file of a higher rank overrules one of a lower.
pub fn variable_file_rank(name: &str) -> Option<u8> {
    let name = name.to_ascii_lowercase();
    match name.strip_suffix(".json").unwrap_or(&name) {
        "terraform.tfvars" => Some(0),
        // macOS puts a binary `._name` beside each file in an archive.
        stem => (stem.ends_with(".auto.tfvars") && !name.contains('/') && !name.starts_with("._")).then_some(1),
    }
}

/// In any letter case: to pass over `Keys.TF` would be to plan the deletion of its keys.
pub fn without_ending<'a>(name: &'a str, ending: &str) -> Option<&'a str> {
    let (stem, found) = name.split_at_checked(name.len().checked_sub(ending.len())?)?;
    found.eq_ignore_ascii_case(ending).then_some(stem)
}
