//! Loads and evaluates arbitrary text as a configuration. Nothing may panic, hang or exhaust memory.
//!
//! The pure modules are compiled in by path, since kvplan has no library.
#![no_main]
#![allow(dead_code, unused_imports)]

#[path = "../../src/config/mod.rs"]
mod config;
#[path = "../../src/hcl/mod.rs"]
mod hcl;
#[path = "../../src/model/mod.rs"]
mod model;
#[path = "../../src/readers/mod.rs"]
mod readers;

use std::time::{Duration, Instant};

use config::Inputs;
use config::terraform::{Configuration, Options, Sent};
use model::{Diagnostic, Files, Key, Limits, Live, Reader, Target};

/// Small, so that the fuzzer meets them often and each run is short.
const LIMITS: Limits = Limits { nesting: 32, instances: 200, evaluation_bytes: 1 << 20, ..Limits::DEFAULT };

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let as_output = [b"output \"x\" {\n value = [\n", bytes, b"\n]\n}\n"].concat();
    let as_data = br#"output "x" { value = [can(yamldecode(file("data"))), templatefile("data", { x = [1] })] }"#;
    for (name, text) in [("main.tf", bytes), ("main.tf.json", bytes), ("main.tf", &as_output), ("main.tf", as_data)] {
        let module: &[u8] = b"variable \"in\" { default = 1 }\noutput \"out\" { value = var.in }";
        let files = [(name, text), ("data", bytes), ("m/main.tf", module)];
        plan(&files.into_iter().map(|(name, text)| (name.to_owned(), text.into())).collect());
    }
});

fn plan(files: &Files) {
    let sent = Sent { files: files.clone(), partial: None };
    let Ok(configuration) = Configuration::load(&Options::default(), sent, &LIMITS) else { return };
    let deadline = Instant::now() + Duration::from_secs(1);
    configuration.graph();
    let _ = configuration.declare(&mut Inputs {
        secrets: Default::default(),
        workspace: "fuzz",
        variables: &Default::default(),
        state: &Default::default(),
        rules: &Default::default(),
        limits: &LIMITS,
        adopt: true,
        now: jiff::Timestamp::UNIX_EPOCH,
        seed: 0,
        out_of_time: &|| Instant::now() > deadline,
        consul: &mut EmptyConsul::default(),
    });
}

#[derive(Default)]
struct EmptyConsul(Live);

impl Reader for EmptyConsul {
    fn default_datacenter(&mut self) -> Result<String, Diagnostic> {
        Ok("dc1".to_owned())
    }

    fn fetch(&mut self, targets: &[Target]) -> Result<(), Vec<Diagnostic>> {
        self.0.record(targets, Vec::new());
        Ok(())
    }

    fn live(&self) -> &Live {
        &self.0
    }

    fn is_sensitive(&mut self, _: &Key) -> Result<bool, Diagnostic> {
        Ok(false)
    }
}
