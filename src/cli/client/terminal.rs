//! All that the client prints. Whatever a server or a file says passes through here, and comes out as text.
//!
//! Results go to standard output; questions, progress and errors to standard error.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};

use anstyle::{AnsiColor, Style};
use anyhow::Result;

use crate::http::json::KeyValue;
use crate::planner::text::{self, printable};

const ADDED: Style = AnsiColor::Green.on_default();
const CHANGED: Style = AnsiColor::Yellow.on_default();
const REMOVED: Style = AnsiColor::Red.on_default();

pub fn print(text: &str) -> Result<()> {
    write_out(&painted(text, |_| Style::new()))
}

/// A plan, drift or diagnostics, in colour where that is wanted.
pub fn print_diff(text: &str) -> Result<()> {
    write_out(&painted(text, style_of))
}

/// JSON lets a string hold some controls unescaped that a terminal obeys. Escaped, they read as the same JSON.
pub fn print_json(json: &str) -> Result<()> {
    let mut out = String::with_capacity(json.len() + 1);
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                let _ = write!(out, "\\u{:04x}", u32::from(character));
            }
            _ => out.push(character),
        }
    }
    out.push('\n');
    print_exactly(out.as_bytes())
}

/// Exact for a pipe or a file, and harmless for a terminal.
pub fn print_data(text: &str) -> Result<()> {
    if io::stdout().is_terminal() { print(text) } else { print_exactly(text.as_bytes()) }
}

pub fn print_exactly(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    unless_unread(out.write_all(bytes).and_then(|()| out.flush()))
}

/// A remark that is no part of the result.
pub fn note(text: &str) {
    let _ = anstream::stderr().write_all(painted(text, style_of).as_bytes());
}

pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Only a whole "yes" counts, so that no stray key applies a plan.
pub fn confirm(question: &str) -> Result<bool> {
    let bold = Style::new().bold();
    write!(anstream::stderr(), "\n{bold}{}{bold:#} Type yes to go on: ", printable(question))?;
    let mut answer = String::new();
    tokio::task::block_in_place(|| io::stdin().read_line(&mut answer))?;
    Ok(answer.trim().eq_ignore_ascii_case("yes"))
}

/// Aligned columns. A cell stays on its line, whatever it holds.
pub fn table<Row: IntoIterator<Item = String>>(rows: impl IntoIterator<Item = Row>) -> String {
    lay_out(rows.into_iter().map(Vec::from_iter).collect())
}

fn lay_out(mut rows: Vec<Vec<String>>) -> String {
    rows.iter_mut().flatten().for_each(|cell| *cell = printable(cell));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let padded =
            |(cell, width): (&String, usize)| format!("{cell}{}", " ".repeat(width - cell.chars().count() + 2));
        row.iter().zip(widths.iter().copied()).map(padded).collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

pub fn headed_table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    table([heading.map(str::to_owned)].into_iter().chain(rows))
}

/// What a key holds, on one line.
pub fn value(content: Option<&KeyValue>) -> String {
    const LONGEST: usize = 100;
    match content {
        None => "(absent)".to_owned(),
        Some(KeyValue { value: Some(text), .. }) if text.chars().count() > LONGEST => format!("{text:.LONGEST$}…"),
        Some(KeyValue { value: Some(text), .. }) if text.is_empty() || text.trim() != text || text.starts_with('(') => {
            text::quoted(text)
        }
        Some(KeyValue { value: Some(text), .. }) => text.clone(),
        Some(KeyValue { base64: Some(_), .. }) => "(binary)".to_owned(),
        Some(_) => "(sensitive)".to_owned(),
    }
}

pub fn time(time: jiff::Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M UTC").to_string()
}

/// The stream drops the colours for a pipe, and for `NO_COLOR`.
fn write_out(text: &str) -> Result<()> {
    unless_unread(anstream::stdout().write_all(text.as_bytes()))
}

/// A reader such as `head` may have seen enough, which is no reason to leave an apply half asked for.
fn unless_unread(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        Err(error) => Err(anyhow::anyhow!("cannot write the output: {error}")),
        Ok(()) => Ok(()),
    }
}

fn painted(text: &str, style_of: impl Fn(&str) -> Style) -> String {
    let mut out = String::with_capacity(text.len());
    for line in text.split_terminator('\n') {
        let style = style_of(line);
        let _ = writeln!(out, "{style}{}{style:#}", printable(line));
    }
    out
}

/// A key's line starts with its sign, and the lines of its value are indented by four.
fn style_of(line: &str) -> Style {
    let (text, emphasis) = line.strip_prefix("    ").map_or((line, Style::new().bold()), |text| (text, Style::new()));
    let colour = match text.split(' ').next().unwrap_or_default() {
        "+" => ADDED,
        "~" => CHANGED,
        "-" => REMOVED,
        "!" => AnsiColor::Magenta.on_default(),
        "=" | ">" | "." | "@" => AnsiColor::Cyan.on_default(),
        "Plan:" | "Drift:" | "Datacenter" => Style::new(),
        _ if line.starts_with("error") => REMOVED,
        _ if line.starts_with("warning") => CHANGED,
        _ => return Style::new(),
    };
    emphasis.fg_color(colour.get_fg_color())
}
