//! A verification: its time left, and the health over time.

use std::fmt::Write;

use maud::{Markup, html};

use super::{Tone, one_line, prose, sentence};
use crate::domain::Plan;
use crate::domain::verification::health::Check;
use crate::domain::verification::verify::{Subject, Verify};
use crate::model::VerificationStatus;

const WIDTH: f64 = 200.0;
const HEIGHT: f64 = 28.0;

/// Nothing for a plan without a verification.
pub fn health(plan: &Plan) -> Markup {
    let (Some(verify), Some(found)) = (&plan.verify, &plan.verification) else { return html! {} };
    let watched = (found.watched_ms / 1000) as u32;
    html! {
        .health.stack {
            @if found.status == VerificationStatus::Running {
                span.muted { (found.seconds_left(verify)) " s left" }
                progress value=(watched) max=(verify.seconds) aria-label="Time watched" {}
            }
            @for check in &found.checks { (trace(check, verify, watched, verify.seconds.max(watched))) }
            @if let Some(reason) = &found.reason { p.prose { (prose(&sentence(reason))) } }
            @if let Some(revert) = found.revert { p { a href={ "/plans/" (revert) } { "See the automatic revert" } } }
        }
    }
}

fn trace(check: &Check, verify: &Verify, watched: u32, seconds: u32) -> Markup {
    let (name, unit) = match &check.subject {
        Subject::Service { name, datacenter } => (format!("{name} in {datacenter}"), "passing"),
        Subject::Query(query) => (query.query.clone(), "series"),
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
