//! The settings of a workspace and its cluster that bear on a diff.

use super::{Content, Entry, Globs, Key, Prefix, State, Target, TransactionLimits, Whitespace};

pub const DEFAULT_FENCE_PREFIX: &str = "_kvplan/";

#[derive(Clone, Debug)]
pub struct Rules {
    /// Paths under an owned prefix that belong to others.
    pub ignore: Globs,
    pub sensitive: Globs,
    pub whitespace: Whitespace,
    /// `None` leaves it to [`Reader::check_reach`](super::Reader::check_reach), since the answer then depends on Consul.
    pub allowed_prefixes: Option<Vec<String>>,
    pub fence_prefix: String,
    pub transaction: TransactionLimits,
}

impl Rules {
    /// Whether two contents count as equal.
    pub fn same(&self, a: &Content, b: &Content) -> bool {
        a == b || (self.whitespace == Whitespace::Ignore && a.flags == b.flags && a.trimmed() == b.trimmed())
    }

    /// An entry such as `web` allows the key `web`, and the folder `web/`.
    pub fn allows(&self, path: &str) -> bool {
        self.allowed_prefixes.iter().flatten().any(|entry| entry == path) || self.allows_all_under(path)
    }

    pub fn allows_target(&self, target: &Target) -> bool {
        match target {
            Target::Key(key) => self.allows(&key.path),
            Target::Prefix(prefix) => self.allows_all_under(&prefix.path),
        }
    }

    /// A prefix such as `web` may stay owned under the entry `web`. Its keys outside `web/` are refused one by one.
    pub fn allows_owning(&self, prefix: &Prefix, state: &State) -> bool {
        self.allows_all_under(&prefix.path)
            || (self.allows(&prefix.path) && state.prefixes().any(|held| held == prefix))
    }

    fn allows_all_under(&self, start: &str) -> bool {
        let encloses = |entry: &String| {
            let is_folder = entry.is_empty() || entry.ends_with('/');
            start.strip_prefix(entry).is_some_and(|rest| is_folder || rest.starts_with('/'))
        };
        self.allowed_prefixes.as_ref().is_none_or(|allowed| allowed.iter().any(encloses))
    }

    pub fn is_fence(&self, path: &str) -> bool {
        path.starts_with(&self.fence_prefix)
    }

    /// Why a stray cannot be deleted, if it cannot.
    pub fn reason_to_leave(key: &Key, entry: &Entry) -> Option<&'static str> {
        if entry.locked {
            Some("a Consul session holds it as a lock, and deleting it would break an election")
        } else if key.path.contains(char::REPLACEMENT_CHARACTER) {
            Some("its name is not UTF-8, so Consul's API cannot address it")
        } else if entry.name_is_refused {
            Some("this version of Consul refuses its name in a transaction")
        } else {
            None
        }
    }
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            ignore: Globs::default(),
            sensitive: Globs::default(),
            whitespace: Whitespace::default(),
            allowed_prefixes: None,
            fence_prefix: DEFAULT_FENCE_PREFIX.to_owned(),
            transaction: TransactionLimits::default(),
        }
    }
}

/// Why `path` may not be declared, as the end of a sentence about it. Consul's URLs could not name such a key.
pub fn path_problem(path: &str) -> Option<&'static str> {
    let mut segments = path.strip_suffix('/').unwrap_or(path).as_bytes().split(|byte| *byte == b'/');
    if path.is_empty() {
        Some("is empty")
    } else if path.starts_with('/') {
        Some("starts with a slash")
    } else if path.chars().any(char::is_control) {
        Some("has a control character")
    } else if path.starts_with(' ') || path.ends_with(' ') {
        Some("has a space at one end")
    } else {
        segments.find_map(|segment| match segment {
            b"" => Some("has an empty segment"),
            b"." | b".." => Some("has a . or .. segment"),
            _ => None,
        })
    }
}

/// Whether Consul, since 1.22's later patches, fails a whole transaction that names `path`. Older versions store it.
pub fn newer_consul_refuses(path: &str) -> bool {
    path.starts_with(['/', ' '])
        || path.ends_with(' ')
        || path.as_bytes().split(|byte| *byte == b'/').any(|segment| segment == b"..")
        || (path.contains('%') && has_refused_escapes(path))
}

fn has_refused_escapes(path: &str) -> bool {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    // Consul's decoder gives up at a percent sign that starts no escape, as in "50% off".
    if !path.split('%').skip(1).all(is_escape) {
        return false;
    }
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    decoded.contains(' ') || decoded.contains("..")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_consul_refuses_some_names_and_takes_their_near_misses() {
        for path in ["/a", " a", "a/b ", "a/../b", "..", "my%20report", "a b%41", "a/%2e%2E/b", "v1..2%2F"] {
            assert!(newer_consul_refuses(path), "{path}");
        }
        for path in ["a b", "a /b", "v1..2", "50% off", "100%", "a%2Fb", "%C3%BC", "a%2520b", "ü%"] {
            assert!(!newer_consul_refuses(path), "{path}");
        }
    }
}
