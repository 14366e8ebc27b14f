//! What pages show.

use serde_json::{Map, Value, json};

use super::browser::Browser;
use super::{CONFIGURATION, SETTINGS, assert_holds, page_of, plan_of, start, web};
use crate::support::{ADMIN_TOKEN, Repository};

const MARKUP: &str = "\"'></textarea><blink>";
const ESCAPES: &str = "\u{1b}[31m\u{202e}";

#[tokio::test]
async fn markup_and_escapes_in_what_users_write_show_as_text() {
    let (consul, server) = start().await;
    let text = format!("{MARKUP}{ESCAPES}");
    let token = server.issue(MARKUP, &[("admin", "*")]).await;
    let author = server.with_token(token["token"].as_str().unwrap());
    let main = format!(
        "resource \"consul_key_prefix\" \"a\" {{\n for_each = toset([{name}])\n path_prefix = \"web/\"\n \
         subkeys = {{ {name} = var.text }}\n}}\nvariable \"text\" {{}}\noutput \"text\" {{ value = var.text }}\n",
        name = json!(MARKUP),
    );
    let files = json!({"main.tf": main, "<blink>.tf": "# </textarea><blink>"});
    author.put("/v1/workspaces/web/config", json!({"format": "terraform", "files": files})).await.ok();
    author.put("/v1/workspaces/web/variables/text", json!({"value": text})).await.ok();
    let plan = author.plan("web", json!({"comment": format!("{text}\n{text}")})).await;
    author.post(&crate::support::Api::plan_path(&plan, "/approve"), json!({"comment": text})).await.ok();
    assert_eq!(author.apply(&plan).await["status"], "applied");
    consul.put(&format!("web/{text}/{text}"), &text).await;
    author.plan("web", json!({})).await;
    let broken = json!({"format": "terraform", "files": {"<blink>.tf": "locals { a = tonumber(\"<blink>\") }"}});
    assert_eq!(author.plan("web", json!({"config": broken})).await["status"], "errored");
    author.put("/v1/workspaces/web/lock", json!({"reason": text})).await.ok();

    let repository = Repository::init();
    repository.commit(&text, &[("a", "1")]);
    let input = json!({"url": repository.url(), "forge": "gitea", "webhook_secret": "s"});
    server.put("/v1/repositories/infra", input).await.ok();
    let source = json!({"repository": "infra", "branch": "main", "format": "tree", "prefix": "shop/"});
    server.post("/v1/workspaces", json!({"name": "shop", "settings": {"source": source}})).await.ok();
    server.post("/v1/workspaces/shop/sync?wait=60", json!({})).await.ok();

    let visitor = server.sign_in(token["token"].as_str().unwrap()).await;
    let mut pages = visitor.crawl().await;
    let query = serde_urlencoded::to_string(["search", "prefix", "path", "subject", "next"].map(|name| (name, MARKUP)))
        .unwrap();
    for path in ["/", "/sign-in", "/audit", "/workspaces/web", "/workspaces/web/history", &page_of(&plan)] {
        pages.insert(format!("{path}?{query}"), visitor.get(&format!("{path}?{query}")).await);
    }
    for (path, reply) in &pages {
        assert_eq!(reply.status, 200, "{path}");
        assert!(!reply.text.contains("<blink>"), "{path} has markup");
        assert!(!reply.text.contains(['\u{1b}', '\u{202e}']), "{path} has an invisible character");
    }
    for path in
        [&page_of(&plan), "/workspaces/web/drift", "/workspaces/web/settings", "/workspaces/shop/plans", "/audit"]
    {
        assert_holds(&pages[path].text, "&lt;blink&gt;");
        assert_holds(&pages[path].text, "\\u{202e}");
    }
}

#[tokio::test]
async fn a_long_plan_is_paged_filtered_and_searched() {
    let (consul, server) = start().await;
    consul.put("web/stray", "left by hand").await;
    let keys: Map<String, Value> = (0..450).map(|n| (format!("team-{}/key-{n:03}", n % 3), json!(n))).collect();
    let plan = plan_of(&server, keys.into()).await;
    let admin = server.sign_in(ADMIN_TOKEN).await;
    let next = regex::Regex::new(r#"rel="next" href="([^"]*)""#).unwrap();
    let queries = [
        ("", 452),
        ("action=delete", 2),
        ("drift=true", 1),
        ("search=TEAM-1", 150),
        ("action=create&search=-44", 10),
        ("search=z", 0),
    ];
    for (query, expected) in queries {
        let (mut address, mut shown) = (Some(format!("{}?{query}", page_of(&plan))), 0);
        while let Some(here) = address {
            let page = admin.page(&here).await;
            assert_holds(&page, "This plan deletes 2 keys");
            shown += page.matches("<article").count();
            address = next.captures(&page).map(|found| found[1].replace("&amp;", "&"));
        }
        assert_eq!(shown, expected, "{query}");
    }
    let second = admin.page(&format!("{}?search=TEAM-1&page=2", page_of(&plan))).await;
    assert_holds(&second, "101–150 of 150");
    assert_holds(&second, "?search=TEAM-1&amp;page=1\">Previous");

    // More keys than a page holds are folded into their folders.
    server.apply(&plan).await;
    assert_eq!(admin.page("/workspaces/web").await.matches("150 keys").count(), 3);
    assert_holds(&admin.page("/workspaces/web?prefix=web/team-2/").await, "key-449");
}

#[tokio::test]
async fn the_overview_puts_first_what_the_visitor_can_approve() {
    let (_consul, server) = start().await;
    server.patch("/v1/workspaces/web/settings", json!({"allow_self_approval": false})).await.ok();
    let plan = page_of(&plan_of(&server, json!({"a": 1})).await);
    let visit = async |subject, role| server.sign_in(&super::token(&server, subject, role).await).await;
    let author = server.sign_in(ADMIN_TOKEN).await;
    for (visitor, is_asked) in
        [(&visit("abe", "approver").await, true), (&visit("vera", "viewer").await, false), (&author, false)]
    {
        assert_eq!(visitor.page("/").await.contains("To approve"), is_asked);
    }
    assert_holds(&author.page(&plan).await, "does not allow self-approval");
    assert_holds(&author.page("/?search=nope").await, "No workspace matches");
}

#[tokio::test]
async fn pages_open_while_consul_is_away_and_with_nonsense_in_the_address() {
    let (mut consul, server) = start().await;
    server.put("/v1/workspaces/web/config", web(json!({"a": 1}))).await.ok();
    let plan = page_of(&server.plan("web", json!({})).await);
    let admin = server.sign_in(ADMIN_TOKEN).await;
    consul.process.kill();
    assert_holds(&admin.page("/workspaces/web/drift?wait=true").await, "Error: ");
    assert_holds(&admin.page("/workspaces/web").await, "10.0.0.5");
    for path in [
        &format!("{plan}?action=burn"),
        &format!("{plan}?page=%ff"),
        "/workspaces/web/configuration?version=-1",
        "/workspaces/%ff",
    ] {
        let reply = admin.get(path).await;
        assert!((400..500).contains(&reply.status), "{path} is answered with {}", reply.status);
        assert_holds(&reply.text, if path.contains('?') { "The filter is left out" } else { "Go to the workspaces" });
    }
}

#[tokio::test]
async fn the_graph_draws_a_path_through_a_local_as_one_edge() {
    let (_consul, server) = start().await;
    let main = "variable \"env\" { default = \"a\" }\nlocals { root = \"${var.env}/\" }\n\
        resource \"consul_key_prefix\" \"all\" { path_prefix = local.root }";
    server.workspace("shop", json!({"format": "terraform", "files": {"main.tf": main}})).await;
    let admin = server.sign_in(ADMIN_TOKEN).await;
    assert_holds(&admin.page("/workspaces/shop/graph").await, "consul_key_prefix.all depends on var.env");
    assert_holds(&admin.page("/workspaces/shop/graph?all=true").await, "consul_key_prefix.all depends on local.root");
}

#[tokio::test]
async fn every_list_gives_a_position_and_a_total() {
    let (_consul, server) = start().await;
    for number in 0..110 {
        server.put("/v1/workspaces/web/config", web(json!({"a": number}))).await.ok();
        server.workspace(&format!("w{number}"), json!({"format": "kv"})).await;
        server.issue("someone", &[("viewer", "web")]).await;
    }
    for _ in 0..55 {
        server.post("/v1/workspaces/web/plans", json!({"speculative": true})).await.ok();
    }
    let own = super::token(&server, "olga", "admin").await;
    let entries = [server.items("/v1/audit").await.len(), server.with_token(&own).items("/v1/audit").await.len()];
    let (admin, olga) = (server.sign_in(ADMIN_TOKEN).await, server.sign_in(&own).await);
    for (visitor, path, place) in [
        (&admin, "/", "1–100 of 111"),
        (&admin, "/tokens?page=2", "101–111 of 111"),
        (&admin, "/workspaces/web/configuration?page=2", "21–40 of 111"),
        (&admin, "/workspaces/web/plans", "1–50 of 56"),
        (&admin, "/audit", &format!("1–100 of {}", entries[0])),
        (&olga, "/audit", &format!("1–100 of {}", entries[1])),
    ] {
        assert_holds(&visitor.page(path).await, place);
    }
}

#[tokio::test]
async fn on_a_phone_no_page_is_too_wide_and_a_refusal_is_in_sight() {
    let (_consul, server) = start().await;
    let long = "a-very-long-name".repeat(4);
    server.person(&long.repeat(3), &[("admin", "*")]).await.workspace(&long[..60], json!({"format": "kv"})).await;
    let plan = page_of(&plan_of(&server, json!({long.repeat(3): long.repeat(9)})).await);
    let policy = json!({
        "workspaces": ["web"], "values": [{"paths": "**", "schema": {"const": long.repeat(3)}, "severity": "warning"}],
        "approvals": [{"paths": "**", "group": long}], "freezes": [{"to": "2199-01-01", "reason": long}],
    });
    server.put(&format!("/v1/policies/{long}"), policy).await.ok();
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, "/").await;
    for width in [1280, 390] {
        browser.client.set_window_size(width, 800).await.unwrap();
        for path in [
            "/",
            "/new",
            "/audit",
            "/tokens",
            "/groups",
            "/issuers",
            "/policies",
            "/variable-sets",
            "/clusters",
            "/repositories",
            &plan,
            CONFIGURATION,
            SETTINGS,
        ] {
            browser.open(path).await;
            let overflows = "[document.documentElement, ...document.querySelectorAll('.card:not(.file)')]\
                .some((part) => part.scrollWidth > part.clientWidth + 1)";
            assert_eq!(browser.evaluate(overflows).await, false, "{path} at {width}");
        }
    }
    browser.fill("#allowed_prefixes", "web/*").await;
    browser.follow("#do-reach").await;
    browser.sees("#refusal", "“Allowed prefixes”").await;
    browser
        .until("document.getElementById('refusal').getBoundingClientRect().bottom < innerHeight && scrollY < 200")
        .await;
}

#[tokio::test]
async fn a_wrong_address_gets_a_page_and_the_api_has_its_own() {
    let (_consul, server) = start().await;
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, "/").await;
    browser.open("/workspaces/web/setings").await;
    browser.sees("h1", "Not Found").await;
    server.get("/v1/nothing").await.problem(404, "not_found");

    browser.open("/docs").await;
    browser.sees("header", "admin-token").await;
    assert_eq!(browser.client.title().await.unwrap(), "API · kvplan");
    browser.click("[id$='-put_config'] .opblock-summary-control").await;
    browser.sees("[id$='-put_config'] .opblock-section-request-body", "10.0.0.5").await;
    browser.follow("header a[href='/']").await;
    browser.sees("h1", "Workspaces").await;
}
