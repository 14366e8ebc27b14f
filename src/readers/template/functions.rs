//! The functions of Go and consul-template that depend on their arguments alone. Any other gives an unknown value.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::rc::Rc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;

use super::value::Value::{Bool, Float, Int, List, Map, Nil, Pair, Text};
use super::value::{Piece, Value};

/// Of what one call may make, in bytes or members.
const LARGEST_RESULT: usize = 4 << 20;
/// Parsed, it can take a hundred times its length.
const LONGEST_JSON: usize = 1 << 20;
const MOST_SEGMENTS: usize = 64;
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b' ').remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const WRONG_TYPE: Problem = Problem::Fails("is given a value of the wrong type");

pub enum Problem {
    /// Goes on from the function's name, and quotes no value.
    Fails(&'static str),
    CannotTell,
    TooLarge,
}

type Made = Result<Value, Problem>;

pub fn call(name: &str, arguments: &[Value]) -> Made {
    match (name, arguments) {
        ("printf", [Text(format), values @ ..]) => printf(format, values),
        ("print", values) if values.iter().all(|value| matches!(value, Text(_) | Value::Partial(_))) => {
            Ok(Value::joined(values.iter().flat_map(Value::printed)))
        }
        // Go puts a space between two values only if neither is a text.
        ("print", values)
            if values.array_windows().all(|pair: &[Value; 2]| pair.iter().any(|one| matches!(one, Text(_)))) =>
        {
            Ok(Value::joined(values.iter().flat_map(Value::printed)))
        }
        ("not", [value]) => value.truth().map(|truth| Bool(!truth)).ok_or(Problem::CannotTell),
        _ if !arguments.iter().all(Value::is_known) => Err(Problem::CannotTell),
        ("eq", [first, others @ ..]) if !others.is_empty() => {
            others.iter().try_fold(false, |found, other| Ok(found || equal(first, other)?)).map(Bool)
        }
        ("ne", [a, b]) => equal(a, b).map(|is_equal| Bool(!is_equal)),
        ("lt", [a, b]) => order(a, b).map(|order| Bool(order.is_lt())),
        ("le", [a, b]) => order(a, b).map(|order| Bool(order.is_le())),
        ("gt", [a, b]) => order(a, b).map(|order| Bool(order.is_gt())),
        ("ge", [a, b]) => order(a, b).map(|order| Bool(order.is_ge())),
        ("add" | "subtract" | "multiply" | "divide" | "modulo" | "minimum" | "maximum", [b, a]) => {
            arithmetic(name, a, b)
        }
        _ => match arguments.iter().map(as_text).collect::<Option<Vec<_>>>().map(|texts| of_texts(name, &texts)) {
            None | Some(Err(Problem::CannotTell)) => of_collections(name, arguments),
            Some(made) => made,
        },
    }
}

fn of_texts(name: &str, texts: &[&str]) -> Made {
    let unparsable = Problem::Fails("is given a value that it cannot parse");
    Ok(match (name, texts) {
        ("parseInt" | "parseUint", [""]) => Int(0),
        ("parseFloat", [""]) => Float(0.0),
        ("parseBool", ["" | "0" | "f" | "F" | "false" | "False" | "FALSE"]) => Bool(false),
        ("parseBool", ["1" | "t" | "T" | "true" | "True" | "TRUE"]) => Bool(true),
        ("parseBool", [_]) => return Err(unparsable),
        ("parseInt", [text]) => Int(text.parse().or(Err(unparsable))?),
        ("parseUint", [text]) => match text.parse::<u64>() {
            Ok(number) if !text.starts_with('+') => Int(number.try_into().or(Err(Problem::CannotTell))?),
            _ => return Err(unparsable),
        },
        ("parseFloat", [text]) => match text.parse::<f64>() {
            Ok(number) if number.is_finite() => Float(number),
            Err(_) if !text.contains(['x', 'X', '_']) => return Err(unparsable),
            _ => return Err(Problem::CannotTell),
        },
        ("parseJSON", [""]) => Value::map([]),
        ("parseJSON", [text]) if text.len() > LONGEST_JSON => return Err(Problem::TooLarge),
        ("parseJSON", [text]) => from_json(serde_json::from_str(text).or(Err(unparsable))?),
        ("base64Encode", [text]) => Value::text(STANDARD.encode(text)),
        ("base64URLEncode", [text]) => Value::text(URL_SAFE.encode(text)),
        ("base64Decode" | "base64URLDecode", [text]) => {
            let engine = if name == "base64Decode" { STANDARD } else { URL_SAFE };
            match engine.decode(text.replace(['\r', '\n'], "")) {
                Ok(bytes) => Value::text(String::from_utf8(bytes).or(Err(Problem::CannotTell))?),
                // Go lets stray bits at the end pass.
                Err(base64::DecodeError::InvalidLastSymbol { .. }) => return Err(Problem::CannotTell),
                Err(_) => return Err(unparsable),
            }
        }
        ("toLower" | "sprig_lower", [text]) => Value::text(text.to_lowercase()),
        ("toUpper" | "sprig_upper", [text]) => Value::text(text.to_uppercase()),
        ("trimSpace" | "sprig_trim", [text]) => Value::text(text.trim()),
        ("urlquery", [text]) => Value::text(utf8_percent_encode(text, IN_QUERY).to_string().replace(' ', "+")),
        ("trimPrefix", [start, text]) => Value::text(text.strip_prefix(start).unwrap_or(text)),
        ("trimSuffix", [end, text]) => Value::text(text.strip_suffix(end).unwrap_or(text)),
        ("split", [_, text]) if text.trim().is_empty() => Value::list([]),
        ("split", [separator, text]) if !separator.is_empty() => {
            fits(text.matches(separator).count().saturating_mul(size_of::<Value>()))?;
            Value::list(text.trim().split(separator).map(Value::text))
        }
        ("replaceAll", [old, new, text]) => {
            fits(text.matches(old).count().saturating_mul(new.len()))?;
            Value::text(text.replace(old, new))
        }
        // They cannot fail, and give only hexadecimal digits.
        ("sha256Hex" | "md5sum", [_]) | ("hmacSHA256Hex", [_, _]) => Value::unknown((name, texts)),
        _ => return Err(Problem::CannotTell),
    })
}

fn of_collections(name: &str, arguments: &[Value]) -> Made {
    Ok(match (name, arguments) {
        ("len", [Text(text)]) => Int(text.len() as i64),
        ("len", [List(items)]) => Int(items.len() as i64),
        ("len", [Map(entries)]) => Int(entries.len() as i64),
        ("len", [_]) => return Err(WRONG_TYPE),
        ("index", [collection, indexes @ ..]) => indexes.iter().try_fold(collection.clone(), member)?,
        ("in", [List(items), wanted]) | ("contains", [wanted, List(items)]) if items.iter().all(Value::is_known) => {
            Bool(matches!(wanted, Text(_) | Int(_) | Float(_)) && items.contains(wanted))
        }
        ("in", [Text(text), Text(part)]) | ("contains", [Text(part), Text(text)]) => Bool(text.contains(&**part)),
        ("join", [Text(separator), List(items)]) => {
            let texts = items.iter().map(as_text).collect::<Option<Vec<_>>>().ok_or(Problem::CannotTell)?;
            fits(texts.len().saturating_mul(separator.len()))?;
            Value::text(texts.join(separator))
        }
        ("indent", [Int(width), Text(text)]) => {
            let width = usize::try_from(*width).or(Err(Problem::Fails("is given a negative width")))?;
            fits(width.saturating_mul(text.lines().count()))?;
            let indented = |line: &str| if line == "\n" { line.to_owned() } else { " ".repeat(width) + line };
            Value::text(text.split_inclusive('\n').map(indented).collect::<String>())
        }
        ("loop", [end]) => numbers(&Int(0), end)?,
        ("loop", [start, end]) => numbers(start, end)?,
        ("explode", [List(pairs)]) => explode(pairs)?,
        ("byKey", [List(pairs)]) => by_key(pairs)?,
        ("toJSON" | "toUnescapedJSON", [value]) => Value::text(to_json(value)?.to_string()),
        ("toJSONPretty" | "toUnescapedJSONPretty", [value]) => Value::text(format!("{:#}", to_json(value)?)),
        ("sprig_default", [default, value]) => if value.truth() == Some(true) { value } else { default }.clone(),
        _ => return Err(Problem::CannotTell),
    })
}

fn as_text(value: &Value) -> Option<&str> {
    if let Text(text) = value { Some(text) } else { None }
}

pub fn fits(size: usize) -> Result<(), Problem> {
    if size > LARGEST_RESULT { Err(Problem::TooLarge) } else { Ok(()) }
}

fn equal(a: &Value, b: &Value) -> Result<bool, Problem> {
    match (a, b) {
        (Bool(_), Bool(_)) | (Nil, _) | (_, Nil) => Ok(a == b),
        (List(_) | Map(_) | Pair(_), _) => Err(Problem::CannotTell),
        _ => order(a, b).map(Ordering::is_eq),
    }
}

fn order(a: &Value, b: &Value) -> Result<Ordering, Problem> {
    match (a, b) {
        (Int(a), Int(b)) => Ok(a.cmp(b)),
        (Float(a), Float(b)) => a.partial_cmp(b).ok_or(Problem::CannotTell),
        (Text(a), Text(b)) => Ok(a.cmp(b)),
        _ => Err(Problem::Fails("is given values that cannot be compared")),
    }
}

fn arithmetic(name: &str, a: &Value, b: &Value) -> Made {
    let as_float = |value: &Value| match value {
        Int(number) => Ok(*number as f64),
        Float(number) if name != "modulo" => Ok(*number),
        _ => Err(WRONG_TYPE),
    };
    Ok(match (name, a, b) {
        ("divide" | "modulo", Int(_), Int(0)) => return Err(Problem::Fails("is asked to divide by zero")),
        ("add", Int(a), Int(b)) => Int(a.wrapping_add(*b)),
        ("subtract", Int(a), Int(b)) => Int(a.wrapping_sub(*b)),
        ("multiply", Int(a), Int(b)) => Int(a.wrapping_mul(*b)),
        ("divide", Int(a), Int(b)) => Int(a.wrapping_div(*b)),
        ("modulo", Int(a), Int(b)) => Int(a.wrapping_rem(*b)),
        ("add", ..) => Float(as_float(a)? + as_float(b)?),
        ("subtract", ..) => Float(as_float(a)? - as_float(b)?),
        ("multiply", ..) => Float(as_float(a)? * as_float(b)?),
        ("divide", ..) => Float(as_float(a)? / as_float(b)?),
        _ => if (as_float(a)? < as_float(b)?) == (name == "minimum") { a } else { b }.clone(),
    })
}

fn member(collection: Value, index: &Value) -> Made {
    match (&collection, index) {
        (Map(entries), Text(name)) => Ok(entries.get(&**name).cloned().unwrap_or(Nil)),
        (List(items), Int(index)) => {
            let item = usize::try_from(*index).ok().and_then(|index| items.get(index));
            item.cloned().ok_or(Problem::Fails("is asked for more than the list has"))
        }
        (Text(_), Int(_)) => Err(Problem::CannotTell),
        _ if !collection.is_known() => Err(Problem::CannotTell),
        _ => Err(WRONG_TYPE),
    }
}

fn numbers(start: &Value, end: &Value) -> Made {
    let whole = |value: &Value| match value {
        Text(text) => of_texts("parseInt", &[text]),
        other => Ok(other.clone()),
    };
    let (Int(start), Int(end)) = (whole(start)?, whole(end)?) else { return Err(WRONG_TYPE) };
    fits(usize::try_from(end.saturating_sub(start)).unwrap_or(0).saturating_mul(size_of::<Value>()))?;
    Ok(Value::list((start..end).map(Int)))
}

fn named_pair(pair: &Value) -> Result<(&str, &BTreeMap<String, Value>), Problem> {
    let Pair(fields) = pair else { return Err(WRONG_TYPE) };
    Ok((fields.get("Key").and_then(as_text).ok_or(WRONG_TYPE)?, fields))
}

fn explode(pairs: &[Value]) -> Made {
    let mut root = BTreeMap::new();
    for pair in pairs {
        let (path, fields) = named_pair(pair)?;
        let mut folders: Vec<&str> = path.split('/').collect();
        let name = folders.pop().unwrap_or_default();
        if folders.len() > MOST_SEGMENTS {
            return Err(Problem::TooLarge);
        }
        let mut entries = &mut root;
        for folder in folders {
            let Map(inner) = entries.entry(folder.to_owned()).or_insert_with(|| Value::map([])) else {
                return Err(Problem::Fails("finds a key that is also a folder"));
            };
            entries = Rc::make_mut(inner);
        }
        entries.insert(name.to_owned(), fields["Value"].clone());
    }
    Ok(Value::map(root))
}

fn by_key(pairs: &[Value]) -> Made {
    let mut folders: BTreeMap<String, Vec<(String, Value)>> = BTreeMap::new();
    for pair in pairs {
        let (path, fields) = named_pair(pair)?;
        if let Some((folder, name)) = path.split_once('/') {
            let mut fields = fields.clone();
            fields.insert("Key".to_owned(), Value::text(name));
            folders.entry(folder.to_owned()).or_default().push((name.to_owned(), Pair(Rc::new(fields))));
        }
    }
    Ok(Value::map(folders.into_iter().map(|(folder, pairs)| (folder, Value::map(pairs)))))
}

fn from_json(json: Json) -> Value {
    match json {
        Json::Null => Nil,
        Json::Bool(truth) => Bool(truth),
        Json::Number(number) => Float(number.as_f64().unwrap_or_default()),
        Json::String(text) => Value::text(text),
        Json::Array(items) => Value::list(items.into_iter().map(from_json)),
        Json::Object(entries) => Value::map(entries.into_iter().map(|(name, value)| (name, from_json(value)))),
    }
}

fn to_json(value: &Value) -> Result<Json, Problem> {
    Ok(match value {
        Nil => Json::Null,
        Bool(truth) => Json::from(*truth),
        Int(number) => Json::from(*number),
        Float(number) if number.fract() == 0.0 && number.abs() < 1e15 => Json::from(*number as i64),
        Float(number) if number.is_finite() => Json::from(*number),
        Text(text) => Json::from(&**text),
        List(items) => items.iter().map(to_json).collect::<Result<_, _>>()?,
        Map(entries) => {
            let entries = entries.iter().map(|(name, value)| Ok((name.clone(), to_json(value)?)));
            Json::Object(entries.collect::<Result<_, Problem>>()?)
        }
        _ => return Err(Problem::CannotTell),
    })
}

/// The plain verbs. An unknown argument leaves the rest of the text known, which narrows a computed path.
fn printf(format: &str, values: &[Value]) -> Made {
    let mut values = values.iter();
    let mut pieces = Vec::new();
    let mut rest = format;
    while let Some((text, after)) = rest.split_once('%') {
        pieces.push(Piece::Known(text.to_owned()));
        let (verb, after) = after.split_at_checked(1).ok_or(Problem::CannotTell)?;
        rest = after;
        if verb == "%" {
            pieces.push(Piece::Known("%".to_owned()));
            continue;
        }
        pieces.extend(match (verb, values.next().ok_or(Problem::CannotTell)?) {
            ("q", Text(text)) if text.is_ascii() && !text.contains(char::is_control) => {
                vec![Piece::Known(Json::from(&**text).to_string())]
            }
            ("s", value @ Text(_)) | ("d", value @ Int(_)) | ("t", value @ Bool(_)) | ("v", value) => value.printed(),
            ("s" | "d", value) if !value.is_known() => value.printed(),
            _ => return Err(Problem::CannotTell),
        });
    }
    pieces.push(Piece::Known(rest.to_owned()));
    if values.next().is_some() { Err(Problem::CannotTell) } else { Ok(Value::joined(pieces)) }
}
