//! Six allocations serve requests through Traefik, while kvplan is killed at each step.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use super::{Site, audited, revert_of, text_of, verdict};
use crate::support::{Action, Fault, Gate, Traefik, assert_holds, eventually, http_client, program};

/// It answers each request with its value, for as long as the folder in `$1` is there.
const WEB_SERVER: &str = r#"
use IO::Socket::INET;
$SIG{PIPE} = "IGNORE";
my $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$ENV{NOMAD_PORT_http}", Listen => 64, ReuseAddr => 1, Timeout => 1) or die;
while (-d $ARGV[0]) {
    my $client = $server->accept or next;
    while (<$client>) { last if /^\r?$/ }
    print $client "HTTP/1.0 200 OK\r\nConnection: close\r\n\r\n$ENV{VALUE}";
    close $client;
}
"#;

#[tokio::test]
async fn a_good_change_loses_no_request_and_a_bad_one_hurts_one_instance() {
    let mut site = Site::start().await;
    site.nomad.deploy(web(&site)).await;
    let catalog = [
        format!("endpoint.address={}", site.consul.address()),
        "refreshinterval=200ms".into(),
        "exposedbydefault=false".into(),
    ];
    let flags = catalog.map(|flag| format!("--providers.consulcatalog.{flag}"));
    let traefik = Traefik::start_with(&site.consul.address(), &flags).await;
    until_six_serve(&traefik).await;
    let verify = json!({
        "canary": {"jobs": ["web"], "steps": [1, "50%"]}, "services": ["web"], "http": [{"url": traefik.url()}],
        "seconds": 2, "grace_seconds": 1, "deadline_seconds": 60, "on_failure": "revert",
    });
    site.verify(verify).await;

    let requests = Cell::new(0);
    let traffic = async {
        loop {
            let reply = http_client().get(traefik.url()).send().await.unwrap();
            assert_eq!(reply.status(), 200, "request {} was lost", requests.get());
            requests.set(requests.get() + 1);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let changes = async {
        let gates = hold_each_stop(&site);
        let first = BTreeSet::from_iter(site.nomad.values("web").await.into_keys());
        let good = site.plan("new", "old").await;
        assert_holds(
            text_of(&site.server, &good).await,
            &["1, then 2, then 3 of the 6 instances of prod/default/web/app", "replaces only the instances that have"],
        );
        site.server.apply(&good).await;
        let kills = kill_at_each_step(&mut site, &good, &gates).await;
        // Once at each of the six stops, and at the end. How many moments lie between depends on the machine.
        assert!(kills >= 7, "kvplan was killed only {kills} times");
        assert_eq!(verdict(&site.server, &good, "passed").await["proof"]["summary"], "Step 3 of 3: 6 of 6 have it.");
        assert_eq!(site.values().await, ["new"; 6]);
        assert_eq!((site.stopped(), site.nomad.allocations("web").await.len()), (first, 12));
        assert_eq!(audited(&site.server).await.len(), 6);

        let before = site.nomad.values("web").await;
        let bad = site.apply("crash").await;
        kill_at_each_step(&mut site, &bad, &gates).await;
        let bad = verdict(&site.server, &bad, "failed").await;
        kill_at_each_step(&mut site, &revert_of(&bad), &gates).await;
        verdict(&site.server, &revert_of(&bad), "passed").await;
        let after = site.nomad.values("web").await;
        assert_eq!(site.values().await, ["new"; 6]);
        assert_eq!(before.keys().filter(|id| after.contains_key(*id)).count(), 5, "{before:?} became {after:?}");
        until_six_serve(&traefik).await;
    };
    tokio::select! { () = changes => {}, () = traffic => {} }
    assert!(requests.get() > 50);
    site.nomad.stop("web").await;
}

fn web(site: &Site) -> Value {
    let mut job = site.nomad.job_reading("web", 6, "app/value", "noop");
    let folder = site.nomad.process.folder().display();
    site.nomad.process.write("web.pl", WEB_SERVER);
    let group = &mut job["TaskGroups"][0];
    let script = &mut group["Tasks"][0]["Config"]["args"][1];
    let (start, _) = script.as_str().unwrap().split_once("while").unwrap();
    *script = json!(format!("{start}exec {} {folder}/web.pl {folder}", program("perl").display()));
    // Traefik must hear that an instance leaves before it does.
    group["ShutdownDelay"] = json!(3_000_000_000u64);
    group["Networks"] = json!([{"DynamicPorts": [{"Label": "http"}]}]);
    group["Constraints"] = json!([{"LTarget": "${attr.consul.version}", "Operand": "semver", "RTarget": ">= 1.0.0"}]);
    group["Services"] = json!([{
        "Name": "web", "PortLabel": "http", "Tags": ["traefik.enable=true", "traefik.http.routers.web.rule=PathPrefix(`/`)"],
        "Checks": [{"Type": "http", "Path": "/", "Interval": 1_000_000_000, "Timeout": 10_000_000_000u64}],
    }]);
    job
}

async fn until_six_serve(traefik: &Traefik) {
    eventually("Traefik to know six instances", async || {
        let servers = traefik.loaded().await["services"]["web@consulcatalog"]["loadBalancer"]["servers"].clone();
        (servers.as_array()?.len() == 6).then_some(())
    })
    .await;
}

/// Keeps the first request to stop each allocation from Nomad, or its answer from kvplan, in turns.
fn hold_each_stop(site: &Site) -> Arc<Mutex<Vec<Gate>>> {
    let gates = Arc::new(Mutex::new(Vec::new()));
    let held = gates.clone();
    let mut seen_ids = BTreeSet::new();
    site.proxy.rule(move |seen| {
        let gate = seen_ids.insert(seen.stopped_allocation()?.to_owned()).then(Gate::default)?;
        held.lock().unwrap().push(gate.clone());
        let fault = if seen_ids.len() % 2 == 0 { Fault::After } else { Fault::Before };
        Some(fault(Action::Hold(gate)))
    });
    gates
}

/// Kills kvplan whenever it asks for a stop, and whenever the plan has got further. Returns how often that was.
async fn kill_at_each_step(site: &mut Site, plan: &Value, gates: &Mutex<Vec<Gate>>) -> usize {
    let mut summaries = BTreeSet::new();
    let mut kills = 0;
    loop {
        let next_moment = async || {
            let plan = site.server.settled(plan).await;
            let gate = gates.lock().unwrap().pop();
            let is_news = summaries.insert(plan["proof"]["summary"].to_string());
            let is_over = plan["verification"]["status"].as_str().is_some_and(|status| status != "running");
            (gate.is_some() || is_news || is_over).then_some((gate, is_over))
        };
        let (gate, is_over) = eventually("the next step", next_moment).await;
        site.server.restart().await;
        kills += 1;
        // The dead server's request arrives late, after its successor may have sent the same.
        if let Some(gate) = gate {
            gate.release().await;
        }
        if is_over {
            return kills;
        }
    }
}
