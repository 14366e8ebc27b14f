//! Decodes an answer of `/v1/kv` as it arrives, since its whole text would take more memory than its keys do.
//!
//! A large answer is mostly what it was the last time. So its rows are remembered in blocks, each with a hash of its text,
//! and a block whose text comes again is not decoded again. An index would prove less: a restored Consul can give an old
//! index a new value.

use std::collections::HashMap;
use std::sync::Arc;

use super::wire::{self, Row};
use crate::model::{Cursor, Entry, Key, State, StateKey};
use crate::sharing::Cache;

/// One changed key has about this much text decoded again. A smaller answer is not remembered.
const BLOCK_BYTES: usize = 64 << 10;
/// Counted by their text, which is about what the decoded rows take.
const KNOWN_BYTES: usize = 32 << 20;

/// The blocks of recent answers, by what was asked for.
pub(super) struct KnownRows(Cache<Key, Blocks>);

/// By the path of each one's first row.
type Blocks = HashMap<Arc<str>, Arc<Block>>;

struct Block {
    /// Of its text, which runs from the bracket or comma before its first row to the end of its last.
    length: usize,
    hash: blake3::Hash,
    entries: Vec<(Key, Entry)>,
}

pub(super) struct Rows<'a> {
    asked: &'a Key,
    known: &'a KnownRows,
    /// A row that is as expected shares its path and its bytes with the state.
    expected: Option<Cursor<'a, StateKey>>,
    earlier_blocks: Arc<Blocks>,
    blocks: Blocks,
    entries: Vec<(Key, Entry)>,
    /// What has arrived since the last block ended.
    text: Vec<u8>,
    /// How much of `text` is decoded.
    decoded: usize,
    /// How many of `entries` are in blocks.
    in_blocks: usize,
}

impl Default for KnownRows {
    fn default() -> Self {
        Self(Cache::new(KNOWN_BYTES))
    }
}

impl<'a> Rows<'a> {
    pub fn new(asked: &'a Key, known: &'a KnownRows, expected: Option<&'a State>) -> Self {
        let earlier_blocks = known.0.get(asked.clone()).unwrap_or_default();
        let entries = Vec::with_capacity(earlier_blocks.values().map(|block| block.entries.len() + 1).sum());
        Self {
            asked,
            known,
            expected: expected.map(State::cursor),
            earlier_blocks,
            blocks: Blocks::new(),
            entries,
            text: Vec::new(),
            decoded: 0,
            in_blocks: 0,
        }
    }

    /// None if this is no list of keys.
    pub fn feed(&mut self, chunk: &[u8]) -> Option<()> {
        self.text.extend_from_slice(chunk);
        self.decode(false)
    }

    /// None unless the list has ended.
    pub fn finish(mut self) -> Option<Vec<(Key, Entry)>> {
        self.decode(true)?;
        let end: &[u8] = if self.entries.is_empty() { b"[]" } else { b"]" };
        if self.text[self.decoded..].trim_ascii() != end {
            return None;
        }
        match self.blocks.values().map(|block| block.length).sum() {
            0 => self.known.0.remove(self.asked.clone()),
            bytes => self.known.0.insert(self.asked.clone(), Arc::new(self.blocks), bytes),
        }
        Some(self.entries)
    }

    fn decode(&mut self, has_all_arrived: bool) -> Option<()> {
        let mut text = std::mem::take(&mut self.text);
        let mut block_start = 0;
        let mut buffer = Vec::new();
        while let Some((row, length)) = next_row(&text[self.decoded..], self.entries.is_empty()).ok()? {
            let rest = &text[self.decoded..];
            let earlier = self.earlier_blocks.get(&*row.key).cloned();
            if !has_all_arrived && earlier.as_ref().is_some_and(|block| rest.len() < block.length) {
                break;
            }
            if let Some(block) = earlier.filter(|block| block.is_at_start_of(rest)) {
                self.end_block(&text[block_start..self.decoded]);
                self.entries.extend_from_slice(&block.entries);
                self.decoded += block.length;
                self.remember(block);
                block_start = self.decoded;
                continue;
            }
            self.push(wire::entry(row, &self.asked.scope, &mut buffer)?);
            self.decoded += length;
            if self.decoded - block_start >= BLOCK_BYTES {
                self.end_block(&text[block_start..self.decoded]);
                block_start = self.decoded;
            }
        }
        text.drain(..block_start);
        self.decoded -= block_start;
        self.text = text;
        Some(())
    }

    fn push(&mut self, (mut key, mut entry): (Key, Entry)) {
        if let Some((same_key, held)) = self.expected.as_mut().and_then(|expected| expected.get_key_value(&key)) {
            key = same_key.clone();
            if held.content == entry.content {
                entry.content = held.content.clone();
            }
        }
        self.entries.push((key, entry));
    }

    /// Makes a block of the entries that are in none, and whose text this is.
    fn end_block(&mut self, text: &[u8]) {
        if !text.is_empty() {
            let entries = self.entries[self.in_blocks..].to_vec();
            self.remember(Arc::new(Block { length: text.len(), hash: blake3::hash(text), entries }));
        }
    }

    fn remember(&mut self, block: Arc<Block>) {
        self.blocks.insert(block.entries[0].0.path.clone(), block);
        self.in_blocks = self.entries.len();
    }
}

impl Block {
    fn is_at_start_of(&self, text: &[u8]) -> bool {
        text.get(..self.length).is_some_and(|start| blake3::hash(start) == self.hash)
    }
}

/// The row at the start of `text`, and where it ends. `None` if the list ends there, or if more of it must arrive.
fn next_row(text: &[u8], is_first: bool) -> serde_json::Result<Option<(Row<'_>, usize)>> {
    let after_separator = text.trim_ascii_start().strip_prefix(if is_first { b"[" } else { b"," });
    let Some(rest) = after_separator.filter(|rest| !rest.trim_ascii_start().starts_with(b"]")) else { return Ok(None) };
    let mut rows = serde_json::Deserializer::from_slice(rest).into_iter();
    match rows.next() {
        Some(Ok(row)) => Ok(Some((row, text.len() - rest.len() + rows.byte_offset()))),
        Some(Err(error)) if !error.is_eof() => Err(error),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::model::{Address, Scope};

    fn decode<'a>(known: &KnownRows, chunks: impl IntoIterator<Item = &'a [u8]>) -> Option<Vec<(Key, Entry)>> {
        let asked = Scope::of_datacenter("dc1").key("");
        let mut rows = Rows::new(&asked, known, None);
        chunks.into_iter().try_for_each(|chunk| rows.feed(chunk))?;
        rows.finish()
    }

    fn decode_anew(chunks: &[&[u8]]) -> Option<Vec<(Key, Entry)>> {
        decode(&KnownRows::default(), chunks.iter().copied())
    }

    /// About eight rows make a block. No index ever moves, as after a restore.
    fn answer(letters: &BTreeMap<usize, char>) -> Vec<u8> {
        let row = |(number, letter): (&usize, &char)| {
            let value = letter.to_string().repeat(BLOCK_BYTES / 8);
            format!(r#"{{"Key":"k{number:03}","Flags":0,"Value":"{value}","ModifyIndex":7}}"#)
        };
        format!("[{}]", Vec::from_iter(letters.iter().map(row)).join(",")).into_bytes()
    }

    #[test]
    fn a_list_reads_the_same_however_it_is_cut_and_never_when_cut_short() {
        let list = r#"[ {"Key": "é\u003c]", "Value": "YQ==", "Flags": 12, "ModifyIndex": 345},
                        {"Key": "b", "Value": null, "Flags": 0, "ModifyIndex": 6, "Session": "s"} ]"#;
        let whole = decode_anew(&[list.as_bytes()]).unwrap();
        assert_eq!((whole.len(), &*whole[0].0.path, whole[0].1.modify_index), (2, "é<]", 345));
        for (start, end) in (0..list.len()).map(|at| list.as_bytes().split_at(at)) {
            assert_eq!(decode_anew(&[start, end]).as_ref(), Some(&whole));
            assert_eq!(decode_anew(&[start]), None);
        }
        assert_eq!(decode_anew(&[b"[", b"]\n"]), Some(Vec::new()));
        assert_eq!([&b"{}"[..], b"[1]", b"<html>"].map(|text| decode_anew(&[text])), [None, None, None]);
    }

    #[test]
    fn only_the_block_of_a_changed_key_is_decoded_again() {
        let known = KnownRows::default();
        let mut letters = BTreeMap::from_iter((0..80).map(|number| (number, 'A')));
        let first = decode(&known, answer(&letters).chunks(5000)).unwrap();
        letters.insert(43, 'B');
        let second = decode(&known, answer(&letters).chunks(5000)).unwrap();
        let is_new = |index: &usize| !Arc::ptr_eq(&first[*index].0.path, &second[*index].0.path);
        assert_eq!(Vec::from_iter((0..80).filter(is_new)), Vec::from_iter(40..48));
        assert_ne!(first[43], second[43]);
    }

    #[test]
    fn a_state_lends_its_memory_and_never_its_values() {
        let scope = Scope::of_datacenter("dc1");
        let text = answer(&[(1, 'A'), (2, 'B'), (3, 'C')].into());
        let read = decode_anew(&[&text]).unwrap();
        let owner = Address::new("owner");
        let held =
            |content| StateKey { owner: owner.clone(), content, delete: true, sensitive: false, ignore_changes: false };
        let keys = ["k000", "k001", "k003"].map(|path| (scope.key(path), held(read[0].1.content.clone())));
        let state = State { keys: keys.into(), ..State::default() };

        let (asked, known) = (scope.key(""), KnownRows::default());
        let mut rows = Rows::new(&asked, &known, Some(&state));
        rows.feed(&text).unwrap();
        let shared = rows.finish().unwrap();
        assert_eq!(shared, read);
        assert!(Arc::ptr_eq(&shared[0].1.content.bytes, &read[0].1.content.bytes));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(24))]

        #[test]
        fn an_answer_reads_the_same_whatever_was_answered_before(
            rounds in prop::collection::vec(
                (prop::collection::vec((0..40usize, prop::option::of(prop::char::range('A', 'C'))), 0..12), 2000..200_000usize),
                2..6,
            ),
        ) {
            let known = KnownRows::default();
            let mut letters = BTreeMap::from_iter((5..35).map(|number| (number, 'A')));
            for (edits, chunk_bytes) in rounds {
                for (number, letter) in edits {
                    match letter {
                        Some(letter) => letters.insert(number, letter),
                        None => letters.remove(&number),
                    };
                }
                let text = answer(&letters);
                prop_assert!(decode(&known, [&text[..chunk_bytes.min(text.len() - 1)]]).is_none());
                prop_assert!(decode(&known, text.chunks(chunk_bytes)).unwrap() == decode_anew(&[&text]).unwrap());
            }
        }
    }
}
