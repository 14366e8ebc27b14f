//! The client against real agents.

use std::collections::BTreeMap;
use std::time::Duration;

use super::wire::Body;
use super::*;
use crate::model::{Code, Content, Key, Operation, Scope, Target};
use crate::test_servers::{Action, Consul, ConsulCluster, Fault, Gate, Port, Proxy, Seen, StandIn, eventually};

fn client_with(variables: &[(&str, String)]) -> Result<Client, Error> {
    let lookup = |name: &str| variables.iter().rfind(|(known, _)| *known == name).map(|(_, value)| value.clone());
    Client::new(&ClientSettings::from_variables(&lookup)?)
}

fn client(address: &str, token: &str) -> Client {
    client_with(&[("CONSUL_HTTP_ADDR", address.to_owned()), ("CONSUL_HTTP_TOKEN", token.to_owned())]).unwrap()
}

fn key(path: &str) -> Key {
    Scope::of_datacenter("dc1").key(path)
}

fn one(path: &str) -> Target {
    Target::Key(key(path))
}

fn under(path: &str) -> Target {
    Target::Prefix(Scope::of_datacenter("dc1").prefix(path))
}

fn cas(path: &str, value: &str, index: u64) -> Operation {
    Operation::Cas { key: key(path), content: value.into(), index }
}

async fn paths(client: &Client, targets: &[Target]) -> Vec<String> {
    let mut paths: Vec<_> = client.read(targets).await.unwrap().iter().map(|(key, _)| key.path.to_string()).collect();
    paths.sort();
    paths
}

async fn refusal(client: &Client, targets: &[Target]) -> Code {
    let error = client.read(targets).await.unwrap_err();
    assert!(!error.is_transient(), "{error}");
    error.to_diagnostic().code
}

#[tokio::test]
async fn reads_carry_bytes_flags_locks_and_any_name() {
    let consul = Consul::start().await;
    let mut odd = vec!["o//double", "o/a?b#c%2F", "o/line\nbreak", "o/größe", "o/Permission denied"];
    let refused = ["/lead", "o/../dots", "o/my%20report", "o/space "];
    if consul.stores_any_name().await {
        odd.extend(refused);
    }
    consul.write(odd.iter().copied().map(|path| (path, Some((path.as_bytes(), 0))))).await;
    consul
        .write([
            ("a/blob", Some((&[0, 255][..], u64::MAX))),
            ("a/empty", Some((&[][..], 0))),
            ("dots", Some((b"x", 0))),
        ])
        .await;
    consul.lock("a/leader").await;
    let client = client(&consul.address(), "");

    let found: BTreeMap<_, _> = client.read(&[under("a/")]).await.unwrap().into_iter().collect();
    assert_eq!(found[&key("a/blob")].content, Content::new([0, 255], u64::MAX));
    assert_eq!(found[&key("a/empty")].content, "".into());
    assert!(found[&key("a/leader")].locked && !found[&key("a/blob")].locked);
    let stand_in = StandIn::start(&consul.address()).await;
    let newer = self::client(&stand_in.address(), "");
    for client in [&client, &newer] {
        for path in odd.iter().copied() {
            assert_eq!(paths(client, &[one(path), one("absent")]).await, [path]);
            assert_eq!(paths(client, &[under(path)]).await, [path]);
            assert!(paths(client, &[one(&format!("{path}/absent"))]).await.is_empty());
        }
    }
    for (key, entry) in newer.read(&[under("")]).await.unwrap() {
        assert_eq!(entry.name_is_refused, refused.contains(&&*key.path), "{key}");
    }
    let error = newer.transact("dc1", &[cas("fine", "", 0), cas("my%20report", "", 0)]).await.unwrap_err();
    assert!(error.to_string().ends_with(r#"refuses the name of the key "my%20report" in dc1"#), "{error}");
    assert_eq!(paths(&client, &[under("")]).await.len(), odd.len() + 4);
    assert!(paths(&client, &[under("nothing/"), one("none"), one("")]).await.is_empty());
}

#[tokio::test]
async fn many_targets_take_few_requests() {
    let consul = Consul::start().await;
    let names: Vec<String> = (0..1000).map(|number| format!("s{number:04}/k")).collect();
    consul.write(names.iter().step_by(2).map(|path| (path.as_str(), Some((&b"v"[..], 0))))).await;
    let present: Vec<String> = names.iter().step_by(2).cloned().collect();
    let proxy = Proxy::start(&consul.address()).await;
    let client = client(&proxy.address(), "");

    assert_eq!(paths(&client, &[one("s0000/k")]).await, ["s0000/k"]);
    assert_eq!(proxy.take_requests().len(), 1);
    assert_eq!(paths(&client, &names.iter().map(|name| under(&name[..6])).collect::<Vec<_>>()).await, present);
    assert!(proxy.take_requests().len() <= 24);
    assert_eq!(paths(&client, &names.iter().map(|name| one(name)).collect::<Vec<_>>()).await, present);
    assert!(proxy.take_requests().len() <= 36);

    let long: Vec<Target> = (0..64).map(|number| one(&format!("{number}{}", "\u{1}".repeat(2000)))).collect();
    assert!(paths(&client, &long).await.is_empty());
    proxy.take_requests();
    assert_eq!(client.denied_writes(&[key("a")]).await, Ok(Vec::new()));
    assert_eq!(client.denied_reads(&[key("a")]).await, Ok(Vec::new()));
    assert!(proxy.take_requests().iter().all(|seen| !seen.target.contains("txn")));
}

#[tokio::test]
async fn a_transaction_commits_whole_or_names_its_conflicts() {
    let consul = Consul::start().await;
    let client = client(&consul.address(), "");
    let outcome = client.transact("dc1", &[cas("m", "1", 0), cas("a", "1", 0), cas("b", "", 0)]).await.unwrap();
    let index = consul.entries().await["m"].modify_index;
    assert_eq!(outcome, Outcome::Committed { index });

    let delete = |index| Operation::DeleteCas { key: key("b"), index };
    let outcome = client.transact("dc1", &[cas("m", "2", index), cas("a", "2", 0), delete(index + 9)]).await;
    assert_eq!(outcome, Ok(Outcome::Conflict { operations: vec![1, 2] }));
    client.transact("dc1", &[cas("m", "2", index), delete(index)]).await.unwrap();
    assert_eq!(consul.keys().await, serde_json::json!({"m": "2", "a": "1"}));

    // A lane's batch checks the marker, which may have moved or gone.
    for marker in ["m", "gone"] {
        let check = Operation::CheckIndex { key: key(marker), index };
        let outcome = client.transact("dc1", &[check, cas("c", "1", 0)]).await;
        assert_eq!(outcome, Ok(Outcome::Conflict { operations: vec![0] }), "{marker}");
    }

    let too_many: Vec<_> = (0..200).map(|number| cas(&number.to_string(), "", 0)).collect();
    assert!(matches!(client.transact("dc1", &too_many).await, Err(Error::TooLarge { .. })));
}

#[test]
fn a_body_stays_within_its_bound() {
    let key = Scope::new("dc1", "p\"", "n\\").key("a\u{1}\"\\é\u{7f}");
    let content = Content::new([0xff; 100], u64::MAX);
    let mut body = Body::with_capacity(0);
    for _ in 0..3 {
        body.push("delete-cas", &key.scope, &key.path, u64::MAX, Some(&content));
    }
    assert!(body.finish().len() <= 3 * Operation::size_bound(&key, Some(&content)) + 2);
}

#[tokio::test]
async fn what_acls_hide_is_an_error() {
    let consul = Consul::start_with_acls().await;
    check_acls(&consul, &consul.address()).await;
}

#[tokio::test]
async fn what_acls_hide_is_an_error_behind_the_stand_in() {
    let consul = Consul::start_with_acls().await;
    let stand_in = StandIn::start(&consul.address()).await;
    let limited = check_acls(&consul, &stand_in.address()).await;
    // Only a newer Consul says that a rule has hidden part of a readable prefix.
    let in_a_transaction: Vec<_> = (0..9).map(|number| under(&format!("r/{number}/"))).chain([under("w/")]).collect();
    assert_eq!(refusal(&limited, &[under("w/")]).await, Code::PermissionDenied);
    assert_eq!(refusal(&limited, &in_a_transaction).await, Code::PermissionDenied);
    assert_eq!(limited.denied_reads(&["w/my%20report", "x/a"].map(key)).await.unwrap(), [key("x/a")]);
}

/// Returns the client of a token that may use only some keys.
async fn check_acls(consul: &Consul, address: &str) -> Client {
    for path in ["w/a", "w/hidden", "r/a", "x/a"] {
        consul.put(path, "1").await;
    }
    let rules =
        r#"key_prefix "w/" {policy = "write"} key_prefix "r/" {policy = "read"} key "w/hidden" {policy = "deny"}"#;
    let token = consul.token(rules).await;
    let limited = client(address, &token);
    assert_eq!(limited.check().await, Ok(()));
    assert_eq!(paths(&limited, &[under("r/"), one("w/a"), one("w/absent")]).await, ["r/a", "w/a"]);

    let siblings: Vec<_> = (0..20).map(|number| under(&format!("w/{number}/"))).chain([under("x/")]).collect();
    let scattered = [[one("w/a"), one("x/a")], [one("w/a"), one("x/absent")]];
    for targets in [&[under("x/")][..], &[under("")], &[one("x/a")], &scattered[0], &scattered[1], &siblings] {
        assert_eq!(refusal(&limited, targets).await, Code::PermissionDenied, "{targets:?}");
    }
    assert_eq!(refusal(&client(address, ""), &[under("w/")]).await, Code::PermissionDenied);
    assert!(matches!(client(address, "unknown").check().await, Err(Error::UnknownToken { .. })));

    let keys = ["w/a", "w/new", "w/hidden", "r/a", "x/new"].map(key);
    assert_eq!(limited.denied_reads(&keys).await.unwrap(), ["w/hidden", "x/new"].map(key));
    assert_eq!(limited.denied_writes(&keys).await.unwrap(), ["w/hidden", "r/a", "x/new"].map(key));
    assert_eq!(limited.check_size(&key("w/a"), 1000, 4000).await, Ok(()));
    let many: Vec<Key> = (0..200).map(|number| key(&format!("w/{number}"))).collect();
    assert_eq!(limited.denied_writes(&many).await, Ok(Vec::new()));
    let error = limited.transact("dc1", &[cas("w/new", "1", 0), cas("r/new", "1", 0)]).await.unwrap_err();
    assert_eq!(error.to_string(), r#"the Consul token may not write "r/new" in dc1"#);
    assert_eq!(consul.entries().await.len(), 4);

    // An agent that is set up without ACLs answers like this, whatever its servers do.
    let proxy = Proxy::start(address).await;
    let disabled = Fault::Before(Action::Answer(401, "ACL support disabled".to_owned()));
    proxy.rule(move |seen| seen.target.contains("/acl/").then(|| disabled.clone()));
    assert_eq!(refusal(&client(&proxy.address(), &token), &[under("x/")]).await, Code::PermissionDenied);
    limited
}

#[tokio::test]
async fn datacenters_are_apart_and_unknown_scopes_are_errors() {
    let (near, far) = Consul::start_two_datacenters().await;
    assert_eq!(client(&far.address(), "").default_datacenter().await.unwrap(), "dc2");
    let client = client(&near.address(), "");
    assert_eq!(client.default_datacenter().await.unwrap(), "dc1");
    let distant = Scope::of_datacenter("dc2").key("a");
    client.transact("dc2", &[Operation::Cas { key: distant.clone(), content: "far".into(), index: 0 }]).await.unwrap();
    let found = client.read(&[one("a"), one("b"), Target::Key(distant.clone())]).await.unwrap();
    assert_eq!(found.into_iter().map(|(key, _)| key).collect::<Vec<_>>(), [distant]);

    for (scope, code) in [
        (Scope::of_datacenter("dc9"), Code::UnknownDatacenter),
        (Scope::new("dc1", "", "team"), Code::Unsupported),
        (Scope::new("dc1", "team", ""), Code::Unsupported),
    ] {
        assert_eq!(refusal(&client, &[Target::Prefix(scope.prefix("a/"))]).await, code, "{scope}");
        assert_eq!(refusal(&client, &["a", "b"].map(|path| Target::Key(scope.key(path)))).await, code, "{scope}");
        let write = [Operation::Cas { key: scope.key("a"), content: "x".into(), index: 0 }];
        assert_eq!(client.transact(scope.datacenter(), &write).await.unwrap_err().to_diagnostic().code, code);
    }
    assert!(near.entries().await.is_empty());
}

#[tokio::test]
async fn a_wrong_address_is_never_an_empty_store() {
    let consul = Consul::start().await;
    let mut addresses = vec![format!("{}/wrong", consul.address())];
    let mut others = Vec::new();
    for (status, body) in [(404, ""), (200, "[]"), (200, "{}"), (200, "<html>"), (302, ""), (401, "")] {
        others.push(Proxy::answering(move |_| (status, body.to_owned())).await);
    }
    addresses.extend(others.iter().map(Proxy::address));
    for address in addresses {
        let client = client(&address, "");
        assert!(client.check().await.is_err_and(|error| !error.is_transient()), "{address}");
        for targets in [&[under("a/")][..], &[under("a b/")], &[one("a")], &[one("a"), one("b")]] {
            assert_eq!(refusal(&client, targets).await, Code::ConsulUnavailable, "{address}");
        }
    }
    let closed = Port::claim();
    assert!(client(&closed.address(), "").check().await.unwrap_err().is_transient());
}

#[tokio::test]
async fn a_write_in_doubt_is_transient_and_sent_once() {
    let consul = Consul::start().await;
    let proxy = Proxy::start(&consul.address()).await;
    let client = client(&proxy.address(), "");
    let answer = |status, text: &str| Action::Answer(status, text.to_owned());
    for (number, action) in
        [Action::Drop, answer(500, "leadership lost"), answer(429, ""), answer(200, "{")].into_iter().enumerate()
    {
        proxy.nth(1, Seen::is_batch, Fault::After(action));
        assert!(client.transact("dc1", &[cas(&number.to_string(), "1", 0)]).await.unwrap_err().is_transient());
        assert_eq!(proxy.take_requests().len(), 1);
    }
    assert_eq!(consul.entries().await.len(), 4);
}

#[tokio::test]
async fn slow_reads_are_bounded_and_do_not_starve_writes() {
    let consul = Consul::start().await;
    let proxy = Proxy::start(&consul.address()).await;
    let client = client(&proxy.address(), "");
    let (gate, is_listing) = (Gate::default(), |seen: &Seen| seen.target.contains("recurse"));
    let hold = Fault::Before(Action::Hold(gate.clone()));
    proxy.rule(move |seen| is_listing(seen).then(|| hold.clone()));
    let mut reads = tokio::task::JoinSet::new();
    for _ in 0..50 {
        let client = client.clone();
        reads.spawn(async move { client.read(&[under("a/")]).await });
    }
    eventually("the reads to fill their pool", async || (proxy.requests().len() >= 12).then_some(())).await;
    client.transact("dc1", &[cas("m", "1", 0)]).await.unwrap();
    assert_eq!(paths(&client, &[one("m")]).await, ["m"]);
    assert_eq!(proxy.requests().iter().filter(|seen| is_listing(seen)).count(), 12);
    gate.release().await;
    assert!(reads.join_all().await.iter().all(Result::is_ok));
}

#[tokio::test]
async fn a_watch_wakes_on_a_change_at_any_depth() {
    let consul = Consul::start().await;
    let client = client(&consul.address(), "");
    let many: Vec<String> = (0..500).map(|number| format!("web/{number}")).collect();
    consul.write(many.iter().map(|path| (path.as_str(), Some((&b""[..], 0))))).await;
    for path in ["web/", "odd dir/"] {
        let prefix = Scope::of_datacenter("dc1").prefix(path);
        let index = client.watch(&prefix, 0, Duration::from_secs(60)).await.unwrap().index;
        assert_eq!(client.watch(&prefix, index, Duration::from_millis(20)).await.unwrap().index, index);
        let deep = format!("{path}a/b/c");
        let (woken, ()) = tokio::join!(client.watch(&prefix, index, Duration::from_secs(60)), consul.put(&deep, "1"));
        assert!(woken.unwrap().index > index);
    }
}

#[tokio::test]
async fn mutual_tls_works_and_its_mistakes_are_named() {
    let consul = Consul::start_with_mutual_tls().await;
    let check = async |changes: &[(&'static str, &str)]| {
        let changes = changes.iter().map(|(name, value)| (*name, (*value).to_owned()));
        client_with(&consul.tls_environment().into_iter().chain(changes).collect::<Vec<_>>())?.check().await
    };
    assert_eq!(check(&[]).await, Ok(()));
    assert_eq!(check(&[("CONSUL_TLS_SERVER_NAME", "server.dc1.consul")]).await, Ok(()));
    assert_eq!(check(&[("CONSUL_CACERT", ""), ("CONSUL_HTTP_SSL_VERIFY", "false")]).await, Ok(()));
    let bare = consul.https_address().replace("https://", "");
    assert_eq!(check(&[("CONSUL_HTTP_ADDR", &bare), ("CONSUL_HTTP_SSL", "true")]).await, Ok(()));

    let plain_port = format!("https://{}", consul.address());
    for change in [("CONSUL_TLS_SERVER_NAME", "other.consul"), ("CONSUL_CACERT", ""), ("CONSUL_HTTP_ADDR", &plain_port)]
    {
        let result = check(&[change]).await;
        assert!(matches!(result, Err(Error::Tls { .. })), "{change:?}: {result:?}");
    }
    // The agent's alert and its closing of the connection race each other, so the kind of error varies.
    assert!(check(&[("CONSUL_CLIENT_CERT", ""), ("CONSUL_CLIENT_KEY", "")]).await.is_err());
    assert!(matches!(check(&[("CONSUL_CLIENT_KEY", "")]).await, Err(Error::Settings(_))));
}

#[tokio::test]
async fn an_address_may_be_a_socket_or_have_a_path() {
    let consul = Consul::start_with_socket().await;
    consul.put("a", "1").await;
    let proxy = Proxy::start_under("/consul", &consul.address()).await;
    for address in [consul.socket_address(), format!("http://{}/consul/", proxy.address())] {
        assert_eq!(paths(&client(&address, ""), &[one("a"), one("b")]).await, ["a"]);
    }
    for address in ["ftp://host", "http://", "http://user:hunter2@host", "host:port", "unix://"] {
        let error = client_with(&[("CONSUL_HTTP_ADDR", address.to_owned())]).err().expect(address);
        assert!(matches!(&error, Error::Settings(text) if !text.contains("hunter2")), "{error}");
    }
}

#[tokio::test]
async fn the_loss_of_the_leader_is_transient() {
    let mut cluster = ConsulCluster::start().await;
    let leader = cluster.leader().await;
    cluster.servers[leader].put("a", "1").await;
    let client = client(&cluster.servers[(leader + 1) % 3].address(), "");
    cluster.servers[leader].process.kill();
    let read =
        async || client.read(&[one("a")]).await.inspect_err(|error| assert!(error.is_transient(), "{error}")).ok();
    assert_eq!(eventually("a new leader", read).await.len(), 1);
}

#[tokio::test]
async fn a_probe_for_write_access_stays_out_of_the_raft_log() {
    let consul = Consul::start_with_acls().await;
    let client = client(&consul.address(), &consul.token(r#"key_prefix "" {policy = "write"}"#).await);
    let index_of_a_write = async |path: &str| {
        consul.put(path, "1").await;
        consul.entries().await[path].modify_index
    };
    let before = index_of_a_write("before").await;
    for _ in 0..50 {
        assert_eq!(client.denied_writes(&[key("a")]).await, Ok(Vec::new()));
    }
    // The agent writes a few entries of its own.
    assert!(index_of_a_write("after").await < before + 25);
}

#[tokio::test]
async fn an_agent_that_has_too_many_connections_is_tried_again_later() {
    let consul = Consul::start().await;
    let stand_in = StandIn::start(&consul.address()).await;
    let client = client(&stand_in.address(), "");
    let mut others = Vec::new();
    for _ in 0..200 {
        others.push(tokio::net::TcpStream::connect(stand_in.address()).await.unwrap());
    }
    let error = client.check().await.unwrap_err();
    assert!(error.is_transient() && error.to_string().contains("too many concurrent connections"), "{error}");
    drop(others);
    eventually("room for a connection", async || client.check().await.ok()).await;
}

#[tokio::test]
async fn clusters_with_other_tls_settings_keep_no_connections_of_their_own() {
    let consul = Consul::start().await;
    let stand_in = StandIn::start(&consul.address()).await;
    let client = |number: usize| {
        let settings = ClientSettings::from_variables(&|_| None).unwrap();
        Client::new(&ClientSettings { address: stand_in.address(), ca_pem: Some(number.to_string()), ..settings })
    };
    let clients: Vec<Client> = (0..12).map(|number| client(number).unwrap()).collect();
    for client in &clients {
        let targets = [one("a")];
        futures_util::future::try_join_all((0..40).map(|_| client.read(&targets))).await.unwrap();
    }
    assert!(stand_in.most_connections_seen() < 100, "{}", stand_in.most_connections_seen());
}
