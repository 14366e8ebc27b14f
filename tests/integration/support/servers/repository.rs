//! A git working copy, which can be fetched from directly or pushed to a forge.

use std::fs;
use std::path::Path;

use super::process::{Process, program, run};

pub struct Repository(Process);

impl Repository {
    /// An empty one, on the branch `main`.
    pub fn init() -> Self {
        let repository = Self(Process::new("git"));
        repository.git(&["init", "--quiet", "--initial-branch=main"]);
        repository
    }

    pub fn folder(&self) -> &Path {
        self.0.folder()
    }

    pub fn url(&self) -> String {
        format!("file://{}", self.folder().display())
    }

    /// Writes these files, commits every change, and returns the commit's id.
    pub fn commit(&self, message: &str, files: &[(&str, &str)]) -> String {
        for (name, content) in files {
            let path = self.folder().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        self.git(&["add", "--all"]);
        self.git(&["commit", "--quiet", "--allow-empty", "--message", message]);
        self.git(&["rev-parse", "HEAD"])
    }

    pub fn git(&self, arguments: &[&str]) -> String {
        let identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"];
        run(self.0.command(program("git")).env("GIT_CONFIG_NOSYSTEM", "1").args(identity).args(arguments))
    }
}
