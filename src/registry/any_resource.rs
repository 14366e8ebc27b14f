//! A resource of any kind, so that a setup can be one loop over all of them.

use std::any::Any;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::resource::{Affected, Author, Resource};
use super::shape::Shape;
use crate::app::App;
use crate::app::error::Result;
use crate::domain::{Actor, Refusal};
use crate::edit::many::Many;
use crate::registry;

/// Each method is that of [`Resource`], or of the registry, with the same name.
pub trait AnyResource: Any + Send + Sync {
    fn shape(&self) -> Shape;
    fn reason_to_keep(&self) -> Option<&'static str>;
    fn team(&self) -> Option<&String>;
    fn check_open_to(&self, actor: &Actor) -> Result<(), Refusal>;
    fn try_out<'a>(&'a self, app: &'a App, old: Option<&'a dyn AnyResource>) -> BoxFuture<'a, Result<()>>;
    fn save<'a>(&'a self, many: &'a mut Many) -> BoxFuture<'a, Result<Affected>>;
    fn remove<'a>(&'a self, many: &'a mut Many) -> BoxFuture<'a, Result<Affected>>;
    fn after_delete<'a>(&'a self, app: &'a App, affected: &'a Affected) -> BoxFuture<'a, Result<()>>;
}

/// An input of any kind. Given the old record, it makes the new one.
pub type AnyInput = Box<dyn FnOnce(Option<&dyn AnyResource>, &Author) -> Result<Arc<dyn AnyResource>> + Send>;

pub fn any_input<R: Resource>(name: String, input: R::Input) -> AnyInput {
    Box::new(move |old, author| Ok(Arc::new(author.record::<R>(&name, input, old.and_then(downcast))?)))
}

/// The record, if it is of this kind.
pub fn downcast<R: Resource>(resource: &dyn AnyResource) -> Option<&R> {
    (resource as &dyn Any).downcast_ref()
}

impl<R: Resource> AnyResource for R {
    fn shape(&self) -> Shape {
        Resource::shape(self).with("name", None)
    }

    fn reason_to_keep(&self) -> Option<&'static str> {
        Resource::reason_to_keep(self)
    }

    fn team(&self) -> Option<&String> {
        self.owner().map(|(team, _)| team)
    }

    fn check_open_to(&self, actor: &Actor) -> Result<(), Refusal> {
        Resource::check_open_to(self, actor)
    }

    fn try_out<'a>(&'a self, app: &'a App, old: Option<&'a dyn AnyResource>) -> BoxFuture<'a, Result<()>> {
        Box::pin(Resource::try_out(self, app, old.and_then(downcast)))
    }

    fn save<'a>(&'a self, many: &'a mut Many) -> BoxFuture<'a, Result<Affected>> {
        Box::pin(registry::save(many, self))
    }

    fn remove<'a>(&'a self, many: &'a mut Many) -> BoxFuture<'a, Result<Affected>> {
        Box::pin(registry::remove(many, self))
    }

    fn after_delete<'a>(&'a self, app: &'a App, affected: &'a Affected) -> BoxFuture<'a, Result<()>> {
        Box::pin(Resource::after_delete(self, app, affected))
    }
}
