//! The Terraform format through the API: uploads, reads at scale, the graph, export, adoption and the example.

use std::io::Write;

use flate2::write::GzEncoder;
use reqwest::Method;
use serde_json::{Value, json};
use tar::EntryType;

use crate::support::{Api, Consul, Proxy, Reply, Server};

const MAIN: &str = "module \"db\" {\n  source = \"../modules/db\"\n}\n";
const MODULE: &str = r#"
resource "consul_key_prefix" "this" {
  path_prefix = "db/"
  subkeys     = { host = file("${path.module}/host.txt") }
}"#;
const FILES: [(&str, &str); 3] =
    [("prod/main.tf", MAIN), ("modules/db/main.tf", MODULE), ("modules/db/host.txt", "10.0.0.5")];

#[tokio::test]
async fn json_tar_and_multipart_give_the_same_configuration() {
    let (consul, server) = start().await;
    let files: Value = FILES.into_iter().collect();
    server.workspace("web", json!({"format": "terraform", "root": "prod", "files": files})).await;

    let mut entries = FILES.map(|(path, text)| (EntryType::Regular, path, text)).to_vec();
    entries.push((EntryType::Regular, "./prod/terraform.tfstate", "{}"));
    let mut gzipped = GzEncoder::new(Vec::new(), Default::default());
    gzipped.write_all(&archive(&entries)).unwrap();
    let parts = FILES.map(|(path, text)| {
        format!("--cut\r\nContent-Disposition: form-data; name=\"{path}\"; filename=\"x\"\r\n\r\n{text}\r\n")
    });
    for (content_type, body) in [
        ("application/x-tar", archive(&entries)),
        ("application/x-www-form-urlencoded", gzipped.finish().unwrap()),
        ("multipart/form-data; boundary=cut", (parts.concat() + "--cut--\r\n").into()),
    ] {
        let saved = upload(&server, "?root=prod", content_type, body).await.with_status(200);
        assert_eq!((&saved["version"], &saved["changed"]), (&json!(1), &json!(false)), "{content_type}");
    }
    server.converge("web").await;
    assert_eq!(consul.keys().await, json!({"db/host": "10.0.0.5"}));
}

#[tokio::test]
async fn nothing_leads_out_of_an_upload() {
    let (consul, server) = start().await;
    server.post("/v1/workspaces", json!({"name": "web"})).await.ok();
    server.process.write("outside.txt", "not for the configuration");
    let outside = server.process.folder().join("outside.txt").display().to_string();
    let main = (EntryType::Regular, "main.tf", MODULE);
    for entry in [
        (EntryType::Regular, "../host.txt", "x"),
        (EntryType::Regular, outside.as_str(), "x"),
        (EntryType::Symlink, "host.txt", "../outside.txt"),
        (EntryType::Symlink, "host.txt", outside.as_str()),
        (EntryType::Symlink, "host.txt", "host.txt"),
        (EntryType::Link, "host.txt", "../outside.txt"),
    ] {
        let problem = upload(&server, "", "application/x-tar", archive(&[main, entry])).await;
        assert_eq!(problem.problem(422, "invalid_config")["diagnostics"][0]["code"], "invalid_path", "{entry:?}");
    }
    server.get("/v1/workspaces/web/config").await.problem(404, "not_found");

    let inside = [main, (EntryType::Regular, "data/real", "inside"), (EntryType::Symlink, "host.txt", "data/real")];
    upload(&server, "", "application/x-tar", archive(&inside)).await.ok();
    server.converge("web").await;
    assert_eq!(consul.keys().await, json!({"db/host": "inside"}));

    for path in [outside.as_str(), "outside.txt", "../outside.txt"] {
        let config = terraform(&format!("output \"x\" {{ value = file({path:?}) }}"));
        let plan = server.plan("web", json!({"config": config})).await;
        assert_eq!(plan["status"], "errored", "{plan}");
    }
}

#[tokio::test]
async fn a_thousand_instances_share_their_reads_and_their_graph() {
    let consul = Consul::start().await;
    let inputs: Vec<_> = (0..1000).map(|number| (format!("in/{number}/port"), format!("port {number}"))).collect();
    consul.write(inputs.iter().map(|(path, value)| (path.as_str(), Some((value.as_bytes(), 0))))).await;
    let proxy = Proxy::start(&consul.address()).await;
    let server = Server::start(&proxy.address()).await;
    let module = r#"
        variable "number" {}
        data "consul_keys" "in" {
          key {
            name = "port"
            path = "in/${var.number}/port"
          }
        }
        resource "consul_key_prefix" "out" {
          path_prefix = "out/${var.number}/"
          subkeys     = data.consul_keys.in.var
        }"#;
    for (name, count) in [("one", 1), ("many", 1000)] {
        let main = format!("module \"m\" {{\n source = \"./m\"\n count = {count}\n number = count.index\n}}");
        server.workspace(name, json!({"format": "terraform", "files": {"main.tf": main, "m/main.tf": module}})).await;
    }

    proxy.take_requests();
    let plan = server.plan("many", json!({})).await;
    let requests = proxy.take_requests().len();
    // A transaction reads 63: 16 for the keys, 16 for the prefixes, and 16 to ask whether those are empty or hidden.
    assert!(requests <= 56, "the plan made {requests} requests");
    assert_eq!(plan["summary"]["create"], 1000, "{plan}");
    assert_eq!(server.apply(&plan).await["status"], "applied");
    assert_eq!(consul.keys().await["out/777/port"], "port 777");

    let graph = server.get("/v1/workspaces/many/graph").await.ok();
    assert_eq!(graph, server.get("/v1/workspaces/one/graph").await.ok());
    let edge = json!({"from": "module.m.consul_key_prefix.out", "to": "module.m.data.consul_keys.in"});
    assert!(graph["edges"].as_array().unwrap().contains(&edge), "{graph}");
}

#[tokio::test]
async fn an_export_is_adopted_without_a_write() {
    let (consul, server) = start().await;
    let live: [(&str, &str, u64); 6] = [
        ("app/", "", 0),
        ("app/template", "${a} %{ if b } $${c} \\ \"d\"", 0),
        ("app/lines", "one\r\n\ttwo \n", 0),
        ("app/flagged", "007", 42),
        ("app/größe/a b", "", 0),
        ("app/password", "hunter2", 0),
    ];
    consul.write(live.map(|(path, value, flags)| (path, Some((value.as_bytes(), flags))))).await;
    server.post("/v1/workspaces", json!({"name": "web", "settings": {"sensitive": ["**/password"]}})).await.ok();

    let export = server.get("/v1/workspaces/web/export?prefix=app/&format=terraform").await;
    assert!(!export.text.contains("hunter2"));
    server.put("/v1/workspaces/web/config", export.ok()).await.ok();
    server.put("/v1/workspaces/web/variables/password", json!({"value": "hunter2"})).await.ok();
    let plan = server.plan("web", json!({"adopt": true})).await;
    assert_eq!((&plan["summary"]["adopt"], &plan["progress"]["total"]), (&json!(6), &json!(0)), "{plan}");
    assert_eq!(server.apply(&plan).await["status"], "applied");
    assert_eq!(server.plan("web", json!({})).await["status"], "no_changes");
}

#[tokio::test]
async fn ignored_keys_keep_their_live_values_when_taken_over() {
    let (consul, server) = start().await;
    for (name, ignored, import) in [
        ("one", "subkeys[\"size\"], subkeys[\"extra\"]", false),
        ("all", "subkeys", false),
        ("imported", "subkeys", true),
    ] {
        consul.put(&format!("{name}/size"), "9").await;
        consul.put(&format!("{name}/extra"), "theirs").await;
        let mut main = format!(
            r#"
            resource "consul_key_prefix" "p" {{
              path_prefix = "{name}/"
              subkeys     = {{ size = 2 }}
              lifecycle {{ ignore_changes = [{ignored}] }}
            }}
            output "size" {{ value = consul_key_prefix.p.subkeys["size"] }}
            "#
        );
        if import {
            main += &format!("import {{\n to = consul_key_prefix.p\n id = \"{name}/\"\n}}\n");
        }
        server.workspace(name, terraform(&main)).await;
        let plan = server.plan(name, json!({"adopt": !import})).await;
        assert_eq!(plan["progress"]["total"], 0, "{plan}");
        assert_eq!(plan["outputs"]["size"]["after"], "9", "{plan}");
        assert_eq!(server.apply(&plan).await["status"], "applied");
        let again = server.plan(name, json!({})).await;
        assert_eq!(again["status"], "no_changes", "{again} {:?}", server.changes(&again).await);
    }
}

#[tokio::test]
async fn the_example_applies() {
    let (consul, server) = start().await;
    let mut files = tar::Builder::new(Vec::new());
    files.append_dir_all(".", concat!(env!("CARGO_MANIFEST_DIR"), "/examples/terraform")).unwrap();
    server.post("/v1/workspaces", json!({"name": "web"})).await.ok();
    let saved = upload(&server, "", "application/x-tar", files.into_inner().unwrap()).await.ok();
    assert_eq!(saved["diagnostics"], json!([]));
    server.put("/v1/workspaces/web/variables/database_password", json!({"value": "hunter2"})).await.ok();
    let applied = server.converge("web").await;
    assert!(!json!(server.changes(&applied).await).to_string().contains("hunter2"));

    let keys = consul.keys().await;
    assert_eq!(keys["shop/staging/database/password"], "hunter2");
    assert_eq!(keys["shop/staging/services/checkout/features/one_click"], "true");
    assert_eq!(keys["shop/staging/services/search/replicas"], "2");
    let routes = keys["shop/staging/gateway/routes.conf"].as_str().unwrap();
    assert!(routes.starts_with("location /cart/ { proxy_pass http://cart.service.consul:8081; }\n"), "{routes}");

    consul.put("shop/staging/services/search/replicas", "7").await;
    assert_eq!(server.plan("web", json!({})).await["status"], "no_changes");
    consul.put("operations/maintenance", "true").await;
    assert_eq!(server.converge("web").await["progress"]["total"], 1);
}

async fn start() -> (Consul, Server) {
    let consul = Consul::start().await;
    let server = Server::start(&consul.address()).await;
    (consul, server)
}

fn terraform(main: &str) -> Value {
    json!({"format": "terraform", "files": {"main.tf": main}})
}

async fn upload(api: &Api, query: &str, content_type: &str, body: Vec<u8>) -> Reply {
    let request = api.request(Method::PUT, &format!("/v1/workspaces/web/config{query}"));
    Reply::of(request.header("content-type", content_type).body(body)).await
}

/// Each entry has a file's content, or a link's target. Names go in raw, since the builder would refuse bad ones.
fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (kind, path, text) in entries {
        let mut header = tar::Header::new_ustar();
        let (content, target) = if kind.is_file() { (*text, "") } else { ("", *text) };
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(*kind);
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}
