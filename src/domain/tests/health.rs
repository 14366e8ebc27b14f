//! Verdicts on series of readings.

use std::time::Duration;

use crate::domain::verification::health::{Baseline, Check, Health, Phase, Reading, Verification};
use crate::domain::verification::verify::{Probe, Query, Subject, Verify};
use crate::model::VerificationStatus::{self, *};

fn verify(tolerance: u32) -> Verify {
    let services = vec!["web".to_owned()];
    Verify { services, seconds: 6, grace_seconds: 3, tolerance, ..Verify::default() }
}

fn web() -> Subject {
    Subject::Service { name: "web".to_owned(), datacenter: "dc1".to_owned() }
}

/// A letter is an instance that passes, and a capital one that fails. A number is a query's series. `+` and `-` are
/// an address that answers as expected or not. `?` is no answer.
fn reading(word: &str) -> Reading {
    if word == "?" {
        return Err("no answer".to_owned());
    }
    if word == "+" || word == "-" {
        return Ok(Health::Answer(word == "+"));
    }
    let instances = || word.chars().map(|id| (id.to_ascii_lowercase().to_string(), id.is_lowercase())).collect();
    Ok(word.parse().map_or_else(|_| Health::Instances(instances()), Health::Series))
}

/// `story` has a word for each second, from just before the apply, and its last holds from then on. `_` is a minute in
/// which nobody watches. Returns the verdict, and the second in which it came.
fn judged(verify: &Verify, subject: Subject, baseline: &Baseline, story: &str) -> (VerificationStatus, usize) {
    let mut words = story.split(' ').chain(std::iter::repeat_n(story.rsplit(' ').next().unwrap(), 30));
    let mut verification =
        Verification::new(vec![Check::new(subject, reading(words.next().unwrap()), baseline)], false);
    let mut elapsed = 1;
    for (second, word) in words.enumerate() {
        if verification.status != Running {
            return (verification.status, second);
        } else if word == "_" {
            elapsed = 60;
        } else {
            verification.observe(verify, vec![reading(word)], Duration::from_secs(elapsed), Phase::Last);
            elapsed = 1;
        }
    }
    panic!("{story:?} came to no verdict")
}

#[test]
fn harm_is_judged_by_instance_and_adds_up() {
    for (name, tolerance, story, expected) in [
        ("all is well", 0, "abc", (Passed, 6)),
        ("a short reload", 0, "abc ABC ABC abc", (Passed, 6)),
        ("one stays down", 0, "abc Abc", (Failed, 3)),
        ("a new one does not make up for it", 0, "abc Abcd", (Failed, 3)),
        ("one flaps", 0, "abc Abc Abc abc Abc abc", (Failed, 4)),
        ("each reloads in turn", 0, "abc Abc Abc aBc aBc abC abC abc", (Passed, 7)),
        ("one is replaced", 0, "abc bc bcd", (Passed, 6)),
        ("one leaves", 0, "abc bc", (Failed, 3)),
        ("a new one breaks", 0, "abc abcd abcD", (Failed, 4)),
        ("one was down before", 0, "Abc", (Passed, 6)),
        ("within the tolerance", 1, "abc Abc", (Passed, 6)),
        ("past the tolerance", 1, "abc ABc", (Failed, 3)),
        ("harm at the end is waited out", 0, "abc abc abc abc abc abc Abc", (Failed, 8)),
        ("nobody watches", 0, "abc abc _ abc", (Passed, 8)),
        ("a blink", 0, "abc abc ? abc", (Passed, 8)),
        ("an outage", 0, "abc abc ? ? ? ? ? ? abc", (Inconclusive, 12)),
        ("none passed before", 0, "ABC abc", (Inconclusive, 0)),
        ("no reading before", 0, "? abc", (Inconclusive, 0)),
    ] {
        assert_eq!(judged(&verify(tolerance), web(), &Baseline::default(), story), expected, "{name}");
    }
}

#[test]
fn a_query_is_harmed_while_it_has_a_series() {
    for (story, expected) in [("0", Passed), ("0 2 0", Passed), ("0 1 0 1 0 1 0", Failed), ("1 0", Inconclusive)] {
        let subject = Subject::Query(Query::default());
        assert_eq!(judged(&verify(5), subject, &Baseline::default(), story).0, expected, "{story}");
    }
}

#[test]
fn an_address_must_go_on_answering_or_come_to() {
    for (story, expected) in
        [("+", Passed), ("+ - +", Passed), ("+ -", Failed), ("- - +", Passed), ("- + -", Failed), ("-", Inconclusive)]
    {
        let subject = Subject::Probe(Probe { url: "http://web".to_owned(), status: 200, contains: None });
        assert_eq!(judged(&verify(5), subject, &Baseline::default(), story).0, expected, "{story}");
    }
}

#[test]
fn after_a_failure_only_the_health_that_last_passed_will_do() {
    let mut baseline = Baseline::default();
    baseline.hold(&[Check::new(web(), reading("abc"), &Baseline::default())]);
    for (name, story, expected) in [
        ("an unrelated change", "Abc", (Failed, 6)),
        ("a mend that takes longer than the grace", "Abc Abc Abc Abc Abc abc", (Passed, 6)),
        ("a mend of a service that was all down", "ABC abc", (Passed, 6)),
        ("a mend that breaks another", "Abc aBc", (Failed, 3)),
    ] {
        assert_eq!(judged(&verify(0), web(), &baseline, story), expected, "{name}");
    }
}
