//! Reading a value in a syntax, and the warning that needs no policy.

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::config::read_data;
use crate::domain::policy::Policy;
use crate::hcl::data::{Broken, yaml};
use crate::model::{Action, Change, Code, Content, Diagnostic, Key, Limits, Place, Syntax, decode_text};
use crate::planner::Findings;

/// Why a value cannot be read.
pub(super) struct Unreadable {
    /// It quotes nothing.
    pub verdict: String,
    pub particulars: String,
}

pub(super) fn read(content: &Content, syntax: Syntax, limits: &Limits) -> Result<Value, Unreadable> {
    let not_text = || Unreadable { verdict: "the value is not UTF-8 text".to_owned(), particulars: String::new() };
    let text = if syntax == Syntax::Text { content.text() } else { text_of(content) }.ok_or_else(not_text)?;
    read_data(text, syntax, limits).map_err(|broken| {
        let verdict = match broken {
            Broken::Syntax { .. } => format!("the value is not valid {}", name_of(syntax)),
            _ => format!("the value's {} is past the server's limits", name_of(syntax)),
        };
        Unreadable { verdict, particulars: particulars(text, &broken) }
    })
}

/// A policy as a person has written it, in JSON or YAML.
pub fn read_policy(bytes: &[u8]) -> Result<Policy, String> {
    let text = decode_text(bytes).ok_or("it is not UTF-8 text")?;
    let syntax = if text.trim_start().starts_with('{') { Syntax::Json } else { Syntax::Yaml };
    let mut data = read_data(&text, syntax, &Limits::DEFAULT)
        .map_err(|broken| format!("it is not valid {}. {}", name_of(syntax), particulars(&text, &broken)))?;
    // `kvplan policy show --json` prints the name too.
    data.as_object_mut().ok_or("it must be an object, with at least workspaces")?.remove("name");
    if let Some(list) = data.get_mut("workspaces").filter(|list| list.is_string()) {
        *list = Value::Array(vec![list.take()]);
    }
    serde_path_to_error::deserialize(data).map_err(|error| error.to_string())
}

/// Warns of each written value that is not what its key's name, or the value before it, leads readers to expect.
pub fn no_longer_parsing(
    changes: &[Change],
    place_of: &dyn Fn(&Key) -> Option<Place>,
    limits: &Limits,
) -> Vec<Diagnostic> {
    let warning = |change: &Change| {
        let path = &change.key.path;
        let after = change.after.as_ref()?;
        let named = syntax_named_by(path);
        let before = change.before.as_ref().filter(|before| opens_collection(before));
        let syntax = named.or(before.map(|_| Syntax::Json))?;
        let why = why_not(after, syntax, limits)?;
        let summary = match named {
            Some(_) => format!("the new value of {} is not valid {}", change.key, name_of(syntax)),
            None if why_not(before?, syntax, limits).is_some() => return None,
            None => format!("{} holds JSON, and its new value is not valid JSON", change.key),
        };
        let detail = if change.sensitive { String::new() } else { why };
        Some(
            Diagnostic::warning(Code::ValueNoLongerParses, summary)
                .detail(detail)
                .about(path)
                .at(place_of(&change.key)),
        )
    };
    let written = changes.iter().filter(|change| matches!(change.action, Action::Create | Action::Update));
    written.filter_map(warning).collect::<Findings>().finish().unwrap_or_else(|all| all)
}

/// It asks only for the syntax, so YAML may have several documents and tags of its own.
fn why_not(content: &Content, syntax: Syntax, limits: &Limits) -> Option<String> {
    let Some(text) = text_of(content) else { return Some("It is not UTF-8 text.".to_owned()) };
    let broken = match syntax {
        Syntax::Json if serde_json::from_str::<IgnoredAny>(text).is_ok() => None,
        Syntax::Yaml => yaml::parse(text, limits.nesting, text.len() + 1).err(),
        _ => read_data(text, syntax, limits).err(),
    };
    broken.filter(|broken| matches!(broken, Broken::Syntax { .. })).map(|broken| particulars(text, &broken))
}

fn syntax_named_by(path: &str) -> Option<Syntax> {
    let ends_in = |ending: &str| {
        path.as_bytes()[path.len().saturating_sub(ending.len())..].eq_ignore_ascii_case(ending.as_bytes())
    };
    let endings = [(".json", Syntax::Json), (".yaml", Syntax::Yaml), (".yml", Syntax::Yaml), (".toml", Syntax::Toml)];
    endings.into_iter().find_map(|(ending, syntax)| ends_in(ending).then_some(syntax))
}

fn opens_collection(content: &Content) -> bool {
    let bytes = content.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&content.bytes);
    matches!(bytes.trim_ascii_start().first(), Some(b'{' | b'['))
}

fn text_of(content: &Content) -> Option<&str> {
    content.text().map(|text| text.strip_prefix('\u{feff}').unwrap_or(text))
}

fn particulars(text: &str, broken: &Broken) -> String {
    let (at, problem) = match broken {
        Broken::Syntax { at, problem } => (*at, problem.trim_end()),
        Broken::TooDeep { at } => (*at, "it nests deeper than KVPLAN_MAX_NESTING allows"),
        Broken::TooLarge => (0, "it has more values than KVPLAN_MAX_EVALUATION_BYTES allows"),
    };
    let before = &text[..text.floor_char_boundary(at)];
    let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
    format!("At line {}, column {column}: {problem}.", before.split('\n').count())
}

fn name_of(syntax: Syntax) -> String {
    syntax.to_string().to_uppercase()
}
