//! What a key holds.

use std::fmt;
use std::sync::Arc;

/// A value's bytes and flags. Clones share the bytes, and an `Arc<str>` converts without a copy.
#[derive(Clone, Eq)]
pub struct Content {
    pub bytes: Arc<[u8]>,
    pub flags: u64,
}

impl Content {
    pub fn new(bytes: impl Into<Arc<[u8]>>, flags: u64) -> Self {
        Self { bytes: bytes.into(), flags }
    }

    /// With its flags, which are never secret.
    pub fn blank(&self) -> Self {
        Self::new([], self.flags)
    }

    pub fn text(&self) -> Option<&str> {
        std::str::from_utf8(&self.bytes).ok()
    }

    /// The bytes without whitespace at either end. Binary values have no whitespace.
    pub fn trimmed(&self) -> &[u8] {
        self.text().map_or(&self.bytes, |text| text.trim().as_bytes())
    }

    pub fn is_trimmed(&self) -> bool {
        self.trimmed().len() == self.bytes.len()
    }
}

/// Shared bytes are not read. `Arc` has that shortcut only for a type of a fixed size.
impl PartialEq for Content {
    fn eq(&self, other: &Self) -> bool {
        self.flags == other.flags && (Arc::ptr_eq(&self.bytes, &other.bytes) || self.bytes == other.bytes)
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        Self::new(text.as_bytes(), 0)
    }
}

/// Shows the bytes in tests only, so that a stray `{:?}` cannot put a secret in a log.
impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if cfg!(test) {
            write!(f, "\"{}\" (flags {})", self.bytes.escape_ascii(), self.flags)
        } else {
            write!(f, "{} bytes (flags {})", self.bytes.len(), self.flags)
        }
    }
}
