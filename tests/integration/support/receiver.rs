//! Takes notifications, and keeps them.

use serde_json::Value;

use super::{Proxy, Seen, eventually};

pub struct Receiver(pub Proxy);

impl Receiver {
    pub async fn start() -> Self {
        Self(Proxy::answering(|_| (200, String::new())).await)
    }

    pub fn url(&self) -> String {
        format!("http://{}/hooks/secret-path", self.0.address())
    }

    /// The events of this name so far, in the order of their arrival.
    pub fn events(&self, name: &str) -> Vec<Value> {
        self.0.requests().iter().map(Seen::json).filter(|event| event["event"] == name).collect()
    }

    /// Waits for the `number`th event of this name, counting from 1.
    pub async fn nth(&self, number: usize, name: &str) -> Value {
        eventually(&format!("{name} number {number}"), async || self.events(name).get(number - 1).cloned()).await
    }
}
