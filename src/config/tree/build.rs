//! Builds the keys of a tree from its files, layer by layer.

use std::collections::BTreeSet;

use super::collector::{Collector, Origins};
use super::expand::{self, Spring};
use super::options::{Layer, Mapping, Options};
use super::spring::{Activation, Overlay};
use crate::config::flat::Flat;
use crate::model::{Diagnostic, Files, Limits};

pub struct Tree {
    /// It has one group.
    pub flat: Flat,
    pub warnings: Vec<Diagnostic>,
    pub(super) origins: Origins,
    /// A file whose values any properties file may repeat.
    pub(super) common_file: Option<String>,
    pub has_secrets: bool,
    /// SOPS files give their keys only in a plan, so `flat` is without them.
    pub(super) encrypted: Option<Box<EncryptedFiles>>,
    /// Where the SOPS files that a preview leaves out may give keys.
    pub(super) withheld_stems: Vec<String>,
}

pub struct EncryptedFiles {
    pub options: Options,
    /// All of the tree's.
    pub files: Files,
    pub paths: BTreeSet<String>,
}

impl Tree {
    pub(super) fn build(
        options: &Options,
        files: &Files,
        left_out: &BTreeSet<String>,
        limits: &Limits,
        out_of_time: &dyn Fn() -> bool,
    ) -> Result<Self, Vec<Diagnostic>> {
        let mut collector = Collector::new(&options.prefix, limits, out_of_time);
        let common = match &options.mapping {
            Mapping::Git2consul(preset) => preset.common(&options.root, files, limits)?,
            _ => None,
        };
        let mut layers = options.layers(files)?;
        layers.iter_mut().for_each(|layer| layer.files.retain(|(path, _)| !left_out.contains(path)));
        let mut spring = match &options.mapping {
            Mapping::Expand(Some(profiles)) => Some(Spring {
                activation: activation(profiles, &layers, files, &mut collector),
                overlay: Overlay::default(),
            }),
            _ => None,
        };
        for layer in layers {
            collector.start_layer(layer.name);
            for (path, name) in &layer.files {
                if !collector.may_go_on() {
                    break;
                }
                let bytes = &files[path];
                collector.start_file(path);
                match &options.mapping {
                    Mapping::Exact => collector.add_whole(name, bytes),
                    Mapping::Expand(_) => {
                        let file = expand::File { name, bytes, is_layer: layer.is_file };
                        expand::add_file(&file, spring.as_mut(), options.expands_arrays, &mut collector);
                    }
                    Mapping::Gonsul(preset) => preset.add_file(name, bytes, &mut collector),
                    Mapping::Git2consul(preset) => preset.add_file(name, bytes, common.as_ref(), &mut collector),
                }
            }
        }
        let (group, origins, warnings) = collector.finish()?;
        Ok(Self {
            has_secrets: matches!(&options.mapping, Mapping::Gonsul(preset) if preset.secrets),
            flat: Flat { location: options.location.clone(), groups: vec![group] },
            common_file: common.map(|common| common.path),
            warnings,
            origins,
            encrypted: None,
            withheld_stems: Vec::new(),
        })
    }
}

fn activation<'a>(
    profiles: &'a [String],
    layers: &[Layer<'_>],
    files: &Files,
    collector: &mut Collector<'_>,
) -> Activation<'a> {
    let mut activation = Activation::new(profiles);
    for layer in layers {
        for (path, name) in &layer.files {
            if collector.may_go_on() {
                let file = expand::File { name, bytes: &files[path], is_layer: layer.is_file };
                expand::note_profiles(&file, &mut activation, collector.limits);
            }
        }
    }
    activation
}
