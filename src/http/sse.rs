//! Events in the server-sent form. All that has gathered goes out in one write, which axum's own `Sse` cannot do.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};

use crate::app::feed::{Item, Subscription};

/// `messages` gives whole messages, each ended by an empty line.
pub fn event_stream(subscription: Subscription, messages: fn(&[Arc<Item>]) -> String) -> Response {
    let texts = stream::unfold(subscription, move |mut subscription| async move {
        let items = subscription.next().await?;
        // A comment keeps a quiet connection open.
        Some((if items.is_empty() { ":\n\n".to_owned() } else { messages(&items) }, subscription))
    });
    // Something at once, so that a client knows from when on it misses nothing.
    let opening = stream::iter([": connected\n\n".to_owned()]);
    // Without the last header, nginx would hold the events back.
    let headers = [("content-type", "text/event-stream"), ("cache-control", "no-cache"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(opening.chain(texts).map(Ok::<_, Infallible>))).into_response()
}
