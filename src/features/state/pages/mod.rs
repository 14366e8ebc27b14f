//! The pages that show applied keys.

pub mod across;
pub mod keys;
pub mod outputs;
pub mod overrides;
