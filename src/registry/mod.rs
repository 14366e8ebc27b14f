//! Putting, getting, listing and deleting the things that admins define by name, each of which is a [`Resource`].

pub mod any_resource;
pub mod kinds;
pub mod probes;
pub mod resource;
pub mod routes;
pub mod shape;

use serde_json::json;

use self::resource::{Affected, Author, Replacement, Resource};
use crate::app::access::Caller;
use crate::app::compute::compute;
use crate::app::error::{Error, Result};
use crate::app::paging::{Page, PageRequest};
use crate::app::{App, audit};
use crate::domain::access::team::Team;
use crate::domain::workspace::desired::Expected;
use crate::edit::many::Many;

pub struct Saved<R> {
    pub record: R,
    pub version: u64,
    pub is_new: bool,
    pub affected: Affected,
}

pub async fn put<R: Resource>(
    app: &App,
    caller: &Caller,
    name: &str,
    input: R::Input,
    expected: &Expected,
) -> Result<Saved<R>> {
    R::check_kind_open_to(caller)?;
    R::check_not_reserved(name)?;
    let version_of = |record: &Option<R>| record.as_ref().map_or(0, |record| version(app, record));
    let seen: Option<R> = app.store.read().registry_get(name).await?;
    expected.check_resource(R::NOUN, name, version_of(&seen))?;
    let mut record = check_input(app, caller, name, input.clone(), seen.clone()).await?;
    record.try_out(app, seen.as_ref()).await?;

    let mut many = Many::begin_as(app, caller).await?;
    let old: Option<R> = many.tx.registry_get(name).await?;
    expected.check_resource(R::NOUN, name, version_of(&old))?;
    if version_of(&old) != version_of(&seen) {
        // A secret that the input leaves out may have been rotated meanwhile.
        record = check_input(app, caller, name, input, old.clone()).await?;
    }
    record.check_beside_others(&mut many.tx).await?;
    let affected = save(&mut many, &record).await?;
    many.commit().await?;
    record.after_put(app, &affected).await?;
    Ok(Saved { version: version(app, &record), record, is_new: old.is_none(), affected })
}

pub async fn get<R: Resource>(app: &App, caller: &Caller, name: &str) -> Result<R> {
    let stored: Option<R> = app.store.read().registry_get(name).await?;
    let found = stored.or_else(|| R::built_in(app).filter(|built_in| built_in.name() == name));
    R::visible(app, caller, Vec::from_iter(found)).await?.pop().ok_or_else(|| Error::not_found(R::NOUN, name))
}

/// In order of name.
pub async fn list<R: Resource>(app: &App, caller: &Caller, page: &PageRequest) -> Result<Page<R>> {
    let mut all: Vec<R> = app.store.read().registry_all().await?;
    all.extend(R::built_in(app));
    all.sort_by(|a, b| a.name().cmp(b.name()));
    Ok(page.fill_named(R::visible(app, caller, all).await?, |record| record.name()))
}

pub async fn delete<R: Resource>(app: &App, caller: &Caller, name: &str, expected: &Expected) -> Result<()> {
    R::check_kind_open_to(caller)?;
    R::check_not_reserved(name)?;
    let mut many = Many::begin_as(app, caller).await?;
    let old: R = many.tx.registry_get(name).await?.ok_or_else(|| Error::not_found(R::NOUN, name))?;
    old.check_open_to(caller)?;
    expected.check_resource(R::NOUN, name, version(app, &old))?;
    let affected = remove(&mut many, &old).await?;
    many.commit().await?;
    old.after_delete(app, &affected).await
}

pub fn version<R: Resource>(app: &App, record: &R) -> u64 {
    record.version(&app.store.read())
}

/// For a form that has been checked against `old`, or that adds a resource.
pub fn unchanged<R: Resource>(app: &App, old: Option<&R>) -> Expected {
    old.map_or(Expected::Absent, |old| Expected::OneOf(vec![version(app, old)]))
}

async fn save<R: Resource>(many: &mut Many, new: &R) -> Result<Affected> {
    let name = new.name();
    let old: Option<R> = many.tx.registry_get(name).await?;
    if let Some((team, _)) = new.owner()
        && old.as_ref().and_then(R::owner).is_none_or(|(known, _)| known != team)
        && many.tx.registry_get::<Team>(team).await?.is_none()
    {
        return Err(Error::in_field("team", format!("there is no team {team:?}")));
    }
    many.tx.registry_put(new).await?;
    if let Some(detail) = new.audit_detail(old.as_ref()) {
        audit::record(&mut many.tx, &many.subject, &action::<R>("put"), None, name.to_owned(), detail).await?;
    }
    R::follow(many, Replacement { name, old: old.as_ref(), new: Some(new) }).await
}

pub async fn remove<R: Resource>(many: &mut Many, old: &R) -> Result<Affected> {
    let name = old.name();
    many.tx.registry_delete::<R>(name).await?;
    audit::record(&mut many.tx, &many.subject, &action::<R>("delete"), None, name.to_owned(), json!({})).await?;
    R::follow(many, Replacement { name, old: Some(old), new: None }).await
}

/// The record that a put would save.
pub async fn check_input<R: Resource>(
    app: &App,
    caller: &Caller,
    name: &str,
    input: R::Input,
    old: Option<R>,
) -> Result<R> {
    let author = Author { caller: caller.clone(), limits: app.limits };
    let name = name.to_owned();
    compute(move || author.record(&name, input, old.as_ref())).await?
}

fn action<R: Resource>(verb: &str) -> String {
    format!("{}.{verb}", R::NOUN.replace(' ', "_"))
}
