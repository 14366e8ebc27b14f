//! The command line.

mod client;
mod server;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Parsing and evaluating recurse, to a depth that the limits bound. Only the pages that are used cost memory.
const STACK_BYTES: usize = 64 << 20;
/// More than requests and jobs can take, since an evaluation on one such thread may wait for a query on another.
const MOST_BLOCKING_THREADS: usize = 8192;

/// A plan and an apply for Consul KV.
#[derive(Parser)]
#[command(
    name = "kvplan",
    version,
    after_help = "Examples:
  kvplan dev                        Try it out
  kvplan plan -w web envs/prod      See what these files would change
  kvplan apply -w web envs/prod     Make it so

Client commands find the server by KVPLAN_URL, and use KVPLAN_TOKEN or what `kvplan login` has kept."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Client(Box<client::Command>),
    /// Run the server
    Serve(Box<server::Serve>),
    /// Run a server with a throwaway Consul and an example, for trying it out
    Dev(server::Dev),
    /// Copy the SQLite database to a new file, also while a server uses it
    Backup(server::Backup),
    /// Lock every workspace of a restored database, before a server starts on it
    AfterRestore(Box<server::AfterRestore>),
    /// Encrypt the database with a new key, while no server runs
    RotateKey(server::RotateKey),
    /// Print a script that completes kvplan's commands in a shell
    #[command(after_help = "Example:\n  source <(kvplan completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            // clap would exit with 2, which here means "there are changes".
            return if error.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        }
    };
    // A transaction on SQLite can hold one worker up.
    let workers = std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2));
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(workers).max_blocking_threads(MOST_BLOCKING_THREADS).thread_stack_size(STACK_BYTES);
    let outcome = builder.enable_all().build();
    let outcome = outcome.map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(arguments.command.run());
        // An evaluation may still be running, and nothing is lost if it is not waited for.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        client::report(&error);
        ExitCode::FAILURE
    })
}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Client(command) => return command.run().await,
            Self::Serve(serve) => serve.run().await?,
            Self::Dev(dev) => dev.run().await?,
            Self::Backup(backup) => backup.run().await?,
            Self::AfterRestore(hold) => hold.run().await?,
            Self::RotateKey(rotate) => rotate.run().await?,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Arguments::command(), "kvplan", &mut script);
                client::print_exactly(&script)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
