//! The fields of the tree format, and which files they take.

use super::git2consul::Git2consul;
use super::gonsul::Gonsul;
use crate::config::data::Node;
use crate::config::fields::Fields;
use crate::config::flat::{self, Location};
use crate::config::paths;
use crate::config::report::{Report, quoted};
use crate::hcl::{path, suggestion};
use crate::model::{Code, Diagnostic, FileKind, FileSource, Files, Globs, Limits};

/// The boolean fields, those of the presets included.
pub const SWITCHES: &[&str] = &[
    "expand",
    "expand_arrays",
    "keep_encrypted",
    "keep_ext",
    "expand_json",
    "expand_yaml",
    "secrets",
    "expand_keys",
    "ignore_file_extension",
];

const MOST_LAYERS: usize = 100;

const FIELDS: &[&str] = &[
    "prefix",
    "root",
    "files",
    "layers",
    "profiles",
    "include",
    "exclude",
    "expand",
    "expand_arrays",
    "keep_encrypted",
    "gonsul",
    "git2consul",
    "datacenter",
    "datacenters",
    "namespace",
    "partition",
];

pub struct Options {
    pub root: String,
    pub(super) prefix: String,
    pub(super) location: Location,
    pub(super) mapping: Mapping,
    /// With `expand`, an array is a folder of keys named 0, 1 and so on.
    pub(super) expands_arrays: bool,
    /// SOPS files are taken as any others, and give their ciphertext.
    pub(super) keep_encrypted: bool,
    /// From the root, as written.
    layers: Option<Vec<String>>,
    include: Globs,
    exclude: Globs,
}

pub(super) struct Layer<'a> {
    pub name: Option<&'a str>,
    pub is_file: bool,
    /// Each file's path from the top, and from the layer.
    pub files: Vec<(String, String)>,
    /// If a folder has no file to take, one that shows that it is there. It is stored without its content.
    witness: Option<String>,
}

/// How a file becomes keys.
pub(super) enum Mapping {
    Exact,
    /// With the field `profiles`.
    Expand(Option<Vec<String>>),
    Gonsul(Gonsul),
    Git2consul(Git2consul),
}

impl Options {
    pub fn read(node: &Node<'_>, limits: &Limits, report: &mut Report<'_>) -> Self {
        let fields = Fields::of(node, &|| "the tree format".to_owned(), FIELDS, report);
        if fields.get("prefix").is_none() {
            let diagnostic = Diagnostic::error(Code::InvalidConfig, "the tree format needs a prefix")
                .detail("The files become the keys under it, as with \"web/\".");
            report.add_at(node.at, diagnostic);
        }
        let prefix = fields.text("prefix", report).unwrap_or_default();
        flat::check_prefix(prefix, fields.offset_of("prefix"), limits, report);

        let mut mappings = Vec::new();
        match (fields.switch("expand", report), fields.texts("profiles", report)) {
            (Some(true), profiles) => {
                mappings.push(Mapping::Expand(profiles.map(|names| names.into_iter().map(str::to_owned).collect())));
            }
            (_, Some(_)) => report.invalid(fields.offset_of("profiles"), "profiles needs \"expand\": true"),
            _ => {}
        }
        let expands_arrays = fields.switch("expand_arrays", report).unwrap_or(false);
        if expands_arrays && !matches!(mappings[..], [Mapping::Expand(None)]) {
            report.invalid(fields.offset_of("expand_arrays"), "expand_arrays needs \"expand\": true, and no profiles");
        }
        mappings.extend(fields.get("gonsul").map(|node| Mapping::Gonsul(Gonsul::read(node, report))));
        mappings.extend(fields.get("git2consul").map(|node| Mapping::Git2consul(Git2consul::read(node, report))));
        if mappings.len() > 1 {
            report.invalid(node.at, "at most one of expand, gonsul and git2consul may be set");
        }
        let layers = fields.texts("layers", report);
        if layers.as_ref().is_some_and(|layers| layers.is_empty() || layers.len() > MOST_LAYERS || layers.contains(&""))
        {
            report.invalid(fields.offset_of("layers"), format!("layers must name 1 to {MOST_LAYERS} files or folders"));
        }
        Self {
            layers: layers.map(|layers| layers.into_iter().map(str::to_owned).collect()),
            root: fields.path("root", report).unwrap_or_default(),
            prefix: prefix.to_owned(),
            location: Location::read(fields, report),
            mapping: mappings.pop().unwrap_or(Mapping::Exact),
            expands_arrays,
            keep_encrypted: fields.switch("keep_encrypted", report).unwrap_or(false),
            include: fields.globs("include", report),
            exclude: fields.globs("exclude", report),
        }
    }

    /// The files that can bear on the keys.
    pub fn gather(&self, source: &dyn FileSource) -> Result<Files, Diagnostic> {
        let layers = self.layers(source)?;
        let mut paths: Vec<&str> = layers.iter().flat_map(|layer| &layer.files).map(|(path, _)| &**path).collect();
        let common =
            if let Mapping::Git2consul(preset) = &self.mapping { preset.common_paths(&self.root) } else { vec![] };
        for path in &common {
            paths.extend((source.kind(path)? == Some(FileKind::File)).then_some(path.as_str()));
        }
        paths.sort_unstable();
        paths.dedup();
        let mut files = source.read(&paths)?;
        for witness in layers.iter().filter_map(|layer| layer.witness.clone()) {
            files.entry(witness).or_default();
        }
        Ok(files)
    }

    /// Whether a layer lies above the top of the files.
    pub fn leads_outside(&self) -> bool {
        self.layers.iter().flatten().any(|layer| path::resolve(&self.root, layer).is_none() && !layer.starts_with('/'))
    }

    /// Without the field, the root is the only one. Taking no file is a mistake, and never a wish to delete everything.
    pub(super) fn layers(&self, source: &dyn FileSource) -> Result<Vec<Layer<'_>>, Diagnostic> {
        let layers = match &self.layers {
            Some(names) => names.iter().map(|name| self.named_layer(name, source)).collect::<Result<_, _>>()?,
            None => vec![self.folder_layer(&self.root, source)?],
        };
        if layers.iter().any(|layer: &Layer<'_>| !layer.files.is_empty()) {
            return Ok(layers);
        }
        let summary = format!("no file is taken from {}", paths::describe_root(&self.root));
        let advice = "Check root, include and exclude. To delete the keys, make a destroy plan.";
        Err(Diagnostic::error(Code::EmptyTree, summary).detail(advice))
    }

    fn named_layer<'a>(&'a self, name: &'a str, source: &dyn FileSource) -> Result<Layer<'a>, Diagnostic> {
        let error =
            |problem: String| Diagnostic::error(Code::InvalidConfig, format!("the layer {} {problem}", quoted(name)));
        let path = path::resolve(&self.root, name).ok_or_else(|| error("leads out of the configuration".to_owned()))?;
        let found = source.kind(&path)?;
        let kind = if paths::is_clutter(&path) { None } else { found };
        let layer = match kind {
            Some(FileKind::Folder) => self.folder_layer(&path, source)?,
            Some(FileKind::File) => {
                let name = paths::name(&path).to_owned();
                Layer { name: None, is_file: true, files: vec![(path, name)], witness: None }
            }
            None => {
                let beside = source.list(path.rsplit_once('/').map_or("", |(folder, _)| folder), 1).unwrap_or_default();
                let hint = suggestion(paths::name(&path), beside.iter().map(|path| paths::name(path)));
                return Err(error(format!("is not in {}", paths::describe_root(&self.root))).detail(hint));
            }
        };
        Ok(Layer { name: Some(name), ..layer })
    }

    fn folder_layer(&self, folder: &str, source: &dyn FileSource) -> Result<Layer<'_>, Diagnostic> {
        let mut listed = source.list(folder, usize::MAX)?;
        listed.retain(|path| !paths::is_clutter(path));
        let taken = |path: &String| {
            let name = paths::relative(path, folder).filter(|name| self.suits_mapping(name))?;
            let from_root = path::relative(&self.root, path);
            let is_included = self.include.is_empty() || self.include.matches(&from_root);
            (is_included && !self.exclude.matches(&from_root)).then(|| (path.clone(), name.to_owned()))
        };
        let files: Vec<_> = listed.iter().filter_map(taken).collect();
        let witness = if files.is_empty() { listed.into_iter().next() } else { None };
        Ok(Layer { name: None, is_file: false, files, witness })
    }

    fn suits_mapping(&self, name: &str) -> bool {
        match &self.mapping {
            Mapping::Exact | Mapping::Expand(_) => !name.split('/').any(|segment| segment.starts_with('.')),
            Mapping::Gonsul(preset) => preset.takes(name),
            Mapping::Git2consul(_) => true,
        }
    }
}
