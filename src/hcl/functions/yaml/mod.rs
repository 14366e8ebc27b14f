//! `yamldecode` and `yamlencode`.

pub mod decode;
pub mod encode;
