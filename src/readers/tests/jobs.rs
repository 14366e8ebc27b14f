//! What a job's definition tells of its templates.

use serde_json::{Value, json};

use super::*;

/// The effect of deleting `path` on a task with this template. `job` and `task` are further fields.
fn deleting(path: &str, text: &str, mut job: Value, mut task: Value) -> Option<Effect> {
    task["Name"] = json!("main");
    task["Templates"] = json!([{"EmbeddedTmpl": text, "DestPath": "local/app"}]);
    job["ID"] = json!("web");
    job["TaskGroups"] = json!([{"Name": "app", "Meta": {"tier": "group"}, "Tasks": [task]}]);
    let job: nomad::Job = serde_json::from_value(job).unwrap();
    let tasks = job.tasks(|_| 1).into_iter().map(|(_, task)| task).collect();
    impact(Program::Templates(tasks), &values(&[(path, "1")]), &Values::new()).map(|impact| impact.effect)
}

#[test]
fn a_path_is_computed_from_what_is_the_same_in_each_instance() {
    use Effect::{Blocks, Unknown};
    let parameterized = json!({"Meta": {"zone": "a"}, "ParameterizedJob": {"MetaOptional": ["zone"]}});
    for (variable, job, task, path, expected) in [
        ("NOMAD_JOB_ID", json!({}), json!({}), "k/web", Blocks),
        ("NOMAD_JOB_ID", json!({"Periodic": {}}), json!({}), "k/web", Unknown),
        ("NOMAD_META_tier", json!({"Meta": {"tier": "job"}}), json!({}), "k/group", Blocks),
        ("NOMAD_META_TIER", json!({}), json!({"Meta": {"tier": "task"}}), "k/task", Blocks),
        ("NOMAD_META_zone", parameterized, json!({}), "k/b", Unknown),
        ("NOMAD_DC", json!({"Datacenters": ["east"]}), json!({}), "k/east", Blocks),
        ("NOMAD_DC", json!({"Datacenters": ["*"]}), json!({}), "k/east", Unknown),
        ("OWN", json!({}), json!({"Env": {"OWN": "${NOMAD_META_tier}-1"}}), "k/group-1", Blocks),
        ("OWN", json!({}), json!({"Env": {"OWN": "${node.class}"}}), "k/large", Unknown),
    ] {
        let text = format!(r#"{{{{ key (print "k/" (env "{variable}")) }}}}"#);
        assert_eq!(deleting(path, &text, job, task), Some(expected), "{variable} for {path}");
    }
}

#[test]
fn the_versions_of_a_task_are_one_reader_with_the_worst_effect() {
    let version = |text: &str, instances| Task {
        instances: Some(instances),
        templates: vec![Arc::new(spec(text).into())],
        place: None,
    };
    let program =
        || Program::Templates(vec![version(r#"{{ keyOrDefault "a" "" }}"#, 3), version(r#"{{ key "a" }}"#, 2)]);
    let before = values(&[("a", "1")]);
    let deleted = impact(program(), &before, &Values::new()).unwrap();
    assert_eq!((deleted.effect, deleted.instances), (Effect::Blocks, Some(2)));
    let changed = impact(program(), &before, &values(&[("a", "2")])).unwrap();
    assert_eq!(changed.reason, "local/app changes, which restarts all 5 instances within 5 s");
}
