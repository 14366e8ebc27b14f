//! Compares what people were told with what the witness saw. It shares no code with kvplan.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::Keys;
use super::people::{Attempt, Round};
use super::witness::{Record, Write};

/// Each violation, as a sentence.
pub fn check(rounds: &[Round], record: &Record, live: &Keys) -> Vec<String> {
    let mut violations = Vec::new();
    if *live != record.live {
        violations.push("Consul holds something that the witness did not see written".to_owned());
    }
    let mut by_plan: BTreeMap<&str, Vec<(usize, &Write)>> = BTreeMap::new();
    for (position, write) in record.writes.iter().enumerate() {
        by_plan.entry(&write.plan).or_default().push((position, write));
    }

    let (mut states, mut declarations) = (BTreeMap::<&str, Keys>::new(), BTreeMap::new());
    for round in rounds {
        let state = states.entry(&round.workspace).or_default();
        for attempt in &round.plans {
            let id = attempt.plan["id"].as_str().unwrap();
            let writes = by_plan.remove(id).unwrap_or_default();
            violations.extend(check_plan(attempt, &writes).into_iter().map(|wrong| format!("plan {id} {wrong}")));
            advance(state, attempt, &writes);
        }
        let is_applied = round.plans.iter().any(|attempt| attempt.plan["status"] == "applied");
        if *state != round.state_after || (is_applied && *state != round.declared) {
            violations.push(format!("{}: the state is {:?}, not {state:?}", round.workspace, round.state_after));
            state.clone_from(&round.state_after);
        }
        declarations.insert(&round.workspace, &round.declared);
    }
    violations.extend(by_plan.keys().map(|id| format!("plan {id:?} wrote, and nobody had asked for it")));

    for (workspace, declared) in declarations {
        if !live.iter().filter(|(path, _)| path.starts_with(&format!("{workspace}/"))).eq(declared) {
            violations.push(format!("{workspace}: Consul did not end up as declared"));
        }
    }
    violations
}

/// How many applies ended in each status.
pub fn endings(rounds: &[Round]) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    for attempt in rounds.iter().flat_map(|round| &round.plans).filter(|attempt| !attempt.plan["applied_by"].is_null())
    {
        *counts.entry(attempt.plan["status"].as_str().unwrap()).or_default() += 1;
    }
    counts
}

fn check_plan(attempt: &Attempt, writes: &[(usize, &Write)]) -> Vec<String> {
    let (mut wrongs, mut written) = (Vec::new(), BTreeSet::new());
    for (position, Write { path, before, after, .. }) in writes {
        match attempt.approved.iter().flatten().find(|change| is_write(change) && change["path"] == **path) {
            Some(shown) if side(shown, "after") != *after => {
                wrongs.push(format!("wrote {after:?} to {path}, not {shown}"))
            }
            // Consul takes the deletion of a key that is gone already, and nothing is lost by it.
            Some(_) if before.is_none() && after.is_none() => {}
            Some(shown) if side(shown, "before") != *before => {
                wrongs.push(format!("destroyed {before:?} in {path} unseen"))
            }
            Some(_) => {}
            None => wrongs.push(format!("wrote {path} without an approval")),
        }
        if !written.insert(&**path) {
            wrongs.push(format!("wrote {path} twice"));
        }
        if *position >= attempt.ended_at {
            wrongs.push(format!("wrote {path} after it had ended"));
        }
    }
    let planned = || attempt.changes.iter().filter(|change| is_write(change));
    let claimed: BTreeSet<&str> =
        planned().filter(|change| change["applied"] == true).map(|change| change["path"].as_str().unwrap()).collect();
    if claimed != written {
        wrongs.push(format!("says that it wrote {claimed:?}, and wrote {written:?}"));
    }
    let status = attempt.plan["status"].as_str().unwrap();
    if status != "failed" && written.len() != if status == "applied" { planned().count() } else { 0 } {
        wrongs.push(format!("is {status} after {} of {} writes", written.len(), planned().count()));
    }
    wrongs
}

/// Moves the state on by what committed, and by the changes that need no write.
fn advance(state: &mut Keys, attempt: &Attempt, writes: &[(usize, &Write)]) {
    let silent = attempt.changes.iter().filter(|change| !is_write(change) && change["applied"] == true);
    let silent = silent.map(|change| {
        (change["path"].as_str().unwrap().to_owned(), side(change, "after").filter(|_| change["action"] != "forget"))
    });
    for (path, after) in writes.iter().map(|(_, write)| (write.path.clone(), write.after.clone())).chain(silent) {
        match after {
            Some(value) => state.insert(path, value),
            None => state.remove(&path),
        };
    }
}

fn is_write(change: &Value) -> bool {
    matches!(change["action"].as_str(), Some("create" | "update" | "delete"))
}

fn side(change: &Value, side: &str) -> Option<String> {
    change[side]["value"].as_str().map(str::to_owned)
}
