//! Repositories and forges.
