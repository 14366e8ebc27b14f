//! All that a previewer is told is the same whatever the secrets are, and is true.

use fastrand::Rng;
use reqwest::Method;
use serde_json::{Value, json};

use super::sops::Key;
use super::vault::{ROOT, Vault};
use super::{SET, owning, start};
use crate::support::{Api, Consul, Reply, Server};

const CONFIGURATIONS: u64 = 120;
/// The first is what the generated configurations guess. The second differs in length, type and whitespace.
const SECRETS: [&str; 2] = ["alpha", "7 "];

/// Each way in which a secret reaches a configuration.
const SOURCES: [&str; 10] = [
    "var.saved",
    "var.declared",
    "var.behind_glob",
    "var.from_set",
    "var.from_vault",
    "var.from_var_file",
    "data.sops_file.db.data[\"db.password\"]",
    "data.consul_keys.live.var.own",
    "data.consul_keys.live.var.theirs",
    "data.consul_key_prefix.own.subkeys[\"hidden/a\"]",
];

/// Expressions that give a text. `$1` and `$2` stand for others.
const FORMS: [&str; 24] = [
    "nonsensitive($1)",
    "replace($1, \"a\", \"b\")",
    "regex(\"^a.*\", $1)",
    "try(regex(\"^a.*\", $1), \"no\")",
    "tostring(can(tonumber(trimspace($1))))",
    "($1 == \"alpha\" ? $2 : \"other\")",
    "(var.plain == \"plain\" ? $1 : $2)",
    "tostring(length($1) > 3 || $2 == \"\")",
    "\"${$1}-${$2}\"",
    "\"%{ if $1 == \"alpha\" }yes%{ endif }\"",
    "[$1, $2][0]",
    "{ a = $1, b = $2 }.b",
    "lookup({ alpha = \"found\" }, $1, \"none\")",
    "lookup(merge({ a = $1 }, { b = $2 }), \"b\")",
    "[for each in flatten([[{ a = $1, b = $2 }]]) : each.b][0]",
    "[{ a = $1 }, { a = $2 }][*].a[1]",
    "join(\",\", keys({ a = $1, ($2) = 1 }))",
    "join(\",\", [for each in [$1, $2] : \"x\" if each != \"alpha\"])",
    "tostring(length(toset([$1, \"alpha\"])))",
    "tostring([$1] == [\"alpha\"])",
    "jsonencode({ a = $1 })",
    "coalesce(tolist([$1, $2])[1], \"none\")",
    "tostring(fileexists($1))",
    "values(zipmap([\"a\", \"b\"], [$1, $2]))[1]",
];

/// Blocks that use texts. `$N` is the block's own name.
const BLOCKS: [&str; 11] = [
    "output \"$N\" { value = nonsensitive($1) }",
    "output \"token\" {\n value = $1\n sensitive = true\n}",
    "resource \"consul_keys\" \"$N\" {\n key {\n path = \"extra/${nonsensitive($1)}\"\n value = $2\n }\n}",
    "resource \"consul_keys\" \"$N\" {\n count = nonsensitive(length($1)) % 2\n key {\n path = \"extra/$N\"\n value = 1\n }\n}",
    "resource \"consul_keys\" \"$N\" {\n for_each = { a = $1, b = $2 }\n key {\n path = \"extra/$N/${each.key}\"\n value = each.value\n }\n}",
    "resource \"consul_keys\" \"$N\" {\n key {\n path = \"extra/$N\"\n value = consul_key_prefix.all.version\n }\n}",
    "resource \"terraform_data\" \"$N\" {\n input = $1\n lifecycle {\n postcondition {\n condition = self.output == \"alpha\"\n error_message = nonsensitive($2)\n }\n }\n}",
    "check \"$N\" {\n assert {\n condition = $1 == \"alpha\"\n error_message = \"It differs.\"\n }\n}",
    "module \"$N\" {\n source = \"./module\"\n name = \"$N\"\n given = { a = $1, b = $2 }\n}",
    "module \"$N\" {\n source = \"./module\"\n count = nonsensitive($1 == \"alpha\") ? 1 : 0\n name = \"$N\"\n given = { a = 1 }\n}",
    "data \"consul_keys\" \"$N\" {\n key {\n name = \"a\"\n path = \"web/${nonsensitive($1)}\"\n }\n}",
];

const MODULE: &str = r#"variable "name" {}
variable "given" { type = object({ a = string, b = optional(string, "unset") }) }
resource "consul_key_prefix" "all" {
  path_prefix = "extra/${var.name}/"
  subkeys     = var.given
}
"#;

const READS: &str = r#"data "sops_file" "db" { source_file = "db.yaml" }
data "consul_key_prefix" "own" { path_prefix = "web/" }
data "consul_keys" "live" {
  key {
    name = "own"
    path = "web/saved"
  }
  key {
    name = "theirs"
    path = "other/password"
  }
}
"#;

/// A server whose every secret is the one text.
struct World {
    server: Server,
    previewer: Api,
    /// The SOPS files, by name.
    encrypted: Value,
    _consul: Consul,
    _vault: Vault,
}

impl World {
    async fn with(secret: &str, key: &Key) -> Self {
        let ((consul, server), vault) = tokio::join!(start(), Vault::start());
        vault.rotate(secret).await;
        let set = json!({
            "workspaces": ["*"], "sops_age_key": key.file, "vault": {"address": vault.address(), "token": ROOT},
            "variables": {"from_set": {"value": secret, "sensitive": true}, "from_vault": {"vault": "secret/prod/mq#password"}},
        });
        server.put(SET, set).await.ok();
        let theirs = json!({"other/password": {"value": secret, "sensitive": true}});
        server.workspace("other", json!({"format": "kv", "keys": theirs})).await;
        server.converge("other").await;

        let encrypted = json!({
            "db.yaml": key.encrypt("db.yaml", &format!("db: {{password: {secret:?}}}\n")),
            "a.auto.tfvars": key.encrypt("a.tfvars", &format!("from_var_file = {secret:?}\n")),
        });
        let settings = json!({"sensitive": ["web/hidden/**"], "allowed_prefixes": ["web/", "other/", "extra/"]});
        server.post("/v1/workspaces", json!({"name": "web", "settings": settings})).await.ok();
        let previewer = server.person("ci", &[("previewer", "*")]).await;
        let world = Self { server, previewer, encrypted, _consul: consul, _vault: vault };
        for (name, value) in [("saved", secret), ("declared", secret), ("behind_glob", secret), ("plain", "plain")] {
            let variable = json!({"value": value, "sensitive": name == "saved"});
            world.server.put(&format!("/v1/workspaces/web/variables/{name}"), variable).await.ok();
        }
        let main = owning(
            r#"{ saved = var.saved, declared = var.declared, "hidden/a" = var.behind_glob, plain = var.plain, old = 1 }"#,
        ) + "output \"token\" {\n value = var.saved\n sensitive = true\n}\n";
        let main = main + &variables().replace("\"declared\" {}", "\"declared\" { sensitive = true }");
        world.server.put("/v1/workspaces/web/config", world.config(&main)).await.ok();
        world.server.converge("web").await;
        world
    }

    fn config(&self, main: &str) -> Value {
        let mut files = self.encrypted.clone();
        files["main.tf"] = main.into();
        files["module/main.tf"] = MODULE.into();
        json!({"format": "terraform", "files": files})
    }

    /// The plan, its changes and its text, without what names the plan or its server.
    async fn told(&self, workspace: &str, request: Value) -> Value {
        let mut plan = self.previewer.plan(workspace, request).await;
        let changes = self.previewer.changes(&plan).await;
        let text =
            Reply::of(self.previewer.request(Method::GET, &Api::plan_path(&plan, "")).header("accept", "text/plain"));
        let text = text.await.text;
        for field in ["id", "revision", "revert", "url", "created_at", "updated_at"] {
            plan[field].take();
        }
        json!({"plan": plan, "changes": changes, "text": text.split_once("\n\n").unwrap().1})
    }

    /// Compares a preview with the plan that a planner gets. Returns how many changes both have.
    async fn assert_true(&self, told: &Value, request: Value, main: &str) -> usize {
        let real = self.server.plan("web", request).await;
        if real["status"] == "errored" {
            return 0;
        }
        assert_ne!(told["plan"]["status"], "errored", "{main}\n{told:#}");
        let (real, previewed) = (self.server.changes(&real).await, told["changes"].as_array().unwrap());
        let compared: Vec<&Value> = previewed.iter().filter(|change| change["action"] != "not_compared").collect();
        for change in &compared {
            assert!(real.contains(change), "{main}\n{change:#} is not among {real:#?}");
        }
        let leaves_keys_out = told["text"].as_str().unwrap().contains("a secret decides its keys");
        for change in real.iter().filter(|change| !(leaves_keys_out && change["action"] == "create")) {
            assert!(previewed.iter().any(|other| other["path"] == change["path"]), "{main}\n{change:#} is missing");
        }
        compared.len()
    }
}

fn variables() -> String {
    let names = SOURCES.iter().filter_map(|source| source.strip_prefix("var.")).chain(["plain"]);
    names.map(|name| format!("variable \"{name}\" {{}}\n")).collect()
}

fn text(random: &mut Rng, depth: usize) -> String {
    match random.usize(..if depth == 0 { 2 } else { 5 }) {
        0 => random.choice(SOURCES).unwrap().to_owned(),
        1 => random.choice(["\"alpha\"", "\"anything\"", "var.plain"]).unwrap().to_owned(),
        _ => filled(random.choice(FORMS).unwrap(), random, depth - 1),
    }
}

fn filled(form: &str, random: &mut Rng, depth: usize) -> String {
    form.replace("$1", &text(random, depth)).replace("$2", &text(random, depth))
}

fn configuration(random: &mut Rng) -> String {
    let names = random.choose_multiple(["saved", "declared", "hidden/a", "plain", "old", "new"], 4);
    let subkeys: String = names.into_iter().map(|name| format!("{name:?} = {}, ", text(random, 2))).collect();
    let subkeys = match random.usize(..8) {
        0 => format!("merge({{ {subkeys} }}, {{ (nonsensitive({})) = 1 }})", text(random, 0)),
        _ => format!("{{ {subkeys} }}"),
    };
    let mut main = variables() + READS + &owning(&subkeys);
    for (number, block) in random.choose_multiple(BLOCKS, 2).into_iter().enumerate() {
        main += &(filled(block, random, 1).replace("$N", &format!("block{number}")) + "\n");
    }
    main
}

async fn worlds(key: &Key) -> [World; 2] {
    tokio::join!(World::with(SECRETS[0], key), World::with(SECRETS[1], key)).into()
}

#[tokio::test]
async fn generated_configurations_are_told_the_same_whatever_the_secrets_are() {
    let [one, other] = worlds(&Key::new()).await;
    let mut true_changes = 0;
    for seed in 0..CONFIGURATIONS {
        let main = configuration(&mut Rng::with_seed(seed));
        let request = |world: &World| json!({"config": world.config(&main)});
        let (told, told_other) = tokio::join!(one.told("web", request(&one)), other.told("web", request(&other)));
        assert_eq!(told, told_other, "{main}");
        let world = if seed % 2 == 0 { &one } else { &other };
        true_changes += world.assert_true(&told, request(world), &main).await;
    }
    assert!(true_changes > CONFIGURATIONS as usize, "only {true_changes} changes were compared");
}

#[tokio::test]
async fn no_other_format_or_kind_of_plan_tests_a_guess() {
    let key = Key::new();
    let worlds = worlds(&key).await;
    let policy = json!({"workspaces": ["*"], "values": [{"paths": "web/{saved,db/db/password,tag}", "schema": {"const": "alpha"}}]});
    let mut told = Vec::new();
    for (world, secret) in worlds.iter().zip(SECRETS) {
        world.server.put("/v1/policies/guess", policy.clone()).await.ok();
        world.server.patch("/v1/workspaces/web/settings", json!({"whitespace": "reject"})).await.ok();
        let files = json!({
            "db.yaml": world.encrypted["db.yaml"], "plain": "new",
            "hidden.properties": key.encrypt("a.properties", &format!("{secret}=1\n")),
        });
        let tags = json!({"tag.txt": "{{saved}} {{declared}}"});
        let mut answers = Vec::new();
        for request in [
            json!({"config": {"format": "tree", "prefix": "web/", "expand": true, "files": files}}),
            json!({"config": {"format": "kv", "prefixes": {"web/": {"saved": "alpha", "hidden/a": "7", "old": 1}}}}),
            json!({"config": {"format": "tree", "prefix": "web/", "gonsul": {"secrets": true}, "files": tags}}),
            json!({"speculative": true, "variables": {"saved": "alpha", "behind_glob": "alpha"}}),
            json!({"speculative": true, "set": {"web/saved": "alpha", "web/plain": "new"}}),
            json!({"speculative": true, "mode": "destroy"}),
            json!({"speculative": true, "mode": "revert"}),
            json!({"speculative": true, "mode": "revert", "pin": true}),
        ] {
            let answer = world.told("web", request).await;
            assert_eq!(answer["plan"]["status"], "planned", "{answer:#}");
            answers.push(answer);
        }
        told.push(answers);
    }
    assert_eq!(told[0], told[1]);
    let changes = told[0][0]["changes"].as_array().unwrap().iter();
    let actions: Value = changes.map(|change| (change["path"].as_str().unwrap(), change["action"].clone())).collect();
    let expected = json!({
        "web/db/db/password": "not_compared", "web/hidden/a": "not_compared", "web/plain": "update",
        "web/declared": "delete", "web/old": "delete", "web/saved": "delete",
    });
    assert_eq!(actions, expected);
}
