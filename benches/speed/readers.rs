//! A plan of one key, with and without a Nomad of 2,000 jobs to check it against.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Api, Consul, Nomad, eventually};
use crate::{jobs, percentile, seconds};

const JOBS: usize = 2000;
const ROUNDS: usize = 31;

pub async fn run() {
    let consul = Consul::start_durable().await;
    let nomad = Nomad::start(&consul.address()).await;
    for number in 0..JOBS {
        nomad.register(job(&nomad, number)).await;
    }
    let without = jobs::start(&consul, None).await;
    let with = jobs::start(&consul, None).await;
    with.put("/v1/readers/prod", json!({"kind": "nomad", "address": nomad.url()})).await.ok();
    let knows_all = async || (with.get("/v1/readers/prod").await.ok()["readers"] == JOBS).then_some(());
    eventually("all jobs to be read", knows_all).await;
    consul.put("shared/region", "north").await;
    for server in [&without, &with] {
        server.workspace("one", json!({"format": "kv", "prefixes": {"apps/7/": {"port": 5432}}})).await;
    }

    let mut times = [const { Vec::new() }; 3];
    // In turns, so that a slow minute of the machine's is slow for all.
    for round in 0..ROUNDS {
        times[0].push(plan(&without, json!({}), 0).await);
        times[1].push(plan(&with, json!({}), 1).await);
        nomad.register(job(&nomad, JOBS + round)).await;
        times[2].push(plan(&with, json!({}), 1).await);
    }
    let [without, steady, after_change] = times.map(|times| percentile(times, 50));
    println!(
        "\nA plan of one key takes {without:.0} ms, {steady:.0} ms with {JOBS} jobs, and {after_change:.0} ms just after one was registered."
    );

    nomad.process.signal(Signal::STOP);
    let hung = plan(&with, json!({}), 1).await;
    let of_override = plan(&with, json!({"set": {"apps/7/port": 1}}), 1).await;
    nomad.process.signal(Signal::CONT);
    println!("When Nomad hangs, the first plan takes {hung:.0} ms, and an override then {of_override:.0} ms.");
}

/// In milliseconds.
async fn plan(server: &Api, request: Value, readers: usize) -> f64 {
    let mut plan = Value::Null;
    let time = seconds(async { plan = server.post("/v1/workspaces/one/plans?wait=60", request).await.ok() }).await;
    assert_eq!(server.items(&Api::plan_path(&plan, "/readers")).await.len(), readers, "{plan}");
    // Each open plan makes the next one slower.
    server.act(&plan, "cancel").await.ok();
    time * 1000.0
}

/// It is parameterized, so it never runs.
fn job(nomad: &Nomad, number: usize) -> Value {
    let text = format!(
        "PORT={{{{ keyOrDefault \"apps/{number}/port\" \"80\" | parseInt }}}}\nREGION={{{{ key \"shared/region\" }}}}\n\
         {{{{ range ls \"apps/{number}/env/\" }}}}{{{{ .Key }}}}={{{{ .Value }}}}\n{{{{ end }}}}"
    );
    let group = nomad.group("app", 1, json!([{"EmbeddedTmpl": text, "DestPath": "local/app.env", "Envvars": true}]));
    json!({"ID": format!("job-{number}"), "Type": "batch", "ParameterizedJob": {"Payload": "optional"}, "TaskGroups": [group]})
}
