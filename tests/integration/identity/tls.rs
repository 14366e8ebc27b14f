//! A server that speaks TLS itself.

use std::fs;

use super::{assert_holds, run};
use crate::support::{Port, Process, Server, eventually, program};

/// Writes `NAME.pem` and `NAME.key`, a certificate for loopback that signs itself.
fn certify(server: &Server, name: &str) {
    let line = format!(
        "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN={name} -keyout {name}.key -out {name}.pem \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    );
    run(server.process.command(program("openssl")).args(line.split(' ')), 0);
}

#[tokio::test]
async fn a_renewed_certificate_is_taken_up_without_a_restart() {
    let nobody = Port::claim();
    let configure = || Server::configure(&nobody.address()).env("KVPLAN_TLS_CERT", "tls.pem");
    assert_holds(&configure().refusal().await, "KVPLAN_TLS_KEY");
    let server = configure().env("KVPLAN_TLS_KEY", "tls.key");
    let install = |name: &str, kind: &str| {
        let path = |name: &str| server.process.folder().join(format!("{name}.{kind}"));
        fs::copy(path(name), path("tls")).unwrap();
    };
    let is_trusted_by = |authority: &str| {
        let mut command = server.command();
        command.env("KVPLAN_URL", server.url.replace("http:", "https:")).env("KVPLAN_CACERT", authority);
        command.args(["token", "whoami"]).output().unwrap().status.success()
    };
    certify(&server, "old");
    certify(&server, "new");
    install("old", "pem");
    install("old", "key");
    let mut running = Process::new("kvplan");
    running.spawn(server.command().arg("serve"));
    running.until(async || is_trusted_by("old.pem")).await;
    assert!(!is_trusted_by("new.pem"));
    assert_holds(&running.log(), "https://127.0.0.1");
    assert!(passes_the_images_health_check(&server));

    install("new", "pem");
    eventually("half a renewal to be noticed", async || running.log().contains("not a pair").then_some(())).await;
    assert!(is_trusted_by("old.pem"));
    install("new", "key");
    running.until(async || is_trusted_by("new.pem")).await;
    assert!(!is_trusted_by("old.pem"));
}

#[tokio::test]
async fn the_images_health_check_follows_a_server_without_tls() {
    let nobody = Port::claim();
    let mut server = Server::start(&nobody.address()).await;
    assert!(passes_the_images_health_check(&server));
    server.kill();
    assert!(!passes_the_images_health_check(&server));
}

fn passes_the_images_health_check(server: &Server) -> bool {
    let check = include_str!("../../../Dockerfile").split_once("HEALTHCHECK").unwrap().1.split_once("CMD ").unwrap().1;
    let mut shell = server.process.command("sh");
    shell.envs(&server.environment).args(["-c", check.lines().next().unwrap()]).output().unwrap().status.success()
}
