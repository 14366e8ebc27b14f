//! The stylesheet, the scripts and the icon, which are part of the binary.

use std::sync::LazyLock;

use axum::extract::Path;
use axum::http::header;
use axum::response::{IntoResponse, Response};

use super::Result;
use crate::app::error::Error;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: [(&str, &str, &str); 7] = [
    ("style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("script.js", SCRIPT, include_str!("assets/script.js")),
    ("drafts.js", SCRIPT, include_str!("assets/drafts.js")),
    ("editor.js", SCRIPT, include_str!("assets/editor.js")),
    ("forms.js", SCRIPT, include_str!("assets/forms.js")),
    ("live.js", SCRIPT, include_str!("assets/live.js")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

/// The address changes with the content, so a browser may keep what it has fetched for good.
pub(super) fn address(name: &str) -> String {
    static VERSION: LazyLock<String> = LazyLock::new(|| {
        let all = ASSETS.map(|(_, _, content)| content).concat();
        blake3::hash(all.as_bytes()).to_hex()[..12].to_owned()
    });
    format!("/assets/{name}?v={}", *VERSION)
}

pub async fn serve(Path(name): Path<String>) -> Result<Response> {
    let found = ASSETS.into_iter().find(|(known, ..)| *known == name);
    let (_, kind, content) = found.ok_or_else(|| Error::NotFound(format!("asset {name:?}")))?;
    let headers = [(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "public, max-age=31536000, immutable")];
    Ok((headers, content).into_response())
}
