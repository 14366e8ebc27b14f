//! A job as Nomad's API gives it, and the templates of its tasks.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use regex::{Captures, Regex};
use serde::Deserialize;

use super::reader::Task;
use super::template::{ChangeMode, Template, TemplateSpec};
use super::witness::{JobKind, Place};

type Texts = BTreeMap<String, String>;

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{([^}]*)\}").expect("the expression is valid"));

/// Nomad writes null for an empty list or map, so each of those is optional.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Job {
    #[serde(rename = "ID")]
    id: String,
    /// Set for a run of a periodic or a parameterized job.
    #[serde(rename = "ParentID")]
    parent_id: String,
    #[serde(rename = "Type")]
    kind: JobKind,
    name: String,
    namespace: String,
    region: String,
    pub version: u64,
    datacenters: Option<Vec<String>>,
    meta: Option<Texts>,
    periodic: Option<serde::de::IgnoredAny>,
    parameterized_job: Option<Parameters>,
    consul_namespace: String,
    task_groups: Option<Vec<Group>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Parameters {
    meta_required: Option<Vec<String>>,
    meta_optional: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Group {
    name: String,
    meta: Option<Texts>,
    consul: Option<ConsulBlock>,
    tasks: Option<Vec<JobTask>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct JobTask {
    name: String,
    env: Option<Texts>,
    meta: Option<Texts>,
    consul: Option<ConsulBlock>,
    lifecycle: Option<Lifecycle>,
    templates: Option<Vec<TemplateBlock>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct ConsulBlock {
    namespace: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Lifecycle {
    sidecar: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct TemplateBlock {
    source_path: String,
    dest_path: String,
    embedded_tmpl: String,
    left_delim: String,
    right_delim: String,
    change_mode: String,
    envvars: bool,
    once: bool,
    err_missing_key: bool,
    /// In nanoseconds.
    splay: u64,
}

impl Job {
    /// The tasks that can read a key, each named `NAMESPACE/JOB/GROUP/TASK`. A run has the name of its parent.
    pub fn tasks(&self, instances_of_group: impl Fn(&str) -> u32) -> Vec<(String, Task)> {
        let job = if self.parent_id.is_empty() { &self.id } else { &self.parent_id };
        let mut tasks = Vec::new();
        for group in self.task_groups.iter().flatten() {
            for task in group.tasks.iter().flatten() {
                let environment = self.environment(group, task);
                let template = |block| Arc::new(Template::from(self.spec(group, task, block, &environment)));
                let templates: Vec<_> = task.templates.iter().flatten().map(template).collect();
                if templates.iter().any(|template| template.reads_keys()) {
                    let name = format!("{}/{job}/{}/{}", self.namespace, group.name, task.name);
                    let place = Some(Place {
                        namespace: self.namespace.clone(),
                        job: job.clone(),
                        group: group.name.clone(),
                        task: task.name.clone(),
                        kind: self.kind,
                    });
                    tasks.push((name, Task { instances: Some(instances_of_group(&group.name)), templates, place }));
                }
            }
        }
        tasks
    }

    fn spec(&self, group: &Group, task: &JobTask, block: &TemplateBlock, environment: &Texts) -> TemplateSpec {
        let given = |text: &String| (!text.is_empty()).then(|| text.clone());
        let blocks = [&task.consul, &group.consul].into_iter().flatten();
        let namespace = blocks.map(|consul| &consul.namespace).chain([&self.consul_namespace]).find_map(given);
        // A task that runs before or after the others has ended by the time of a change.
        let runs_briefly = task.lifecycle.as_ref().is_some_and(|lifecycle| !lifecycle.sidecar);
        let change_mode = match &*block.change_mode {
            _ if block.once || runs_briefly => ChangeMode::Once,
            "noop" => ChangeMode::Noop,
            "signal" => ChangeMode::Signal,
            "script" => ChangeMode::Script,
            _ => ChangeMode::Restart,
        };
        TemplateSpec {
            destination: block.dest_path.clone(),
            text: block.source_path.is_empty().then(|| block.embedded_tmpl.clone()),
            left_delimiter: given(&block.left_delim),
            right_delimiter: given(&block.right_delim),
            environment: environment.clone(),
            consul_namespace: namespace.filter(|name| name != "default"),
            is_env_file: block.envvars,
            fails_on_missing_field: block.err_missing_key,
            change_mode,
            splay_seconds: block.splay.div_ceil(1_000_000_000),
        }
    }

    /// The variables that are the same in each of the task's instances, on whatever machine.
    fn environment(&self, group: &Group, task: &JobTask) -> Texts {
        let mut known = Texts::new();
        let mut set = |name: &str, value: &str| known.insert(format!("NOMAD_{name}"), value.to_owned());
        set("NAMESPACE", &self.namespace);
        set("REGION", &self.region);
        set("GROUP_NAME", &group.name);
        set("TASK_NAME", &task.name);
        let is_parent = self.parent_id.is_empty() && (self.periodic.is_some() || self.parameterized_job.is_some());
        if is_parent {
            set("JOB_PARENT_ID", &self.id);
        } else {
            set("JOB_ID", &self.id);
            set("JOB_NAME", &self.name);
            set("JOB_PARENT_ID", &self.parent_id);
        }
        if let Some([datacenter]) = self.datacenters.as_deref()
            && !datacenter.contains('*')
        {
            set("DC", datacenter);
        }

        let mut meta: BTreeMap<&String, &String> =
            [&self.meta, &group.meta, &task.meta].into_iter().flatten().flatten().collect();
        if is_parent && let Some(parameters) = self.parameterized_job.as_ref() {
            for given_at_dispatch in
                [&parameters.meta_required, &parameters.meta_optional].into_iter().flatten().flatten()
            {
                meta.remove(given_at_dispatch);
            }
        }
        for (name, value) in meta.into_iter().filter(|(_, value)| !value.contains("${")) {
            set(&format!("META_{}", name.to_uppercase()), value);
            set(&format!("META_{name}"), value);
        }

        let own: Vec<_> = task.env.iter().flatten().map(|(name, value)| (name, interpolate(value, &known))).collect();
        for (name, value) in own {
            known.remove(name);
            known.extend(value.map(|value| (name.clone(), value)));
        }
        known
    }
}

/// `None` if the text refers to something that is not `known`.
fn interpolate(text: &str, known: &Texts) -> Option<String> {
    let is_known = REFERENCE.captures_iter(text).all(|reference| known.contains_key(&reference[1]));
    is_known.then(|| REFERENCE.replace_all(text, |reference: &Captures<'_>| known[&reference[1]].clone()).into_owned())
}
