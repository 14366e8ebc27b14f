//! Draws a configuration as a form, and what another has changed in it meanwhile.

use std::collections::BTreeSet;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{Markup, html};

use super::draft::{Content, Draft, File, JSON_NAME, MAIN_FILE, field_of};
use super::merge::Merged;
use crate::config::LOST_MARK;
use crate::model::Format;
use crate::planner::difference::Extent;
use crate::planner::text::printable;
use crate::ui::forms::Form;
use crate::ui::parts::{self, count};

const LEAST_ROWS: usize = 6;
/// Past this many lines, a link to one needs the script.
const MOST_ANCHORS: usize = 2000;
const FORMATS: [(&str, &str); 3] =
    [("json", "JSON: keys and values, or a Consul export"), ("terraform", "Terraform"), ("tree", "A folder of files")];
const EXAMPLE: &str = r#"{"format": "kv", "prefixes": {"web/": {"db/host": "10.0.0.5"}}}"#;

/// Every format's fields are there, and the stylesheet shows those of the one that is chosen.
pub fn fields(draft: &Draft, form: &Form) -> Markup {
    let starter = File { content: Content::Text(String::new()), from: None, is_removed: false };
    let is_added = |path: &str| draft.content(path) == Some(&Content::Text(form.text("new_content")));
    let new_file = if form.given("new_path").is_some_and(is_added) { Form::untouched() } else { form };
    let has_new_files = draft.files.values().any(|file| file.from.is_none());
    let has_mark = |mark: &str| {
        draft.files.values().any(|file| matches!(&file.content, Content::Text(text) if text.contains(mark)))
    };
    form.note_label("options", "Options");
    html! {
        .stack.formats {
            (Form::untouched().choice("format", "Format", FORMATS).initial(draft.format.map_or("json", Into::into)))
            @if draft.json.contains("\"sensitive\": true") || has_mark("(sensitive-") {
                p.hint { "Sensitive values are left out. Each stays as it is, unless you type another in its place." }
            }
            @if has_mark(LOST_MARK) {
                p.caution { "The newest version has no secret where " code { (LOST_MARK) } " stands. Type a value over that mark." }
            }
            .card.file.if-json { (code("config", JSON_NAME, &draft.json, draft.json_from, EXAMPLE, !draft.files.contains_key(JSON_NAME))) }
            .stack.if-files[!has_new_files] { @for (path, file) in &draft.files { (card(path, file)) } }
            @if draft.files.is_empty() { .if-terraform { (card(MAIN_FILE, &starter)) } }
            details.card.padded #more-files open[new_file.given("new_content").is_some() || draft.files.is_empty()] {
                summary { "Add files, or change the options" }
                .stack {
                    .pair {
                        .field { label for="upload" { "Upload files" } input #upload type="file" name="upload" multiple; }
                        .field { label for="folder" { "Or a whole folder" } input #folder type="file" name="folder" webkitdirectory; }
                    }
                    .stack.if-files {
                        (new_file.line("new_path", "Path of a new file").placeholder("modules/db/main.tf"))
                        (new_file.area("new_content", "Its content", 4))
                        (Form::untouched().area("options", "Options", 2).initial(&draft.options)
                            .hint("As JSON, such as root. A folder of files needs a prefix: {\"prefix\": \"web/\"}."))
                    }
                    .buttons { button #do-add name="do" value="add" formnovalidate { "Add, without saving yet" } }
                }
            }
        }
    }
}

/// What differs between the version that a draft was typed over and the newest.
pub(super) fn differences(merged: &Merged, deadline: Instant) -> Markup {
    let Merged { seen: old, newest: new, hidden_changes, .. } = merged;
    let text = |draft: &Draft, path: &str| match draft.content(path)? {
        Content::Text(text) => Some(text.clone()),
        _ => Some("(not shown)".to_owned()),
    };
    let own =
        |draft: &Draft| draft.format.map_or(draft.json.clone(), |format: Format| format!("{format} {}", draft.options));
    let paths: BTreeSet<&String> = old.files.keys().chain(new.files.keys()).collect();
    let files = paths.into_iter().map(|path| (path.as_str(), [text(old, path), text(new, path)]));
    let parts = [(if new.format.is_none() { JSON_NAME } else { "Options" }, [Some(own(old)), Some(own(new))])];
    let changed: Vec<_> = parts.into_iter().chain(files).filter(|(_, [old, new])| old != new).collect();
    html! {
        @for (name, sides) in &changed {
            @let [old, new] = sides.each_ref().map(|side| side.as_deref().map(Into::into));
            article.change {
                header { code.name { (printable(name)) } }
                (parts::difference(old.as_ref(), new.as_ref(), Extent::Whole, deadline).markup)
            }
        }
        @for name in hidden_changes {
            article.change { header { code.name { (printable(name)) } span.muted { "has changed, and is not shown" } } }
        }
        @if changed.is_empty() && hidden_changes.is_empty() {
            article.change { header.muted { "Nothing that the editor shows has changed." } }
        }
    }
}

fn card(path: &str, File { content, from, is_removed }: &File) -> Markup {
    let field = field_of(path);
    let hidden = |start: &str, value: &str| html! { input type="hidden" name={ (start) "-" (field) } value=(value); };
    let remark = |words: &str| html! { .field { span.label { (printable(path)) } p.remark { (words) } } };
    html! {
        .card.file {
            @match content {
                Content::Text(text) => (code(&field, path, text, *from, "", true)),
                Content::Hidden => {
                    (code(&field, path, "", *from, "This file holds a secret, so it is not shown. It stays as it is, unless you type a new one.", true))
                    (hidden("kind", "hidden"))
                }
                Content::Binary => {
                    (remark("This file is binary, and stays as it is.")) (hidden("kind", "binary"))
                    (hidden("from", &from.unwrap_or_default().to_string()))
                }
                Content::Bytes(bytes) => {
                    (remark(&format!("Uploaded, {}. It is saved as it is.", count(bytes.len(), "byte"))))
                    (hidden("bytes", &BASE64_STANDARD.encode(bytes)))
                }
            }
            (Form::untouched().check(&format!("remove-{field}"), "Remove").initial(is_removed))
        }
    }
}

/// A text area as tall as its text, beside its line numbers. Of two with one path, only one can have anchors.
fn code(field: &str, path: &str, text: &str, from: Option<u64>, placeholder: &str, has_anchors: bool) -> Markup {
    let lines = text.split('\n').count();
    html! {
        .field {
            label for=(field) { (printable(path)) }
            .code {
                pre aria-hidden="true" {
                    @for line in 1..=lines {
                        @if has_anchors && lines <= MOST_ANCHORS { span id=(parts::line_id(path, line)) { (line) } } @else { (line) } "\n"
                    }
                }
                // A browser drops the first newline, which must not be one of the text's.
                textarea id=(field) name=(field) rows=((lines + 1).max(LEAST_ROWS)) data-file=(hex::encode(path)) wrap="off"
                    placeholder=(placeholder) spellcheck="false" autocapitalize="off" autocomplete="off" { "\n" (text) }
            }
            @if let Some(version) = from { input type="hidden" name={ "from-" (field) } value=(version); }
        }
    }
}
