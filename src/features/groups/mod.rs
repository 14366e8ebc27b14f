//! The grants of groups. Who is in a group is said by the provider, or by a token.

pub mod json;
pub mod page;

use serde_json::json;

use super::tokens::{check_grants, check_plain};
use crate::app::App;
use crate::app::error::Result;
use crate::domain::Grant;
use crate::edit::many::Many;
use crate::model::SetupSection;
use crate::registry::resource::{Affected, Author, Replacement, Resource};
use crate::registry::routes::{Docs, Served};
use crate::registry::shape::Shape;
use crate::store::records::Group;
use serde_json::Value;

impl Resource for Group {
    const NOUN: &str = "group";
    const SECTION: SetupSection = SetupSection::Groups;
    type Input = Vec<Grant>;

    fn from_input(name: &str, grants: Self::Input, _: Option<&Self>, _: &Author) -> Result<Self> {
        check_plain("a group's name", name)?;
        check_grants("grants", &grants, 0)?;
        Ok(Self { name: name.to_owned(), grants })
    }

    fn shape(&self) -> Shape {
        Shape::of(json!(self), &[])
    }

    fn audit_detail(&self, _: Option<&Self>) -> Option<Value> {
        Some(json!({"grants": self.grants}))
    }

    async fn follow(many: &mut Many, _: Replacement<'_, Self>) -> Result<Affected> {
        many.tx.grants_changed();
        Ok(Affected::default())
    }
}

impl Served for Group {
    const DOCS: Docs = Docs {
        tag: "administration",
        ids: ["group", "groups"],
        nouns: ["a group", "groups"],
        list: "Needs `admin` on `*`.",
        put: "Needs `admin` on `*`. The name is the one that the provider sends. A change counts at once.",
        get: "Needs `admin` on `*`.",
        delete: "Needs `admin` on `*`. Its members lose its grants at once.",
    };
    type Body = json::NewGroup;
    type Shown = json::Group;

    async fn show(self, _: &App) -> Result<Self::Shown> {
        Ok(self.into())
    }
}
