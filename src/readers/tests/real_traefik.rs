//! Traefik as the oracle: generated changes to a set of keys that works.

use super::*;
use crate::test_servers::{Consul, Traefik, eventually};

const WORKING: [(&str, &str); 17] = [
    ("http/routers/guarded/rule", "Path(`/guarded`)"),
    ("http/routers/guarded/service", "blue"),
    ("http/routers/guarded/entryPoints/0", "web"),
    ("http/routers/guarded/middlewares", "allow,auth,again,moved"),
    ("http/middlewares/allow/ipAllowList/sourceRange/0", "127.0.0.1"),
    ("http/middlewares/auth/basicAuth/users/0", "ana:hash"),
    ("http/middlewares/again/retry/attempts", "2"),
    ("http/middlewares/again/retry/initialInterval", "1s"),
    ("http/middlewares/moved/redirectRegex/regex", "^/a"),
    ("http/middlewares/moved/redirectRegex/replacement", "/b"),
    ("http/routers/web/rule", "PathPrefix(`/`)"),
    ("http/routers/web/service", "web"),
    ("http/routers/web/middlewares/0", "all"),
    ("http/middlewares/all/chain/middlewares/0", "strip"),
    ("http/middlewares/strip/stripPrefix/prefixes/0", "/a"),
    ("http/services/web/weighted/services/0/name", "blue"),
    ("http/services/blue/loadBalancer/servers/0/url", "http://127.0.0.1:1"),
];
const PATHS: [&str; 33] = [
    "http/routers/web/rule",
    "http/routers/web/rule",
    "http/routers/web/tls/options",
    "http/routers/web/entryPoints/0",
    "http/middlewares/allow/ipAllowList/sourceRange/0",
    "http/middlewares/auth/basicAuth/users/0",
    "http/middlewares/again/retry/attempts",
    "http/middlewares/moved/redirectRegex/regex",
    "http/services/blue/loadBalancer/servers/0/url",
    "http/services/blue/loadBalancer/strategy",
    "http/services/web/weighted/services/1/weight",
    "http/routers/web/rule",
    "http/routers/web/service",
    "http/routers/web/middlewares/1",
    "http/routers/web/middleware/0",
    "http/routers/web/middlewares/first",
    "http/routers/WEB/PRIORITY",
    "http/routers/web/tls",
    "http/routers/web/observability",
    "http/routers/web/observability/metrics",
    "http/routers/web/url",
    "http/routers/other/rule",
    "http/middlewares/all/chain/middlewares/1",
    "http/middlewares/strip/addPrefix/prefix",
    "http/middlewares/spare/retry/initialInterval",
    "http/middlewares/spare/compress",
    "http/services/web/weighted/services/0/name",
    "http/services/web/weighted/services/0/weight",
    "http/services/blue/loadBalancer/passHostHeader",
    "http/services/blue/loadBalancer/serversTransport",
    "http/service/blue/loadBalancer/sticky",
    "htp/routers/web/rule",
    "tcp/routers",
];
const VALUES: [&str; 27] = [
    "all",
    "web",
    "0",
    "10.0.0.0/8",
    "10.0.0.1:80",
    "a:b",
    "(",
    "HostSNI(`*`)",
    "pathPrefix(`/`)",
    "pathprefix(`/`)",
    "ClientIP(`a`)",
    "Host(`é`)",
    "true",
    "yes",
    "5",
    "1.5",
    "10s",
    "blue",
    "Blue",
    "blue@consul",
    "strip",
    "nothing",
    "Host(`a`) && !Path(`/b`)",
    "Host(`a`",
    "Host('a')",
    "Path(`b`)",
    "Hosts(`a`)",
];

#[tokio::test]
async fn the_model_agrees_with_traefik() {
    let count = std::env::var("ORACLE_PAIRS").map_or(60, |count| count.parse().unwrap());
    let consul = Consul::start().await;
    let mut running: Option<Traefik> = None;
    let before: Values = WORKING.iter().map(|(path, value)| (format!("traefik/{path}"), value.to_string())).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut previous = Values::new();
    let mut wrong = Vec::new();
    let mut harmful = 0;
    let mut unknown = 0;
    for round in 0..count {
        let mut after = before.clone();
        if let Some((path, _)) = WORKING.get(round) {
            after.remove(&format!("traefik/{path}"));
        } else {
            after.insert(format!("traefik/{}", random.choice(PATHS).unwrap()), random.choice(VALUES).unwrap().into());
        }
        let found = impact(traefik_at("traefik"), &before, &after);
        let changed: Vec<_> = after.iter().filter(|(path, value)| before.get(*path) != Some(value)).collect();
        let case = format!("round {round}, {changed:?}: {found:?}");

        after.insert(format!("traefik/http/middlewares/round{round}/addPrefix/prefix"), "/a".to_owned());
        let removals = previous.keys().filter(|path| !after.contains_key(*path)).map(|path| (&**path, None));
        consul.write(removals.chain(after.iter().map(|(path, value)| (&**path, Some((value.as_bytes(), 0)))))).await;
        let traefik = match running.take() {
            Some(traefik) => traefik,
            None => Traefik::start(&consul.address()).await,
        };
        let is_harmed = eventually("Traefik to load the keys, or to refuse them", async || {
            let loaded = traefik.loaded().await;
            if loaded["middlewares"].get(format!("round{round}@consul")).is_some() {
                return Some(loaded["routers"].as_object()?.values().any(|router| router["status"] == "disabled"));
            }
            traefik.has_refused().then_some(true)
        })
        .await;
        // After a refusal it reads again only after ever longer pauses.
        if !traefik.has_refused() {
            running = Some(traefik);
        }
        harmful += usize::from(is_harmed);
        if found.as_ref().is_some_and(|impact| impact.effect == Effect::Unknown) {
            unknown += 1;
        } else if is_harmed != found.is_some_and(|impact| impact.breaks()) {
            wrong.push(case);
        }
        previous = after;
    }
    println!("Of {count} changes, {harmful} were harmful, and {unknown} were called unknown.");
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(harmful > count / 4 && harmful < count && unknown < count / 5);
}
