//! Every page and form of the dashboard, used by every role.

use std::collections::BTreeSet;

use serde_json::json;

use super::routes::Needs::{self, *};
use super::routes::{IN_TEAM, Target, grants_with_a_team, refusal};
use super::start;

/// The page, the action of a form on it or "" to open it, and what that needs.
const PAGES: &[(&str, &str, Needs)] = &[
    ("/", "", AnyToken),
    ("/search", "", AnyToken),
    ("/compare", "", AnyToken),
    ("/rollouts", "", AnyToken),
    ("/new", "", Team),
    ("/new", "create", Team),
    ("/plans/{name}", "", Role("viewer")),
    ("/plans/{name}", "approve", Role("approver")),
    ("/plans/{name}", "reject", Role("approver")),
    ("/plans/{name}", "apply", Role("operator")),
    ("/plans/{name}", "cancel", Role("planner")),
    ("/plans/{name}", "abandon", Role("admin")),
    ("/plans/{name}", "pass", Role("operator")),
    ("/plans/{name}", "again", Role("planner")),
    ("/plans/{name}", "break-readers", Role("planner")),
    ("/workspaces/{name}", "", Role("viewer")),
    ("/workspaces/{name}/history", "", Role("viewer")),
    ("/workspaces/{name}/plans", "", Role("viewer")),
    ("/workspaces/{name}/plans", "plan", Role("planner")),
    ("/workspaces/{name}/readers", "", Role("viewer")),
    ("/workspaces/{name}/drift", "", Role("viewer")),
    ("/workspaces/{name}/overrides", "", Role("viewer")),
    ("/workspaces/{name}/key", "", Role("planner")),
    ("/workspaces/{name}/outputs", "", Role("viewer")),
    ("/workspaces/{name}/outputs", "reveal", Role("admin")),
    ("/workspaces/{name}/graph", "", Role("viewer")),
    ("/workspaces/{name}/configuration", "", Role("planner")),
    ("/workspaces/{name}/configuration", "save", Role("planner")),
    ("/workspaces/{name}/variables", "", Role("planner")),
    ("/workspaces/{name}/variables", "set", Role("planner")),
    ("/workspaces/{name}/variables", "delete", Role("planner")),
    ("/workspaces/{name}/settings", "", Role("viewer")),
    ("/workspaces/{name}/settings", "freeze", Role("operator")),
    ("/workspaces/{name}/settings", "unfreeze", Role("operator")),
    ("/workspaces/{name}/settings", "rules", Role("admin")),
    ("/workspaces/{name}/settings", "guard", Role("admin")),
    ("/workspaces/{name}/settings", "destroy", Role("planner")),
    ("/workspaces/{name}/settings", "rename", Role("admin")),
    ("/workspaces/{name}/settings", "delete", Role("admin")),
    ("/policies", "", AnyToken),
    ("/policies", "save", Team),
    ("/policies", "test", Team),
    ("/policies", "freeze", Team),
    ("/policies", "delete", Team),
    ("/readers", "", Everywhere("admin")),
    ("/readers", "save", Everywhere("admin")),
    ("/tokens", "", Everywhere("admin")),
    ("/tokens", "issue", Everywhere("admin")),
    ("/tokens", "revoke-all", Everywhere("admin")),
    ("/groups", "", Everywhere("admin")),
    ("/groups", "save", Everywhere("admin")),
    ("/variable-sets", "", Team),
    ("/variable-sets", "save", Team),
    ("/issuers", "", Everywhere("admin")),
    ("/issuers", "save", Everywhere("admin")),
    ("/login", "", AnyToken),
    ("/clusters", "", Everywhere("admin")),
    ("/clusters", "save", Everywhere("admin")),
    ("/repositories", "", Everywhere("admin")),
    ("/repositories", "save", Everywhere("admin")),
    ("/teams", "", Team),
    ("/teams", "save", Everywhere("admin")),
    ("/teams", "delete", Everywhere("admin")),
    ("/changes", "", AnyToken),
    ("/changes", "erase", Everywhere("admin")),
    ("/changes", "purge", Everywhere("admin")),
    ("/changes.csv", "", AnyToken),
    ("/audit", "", AdminSomewhere),
    ("/audit.csv", "", AdminSomewhere),
];
/// `dashboard::session`, `identity` and `rollouts::review` test these.
const WITHOUT_A_ROLE: [&str; 7] =
    ["/rollouts/{name}", "/sign-in", "/sign-in/start", "/sign-in/callback", "/sign-out", "/events", "/assets/{name}"];

#[tokio::test]
async fn each_page_and_form_needs_the_role_that_the_table_gives_it() {
    let route = regex::Regex::new(r#"\.route\(\s*"([^"]+)""#).unwrap();
    let routed = route.captures_iter(include_str!("../../../src/features/pages.rs")).map(|found| found[1].to_owned());
    let tabled = PAGES.iter().map(|(page, ..)| *page).chain(WITHOUT_A_ROLE).map(str::to_owned);
    assert_eq!(tabled.collect::<BTreeSet<_>>(), routed.collect(), "the table must have every page");

    let (_consul, server) = start().await;
    let mut visitors = Vec::new();
    for grant in grants_with_a_team(&server).await {
        visitors.push((grant, server.sign_in(server.issue(grant.0, &[grant]).await["token"].as_str().unwrap()).await));
    }
    for &(page, action, needs) in PAGES {
        let targets = [Target::new(&server, "own").await, Target::new(&server, "other").await];
        let mut calls: Vec<_> =
            visitors.iter().flat_map(|visitor| targets.iter().map(move |to| (visitor, to))).collect();
        // The refused go first, so that the audit log can show that they did nothing.
        calls.sort_by_key(|((grant, _), target)| refusal(Some(*grant), needs, target).is_none());
        let before = server.get("/v1/audit?limit=1").await.ok();
        for ((grant, visitor), target) in calls {
            let name = if page.starts_with("/plans") { &target.plan } else { &target.workspace };
            let (path, config) = (page.replace("{name}", name), json!({"format": "kv"}).to_string());
            let own_name = if grant.1 == IN_TEAM { "crew-size" } else { "size" };
            let fields = [
                ("do", action),
                ("name", own_name),
                ("target", own_name),
                ("workspaces", own_name),
                ("start", "empty"),
                ("grants", "viewer *"),
                ("reason", "Release"),
                ("config", &config),
                ("confirmation", &target.workspace),
            ];
            let reply = if action.is_empty() { visitor.get(&path).await } else { visitor.post(&path, &fields).await };
            let what = format!("{action} {path} as {grant:?} is answered with {}", reply.status);
            match refusal(Some(*grant), needs, target) {
                Some(status) => {
                    assert_eq!(reply.status, status, "{what}");
                    assert_eq!(server.get("/v1/audit?limit=1").await.ok(), before, "{what}");
                }
                None if action.is_empty() => assert_eq!(reply.status, 200, "{what}"),
                None => assert!(reply.status != 403 && reply.status < 500, "{what}"),
            }
        }
    }
}
