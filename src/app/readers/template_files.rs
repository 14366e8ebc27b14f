//! consul-template's own files, as an admin has given them or as a branch holds them.

use std::sync::Arc;

use super::known::News;
use crate::app::compute::compute;
use crate::app::configs::mirrors::{Mirrors, find_repository};
use crate::app::consul::connection::globs;
use crate::clients::git::Revision;
use crate::model::FileSource;
use crate::readers::{Task, Template, TemplateSpec};
use crate::store::Store;
use crate::store::records::{KnownByOrigin, KnownReaders, TemplateFiles};

pub fn given(source: &TemplateFiles) -> Vec<KnownReaders> {
    source.files.iter().flatten().map(|(path, text)| entry(source, path, text, "")).collect()
}

/// The files at the head of the branch, unless that is where `known` was taken from.
pub async fn fetch(
    store: &Store,
    mirrors: &Mirrors,
    source: &TemplateFiles,
    known: &KnownByOrigin,
) -> Result<News, String> {
    let (Some(repository), Some(branch)) = (&source.repository, &source.branch) else { return Ok(News::default()) };
    let found = find_repository(store, repository).await;
    let remote = found.and_then(|found| found.remote()).map_err(|error| error.to_string())?;
    let mirror = mirrors.lock_for_readers(repository).await;
    let head = mirror.fetch(&remote, &Revision::Branch(branch.clone())).await.map_err(|error| error.to_string())?;
    if !known.is_empty() && known.values().all(|file| file.version == head.id) {
        return Ok(News::default());
    }
    let snapshot = mirror.snapshot(&head.id).await.map_err(|error| error.to_string())?;
    let wanted = globs(&source.globs).map_err(|error| error.to_string())?;
    let source = source.clone();
    let mut gone = Vec::from_iter(known.keys().cloned());
    let read = compute(move || {
        let files = snapshot.take("", usize::MAX, &|path| wanted.matches(path)).map_err(|error| error.summary)?;
        // A folder that was renamed must not pass for one whose readers are gone.
        if files.is_empty() {
            return Err("no file of the branch matches the globs".to_owned());
        }
        let entries = files.iter().map(|(path, bytes)| entry(&source, path, &String::from_utf8_lossy(bytes), &head.id));
        gone.retain(|path| !files.contains_key(&**path));
        Ok(News { found: entries.collect(), gone })
    });
    read.await.map_err(|error| error.to_string())?
}

pub fn template(source: &TemplateFiles, path: &str, text: &str) -> Template {
    Template::from(TemplateSpec {
        destination: path.to_owned(),
        text: Some(text.to_owned()),
        left_delimiter: source.left_delimiter.clone(),
        right_delimiter: source.right_delimiter.clone(),
        environment: source.env.clone(),
        ..TemplateSpec::default()
    })
}

fn entry(source: &TemplateFiles, path: &str, text: &str, commit: &str) -> KnownReaders {
    let task = Task { instances: None, templates: vec![Arc::new(template(source, path, text))], place: None };
    let tasks = vec![(path.to_owned(), task)];
    KnownReaders { origin: path.to_owned(), version: commit.to_owned(), counted_at: None, tasks }
}
