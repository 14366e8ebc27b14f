//! The files of one commit, as a checkout has them. It is listed once, and its contents are read as they are asked for.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use tokio::runtime::Handle;

use super::checkout::{Attributes, Entry};
use super::command::Git;
use super::mirror::{REPOSITORY_FACTOR, is_object_id};
use super::{Error, Mirror};
use crate::model::{Code, Diagnostic, FileKind, FileSource, Files, LinkedTree, files_in};

/// With either line ending, since a checkout may convert it.
const LFS_POINTERS: [&[u8]; 2] =
    [b"version https://git-lfs.github.com/spec/v1\noid ", b"version https://git-lfs.github.com/spec/v1\r\noid "];
const SUBMODULE: &str = "is a submodule, which kvplan does not fetch";

/// A larger file is read only when it is asked for.
const LARGEST_READ_AHEAD: usize = 64 << 10;

/// It blocks while it reads, and its mirror must not be fetched into meanwhile.
pub struct Snapshot {
    mirror: Mirror,
    runtime: Handle,
    /// A link is listed as what it leads to.
    entries: BTreeMap<String, Listed>,
    attributes: Attributes,
    cache: Mutex<Cache>,
}

/// A file, or for anything else what is wrong with it as the end of a sentence.
type Listed = Result<Blob, &'static str>;

#[derive(Clone)]
struct Blob {
    id: Arc<str>,
    size: usize,
    /// Changes when the content does: the id, with the attributes that convert it.
    identity: Arc<str>,
    /// Its own path, if a checkout converts it.
    converted_at: Option<Arc<str>>,
}

#[derive(Default)]
struct Cache {
    contents: HashMap<Arc<str>, Bytes>,
    bytes: usize,
    /// How many files the next run of `git` reads beyond those asked for. It grows, so there are few runs.
    read_ahead: usize,
}

impl Mirror {
    /// The files of a fetched commit, or of a merge.
    pub async fn snapshot(&self, commit_id: &str) -> Result<Snapshot, Error> {
        if !is_object_id(commit_id) {
            return Err(Error::Invalid(format!("{commit_id:?} is not a commit id")));
        }
        self.healing(Snapshot::list(self, commit_id)).await
    }
}

impl Snapshot {
    async fn list(mirror: &Mirror, commit_id: &str) -> Result<Self, Error> {
        let most_bytes = mirror.limits.body_bytes;
        let arguments = ["ls-tree", "-r", "-z", "--long", "--full-tree", commit_id];
        let listing = Git { most_output: most_bytes + 1, ..Git::new(&mirror.directory, &arguments) }.run().await?;
        if listing.len() > most_bytes {
            return Err(too_large("the commit's list of files has too many bytes", mirror));
        }
        let mut tree = linked_tree(mirror, &String::from_utf8_lossy(&listing)).await?;
        let attributes = mark_converted(mirror, &mut tree.files).await?;
        let linked = tree.linked_paths(mirror.limits.files.saturating_mul(REPOSITORY_FACTOR));
        let linked = linked.ok_or_else(|| too_many("the commit's links lead to too many files", mirror))?;
        let linked: Vec<_> = linked.into_iter().map(|(path, target)| (path, target.and_then(Clone::clone))).collect();
        let mut entries = tree.files;
        entries.extend(linked);
        Ok(Self { mirror: mirror.clone(), runtime: Handle::current(), entries, attributes, cache: Mutex::default() })
    }

    /// The entry at `place` and those in it, each with a text that changes when it does.
    pub(super) fn identities(&self, place: &str, depth: usize) -> impl Iterator<Item = (&str, &str)> + use<'_> {
        let own = self.entries.get_key_value(place).map(|(path, listed)| (path.as_str(), listed));
        let inside = (depth > 0).then(|| files_in(&self.entries, place, depth));
        let all = own.into_iter().chain(inside.into_iter().flatten());
        all.map(|(path, listed)| (path, listed.as_ref().map_or_else(|problem| *problem, |blob| &blob.identity)))
    }

    /// What is behind a submodule or a broken link is not known to be absent.
    fn check_way_to(&self, path: &str) -> Result<(), Error> {
        let steps = path.match_indices('/').map(|(at, _)| &path[..at]).chain([path]);
        steps
            .filter_map(|step| Some((step, self.entries.get(step)?)))
            .try_for_each(|(step, listed)| blob(step, listed).map(drop))
    }

    pub(super) fn files(&self, paths: &[&str]) -> Result<Files, Error> {
        let listed = paths.iter().filter_map(|path| Some((*path, self.entries.get(*path)?)));
        let chosen: Vec<_> = listed.map(|(path, listed)| Ok((path, blob(path, listed)?))).collect::<Result<_, _>>()?;
        if chosen.len() > self.mirror.limits.files {
            return Err(too_many("the configuration has too many files", &self.mirror));
        }
        if chosen.iter().fold(0, |sum: usize, (_, blob)| sum.saturating_add(blob.size)) > self.mirror.limits.body_bytes
        {
            return Err(too_large("the configuration has too many bytes", &self.mirror));
        }
        let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        self.fill(&mut cache, &chosen)?;
        let content = |(path, blob): &(&str, &Blob)| match cache.contents[&blob.identity].clone() {
            bytes if LFS_POINTERS.iter().any(|pointer| bytes.starts_with(pointer)) => {
                Err(Error::BadFile { path: (*path).to_owned(), problem: "is in Git LFS, which kvplan does not fetch" })
            }
            bytes => Ok(((*path).to_owned(), bytes)),
        };
        chosen.iter().map(content).collect()
    }

    fn fill(&self, cache: &mut Cache, chosen: &[(&str, &Blob)]) -> Result<(), Error> {
        let most_bytes = self.mirror.limits.body_bytes;
        if cache.bytes > most_bytes {
            *cache = Cache::default();
        }
        let is_new = |blob: &&Blob| !cache.contents.contains_key(&blob.identity);
        let Some((first, _)) = chosen.iter().find(|(_, blob)| is_new(blob)) else { return Ok(()) };
        let later = self.entries.range::<str, _>((Bound::Excluded(*first), Bound::Unbounded));
        let neighbours = later.chain(&self.entries).filter_map(|(_, listed)| listed.as_ref().ok()).filter(is_new);
        let mut room = most_bytes / 4;
        let ahead = (neighbours.filter(|blob| blob.size <= LARGEST_READ_AHEAD).take(cache.read_ahead))
            .take_while(|blob| room.checked_sub(blob.size).map(|left| room = left).is_some());
        let mut blobs: Vec<&Blob> = chosen.iter().map(|(_, blob)| *blob).filter(is_new).chain(ahead).collect();
        blobs.sort_unstable_by_key(|blob| &blob.identity);
        blobs.dedup_by_key(|blob| blob.identity.clone());

        let (converted, stored): (Vec<&Blob>, Vec<&Blob>) = blobs.iter().partition(|blob| blob.converted_at.is_some());
        let entries: Vec<Entry<'_>> =
            converted.iter().filter_map(|blob| Some((blob.converted_at.as_deref()?, &*blob.id))).collect();
        let reading = async {
            Ok([self.attributes.check_out(&self.mirror, &entries).await?, contents(&self.mirror, &stored).await?]
                .concat())
        };
        let contents = self.runtime.block_on(self.mirror.healing(reading))?;
        cache.bytes += contents.iter().map(|content| content.len()).sum::<usize>();
        cache.contents.extend(converted.iter().chain(&stored).map(|blob| blob.identity.clone()).zip(contents));
        cache.read_ahead = cache.read_ahead.saturating_mul(4).max(16);
        Ok(())
    }
}

impl FileSource for Snapshot {
    fn kind(&self, path: &str) -> Result<Option<FileKind>, Diagnostic> {
        self.check_way_to(path)?;
        Ok(FileKind::among(&self.entries, path))
    }

    fn list(&self, folder: &str, depth: usize) -> Result<Vec<String>, Diagnostic> {
        self.check_way_to(folder)?;
        Ok(files_in(&self.entries, folder, depth).map(|(path, _)| path.to_owned()).collect())
    }

    fn read(&self, paths: &[&str]) -> Result<Files, Diagnostic> {
        Ok(self.files(paths)?)
    }

    fn check_listable(&self, folder: &str, depth: usize) -> Result<(), Diagnostic> {
        let mut entered = files_in(&self.entries, folder, depth - 1);
        let submodule = entered.find(|(_, listed)| matches!(listed, Err(SUBMODULE)));
        submodule.map_or(Ok(()), |(path, listed)| Ok(blob(path, listed).map(drop)?))
    }
}

impl From<Error> for Diagnostic {
    fn from(error: Error) -> Self {
        Self::error(Code::SourceFailed, error.to_string())
    }
}

fn blob<'a>(path: &str, listed: &'a Listed) -> Result<&'a Blob, Error> {
    listed.as_ref().map_err(|problem| Error::BadFile { path: path.to_owned(), problem })
}

fn too_many(what: &'static str, mirror: &Mirror) -> Error {
    Error::TooLarge { what, limit: mirror.limits.files, setting: "KVPLAN_MAX_FILES" }
}

fn too_large(what: &'static str, mirror: &Mirror) -> Error {
    Error::TooLarge { what, limit: mirror.limits.body_bytes, setting: "KVPLAN_MAX_BODY_BYTES" }
}

async fn linked_tree(mirror: &Mirror, listing: &str) -> Result<LinkedTree<Listed>, Error> {
    let mut files = BTreeMap::new();
    let mut links = Vec::new();
    for record in listing.split_terminator('\0') {
        let unreadable = || Error::Git("its list of files cannot be read".to_owned());
        let (facts, path) = record.split_once('\t').ok_or_else(unreadable)?;
        let [mode, kind, id, size] = facts.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(unreadable());
        };
        let listed = if kind == "commit" {
            Err(SUBMODULE)
        } else if path.contains(char::REPLACEMENT_CHARACTER) {
            Err("is not named in UTF-8")
        } else if path.split('/').any(|segment| matches!(segment, "" | "." | "..")) {
            Err("has a . or .. segment")
        } else {
            let id: Arc<str> = id.into();
            Ok(Blob { identity: id.clone(), id, size: size.parse().map_err(|_| unreadable())?, converted_at: None })
        };
        let listed = match listed {
            Ok(blob) if mode == "120000" && blob.size <= 1024 => {
                links.push((path, blob));
                continue;
            }
            Ok(_) if mode == "120000" => Err("is a link with too long a target"),
            other => other,
        };
        files.insert(path.to_owned(), listed);
    }
    let targets = contents(mirror, &links.iter().map(|(_, blob)| blob).collect::<Vec<_>>()).await?;
    let targets = targets.iter().map(|target| String::from_utf8_lossy(target).into_owned());
    Ok(LinkedTree { files, links: links.iter().map(|(path, _)| (*path).to_owned()).zip(targets).collect() })
}

async fn mark_converted(mirror: &Mirror, files: &mut BTreeMap<String, Listed>) -> Result<Attributes, Error> {
    let entries: Vec<Entry<'_>> =
        files.iter().filter_map(|(path, listed)| Some((path.as_str(), &*listed.as_ref().ok()?.id))).collect();
    let attributes = Attributes::among(&entries);
    for (path, settings) in attributes.conversions(mirror, &entries).await? {
        if let Some(Ok(blob)) = files.get_mut(&path) {
            blob.identity = format!("{} {settings}", blob.id).into();
            blob.converted_at = Some(path.into());
        }
    }
    Ok(attributes)
}

async fn contents(mirror: &Mirror, blobs: &[&Blob]) -> Result<Vec<Bytes>, Error> {
    if blobs.is_empty() {
        return Ok(Vec::new());
    }
    let ids: String = blobs.iter().flat_map(|blob| [&*blob.id, "\n"]).collect();
    let most_output = blobs.iter().map(|blob| blob.size + 100).sum();
    let git = Git { input: ids.as_bytes(), most_output, ..Git::new(&mirror.directory, &["cat-file", "--batch"]) };
    let output = git.run().await?;
    let mut rest = output.as_slice();
    let mut next = |blob: &Blob| {
        let body = rest.strip_prefix(format!("{} blob {}\n", blob.id, blob.size).as_bytes())?;
        rest = body.get(blob.size + 1..)?;
        Some(Bytes::copy_from_slice(&body[..blob.size]))
    };
    blobs
        .iter()
        .map(|blob| next(blob).ok_or_else(|| Error::Git(format!("the object {} is missing", blob.id))))
        .collect()
}
