//! Checks the values that Traefik looks at only when it builds a route. A wrong one costs each route that uses it.

use std::net::IpAddr;

use ipnet::IpNet;

use super::tree::{Kind, Node};
use crate::model::RegexCost;

enum Check {
    /// Each member of the list must pass, and be what the words say.
    Each(fn(&str) -> bool, &'static str),
    /// One that does not pass may still do for Traefik.
    Likely(fn(&str) -> bool, &'static str),
    /// It must be there, and not be empty.
    Needed,
    /// Only Traefik can tell.
    Opaque,
}

/// By their paths within a middleware, a service or a transport, where `*` is any member.
const CHECKS: &[(&str, Check)] = &[
    ("addprefix/prefix", Check::Needed),
    ("basicauth/users", Check::Each(|user| user.split(':').count() == 2, "name:hash")),
    ("basicauth/usersfile", Check::Opaque),
    ("buffering/retryexpression", Check::Opaque),
    ("certificates", Check::Opaque),
    ("circuitbreaker/expression", Check::Needed),
    ("circuitbreaker/expression", Check::Opaque),
    ("compress/*", Check::Opaque),
    ("digestauth/users", Check::Each(|user| user.split(':').count() == 3, "name:realm:hash")),
    ("digestauth/usersfile", Check::Opaque),
    ("errors/service", Check::Needed),
    ("errors/status", Check::Each(is_status, "a status, or a range of them")),
    ("errors/statusrewrites", Check::Opaque),
    ("failover/errors", Check::Opaque),
    ("failover/fallback", Check::Needed),
    ("failover/healthcheck", Check::Opaque),
    ("failover/service", Check::Needed),
    ("forwardauth/address", Check::Likely(is_url, "a URL")),
    ("forwardauth/authresponseheadersregex", Check::Likely(is_regex, "a regular expression")),
    ("forwardauth/tls", Check::Opaque),
    ("headers/accesscontrolalloworiginlistregex", Check::Likely(is_regex, "a regular expression")),
    ("highestrandomweight/healthcheck", Check::Opaque),
    ("highestrandomweight/services/*/name", Check::Needed),
    ("inflightreq/sourcecriterion", Check::Opaque),
    ("ipallowlist/ipstrategy", Check::Opaque),
    ("ipallowlist/rejectstatuscode", Check::Likely(|code| code.starts_with('4') && code.len() == 3, "a status")),
    ("ipallowlist/sourcerange", Check::Each(is_address, "an IP address or a range")),
    ("ipallowlist/sourcerange", Check::Needed),
    ("ipwhitelist/ipstrategy", Check::Opaque),
    ("ipwhitelist/sourcerange", Check::Each(is_address, "an IP address or a range")),
    ("ipwhitelist/sourcerange", Check::Needed),
    ("loadbalancer/servers/*/url", Check::Likely(is_url, "a URL")),
    ("loadbalancer/strategy", Check::Likely(|name| ["wrr", "p2c", "hrw", "leasttime"].contains(&name), "a strategy")),
    ("mirroring/healthcheck", Check::Opaque),
    ("mirroring/mirrors/*/name", Check::Needed),
    ("mirroring/mirrors/*/percent", Check::Each(|share| share.parse().is_ok_and(|share: u8| share <= 100), "0 to 100")),
    ("mirroring/service", Check::Needed),
    ("plugin", Check::Opaque),
    ("ratelimit/period", Check::Each(|period| !period.starts_with('-'), "a duration that is not negative")),
    ("ratelimit/redis", Check::Opaque),
    ("ratelimit/sourcecriterion", Check::Opaque),
    ("redirectregex/regex", Check::Likely(is_regex, "a regular expression")),
    ("redirectscheme/scheme", Check::Needed),
    ("replacepathregex/regex", Check::Likely(is_regex, "a regular expression")),
    ("retry/attempts", Check::Each(|count| count.parse().is_ok_and(|count: i64| count > 0), "more than 0")),
    ("retry/attempts", Check::Needed),
    ("retry/status", Check::Each(is_status, "a status, or a range of them")),
    ("rootcas", Check::Opaque),
    ("spiffe", Check::Opaque),
    ("stripprefixregex/regex", Check::Likely(is_regex, "a regular expression")),
    ("weighted/healthcheck", Check::Opaque),
    ("weighted/services/*/name", Check::Needed),
];

pub struct Fault {
    pub kind: Kind,
    /// It names the field, and quotes no value.
    pub what: String,
    /// Set for a doubt, which is a new one whenever the value changes.
    pub fingerprint: Option<u64>,
}

pub fn faults(object: &Node) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (path, check) in CHECKS {
        let breaks = |what| Fault { kind: Kind::BreaksRoute, what, fingerprint: None };
        if let (Check::Needed, Some((parent, name))) = (check, path.rsplit_once('/')) {
            let is_given = |field: &Node| field.is_withheld || !field.value.is_empty();
            let lacking = object.select(parent).into_iter().filter(|section| !section.get(name).is_some_and(is_given));
            faults.extend(lacking.map(|section| breaks(format!("lacks {}/{name}", section.path))));
        }
        for field in object.select(path).into_iter().filter(|field| !field.is_withheld) {
            let doubt = |what| Fault { kind: Kind::Doubt, what, fingerprint: Some(field.fingerprint()) };
            faults.extend(match check {
                Check::Each(passes, expected) if !field.members().all(passes) => {
                    Some(breaks(format!("has a value in {} that is not {expected}", field.path)))
                }
                Check::Likely(passes, expected) if !passes(&field.value) => {
                    Some(doubt(format!("has a value in {} that does not look like {expected}", field.path)))
                }
                Check::Opaque => Some(doubt(format!("has {}, which only Traefik can check", field.path))),
                _ => None,
            });
        }
    }
    faults
}

pub fn is_address(text: &str) -> bool {
    text.parse::<IpAddr>().is_ok() || text.parse::<IpNet>().is_ok()
}

/// It is parsed and not compiled, since a short one can take megabytes.
pub fn is_regex(text: &str) -> bool {
    const LONGEST: usize = 16 << 10;
    /// Go allows no more repetitions.
    const MOST_REPEATS: usize = 1000;
    const MOST_FOLDED_CLASSES: usize = 8;
    if text.len() > LONGEST {
        return false;
    }
    let cost = RegexCost::of(text);
    // Only well-formed text has such classes, and looking up their names would take seconds.
    let is_taken_on_trust = cost.folded_classes > MOST_FOLDED_CLASSES;
    cost.width <= MOST_REPEATS + text.len() && (is_taken_on_trust || regex_syntax::parse(text).is_ok())
}

fn is_status(text: &str) -> bool {
    text.split('-').all(|code| code.parse::<u32>().is_ok())
}

fn is_url(text: &str) -> bool {
    let is_plain = !text.contains(|next: char| next.is_whitespace() || next.is_control() || next == '%');
    is_plain
        && text.contains("://")
        && url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https" | "h2c"))
}
