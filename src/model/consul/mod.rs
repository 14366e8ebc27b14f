//! What Consul holds, and how it is read and written.

pub mod content;
pub mod cursor;
pub mod key;
pub mod live;
pub mod transaction;
