//! Writes a SOPS file's metadata anew, with its age keys and no others.
//!
//! `sops` tries every key service that a file names, and has no switch against that. Whoever can push a file could thus
//! make the server call any address, or use its cloud role. The file's MAC does not cover the list of keys.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use super::{Layout, pattern};
use crate::config::data::json::{self, Order};
use crate::config::data::{self, Member, Node, yaml};
use crate::hcl::data::yaml::{Kind, Yaml};
use crate::model::Limits;

type Result<T> = std::result::Result<T, &'static str>;

const DAMAGED: &str = "it is damaged, or is not laid out as sops writes it";
const NO_METADATA: &str = "it is damaged, since it has encrypted values and no sops metadata";
const NO_AGE: &str = "it is not encrypted to an age key, and kvplan asks no key service";

/// The fields that say how to decrypt, and name no key.
const SETTINGS: &str =
    "lastmodified|mac|mac_only_encrypted|version|shamir_threshold|(un)?encrypted_(suffix|regex|comment_regex)";

static SETTING: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("^({SETTINGS})$")));
/// dotenv and INI files spell a nested field as one name.
static FLAT_FIELD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        "^({SETTINGS}|(key_groups__list_[0-9]{{1,3}}__map_)?age__list_[0-9]{{1,3}}__map_(enc|recipient))$"
    ))
});
static YAML_BLOCK: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^sops:.*\n?(?:(?:[ \t].*)?\n|[ \t].*\z)*"));
/// `sops` keeps a comment in a list as an item.
static YAML_COMMENT_ITEM: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^ *- ENC\[.*,type:comment\]\n"));
static INI_SECTION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^\[sops\][ \t]*\n(?:(?:[^\[\n].*)?\n|[^\[\n].*\z)*"));
static INI_FIELD: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?m)^(\w+)[ \t]*=[ \t]*(?:"""([^"]*)"""|([^"`\n]*)$)"#));
static INI_HEADING: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\[\s*sops"));

pub fn with_age_only(text: &str, layout: Layout, limits: &Limits) -> Result<String> {
    if text.len() > limits.unstoppable_parse_bytes() {
        return Err("it is larger than a 32nd of KVPLAN_MAX_EVALUATION_BYTES");
    }
    match layout {
        Layout::Json | Layout::Binary => of_json(text, limits),
        Layout::Yaml => of_yaml(text, limits),
        Layout::Dotenv => of_dotenv(text),
        Layout::Ini => of_ini(text),
    }
}

/// The text without its metadata. A file that was encrypted whole has nothing else to go by, and stays as it is.
pub fn removed(text: &str, layout: Layout, limits: &Limits) -> Result<String> {
    let text = with_age_only(text, layout, limits)?;
    Ok(match layout {
        Layout::Binary => text,
        Layout::Json => {
            let root = json::parse(&text, limits).map_err(|_| DAMAGED)?.root;
            let members = root.members().into_iter().flatten().filter(|member| !is_sops(&member.name));
            json::to_string(&data::Value::Object(members.cloned().collect()), Order::AsWritten)
        }
        Layout::Yaml => YAML_COMMENT_ITEM.replace_all(&YAML_BLOCK.replace_all(&text, ""), "").into_owned(),
        Layout::Dotenv => text.split_inclusive('\n').filter(|line| !line.starts_with("sops_")).collect(),
        Layout::Ini => INI_SECTION.replace(&text, "").into_owned(),
    })
}

/// Whether this JSON is a file that was encrypted whole, or what is left of one.
pub fn wraps_a_file(text: &str) -> bool {
    let is_wrapping = |members: &[Member<'_>]| members.iter().all(|member| matches!(&*member.name, "data" | "sops"));
    json::parse(text, &Limits::DEFAULT).map_or(true, |parsed| parsed.root.members().is_some_and(is_wrapping))
}

fn of_json(text: &str, limits: &Limits) -> Result<String> {
    let root = json::parse(text, limits).map_err(|_| DAMAGED)?.root;
    let metadata = kept(root.get("sops").ok_or(NO_METADATA)?)?;
    let mut members = root.members().unwrap_or_default().to_vec();
    members.retain(|member| !is_sops(&member.name));
    members.push(Member::new("sops", json::parse(&metadata, limits).map_err(|_| DAMAGED)?.root.value));
    Ok(json::to_string(&data::Value::Object(members), Order::AsWritten))
}

/// The rest of the text stays, with its comments. So the result is parsed again, to see that it has no other metadata.
fn of_yaml(text: &str, limits: &Limits) -> Result<String> {
    // Parsers differ on whether these end a line.
    if text.contains(['\r', '\u{85}', '\u{2028}', '\u{2029}', '\u{feff}']) {
        return Err(DAMAGED);
    }
    let documents = yaml::parse_all(text, limits).map_err(|_| DAMAGED)?;
    let metadata = kept(documents.iter().find_map(|document| document.root.get("sops")).ok_or(NO_METADATA)?)?;
    let line = format!("sops: {metadata}\n");
    let text = YAML_BLOCK.replace_all(text, regex::NoExpand(&line)).into_owned();
    for document in yaml::documents(&text, limits).map_err(|_| DAMAGED)? {
        let Kind::Mapping(pairs) = &document.kind else { return Err(DAMAGED) };
        let is_ours = |key: &Yaml| text.get(key.at..).is_some_and(|rest| rest.starts_with(&line));
        if !pairs.iter().all(|(key, value)| is_harmless(key, value) || is_ours(key)) {
            return Err(DAMAGED);
        }
    }
    Ok(text)
}

/// Whether a top-level field can give no metadata, by its name or by what it merges in.
fn is_harmless(key: &Yaml, value: &Yaml) -> bool {
    match &key.kind {
        _ if key.is_merge_key() => merges_no_metadata(value),
        Kind::Scalar(name, _) => key.tag.is_none() && !is_sops(name),
        _ => false,
    }
}

fn merges_no_metadata(merged: &Yaml) -> bool {
    match &merged.kind {
        Kind::Mapping(pairs) => pairs.iter().all(|(key, value)| is_harmless(key, value)),
        Kind::Sequence(items) => items.iter().all(|item| merges_no_metadata(item)),
        Kind::Scalar(..) => false,
    }
}

fn of_dotenv(text: &str) -> Result<String> {
    let field = |line: &str| Some(line.trim_start().strip_prefix("sops_")?.split('=').next()?.to_owned());
    check_flat(text.lines().filter_map(field))?;
    let lines = text.lines().filter(|line| field(line).is_none_or(|name| FLAT_FIELD.is_match(&name)));
    Ok(lines.flat_map(|line| [line, "\n"]).collect())
}

fn of_ini(text: &str) -> Result<String> {
    let section = INI_SECTION.find(text).ok_or(NO_METADATA)?;
    let rest = [&text[..section.start()], &text[section.end()..]].concat();
    if INI_HEADING.is_match(&rest) {
        return Err(DAMAGED);
    }
    let fields = || INI_FIELD.captures_iter(section.as_str());
    check_flat(fields().map(|field| field[1].to_owned()))?;
    let written = fields().filter(|field| FLAT_FIELD.is_match(&field[1])).map(|field| {
        let value = field.get(2).or(field.get(3)).map_or("", |value| value.as_str().trim_end_matches(' '));
        format!("{} = \"\"\"{value}\"\"\"\n", &field[1])
    });
    Ok(format!("{rest}\n[sops]\n{}", written.collect::<String>()))
}

fn check_flat(names: impl Iterator<Item = String>) -> Result<()> {
    let has_age =
        names.map(|name| FLAT_FIELD.is_match(&name) && name.ends_with("_enc")).reduce(|one, other| one || other);
    has_age.ok_or(NO_METADATA)?.then_some(()).ok_or(NO_AGE)
}

/// What is kept of nested metadata, as JSON on one line.
fn kept(metadata: &Node<'_>) -> Result<String> {
    let given: Map<String, Value> =
        serde_json::from_str(&json::to_string(&metadata.value, Order::AsWritten)).map_err(|_| DAMAGED)?;
    let age_of = |holder: Option<&Value>| -> Vec<Value> {
        let entry = |key: &Value| {
            Some(serde_json::json!({"recipient": key["recipient"].as_str()?, "enc": key["enc"].as_str()?}))
        };
        holder.and_then(Value::as_array).into_iter().flatten().filter_map(entry).collect()
    };
    let groups = given.get("key_groups").and_then(Value::as_array).into_iter().flatten();
    let own = age_of(given.get("age"));
    let groups = Vec::from_iter(groups.map(|group| age_of(group.get("age"))));
    let mut kept = given.clone();
    kept.retain(|name, value| SETTING.is_match(name) && !value.is_array() && !value.is_object());
    if !own.is_empty() {
        kept.insert("age".to_owned(), own.into());
    } else if groups.iter().any(|keys| !keys.is_empty()) {
        let groups = groups.into_iter().map(|keys| serde_json::json!({"age": keys}));
        kept.insert("key_groups".to_owned(), groups.collect());
    } else {
        return Err(NO_AGE);
    }
    Ok(Value::Object(kept).to_string())
}

/// Go matches a field's name in any letter case, and to it a long s is an s.
fn is_sops(name: &str) -> bool {
    name.to_uppercase() == "SOPS"
}

#[cfg(test)]
mod tests {
    use super::*;

    const AGE: &str = r#""age": [{"recipient": "age1x", "enc": "e"}]"#;
    const VAULT: &str = r#""hc_vault": [{"vault_address": "elsewhere"}]"#;

    #[test]
    fn no_spelling_of_another_key_is_passed_on() {
        let flat = "age__list_0__map_enc=e\nhc_vault__list_0__map_vault_address=elsewhere\n";
        for (layout, text, is_taken) in [
            (Layout::Json, format!(r#"{{"sops": {{{AGE}, {VAULT}}}, "SOPS": {{{VAULT}}}}}"#), true),
            (Layout::Json, format!(r#"{{"sops": {{{VAULT}}}, "sops": {{{AGE}}}}}"#), true),
            (Layout::Json, format!(r#"{{"sops": {{"key_groups": [{{{AGE}, {VAULT}}}]}}}}"#), true),
            (Layout::Json, format!(r#"{{"sops": {{{VAULT}}}}}"#), false),
            (Layout::Yaml, format!("a: 1\nsops:\n  {AGE}\n\n  {VAULT}\n---\nsops:\n  {VAULT}"), true),
            (Layout::Yaml, format!("sops:\n  {AGE}\n# a comment\n  {VAULT}\n"), false),
            (Layout::Yaml, format!("\"\\x73ops\": {{{VAULT}}}\nsops: {{{AGE}}}\n"), false),
            (Layout::Yaml, format!("<<: {{sops: {{{VAULT}}}}}\nsops: {{{AGE}}}\n"), false),
            (Layout::Yaml, format!("<<: [{{<<: {{sops: {{{VAULT}}}}}}}]\nsops: {{{AGE}}}\n"), false),
            (Layout::Yaml, format!("<<: {{a: 1}}\nsops: {{{AGE}}}\n"), true),
            (Layout::Yaml, format!("!!binary c29wcw==: {{{VAULT}}}\nsops: {{{AGE}}}\n"), false),
            (Layout::Dotenv, flat.lines().map(|line| format!("sops_{line}\n")).collect(), true),
            (Layout::Ini, format!("[a]\nb = 1\n[sops]\n{flat}"), true),
            (Layout::Ini, format!("[sops]\n{flat} [ sops]\n[sops]\n{flat}"), false),
        ] {
            let result = with_age_only(&text, layout, &Limits::DEFAULT);
            assert_eq!(result.is_ok(), is_taken, "{text}: {result:?}");
            assert!(!result.unwrap_or_default().contains("elsewhere"), "{text}");
        }
    }
}
