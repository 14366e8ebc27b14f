//! The file of `kvplan setup`, as the API takes it: with its matrices written out, and its secrets filled in.

mod nodes;
mod unset;
mod workspaces;
mod write;

pub use write::write_setup;

use self::nodes::{children, is_null, member, text};
use self::unset::Unset;
use super::data::json::{self, Order};
use super::data::{Member, Node, Value, yaml};
use super::report::{Report, quoted};
use crate::model::{Diagnostic, Limits, Place};

pub struct SetupFile<'a> {
    /// It only finds places.
    report: Report<'a>,
    root: Node<'a>,
    /// What the environment has given.
    pub secrets: Vec<String>,
    /// The variables of the environment that were done without.
    pub unset: Vec<String>,
}

type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

impl<'a> SetupFile<'a> {
    /// With `stored`, the places of the server's secrets, it does without those secrets that the environment lacks.
    pub fn read(
        name: &str,
        text: &'a str,
        environment: Environment<'_>,
        stored: Option<&[String]>,
    ) -> Result<Self, Vec<Diagnostic>> {
        let mut report = Report::of_file(name, text);
        let limits = &Limits::DEFAULT;
        let (language, parsed) = match name.to_ascii_lowercase().ends_with(".json") {
            true => ("JSON", json::parse(text, limits)),
            false => ("YAML", yaml::parse(text, limits)),
        };
        let parsed = parsed.map_err(|broken| report.broken(language, broken, limits)).ok();
        parsed.iter().for_each(|parsed| report.refuse_repeats(parsed));
        let Some(mut root) = parsed.map(|parsed| parsed.root) else { return Err(report.into_diagnostics()) };
        let Value::Object(sections) = &mut root.value else {
            // With --prune, an empty file would remove everything.
            report.invalid(root.at, "expected a map with workspaces, repositories and the like");
            return Err(report.into_diagnostics());
        };
        // An `x-` section can hold YAML anchors.
        sections
            .retain(|section| !section.name.starts_with("x-") && section.name != "$schema" && !is_null(&section.node));
        for section in sections {
            refuse_blanks(&mut section.node, &mut report);
            if section.name == "workspaces" {
                workspaces::expand(&mut section.node, &mut report);
            }
            spell_booleans_as_json(&mut section.node);
            if section.name == "variable_sets" {
                hide_variables_from_env(&mut section.node, &mut report);
            }
        }
        let is_set = |name: &str| environment(name).is_some_and(|value| !value.trim().is_empty());
        let mut unset = Unset { is_set: &is_set, stored: stored.unwrap_or_default(), names: Vec::new() };
        if stored.is_some() {
            unset.leave_out(&mut root, "");
        }
        let mut secrets = Vec::new();
        fill(&mut root, environment, &mut secrets, &mut report);
        report.finish().map_err(without_repeats)?;
        Ok(Self { report: Report::of_file(name, text), root, secrets, unset: unset.names })
    }

    pub fn json(&self) -> String {
        json::to_string(&self.root.value, Order::AsWritten)
    }

    /// Where these names and indexes lead in [`Self::json`], as far as they lead anywhere.
    pub fn place_of<'s>(&self, steps: impl IntoIterator<Item = &'s str>) -> Option<Place> {
        self.report.place(follow((self.root.at, &self.root), steps).0)
    }

    /// Takes out the field that these steps lead to, in each workspace that a matrix has copied it to. Returns whether there was one.
    pub fn remove<'s>(&mut self, steps: impl IntoIterator<Item = &'s str>) -> bool {
        let (at, _) = follow((self.root.at, &self.root), steps);
        remove_at(&mut self.root, at)
    }

    /// Gives the server's diagnostics their lines. Each names an item in its `path`, and starts with the field.
    pub fn locate(&self, diagnostics: impl IntoIterator<Item = Diagnostic>) -> Vec<Diagnostic> {
        let located = diagnostics.into_iter().map(|diagnostic| {
            let Some((section, name)) = diagnostic.path.as_deref().and_then(|path| path.split_once('/')) else {
                return diagnostic;
            };
            let mut item = follow((0, &self.root), [section, name]);
            if let Value::Array(all) = &item.1.value
                && let Some(workspace) = all.iter().find(|one| one.get("name").and_then(Node::as_str) == Some(name))
            {
                item = (workspace.at, workspace.get("settings").unwrap_or(workspace));
            }
            let words = diagnostic.summary.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c));
            let field = follow(item, words.filter(|word| !word.is_empty()));
            let (at, _) = follow(field, diagnostic.summary.split('"').nth(1));
            let summary = self.secrets.iter().fold(diagnostic.summary.clone(), |summary, secret| {
                summary.replace(&format!("{secret:?}"), "(sensitive)")
            });
            Diagnostic { summary, ..diagnostic }.at(self.report.place(at))
        });
        without_repeats(located.collect())
    }
}

fn follow<'n, 'a, 's>(
    mut found: (usize, &'n Node<'a>),
    steps: impl IntoIterator<Item = &'s str>,
) -> (usize, &'n Node<'a>) {
    for step in steps {
        let next = match &found.1.value {
            Value::Object(members) => {
                members.iter().find(|member| member.name == step).map(|member| (member.at, &member.node))
            }
            Value::Array(items) => {
                step.parse().ok().and_then(|index: usize| items.get(index)).map(|item| (item.at, item))
            }
            _ => None,
        };
        let Some(next) = next else { break };
        found = next;
    }
    found
}

fn remove_at(node: &mut Node<'_>, at: usize) -> bool {
    let is_removed = match &mut node.value {
        Value::Object(members) => members.extract_if(.., |member| member.at == at).count() > 0,
        Value::Array(items) => items.extract_if(.., |item| item.at == at).count() > 0,
        _ => false,
    };
    children(node).fold(is_removed, |is_removed, child| remove_at(child, at) | is_removed)
}

/// YAML reads a blank as null, which would erase a secret or unconfine a workspace where someone forgot to fill it in.
fn refuse_blanks(node: &mut Node<'_>, report: &mut Report<'_>) {
    for Member { name, at, node } in node.members().into_iter().flatten() {
        if matches!(&node.value, Value::Plain(text) if text.is_empty()) && name != "settings" {
            report.invalid(*at, format!("{} has no value; give one, write null, or remove the line", quoted(name)));
        }
    }
    children(node).for_each(|child| refuse_blanks(child, report));
}

/// YAML also has `True` and `FALSE`.
fn spell_booleans_as_json(node: &mut Node<'_>) {
    if let Value::Plain(text) = &node.value
        && let Some(truth) = yaml::boolean(text)
    {
        node.value = Value::Bool(truth);
    }
    children(node).for_each(spell_booleans_as_json);
}

fn fill(node: &mut Node<'_>, environment: Environment<'_>, secrets: &mut Vec<String>, report: &mut Report<'_>) {
    if let Some(name) = node.get("from_env") {
        let stands_alone = node.members().is_some_and(|members| members.len() == 1);
        let name = match text(name) {
            Some(name) if stands_alone => name,
            _ => return report.invalid(node.at, "expected {from_env: NAME}, and nothing beside it"),
        };
        // An empty secret would remove the stored one, and CI gives one for a secret that it lacks.
        let Some(value) = environment(name).filter(|value| !value.trim().is_empty()) else {
            return report
                .invalid(node.at, format!("the environment variable {} is not set, or is empty", quoted(name)));
        };
        secrets.push(value.clone());
        node.value = Value::String(value.into());
    }
    children(node).for_each(|child| fill(child, environment, secrets, report));
}

/// A variable from the environment is a secret, whether or not the file says so.
fn hide_variables_from_env(sets: &mut Node<'_>, report: &mut Report<'_>) {
    fn uses_environment(node: &mut Node<'_>) -> bool {
        node.get("from_env").is_some() || children(node).any(uses_environment)
    }
    for variable in children(sets).filter_map(|set| member(set, "variables")).flat_map(children) {
        if !member(variable, "value").is_some_and(uses_environment) {
            continue;
        }
        match (variable.get("sensitive").cloned(), &mut variable.value) {
            (None, Value::Object(fields)) => fields.push(Member::new("sensitive", Value::Bool(true))),
            (Some(given), _) if !matches!(given.value, Value::Bool(true)) => {
                report.invalid(given.at, "a value from the environment is always sensitive");
            }
            _ => {}
        }
    }
}

/// A matrix repeats a mistake for each of its workspaces.
fn without_repeats(diagnostics: Vec<Diagnostic>) -> Vec<Diagnostic> {
    let mut seen = std::collections::HashSet::new();
    let line = |diagnostic: &Diagnostic| diagnostic.place.as_ref().map(|place| (place.line, place.column));
    diagnostics.into_iter().filter(|it| seen.insert((line(it), it.summary.clone()))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Result<serde_json::Value, Vec<Diagnostic>> {
        let environment = |name: &str| (name == "HOOK_prod").then(|| "{env}".to_owned());
        SetupFile::read("kvplan.yaml", text, &environment, None).map(|file| serde_json::from_str(&file.json()).unwrap())
    }

    #[test]
    fn a_match_is_laid_over_the_workspaces_above_it() {
        let text = r#"
workspaces:
  - name: "{env}-{n}"
    matrix: {env: [dev, prod], n: [01]}
    settings: {ignore: ["{env}/{a,b}", "{{env}}"], source: {root: "{n}", prefix: p}}
  - match: prod-*
    settings: {ignore: [], source: {branch: "{env}", prefix: null}, x: {from_env: "HOOK_{env}"}}
  - name: prod-late
"#;
        let expected = json!({"workspaces": [
            {"name": "dev-01", "settings": {"ignore": ["dev/{a,b}", "{env}"], "source": {"root": "01", "prefix": "p"}}},
            {"name": "prod-01", "settings": {"ignore": [], "source": {"root": "01", "branch": "prod"}, "x": "{env}"}},
            {"name": "prod-late", "settings": {}},
        ]});
        assert_eq!(read(text).unwrap(), expected);
    }

    #[test]
    fn a_boolean_is_read_in_each_spelling_that_yaml_has() {
        let text = "workspaces:\n- {name: a, settings: {allow_self_approval: False, ignore: ['True'], auto_apply: off}}\n\
                    variable_sets: {s: {variables: {v: {value: {from_env: HOOK_prod}, sensitive: TRUE}}}}";
        let setup = read(text).unwrap();
        let settings = json!({"allow_self_approval": false, "ignore": ["True"], "auto_apply": "off"});
        assert_eq!(setup["workspaces"][0]["settings"], settings);
        assert_eq!(setup["variable_sets"]["s"]["variables"]["v"]["sensitive"], true);
    }

    #[test]
    fn a_mistake_is_reported_once_at_its_line() {
        let many = "{a: &ten [0,1,2,3,4,5,6,7,8,9], b: *ten, c: *ten, d: *ten, e: *ten}";
        for (entry, line, words) in [
            ("name: \"{a}\"\n  matrix: {a: [1, 2]}\n  settings: {ignore: [\"{b}\"]}", 5, "{b}"),
            ("name: a\n  settings: [a]", 4, "must be a map"),
            ("name: a\n  settings:\n    allowed_prefixes:", 5, "has no value"),
            ("name: web", 3, "named twice"),
            ("match: wbe", 3, "matches no workspace"),
            ("match: web\n  matrix: {a: [1]}", 3, "either name"),
            ("name: a\n  setings: {}", 4, "setings"),
            ("name: a\n  matrix: {a: []}", 4, "list of"),
            ("name: a\n  settings: {x: {from_env: UNSET}}", 4, "UNSET"),
            (&format!("name: a\n  matrix: {many}"), 4, "10000"),
        ] {
            let errors = read(&format!("workspaces:\n- name: web\n- {entry}\n")).unwrap_err();
            assert!(errors.len() == 1 && errors[0].summary.contains(words), "{entry}: {errors:?}");
            assert_eq!(errors[0].place.as_ref().unwrap().line, line, "{entry}");
        }
        assert!(read("# Nothing\n").is_err());
    }

    #[test]
    fn what_anchors_and_matrices_make_together_is_bounded() {
        let anchors = "x-a: &a [0,1,2,3,4,5,6,7,8,9]\nx-b: &b [*a,*a,*a,*a,*a,*a,*a,*a,*a,*a]\n\
                       x-c: &c [*b,*b,*b,*b,*b,*b,*b,*b,*b,*b]\nx-d: &d [*c,*c,*c,*c,*c,*c,*c,*c,*c,*c]\n";
        let with = |rest: &str| {
            read(&format!(
                "{anchors}workspaces:\n- name: w{{a}}{{b}}{{c}}{{d}}\n  matrix: {{a: *a, b: *a, c: *a, d: *a{rest}\n"
            ))
        };
        let long = "x".repeat(10_000);
        for (rest, line) in [
            ("}\n  settings: {ignore: *d}".to_owned(), 6),
            ("}\n- match: '*'\n  settings: {ignore: *d}".to_owned(), 8),
            (format!(", e: [{long}]}}\n  settings: {{ignore: ['{}']}}", "{e}".repeat(1000)), 6),
            (String::from_iter((0..1000).map(|number| format!(", e{number}: [x]"))) + "}", 6),
        ] {
            let errors = with(&rest).unwrap_err();
            assert!(errors.len() == 1 && errors[0].summary.contains("more than 256 MiB"), "{errors:?}");
            assert_eq!(errors[0].place.as_ref().unwrap().line, line);
        }
        let ordinary = with("}\n  settings: {ignore: *a}\n- match: '*'\n  settings: {sensitive: *a}").unwrap();
        assert_eq!(ordinary["workspaces"].as_array().unwrap().len(), 10_000);
    }

    #[test]
    fn what_is_written_reads_back() {
        let awkward =
            ["", "no", "null", "1.0", "a: b", "*", "{env}", "{{env}}", "a\nb", "\u{2028}\u{85}\u{7f}", "- x", "é"];
        let setup = json!({
            "variable_sets": {"<<": {"variables": {"a": {"value": [{"b": [[1.5], {}], "c": null}, awkward]}}}},
            "workspaces": [{"name": "1", "settings": {"ignore": awkward, "verify": {}}}],
        });
        for as_json in [false, true] {
            assert_eq!(read(&write_setup(&setup.to_string(), as_json).unwrap()).unwrap(), setup);
        }
    }
}
