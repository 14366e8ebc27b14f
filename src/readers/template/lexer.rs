//! Cuts a template into its texts, and the tokens of its actions.

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Word(String),
    /// `$name.a.b`, `.a.b` or `.`: the variable if any, and the fields.
    Path(Option<String>, Vec<String>),
    Text(String),
    Int(i64),
    Float(f64),
    Open,
    /// With the fields that follow it.
    Close(Vec<String>),
    Pipe,
    Comma,
    Declare,
    Assign,
}

pub enum Item<'a> {
    Text(&'a str),
    Action { line: u32, tokens: Vec<Token> },
}

const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

/// The error is the line of the action that cannot be read.
pub fn items<'a>(mut rest: &'a str, left: &str, right: &str) -> Result<Vec<Item<'a>>, u32> {
    let lines_in = |text: &str| text.matches('\n').count() as u32;
    let mut items = Vec::new();
    let mut line = 1;
    while let Some((mut text, action)) = rest.split_once(left) {
        line += lines_in(text);
        let mut inside = action;
        if let Some(trimmed) = action.strip_prefix('-').and_then(|after| after.strip_prefix(SPACE)) {
            text = text.trim_end_matches(SPACE);
            inside = trimmed;
        }
        items.push(Item::Text(text));
        if let Some(comment) = inside.strip_prefix("/*") {
            rest = comment.split_once("*/").and_then(|(_, after)| after_end(after, right)).ok_or(line)?;
        } else {
            let mut tokens = Vec::new();
            rest = loop {
                if let Some(after) = after_end(inside, right) {
                    break after;
                }
                match inside.strip_prefix(SPACE) {
                    Some(after) => inside = after,
                    None => tokens.push(token(&mut inside).ok_or(line)?),
                }
            };
            items.push(Item::Action { line, tokens });
        }
        line += lines_in(&action[..action.len() - rest.len()]);
    }
    items.push(Item::Text(rest));
    Ok(items)
}

/// What follows the action, if it ends here.
fn after_end<'a>(rest: &'a str, right: &str) -> Option<&'a str> {
    let trimming = rest.strip_prefix(SPACE).and_then(|rest| rest.strip_prefix('-')?.strip_prefix(right));
    trimming.map(|after| after.trim_start_matches(SPACE)).or_else(|| rest.strip_prefix(right))
}

fn token(rest: &mut &str) -> Option<Token> {
    let first = rest.chars().next()?;
    let after_first = &rest[first.len_utf8()..];
    let is_fraction = first == '.' && after_first.starts_with(|next: char| next.is_ascii_digit());
    if first.is_ascii_digit() || first == '-' || first == '+' || is_fraction {
        return number(rest);
    } else if first == '.' && after_first.starts_with(is_word_character) {
        return Some(Token::Path(None, fields(rest)));
    } else if is_word_character(first) {
        let name = word(rest);
        // `scratch.Get` calls a method of what the function gives.
        return Some(Token::Word([vec![name], fields(rest)].concat().join(".")));
    }
    *rest = after_first;
    Some(match first {
        '.' => Token::Path(None, Vec::new()),
        '$' => Token::Path(Some(word(rest)), fields(rest)),
        '(' => Token::Open,
        ')' => Token::Close(fields(rest)),
        '|' => Token::Pipe,
        ',' => Token::Comma,
        '=' => Token::Assign,
        ':' => {
            *rest = rest.strip_prefix('=')?;
            Token::Declare
        }
        '`' => {
            let (raw, after) = rest.split_once('`')?;
            *rest = after;
            Token::Text(raw.replace('\r', ""))
        }
        '"' => Token::Text(quoted(rest, '"')?),
        '\'' => Token::Int(u32::from(quoted(rest, '\'')?.chars().next()?).into()),
        _ => return None,
    })
}

fn is_word_character(character: char) -> bool {
    character == '_' || character.is_alphanumeric()
}

fn word(rest: &mut &str) -> String {
    let (word, after) = rest.split_at(rest.find(|next| !is_word_character(next)).unwrap_or(rest.len()));
    *rest = after;
    word.to_owned()
}

fn fields(rest: &mut &str) -> Vec<String> {
    let mut fields = Vec::new();
    while let Some(after) = rest.strip_prefix('.').filter(|after| after.starts_with(is_word_character)) {
        *rest = after;
        fields.push(word(rest));
    }
    fields
}

fn number(rest: &mut &str) -> Option<Token> {
    let is_part = |next: char| next.is_ascii_alphanumeric() || "._+-".contains(next);
    let (written, after) = rest.split_at(rest.find(|next| !is_part(next)).unwrap_or(rest.len()));
    *rest = after;
    let plain = written.replace('_', "").to_lowercase();
    let unsigned = plain.trim_start_matches(['+', '-']);
    let sign = if plain.starts_with('-') { "-" } else { "" };
    let bases = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8), ("", 10)];
    let whole = |(start, base): (&str, u32)| {
        i64::from_str_radix(&format!("{sign}{}", unsigned.strip_prefix(start)?), base).ok()
    };
    bases.into_iter().find_map(whole).map(Token::Int).or_else(|| plain.parse().ok().map(Token::Float))
}

/// The text up to the closing `quote`, with Go's escapes.
fn quoted(rest: &mut &str, quote: char) -> Option<String> {
    let mut text = String::new();
    let mut characters = rest.chars();
    loop {
        let next = match characters.next()? {
            '\n' => return None,
            end if end == quote => break,
            '\\' => {
                let escape = characters.next()?;
                let mut coded = |start: &str, digits: usize, base: u32| {
                    let written: String = start.chars().chain(characters.by_ref().take(digits)).collect();
                    char::from_u32(u32::from_str_radix(&written, base).ok()?)
                };
                match escape {
                    'x' => coded("", 2, 16)?,
                    'u' => coded("", 4, 16)?,
                    'U' => coded("", 8, 16)?,
                    '0'..='3' => coded(&escape.to_string(), 2, 8)?,
                    _ if escape == quote => quote,
                    _ => "\x07\x08\x0c\n\r\t\x0b\\".chars().nth("abfnrtv\\".find(escape)?)?,
                }
            }
            plain => plain,
        };
        text.push(next);
    }
    *rest = characters.as_str();
    Some(text)
}
