//! Unpacks a tar archive in memory. Nothing touches the disk, so no path or link can reach it.

use std::collections::BTreeMap;
use std::io::{self, Read};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use tar::EntryType;

use super::{too_many_bytes, too_many_files};
use crate::config::report::quoted;
use crate::config::{Rejection, paths};
use crate::model::{Code, Diagnostic, Limits, LinkedTree};

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const ZIP_MAGIC: &[u8] = b"PK\x03\x04";

/// Room for one file's header, long name and padding, which do not count as content.
const OVERHEAD_PER_FILE: u64 = 2048;

type NamedFile = (String, Bytes);
type Tree = LinkedTree<Bytes>;

/// A zip file counts, so that [`unpack`] can say what to send instead.
pub fn is_archive(body: &[u8]) -> bool {
    // JSON could spell "ustar" at that offset, but has no NUL, and a tar header always has.
    let is_tar = body.get(257..262) == Some(b"ustar") && body[..257].contains(&0);
    is_tar || body.starts_with(GZIP_MAGIC) || body.starts_with(ZIP_MAGIC)
}

/// The files of a tar archive, gzipped or not. A link becomes a copy of what it leads to.
pub fn unpack(body: &[u8], limits: &Limits) -> Result<Vec<NamedFile>, Rejection> {
    if body.starts_with(ZIP_MAGIC) {
        return Err(Rejection::Unreadable(
            "the body is a zip file; send a tar archive, as `tar cz .` makes".to_owned(),
        ));
    }
    let source: Box<dyn Read> =
        if body.starts_with(GZIP_MAGIC) { Box::new(MultiGzDecoder::new(body)) } else { Box::new(body) };
    let mut source = source.take((limits.body_bytes as u64).saturating_add(limits.files as u64 * OVERHEAD_PER_FILE));
    let tree = read_tree(&mut source, limits);
    if source.limit() == 0 {
        return Err(too_many_bytes(limits));
    }
    let tree = tree?;

    let linked = tree.linked_paths(limits.files).ok_or_else(|| too_many_files(limits))?;
    let mut files: Vec<_> = tree.files.iter().map(|(path, bytes)| (path.clone(), bytes.clone())).collect();
    let mut errors = Vec::new();
    for (path, target) in linked {
        match target {
            Ok(bytes) => files.push((path, bytes.clone())),
            // Editors and version managers leave such links, under names that no format reads.
            Err(_) if paths::name(&path).starts_with('.') => {}
            Err(problem) => errors.push(bad_file(&path, problem).detail("`tar -h` packs what a link leads to.")),
        }
    }
    if files.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() > limits.body_bytes {
        return Err(too_many_bytes(limits));
    }
    errors.truncate(100);
    if errors.is_empty() { Ok(files) } else { Err(Rejection::Invalid(errors)) }
}

fn read_tree(source: &mut impl Read, limits: &Limits) -> Result<Tree, Rejection> {
    let mut tree = Tree { files: BTreeMap::new(), links: BTreeMap::new() };
    let mut bytes_left = limits.body_bytes as u64;
    for entry in tar::Archive::new(&mut *source).entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        let kind = entry.header().entry_type();
        if matches!(kind, EntryType::Directory | EntryType::XGlobalHeader) {
            continue;
        }
        let path = clean(&entry.path_bytes())?;
        if paths::is_clutter(&path) {
            continue;
        }
        // As when tar itself unpacks, a later entry replaces an earlier one.
        tree.links.remove(&path);
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        match kind {
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                bytes_left = bytes_left.checked_sub(entry.size()).ok_or_else(|| too_many_bytes(limits))?;
                let mut bytes = Vec::new();
                if entry.read_to_end(&mut bytes).map_err(damaged)? as u64 != entry.size() {
                    return Err(cut_short());
                }
                tree.files.insert(path, bytes.into_boxed_slice().into());
            }
            EntryType::Link => {
                let original = tree.files.get(&clean(&target)?).cloned();
                let original = original.ok_or_else(|| invalid(&path, "is a hard link to a file that is not there"))?;
                tree.files.insert(path, original);
            }
            EntryType::Symlink => {
                tree.files.remove(&path);
                tree.links.insert(path, String::from_utf8_lossy(&target).into_owned());
            }
            _ => return Err(invalid(&path, "is a device or a pipe")),
        }
        if tree.files.len() + tree.links.len() > limits.files {
            return Err(too_many_files(limits));
        }
    }
    // An archive that was cut between two files would read as a smaller tree, whose plan deletes the rest. A whole
    // one has a second block of zeros after the one that ended the loop. Reading on also checks gzip's checksum.
    if io::copy(source, &mut io::sink()).map_err(damaged)? < 512 {
        return Err(cut_short());
    }
    Ok(tree)
}

fn clean(name: &[u8]) -> Result<String, Rejection> {
    let name =
        std::str::from_utf8(name).map_err(|_| invalid(&String::from_utf8_lossy(name), "is not named in UTF-8"))?;
    paths::clean(name).map_err(|problem| invalid(name, problem))
}

fn bad_file(path: &str, problem: &str) -> Diagnostic {
    Diagnostic::error(Code::InvalidPath, format!("the file {} {problem}", quoted(path)))
}

fn invalid(path: &str, problem: &str) -> Rejection {
    Rejection::Invalid(bad_file(path, problem).into())
}

/// The error's own text is left out, since it quotes the bytes that it could not read.
fn damaged(_: io::Error) -> Rejection {
    Rejection::Unreadable("the body is not a tar archive, or is damaged or cut short".to_owned())
}

fn cut_short() -> Rejection {
    Rejection::Unreadable("the archive is cut short".to_owned())
}
