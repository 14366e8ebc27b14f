//! The kv, consul_export and tree formats, from upload to declaration.

mod gathering;
mod layers;
mod modules;
mod spring;

use std::io::Write;

use serde_json::{Value, json};
use tar::EntryType;

use self::gathering::gathered;
use super::*;
use crate::model::*;

const LIMITS: &Limits = &Limits::DEFAULT;

/// These formats ask Consul only for its datacenter.
struct OnlyDatacenter(Live);

impl Reader for OnlyDatacenter {
    fn default_datacenter(&mut self) -> Result<String, Diagnostic> {
        Ok("dc1".to_owned())
    }

    fn fetch(&mut self, targets: &[Target]) -> Result<(), Vec<Diagnostic>> {
        panic!("read {targets:?}")
    }

    fn live(&self) -> &Live {
        &self.0
    }

    fn is_sensitive(&mut self, _: &Key) -> Result<bool, Diagnostic> {
        Ok(false)
    }
}

fn declare(document: &Document) -> Result<Declaration, Vec<Diagnostic>> {
    let secret = Variable { json: json!("<a&b>").to_string(), sensitive: true };
    declare_with(document, &[("PASSWORD".to_owned(), secret)].into())
}

fn declare_with(document: &Document, variables: &Variables) -> Result<Declaration, Vec<Diagnostic>> {
    compile(document, LIMITS)?.declare(&mut Inputs {
        secrets: Default::default(),
        workspace: "test",
        variables,
        state: &State::default(),
        rules: &Rules::default(),
        limits: LIMITS,
        now: jiff::Timestamp::UNIX_EPOCH,
        adopt: false,
        seed: 0,
        out_of_time: &|| false,
        consul: &mut OnlyDatacenter(Live::default()),
    })
}

/// The declared keys as an object of texts, or every error as `code place: text`, a line each.
fn outcome(upload: Result<Document, Rejection>) -> Result<Value, String> {
    let show = |all: Vec<Diagnostic>| all.iter().map(|one| format!("{} {one}\n", one.code)).collect::<String>();
    let document = upload.map_err(|rejection| match rejection {
        Rejection::Unreadable(problem) | Rejection::BrokenJson { message: problem, .. } => format!("400 {problem}"),
        Rejection::TooLarge(diagnostic) => format!("413 {diagnostic}"),
        Rejection::Invalid(diagnostics) => show(diagnostics),
    })?;
    let keys = declare(&document).map_err(show)?.resources.into_iter().flat_map(|resource| resource.keys);
    Ok(keys.map(|key| (key.path.to_string(), String::from_utf8_lossy(&key.content.bytes).into_owned())).collect())
}

fn keys(body: impl ToString) -> Result<Value, String> {
    outcome(document(body))
}

fn document(body: impl ToString) -> Result<Document, Rejection> {
    from_json(body.to_string().as_bytes(), LIMITS)
}

fn uploaded(query: &str, files: &[(&str, &[u8])]) -> Result<Document, Rejection> {
    let fields: Vec<(String, String)> = serde_urlencoded::from_str(query).unwrap();
    from_files(&fields, files.iter().map(|(path, bytes)| ((*path).to_owned(), bytes.to_vec().into())).collect(), LIMITS)
}

fn expanded(name: &str, content: impl AsRef<[u8]>) -> Result<Value, String> {
    outcome(uploaded("prefix=&expand", &[(name, content.as_ref())]))
}

#[track_caller]
fn assert_refused(result: Result<Value, String>, words: &[&str]) {
    let errors = result.unwrap_err();
    assert!(words.iter().all(|word| errors.contains(word)), "{words:?} are not all in {errors}");
    assert!(!errors.contains("s3cret"), "{errors}");
}

#[test]
fn equal_content_gives_an_equal_document() {
    let clean = document(r#"{"format":"kv","keys":{"a":1.10,"b":"é\n"}}"#).unwrap();
    let saved =
        "\u{feff}{ \"keys\": {\"b\": \"\\u00e9\\n\",\r\n \"a\": 1.10}, \"datacenter\": null, \"format\": \"kv\" }\r\n";
    assert!(document(saved).unwrap() == clean);
    assert!(uploaded("", &[("./any.JSON", saved.as_bytes()), ("README.md", b"")]).unwrap() == clean);
    assert!(document(to_json(&clean)).unwrap() == clean);
    assert_eq!(outcome(Ok(clean)), Ok(json!({"a": "1.10", "b": "é\n"})));

    let tree =
        document(json!({"format": "tree", "prefix": "p/", "root": "./c/", "files": {"c//a": {"base64": "/w=="}}}))
            .unwrap();
    assert!(
        uploaded("prefix=p/&root=c", &[("c/a", b"\xff"), (".git/HEAD", b""), ("c/x.tfstate", b"")]).unwrap() == tree
    );
    assert!(document(to_json(&tree)).unwrap() == tree);
}

#[test]
fn every_mistake_is_reported_at_its_place() {
    let body = r#"{"format": "kv", "prefix": {},
"keys": {"a": "s3cret", "a": "s3cret",
"b//c": 1, "d": null, "e": {"host": "s3cret"},
"f": {"value": "s3cret", "flags": -1, "sensitve": true}, "g": {"base64": "s3cret!"},
"p/h": {"value": 1, "delete": false}, "p/i": 1, "j": {"sensitive": true}},
"prefixes": {"p/": {"i": 2}, "/q": {}}}"#;
    assert_refused(
        keys(body),
        &[
            r#"config.json:1:18: the kv format has no field "prefix". Did you mean "prefixes"?"#,
            r#"config.json:2:25: the name "a" is given twice"#,
            r#"invalid_path config.json:3:1: the path "b//c""#,
            r#""d" is null"#,
            "Objects do not nest",
            "flags must be",
            r#"Did you mean "sensitive"?"#,
            "not valid base64",
            r#""p/h" has "delete": false"#,
            r#"ownership_conflict config.json:5:39: the key "p/i""#,
            r#""j" is marked sensitive, and has no value"#,
            r#""/q" starts with a slash"#,
        ],
    );
    assert_refused(keys(""), &["must name its format"]);
    assert_refused(keys(json!({"format": "terrafrom"})), &[r#"Did you mean "terraform"?"#]);
    assert_refused(
        keys(json!({"format": "terraform", "files": {"env/main.tf": ""}})),
        &["no .tf files", "env/main.tf"],
    );
    assert_refused(keys(json!({"format": "tree", "files": {"../a": ""}})), &["needs a prefix", "leads out"]);
    assert_refused(keys("{\n\"a\": s3cret}"), &["400", "line 2, column 6"]);
    assert_refused(keys("[".repeat(100_000)), &["limit_exceeded", "KVPLAN_MAX_NESTING"]);
    let dense = format!("[{}1]", "1,".repeat(1000));
    let frugal = Limits { evaluation_bytes: 10_000, ..*LIMITS };
    assert_refused(outcome(from_json(dense.as_bytes(), &frugal)), &["KVPLAN_MAX_EVALUATION_BYTES"]);
    let three = json!({"format": "kv", "keys": {"a": 1, "b": 1, "c": 1}}).to_string();
    assert_refused(outcome(from_json(three.as_bytes(), &Limits { keys: 2, ..*LIMITS })), &["KVPLAN_MAX_KEYS"]);
}

#[test]
fn addresses_follow_ownership() {
    let addresses = |body: Value| -> Vec<String> {
        declare(&document(body).unwrap()).unwrap().resources.iter().map(|found| found.address.to_string()).collect()
    };
    let entries = json!([{"key": "web/a", "flags": 0, "value": "MQ=="}, {"key": "b", "flags": 0, "value": ""}]);
    assert_eq!(addresses(json!({"format": "kv", "prefixes": {"web/": {}}, "keys": {}})), [r#"prefixes["web/"]"#]);
    assert_eq!(
        addresses(json!({"format": "consul_export", "prefix": "web/", "entries": entries})),
        [r#"prefixes["web/"]"#, "keys"]
    );
    assert_eq!(addresses(entries), ["keys"]);
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let expected = json!({"a/n": "1.10", "a/text": "é\nb"});
    for (name, clean) in [
        ("a.json", "{\"n\": 1.10,\n\"text\": \"é\\nb\"}\n"),
        ("a.YAML", "n: 1.10\ntext: |-\n  é\n  b\n"),
        ("a.Toml", "n = 1.10\ntext = \"\"\"\né\nb\"\"\"\n"),
        ("a.properties", "n = 1.10\n! note\ntext:é\\n\\\n   b\n"),
    ] {
        let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let little: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [clean.as_bytes(), clean.trim_end().as_bytes(), windows.as_bytes(), &little, &big] {
            assert_eq!(expanded(name, bytes), Ok(expected.clone()), "{name}");
        }
    }
    assert_eq!(expanded("a.properties", b"a=\xe9\nb\\ c \\uD83D\\uDE00"), Ok(json!({"a/a": "é", "a/b c": "😀"})));
}

#[test]
fn expansion_keeps_spelling_and_order() {
    let yaml = "---\nb: &b {x: 1, y: 2}\nw: {<<: *b, y: ~}\nl: [007, 1.10, no, true, '1', ~, {z: 1, a: 2}]\nq: 'null'\ne:\n---\n";
    let list = r#"["007",1.10,"no",true,"1",null,{"z":1,"a":2}]"#;
    let expected =
        json!({"a/b/x": "1", "a/b/y": "2", "a/w/x": "1", "a/w/y": "", "a/l": list, "a/q": "null", "a/e": ""});
    assert_eq!(expanded("a.yml", yaml), Ok(expected));
    let toml = "n = 1_000\nd = 2026-01-02 03:04:05\n[[t]]\nz = 1\na = 'x'\n";
    assert_eq!(
        expanded("a.toml", toml),
        Ok(json!({"a/n": "1_000", "a/d": "2026-01-02 03:04:05", "a/t": r#"[{"z":1,"a":"x"}]"#}))
    );
    assert_eq!(expanded("a.json", "[1, 2]"), Ok(json!({"a": "[1,2]"})));
    for (name, empty) in [("a.yaml", "# nothing yet\n"), ("a.toml", ""), ("a.json", r#"{"b": {}}"#)] {
        assert_eq!(expanded(name, empty), Ok(json!({})));
        let compiled = compile(&uploaded("prefix=&expand", &[(name, empty.as_bytes())]).unwrap(), LIMITS).unwrap();
        assert_eq!(compiled.warnings()[0].code, Code::FieldDropped);
    }
}

#[test]
fn a_file_that_would_lose_something_is_an_error() {
    assert_refused(expanded("a.yaml", "k: s3cret\nk: 2\n"), &["a.yaml:2:1", "twice"]);
    assert_refused(expanded("a.yaml", "k: 1\n---\nj: 2\n"), &["a.yaml:3:1", "second document"]);
    assert_refused(expanded("a.toml", "k =\u{a0}1\n"), &["no-break space at column 4"]);
    assert_refused(expanded("a.yaml", "k: !vault s3cret\n"), &["tags"]);
    assert_refused(expanded("a.toml", "j = 1\nk = s3cret\n"), &["a.toml:2"]);
    assert_refused(expanded("a.json", r#"{"a/b": 1, "a": {"b": 2}}"#), &["ownership_conflict", "two fields of a.json"]);
    assert_refused(expanded("a.json", r#"{"..": 1}"#), &["invalid_path"]);
    assert_refused(expanded("a.json", b"\"\xe9\""), &["a.json", "not UTF-8"]);
    let bomb: String = (1..30).map(|level| format!("k{level}: &k{level} [*k{0}, *k{0}, *k{0}]\n", level - 1)).collect();
    assert_refused(expanded("a.yaml", format!("k0: &k0 x\n{bomb}")), &["aliases expand"]);
    assert_refused(expanded("a.yaml", "- ".repeat(10_000)), &["KVPLAN_MAX_NESTING"]);
}

#[test]
fn gonsul_keeps_its_tools_keys() {
    let files: &[(&str, &[u8])] = &[
        ("a.b.json", br#"{"e": "", "l": [1e6, null, {"k": "v", "a": true}], "n": 1, "n": 0.00001}"#),
        ("c.yaml", b"on: yes\nbig: 10000000\n"),
        ("d.yml", b"k: v\n"),
        ("e.JSON", b"{}"),
        ("empty.txt", b""),
        ("s.txt", b"{{{PASSWORD}}} {{ PASSWORD }} {{ .Go }}"),
    ];
    let query = "prefix=p/&gonsul.expand_json&gonsul.expand_yaml=true&gonsul.secrets&gonsul.input_ext=json,txt&gonsul.input_ext=yaml&gonsul.input_ext=yml";
    let expected = json!({
        "p/a.b/l": "[1e+06 <nil> map[a:true k:v]]", "p/a.b/n": "1e-05", "p/c/on": "yes", "p/c/big": "10000000",
        "p/d": "k: v\n", "p/s": "<a&b> &lt;a&amp;b&gt; {{ .Go }}",
    });
    assert_eq!(outcome(uploaded(query, files)), Ok(expected));
    let document = uploaded(query, files).unwrap();
    assert_eq!(compile(&document, LIMITS).unwrap().warnings().len(), 3);
    assert!(declare(&document).unwrap().resources[0].keys.iter().all(|key| key.sensitive == (&*key.path == "p/s")));

    assert_eq!(outcome(uploaded("prefix=&gonsul.keep_ext", &[("a.json", b"{ }")])), Ok(json!({"a.json": "{ }"})));
    assert_refused(outcome(uploaded("prefix=&gonsul", &[("a.json", b"{")])), &["a.json:1"]);
    assert_refused(
        outcome(uploaded("prefix=&gonsul.secrets", &[("a.txt", b"{{PASWORD}}")])),
        &["a.txt", "\"PASSWORD\"?"],
    );
    assert_refused(outcome(uploaded("prefix=&gonsul&expand", &[("a.txt", b"1")])), &["at most one"]);
}

/// Each answer follows from gonsul's `traverseMap`, and from `decode.go` of the yaml.v3 that its `go.mod` names.
#[test]
fn gonsul_reads_yaml_as_yaml_v3_does() {
    let read = |yaml: &str| {
        outcome(uploaded("prefix=p/&gonsul.input_ext=yaml&gonsul.expand_yaml", &[("c.yaml", yaml.as_bytes())]))
    };
    for (yaml, expected) in [
        ("country: NO\nl: [on, y, True]", json!({"p/c/country": "NO", "p/c/l": "[on y true]"})),
        (
            "d: 2026-01-02\nq: '2026-01-02'\nl: [2026-01-02]",
            json!({"p/c/q": "2026-01-02", "p/c/l": "[2026-01-02 00:00:00 +0000 UTC]"}),
        ),
        (
            "010: a\ntrue: b\n~: c\nm: {80: x, name: y}\nq: {'80': x}",
            json!({"p/c/010": "a", "p/c/true": "b", "p/c/q/80": "x"}),
        ),
        ("l: [{10: a, 9: b, 010: c}]", json!({"p/c/l": "[map[8:c 9:b 10:a]]"})),
        ("b: &b {x: 1}\nx: 0\n<<: *b\nm: {<<: *b, y: 2}", json!({"p/c/b/x": "1", "p/c/x": "1"})),
        (
            "big: 9223372036854775808\nb: !!binary aGk=\nf: 1e3\nt: |\n  x",
            json!({"p/c/b": "hi", "p/c/f": "1000", "p/c/t": "x"}),
        ),
        (
            "m: {/api: one, a//b/: two, ./c: three, '': four, ../d: five}",
            json!({"p/c/m/api": "one", "p/c/m/a/b": "two", "p/c/m/c": "three", "p/c/m": "four", "p/c/d": "five"}),
        ),
        ("a: 1\n---\nb: 2", json!({"p/c/a": "1"})),
    ] {
        assert_eq!(read(yaml), Ok(expected), "{yaml}");
    }
    assert_refused(read("../../x: 1"), &["invalid_path"]);
    assert_refused(read("a: 1\n/a: 2"), &["ownership_conflict"]);
}

#[test]
fn yaml_reads_as_people_write_it_or_is_refused_at_its_line() {
    assert_eq!(expanded("a.yaml", "b: [\n1,\n2\n]\na: |\n  x"), Ok(json!({"a/a": "x", "a/b": "[1,2]"})));
    let js_yaml = uploaded("prefix=&git2consul.expand_keys", &[("a.yml", b"a: |\n  x")]);
    assert_eq!(outcome(js_yaml), Ok(json!({"a.yml/a": "x\n"})));
    for text in ["x: &a.b 1\ny: *a.b", "x: &é 1\ny: *é", "{x\n: 1, y: 1}", "x: 1 # !a,\ny: 1"] {
        assert_eq!(expanded("a.yaml", text), Ok(json!({"a/x": "1", "a/y": "1"})), "{text}");
    }
    // What one part of a file holds does not change how another is read.
    let mixed = "m: &a.b hi !there, you\nl: [\n1\n]\nq: \"x\ny\"\nt: |\n  x";
    assert_eq!(expanded("a.yaml", mixed), Ok(json!({"a/m": "hi !there, you", "a/l": "[1]", "a/q": "x y", "a/t": "x"})));
    for (text, words) in [
        ("é: &a.b 1\n\ny: b: c", ["a.yaml:3", "mapping"]),
        ("x: 1\ny: \"s3cret\"# note", ["a.yaml:2:12", "comments must be separated"]),
        ("x: 1\ny: a\u{2028}b", ["a.yaml:2:5", "line break"]),
        ("x: 1\ny: @s3cret", ["a.yaml:2:4", "quotes"]),
        ("x: [!a, b]", ["a.yaml:1", "tags"]),
    ] {
        assert_refused(expanded("a.yaml", text), &words);
    }
}

#[test]
fn a_properties_file_is_in_one_encoding() {
    assert_refused(
        expanded("a.properties", b"city=Z\xc3\xbcrich\r\n# caf\xe9\r\n"),
        &["a.properties:2:6", "not UTF-8"],
    );
    assert_refused(expanded("a.properties", b"\xef\xbb\xbfa=1\nb=\xe9"), &["a.properties:2:3", "not UTF-8"]);
    let latin1: &[(&str, &[u8])] = &[("a.properties", b"# note\r\ncity=Z\xfcrich\r\n")];
    assert_eq!(outcome(uploaded("prefix=&expand", latin1)), Ok(json!({"a/city": "Zürich"})));
    for query in ["prefix=&expand", "prefix=&git2consul.expand_keys"] {
        let compiled = compile(&uploaded(query, latin1).unwrap(), LIMITS).unwrap();
        assert_eq!(compiled.warnings()[0].code, Code::NotUtf8);
        assert!(compiled.warnings()[0].to_string().starts_with("a.properties:2:7: "));
    }
    let utf8 = uploaded("prefix=&expand", &[("a.properties", "a=ü".as_bytes())]).unwrap();
    assert!(compile(&utf8, LIMITS).unwrap().warnings().is_empty());
}

#[test]
fn a_prefix_ends_with_a_slash_unless_it_has_been_applied() {
    let resource = StateResource {
        prefixes: vec![Scope::of_datacenter("dc1").prefix("web")],
        keeps_strays: false,
        version: 1,
        fingerprint: 0,
        comment: String::new(),
        stage: 0,
    };
    let applied = State { resources: [(Address::new("any"), resource)].into(), ..State::default() };
    for body in [
        json!({"format": "kv", "prefixes": {"web": {"port": 1}}}),
        json!({"format": "tree", "prefix": "web", "files": {"port": "1"}}),
        json!({"format": "consul_export", "prefix": "web", "entries": []}),
    ] {
        assert_refused(keys(&body), &["prefix_without_slash", r#"write "web/""#]);
        assert_eq!(compile(&document(body).unwrap(), LIMITS).unwrap().check_prefixes(&applied), Ok(()));
    }
}

#[test]
fn an_array_is_told_why_it_is_no_export() {
    assert_refused(keys("[]"), &["the export has no keys"]);
    assert_refused(outcome(uploaded("prefix=web/&root=a.json", &[("a.json", b"[]")])), &["the export has no keys"]);
    assert_refused(keys(r#"[{"Key": "a"}]"#), &["an entry lacks its key"]);
}

#[test]
fn git2consul_keeps_its_tools_keys() {
    let files: &[(&str, &[u8])] = &[
        ("common.properties", b"host=db\n"),
        ("c/.dot", b"\xef\xbb\xbf x \n"),
        ("c/a b.json", br#"[{"a/b": 1e7, "l": []}, "x"]"#),
        ("c/broken.json", b"{\n"),
        ("c/p.properties", b"port=007\nurl=${host}:${port}\n"),
        ("c/unknown.properties", b"a=${nothing}\n"),
        ("c/y.yml", b"a: yes\nb: 010\nc: 2026-01-02\n"),
    ];
    let query = "prefix=&root=c&git2consul.expand_keys&git2consul.ignore_file_extension&git2consul.common_properties=common.properties";
    let expected = json!({
        ".dot": "x", "a b/0/a%2Fb": "10000000", "a b/1": "x", "broken": "{", "p/port": "7", "p/url": "db:7",
        "unknown": "a=${nothing}", "y/a": "yes", "y/b": "8",
    });
    assert_eq!(outcome(uploaded(query, files)), Ok(expected));
}

#[test]
fn hidden_values_cannot_come_back_as_empty_ones() {
    for body in [
        json!({"format": "kv", "prefixes": {"p/": {"a": "s3cret", "open": "shown"}}, "keys": {"p/a": {"value": "s3cret", "sensitive": true}}}),
        json!({"format": "kv", "keys": {"known": {"base64": "s3cretAA", "flags": 1}, "x/glob": "s3cret", "open": "shown"}}),
        json!({"format": "consul_export", "entries": [{"key": "known", "value": "s3cretAA"}, {"key": "shown", "value": ""}]}),
        json!({"format": "tree", "prefix": "", "expand": true, "files": {"x.yaml": "glob: s3cret", "open": "shown"}}),
    ] {
        let document = document(body).unwrap();
        let globs = Globs::new(["*/glob"]).unwrap();
        let shown = redacted_json(&document, &compile(&document, LIMITS).unwrap(), &|path| path == "known", &globs);
        assert!(shown.contains("shown") && !shown.contains("s3cret"), "{shown}");
        assert_refused(keys(shown), &["is marked sensitive, and has no value"]);
    }
}

#[test]
fn an_export_declares_exactly_what_is_live() {
    let prefix = Scope::new("dc2", "", "team").prefix("web/");
    let exported = |path: &str, content| Exported { path: path.into(), content, sensitive: false };
    let live = [
        exported("web/", "".into()),
        exported("web/a\"", Content::new([0xff], u64::MAX)),
        exported("web/b", "007".into()),
    ];
    for format in [Format::Kv, Format::ConsulExport] {
        let declared =
            declare(&document(export(format, &prefix, &live).unwrap()).unwrap()).unwrap().resources.remove(0);
        assert_eq!(declared.owned_prefix().as_ref(), Some(&prefix));
        assert!(
            declared
                .keys
                .iter()
                .map(|key| (&key.path, &key.content))
                .eq(live.iter().map(|key| (&key.path, &key.content)))
        );
        let secret = [Exported { sensitive: true, ..exported("web/a", "s3cret".into()) }];
        assert_refused(keys(export(format, &prefix, &secret).unwrap()), &["is marked sensitive"]);
    }
    assert_eq!(export(Format::Kv, &prefix, &[exported("web//a", "".into())]).unwrap_err()[0].code, Code::InvalidPath);
}

/// Each entry is a type, a name, and a file's content or a link's target.
fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (kind, name, content) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(*kind);
        let data = if kind.is_file() { content } else { "" };
        header.set_link_name_literal(if kind.is_file() { "" } else { content }).unwrap();
        header.set_size(data.len() as u64);
        header.set_cksum();
        builder.append(&header, data.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

#[test]
fn an_archive_is_whole_and_confined() {
    use EntryType::{Directory, Link, Regular, Symlink};
    let read = |body: &[u8], limits: &Limits| {
        assert!(is_archive(body));
        outcome(unpack(body, limits).and_then(|files| from_files(&[("prefix".into(), String::new())], files, limits)))
    };
    let gzip = |plain: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    };
    let plain = archive(&[
        (Directory, "./", ""),
        (Regular, "./d/a", "1"),
        (Regular, "./d/._a", "x"),
        (Symlink, "./e", "d"),
        (Link, "./h", "./d/a"),
        (Symlink, "./.terraform/plugin", "/elsewhere"),
    ]);
    let packed = gzip(&plain);
    for body in [&plain, &packed] {
        assert_eq!(read(body, LIMITS), Ok(json!({"d/a": "1", "e/a": "1", "h": "1"})));
    }
    for cut in [&plain[..1536], &plain[..1025], &packed[..packed.len() - 4]] {
        assert_refused(read(cut, LIMITS), &["400", "cut short"]);
    }
    for entry in
        [(Regular, "../a", ""), (Regular, "/a", ""), (Symlink, "a", "../b"), (Symlink, "a", "/b"), (Link, "a", "../b")]
    {
        assert_refused(read(&archive(&[entry]), LIMITS), &["invalid_path"]);
    }
    let large = gzip(&archive(&[(Regular, "a", &"0".repeat(5000))]));
    assert_refused(read(&large, &Limits { body_bytes: 1000, ..*LIMITS }), &["413", "KVPLAN_MAX_BODY_BYTES"]);
    assert_refused(read(&plain, &Limits { files: 2, ..*LIMITS }), &["413", "KVPLAN_MAX_FILES"]);
    assert!(!is_archive(format!("\"{}ustar\"", "x".repeat(256)).as_bytes()));
}

#[test]
fn a_source_keeps_only_the_files_in_use() {
    let select = |fields: Value, unrelated: &str| {
        let repository = [
            ("kv/web.json", r#"{"keys": {"a": 1}}"#),
            ("cfg/a", "1"),
            ("cfg/b.md", unrelated),
            ("x.json", unrelated),
            ("y.json", ""),
        ];
        gathered(&fields, &repository, json!({}), Margin::None).map_err(Rejection::Invalid)
    };
    for fields in [
        json!({"format": "kv", "root": "kv"}),
        json!({"format": "kv", "root": "kv/web.json", "datacenter": "dc2"}),
        json!({"format": "tree", "root": "/cfg/", "prefix": "", "exclude": ["*.md"]}),
    ] {
        assert!(select(fields.clone(), "one").unwrap() == select(fields.clone(), "two").unwrap());
        assert_eq!(outcome(select(fields, "")), Ok(json!({"a": "1"})));
    }
    assert_refused(outcome(select(json!({"format": "kv"}), "")), &["several JSON files"]);
    assert_refused(outcome(select(json!({"format": "kv", "root": "vk"}), "")), &["no JSON file", "vk"]);
    assert_refused(outcome(select(json!({"format": "tree", "root": "cgf", "prefix": ""}), "")), &["empty_tree", "cgf"]);
    assert_refused(outcome(select(json!({"format": "terraform", "root": "cfg"}), "")), &["no .tf files"]);
    assert_refused(outcome(select(json!({"format": "terraform", "rot": "cfg"}), "")), &["\"root\"?"]);
}

proptest::proptest! {
    #[test]
    fn json_is_accepted_exactly_when_serde_accepts_it(text in r#"([\[\]{},:" \n\\0-9e.é-]|"a"|true|null|\\u00e9){0,10}"#) {
        let theirs = serde_json::from_str::<serde::de::IgnoredAny>(&text);
        proptest::prop_assert_eq!(data::json::parse(&text, LIMITS).is_ok(), theirs.is_ok());
    }

    #[test]
    fn no_file_panics(text in r#"([\[\]{},:"'= \n\r\t\\0-9a-cé&*!|>#$?.-]|<<|\\u|\$\{|!!|%|---|\u{85}|\u{2028}|\u{feff}){0,30}"#) {
        for name in ["a.json", "a.yaml", "a.toml", "a.properties"] {
            for query in ["expand", "gonsul.input_ext=json,yaml&gonsul.expand_yaml", "git2consul.expand_keys"] {
                if let Err(errors) = outcome(uploaded(&format!("prefix=p/&{query}"), &[(name, text.as_bytes())])) {
                    proptest::prop_assert!(errors.contains(name) || errors.contains("empty_tree"), "{}", errors);
                }
            }
        }
    }
}
