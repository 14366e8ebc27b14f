//! The bounds on what one request can make the server do.

use super::{Code, Diagnostic, Files, Resource};

/// In one setup file, and in one rollout.
pub const MOST_WORKSPACES: usize = 10_000;

/// Each limit is a setting: the field `keys` is `KVPLAN_MAX_KEYS`, and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// A request body, and an archive once unpacked.
    pub body_bytes: usize,
    /// Files in a configuration.
    pub files: usize,
    /// Keys in a workspace.
    pub keys: usize,
    /// Resource and module instances.
    pub instances: usize,
    pub path_bytes: usize,
    /// Nesting of expressions, JSON and YAML.
    pub nesting: usize,
    pub module_depth: usize,
    pub evaluation_seconds: u64,
    /// The values built in one evaluation.
    pub evaluation_bytes: usize,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        body_bytes: 128 << 20,
        files: 100_000,
        keys: 500_000,
        instances: 200_000,
        path_bytes: 2048,
        nesting: 128,
        module_depth: 32,
        evaluation_seconds: 60,
        evaluation_bytes: 512 << 20,
    };

    /// Refuses a configuration with too many files, or too many bytes in them.
    pub fn check_files(&self, files: &Files) -> Result<(), Diagnostic> {
        if files.len() > self.files {
            return Err(self.too_many_files());
        }
        let bytes: usize = files.values().map(|bytes| bytes.len()).sum();
        if bytes > self.body_bytes { Err(self.too_many_bytes()) } else { Ok(()) }
    }

    /// Keys can share one value while they are declared, but a plan stores it for each, in its changes and in its state.
    pub fn check_declared_bytes(&self, resources: &[Resource]) -> Result<(), Diagnostic> {
        let keys = resources.iter().flat_map(|resource| &resource.keys);
        let bytes: usize = keys.map(|key| key.path.len() + key.content.bytes.len()).sum();
        if bytes <= self.evaluation_bytes / 2 {
            return Ok(());
        }
        let summary = format!("the declared keys hold {bytes} bytes, more than half of what an evaluation may build");
        Err(Self::exceeded(summary, "evaluation_bytes", self.evaluation_bytes))
    }

    /// The longest text for a parser that cannot be stopped midway, and may take many times the text's size.
    pub fn unstoppable_parse_bytes(&self) -> usize {
        self.evaluation_bytes / 32
    }

    pub fn too_many_files(&self) -> Diagnostic {
        Self::exceeded("the configuration has too many files", "files", self.files)
    }

    pub fn too_many_bytes(&self) -> Diagnostic {
        Self::exceeded("the configuration has too many bytes", "body_bytes", self.body_bytes)
    }

    /// The refusal for going past the limit in `field`, which names its setting.
    pub fn exceeded(summary: impl Into<String>, field: &str, limit: impl std::fmt::Display) -> Diagnostic {
        Diagnostic::error(Code::LimitExceeded, summary)
            .detail(format!("The server's limit is {limit}, set by KVPLAN_MAX_{}.", field.to_uppercase()))
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::DEFAULT
    }
}
