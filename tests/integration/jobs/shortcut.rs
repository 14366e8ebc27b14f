//! A plan that skips its evaluation is the plan that would have been made from nothing.

use serde_json::{Value, json};

use super::metric;
use crate::support::{APP, Api, Consul, Server, create_app};

const SKIPPED: &str = "kvplan_evaluations_skipped_total";

async fn shown(api: &Api) -> Value {
    let plan = api.plan("app", json!({})).await;
    json!([plan["status"], plan["summary"], plan["diagnostics"], plan["outputs"], api.changes(&plan).await])
}

fn terraform(value: &str) -> Value {
    let main = format!(
        r#"
        variable "port" {{ default = "0" }}
        resource "consul_key_prefix" "owned" {{
          path_prefix = "app/owned/"
          subkeys     = {{ a = {value}, port = var.port }}
        }}
        resource "consul_keys" "loose" {{
          key {{
            path  = "app/loose"
            value = "1"
          }}
        }}
        output "port" {{ value = var.port }}"#
    );
    json!({"format": "terraform", "files": {"main.tf": main}})
}

#[tokio::test]
async fn whatever_has_happened_each_plan_is_the_one_that_a_new_server_makes() {
    let consul = Consul::start().await;
    let mut server = Server::start(&consul.address()).await;
    create_app(&server).await;
    server.patch(&format!("{APP}/settings"), json!({"on_drift": "off"})).await.ok();
    server.put(&format!("{APP}/config"), terraform("0")).await.ok();
    server.converge("app").await;
    let seed = std::env::var("SEED").map_or_else(|_| fastrand::u64(..), |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let mut skipped = 0.0;

    for round in 0..30 {
        shown(&server).await;
        let path = *random.choice(&["app/owned/a", "app/owned/port", "app/owned/stray", "app/loose", "other"]).unwrap();
        let value = random.u8(..2).to_string();
        match round % 10 {
            0 => {}
            1 | 2 => consul.put(path, &value).await,
            3 => consul.write([(path, Some((value.as_bytes(), 7)))]).await,
            4 => consul.delete(path).await,
            5 => drop(server.put(&format!("{APP}/config"), terraform(&value)).await.ok()),
            6 => drop(server.put(&format!("{APP}/variables/port"), json!({"value": value})).await.ok()),
            7 => {
                let ignore = if value == "0" { json!([]) } else { json!(["app/owned/stray", "app/owned/other"]) };
                server.patch(&format!("{APP}/settings"), json!({"ignore": ignore})).await.ok();
            }
            8 => drop(
                server.apply(&server.plan("app", json!({"set": {"app/loose": format!("held {round}")}})).await).await,
            ),
            _ => consul.put("app/owned/stray", &value).await,
        }
        let by_shortcut = shown(&server).await;
        skipped += metric(&server, SKIPPED).await;
        server.restart().await;
        assert_eq!(by_shortcut, shown(&server).await, "SEED={seed}, in round {round}");
        if by_shortcut[0] != "no_changes" {
            server.apply(&server.plan("app", json!({"adopt": true})).await).await;
        }
    }
    assert!(skipped >= 3.0, "SEED={seed}: only {skipped} evaluations were skipped");
}

#[tokio::test]
async fn an_old_index_with_a_new_value_is_noticed() {
    let mut consul = Consul::start().await;
    let server = Server::start(&consul.address()).await;
    for number in 0..50 {
        consul.put("padding", number.to_string()).await;
    }
    create_app(&server).await;
    // Long enough for the server to remember its decoded row.
    let [old, new] = ["old", "new"].map(|word| word.repeat(30_000));
    server.applied(&json!({"app/a": old})).await;
    for _ in 0..2 {
        assert_eq!(shown(&server).await[0], "no_changes");
    }
    assert_eq!(metric(&server, SKIPPED).await, 1.0);

    // A Consul that starts from nothing counts anew. A write of its own can take the index, and then it starts again.
    let on_record = consul.modify_index("app/a").await;
    loop {
        consul.process.kill();
        consul.restart().await;
        let mut index = 0;
        while index < on_record - 1 {
            consul.put("padding", index.to_string()).await;
            index = consul.modify_index("padding").await;
        }
        consul.put("app/a", &new).await;
        if consul.modify_index("app/a").await == on_record {
            break;
        }
    }
    assert_eq!(shown(&server).await[1]["update"], 1);
}

#[tokio::test]
async fn a_configuration_that_asks_for_the_time_or_reads_a_key_is_evaluated_each_time() {
    let consul = Consul::start().await;
    let server = Server::start(&consul.address()).await;
    create_app(&server).await;
    let mut reading = terraform("data.consul_keys.other.var.value");
    reading["files"]["data.tf"] =
        json!("data \"consul_keys\" \"other\" {\n key {\n name = \"value\"\n path = \"app/read\"\n }\n}");
    for config in [terraform("length(timestamp())"), terraform("length(uuid())"), reading] {
        server.put(&format!("{APP}/config"), config).await.ok();
        server.converge("app").await;
        for _ in 0..2 {
            assert_eq!(shown(&server).await[0], "no_changes");
        }
    }
    assert_eq!(metric(&server, SKIPPED).await, 0.0);
}
