//! The ways to reach Consul, and the ways not to. A read that fails is never taken for an empty store.

use serde_json::{Value, json};

use super::assert_applied;
use crate::support::{APP, Api, Consul, Port, Proxy, Server, StandIn, codes, create_app, owning};

/// The policy that the manual gives.
fn least_policy() -> &'static str {
    let manual = include_str!("../../../docs/operations.md");
    manual.split_once("```hcl\n").and_then(|(_, rest)| rest.split_once("```")).expect("the manual has a policy").0
}

async fn serve(server: Server) -> Server {
    let server = server.run().await;
    create_app(&server).await;
    server
}

async fn failed_plan(api: &Api, config: Value) -> Value {
    api.put(&format!("{APP}/config"), config).await.ok();
    let plan = api.plan("app", json!({})).await;
    assert_eq!(plan["status"], "errored", "{plan}");
    plan
}

#[tokio::test]
async fn the_least_policy_is_enough_and_less_is_an_error() {
    let consul = Consul::start_with_acls().await;
    check_policies(&consul, &consul.address()).await;
}

#[tokio::test]
async fn the_least_policy_is_enough_and_less_is_an_error_behind_the_stand_in() {
    let consul = Consul::start_with_acls().await;
    let stand_in = StandIn::start(&consul.address()).await;
    check_policies(&consul, &stand_in.address()).await;
}

async fn check_policies(consul: &Consul, address: &str) {
    let with_rules =
        async |rules: &str| serve(Server::configure(address).env("CONSUL_HTTP_TOKEN", consul.token(rules).await)).await;
    let rule = |prefix: &str, policy: &str| format!("key_prefix \"{prefix}\" {{ policy = \"{policy}\" }}\n");
    let keys = json!({"app/a": "1", "app/hidden/b": "2"});

    let server = with_rules(least_policy()).await;
    assert_applied(&server, consul, &server.applied(&keys).await, &keys).await;

    for rules in [
        rule("_kvplan/", "write"),
        rule("_kvplan/", "write") + &rule("app/", "read"),
        rule("app/", "write"),
        least_policy().to_owned() + &rule("app/hidden/", "deny"),
    ] {
        let plan = failed_plan(&*with_rules(&rules).await, owning(&json!({"app/a": "3", "app/hidden/b": "4"}))).await;
        assert_eq!(codes(&plan)[0], "permission_denied", "{rules}{plan}");
    }
    let stranger = Server::configure(address).env("CONSUL_HTTP_TOKEN", uuid::Uuid::new_v4().to_string());
    assert_eq!(codes(&failed_plan(&*serve(stranger).await, owning(&keys)).await), ["permission_denied"]);
    assert_eq!(consul.keys().await, keys);
}

#[tokio::test]
async fn mutual_tls_works_and_needs_the_certificate() {
    let consul = Consul::start_with_mutual_tls().await;
    let with_all_but = async |left_out: &[&str]| {
        let variables = consul.tls_environment().into_iter().filter(|(name, _)| !left_out.contains(name));
        serve(variables.fold(Server::configure(""), |server, (name, value)| server.env(name, value))).await
    };
    let keys = json!({"app/a": "1"});
    for left_out in [&["CONSUL_CLIENT_CERT", "CONSUL_CLIENT_KEY"][..], &["CONSUL_CACERT"]] {
        assert_eq!(codes(&failed_plan(&*with_all_but(left_out).await, owning(&keys)).await), ["consul_unavailable"]);
    }
    let server = with_all_but(&[]).await;
    assert_applied(&server, &consul, &server.applied(&keys).await, &keys).await;
}

#[tokio::test]
async fn a_unix_socket_works() {
    let consul = Consul::start_with_socket().await;
    let (server, keys) = (serve(Server::configure(&consul.socket_address())).await, json!({"app/a": "1"}));
    assert_applied(&server, &consul, &server.applied(&keys).await, &keys).await;
}

#[tokio::test]
async fn what_is_not_a_running_consul_is_not_an_empty_one() {
    let nobody = Port::claim();
    let not_found = Proxy::answering(|_| (404, String::new())).await;
    let web_site = Proxy::answering(|_| (200, "<html>Welcome</html>".to_owned())).await;
    let empty_list = Proxy::answering(|_| (200, "[]".to_owned())).await;
    for address in [nobody.address(), not_found.address(), web_site.address(), empty_list.address()] {
        let server = serve(Server::configure(&address)).await;
        let plan = failed_plan(&server, owning(&json!({"app/a": "1"}))).await;
        assert_eq!(codes(&plan), ["consul_unavailable"]);
        assert!(plan["diagnostics"].to_string().contains(&address), "{plan}");
        server.get(&format!("{APP}/export?prefix=app/")).await.problem(502, "consul_unavailable");
    }
}

#[tokio::test]
async fn a_place_that_consul_does_not_have_is_named() {
    let consul = Consul::start().await;
    let server = serve(Server::configure(&consul.address())).await;
    let in_namespace = "resource \"consul_key_prefix\" \"a\" {\n  namespace = \"team\"\n  path_prefix = \"app/\"\n  \
                        subkeys = { a = 1 }\n}\n";
    for (config, named) in [
        (json!({"format": "kv", "datacenter": "nowhere", "keys": {"app/a": "1"}}), "nowhere"),
        (json!({"format": "terraform", "files": {"main.tf": in_namespace}}), "namespace"),
    ] {
        let plan = failed_plan(&server, config).await;
        assert!(plan["diagnostics"][0].to_string().contains(named), "{plan}");
    }
    assert!(consul.entries_under("").await.is_empty());
}
