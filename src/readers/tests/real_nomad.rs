//! Nomad as the oracle: generated pairs of a template and a change, each started cold before and after.

use serde_json::{Value, json};

use super::*;
use crate::test_servers::{Consul, Nomad, eventually};

/// Each pair holds a few of Consul's 200 connections.
const PAIRS_AT_ONCE: usize = 40;

/// `@` is the pair's own prefix. Each comes with a value of `@/a` that suits it.
const EXPRESSIONS: [(&str, &str); 32] = [
    (r#"{{ key "@/a" | parseYAML }}"#, "x"),
    (r#"{{ if .Name }}{{ end }}{{ key "@/a" }}"#, "x"),
    (r#"{{ key "@/a" | urlquery }}"#, "x"),
    (r#"{{ range tree "/" }}{{ if eq .Key "@/a" }}{{ .Value | parseInt }}{{ end }}{{ end }}"#, "1"),
    (r#"{{ range key "@/a" | parseJSON }}{{ .port }}{{ end }}"#, r#"[{"port":1}]"#),
    (r#"{{ $db := (key "@/a" | parseJSON).db }}{{ $db.host }}"#, r#"{"db":{"host":"h"}}"#),
    (r#"{{ key "@/a" }}"#, "x"),
    (r#"{{ keyOrDefault "@/a" "7" | parseInt }}"#, "1"),
    (r#""{{ key "@/a" }}""#, "x"),
    (r#"'{{ key "/@/a" | toUpper }}'"#, "x"),
    (r#"{{ key "@/a" | parseBool }}"#, "true"),
    (r#"{{ key "@/a" | parseFloat | multiply 2 }}"#, "1.5"),
    (r#"{{ key "@/a" | parseUint }}"#, "3"),
    (r#"{{ with key "@/a" | parseInt }}{{ 10 | divide . }}{{ end }}"#, "2"),
    (r#"{{ with key "@/a" }}{{ 10 | modulo (parseInt .) }}{{ end }}"#, "2"),
    (r#"{{ (key "@/a" | parseJSON).port }}"#, r#"{"port":1}"#),
    (r#"{{ with key "@/a" | parseJSON }}{{ .db.host }}{{ end }}"#, r#"{"db":{"host":"h"}}"#),
    (r#"{{ range key "@/a" | parseJSON }}{{ . }}{{ end }}"#, "[1,2]"),
    (r#"{{ with key "@/a" }}{{ index (split "," .) 1 }}{{ end }}"#, "x,y"),
    (r#"{{ key "@/a" | split "," | join ";" }}"#, "x,y"),
    (r#"{{ key "@/a" | base64Decode }}"#, "eA=="),
    (r#"{{ key "@/a" | toJSON }}"#, "x"),
    (r#"{{ key "@/a" | printf "%q" }}"#, "x"),
    (r#"{{ key "@/a" | replaceAll "'" "" | trimSpace }}"#, "x"),
    (r#"{{ with key "@/a" }}{{ key (printf "@/db/%s" .) }}{{ end }}"#, "x"),
    (r#"{{ key (print "@/db/" (env "NOMAD_META_side")) }}{{ key "@/a" }}"#, "x"),
    (r#"{{ if keyExists "@/a" }}{{ key "@/a" }}{{ else }}{{ key "@/db/x" }}{{ end }}"#, "x"),
    (r#"{{ if eq (key "@/a") "true" }}{{ key "@/absent" }}{{ end }}"#, "x"),
    (r#"{{ range ls "@/db" }}{{ .Key }}{{ .Value | parseInt }}{{ end }}"#, "x"),
    (r#"{{ range safeTree "@/db/" }}{{ .Value }}{{ end }}"#, "x"),
    (r#"{{ tree "@/" | explode | toJSON | len }}"#, "x"),
    (r#"{{ range loop (key "@/a") }}{{ . }}{{ end }}"#, "2"),
];
/// `%` is the expression.
const SURROUNDINGS: [&str; 9] = [
    "B=\"two\nlines\"\nA=%",
    "A=%",
    "A=%\n",
    "# c\nexport A = % # c\nB=1",
    "{{ define \"t\" }}%{{ end }}A={{ template \"t\" }}",
    "{{- /* c */ -}}\n{{ range loop 2 -}}\nA{{ . }}=%\n{{ end }}",
    "{{ if eq (env \"NOMAD_META_side\") \"y\" }}B=1{{ else if true }}A=%{{ end }}",
    "{{ if env \"node.unique.id\" }}A=%{{ end }}",
    "A={{ env \"NOMAD_ALLOC_INDEX\" }}%",
];
const VALUES: [&str; 27] = [
    "[null]",
    "",
    "0",
    "7",
    "-1",
    "+2",
    " 3",
    "1.5",
    "1e3",
    "ten",
    "true",
    "yes",
    "it's",
    "a\"b",
    "a\\qb",
    "a#'",
    "a\tb",
    "a\nb",
    "a\nB=2",
    "é",
    "x,y,z",
    "y",
    "{}",
    "[1]",
    "null",
    r#"{"db":1}"#,
    "Jw==",
];

struct Pair {
    spec: TemplateSpec,
    before: Values,
    after: Values,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Start {
    Renders,
    Hangs,
    IsKilled,
}

/// `ORACLE_PAIRS=1000` makes the long run.
#[tokio::test]
async fn nothing_that_nomad_blocks_or_kills_is_called_safe() {
    let count = std::env::var("ORACLE_PAIRS").map_or(PAIRS_AT_ONCE, |count| count.parse().unwrap());
    let consul = Consul::start().await;
    let nomad = Nomad::start(&consul.address()).await;
    let mut random = fastrand::Rng::with_seed(1);
    let pairs: Vec<Pair> = (0..count).map(|number| generate(number, &mut random)).collect();
    let mut tally: BTreeMap<String, usize> = BTreeMap::new();
    let mut wrong = Vec::new();
    for (round, pairs) in pairs.chunks(PAIRS_AT_ONCE).enumerate() {
        let before = start_cold(&consul, &nomad, &format!("before-{round}"), pairs, |pair| &pair.before).await;
        let after = start_cold(&consul, &nomad, &format!("after-{round}"), pairs, |pair| &pair.after).await;
        for ((pair, before), after) in pairs.iter().zip(before).zip(after) {
            let found = impact(task(pair.spec.clone()), &pair.before, &pair.after);
            let effect = found.as_ref().map(|impact| impact.effect);
            let is_harmed = before == Start::Renders && after != Start::Renders;
            if effect != Some(Effect::Unknown) && is_harmed != found.as_ref().is_some_and(Impact::breaks) {
                wrong.push(format!("{:?} {:?}: {before:?}, {after:?}, but {found:?}", pair.spec.text, pair.after));
            }
            *tally.entry(format!("{before:?}, then {after:?}: {effect:?}")).or_default() += 1;
        }
    }
    println!("{tally:#?}");
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(tally.keys().any(|case| case.contains("Blocks")) && tally.keys().any(|case| case.contains("Fails")));
}

fn generate(number: usize, random: &mut fastrand::Rng) -> Pair {
    let own = |text: &str| text.replace('@', &format!("p{number}"));
    let (expression, suitable) = random.choice(EXPRESSIONS).unwrap();
    let text = own(&random.choice(SURROUNDINGS).unwrap().replace('%', expression));
    let before = Values::from([(own("@/a"), suitable.to_owned()), (own("@/db/x"), "1".to_owned())]);
    let mut after = before.clone();
    let usual = if expression.contains("db") && random.bool() { "@/db/x" } else { "@/a" };
    let path = own(if random.usize(..10) == 0 { "@/a/under" } else { usual });
    if random.usize(..4) == 0 {
        after.remove(&path);
    } else {
        after.insert(path, random.choice(VALUES).unwrap().to_owned());
    }
    let environment = values(&[("NOMAD_META_side", "x")]);
    Pair { spec: TemplateSpec { is_env_file: random.bool(), environment, ..spec(&text) }, before, after }
}

async fn start_cold(
    consul: &Consul,
    nomad: &Nomad,
    job: &str,
    pairs: &[Pair],
    keys: fn(&Pair) -> &Values,
) -> Vec<Start> {
    consul.wipe().await;
    consul.write(pairs.iter().flat_map(keys).map(|(path, value)| (&**path, Some((value.as_bytes(), 0))))).await;
    let group = |(index, pair): (usize, &Pair)| {
        let template =
            json!({"EmbeddedTmpl": pair.spec.text, "DestPath": "local/app", "Envvars": pair.spec.is_env_file});
        let mut group = nomad.group(&index.to_string(), 1, json!([template]));
        // The driver refuses this once the templates have rendered, so no process is ever started.
        group["Tasks"][0]["Config"] = json!({"nothing": true});
        group
    };
    let groups: Vec<Value> = pairs.iter().enumerate().map(group).collect();
    nomad.register(json!({"ID": job, "Type": "batch", "Meta": {"side": "x"}, "TaskGroups": groups})).await;
    let starts = eventually("each task to render, hang or be killed", async || {
        let allocations = nomad.allocations(job).await;
        let start_of = |(index, pair): (usize, &Pair)| {
            let allocation = allocations.iter().find(|one| one["TaskGroup"].as_str() == Some(&index.to_string()))?;
            start(&allocation["TaskStates"]["main"]["Events"].to_string(), keys(pair))
        };
        pairs.iter().enumerate().map(start_of).collect::<Option<Vec<_>>>()
    })
    .await;
    nomad.stop(job).await;
    starts
}

fn start(events: &str, keys: &Values) -> Option<Start> {
    // Nomad also reports a key as missing while Consul is merely slow.
    let waited_for = regex::Regex::new(r"kv\.(?:block|list)\(([^)]*)\)").unwrap();
    let is_absent = |path: &str| !keys.keys().any(|key| key == path || (path.ends_with('/') && key.starts_with(path)));
    if events.contains("Failed Validation") {
        Some(Start::Renders)
    } else if events.contains("Template failed") {
        Some(Start::IsKilled)
    } else {
        waited_for.captures_iter(events).any(|found| is_absent(&found[1])).then_some(Start::Hangs)
    }
}
