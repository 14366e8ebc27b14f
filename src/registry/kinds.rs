//! The kinds of resource as values, so that the API and a setup can loop over them.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use utoipa_axum::router::OpenApiRouter;

use super::any_resource::AnyResource;
use super::routes::{NamedSchema, Served, routes, schemas_of};
use crate::app::App;
use crate::app::error::Result;
use crate::model::SetupSection;
use crate::store::Db;

/// Something that is done for each kind of resource, and that needs its type.
pub trait EachKind {
    fn visit<R: Served>(&mut self);
}

pub struct Kind {
    pub section: SetupSection,
    pub noun: &'static str,
    pub routes: fn() -> OpenApiRouter<App>,
    /// That of its body, and then those that it refers to.
    pub body_schemas: fn() -> Vec<NamedSchema>,
    /// All that are stored.
    pub load: for<'a> fn(&'a mut Db) -> BoxFuture<'a, Result<Records>>,
}

type Records = Vec<(String, Arc<dyn AnyResource>)>;

impl EachKind for Vec<Kind> {
    fn visit<R: Served>(&mut self) {
        self.push(Kind {
            section: R::SECTION,
            noun: R::NOUN,
            routes: routes::<R>,
            body_schemas: schemas_of::<R::Body>,
            load: load::<R>,
        });
    }
}

fn load<R: Served>(db: &mut Db) -> BoxFuture<'_, Result<Records>> {
    let named = |record: R| (record.name().to_owned(), Arc::new(record) as Arc<dyn AnyResource>);
    Box::pin(async move { Ok(db.registry_all::<R>().await?.into_iter().map(named).collect()) })
}
