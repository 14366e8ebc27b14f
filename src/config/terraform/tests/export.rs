//! An exported configuration declares exactly what was exported.

use super::World;
use crate::config::Exported;
use crate::config::terraform::export;
use crate::model::{Code, Content, Scope, Variable};

fn exported(path: &str, bytes: &[u8], flags: u64, sensitive: bool) -> Exported {
    Exported { path: path.into(), content: Content::new(bytes, flags), sensitive }
}

#[test]
fn awkward_keys_come_back_unchanged() {
    let keys = [
        exported("app/", b"", 0, false),
        exported("app/${a} \"b\"", b"${x} $${y} $$${z} %{if} %%{w} $ \\n \r\n\t\0\x7f", 0, false),
        exported("app/count", b"s3cret", 0, true),
        exported("app/for", "naïve 設定 🙂\u{2028}".as_bytes(), 0, false),
        exported("app/flagged", b"1.10", u64::MAX, false),
    ];
    let files = export(&Scope::of_datacenter("dc2").prefix("app/"), &keys).unwrap();
    assert!(files.values().all(|text| !String::from_utf8_lossy(text).contains("s3cret")));
    let mut world = World { files, ..World::default() };
    world.variables.insert("key_count".to_owned(), Variable { json: "\"s3cret\"".to_owned(), sensitive: false });
    let resource = world.declare().unwrap().resources.remove(0);
    assert_eq!(resource.scope.datacenter(), "dc2");
    let declared: Vec<_> = resource.keys.iter().map(|key| (&key.path, &key.content, key.sensitive)).collect();
    assert_eq!(declared, keys.iter().map(|key| (&key.path, &key.content, key.sensitive)).collect::<Vec<_>>());
}

#[test]
fn bytes_that_a_string_cannot_hold_are_refused() {
    let keys = [exported("blob", b"\xff", 0, false), exported("accent", "e\u{301}".as_bytes(), 0, false)];
    let refusals = export(&Scope::of_datacenter("dc1").prefix(""), &keys).unwrap_err();
    assert_eq!(refusals.iter().map(|refusal| refusal.code).collect::<Vec<_>>(), [Code::Unsupported; 2]);
}
