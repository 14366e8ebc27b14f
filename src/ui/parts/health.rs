//! A verification: its time left, the instances that have the change, and the health over time.

use std::fmt::Write;

use maud::{Markup, html};

use super::{Tone, one_line, prose, sentence, short};
use crate::domain::Plan;
use crate::domain::verification::health::Check;
use crate::domain::verification::proof::Proof;
use crate::domain::verification::proof::instance::{Instance, Origin};
use crate::domain::verification::verify::{Subject, Verify};
use crate::model::VerificationStatus;

const WIDTH: f64 = 200.0;
const HEIGHT: f64 = 28.0;
const MOST_TILES: usize = 60;

/// Nothing for a plan without a verification.
pub fn health(plan: &Plan) -> Markup {
    let (Some(verify), Some(found)) = (&plan.verify, &plan.verification) else { return html! {} };
    let watched = (found.watched_ms / 1000) as u32;
    html! {
        .health.stack {
            @for (number, words) in plan.proof_in_words().iter().enumerate() { p.hint[number > 0] { (words) } }
            @if let Some(proof) = &plan.proof { (instances(proof)) }
            @if found.status == VerificationStatus::Running && plan.is_watched() {
                span.muted { (found.seconds_left(verify)) " s left" }
                progress value=(verify.seconds - found.seconds_left(verify)) max=(verify.seconds) aria-label="Time watched" {}
            }
            @for check in &found.checks { (trace(check, verify, watched, verify.seconds.max(watched))) }
            @if let Some(reason) = &found.reason { p.prose { (prose(&sentence(reason))) } }
            @if let Some(revert) = found.revert { p { a href={ "/plans/" (revert) } { "See the automatic revert" } } }
        }
    }
}

/// A tile for each allocation. An old one that has stopped makes room for its replacement.
fn instances(proof: &Proof) -> Markup {
    html! {
        @for group in proof.groups.iter().filter(|group| group.is_proven()) {
            @let mut shown = Vec::from_iter(group.instances.iter().filter(|instance| instance.state() != "stopped"));
            @let () = shown.sort_by_key(|instance| (instance.name.len(), &instance.name));
            .group {
                p.meta { code { (one_line(&group.full_name(), 80)) } }
                ul.instances aria-label="Instances" {
                    @for instance in shown.iter().take(MOST_TILES) { (tile(instance)) }
                    @if shown.len() > MOST_TILES { li.muted { "and " (shown.len() - MOST_TILES) " more" } }
                }
            }
        }
        @for traefik in &proof.traefiks {
            p.meta { code { (traefik.name) } span { (traefik.loaded) " of " (traefik.instances) " show what the keys say" } }
        }
    }
}

fn tile(instance: &Instance) -> Markup {
    let tone = match instance.state() {
        "dead" | "failing" => Tone::Bad,
        "starting" | "stopping" => Tone::Active,
        _ if instance.has_change => Tone::Good,
        _ => Tone::Neutral,
    };
    let age = match instance.origin {
        Origin::ByItself => "new, by itself",
        Origin::Replacement => "new",
        Origin::Before if instance.has_change => "has it",
        Origin::Before => "old",
    };
    html! { li.instance.(tone) title=(instance.name) { b { (age) } code { (short(&instance.id)) } span { (instance.state()) } } }
}

fn trace(check: &Check, verify: &Verify, watched: u32, seconds: u32) -> Markup {
    let (name, unit) = match &check.subject {
        Subject::Service { name, datacenter } => (format!("{name} in {datacenter}"), "passing"),
        Subject::Query(query) => (query.query.clone(), "series"),
        Subject::Probe(probe) => (probe.url.clone(), "answering"),
    };
    let tone = match &check.now {
        Err(_) => Tone::Warning,
        Ok(_) if check.harm(verify).is_some() => Tone::Bad,
        Ok(_) => Tone::Good,
    };
    let most = check.history.iter().filter_map(|(_, count)| *count).max().unwrap_or(0).max(1);
    let x = |second: u32| f64::from(second) / f64::from(seconds.max(1)) * WIDTH;
    let y = |count: u32| HEIGHT - 2.0 - f64::from(count) / f64::from(most) * (HEIGHT - 4.0);
    let ends = check.history.iter().skip(1).map(|(second, _)| *second).chain([watched]);
    // Steps, with a gap where nothing could be read.
    let mut steps = String::new();
    let mut is_drawing = false;
    for ((start, count), end) in check.history.iter().zip(ends) {
        if let Some(count) = count {
            let _ =
                write!(steps, "{}{:.1} {:.1}H{:.1}", if is_drawing { 'L' } else { 'M' }, x(*start), y(*count), x(end));
        }
        is_drawing = count.is_some();
    }
    let [before, now] =
        [&check.before, &check.now].map(|reading| reading.as_ref().map_or("?".to_owned(), u32::to_string));
    html! {
        .trace.(tone) {
            p.meta { code { (one_line(&name, 80)) } span { (now) " " (unit) ", " (before) " before" } }
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" aria-hidden="true" { path d=(steps) {} }
        }
    }
}
