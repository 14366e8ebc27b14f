//! A user's mistake, as data.

use std::fmt;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub code: Code,
    /// One line that names the cause.
    pub summary: String,
    /// The particulars, and what to do about them. May be empty.
    pub detail: String,
    pub place: Option<Box<Place>>,
    /// The path of the key that it is about. If that becomes sensitive later, `detail` is no longer shown.
    pub path: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
}

/// Codes are stored and served by their snake_case names, so none may be renamed or removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    // The configuration.
    Syntax,
    InvalidConfig,
    InvalidReference,
    InvalidValue,
    InvalidVariable,
    ConditionFailed,
    Cycle,
    Unsupported,
    EmptyTree,
    SourceFailed,
    FileNotSent,
    LimitExceeded,
    // Variable sets.
    VariableConflict,
    VaultUnavailable,
    VaultRefused,
    SopsFailed,
    // The plan.
    InvalidPath,
    ValueTooLarge,
    UntrimmedValue,
    IgnoredKey,
    PrefixNotEmpty,
    OwnershipConflict,
    PathNotAllowed,
    PreventDestroy,
    PolicyViolation,
    BreaksReader,
    // Consul and the apply.
    PermissionDenied,
    UnknownDatacenter,
    ConsulUnavailable,
    ConsulChanged,
    StateBehind,
    Superseded,
    Interrupted,
    Internal,
    // Warnings.
    DeprecatedRead,
    ProviderSettingIgnored,
    PrefixWithoutSlash,
    MissingKey,
    FieldDropped,
    NeverSettles,
    SecondPlanNeeded,
    StrayLeft,
    UnusedVariable,
    NotUtf8,
    ValueNoLongerParses,
    KeysNotChecked,
    RedoesRevertedChange,
    VariableNotRepeated,
    Overridden,
    OverrideEnds,
    OverrideExpires,
    SecretRotated,
    ScheduleMissed,
    NewlyManaged,
    ChangedSince,
    EndsVerification,
    JoinsVerification,
    FailedUpstream,
    ModuleNotChecked,
    ModuleChanged,
    MarkerMissing,
    Waiting,
    DatabaseUnwritable,
    SopsCiphertext,
    SopsKeyRemoved,
    SopsNotPreviewed,
    Unconfined,
    OutsideTeam,
    Renamed,
    ValueErased,
    HandedOver,
    HandOverUnsure,
    NotCompared,
    ReadersUnknown,
    PartedObject,
    RestartsByItself,
}

/// Where in a file. Lines and columns count from 1, columns in characters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub file: Arc<str>,
    pub line: u32,
    pub column: u32,
    /// How many characters to underline.
    pub width: u32,
    /// The line's text. Left out where it may hold a secret, or is too long to help.
    pub source_line: Option<String>,
}

impl Code {
    /// What a plan fails with when it declares keys that another workspace has.
    pub const ABOUT_FOREIGN_KEYS: [Self; 3] = [Self::OwnershipConflict, Self::PrefixNotEmpty, Self::PathNotAllowed];
}

impl Diagnostic {
    pub fn error(code: Code, summary: impl Into<String>) -> Self {
        Self {
            severity: Severity::Error,
            code,
            summary: summary.into(),
            detail: String::new(),
            place: None,
            path: None,
        }
    }

    pub fn warning(code: Code, summary: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(code, summary) }
    }

    pub fn detail(mut self, detail: impl Into<String>) -> Self {
        self.detail = detail.into();
        self
    }

    pub fn at(mut self, place: impl Into<Option<Place>>) -> Self {
        self.place = place.into().map(Box::new);
        self
    }

    pub fn about(self, path: &Arc<str>) -> Self {
        Self { path: Some(path.clone()), ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl From<Diagnostic> for Vec<Diagnostic> {
    fn from(diagnostic: Diagnostic) -> Self {
        vec![diagnostic]
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = &self.place {
            write!(f, "{}:{}:{}: ", place.file, place.line, place.column)?;
        }
        f.write_str(&self.summary)?;
        if !self.detail.is_empty() {
            write!(f, ". {}", self.detail)?;
        }
        Ok(())
    }
}

pub fn has_errors(diagnostics: &[Diagnostic]) -> bool {
    diagnostics.iter().any(Diagnostic::is_error)
}

/// The known name that `given` is most likely a misspelling of.
pub fn nearest_name<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    nearest_of(given, &mut known.into_iter())
}

fn nearest_of<'a>(given: &str, known: &mut dyn Iterator<Item = &'a str>) -> Option<&'a str> {
    let given = given.to_lowercase();
    let allowed = if given.len() < 5 { 1 } else { 2 };
    known
        .filter(|name| name.len().abs_diff(given.len()) <= allowed && name.len() <= 256)
        .map(|name| (strsim::osa_distance(&given, &name.to_lowercase()), name))
        .filter(|(distance, _)| *distance <= allowed)
        // Of two that are as near, a slip of one letter is likelier than a letter too many.
        .min_by_key(|(distance, name)| (*distance, name.len().abs_diff(given.len()), *name))
        .map(|(_, name)| name)
}
