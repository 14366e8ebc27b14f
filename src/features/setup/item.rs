//! The things that a setup file declares: named resources, and workspaces.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::app::error::{Error, Result};
use crate::app::names::check_name;
use crate::domain::{Settings, SettingsPatch, Source};
use crate::features::workspaces::settings;
use crate::model::{Rules, SetupSection};
use crate::registry::any_resource::{AnyInput, AnyResource};
use crate::registry::resource::Author;
use crate::registry::shape::Shape;

const MOST_GLOB_BYTES: usize = 4 << 20;

pub type Key = (SetupSection, String);

/// As its own route takes it.
pub enum SetupInput {
    Resource(AnyInput),
    /// It fails if the patch cannot even be read.
    Workspace(Result<Box<SettingsPatch>>),
}

#[derive(Clone)]
pub enum Item {
    Resource(Arc<dyn AnyResource>),
    Workspace(Box<Settings>),
}

/// What a setup file says.
#[derive(Default)]
pub struct Declared {
    /// Those that it has, empty or not.
    pub sections: Vec<SetupSection>,
    pub inputs: Vec<(Key, SetupInput)>,
    /// By the name that a workspace is to have.
    pub earlier_names: BTreeMap<String, String>,
}

impl Declared {
    /// A matrix repeats a glob for each workspace, and each is compiled to check it.
    pub fn check_globs_fit(&self) -> Result<()> {
        let patches = self.inputs.iter().filter_map(|(_, input)| match input {
            SetupInput::Workspace(Ok(patch)) => Some(patch),
            _ => None,
        });
        let lists = patches.flat_map(|patch| [&patch.ignore, &patch.sensitive, &patch.after]).flatten();
        if lists.flatten().map(String::len).sum::<usize>() <= MOST_GLOB_BYTES {
            return Ok(());
        }
        let problem = format!("their ignore, sensitive and after lists may hold {} MiB in all", MOST_GLOB_BYTES >> 20);
        Err(Error::in_field("workspaces", problem))
    }
}

impl SetupInput {
    pub fn into_item(self, name: &str, old: Option<&Item>, author: &Author) -> Result<Item> {
        match self {
            Self::Resource(input) => input(old.and_then(Item::resource), author).map(Item::Resource),
            Self::Workspace(patch) => {
                check_name("workspace", name)?;
                let patch = patch?;
                settings::check_permitted(&author.caller, name, &patch, old.and_then(Item::settings))?;
                let old = old.and_then(Item::settings).cloned().unwrap_or_default();
                let new = patch.over(old.clone());
                settings::check(&old, &new, &author.limits)?;
                check_source_prefix(&new)?;
                Ok(Item::Workspace(Box::new(new)))
            }
        }
    }
}

impl Item {
    pub fn resource(&self) -> Option<&dyn AnyResource> {
        match self {
            Self::Resource(resource) => Some(&**resource),
            Self::Workspace(_) => None,
        }
    }

    pub fn settings(&self) -> Option<&Settings> {
        match self {
            Self::Resource(_) => None,
            Self::Workspace(settings) => Some(settings),
        }
    }

    pub fn shape(&self) -> Shape {
        match self {
            Self::Resource(resource) => resource.shape(),
            Self::Workspace(settings) => of_settings(settings),
        }
    }
}

fn of_settings(settings: &Settings) -> Shape {
    let source = settings.source.as_ref().map(|source| {
        let mut fields: Value = serde_json::from_str(&source.fields).unwrap_or_default();
        (fields["repository"], fields["branch"]) = (json!(source.repository), json!(source.branch));
        Shape::of(fields, &[])
    });
    let receivers = Shape::of(json!(settings.notifications), &["url", "secret"]);
    Shape::of(json!(settings), &["token", "username", "password", "headers"])
        .with("source", source)
        .with("notifications", Some(receivers))
}

/// Every plan of such a source would fail, long after the setup has been applied.
fn check_source_prefix(settings: &Settings) -> Result<()> {
    let rules = Rules { allowed_prefixes: settings.allowed_prefixes.clone(), ..Rules::default() };
    match settings.source.as_ref().and_then(Source::prefix) {
        Some(prefix) if !rules.allows(&prefix) => {
            Err(Error::field("source.prefix", format!("{prefix:?} is outside allowed_prefixes")))
        }
        _ => Ok(()),
    }
}
