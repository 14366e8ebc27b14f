//! Bytes as text.

use std::borrow::Cow;

/// The text of a file as an editor saved it: UTF-8 with or without a byte order mark, or UTF-16 with one.
pub fn decode_text(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then_some(text)
}
