//! The same jobs with OpenTofu and the Consul provider.

use std::fs;

use crate::support::{Consul, Process, program};
use crate::workload::{self, Files, Job};
use crate::{Times, seconds};

const APPLY: &[&str] = &["apply", "-auto-approve"];
const REPLAN: &[&str] = &["plan", "-detailed-exitcode"];

pub async fn run(consul: &Consul, keys: usize) -> Times {
    consul.wipe().await;
    let flat = Tofu::init(consul, &workload::flat(keys, 0)).await;
    let mut times = Times::from([(Job::FirstApply, flat.time(APPLY).await), (Job::Replan, flat.time(REPLAN).await)]);
    flat.write(&workload::flat(keys, 1));
    times.insert(Job::OneChange, flat.time(APPLY).await);

    let modules = Tofu::init(consul, &workload::modules()).await;
    modules.time(APPLY).await;
    times.insert(Job::Modules, modules.time(REPLAN).await);
    times
}

struct Tofu {
    process: Process,
    consul_address: String,
}

impl Tofu {
    async fn init(consul: &Consul, files: &Files) -> Self {
        let tofu = Self { process: Process::new("OpenTofu"), consul_address: consul.address() };
        tofu.write(files);
        // conda-forge keeps the provider beside the program, under Terraform's name. Otherwise it is downloaded.
        let beside = program("tofu").with_file_name("../plugins/registry.terraform.io");
        if beside.is_dir() {
            fs::create_dir(tofu.process.folder().join("mirror")).unwrap();
            let mut copy = tofu.process.command("cp");
            assert!(copy.arg("-R").arg(beside).arg("mirror/registry.opentofu.org").status().unwrap().success());
            tofu.time(&["init", "-plugin-dir=mirror"]).await;
        } else {
            tofu.time(&["init"]).await;
        }
        tofu
    }

    fn write(&self, files: &Files) {
        for (name, text) in files {
            fs::create_dir_all(self.process.folder().join(name).parent().unwrap()).unwrap();
            self.process.write(name, text);
        }
    }

    async fn time(&self, arguments: &[&str]) -> f64 {
        let mut command = self.process.command(program("tofu"));
        command.args(arguments).arg("-no-color").env("CONSUL_HTTP_ADDR", &self.consul_address);
        seconds(async {
            let output = command.output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        })
        .await
    }
}
