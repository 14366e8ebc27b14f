//! Every route of the OpenAPI document, called by every kind of caller.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use self::Needs::*;
use super::{create, kv, start};
use crate::support::{Api, Consul, Reply, Repository};

const ROLES: [&str; 5] = ["viewer", "planner", "approver", "operator", "admin"];

#[derive(Clone, Copy, Debug)]
pub enum Needs {
    Nothing,
    /// A forge's or an issuer's signature, for which no token stands in.
    Signature,
    AnyToken,
    /// This role on the workspace that the path names, or whose plan it names.
    Role(&'static str),
    /// This role on `*`.
    Everywhere(&'static str),
    AdminSomewhere,
    /// `admin` on `*`, or on names within a team.
    Team,
}

/// The glob of a team's admin. It matches the targets that `own-*` does, but only this one reaches into the team.
pub const IN_TEAM: &str = "{own,crew}-*";

/// The route, what it needs, and the status for a caller who has that.
const ROUTES: &[(&str, Needs, u16)] = &[
    ("GET /healthz", Nothing, 200),
    ("GET /readyz", Nothing, 200),
    ("GET /metrics", Everywhere("viewer"), 200),
    ("GET /v1/events", AnyToken, 200),
    ("GET /v1/whoami", AnyToken, 200),
    ("GET /v1/audit", AdminSomewhere, 200),
    ("GET /v1/search?value=a", AnyToken, 200),
    ("GET /v1/diff?left={name}&right={name}", Role("viewer"), 200),
    ("GET /v1/workspaces/{name}/overrides", Role("viewer"), 200),
    ("GET /v1/workspaces", AnyToken, 200),
    ("POST /v1/workspaces", Team, 201),
    ("GET /v1/workspaces/{name}", Role("viewer"), 200),
    ("DELETE /v1/workspaces/{name}", Role("admin"), 204),
    ("POST /v1/workspaces/{name}/rename", Role("admin"), 200),
    ("GET /v1/deleted-workspaces", AdminSomewhere, 200),
    ("GET /v1/changes", AnyToken, 200),
    // No plan has shown the path.
    ("POST /v1/erasures", Everywhere("admin"), 404),
    ("GET /v1/teams", Team, 200),
    ("PUT /v1/teams/{name}", Everywhere("admin"), 201),
    ("GET /v1/teams/{name}", Team, 200),
    ("DELETE /v1/teams/{name}", Everywhere("admin"), 204),
    ("GET /v1/workspaces/{name}/settings", Role("viewer"), 200),
    ("PATCH /v1/workspaces/{name}/settings", Role("admin"), 200),
    ("GET /v1/workspaces/{name}/lock", Role("viewer"), 200),
    ("PUT /v1/workspaces/{name}/lock", Role("operator"), 200),
    ("DELETE /v1/workspaces/{name}/lock", Role("operator"), 204),
    // The workspace has no source.
    ("POST /v1/workspaces/{name}/sync", Role("planner"), 409),
    ("GET /v1/workspaces/{name}/config", Role("planner"), 200),
    ("PUT /v1/workspaces/{name}/config", Role("planner"), 201),
    ("GET /v1/workspaces/{name}/configs", Role("planner"), 200),
    ("GET /v1/workspaces/{name}/configs/{version}", Role("planner"), 200),
    ("GET /v1/workspaces/{name}/export", Role("planner"), 200),
    ("GET /v1/workspaces/{name}/variables", Role("planner"), 200),
    ("PUT /v1/workspaces/{name}/variables/{variable}", Role("planner"), 200),
    ("DELETE /v1/workspaces/{name}/variables/{variable}", Role("planner"), 204),
    ("GET /v1/workspaces/{name}/graph", Role("viewer"), 200),
    ("GET /v1/workspaces/{name}/state/resources", Role("viewer"), 200),
    ("GET /v1/workspaces/{name}/state/keys", Role("viewer"), 200),
    ("GET /v1/workspaces/{name}/outputs", Role("viewer"), 200),
    ("GET /v1/workspaces/{name}/outputs?reveal=true", Role("admin"), 200),
    ("GET /v1/workspaces/{name}/readers", Role("viewer"), 200),
    ("GET /v1/workspaces/{name}/drift", Role("viewer"), 200),
    ("GET /v1/workspaces/{name}/history?path=a", Role("viewer"), 200),
    ("GET /v1/workspaces/{name}/plans", Role("viewer"), 200),
    ("POST /v1/workspaces/{name}/plans?wait=60", Role("planner"), 201),
    ("GET /v1/plans/{id}", Role("viewer"), 200),
    ("GET /v1/plans/{id}/changes", Role("viewer"), 200),
    ("GET /v1/plans/{id}/readers", Role("viewer"), 200),
    ("POST /v1/plans/{id}/approve", Role("approver"), 200),
    ("POST /v1/plans/{id}/reject", Role("approver"), 200),
    ("POST /v1/plans/{id}/apply?wait=60", Role("operator"), 200),
    ("DELETE /v1/plans/{id}/schedule", Role("operator"), 200),
    ("POST /v1/plans/{id}/cancel", Role("planner"), 200),
    // The plan is not applying.
    ("POST /v1/plans/{id}/abandon", Role("admin"), 409),
    // The plan has no verification.
    ("POST /v1/plans/{id}/verification", Role("operator"), 409),
    ("POST /v1/plans/{id}/pause", Role("operator"), 409),
    ("POST /v1/plans/{id}/resume", Role("operator"), 409),
    // What a rollout needs depends on its workspaces, which `rollouts::review` tests.
    ("GET /v1/rollouts", AnyToken, 200),
    ("POST /v1/rollouts", AnyToken, 422),
    ("GET /v1/rollouts/{id}", AnyToken, 404),
    ("GET /v1/rollouts/{id}/changes", AnyToken, 404),
    ("POST /v1/rollouts/{id}/approve", AnyToken, 404),
    ("POST /v1/rollouts/{id}/start", AnyToken, 404),
    ("DELETE /v1/rollouts/{id}/schedule", AnyToken, 404),
    ("POST /v1/rollouts/{id}/cancel", AnyToken, 404),
    ("GET /v1/tokens", Everywhere("admin"), 200),
    ("POST /v1/tokens", Everywhere("admin"), 201),
    ("DELETE /v1/tokens/{id}", Everywhere("admin"), 204),
    ("POST /v1/tokens/revoke", Everywhere("admin"), 200),
    ("POST /v1/tokens/exchange", Signature, 200),
    // Nobody has confirmed it.
    ("POST /v1/tokens/login", Nothing, 202),
    // The token is not a login's.
    ("POST /v1/tokens/logout", AnyToken, 409),
    ("GET /v1/groups", Everywhere("admin"), 200),
    ("PUT /v1/groups/{name}", Everywhere("admin"), 201),
    ("GET /v1/groups/{name}", Everywhere("admin"), 200),
    ("DELETE /v1/groups/{name}", Everywhere("admin"), 204),
    ("GET /v1/variable-sets", Team, 200),
    ("PUT /v1/variable-sets/{name}", Team, 201),
    ("GET /v1/variable-sets/{name}", Team, 200),
    // The set has no Vault.
    ("POST /v1/variable-sets/{name}/check", Team, 422),
    ("DELETE /v1/variable-sets/{name}", Team, 204),
    ("GET /v1/readers", Everywhere("admin"), 200),
    ("PUT /v1/readers/{name}", Everywhere("admin"), 201),
    ("GET /v1/readers/{name}", Everywhere("admin"), 200),
    ("DELETE /v1/readers/{name}", Everywhere("admin"), 204),
    ("GET /v1/setup", Team, 200),
    ("POST /v1/setup/plan", Team, 200),
    ("POST /v1/setup/apply", Team, 200),
    ("GET /v1/issuers", Everywhere("admin"), 200),
    ("PUT /v1/issuers/{name}", Everywhere("admin"), 201),
    ("GET /v1/issuers/{name}", Everywhere("admin"), 200),
    ("DELETE /v1/issuers/{name}", Everywhere("admin"), 204),
    ("GET /v1/policies", AnyToken, 200),
    ("GET /v1/policies/{name}", AnyToken, 404),
    ("POST /v1/policies/{name}/test", Team, 200),
    ("PUT /v1/policies/{name}", Team, 201),
    ("DELETE /v1/policies/{name}", Team, 204),
    ("GET /v1/clusters", Everywhere("admin"), 200),
    ("PUT /v1/clusters/{name}", Everywhere("admin"), 201),
    ("GET /v1/clusters/{name}", Everywhere("admin"), 200),
    ("POST /v1/clusters/{name}/check", Everywhere("admin"), 200),
    ("DELETE /v1/clusters/{name}", Everywhere("admin"), 204),
    ("GET /v1/repositories", Everywhere("admin"), 200),
    ("PUT /v1/repositories/{name}", Everywhere("admin"), 201),
    ("GET /v1/repositories/{name}", Everywhere("admin"), 200),
    ("POST /v1/repositories/{name}/sync?wait=60", Everywhere("admin"), 200),
    ("POST /v1/repositories/{name}/hook", Signature, 202),
    ("POST /v1/repositories/{name}/check", Everywhere("admin"), 200),
    ("DELETE /v1/repositories/{name}", Everywhere("admin"), 204),
];

struct Caller {
    api: Api,
    /// A role and a glob. `None` has no token that counts.
    grant: Option<(&'static str, &'static str)>,
}

/// A workspace with a variable and an approved plan.
pub struct Target {
    pub workspace: String,
    pub plan: String,
}

/// What the administration's routes are given.
struct Things {
    consul: Consul,
    repository: Repository,
    spare_token: String,
}

#[tokio::test]
async fn each_route_needs_the_role_that_the_table_gives_it() {
    let (consul, server) = start().await;
    let document = server.with_token("").get("/openapi.json").await.ok();
    let tabled = ROUTES.iter().map(|(route, ..)| route.split('?').next().unwrap().to_owned());
    assert_eq!(tabled.collect::<BTreeSet<_>>(), documented(&document), "the table must have every route");

    let mut callers = Vec::from(["", "kvp_wrong"].map(|token| Caller { api: server.with_token(token), grant: None }));
    for grant in grants_with_a_team(&server).await {
        callers.push(Caller { api: server.person(grant.0, &[grant]).await, grant: Some(grant) });
    }
    let spare_token = server.issue("spare", &[("viewer", "none")]).await["id"].as_str().unwrap().to_owned();
    let things = Things { consul, repository: Repository::init(), spare_token };
    let targets = [Target::new(&server, "own").await, Target::new(&server, "other").await];

    for &(route, needs, success) in ROUTES {
        let targets = if matches!(needs, Role(_)) { &targets[..] } else { &targets[..1] };
        let calls = callers.iter().flat_map(|caller| targets.iter().map(move |target| (caller, target)));
        let (refused, allowed): (Vec<_>, Vec<_>) =
            calls.partition(|(caller, target)| refusal(caller.grant, needs, target).is_some());

        let newest_entry = async || server.get("/v1/audit?limit=1").await.ok();
        let before = newest_entry().await;
        for (caller, target) in refused {
            let (reply, status) =
                (call(caller, route, target, &things).await, refusal(caller.grant, needs, target).unwrap());
            let what = format!("{route} on {} as {:?}: {}", target.workspace, caller.grant, reply.text);
            assert_eq!(reply.status, status, "{what}");
            let role = if let Role(role) | Everywhere(role) = needs { role } else { "admin" };
            assert!(status != 403 || reply.text.contains(&format!("the {role} role")), "{what}");
            // Whoever knows only a plan's id does not learn its workspace's name.
            assert!(!route.contains("/plans/") || status != 404 || !reply.text.contains("other-"), "{what}");
        }
        assert_eq!(newest_entry().await, before, "a refused {route} changed something");

        for (caller, target) in allowed {
            let fresh;
            let mut target = target;
            if matches!(needs, Role(_)) && !route.starts_with("GET") {
                fresh = Target::new(&server, target.workspace.split('-').next().unwrap()).await;
                target = &fresh;
            }
            let reply = call(caller, route, target, &things).await;
            assert_eq!(reply.status, success, "{route} on {} as {:?}: {}", target.workspace, caller.grant, reply.text);
        }
    }
}

/// Each role on some names and on all, and the admin of the team `crew`, which this saves.
pub async fn grants_with_a_team(admin: &Api) -> Vec<(&'static str, &'static str)> {
    admin.put("/v1/teams/crew", json!({"workspaces": ["crew-*"], "prefixes": ["crew/"]})).await.ok();
    ROLES.into_iter().flat_map(|role| [(role, "own-*"), (role, "*")]).chain([("admin", IN_TEAM)]).collect()
}

pub fn documented(document: &Value) -> BTreeSet<String> {
    let paths = document["paths"].as_object().unwrap().iter();
    let methods =
        |item: &Value| item.as_object().unwrap().keys().map(|method| method.to_uppercase()).collect::<Vec<_>>();
    paths.flat_map(|(path, item)| methods(item).into_iter().map(move |method| format!("{method} {path}"))).collect()
}

async fn call(caller: &Caller, route: &str, target: &Target, things: &Things) -> Reply {
    let (method, template) = route.split_once(' ').unwrap();
    let id = if template.starts_with("/v1/tokens") { &things.spare_token } else { &target.plan };
    // What a team's admin makes is the team's, and lies beside what the others make.
    let is_in_team = caller.grant.is_some_and(|(_, glob)| glob == IN_TEAM);
    let is_teams_own = is_in_team
        && ["/v1/teams", "/v1/policies", "/v1/variable-sets"].iter().any(|start| template.starts_with(start));
    let covered = if is_in_team { "crew-new" } else { "new" };
    let path = template.replace("{name}", if is_teams_own { "crew" } else { &target.workspace }).replace("{id}", id);
    let path = path.replace("{version}", "1").replace("{variable}", "size");
    let body = match (method, template.rsplit_once("/v1/").map_or("", |(_, rest)| rest)) {
        ("POST", "workspaces") => json!({"name": covered}),
        ("POST", "workspaces/{name}/rename") => json!({"name": format!("{}-renamed", target.workspace)}),
        ("POST", "erasures") => json!({"path": "none"}),
        ("PUT", "teams/{name}") => json!({"workspaces": ["band-*"], "prefixes": ["band/"]}),
        ("PATCH", "workspaces/{name}/settings") => json!({"required_approvals": 2}),
        ("PUT", "workspaces/{name}/lock") => json!({"reason": "Release"}),
        ("PUT", "workspaces/{name}/config") => kv(json!({})),
        ("PUT", "workspaces/{name}/variables/{variable}") => json!({"value": 2}),
        ("POST", "plans/{id}/verification") => json!({"status": "passed", "comment": "Fine"}),
        ("POST", "rollouts") => json!({"workspaces": []}),
        ("POST", "tokens") => json!({"subject": "new", "grants": [{"role": "viewer", "workspaces": "*"}]}),
        ("POST", "tokens/revoke") => json!({"subject": "new"}),
        ("POST", "tokens/exchange") => json!({"jwt": "a.b.c"}),
        ("POST", "tokens/login") => json!({"secret": "s"}),
        ("PUT", "variable-sets/{name}") => json!({"workspaces": [covered]}),
        ("POST", "setup/plan" | "setup/apply") => json!({"setup": {}}),
        ("PUT", "readers/{name}") => json!({"kind": "traefik"}),
        ("PUT", "groups/{name}") => json!({"grants": []}),
        ("PUT", "issuers/{name}") => json!({"issuer": "https://example.invalid", "audience": "a", "trusts": []}),
        ("PUT", "policies/{name}") | ("POST", "policies/{name}/test") => {
            json!({"workspaces": [format!("{covered}-none")]})
        }
        ("PUT", "clusters/{name}") => json!({"address": things.consul.address()}),
        ("PUT", "repositories/{name}") => {
            json!({"url": things.repository.url(), "forge": "gitea", "webhook_secret": "s"})
        }
        _ => json!({}),
    };
    let request = caller.api.request(method.parse().unwrap(), &path);
    let response = if method == "GET" { request } else { request.json(&body) }.send().await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let is_endless = headers.get("content-type").is_some_and(|kind| kind == "text/event-stream");
    let text = if is_endless { String::new() } else { response.text().await.unwrap() };
    Reply { status, headers, text, json: Value::Null }
}

/// The rules of docs/security.md, written a second time.
pub fn refusal(grant: Option<(&str, &str)>, needs: Needs, target: &Target) -> Option<u16> {
    let Some((role, glob)) = grant else {
        return (!matches!(needs, Nothing)).then_some(401);
    };
    let has = |needed| needed == "viewer" || needed == role || role == "admin";
    match needs {
        Nothing | AnyToken => None,
        Signature => Some(401),
        Role(_) if glob != "*" && !target.workspace.starts_with("own-") => Some(404),
        Role(needed) => (!has(needed)).then_some(403),
        Everywhere(needed) => (!has(needed) || glob != "*").then_some(403),
        AdminSomewhere => (role != "admin").then_some(403),
        Team => (role != "admin" || !["*", IN_TEAM].contains(&glob)).then_some(403),
    }
}

impl Target {
    pub async fn new(admin: &Api, team: &str) -> Self {
        let workspace = format!("{team}-{}", fastrand::u64(..));
        create(admin, &workspace, kv(json!({format!("{workspace}/a"): 1})), json!({"required_approvals": 0})).await;
        admin.put(&format!("/v1/workspaces/{workspace}/variables/size"), json!({"value": 1})).await.ok();
        let plan = admin.plan(&workspace, json!({})).await["id"].as_str().unwrap().to_owned();
        Self { workspace, plan }
    }
}
