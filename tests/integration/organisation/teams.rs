//! A team's admin serves the team, and gets no further.

use serde_json::{Value, json};

use super::{Site, confirm, each, kv};
use crate::support::{ADMIN_TOKEN, assert_holds, codes};

on_both_databases!(
    a_team_makes_its_workspaces_within_its_bounds,
    a_team_has_its_own_policies_and_sets_and_touches_no_others,
    a_teams_setup_file_prunes_only_what_is_the_teams,
    teams_do_not_overlap_and_narrowing_names_who_falls_outside,
);

/// Saves the team `pay`, and returns the token of its admin.
async fn found_pay(site: &Site) -> String {
    site.run("team set pay --workspaces *-pay-* --prefix dev/pay/ --prefix prod/pay/ --repository infra --job pay-*");
    site.token("pia", &[("admin", "*-pay-*"), ("admin", "loose-*")]).await
}

fn source(repository: &str) -> Value {
    json!({"repository": repository, "format": "tree", "root": "pay", "prefix": "prod/pay/git/"})
}

async fn a_team_makes_its_workspaces_within_its_bounds(site: Site) {
    let token = found_pay(&site).await;
    let pia = site.with_token(&token);
    site.put("/v1/clusters/other", json!({"address": site.consul.address()})).await.ok();
    let other = json!({"url": site.repository.url(), "forge": "gitea", "webhook_secret": "s", "poll_seconds": 0});
    site.put("/v1/repositories/other", other).await.ok();
    site.consul.put("prod/web/password", "theirs").await;
    site.consul.put("prod/pay/old", "ours").await;

    site.run_as(&token, "workspace create prod-pay-api").unwrap();
    assert_eq!(pia.get("/v1/workspaces/prod-pay-api").await.ok()["team"], "pay");
    for name in ["loose-one", "prod-web-api"] {
        pia.post("/v1/workspaces", json!({"name": name})).await.problem(403, "forbidden");
    }
    let neighbour = site.person("wes", &[("admin", "*-web-*")]).await;
    neighbour.post("/v1/workspaces", json!({"name": "a-web-pay-b"})).await.problem(403, "forbidden");
    let address = format!("http://{}/", site.consul.address());
    for settings in [
        json!({"allowed_prefixes": ["prod/web/"]}),
        json!({"allowed_prefixes": ["prod/pay"]}),
        json!({"allowed_prefixes": [""]}),
        json!({"cluster": "other"}),
        json!({"source": source("other")}),
        json!({"source": {"repository": "infra", "format": "tree", "prefix": "prod/web/"}}),
        json!({"notifications": [{"url": address}]}),
        json!({"verify": {"prometheus": [{"url": address, "query": "up"}]}}),
        json!({"verify": {"http": [{"url": address}]}}),
        json!({"verify": {"canary": {"jobs": ["pay-api", "web"]}}}),
    ] {
        pia.patch("/v1/workspaces/prod-pay-api/settings", settings.clone()).await.problem(403, "forbidden");
        pia.post("/v1/workspaces", json!({"name": "dev-pay-x", "settings": settings})).await.problem(403, "forbidden");
    }

    let canary = |job: &str| json!({"verify": {"canary": {"jobs": [job]}}});
    pia.post("/v1/workspaces", json!({"name": "dev-pay-api", "settings": canary("pay-api")})).await.ok();
    pia.patch("/v1/workspaces/dev-pay-api/settings", canary("default/pay-db")).await.ok();

    // With no prefixes of its own it has the team's: it may take over a key there, and nothing elsewhere.
    pia.put("/v1/workspaces/prod-pay-api/config", kv(json!({"prod/pay/old": "new"}))).await.ok();
    pia.converge("prod-pay-api").await;
    for path in ["prod/web/password", "empty/key"] {
        pia.put("/v1/workspaces/prod-pay-api/config", kv(json!({path: "x"}))).await.ok();
        assert_eq!(codes(&pia.plan("prod-pay-api", json!({})).await), ["path_not_allowed"]);
    }
    assert!(!pia.get("/v1/workspaces/prod-pay-api/export?prefix=prod/web/").await.text.contains("theirs"));

    site.repository.commit("Start", &[("pay/size", "3")]);
    let settings = json!({"allowed_prefixes": ["prod/pay/git/"], "source": source("infra")});
    pia.post("/v1/workspaces", json!({"name": "prod-pay-git", "settings": settings})).await.ok();
    pia.post("/v1/workspaces/prod-pay-git/sync?wait=60", json!({})).await.ok();
    pia.converge("prod-pay-git").await;
    let keys = json!({"prod/pay/git/size": "3", "prod/pay/old": "new", "prod/web/password": "theirs"});
    assert_eq!(site.consul.keys().await, keys);

    let rename = async |to: &str| pia.post("/v1/workspaces/prod-pay-git/rename", json!({"name": to})).await;
    rename("loose-git").await.problem(403, "forbidden");
    rename("prod-pay-tree").await.ok();
    pia.delete("/v1/workspaces/prod-pay-tree?forget=true&purge=true").await.problem(403, "forbidden");
    pia.delete("/v1/workspaces/prod-pay-tree?forget=true").await.ok();

    let browser = site.sign_in(&token).await;
    browser.submit("/new", &[("do", "create"), ("name", "dev-pay-page"), ("start", "empty")]).await;
    browser.submit("/workspaces/dev-pay-page/settings", &[("do", "guard"), ("jobs", "pay-page")]).await;
    assert_holds(browser.page("/teams").await, &["prod/pay/", "dev-pay-page"]);
    assert_holds(browser.page("/workspaces/dev-pay-page").await, &["Team pay"]);
    assert_eq!(site.audited("team.put").await[0]["detail"]["prefixes"], json!(["dev/pay/", "prod/pay/"]));
    let narrowed = site.run("team set pay --workspaces *-pay-* --prefix dev/pay/ --prefix prod/pay/ --job pay-db");
    assert_holds(&narrowed, &["dev-pay-page falls outside the team by the job \"pay-page\""]);
    assert!(!narrowed.contains("dev-pay-api"), "{narrowed}");
}

async fn a_team_has_its_own_policies_and_sets_and_touches_no_others(site: Site) {
    let token = found_pay(&site).await;
    let pia = site.with_token(&token);
    site.create("prod-pay-api", json!({"required_approvals": 0})).await;
    site.put("/v1/workspaces/prod-pay-api/config", kv(json!({"prod/pay/a": 1}))).await.ok();

    site.run_as(&token, "freeze prod-pay-* --until 2h -m Sale").unwrap();
    let plan = pia.plan("prod-pay-api", json!({})).await;
    pia.act(&plan, "apply").await.problem(409, "frozen");
    site.run_as(&token, "unfreeze prod-pay-*").unwrap();
    assert_holds(site.run_as(&token, "freeze prod-* --until 2h -m Sale").unwrap_err(), &["admin"]);

    // What an admin on * has made stays, although it covers only the team's workspaces.
    site.run("freeze prod-pay-* --until 2h -m Audit");
    site.run_as(&token, "unfreeze prod-pay-*").unwrap_err();
    for kind in ["policies", "variable-sets"] {
        let own = json!({"workspaces": ["prod-pay-*"]});
        site.put(&format!("/v1/{kind}/central"), own.clone()).await.ok();
        pia.put(&format!("/v1/{kind}/central"), own.clone()).await.problem(403, "forbidden");
        pia.delete(&format!("/v1/{kind}/central")).await.problem(403, "forbidden");
        for wide in ["prod-*", "*-pay*", "loose-*"] {
            pia.put(&format!("/v1/{kind}/ours"), json!({"workspaces": [wide]})).await.problem(403, "forbidden");
        }
        assert_eq!(pia.put(&format!("/v1/{kind}/ours"), own).await.ok()["team"], "pay");
        pia.delete(&format!("/v1/{kind}/ours")).await.ok();
    }
    pia.act(&plan, "apply").await.problem(409, "frozen");
    // Nor do the keys get out from under a policy by being forgotten, and adopted elsewhere.
    site.create("dev-pay-db", json!({})).await;
    site.write("dev-pay-db", json!({"dev/pay/db": 1})).await;
    site.run("freeze dev-* --until 2h -m Audit");
    pia.delete("/v1/workspaces/dev-pay-db?forget=true").await.problem(409, "sheds_policy");
    site.delete("/v1/workspaces/dev-pay-db?forget=true").await.ok();

    let set = |password: &str| json!({"workspaces": ["*-pay-*"], "variables": {"password": {"value": password, "sensitive": true}}});
    pia.put("/v1/variable-sets/ours", set("first")).await.ok();
    assert_eq!(pia.put("/v1/variable-sets/ours", set("second")).await.ok()["version"], 2);
    assert_eq!(each(&pia.items("/v1/variable-sets").await, "/name"), json!(["ours"]));
    let vault = json!({"address": format!("http://{}", site.consul.address()), "token": "t"});
    pia.put("/v1/variable-sets/ours", json!({"workspaces": ["*-pay-*"], "vault": vault}))
        .await
        .problem(403, "forbidden");
}

async fn a_teams_setup_file_prunes_only_what_is_the_teams(site: Site) {
    let token = found_pay(&site).await;
    for name in ["dev-pay-old", "dev-web-api", "loose-one"] {
        site.create(name, json!({})).await;
    }
    site.put("/v1/policies/central", json!({"workspaces": ["*-pay-*"]})).await.ok();
    let names = async |kind: &str| each(&site.items(&format!("/v1/{kind}")).await, "/name");

    for (text, reason) in [
        ("workspaces: [{name: dev-web-new}]", "admin"),
        ("workspaces: [{name: dev-pay-a, settings: {allowed_prefixes: [dev/]}}]", "outside the team"),
        ("policies: {central: {workspaces: [dev-pay-a]}}", "not your team's"),
        ("teams: {pay: {workspaces: ['*-pay-*'], prefixes: [dev/]}}", "admin"),
        ("groups: {friends: {grants: []}}", "admin"),
    ] {
        site.file("pay.yaml", text);
        assert_holds(site.run_as(&token, "setup apply pay.yaml --auto-approve").unwrap_err(), &[reason]);
    }
    site.file(
        "pay.yaml",
        "policies: {ours: {workspaces: ['prod-pay-*']}}\nrepositories: {}\nteams: {}\n\
         workspaces: [{name: '{env}-pay-api', matrix: {env: [dev, prod]}, settings: {allowed_prefixes: ['{env}/pay/']}}]",
    );
    let plan = site.run_as(&token, "setup plan pay.yaml --prune").unwrap();
    assert!(plan.contains("dev-pay-old") && !plan.contains("dev-web-api") && !plan.contains("infra"), "{plan}");
    site.run_as(&token, "setup apply pay.yaml --prune --auto-approve").unwrap();
    assert_eq!(names("workspaces").await, json!(["dev-pay-api", "dev-web-api", "loose-one", "prod-pay-api"]));
    assert_eq!(names("policies").await, json!(["central", "ours"]));
    assert_eq!((names("repositories").await, names("teams").await), (json!(["infra"]), json!(["pay"])));
    let exported = site.with_token(&token).get("/v1/setup").await.ok().to_string();
    assert!(exported.contains("prod-pay-api") && !exported.contains("dev-web-api") && !exported.contains("central"));

    // The central file need not name what the team has made.
    site.file("all.yaml", "policies: {}\nworkspaces: [{name: dev-web-api}]");
    site.run("setup apply all.yaml --prune --auto-approve");
    assert_eq!(names("workspaces").await, json!(["dev-pay-api", "dev-web-api", "prod-pay-api"]));
    assert_eq!(names("policies").await, json!(["ours"]));
}

async fn teams_do_not_overlap_and_narrowing_names_who_falls_outside(site: Site) {
    let pia = site.with_token(&found_pay(&site).await);
    site.create("dev-pay-api", json!({})).await;
    site.create("prod-pay-api", json!({})).await;
    site.write("dev-pay-api", json!({"dev/pay/a": 1})).await;
    let web = async |glob: &str, prefix: &str| {
        site.put("/v1/teams/web", json!({"workspaces": [glob], "prefixes": [prefix]})).await
    };
    for (glob, prefix) in [("*-web-*", "prod/"), ("*-web-*", "prod/pay/web/"), ("prod-*", "web/"), ("x-pay-*", "web/")]
    {
        web(glob, prefix).await.problem(409, "team_conflict");
    }
    assert_eq!(web("*-web-*", "prod/web/").await.ok()["clusters"], json!(["default"]));
    site.post("/v1/workspaces", json!({"name": "a-pay-web-b"})).await.problem(409, "team_conflict");
    assert_eq!(each(&pia.items("/v1/teams").await, "/name"), json!(["pay"]));

    site.put("/v1/workspaces/dev-pay-api/config", kv(json!({"dev/pay/a": 2}))).await.ok();
    let open = site.plan("dev-pay-api", json!({})).await;
    let printed = site.run("team set pay --workspaces dev-pay-* --prefix prod/pay/");
    assert_holds(
        printed,
        &["dev-pay-api falls outside the team by the path", "prod-pay-api falls outside the team by its name"],
    );
    assert_eq!(site.settled(&open).await["status"], "stale");
    assert_eq!(codes(&site.plan("dev-pay-api", json!({})).await), ["path_not_allowed"]);

    let browser = site.sign_in(ADMIN_TOKEN).await;
    let fields = [("do", "save"), ("workspaces", "test-pay-*"), ("prefixes", "prod/pay/")];
    assert_holds(
        confirm(&browser, "/teams?edit=pay", &fields).await,
        &["dev-pay-api falls outside the team by its name"],
    );
    site.run("team delete pay");
    assert_eq!(site.get("/v1/workspaces/dev-pay-api").await.ok()["team"], Value::Null);
    assert_eq!(site.audited("team.delete").await.len(), 1);
}
