//! Applies under every fault at once, on two servers, Postgres and a three-server Consul.
//!
//! ```text
//! teams ─▶ two servers ─▶ proxy with faults ─▶ stand-in ─▶ witness ─▶ Consul
//!                                              outsiders ──────┘
//! ```
//!
//! `CHAOS_APPLIES` sets the least length, and `CHAOS_TEAMS` how many apply at once.
//! `CHAOS_SEED` fixes each actor's choices, though not how the actors interleave.
//! `CHAOS_WITHOUT_CHECK_INDEX` takes the fence out of each lane's batch, to show that the checker can fail.

mod canary;
mod checker;
mod havoc;
mod movers;
mod people;
mod pipeline;
mod witness;

use std::cell::Cell;
use std::collections::BTreeMap;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use self::checker::History;
use self::havoc::Machines;
use self::movers::Movers;
use self::people::{Client, Team};
use self::pipeline::Pipeline;
use self::witness::Witness;
use crate::support::{Api, ConsulCluster, Postgres, Proxy, Server, StandIn};

const TEAMS_PER_OUTSIDER: usize = 6;
/// In a transaction. One of them is the marker's.
const OPERATIONS: usize = 5;

/// Values by path.
type Keys = BTreeMap<String, String>;
/// What each overridden path is held at.
type Held = BTreeMap<String, Option<String>>;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_fault_breaks_the_promise() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let (wanted, seed) = (setting("CHAOS_APPLIES", 100), setting("CHAOS_SEED", 1));
    let team_count = setting("CHAOS_TEAMS", 6) as usize;
    let mut seeds = Rng::with_seed(seed);

    let (consul, postgres) = tokio::join!(ConsulCluster::start(), Postgres::start());
    let witness = Witness::start(consul.servers.iter().map(|server| server.address()).collect()).await;
    let stand_in = StandIn::start(&witness.address).await;
    let proxy = Proxy::start(&stand_in.address()).await;
    let database = postgres.create_database().await;
    // Small batches put more seams into each apply.
    let server = || {
        let server = Server::configure(&proxy.address()).on_postgres(&database);
        server.env("KVPLAN_LEASE_SECONDS", "2").env("KVPLAN_TXN_MAX_OPS", OPERATIONS.to_string()).run()
    };
    let servers: [Server; 2] = tokio::join!(server(), server()).into();
    let apis: Vec<Api> = servers.iter().map(|server| Api::clone(server)).collect();
    let mut teams = join_all((0..team_count).map(|number| Team::found(number, &apis, seeds.fork()))).await;
    let mut pipeline = Pipeline::found(Client(&apis), seeds.fork(), &consul.servers[0].address()).await;
    let mut movers = Movers::found(Client(&apis), seeds.fork()).await;
    let mut machines = Machines { servers, postgres, database, consul, witness: witness.clone(), erased: Vec::new() };

    let network_faults = havoc::disturb_network(&proxy, seeds.fork());
    let (applies, over) = (Cell::new(0), CancellationToken::new());
    let work = join_all(teams.iter_mut().map(async |team| {
        while !over.is_cancelled() {
            let started = team.round().await;
            applies.set(applies.get() + started);
        }
    }));
    let rollouts = async {
        let rounds = async {
            while !over.is_cancelled() {
                pipeline.round().await;
            }
        };
        tokio::select! { () = rounds => {}, never = pipeline::serve(&witness.address) => never }
    };
    let hand_overs = async {
        while !over.is_cancelled() {
            movers.round().await;
        }
    };
    let outsider = |number| people::write_from_outside(number, &witness, team_count, seeds.fork(), &over);
    let outsiders = join_all((0..team_count.div_ceil(TEAMS_PER_OUTSIDER)).map(outsider));
    let outsiders = outsiders.map(|counts| counts.into_iter().sum::<usize>());
    let outages = machines.wreak(seeds.fork(), || applies.get() >= wanted).inspect(|_| over.cancel());
    let (_, (), (), outside_writes, outages) = tokio::join!(work, rollouts, hand_overs, outsiders, outages);
    proxy.clear_rules();
    join_all(teams.iter_mut().map(Team::converge)).await;
    movers.converge().await;
    tokio::select! { () = pipeline.calm_rounds() => {}, never = pipeline::serve(&witness.address) => never }

    let mut history = History {
        teams: join_all(teams.into_iter().map(Team::look_back)).await,
        record: witness.record().await,
        live: serde_json::from_value(machines.consul.servers[0].keys().await).unwrap(),
        erased: machines.erased,
    };
    let canary = pipeline.canary.as_ref().unwrap();
    canary.stop(&history.live[pipeline::STEPPED_KEY]).await;
    println!("canaries replaced {} allocations", canary.stops().len());
    let staged: Vec<_> = history.record.writes.extract_if(.., |write| Pipeline::owns(&write.path)).collect();
    let moved: Vec<_> = history.record.writes.extract_if(.., |write| Movers::owns(&write.path)).collect();
    history.record.writes.sort_by(|a, b| a.plan.cmp(&b.plan));
    // An automatic revert may still be under way.
    [&mut history.live, &mut history.record.live]
        .into_iter()
        .for_each(|live| live.retain(|path, _| !Pipeline::owns(path) && !Movers::owns(path)));
    let (done, reverted) = pipeline.counts(&staged);
    println!("{} batches went in lanes", history.record.batches_in_lanes);
    assert!(history.record.batches_in_lanes > 0);
    let (repairs, scheduled) = history.repairs_and_scheduled();
    println!("{repairs} repairs and {scheduled} applies at a chosen time wrote keys");
    assert!(repairs + scheduled > 0);
    println!("{done} rollouts were done, and automatic reverts made {reverted} writes");
    assert!(done > 1 && reverted > 0);
    println!("rollouts handed folders over {} times", movers.hand_overs);
    assert!(movers.hand_overs > 0);
    println!(
        "seed {seed}: {} applies ended {:?}; {network_faults:?} network faults, {outside_writes} outside writes, {outages:?}",
        applies.get(),
        history.endings(),
    );
    let mut violations = Vec::from_iter(history.violations());
    violations.extend(pipeline.violations(&staged, &history.erased));
    violations.extend(movers.violations(&moved, &history.erased));
    assert!(violations.is_empty(), "{} violations:\n{}", violations.len(), violations.join("\n"));
}
