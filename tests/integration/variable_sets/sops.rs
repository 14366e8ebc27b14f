//! Files that the real `sops` has encrypted, to keys of the real `age-keygen`.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::{SET, assert_unseen, fails_with, owning, printed, standing, start};
use crate::support::{Api, Consul, Process, Proxy, Server, codes, program};

pub(super) struct Key {
    folder: Process,
    /// As `age-keygen` writes it, with its comments.
    pub file: String,
}

impl Key {
    pub fn new() -> Self {
        let folder = Process::new("sops");
        let file = String::from_utf8(folder.command(program("age-keygen")).output().unwrap().stdout).unwrap();
        Self { folder, file }
    }

    fn identity(&self) -> &str {
        self.file.lines().last().unwrap()
    }

    pub fn encrypt(&self, name: &str, text: &str) -> String {
        self.folder.write(name, text);
        let recipient = self.file.split_whitespace().find(|word| word.starts_with("age1")).unwrap();
        let output =
            self.folder.command(program("sops")).args(["--encrypt", "--age", recipient, name]).output().unwrap();
        assert!(output.status.success(), "{}", printed(&output));
        String::from_utf8(output.stdout).unwrap()
    }

    async fn give(&self, api: &Api) {
        let set = api.put(SET, json!({"workspaces": ["web*"], "sops_age_key": self.file})).await.ok();
        assert_eq!(set["has_sops_age_key"], true);
    }
}

fn tree(name: &str, files: Value) -> Value {
    json!({"format": "tree", "prefix": format!("{name}/"), "expand": true, "files": files})
}

#[tokio::test]
async fn a_tree_is_decrypted_in_the_sets_workspaces_and_no_others() {
    let ((consul, server), key) = (start().await, Key::new());
    let yaml = key.encrypt("db.yaml", "# A note\npassword: yaml-secret\nport: 5432\n");
    let files = json!({
        "plain.yaml": "host: db\n",
        "db.yaml": format!("\u{feff}---\n{yaml}").replace('\n', "\r\n"),
        "mq.JSON": key.encrypt("mq.json", r#"{"user": {"password": "json-secret"}}"#),
        "app.env": key.encrypt("app.env", "A=env-secret\n"),
        "app.ini": key.encrypt("app.ini", "[s]\na = ini-secret\n"),
        "app.properties": key.encrypt("app.properties", "a.b=properties-secret\n"),
        "tls.pem": key.encrypt("tls.pem", "whole-secret\n"),
    });
    server.workspace("web", tree("web", files)).await;
    server.workspace("other", tree("other", json!({"db.yaml": yaml}))).await;
    key.give(&server).await;
    assert_eq!(server.converge("web").await["diagnostics"], json!([]));
    let expected = json!({
        "web/plain/host": "db", "web/db/password": "yaml-secret", "web/db/port": "5432",
        "web/mq/user/password": "json-secret", "web/app.env": "A=env-secret\n", "web/app.ini": "[s]\na = ini-secret\n",
        "web/app/a.b": "properties-secret", "web/tls.pem": "whole-secret\n",
    });
    assert_eq!(consul.keys().await, expected);
    let keys = server.items("/v1/workspaces/web/state/keys").await;
    assert!(keys.iter().all(|key| key["sensitive"] == (key["path"] != "web/plain/host")), "{keys:?}");
    fails_with(&server, "other", "sops_failed", "keep_encrypted").await;
    let as_it_is = json!({"format": "tree", "prefix": "other/", "keep_encrypted": true, "files": {"db.yaml": yaml}});
    server.put("/v1/workspaces/other/config", as_it_is).await.ok();
    server.converge("other").await;
    assert_eq!(consul.keys().await["other/db.yaml"], yaml);

    // Whoever may only preview cannot have a secret's text made into paths.
    let previewer = server.person("ci", &[("previewer", "*")]).await;
    for text in [key.encrypt("tls.pem", "whole-secret\n"), key.encrypt("a.yaml", "a: |\n  whole-secret\n")] {
        let renamed = tree("web", json!({"a": "1", "tls.properties": text}));
        assert_eq!(codes(&previewer.plan("web", json!({"config": renamed})).await), ["not_compared"]);
    }

    // Losing the key writes no ciphertext.
    server.put("/v1/workspaces/web/config", tree("web", json!({"db.yaml": yaml}))).await.ok();
    server.converge("web").await;
    server.patch("/v1/workspaces/web/settings", json!({"required_approvals": 0, "auto_apply": "always"})).await.ok();
    server.put(SET, json!({"workspaces": ["web*"], "sops_age_key": ""})).await.ok();
    assert_eq!(standing(&server, "web").await, "out_of_sync");
    fails_with(&server, "web", "sops_failed", "the workspace has no key").await;
    let secrets = ["yaml-secret", "json-secret", "env-secret", "ini-secret", "properties-secret", "whole-secret"];
    assert_unseen(&server, &[&secrets[..], &[key.identity()]].concat()).await;
}

#[tokio::test]
async fn terraform_takes_var_files_and_sops_file() {
    let ((consul, server), key) = (start().await, Key::new());
    let main = r#"
        terraform {
          required_providers {
            sops = { source = "carlpett/sops" }
          }
        }
        provider "sops" {}
        variable "a" {}
        variable "b" {}
        variable "c" {}
        data "sops_file" "db" { source_file = "${path.module}/db.yaml" }
        data "sops_file" "tls" {
          source_file = "tls.pem"
          input_type  = "raw"
        }
        resource "consul_keys" "each" {
          for_each = data.sops_file.db.data
          key {
            path  = "each/${each.key}"
            value = each.value
          }
        }
    "#;
    let subkeys = "{ a = var.a, b = var.b, c = var.c, tls = data.sops_file.tls.raw, port = yamldecode(data.sops_file.db.raw).db.port }";
    for (name, text) in [
        ("main.tf", format!("{main}{}", owning(subkeys))),
        ("one.enc.tfvars", key.encrypt("one.tfvars", "a = \"tfvars-secret\"\nb = \"lost\"\nc = \"lost\"\n")),
        ("two.yaml", key.encrypt("two.yaml", "base: &base {b: yaml-secret}\n<<: *base\n")),
        ("three.tfvars", "c = \"plain\"\n".to_owned()),
        ("db.yaml", key.encrypt("db.yaml", "db:\n  port: 5432\n  users: [list-secret]\n")),
        ("tls.pem", key.encrypt("tls.pem", "whole-secret")),
    ] {
        server.process.write(name, text);
    }
    let run = |line: &str| {
        let files = ["one.enc.tfvars", "two.yaml", "three.tfvars"].map(|name| format!("--field=var_files={name}"));
        let output = server.command().args(line.split(' ')).args(files).output().unwrap();
        (output.status.success(), printed(&output))
    };
    let (is_valid, said) = run("validate .");
    assert!(is_valid, "{said}");
    server.post("/v1/workspaces", json!({"name": "web"})).await.ok();
    assert!(run("plan -w web .").1.contains("the workspace has no key"));
    key.give(&server).await;
    let (is_applied, said) = run("apply -w web --auto-approve .");
    assert!(is_applied && !said.contains("-secret"), "{said}");
    let expected = json!({"web/a": "tfvars-secret", "web/b": "yaml-secret", "web/c": "plain", "web/tls": "whole-secret",
        "web/port": "5432", "each/db.port": "5432", "each/db.users.0": "list-secret"});
    assert_eq!(consul.keys().await, expected);
    assert_unseen(&server, &["tfvars-secret", "yaml-secret", "whole-secret", "list-secret"]).await;
}

#[tokio::test]
async fn sops_file_reads_each_format_as_its_own() {
    let ((consul, server), key) = (start().await, Key::new());
    key.give(&server).await;
    server.post("/v1/workspaces", json!({"name": "web"})).await.ok();
    let ini =
        "token = t\n; A note\n[db]\nurl = `a#b;c`\npad = \" x \"\n`a=b` = c=d\nlines = \"\"\"1\n[2]\"\"\"\nempty =\n";
    for (name, text, expected) in [
        (
            "a.yaml",
            "base: &base {user: u, port: 1}\nprod: {<<: *base, port: 2}\nlist: [a, null, '007', true]\n",
            json!({"base.user": "u", "base.port": "1", "prod.user": "u", "prod.port": "2",
                "list.0": "a", "list.1": "null", "list.2": "007", "list.3": "true"}),
        ),
        ("a.yaml", "a: |\n  <x>\n---\nb: 2\n", json!({"a": "<x>\n"})),
        ("a.json", r#"{"a": {"b": [1.5, "é"]}}"#, json!({"a.b.0": "1.5", "a.b.1": "é"})),
        ("a.env", "# A note\nA=\"q\" #=1\nB=1\\n2\n", json!({"A": "\"q\" #=1", "B": "1\n2"})),
        (
            "a.ini",
            ini,
            json!({"token": "t", "db.url": "a#b;c", "db.pad": " x ", "db.a=b": "c=d", "db.lines": "1\n[2]", "db.empty": ""}),
        ),
    ] {
        let main =
            format!("data \"sops_file\" \"a\" {{ source_file = {name:?} }}\n{}", owning("data.sops_file.a.data"));
        let files = json!({"main.tf": main, name: key.encrypt(name, text)});
        server.put("/v1/workspaces/web/config", json!({"format": "terraform", "files": files})).await.ok();
        server.converge("web").await;
        let expected = expected.as_object().unwrap().iter().map(|(name, value)| (format!("web/{name}"), value.clone()));
        assert_eq!(consul.keys().await, expected.collect::<Value>(), "{text}");
    }
}

#[tokio::test]
async fn a_wrong_key_or_a_damaged_file_fails_the_plan_with_the_cause() {
    let ((_consul, server), key) = (start().await, Key::new());
    key.give(&server).await;
    server.post("/v1/workspaces", json!({"name": "web"})).await.ok();
    let good = key.encrypt("a.yaml", "a: one\nb: two\n");
    for (name, text, code, words) in [
        ("a.yaml", Key::new().encrypt("a.yaml", "a: one\n"), "sops_failed", "none of the workspace's age keys"),
        ("a.yaml", good.split_once('\n').unwrap().1.to_owned(), "sops_failed", "MAC"),
        ("a.yaml", good.replacen("a:", "c:", 1), "sops_failed", "damaged"),
        ("a.yaml", good.split_once("sops:").unwrap().0.to_owned(), "sops_failed", "no sops metadata"),
        ("a.pem", key.encrypt("a.pem", "text")[..200].to_owned(), "sops_failed", "damaged"),
        ("a.toml", key.encrypt("a.toml", "a = broken-secret\n"), "syntax", "not shown"),
    ] {
        server.put("/v1/workspaces/web/config", tree("web", json!({name: text}))).await.ok();
        fails_with(&server, "web", code, words).await;
    }
    assert_unseen(&server, &["broken-secret"]).await;
}

// The listener must answer while the test waits for sops.
#[tokio::test(flavor = "multi_thread")]
async fn sops_gets_only_the_key_and_asks_no_service_that_a_file_names() {
    let (consul, key, listener) =
        (Consul::start().await, Key::new(), Proxy::answering(|_| (403, "{}".to_owned())).await);
    // In front of the real one, this notes what it is given.
    let (spy, real) = (key.folder.folder().join("sops"), program("sops"));
    let notes = key.folder.folder().join("notes");
    let script = format!(
        "#!/bin/sh\necho \"$@\" >>{0}.arguments\nexport -p >>{0}.environment\nexec {1} \"$@\"\n",
        notes.display(),
        real.display()
    );
    std::fs::write(&spy, script).unwrap();
    std::fs::set_permissions(&spy, std::fs::Permissions::from_mode(0o755)).unwrap();
    let server =
        Server::configure(&consul.address()).env("PATH", key.folder.folder().display().to_string()).run().await;
    key.give(&server).await;
    server.post("/v1/workspaces", json!({"name": "web"})).await.ok();

    let address = format!("http://{}", listener.address());
    let fields = [
        ("vault_address", &*address),
        ("engine_path", "t"),
        ("key_name", "k"),
        ("created_at", "2026-01-01T00:00:00Z"),
        ("enc", "e"),
    ];
    let entry: Value = fields.into_iter().collect();
    let flat =
        |start: &str| fields.map(|(name, value)| format!("{start}hc_vault__list_0__map_{name}={value}\n")).concat();
    let stranger = Key::new();
    for (owner, status) in [(&key, "planned"), (&stranger, "errored")] {
        for (name, text) in [
            ("a.yaml", owner.encrypt("a.yaml", "a: 1\n") + &format!("    hc_vault: [{entry}]\n")),
            (
                "a.json",
                owner
                    .encrypt("a.json", r#"{"a": 1}"#)
                    .replace("\"age\":", &format!("\"hc_vault\": [{entry}], \"age\":")),
            ),
            ("a.env", owner.encrypt("a.env", "a=1\n") + &flat("sops_")),
            ("a.ini", owner.encrypt("a.ini", "[s]\na=1\n") + &flat("")),
        ] {
            server.put("/v1/workspaces/web/config", tree("web", json!({name: text}))).await.ok();
            assert_eq!(server.plan("web", json!({})).await["status"], status, "{name}");
            assert!(listener.take_requests().is_empty(), "{name}");
            // The file as it is does make sops call.
            stranger.folder.write(name, text);
            stranger.folder.command(&real).args(["--decrypt", name]).output().unwrap();
            assert!(!listener.take_requests().is_empty(), "{name}");
        }
    }
    let [arguments, environment] =
        ["arguments", "environment"].map(|end| std::fs::read_to_string(notes.with_extension(end)).unwrap());
    assert!(!arguments.contains("AGE-SECRET") && environment.contains(key.identity()));
    assert!(!environment.contains("KVPLAN_") && !environment.contains("CONSUL_"), "{environment}");
}
