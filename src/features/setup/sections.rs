//! Reads the sections of a setup: one for each kind of named resource, and the workspaces.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, MapAccess};
use serde::{Deserialize, Deserializer};
use strum::VariantArray;
use utoipa::openapi::schema::AdditionalProperties;
use utoipa::openapi::{Array, ObjectBuilder, Ref, RefOr, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

use super::item::{Declared, SetupInput};
use crate::features;
use crate::features::workspaces::json::SettingsPatch;
use crate::model::SetupSection;
use crate::registry::any_resource::any_input;
use crate::registry::kinds::EachKind;
use crate::registry::routes::{NamedSchema, Served, schemas_of};

pub struct Setup(pub Declared);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SetupWorkspace {
    name: String,
    /// Its earlier name. If the server has a workspace of that name and none of this one, it is renamed.
    renamed_from: Option<String>,
    #[serde(default)]
    settings: SettingsPatch,
}

/// The key of a section. A wrong one is refused as serde refuses the field of a struct.
struct SectionName(SetupSection);

struct Sections;

/// Reads the value of one section, if that is a resource's.
struct ResourceSection<'a, 'de, M: MapAccess<'de>> {
    section: SetupSection,
    map: &'a mut M,
    inputs: Result<Option<Inputs>, M::Error>,
}

type Inputs = Vec<(String, SetupInput)>;

impl<'de> Deserialize<'de> for Setup {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Sections)
    }
}

impl<'de> Deserialize<'de> for SectionName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        name.parse().map(Self).map_err(|_| {
            let known = Vec::from_iter(SetupSection::VARIANTS.iter().map(|section| format!("`{section}`")));
            de::Error::custom(format!("unknown field `{name}`, expected one of {}", known.join(", ")))
        })
    }
}

impl<'de> de::Visitor<'de> for Sections {
    type Value = Setup;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map with workspaces, repositories and the like")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Setup, M::Error> {
        let mut declared = Declared::default();
        let mut sections = BTreeMap::new();
        while let Some(SectionName(section)) = map.next_key()? {
            let inputs = if section == SetupSection::Workspaces {
                let workspaces = map.next_value::<Option<Vec<SetupWorkspace>>>()?;
                let earlier = |entry: &SetupWorkspace| Some((entry.name.clone(), entry.renamed_from.clone()?));
                declared.earlier_names = workspaces.iter().flatten().filter_map(earlier).collect();
                workspaces.map(workspace_inputs)
            } else {
                let mut reader = ResourceSection { section, map: &mut map, inputs: Ok(None) };
                features::each_resource(&mut reader);
                reader.inputs?
            };
            if sections.insert(section, inputs).is_some() {
                return Err(de::Error::duplicate_field(section.into()));
            }
        }
        for (section, inputs) in sections {
            let Some(inputs) = inputs else { continue };
            declared.sections.push(section);
            declared.inputs.extend(inputs.into_iter().map(|(name, input)| ((section, name), input)));
        }
        Ok(Setup(declared))
    }
}

impl<'de, M: MapAccess<'de>> EachKind for ResourceSection<'_, 'de, M> {
    fn visit<R: Served>(&mut self) {
        if R::SECTION != self.section {
            return;
        }
        let input =
            |(name, body): (String, R::Body)| (name.clone(), SetupInput::Resource(any_input::<R>(name, body.into())));
        let entries = self.map.next_value::<Option<BTreeMap<String, R::Body>>>();
        self.inputs = entries.map(|entries| Some(entries?.into_iter().map(input).collect()));
    }
}

fn workspace_inputs(workspaces: Vec<SetupWorkspace>) -> Inputs {
    let input =
        |SetupWorkspace { name, settings, .. }| (name, SetupInput::Workspace(settings.try_into().map(Box::new)));
    workspaces.into_iter().map(input).collect()
}

impl PartialSchema for Setup {
    fn schema() -> RefOr<Schema> {
        let mut setup = ObjectBuilder::new()
            .description(Some("Each map is by name, and each entry replaces the record of its name."))
            .additional_properties(Some(AdditionalProperties::FreeForm(false)))
            .property("workspaces", Array::new(Ref::from_schema_name(SetupWorkspace::name())));
        for kind in features::resources() {
            let (body, _) = (kind.body_schemas)().swap_remove(0);
            let by_name = ObjectBuilder::new()
                .property_names(Some(ObjectBuilder::new().schema_type(Type::String)))
                .additional_properties(Some(Ref::from_schema_name(body)));
            setup = setup.property(kind.section.to_string(), by_name);
        }
        setup.into()
    }
}

impl ToSchema for Setup {
    fn schemas(schemas: &mut Vec<NamedSchema>) {
        schemas.extend(features::resources().iter().flat_map(|kind| (kind.body_schemas)()));
        schemas.extend(schemas_of::<SetupWorkspace>());
    }
}
