//! Functions that encode and decode.

use std::collections::HashSet;
use std::io::{Read, Write};

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::definition::{Arguments, Function, function};
use super::yaml;
use crate::hcl::context::Text;
use crate::hcl::syntax::{Input, json};
use crate::hcl::{Name, NoVariables, Result, Type, Value, normalized, to_json};
use crate::model::decode_text;

pub const FUNCTIONS: &[Function] = &[
    function("base64decode", 1..=1, |a| utf8(a, from_base64(a)?)),
    function("base64encode", 1..=1, |a| to_base64(a, a.text(0)?.as_bytes())),
    function("base64gunzip", 1..=1, base64gunzip),
    function("base64gzip", 1..=1, base64gzip),
    function("csvdecode", 1..=1, csvdecode),
    function("jsondecode", 1..=1, jsondecode),
    function("jsonencode", 1..=1, |a| to_json(a.context, &a[0]).map(Value::from)).nullable_from(0),
    function("textdecodebase64", 2..=2, textdecodebase64),
    function("textencodebase64", 2..=2, textencodebase64),
    function("urldecode", 1..=1, urldecode),
    function("urlencode", 1..=1, urlencode),
    function("yamldecode", 1..=1, |a| yaml::decode::decode(a.context, &a.text(0)?).map_err(|error| a.blame(0, error))),
    function("yamlencode", 1..=1, |a| yaml::encode::encode(a.context, &a[0])).nullable_from(0),
];

const BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));

pub fn to_base64(a: &Arguments<'_>, bytes: &[u8]) -> Result<Value> {
    a.context.check_string(bytes.len() / 3 * 4)?;
    Ok(BASE64.encode(bytes).into())
}

fn from_base64(a: &Arguments<'_>) -> Result<Vec<u8>> {
    BASE64.decode(a.text(0)?.replace(['\r', '\n'], "")).map_err(|_| a.invalid(0, "It is not base64."))
}

fn utf8(a: &Arguments<'_>, bytes: Vec<u8>) -> Result<Value> {
    String::from_utf8(bytes).map(Value::from).map_err(|_| a.invalid(0, "What it encodes is not UTF-8."))
}

/// Framed as Terraform frames it: a flush, then an empty last block.
fn base64gzip(a: &Arguments<'_>) -> Result<Value> {
    const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
    const LAST_BLOCK: [u8; 5] = [1, 0, 0, 0xff, 0xff];
    let text = a.text(0)?;
    let mut checksum = flate2::Crc::new();
    let mut encoder = flate2::write::DeflateEncoder::new(HEADER.to_vec(), flate2::Compression::default());
    encoder.write_all(text.as_bytes()).and_then(|()| encoder.flush()).map_err(|error| a.failed(error.to_string()))?;
    checksum.update(text.as_bytes());
    let trailer = [checksum.sum(), checksum.amount()].map(u32::to_le_bytes);
    to_base64(a, &[encoder.get_ref(), &LAST_BLOCK[..], trailer.as_flattened()].concat())
}

fn base64gunzip(a: &Arguments<'_>) -> Result<Value> {
    let packed = from_base64(a)?;
    let mut decoder = flate2::read::MultiGzDecoder::new(&packed[..]);
    let mut bytes = Vec::new();
    while (&mut decoder).take(1 << 20).read_to_end(&mut bytes).map_err(|_| a.invalid(0, "It is not gzip."))? > 0 {
        a.context.check_string(bytes.len())?;
    }
    utf8(a, bytes)
}

fn jsondecode(a: &Arguments<'_>) -> Result<Value> {
    let given = a.text(0)?;
    let text = decode_text(given.as_bytes()).unwrap_or_default();
    let parsed = json::parse_expression(a.context, Input::detached(&text));
    parsed.and_then(|expr| (a.evaluate)(&expr, &NoVariables)).map_err(|error| {
        if error.is_fatal() {
            return a.blame(0, error);
        }
        let before = text.bytes().take(error.span().map_or(0, |span| span.start as usize));
        let line = before.filter(|byte| *byte == b'\n').count() + 1;
        a.blame(0, error.detail(format!("This is on line {line} of the JSON.")))
    })
}

fn csvdecode(a: &Arguments<'_>) -> Result<Value> {
    let text = a.text(0)?;
    a.context.charge(text.len())?;
    a.context.charge_elements(text.matches([',', '\n']).count())?;
    let text = text.replace("\r\n", "\n");
    let invalid = |error: csv::Error| {
        let line = error.position().map_or(1, csv::Position::line);
        a.invalid(0, format!("Line {line} does not have as many fields as the header."))
    };
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let names: Vec<Name> = reader.headers().map_err(invalid)?.iter().map(|name| normalized(name).into()).collect();
    if names.is_empty() || names.iter().collect::<HashSet<_>>().len() < names.len() {
        return Err(a.invalid(0, "It must start with a header of distinct names."));
    }
    let row = |fields: &mut dyn Iterator<Item = &str>| {
        Value::object(names.iter().cloned().zip(fields.map(Value::string)).collect())
    };
    let rows = reader.records().map(|record| Ok(row(&mut record.map_err(invalid)?.iter()))).collect::<Result<_>>()?;
    let element: Type = row(&mut std::iter::repeat("")).ty();
    Ok(Value::list(element, rows))
}

fn urlencode(a: &Arguments<'_>) -> Result<Value> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    let mut out = Text::new(a.context);
    utf8_percent_encode(&a.text(0)?, ESCAPED).try_for_each(|part| out.push(if part == "%20" { "+" } else { part }))?;
    Ok(out.into_value())
}

fn urldecode(a: &Arguments<'_>) -> Result<Value> {
    let text = a.text(0)?.replace('+', " ");
    if text.split('%').skip(1).any(|rest| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() < 2) {
        return Err(a.invalid(0, "A % is not followed by two hexadecimal digits."));
    }
    Ok(Value::string(&percent_decode_str(&text).decode_utf8_lossy()))
}

/// encoding_rs follows the web's rules, which differ from IANA's for these.
enum Charset {
    /// Each byte is the code point, up to this one.
    Direct(u8),
    Utf16 {
        little_endian: bool,
        marked: bool,
    },
    Other(&'static encoding_rs::Encoding),
}

fn charset(a: &Arguments<'_>) -> Result<Charset> {
    let name = a.text(1)?.to_ascii_lowercase();
    Ok(match &*name {
        "us-ascii" => Charset::Direct(0x7f),
        "iso-8859-1" | "iso_8859-1" | "latin1" | "l1" => Charset::Direct(0xff),
        "utf-16" | "utf-16be" | "utf-16le" => {
            Charset::Utf16 { little_endian: name == "utf-16le", marked: name == "utf-16" }
        }
        _ => Charset::Other(
            encoding_rs::Encoding::for_label_no_replacement(name.as_bytes())
                .ok_or_else(|| a.invalid(1, "It is not the name of a known encoding."))?,
        ),
    })
}

fn textencodebase64(a: &Arguments<'_>) -> Result<Value> {
    let text = a.text(0)?;
    let bytes = match charset(a)? {
        Charset::Direct(last) => text.chars().map(|c| u8::try_from(c).ok().filter(|byte| *byte <= last)).collect(),
        Charset::Utf16 { little_endian, marked } => {
            let units = marked.then_some(0xfeff).into_iter().chain(text.encode_utf16());
            Some(units.flat_map(if little_endian { u16::to_le_bytes } else { u16::to_be_bytes }).collect())
        }
        Charset::Other(encoding) => {
            let (bytes, _, lossy) = encoding.encode(&text);
            (!lossy).then(|| bytes.into_owned())
        }
    };
    to_base64(a, &bytes.ok_or_else(|| a.invalid(0, "The encoding lacks one of its characters."))?)
}

fn textdecodebase64(a: &Arguments<'_>) -> Result<Value> {
    let bytes = from_base64(a)?;
    let strictly = |encoding: &'static encoding_rs::Encoding, bytes: &[u8]| {
        encoding.decode_without_bom_handling_and_without_replacement(bytes).map(|text| text.into_owned())
    };
    let text = match charset(a)? {
        Charset::Direct(last) => bytes.iter().map(|byte| (*byte <= last).then_some(char::from(*byte))).collect(),
        Charset::Utf16 { marked: true, .. } => {
            let (text, _, is_malformed) = encoding_rs::UTF_16BE.decode(&bytes);
            (!is_malformed).then(|| text.into_owned())
        }
        Charset::Utf16 { little_endian: true, .. } => strictly(encoding_rs::UTF_16LE, &bytes),
        Charset::Utf16 { .. } => strictly(encoding_rs::UTF_16BE, &bytes),
        Charset::Other(encoding) => strictly(encoding, &bytes),
    };
    text.map(Value::from).ok_or_else(|| a.invalid(0, "It is not text in that encoding."))
}
