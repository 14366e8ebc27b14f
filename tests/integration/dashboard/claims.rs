//! A form does what it says it has done, or says why not.

use serde_json::{Value, json};

use super::browser::Browser;
use super::{SETTINGS, start, token};
use crate::support::{ADMIN_TOKEN, Server};

const MAIN: &str = r#"
variable "password" { sensitive = true }
resource "consul_key_prefix" "all" {
  path_prefix = "${terraform.workspace}/"
  subkeys     = { password = var.password }
}"#;

async fn read(server: &Server, path: &str, field: &str) -> Value {
    server.get(&format!("/v1/{path}")).await.ok()[field].clone()
}

#[tokio::test]
async fn a_list_is_taken_wherever_a_glob_is_and_one_that_matches_nothing_is_asked_about() {
    let (_consul, server) = start().await;
    for name in ["pay", "shop"] {
        server.workspace(name, json!({"format": "kv"})).await;
    }
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, "/").await;
    let freeze = [("#until", "2h"), ("#reason", "Sale")];
    // The page, its other fields, the field with the list, what stands around the list, and the button.
    let forms: [(&str, &[_], &str, &str, &str); 4] = [
        ("/policies", &[("#name", "p")], "#definition", "workspaces: LIST", "#do-save"),
        ("/policies", &freeze, "#workspaces", "LIST", "#do-freeze"),
        ("/variable-sets", &[("#name", "s")], "#workspaces", "LIST", "#do-save"),
        (SETTINGS, &[], "#after", "LIST", "#do-guard"),
    ];
    for (page, others, field, text, button) in forms {
        browser.open(page).await;
        for (field, text) in others {
            browser.fill(field, text).await;
        }
        browser.fill(field, &text.replace("LIST", "pay, shpo*")).await;
        browser.follow(button).await;
        browser.sees("#refusal", "“shpo*” matches no workspace").await;
        // The tick answers that question, and no other.
        browser.click("#anyway").await;
        browser.fill(field, &text.replace("LIST", "pay, shop, later-*")).await;
        browser.follow(button).await;
        browser.sees("#refusal", "“later-*” matches no workspace").await;
        browser.click("#anyway").await;
        browser.follow(button).await;
        browser.sees(".matches", "Matches pay, shop").await;
        browser.sees(".caution", "“later-*” matches no workspace").await;
    }
    let list = json!(["pay", "shop", "later-*"]);
    assert_eq!(read(&server, "policies/p", "workspaces").await, list);
    assert_eq!(read(&server, "variable-sets/s", "workspaces").await, list);
    assert_eq!(read(&server, "workspaces/web/settings", "after").await, list);
    for (name, is_frozen) in [("pay", true), ("shop", true), ("web", false)] {
        assert_eq!(read(&server, &format!("workspaces/{name}"), "freeze").await.is_object(), is_frozen, "{name}");
    }
    let saved = server.put("/v1/policies/q", json!({"workspaces": ["pay, shop"]})).await.ok();
    assert_eq!(saved["workspaces"], json!(["pay", "shop"]));

    browser.open("/groups").await;
    browser.fill("#name", "team").await;
    browser.fill("#grants", "viewer pay, admin shop").await;
    browser.follow("#do-save").await;
    browser.sees("#refusal", "has a second role").await;
    browser.fill("#grants", "viewer pay, shop").await;
    browser.follow("#do-save").await;
    assert_eq!(browser.text(".row .tag").await, "viewer on pay\nviewer on shop");
    let rollout = server.post("/v1/rollouts", json!({"workspaces": ["pay, shop"]})).await.ok();
    assert_eq!(rollout["stages"][0]["workspaces"], json!(["pay", "shop"]));
}

#[tokio::test]
async fn a_test_that_checks_nothing_says_so() {
    let (_consul, server) = start().await;
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, "/policies").await;
    for (policy, tone, words) in [
        ("workspaces: [web]\nvalues: [{paths: '**/prot'}]", "warning", "Nothing was checked: no applied key matches"),
        ("workspaces: [web]\nrules: [{condition: 'true'}]", "warning", "Nothing was checked: the policy has no values"),
        (
            "workspaces: [wbe]\nvalues: [{paths: '**'}]",
            "warning",
            "Nothing was checked: the policy covers no workspace",
        ),
        ("workspaces: [web]\nvalues: [{paths: '**'}]", "good", "0 violations among the 1 applied key"),
    ] {
        browser.fill("#name", "p").await;
        browser.paste("#definition", policy).await;
        browser.follow("#do-test").await;
        browser.sees(&format!("#trial .{tone}"), words).await;
    }
}

#[tokio::test]
async fn the_times_of_a_verification_are_refused_without_something_to_watch() {
    let (_consul, server) = start().await;
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, SETTINGS).await;
    browser.fill("#seconds", "300").await;
    browser.follow("#do-guard").await;
    browser.sees("#refusal", "“Services to watch” is empty").await;
    browser.fill("#services", "web").await;
    browser.follow("#do-guard").await;
    assert_eq!(read(&server, "workspaces/web/settings", "verify").await["seconds"], 300);
    browser.paste("#services", "").await;
    browser.follow("#do-guard").await;
    assert_eq!(read(&server, "workspaces/web/settings", "verify").await, Value::Null);
}

#[tokio::test]
async fn a_code_is_confirmed_only_if_a_terminal_waits_for_it_and_the_terminal_is_then_listed() {
    let (_consul, server) = start().await;
    let hash = blake3::hash(b"secret").to_hex();
    let page = format!("/login?code={}", &hash[..20]);
    let browser = Browser::start(&server.url).await;
    browser.open(&page).await;
    browser.leave(browser.sign_in(ADMIN_TOKEN)).await;
    let terminal = crate::support::eventually("the token", async || {
        let answer = server.with_token("").post("/v1/tokens/login", json!({"secret": "secret"})).await;
        answer.json["token"].as_str().map(|token| server.with_token(token))
    });
    let (terminal, ()) = tokio::join!(terminal, browser.follow("#do-confirm"));
    browser.sees("#confirmed", "Confirmed").await;
    for used_or_wrong in [&page, "/login?code=0123-4567-89AB-CDEF-0123"] {
        browser.open(used_or_wrong).await;
        browser.follow("#do-confirm").await;
        browser.sees("#unclaimed", "No terminal waits").await;
    }

    browser.open("/tokens").await;
    for place in ["this browser", "terminal"] {
        browser.sees("#sessions .tag", place).await;
    }
    terminal.get("/v1/whoami").await.ok();
    browser.confirm("[value=sign-out]").await;
    terminal.get("/v1/whoami").await.problem(401, "unauthorized");
}

#[tokio::test]
async fn the_audit_log_takes_the_id_that_it_shows_and_refuses_in_its_form() {
    let (_consul, server) = start().await;
    let other = server.plan("web", json!({})).await;
    let short = &other["id"].as_str().unwrap()[..8];
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, "/audit").await;
    browser.fill("#plan", short).await;
    let rows = "[...document.querySelectorAll('#entries tbody tr')]";
    browser.until(&format!("{rows}.length > 0 && {rows}.every((row) => row.innerText.includes('{short}'))")).await;
    browser.fill("#plan", "yesterday's").await;
    browser.sees("#entries", "“Id of a plan or a token” must be an id").await;
    browser.follow("[formaction]").await;
    browser.sees("#entries", "must be an id").await;
    assert_eq!(browser.value("#plan").await, "yesterday's");
}

#[tokio::test]
async fn allowed_prefixes_go_on_following_the_prefix_after_a_refusal() {
    let (consul, server) = start().await;
    consul.put("shop/open", "yes").await;
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, "/new").await;
    browser.fill("#name", "shop").await;
    browser.fill("#prefix", "pay/").await;
    browser.follow("#do-create").await;
    browser.sees("#refusal", "holds no keys").await;
    browser.fill("#prefix", "shop/").await;
    browser.follow("#do-create").await;
    assert_eq!(read(&server, "workspaces/shop/settings", "allowed_prefixes").await, json!(["shop/"]));
}

#[tokio::test]
async fn keeping_a_drifted_key_shows_the_value_that_is_kept() {
    let (consul, server) = start().await;
    consul.put("web/db/host", "hotfix.internal").await;
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, "/workspaces/web/drift?wait=true").await;
    browser.follow("a[href*='order=keep']").await;
    browser.sees("#kept .added", "hotfix.internal").await;
    let visible = "['value', 'kept'].filter((id) => document.getElementById(id).checkVisibility()).join()";
    assert_eq!(browser.evaluate(visible).await, "kept");
    browser.click("#order [value=set]").await;
    assert_eq!(browser.evaluate(visible).await, "value");
}

#[tokio::test]
async fn a_key_is_put_in_the_configuration_only_where_it_was_meant_and_is_allowed() {
    let (consul, server) = start().await;
    consul.put("legacy/password", "theirs").await;
    server.workspace("pay", json!({"format": "kv", "prefixes": {"pay/": {"a": 1}}})).await;
    server.converge("pay").await;
    let browser = Browser::signed_in(&server.url, &token(&server, "pia", "planner").await, "/").await;
    let put = async |path: &str, datacenter: &str| {
        browser.open("/workspaces/web/key").await;
        for (field, text) in [("#path", path), ("#value", "1"), ("#datacenter", datacenter)] {
            browser.paste(field, text).await;
        }
        browser.follow("#do-configure").await;
    };
    for (path, datacenter, refusal) in [
        ("web/new", "dc2", "gives each of its keys to dc1"),
        ("legacy/password", "", "outside what the workspace may reach"),
        ("pay/b", "", "\"pay\""),
    ] {
        put(path, datacenter).await;
        browser.sees("#refusal", refusal).await;
    }
    server.patch("/v1/workspaces/web/settings", json!({"allowed_prefixes": ["web/"]})).await.ok();
    put("empty/key", "").await;
    browser.sees("#refusal", "allowed_prefixes").await;
    assert_eq!(server.items("/v1/workspaces/web/configs").await.len(), 1);
    put("web/new", "dc1").await;
    browser.sees(".create", "new").await;
}

#[tokio::test]
async fn a_sets_secret_is_edited_in_its_row_and_its_rollout_is_offered() {
    let (consul, server) = start().await;
    let variables = json!({"password": {"value": "first", "sensitive": true}});
    server.put("/v1/variable-sets/all", json!({"workspaces": ["*"], "variables": variables})).await.ok();
    for name in ["pay", "shop"] {
        server.workspace(name, json!({"format": "terraform", "files": {"main.tf": MAIN}})).await;
        server.converge(name).await;
    }
    let before = server.get("/v1/variable-sets/all").await.ok();
    let browser = Browser::signed_in(&server.url, ADMIN_TOKEN, "/variable-sets?edit=all").await;
    for (name, value, refusal) in [
        ("other", "", "Give the variable a value"),
        ("pasword", "second", "beside the secret “password”"),
        ("password", "second", "change it with Edit"),
    ] {
        browser.fill("#variable", name).await;
        browser.paste("#value", value).await;
        browser.follow("#do-set").await;
        browser.sees("#refusal", refusal).await;
        assert_eq!(browser.value("#value").await, "");
    }
    browser.follow("a[href*='variable=password']").await;
    browser.follow("#do-set").await;
    assert_eq!(server.get("/v1/variable-sets/all").await.ok(), before);
    assert_eq!(browser.text("#behind").await, "");

    browser.follow("a[href*='variable=password']").await;
    browser.fill("#value", "second").await;
    browser.follow("#do-set").await;
    browser.sees("#behind", "2 workspaces: pay, shop").await;
    browser.follow("#behind button").await;
    browser.sees("#status", "Planned").await;
    browser.follow("#do-approve").await;
    browser.follow("#do-start").await;
    browser.sees("#status", "Done").await;
    assert_eq!(consul.keys().await["shop/password"], "second");
    browser.open("/variable-sets?edit=all").await;
    assert_eq!(browser.text("#behind").await, "");
}
