//! Fetching from real repositories and a real Gitea. The other forges are held to their documented requests.

use std::os::unix::fs::symlink;

use hmac::{Hmac, KeyInit, Mac};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::delivery::BadSignature;
use super::forge_api::PullRequest;
use super::*;
use crate::model::Limits;
use crate::test_servers::{Gitea, Port, Proxy, Repository, Seen, eventually};

const MARKER: &str = "<!-- kvplan: web -->";

fn remote(forge: Forge, url: &str, token: &str) -> Remote {
    Remote { url: url.to_owned(), forge, token: Some(token.into()), api_url: None }
}

fn mirror(limits: Limits) -> (Mirror, TempDir) {
    let folder = TempDir::new().unwrap();
    (Mirror::new(folder.path().join("cache"), limits), folder)
}

fn branch(name: &str) -> Revision {
    Revision::Branch(name.to_owned())
}

fn status(state: StatusState) -> Status {
    Status {
        state,
        context: "kvplan/web".into(),
        description: "é".repeat(200),
        url: "http://127.0.0.1/plan".into(),
        revision: None,
    }
}

async fn texts(mirror: &Mirror, commit: &str, start: &str) -> Result<Value, Error> {
    let (snapshot, start) = (mirror.snapshot(commit).await?, start.to_owned());
    let files = tokio::task::spawn_blocking(move || {
        let listed = crate::model::FileSource::list(&snapshot, "", usize::MAX).unwrap();
        snapshot.files(&listed.iter().map(String::as_str).filter(|path| path.starts_with(&start)).collect::<Vec<_>>())
    });
    let files = files.await.unwrap()?;
    Ok(files.into_iter().map(|(path, bytes)| (path, String::from_utf8_lossy(&bytes).into_owned())).collect())
}

#[test]
fn a_module_s_url_names_a_repository_whatever_its_scheme() {
    let saved = remote(Forge::Github, "https://github.com/Acme/modules.git", "");
    for (url, expected) in [
        ("https://github.com/acme/modules", true),
        ("git@github.com:acme/modules.git", true),
        ("ssh://git@GitHub.com:2222/acme/modules/", true),
        ("https://github.com:8443/acme/modules", false),
        ("https://github.com/acme/modules-private", false),
        ("https://github.com.test/acme/modules", false),
        ("/acme/modules", false),
    ] {
        assert_eq!(saved.is_named_by(url), expected, "{url}");
    }
}

#[tokio::test]
async fn a_mirror_follows_its_branch_and_heals() {
    let (origin, (mirror, folder)) = (Repository::init(), mirror(Limits::DEFAULT));
    let remote = remote(Forge::Gitea, &origin.url(), "");
    let first = origin.commit("First\n\nBody", &[("cfg/a b\t\"é", "1\r\n"), ("cfg/empty", ""), ("other", "2")]);
    let fetched = mirror.fetch(&remote, &branch("main")).await.unwrap();
    assert_eq!(fetched, Commit { id: first.clone(), message: "First".into(), author: "Test".into() });
    assert_eq!(texts(&mirror, &first, "cfg/").await.unwrap(), json!({"cfg/a b\t\"é": "1\r\n", "cfg/empty": ""}));

    let second = origin.commit("Second", &[("other", "3")]);
    assert_eq!(mirror.fetch(&remote, &branch("main")).await.unwrap().id, second);
    origin.git(&["reset", "--hard", &first]);
    assert_eq!(mirror.fetch(&remote, &branch("main")).await.unwrap().id, first);

    for damaged in ["HEAD", "shallow.lock", "config"] {
        std::fs::write(folder.path().join("cache").join(damaged), "[[[").unwrap();
        let next = origin.commit(damaged, &[("other", damaged)]);
        assert_eq!(mirror.fetch(&remote, &branch("main")).await.unwrap().id, next);
        assert_eq!(texts(&mirror, &next, "other").await.unwrap(), json!({"other": damaged}));
    }

    origin.git(&["branch", "--move", "main", "main/next"]);
    assert_eq!(mirror.fetch(&remote, &branch("main")).await, Err(Error::NoSuchRevision("branch \"main\"".into())));
    assert!(mirror.fetch(&remote, &branch("main/next")).await.is_ok());

    let missing = Remote { url: format!("{}/missing", origin.url()), ..remote.clone() };
    assert!(matches!(mirror.fetch(&missing, &branch("main")).await, Err(Error::Inaccessible(_))));
    let closed = Port::claim();
    let away = Remote { url: format!("http://{}/a/b.git", closed.address()), ..remote };
    assert!(matches!(mirror.fetch(&away, &branch("main")).await, Err(Error::Unreachable(_))));
}

#[tokio::test]
async fn a_module_s_ref_is_what_a_checkout_of_a_clone_gives() {
    let (origin, (mirror, folder)) = (Repository::init(), mirror(Limits::DEFAULT));
    let first = origin.commit("First", &[("a", "1")]);
    origin.git(&["tag", "--annotate", "--message", "One", "v1"]);
    origin.git(&["branch", "origin/dev"]);
    origin.commit("Second", &[("a", "2")]);
    origin.git(&["branch", "dev"]);
    origin.git(&["branch", "both"]);
    origin.git(&["tag", "both", "v1"]);
    origin.commit("Third", &[("a", "3")]);
    let clone = folder.path().join("clone").display().to_string();
    origin.git(&["clone", "--quiet", &origin.url(), &clone]);
    let described = origin.git(&["describe", "--match", "v1", "dev"]);

    let remote = remote(Forge::Gitea, &origin.url(), "");
    let names = "origin/dev remotes/origin/dev refs/remotes/origin/dev origin/both both origin origin/HEAD HEAD v1 \
                 tags/v1 refs/tags/v1 v1^{} main~1 origin/dev^ HEAD~2";
    for name in names.split(' ').chain([&first[..8], described.trim()]) {
        origin.git(&["-C", &clone, "checkout", "--quiet", "main"]);
        origin.git(&["-C", &clone, "checkout", "--quiet", name]);
        let expected = origin.git(&["-C", &clone, "rev-parse", "HEAD"]);
        let fetched = mirror.fetch(&remote, &Revision::Module(Some(name.to_owned()))).await;
        assert_eq!(fetched.map(|commit| commit.id).as_deref(), Ok(expected.trim()), "{name}");
    }
    for name in ["origin/v1", "origin/gone", "main~9"] {
        let error = mirror.fetch(&remote, &Revision::Module(Some(name.to_owned()))).await.unwrap_err();
        assert_eq!(error, Error::NoSuchRevision(format!("tag, branch or commit {name:?}")));
    }
}

#[tokio::test]
async fn files_are_as_their_attributes_check_them_out() {
    let (origin, (mirror, _folder)) = (Repository::init(), mirror(Limits::DEFAULT));
    let text = "a\nb\n";
    origin.commit("Files", &[("m/a.ini", text), ("m/same.txt", text), ("m/unix/b.ini", text), ("m/c.ini", "\0\n")]);
    symlink("a.ini", origin.folder().join("m/link")).unwrap();
    let attributes = [(".gitattributes", "*.ini text=auto eol=crlf\n"), ("m/unix/.gitattributes", "* eol=lf\n")];
    let id = origin.commit("Attributes", &attributes);
    mirror.fetch(&remote(Forge::Gitea, &origin.url(), ""), &branch("main")).await.unwrap();
    let expected = json!({
        "m/a.ini": "a\r\nb\r\n", "m/link": "a\r\nb\r\n", "m/same.txt": text, "m/c.ini": "\0\n",
        "m/unix/b.ini": text, "m/unix/.gitattributes": "* eol=lf\n",
    });
    assert_eq!(texts(&mirror, &id, "m/").await.unwrap(), expected);
}

#[tokio::test]
async fn only_wanted_files_must_be_sound() {
    let (origin, (mirror, _folder)) = (Repository::init(), mirror(Limits::DEFAULT));
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n";
    let first = origin.commit("Files", &[("shared/a", "1"), ("cfg/b", "2"), ("large", pointer)]);
    for (link, target) in [("cfg/folder", "../shared"), ("cfg/file", "b"), ("outside", "../elsewhere")] {
        symlink(target, origin.folder().join(link)).unwrap();
    }
    origin.git(&["add", "--all"]);
    origin.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{first},vendored")]);
    origin.git(&["commit", "--message", "Links"]);
    let id = mirror.fetch(&remote(Forge::Gitea, &origin.url(), ""), &branch("main")).await.unwrap().id;

    assert_eq!(texts(&mirror, &id, "cfg/").await.unwrap(), json!({"cfg/b": "2", "cfg/file": "2", "cfg/folder/a": "1"}));
    for (path, word) in [("outside", "out of the tree"), ("vendored", "submodule"), ("large", "LFS")] {
        let error = texts(&mirror, &id, path).await.unwrap_err().to_string();
        assert!(error.contains(path) && error.contains(word), "{error}");
    }
}

#[tokio::test]
async fn limits_name_their_setting() {
    let origin = Repository::init();
    let id = origin.commit("Files", &[("a", "1"), ("b", "2"), ("large", &"x".repeat(20_000))]);
    let remote = remote(Forge::Gitea, &origin.url(), "");
    let (small, _folder) = mirror(Limits { files: 2, body_bytes: 10_000, ..Limits::DEFAULT });
    small.fetch(&remote, &branch("main")).await.unwrap();
    assert!(texts(&small, &id, "").await.unwrap_err().to_string().contains("KVPLAN_MAX_FILES"));
    assert!(texts(&small, &id, "large").await.unwrap_err().to_string().contains("KVPLAN_MAX_BODY_BYTES"));

    origin.commit(
        "Noise",
        &[("noise", &std::iter::repeat_with(fastrand::alphanumeric).take(200_000).collect::<String>())],
    );
    assert!(matches!(small.fetch(&remote, &branch("main")).await, Err(Error::TooLarge { .. })));
}

#[test]
fn no_url_or_branch_can_be_an_option() {
    let validate = |url| remote(Forge::Github, url, "").validate();
    for url in ["https://h/a/b.git", "ssh://git@h:22/a/b", "git@h:a/b.git", "file:///srv/a b", "/srv/a"] {
        assert_eq!(validate(url), Ok(()), "{url}");
    }
    for url in
        ["", "-x", "--upload-pack=x", "ext::x", "ssh://-x/a", "ssh://-x@h/a", "h:-x", "git://h/a", "a/b", "https:/h/a"]
    {
        assert!(validate(url).is_err(), "{url}");
    }
    assert!(!validate("https://me:hunter2@h/a/b").unwrap_err().to_string().contains("hunter2"));
    assert!(["main", "release/1.2", "größe", "a+b"].iter().all(|name| validate_branch(name).is_ok()));
    for name in ["", "-x", "a:b", "*", "a..b", "a b", "a/", "a.lock", "HEAD", "a\nb", "a@{1}"] {
        assert!(validate_branch(name).is_err(), "{name:?}");
    }
}

#[test]
fn the_api_follows_from_the_url() {
    for (forge, url, api_url, expected) in [
        (Forge::Github, "git@github.com:o/r.git", None, "https://api.github.com/repos/o/r"),
        (Forge::Github, "https://h/o/r/", None, "https://h/api/v3/repos/o/r"),
        (Forge::Gitea, "http://h:3000/git/o/r.git", None, "http://h:3000/git/api/v1/repos/o/r"),
        (Forge::Gitea, "/srv/o/r", Some("http://h/"), "http://h/api/v1/repos/o/r"),
        (Forge::Gitlab, "ssh://git@h:2222/g/s/r.git", None, "https://h/api/v4/projects/g%2Fs%2Fr"),
        (Forge::Gitlab, "https://h/lab/g/r", Some("https://h/lab/api/v4"), "https://h/lab/api/v4/projects/g%2Fr"),
    ] {
        let remote = Remote { api_url: api_url.map(str::to_owned), ..remote(forge, url, "t") };
        assert_eq!(
            forge_api::locate(&remote).map(|(root, route)| format!("{root}/{route}")).as_deref(),
            Some(expected)
        );
    }
    assert!(ForgeApi::new(&remote(Forge::Bitbucket, "https://h/o/r", "t")).is_none());
    assert!(ForgeApi::new(&remote(Forge::Github, "https://h/o/r", "")).is_none());
}

#[test]
fn the_vendors_published_signatures_verify() {
    let secret = "It's a Secret to Everybody";
    for (forge, name, body, hex) in [
        (
            Forge::Github,
            "x-hub-signature-256",
            "Hello, World!",
            "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17",
        ),
        (
            Forge::Bitbucket,
            "x-hub-signature",
            "Hello World!",
            "a4771c39fbe90f317c7824e83ddef3caae9cb3d976c214ace1f2937e133263c9",
        ),
    ] {
        let verify = |secret: &str, hex: &str, body: &str| {
            verify_delivery(forge, secret, &|asked| (asked == name).then(|| format!("sha256={hex}")), body.as_bytes())
        };
        assert_eq!(verify(secret, hex, body), Ok(Delivery::Ignored));
        for wrong in [
            verify("other", hex, body),
            verify(secret, hex, "{}"),
            verify(secret, &hex[..62], body),
            verify(secret, "", body),
        ] {
            assert_eq!(wrong, Err(BadSignature));
        }
    }
    for (secret, sent) in [("s", Some("t")), ("s", None), ("", Some(""))] {
        assert_eq!(verify_delivery(Forge::Gitlab, secret, &|_| sent.map(str::to_owned), b"{}"), Err(BadSignature));
    }
}

#[test]
fn deliveries_are_told_apart() {
    let pull = |action, head: Value| json!({"action": action, "pull_request": {"number": 7, "head": {"repo": head}, "base": {"repo": {"id": 1}}}});
    let merge = |action, oldrev: Value, source| json!({"object_attributes": {"iid": 7, "action": action, "oldrev": oldrev, "source_project_id": source, "target_project_id": 1}});
    let seven = Delivery::PullRequest { number: 7 };
    for (forge, event, body, expected) in [
        (Forge::Github, "ping", json!({"zen": "…"}), Delivery::Ignored),
        (Forge::Github, "push", json!({"ref": "refs/heads/main", "deleted": true}), Delivery::Push),
        (Forge::Github, "push", json!({"ref": "refs/tags/v1"}), Delivery::Ignored),
        (Forge::Github, "pull_request", pull("synchronize", json!({"id": 1})), seven),
        (Forge::Github, "pull_request", pull("labeled", json!({"id": 1})), Delivery::Ignored),
        (Forge::Github, "pull_request", pull("opened", json!({"id": 2})), Delivery::Ignored),
        (Forge::Github, "pull_request", pull("opened", Value::Null), Delivery::Ignored),
        (Forge::Gitlab, "Push Hook", json!({"ref": "refs/heads/main"}), Delivery::Push),
        (Forge::Gitlab, "Merge Request Hook", merge("open", Value::Null, 1), seven),
        (Forge::Gitlab, "Merge Request Hook", merge("update", json!("abc"), 1), seven),
        (Forge::Gitlab, "Merge Request Hook", merge("update", Value::Null, 1), Delivery::Ignored),
        (Forge::Gitlab, "Merge Request Hook", merge("open", Value::Null, 2), Delivery::Ignored),
        (Forge::Bitbucket, "repo:push", json!({"push": {"changes": [{"new": null}]}}), Delivery::Push),
        (Forge::Bitbucket, "pullrequest:created", json!({}), Delivery::Ignored),
    ] {
        let form = serde_urlencoded::to_string([("payload", body.to_string())]).unwrap();
        for body in [body.to_string(), form] {
            let mac = Hmac::<sha2::Sha256>::new_from_slice(b"s").unwrap().chain_update(&body).finalize();
            let header = |name: &str| match name {
                "x-gitlab-token" => Some("s".to_owned()),
                "x-hub-signature" | "x-hub-signature-256" => Some(format!("sha256={}", hex::encode(mac.as_bytes()))),
                _ => Some(event.to_owned()),
            };
            assert_eq!(verify_delivery(forge, "s", &header, body.as_bytes()), Ok(expected), "{forge} {body}");
        }
    }
}

async fn stand_in(forge: Forge, answer: impl Fn(&Seen) -> (u16, Value) + Send + 'static) -> (ForgeApi, Proxy) {
    let server = Proxy::answering(move |seen| {
        let (status, body) = answer(seen);
        (status, body.to_string())
    })
    .await;
    (ForgeApi::new(&remote(forge, &format!("http://{}/o/r.git", server.address()), "s3cret")).unwrap(), server)
}

fn writes(server: &Proxy) -> Vec<(String, Value)> {
    let requests = server.take_requests();
    assert!(requests.iter().all(|seen| seen.header("authorization").unwrap() == "Bearer s3cret"));
    let writes = requests.iter().filter(|seen| seen.method != Method::GET);
    writes.map(|seen| (format!("{} {}", seen.method, seen.target), seen.json())).collect()
}

#[tokio::test]
async fn github_gets_its_documented_requests() {
    let (api, server) = stand_in(Forge::Github, |seen| match seen.target.split('?').next().unwrap() {
        "/api/v3/user" => (200, json!({"id": 5})),
        "/api/v3/repos/o/r/pulls/7" => (
            200,
            json!({"state": "open", "head": {"ref": "x", "repo": null}, "base": {"ref": "main", "repo": {"id": 1}}}),
        ),
        "/api/v3/repos/o/r/pulls/8" => (502, Value::Null),
        "/api/v3/repos/o/r/pulls/9" => (401, json!({"message": "Bad credentials: s3cret"})),
        _ => (200, json!([{"id": 1, "body": MARKER, "user": {"id": 6}}, {"id": 2, "body": MARKER, "user": {"id": 5}}])),
    })
    .await;
    assert_eq!(
        api.pull_request(7).await,
        Ok(PullRequest { open: true, from_fork: true, base_branch: "main".into(), head_commit: None })
    );
    assert!(api.pull_request(8).await.unwrap_err().is_transient());
    let refusal = api.pull_request(9).await.unwrap_err();
    assert!(!refusal.is_transient() && refusal.to_string().ends_with("Bad credentials: (hidden)"), "{refusal}");

    api.set_status("abc1", &status(StatusState::Failure), 0).await.unwrap();
    api.upsert_comment(7, MARKER, "new").await.unwrap();
    let description = format!("{}…", "é".repeat(68));
    let body = json!({"state": "failure", "context": "kvplan/web", "description": description, "target_url": "http://127.0.0.1/plan"});
    let edit = ("PATCH /api/v3/repos/o/r/issues/comments/2".to_owned(), json!({"body": format!("{MARKER}\nnew")}));
    assert_eq!(writes(&server), [("POST /api/v3/repos/o/r/statuses/abc1".to_owned(), body), edit]);
}

#[tokio::test]
async fn gitlab_gets_its_documented_requests() {
    let (api, server) = stand_in(Forge::Gitlab, |seen| match seen.target.as_str() {
        "/api/v4/user" => (200, json!({"id": 5})),
        "/api/v4/projects/o%2Fr/merge_requests/7" => {
            (200, json!({"state": "merged", "target_branch": "main", "source_project_id": 1, "target_project_id": 1}))
        }
        _ if seen.json()["state"] == "pending" => (400, json!({"message": "Cannot transition status via :enqueue"})),
        target if target.contains("/7/notes") => (200, json!([{"id": 3, "body": MARKER, "author": {"id": 5}}])),
        _ => (200, json!([])),
    })
    .await;
    assert_eq!(
        api.pull_request(7).await,
        Ok(PullRequest { open: false, from_fork: false, base_branch: "main".into(), head_commit: None })
    );
    api.set_status("abc1", &status(StatusState::Pending), 0).await.unwrap();
    api.set_status("abc1", &status(StatusState::Error), 0).await.unwrap();
    api.upsert_comment(7, MARKER, "/merge").await.unwrap();
    api.upsert_comment(8, MARKER, "new").await.unwrap();

    let writes = writes(&server);
    assert_eq!(writes[2].0, "POST /api/v4/projects/o%2Fr/statuses/abc1");
    let states: Vec<_> = writes[..3].iter().map(|(_, body)| &body["state"]).collect();
    assert_eq!(states, ["pending", "running", "failed"]);
    assert_eq!(writes[2].1["name"], "kvplan/web");
    assert_eq!(writes[3].0, "PUT /api/v4/projects/o%2Fr/merge_requests/7/notes/3");
    assert_eq!(writes[3].1["body"], format!("{MARKER}\n /merge"));
    assert_eq!(writes[4].0, "POST /api/v4/projects/o%2Fr/merge_requests/8/notes");
}

#[tokio::test]
async fn github_and_gitlab_list_their_open_requests() {
    let side = json!({"ref": "main", "sha": "abc1", "repo": {"id": 1}});
    let pull = json!({"number": 7, "state": "open", "head": side, "base": side});
    let merge = json!({"iid": 7, "state": "opened", "sha": "abc1", "target_branch": "main", "source_project_id": 1, "target_project_id": 1});
    for (forge, route, listed) in [
        (Forge::Github, "/api/v3/repos/o/r/pulls?state=open&", pull),
        (Forge::Gitlab, "/api/v4/projects/o%2Fr/merge_requests?state=opened&", merge),
    ] {
        let answer = move |seen: &Seen| (if seen.target.starts_with(route) { 200 } else { 404 }, json!([listed]));
        let (api, _server) = stand_in(forge, answer).await;
        let head_commit = Some("abc1".into());
        let expected = PullRequest { open: true, from_fork: false, base_branch: "main".into(), head_commit };
        assert_eq!(api.open_pull_requests().await, Ok(vec![(7, expected)]), "{forge}");
    }
}

#[tokio::test]
async fn a_gitlab_status_joins_the_merge_requests_pipeline_and_never_stands_in_for_it() {
    let pipeline = |sha, reference, source| json!({"id": 40, "sha": sha, "ref": reference, "source": source});
    let (head, merged) = ("refs/merge-requests/7/head", "refs/merge-requests/7/merge");
    let request = Revision::PullRequest(7);
    for (revision, head_pipeline, tries, expected) in [
        (&request, pipeline("abc1", "topic", "push"), 0, json!(["abc1", "topic", 40])),
        (&request, pipeline("abc1", head, "merge_request_event"), 0, json!(["abc1", head, 40])),
        (&request, pipeline("3e76ed", merged, "merge_request_event"), 0, json!(["3e76ed", merged, 40])),
        (&request, pipeline("01d", merged, "merge_request_event"), 9, Value::Null),
        (&request, pipeline("01d", "topic", "push"), 9, Value::Null),
        (&request, pipeline("01d", "topic", "external"), 2, json!(["abc1", "topic", null])),
        (&request, Value::Null, 0, Value::Null),
        (&request, Value::Null, 2, json!(["abc1", "topic", null])),
        (&branch("main"), Value::Null, 0, json!(["abc1", "main", null])),
        (&branch("topic"), pipeline("abc1", head, "merge_request_event"), 0, json!(["abc1", head, 40])),
    ] {
        let described = json!({"sha": "abc1", "source_branch": "topic", "head_pipeline": head_pipeline});
        let (api, server) = stand_in(Forge::Gitlab, move |seen| match seen.target.rsplit(['/', '&']).next().unwrap() {
            "7" => (200, described.clone()),
            "3e76ed" => (200, json!({"parent_ids": ["ba5e", "abc1"]})),
            "01d" => (200, json!({"parent_ids": ["ba5e", "abc0"]})),
            "source_branch=topic" => (200, json!([{"iid": 7, "source_project_id": 1, "target_project_id": 1}])),
            _ => (200, json!([])),
        })
        .await;
        let status = Status { revision: Some(revision.clone()), ..status(StatusState::Success) };
        let result = api.set_status("abc1", &status, tries).await;
        assert_eq!(result.err(), expected.is_null().then_some(Error::NoPipelineYet));
        let posted = writes(&server).pop();
        let place = posted.map(|(route, body)| json!([route.rsplit('/').next(), body["ref"], body["pipeline_id"]]));
        assert_eq!(place.unwrap_or_default(), expected, "{revision:?} {head_pipeline}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_real_gitea_delivers_serves_and_takes_reports() {
    let gitea = Gitea::start().await;
    let origin = gitea.create_repository("settings").await;
    let receiver = Proxy::answering(|_| (204, String::new())).await;
    for kind in ["json", "form"] {
        gitea.add_webhook("settings", &format!("http://{}/{kind}", receiver.address()), "s3cret", kind).await;
    }
    let delivered = async |event: &str, expected: Delivery| {
        for kind in ["/json", "/form"] {
            let seen = receiver
                .request(|seen| seen.target == kind && seen.header("x-gitea-event-type").unwrap() == event)
                .await;
            let verify = |secret| verify_delivery(Forge::Gitea, secret, &|name| seen.header(name), &seen.body);
            assert_eq!((verify("s3cret"), verify("other")), (Ok(expected), Err(BadSignature)), "{event} as {kind}");
        }
    };

    let first = origin.commit("First: a + b", &[("a", "1")]);
    origin.git(&["push", "origin", "main"]);
    delivered("push", Delivery::Push).await;
    let (mirror, _folder) = mirror(Limits::DEFAULT);
    let url = gitea.clone_url("settings");
    let remote = remote(Forge::Gitea, &url, &gitea.token);
    assert_eq!(mirror.fetch(&remote, &branch("main")).await.unwrap().id, first);
    for stranger in [None, Some("wrong".into())].map(|token| Remote { token, ..remote.clone() }) {
        assert!(matches!(mirror.fetch(&stranger, &branch("main")).await, Err(Error::Inaccessible(_))));
    }

    origin.commit("Second", &[("a", "2")]);
    origin.git(&["push", "origin", "main:topic"]);
    let number = gitea.open_pull_request("settings", "topic").await;
    delivered("pull_request", Delivery::PullRequest { number }).await;
    let third = origin.commit("Third", &[("a", "3")]);
    origin.git(&["push", "origin", "main:topic"]);
    delivered("pull_request_sync", Delivery::PullRequest { number }).await;
    let head =
        async || mirror.fetch(&remote, &Revision::PullRequest(number)).await.ok().filter(|head| head.id == third);
    eventually("the pull request's head to move", head).await;

    let api = ForgeApi::new(&remote).unwrap();
    assert_eq!(
        api.pull_request(number).await,
        Ok(PullRequest { open: true, from_fork: false, base_branch: "main".into(), head_commit: Some(third.clone()) })
    );
    let get = async |route: String| gitea.call_repository(Method::GET, "settings", &route, Value::Null).await;
    api.set_status(&third, &status(StatusState::Pending), 0).await.unwrap();
    api.set_status(&third, &status(StatusState::Success), 0).await.unwrap();
    assert_eq!(get(format!("commits/{third}/status")).await["state"], "success");
    for text in ["one", "two", "two"] {
        api.upsert_comment(number, MARKER, text).await.unwrap();
    }
    let comments = get(format!("issues/{number}/comments")).await;
    assert_eq!((comments.as_array().unwrap().len(), &comments[0]["body"]), (1, &json!(format!("{MARKER}\ntwo"))));

    origin.git(&["push", "origin", ":topic"]);
    delivered("delete", Delivery::Push).await;
}
