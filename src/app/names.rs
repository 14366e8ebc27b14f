//! Checks of the short texts that people give things.

use super::error::{Error, Result};

/// Names go into URLs, file names and commit statuses as they are.
pub fn check_name(kind: &str, name: &str) -> Result<()> {
    let is_valid = name.len() <= 100
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if !is_valid {
        return Err(Error::Invalid(format!(
            "a {kind}'s name has 1 to 100 letters, digits, dots, dashes and underscores, and starts with a letter or digit"
        )));
    }
    Ok(())
}

pub fn check_comment(field: &str, text: &str) -> Result<()> {
    const MOST_BYTES: usize = 10_000;
    if text.len() > MOST_BYTES {
        return Err(Error::field(field, format!("is longer than {MOST_BYTES} bytes")));
    }
    Ok(())
}

pub fn check_variable_name(name: &str) -> Result<()> {
    let is_valid = name.len() <= 200
        && name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    if !is_valid {
        let rule =
            "has up to 200 letters, digits, underscores, dashes and dots, and starts with a letter or underscore";
        return Err(Error::Invalid(format!(
            "{:?} is not a variable's name, which {rule}",
            name.chars().take(200).collect::<String>()
        )));
    }
    Ok(())
}

/// The names or globs of workspaces that a query gives.
pub fn given_workspaces(list: Option<&str>) -> Result<Option<crate::model::Globs>> {
    let globs = crate::model::Globs::new(crate::model::split_names(list.unwrap_or_default()));
    let globs = globs.map_err(|error| Error::Unreadable(format!("workspaces: {error}")))?;
    Ok((!globs.is_empty()).then_some(globs))
}

/// A glob that a query's `field` gives.
pub fn given_glob(field: &str, glob: Option<&str>) -> Result<Option<crate::model::Globs>> {
    let compile =
        |glob| crate::model::Globs::new([glob]).map_err(|error| Error::Unreadable(format!("{field}: {error}")));
    glob.filter(|glob| !glob.is_empty()).map(compile).transpose()
}

/// For a field that takes an id, or a start of one.
pub fn check_id(field: &str, text: &str) -> Result<()> {
    let digits = text.replace('-', "");
    let is_start = (6..=32).contains(&digits.len()) && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    if is_start || text.parse::<uuid::Uuid>().is_ok() {
        return Ok(());
    }
    Err(Error::field(field, "must be an id, or at least the first six digits of one"))
}

/// `found` are the things whose id starts with `short_id`.
pub fn only_one<T>(noun: &str, short_id: &str, mut found: Vec<T>) -> Result<T> {
    if found.len() > 1 {
        return Err(Error::conflict(
            "ambiguous_id",
            format!("more than one {noun}'s id starts with {short_id:?}; give more of it"),
        ));
    }
    found.pop().ok_or_else(|| Error::not_found(noun, short_id))
}

/// The text without the whitespace around it. A blank one counts as not given.
pub fn given(text: Option<String>) -> Option<String> {
    text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}
