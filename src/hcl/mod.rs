//! The HCL language.
