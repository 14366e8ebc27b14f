//! Hashes and identifiers.

use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};
use uuid::Uuid;

use super::definition::{Arguments, Function, function};
use super::encoding::to_base64;
use super::file;
use crate::hcl::{Result, Value};

pub const FUNCTIONS: &[Function] = &[
    function("base64sha256", 1..=1, |a| to_base64(a, &Sha256::digest(a.text(0)?.as_bytes()))),
    function("base64sha512", 1..=1, |a| to_base64(a, &Sha512::digest(a.text(0)?.as_bytes()))),
    function("filebase64sha256", 1..=1, |a| to_base64(a, &Sha256::digest(file::read(a)?.1))),
    function("filebase64sha512", 1..=1, |a| to_base64(a, &Sha512::digest(file::read(a)?.1))),
    function("filemd5", 1..=1, |a| Ok(in_hex::<Md5>(&file::read(a)?.1))),
    function("filesha1", 1..=1, |a| Ok(in_hex::<Sha1>(&file::read(a)?.1))),
    function("filesha256", 1..=1, |a| Ok(in_hex::<Sha256>(&file::read(a)?.1))),
    function("filesha512", 1..=1, |a| Ok(in_hex::<Sha512>(&file::read(a)?.1))),
    function("md5", 1..=1, |a| Ok(in_hex::<Md5>(a.text(0)?.as_bytes()))),
    function("sha1", 1..=1, |a| Ok(in_hex::<Sha1>(a.text(0)?.as_bytes()))),
    function("sha256", 1..=1, |a| Ok(in_hex::<Sha256>(a.text(0)?.as_bytes()))),
    function("sha512", 1..=1, |a| Ok(in_hex::<Sha512>(a.text(0)?.as_bytes()))),
    function("uuid", 0..=0, |a| Ok(Uuid::from_u128(a.context.random.borrow_mut().u128(..)).to_string().into())),
    function("uuidv5", 2..=2, uuidv5),
];

fn in_hex<Hash: Digest>(bytes: &[u8]) -> Value {
    hex::encode(Hash::digest(bytes)).into()
}

fn uuidv5(a: &Arguments<'_>) -> Result<Value> {
    let namespace = match &*a.text(0)? {
        "dns" => Uuid::NAMESPACE_DNS,
        "url" => Uuid::NAMESPACE_URL,
        "oid" => Uuid::NAMESPACE_OID,
        "x500" => Uuid::NAMESPACE_X500,
        other => other.parse().map_err(|_| a.invalid(0, "It must be dns, url, oid, x500 or a UUID."))?,
    };
    Ok(Uuid::new_v5(&namespace, a.text(1)?.as_bytes()).to_string().into())
}
