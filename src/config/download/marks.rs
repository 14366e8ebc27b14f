//! The marks that stand for secrets in a Terraform file, and which mark of a newer version stands for the same secret.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

/// Stands for an expression in a Terraform file, by its line and column. One that is left over is an invalid reference.
pub(super) static MARK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\(sensitive-\d+-\d+\)").expect("the pattern is valid"));
/// Takes the place of a mark whose secret the newest version does not have. It cannot be saved.
pub const LOST_MARK: &str = "(sensitive-type-it-again)";
/// Brackets that nest deeper than this say nothing more of a place.
const MOST_LEVELS: usize = 32;

/// A file as an editor shows it, and the secret behind each of its marks.
#[derive(Default)]
pub(super) struct Marked<'a> {
    pub text: String,
    pub secrets: HashMap<String, &'a str>,
}

/// A pair of brackets.
struct Block<'a> {
    /// What stands before it, such as `variable "password"` or `subkeys =`.
    heading: &'a str,
    start: usize,
    end: usize,
    parent: Option<usize>,
}

impl Marked<'_> {
    /// For each mark, the one that stands at the same place in `newer`, or else for the same secret.
    /// A mark that could be one of several has none, since a secret must never move to another key.
    pub fn counterparts(&self, newer: &Marked<'_>) -> HashMap<String, String> {
        let [old, new] = [self, newer].map(Marked::marks_by_place);
        let mut found = HashMap::new();
        for (place, marks) in &old {
            if let ([mark], Some([counterpart])) = (&marks[..], new.get(place).map(Vec::as_slice)) {
                found.insert((*mark).to_owned(), (*counterpart).to_owned());
            }
        }
        let [old, new] = [self, newer].map(Marked::marks_by_secret);
        for (secret, marks) in old {
            // If fewer places hold the secret now, one of them may have been given a new one.
            let Some(counterparts) = new.get(secret).filter(|found| found.len() >= marks.len()) else { continue };
            for (mark, counterpart) in marks.into_iter().zip(counterparts) {
                found.entry(mark.to_owned()).or_insert_with(|| (*counterpart).to_owned());
            }
        }
        found
    }

    fn marks_by_secret(&self) -> HashMap<&str, Vec<&str>> {
        let mut marks: HashMap<&str, Vec<&str>> = HashMap::new();
        for mark in MARK.find_iter(&self.text).map(|found| found.as_str()) {
            if let Some(secret) = self.secrets.get(mark) {
                marks.entry(secret).or_default().push(mark);
            }
        }
        marks
    }

    /// A place is what a mark is assigned to, and the blocks around that. It does not change when lines are added.
    fn marks_by_place(&self) -> HashMap<String, Vec<&str>> {
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
            let skipped = r#""(?:[^"\\\n]|\\.)*"|(?:#|//)[^\n]*"#;
            Regex::new(&format!(r"{}|{skipped}|[{{}}\[\],\n]", MARK.as_str())).expect("the pattern is valid")
        });
        let text = &*self.text;
        let mut blocks: Vec<Block<'_>> = Vec::new();
        let mut marks = Vec::new();
        let mut innermost = None;
        let mut item_start = 0;
        for token in TOKEN.find_iter(text) {
            let heading = &text[item_start..token.start()];
            match token.as_str() {
                "{" | "[" => {
                    blocks.push(Block { heading, start: token.end(), end: text.len(), parent: innermost });
                    innermost = Some(blocks.len() - 1);
                }
                "}" | "]" => {
                    if let Some(index) = innermost {
                        blocks[index].end = token.start();
                        innermost = blocks[index].parent;
                    }
                }
                "," | "\n" => {}
                // A string may have marks in its templates.
                other => {
                    marks.extend(MARK.find_iter(other).map(|mark| (mark.as_str(), heading, innermost)));
                    continue;
                }
            }
            item_start = token.end();
        }

        let mut by_place: HashMap<String, Vec<&str>> = HashMap::new();
        for (mark, heading, innermost) in marks {
            let around = std::iter::successors(innermost, |index| blocks[*index].parent).take(MOST_LEVELS);
            let names = around.flat_map(|index| [blocks[index].heading, blocks[index].own_name(text)]);
            let place = Vec::from_iter([heading].into_iter().chain(names)).join("/");
            let place = MARK.replace_all(&place, "").replace(char::is_whitespace, "");
            by_place.entry(place).or_default().push(mark);
        }
        by_place
    }
}

impl Block<'_> {
    /// What tells a block without a label, such as `key`, from those beside it.
    fn own_name<'a>(&self, text: &'a str) -> &'a str {
        static NAME: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\b(?:path|name)\s*=[^,\n]*").expect("the pattern is valid"));
        if self.heading.contains(['"', '=']) {
            return "";
        }
        NAME.find(&text[self.start..self.end]).map_or("", |name| name.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In `text`, a secret stands between `<` and `>`.
    fn marked(text: &str) -> Marked<'_> {
        let mut marked = Marked::default();
        for (number, part) in text.split(['<', '>']).enumerate() {
            let mark = format!("(sensitive-{number}-1)");
            marked.text += if number % 2 == 0 { part } else { &mark };
            marked.secrets.extend((number % 2 == 1).then_some((mark, part)));
        }
        marked
    }

    #[test]
    fn a_mark_follows_its_secret_or_is_lost() {
        let key = |path: &str, secret: &str| format!("key {{\n path = \"{path}\"\n value = <{secret}>\n}}\n");
        let variable = |name: &str, secret: &str| format!("variable \"{name}\" {{ # a }}\n default = <{secret}>\n}}\n");
        // The old file, the new one, and what each of the old marks stands for now.
        for (old, new, expected) in [
            (variable("a", "1"), variable("z", "9") + &variable("a", "2"), "2"),
            (variable("a", "1") + &variable("b", "1"), variable("b", "1") + &variable("a", "2"), "2 1"),
            (variable("a", "1"), variable("renamed", "1"), "1"),
            (variable("a", "1"), variable("renamed", "2"), "lost"),
            (key("a", "1") + &key("b", "2"), key("b", "3") + &key("a", "1"), "1 3"),
            (key("a", "1"), key("b", "2"), "lost"),
            ("m = { port = 1, pw = <1> }".into(), "m = {\n  pw   = <2>\n  port = 2\n}".into(), "2"),
            ("l = [<1>, <2>]".into(), "l = [<3>, <2>]".into(), "lost 2"),
            ("l = [<1>, <1>]".into(), "l = [<1>, <2>]".into(), "lost lost"),
        ] {
            let [old, new] = [&old, &new].map(|text| marked(text));
            let counterparts = old.counterparts(&new);
            let now = |mark: regex::Match<'_>| counterparts.get(mark.as_str()).map_or("lost", |it| new.secrets[it]);
            assert_eq!(Vec::from_iter(MARK.find_iter(&old.text).map(now)).join(" "), expected, "{}", new.text);
        }
    }
}
