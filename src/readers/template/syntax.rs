//! The tree of a Go template.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::vec::IntoIter;

use super::lexer::{self, Item, Token};

const MOST_NESTING: usize = 48;

#[derive(Clone, Debug, Default)]
pub struct Parsed {
    pub body: Vec<Node>,
    pub defined: BTreeMap<String, Vec<Node>>,
}

#[derive(Clone, Debug)]
pub enum Node {
    Text(String),
    Print(Pipeline),
    Control { keyword: Keyword, pipeline: Pipeline, body: Vec<Node>, otherwise: Vec<Node> },
    Call { name: String, argument: Option<Pipeline> },
    Break,
    Continue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keyword {
    If,
    With,
    Range,
}

#[derive(Clone, Debug)]
pub struct Pipeline {
    pub line: u32,
    pub variables: Vec<String>,
    /// `=`, and not `:=`.
    pub assigns: bool,
    /// None is empty.
    pub commands: Vec<Vec<Term>>,
}

#[derive(Clone, Debug)]
pub enum Term {
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    Function(String),
    /// Fields of a variable, or of the dot.
    Path(Option<String>, Vec<String>),
    Group(Pipeline, Vec<String>),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum SyntaxError {
    #[error("line {0} is not in Go's template language")]
    At(u32),
    #[error("the block that starts on line {0} has no end")]
    Unclosed(u32),
    #[error("it is nested more than {MOST_NESTING} deep")]
    TooDeep,
}

type Tokens = Peekable<IntoIter<Token>>;

/// What ends a list of nodes.
enum Ending {
    File,
    End(u32),
    Else(u32, Tokens),
}

struct Parser<'a> {
    items: IntoIter<Item<'a>>,
    defined: BTreeMap<String, Vec<Node>>,
}

pub fn parse(text: &str, left: &str, right: &str) -> Result<Parsed, SyntaxError> {
    let items = lexer::items(text, left, right).map_err(SyntaxError::At)?;
    let mut parser = Parser { items: items.into_iter(), defined: BTreeMap::new() };
    match parser.nodes(0)? {
        (body, Ending::File) => Ok(Parsed { body, defined: parser.defined }),
        (_, Ending::End(line) | Ending::Else(line, _)) => Err(SyntaxError::At(line)),
    }
}

impl Parser<'_> {
    fn nodes(&mut self, depth: usize) -> Result<(Vec<Node>, Ending), SyntaxError> {
        if depth > MOST_NESTING {
            return Err(SyntaxError::TooDeep);
        }
        let mut nodes = Vec::new();
        while let Some(item) = self.items.next() {
            let (line, mut tokens) = match item {
                Item::Action { line, tokens } => (line, tokens.into_iter().peekable()),
                Item::Text(text) => {
                    nodes.push(Node::Text(text.to_owned()));
                    continue;
                }
            };
            match take_keyword(&mut tokens).as_deref() {
                None => nodes.push(Node::Print(whole_pipeline(tokens, line)?)),
                Some("end") => return Ok((nodes, Ending::End(line))),
                Some("else") => return Ok((nodes, Ending::Else(line, tokens))),
                Some("break") => nodes.push(Node::Break),
                Some("continue") => nodes.push(Node::Continue),
                Some(word @ ("define" | "block" | "template")) => nodes.extend(self.named(word, tokens, line, depth)?),
                Some(word) => nodes.push(self.control(word, tokens, line, depth)?),
            }
        }
        Ok((nodes, Ending::File))
    }

    fn control(&mut self, word: &str, tokens: Tokens, line: u32, depth: usize) -> Result<Node, SyntaxError> {
        let keyword = match word {
            "if" => Keyword::If,
            "with" => Keyword::With,
            "range" => Keyword::Range,
            _ => return Err(SyntaxError::At(line)),
        };
        let pipeline = whole_pipeline(tokens, line)?;
        let (body, ending) = self.nodes(depth + 1)?;
        let otherwise = match ending {
            Ending::File => return Err(SyntaxError::Unclosed(line)),
            Ending::End(_) => Vec::new(),
            Ending::Else(else_line, mut tokens) => match take_keyword(&mut tokens) {
                Some(word) => vec![self.control(&word, tokens, else_line, depth + 1)?],
                None => self.until_end(line, depth)?,
            },
        };
        Ok(Node::Control { keyword, pipeline, body, otherwise })
    }

    /// `define` names a template, `template` calls one, and `block` does both.
    fn named(&mut self, word: &str, mut tokens: Tokens, line: u32, depth: usize) -> Result<Option<Node>, SyntaxError> {
        let Some(Token::Text(name)) = tokens.next() else { return Err(SyntaxError::At(line)) };
        let argument = if tokens.peek().is_some() { Some(whole_pipeline(tokens, line)?) } else { None };
        if word != "template" {
            let body = self.until_end(line, depth)?;
            self.defined.insert(name.clone(), body);
        }
        Ok((word != "define").then_some(Node::Call { name, argument }))
    }

    fn until_end(&mut self, line: u32, depth: usize) -> Result<Vec<Node>, SyntaxError> {
        match self.nodes(depth + 1)? {
            (nodes, Ending::End(_)) => Ok(nodes),
            _ => Err(SyntaxError::Unclosed(line)),
        }
    }
}

fn take_keyword(tokens: &mut Tokens) -> Option<String> {
    const KEYWORDS: [&str; 10] =
        ["if", "with", "range", "else", "end", "break", "continue", "define", "block", "template"];
    match tokens.next_if(|token| matches!(token, Token::Word(word) if KEYWORDS.contains(&&**word))) {
        Some(Token::Word(word)) => Some(word),
        _ => None,
    }
}

fn whole_pipeline(mut tokens: Tokens, line: u32) -> Result<Pipeline, SyntaxError> {
    let pipeline = pipeline(&mut tokens, line, 0)?;
    if tokens.peek().is_some() { Err(SyntaxError::At(line)) } else { Ok(pipeline) }
}

/// Reads up to the end of the action, or up to a closing parenthesis, which it leaves.
fn pipeline(tokens: &mut Tokens, line: u32, depth: usize) -> Result<Pipeline, SyntaxError> {
    if depth > MOST_NESTING {
        return Err(SyntaxError::TooDeep);
    }
    let mut parsed = Pipeline { line, variables: Vec::new(), assigns: false, commands: Vec::new() };
    let mut command = Vec::new();
    while let Some(token) = tokens.next_if(|token| !matches!(token, Token::Close(_))) {
        match token {
            Token::Comma | Token::Declare | Token::Assign => match (command.pop(), command.is_empty()) {
                (Some(Term::Path(Some(name), fields)), true) if fields.is_empty() && parsed.commands.is_empty() => {
                    parsed.variables.push(name);
                    parsed.assigns = token == Token::Assign;
                }
                _ => return Err(SyntaxError::At(line)),
            },
            Token::Pipe if !command.is_empty() => parsed.commands.push(std::mem::take(&mut command)),
            Token::Pipe | Token::Close(_) => return Err(SyntaxError::At(line)),
            Token::Open => {
                let inner = pipeline(tokens, line, depth + 1)?;
                let Some(Token::Close(fields)) = tokens.next() else { return Err(SyntaxError::At(line)) };
                command.push(Term::Group(inner, fields));
            }
            Token::Word(word) => command.push(match &*word {
                "nil" => Term::Nil,
                "true" | "false" => Term::Bool(word == "true"),
                _ => Term::Function(word),
            }),
            Token::Path(variable, fields) => command.push(Term::Path(variable, fields)),
            Token::Text(text) => command.push(Term::Text(text)),
            Token::Int(number) => command.push(Term::Int(number)),
            Token::Float(number) => command.push(Term::Float(number)),
        }
    }
    if !command.is_empty() {
        parsed.commands.push(command);
    }
    if parsed.commands.is_empty() { Err(SyntaxError::At(line)) } else { Ok(parsed) }
}
