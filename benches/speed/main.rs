//! Times kvplan beside the bare Consul calls, `consul kv import` and OpenTofu. `docs/performance.md` has the method.
//!
//! Arguments choose among the parts, which that page lists. Without any, all run.

mod cost;
mod crowd;
mod far;
mod fleet;
mod floor;
mod jobs;
mod on_call;
mod onlookers;
mod peer;
mod policies;
mod readers;
mod repair;
mod setup;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/integration/support/mod.rs"]
mod support;
mod watches;
mod workload;

use std::collections::BTreeMap;
use std::time::Instant;

use support::{Consul, Postgres};
use workload::Job;

const KEYS: usize = 10_000;
const BARE_CALLS: &str = "Bare calls";

/// Seconds.
type Times = BTreeMap<Job, f64>;

#[tokio::main]
async fn main() {
    let parts: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let is_wanted = |part: &str| parts.is_empty() || parts.iter().any(|wanted| wanted == part);
    let postgres = Postgres::start_durable().await;

    let sizes = [("jobs", KEYS, 15), ("large", 10 * KEYS, 9), ("huge", 50 * KEYS, 3)];
    for (part, keys, turns) in sizes.into_iter().filter(|(part, ..)| is_wanted(part)) {
        let consul = Consul::start_durable().await;
        let (mut runs, mut peak) = (BTreeMap::<_, Vec<Times>>::new(), 0);
        // In turns, so that a slow minute of the machine's is slow for all.
        for _ in 0..turns {
            runs.entry(BARE_CALLS).or_default().push(floor::bare_calls(&consul, &consul.address(), keys).await);
            for (column, database) in [("kvplan, SQLite", None), ("kvplan, Postgres", Some(&postgres))] {
                let (times, megabytes) = jobs::run(&consul, database, keys, part == "jobs").await;
                runs.entry(column).or_default().push(times);
                peak = peak.max(megabytes);
            }
        }
        if part == "jobs" && is_wanted("peer") {
            // Last, since Consul goes on working off their ten thousand single writes.
            runs.insert("`consul kv import`", vec![floor::import(&consul, keys).await]);
            runs.insert("OpenTofu", vec![peer::run(&consul, keys).await]);
        }
        println!("\n{keys} keys; kvplan's peak memory was {peak} MB.\n");
        print_table(&runs);
    }
    if is_wanted("far") {
        far::run().await;
    }
    if is_wanted("cost") {
        cost::run().await;
    }
    if is_wanted("crowd") {
        crowd::run("SQLite", None).await;
        crowd::run("Postgres", Some(&postgres)).await;
    }
    if is_wanted("on-call") {
        on_call::run("SQLite", None).await;
        on_call::run("Postgres", Some(&postgres)).await;
    }
    if is_wanted("policies") {
        policies::run().await;
    }
    if is_wanted("readers") {
        readers::run().await;
    }
    if is_wanted("repair") {
        repair::run().await;
    }
    if is_wanted("setup") {
        setup::run("SQLite", None).await;
        setup::run("Postgres", Some(&postgres)).await;
    }
    if is_wanted("fleet") {
        fleet::pages().await;
    }
    if is_wanted("push") {
        fleet::push().await;
    }
    if is_wanted("history") {
        fleet::history().await;
    }
    if is_wanted("watches") {
        watches::run().await;
    }
    if is_wanted("onlookers") {
        onlookers::run().await;
    }
}

/// Each time with its multiple of the bare calls': of their writes for a first apply, and else of their read.
fn print_table(runs: &BTreeMap<&str, Vec<Times>>) {
    let median = |runs: &[Times], job: Job| percentile(runs.iter().map(|times| times[&job]).collect(), 50);
    println!("| Job |{}", runs.keys().map(|name| format!(" {name} |")).collect::<String>());
    println!("|---|{}", "---|".repeat(runs.len()));
    for job in Job::ALL.into_iter().filter(|job| runs.values().any(|runs| runs[0].contains_key(job))) {
        let bare = median(&runs[BARE_CALLS], if job == Job::FirstApply { job } else { Job::Replan });
        let cell = |runs: &Vec<Times>| match runs[0].contains_key(&job).then(|| median(runs, job)) {
            Some(seconds) => format!(" {seconds:.4} s, {:.2}x |", seconds / bare),
            None => " |".to_owned(),
        };
        println!("| {} |{}", job.name(), runs.values().map(cell).collect::<String>());
    }
}

async fn seconds(work: impl Future) -> f64 {
    let start = Instant::now();
    work.await;
    start.elapsed().as_secs_f64()
}

async fn median_of_five(work: impl AsyncFn()) -> f64 {
    let mut times = Vec::new();
    for _ in 0..5 {
        times.push(seconds(work()).await);
    }
    percentile(times, 50)
}

fn percentile(mut times: Vec<f64>, percent: usize) -> f64 {
    times.sort_by(f64::total_cmp);
    times[(times.len() - 1) * percent / 100]
}
