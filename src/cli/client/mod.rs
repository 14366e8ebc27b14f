//! The commands that talk to a server. They use only its API, so they can do nothing that `curl` could not.

mod admin;
mod arguments;
mod credentials;
mod failure;
mod folder;
mod many;
mod plans;
mod reading;
mod remote;
mod source;
mod terminal;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
pub use failure::report;
pub use terminal::print_exactly;

use self::admin::{
    freezes, identity, login, policies, reader_sources, sets, setup, teams, tokens, variables, workspaces,
};
use self::plans::{apply, commands, overrides, rollouts, verification};
use self::reading::{audit, changes, diff, lookup, readers, state};

#[derive(Subcommand)]
pub enum Command {
    /// Show what would change in Consul
    Plan(commands::MakePlan),
    /// Upload, plan, ask, approve and apply
    Apply(apply::Apply),
    /// Check a configuration, without a server
    Validate(source::Validate),
    /// Show how Consul differs from what the last apply left
    #[command(after_help = "Example:\n  kvplan drift -w web --detailed-exitcode")]
    Drift(state::Drift),
    /// Hold a key at a value now, whatever the configuration says
    Override(overrides::Overrides),
    /// List the applied keys, now or at an earlier time
    #[command(after_help = "Example:\n  kvplan keys -w web web/db/ --at 2h")]
    Keys(lookup::Keys),
    /// Show which programs read the keys, and which are blocked now
    #[command(after_help = "Example:\n  kvplan readers -w web web/db/host")]
    Readers(readers::Readers),
    /// Show what has happened to one key
    #[command(after_help = "Example:\n  kvplan history -w web web/db/host")]
    History(lookup::History),
    /// Find applied keys in every workspace
    #[command(after_help = "Examples:\n  kvplan search db.internal\n  kvplan search --path '**/timeout' -w 'prod-*'")]
    Search(lookup::Search),
    /// Compare the applied keys of two workspaces, or of two times
    #[command(
        after_help = "Examples:\n  kvplan diff staging prod\n  kvplan diff prod@2h prod\n  kvplan diff 'staging-*' 'prod-*'"
    )]
    Diff(diff::Diff),
    /// Read the audit log, newest first
    #[command(after_help = "Example:\n  kvplan audit -w 'prod-*' --since 7d --action plan.apply --csv")]
    Audit(audit::Audit),
    /// List every key written, newest first, also in renamed and deleted workspaces
    #[command(after_help = "Example:\n  kvplan changes -w 'prod-*' --since 30d --csv")]
    Changes(changes::Changes),
    /// Erase a key's past values from plans, states and old configurations
    #[command(after_help = "Example:\n  kvplan erase web/db/password")]
    Erase(changes::Erase),
    /// Show the outputs of the last apply
    Output(state::Output),
    /// Write a configuration that declares what is live under a prefix
    Export(state::Export),
    /// List a workspace's plans, newest first
    #[command(after_help = "Example:\n  kvplan plans -w web --status planned")]
    Plans(commands::ListPlans),
    /// Show a plan
    Show(commands::Chosen),
    /// Approve a plan
    #[command(after_help = "Example:\n  kvplan approve PLAN -m 'Checked against the runbook'")]
    Approve(commands::Approve),
    /// Reject a plan
    #[command(after_help = "Example:\n  kvplan reject PLAN -m 'Not before Monday'")]
    Reject(commands::Review),
    /// Cancel a plan, or stop an apply between two batches
    Cancel(commands::Chosen),
    /// Call off an apply that waits for its time
    Unschedule(commands::Chosen),
    /// Put back what was applied, and nothing else, as after Consul has lost its keys
    Repair(rollouts::Repair),
    /// Undo the workspace's last apply, or with --pin any earlier one
    #[command(after_help = "Example:\n  kvplan revert -w web -m 'The new host is down'")]
    Revert(apply::Revert),
    /// End a verification that is running or inconclusive
    #[command(after_help = "Example:\n  kvplan verify PLAN passed -m 'That instance was scaled down'")]
    Verify(verification::Verify),
    /// Keep a canary from replacing any further instance
    Pause(commands::Chosen),
    /// Let a canary go on that is paused or inconclusive
    Resume(commands::Chosen),
    /// List, show, approve, start and cancel rollouts. `plan` and `apply` make one for a glob of workspaces
    Rollout(rollouts::Rollouts),
    /// Delete the keys that the workspace manages
    #[command(after_help = "Example:\n  kvplan destroy -w preview-42 --auto-approve")]
    Destroy(apply::Destroy),
    /// Plan, apply and export a file that declares the workspaces and all around them
    Setup(setup::Setup),
    /// Save, test, list and delete policies
    Policy(policies::Policies),
    /// Keep applies from starting in some workspaces, until a time
    Freeze(freezes::Freeze),
    /// End a freeze that `freeze` made. No workspace's lock is lifted
    Unfreeze(freezes::Unfreeze),
    /// Create, list, configure, lock, rename and delete workspaces
    Workspace(workspaces::Workspaces),
    /// Set, list and delete a workspace's variables
    Variable(variables::Variables),
    /// Save, list and delete the variables that many workspaces share
    VariableSet(sets::VariableSets),
    /// Set, list and delete the sources from which kvplan learns of readers
    ReaderSource(reader_sources::ReaderSources),
    /// Set, list and delete the bounds within which teams serve themselves
    Team(teams::Teams),
    /// Create, list and revoke tokens
    Token(tokens::Tokens),
    /// Set, list and delete the grants of groups
    Group(identity::Groups),
    /// Set, list and delete the CI platforms that are trusted
    Issuer(identity::Issuers),
    /// Sign in through a browser, for 12 hours at most
    Login(login::Login),
    /// End the session that `login` began
    Logout(login::Logout),
}

impl Command {
    pub async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Plan(plan) => return plan.run().await,
            Self::Drift(drift) => return drift.run().await,
            Self::Apply(apply) => apply.run().await?,
            Self::Validate(validate) => validate.run().await?,
            Self::Diff(diff) => return diff.run().await,
            Self::Override(overrides) => overrides.run().await?,
            Self::Keys(keys) => keys.run().await?,
            Self::Readers(readers) => readers.run().await?,
            Self::History(history) => history.run().await?,
            Self::Search(search) => search.run().await?,
            Self::Audit(audit) => audit.run().await?,
            Self::Changes(changes) => changes.run().await?,
            Self::Erase(erase) => erase.run().await?,
            Self::Output(output) => output.run().await?,
            Self::Export(export) => export.run().await?,
            Self::Plans(list) => list.run().await?,
            Self::Show(plan) => plan.show().await?,
            Self::Approve(approve) => approve.run().await?,
            Self::Reject(review) => review.reject().await?,
            Self::Cancel(plan) => plan.cancel().await?,
            Self::Unschedule(plan) => plan.unschedule().await?,
            Self::Repair(repair) => repair.run().await?,
            Self::Revert(revert) => revert.run().await?,
            Self::Pause(plan) => plan.steer("pause").await?,
            Self::Resume(plan) => plan.steer("resume").await?,
            Self::Verify(verify) => verify.run().await?,
            Self::Rollout(rollouts) => rollouts.run().await?,
            Self::Destroy(destroy) => destroy.run().await?,
            Self::Policy(policies) => policies.run().await?,
            Self::Freeze(freeze) => freeze.run().await?,
            Self::Unfreeze(unfreeze) => unfreeze.run().await?,
            Self::Workspace(workspaces) => workspaces.run().await?,
            Self::Variable(variables) => variables.run().await?,
            Self::VariableSet(sets) => sets.run().await?,
            Self::Setup(setup) => return setup.run().await,
            Self::ReaderSource(sources) => sources.run().await?,
            Self::Team(teams) => teams.run().await?,
            Self::Token(tokens) => tokens.run().await?,
            Self::Group(groups) => groups.run().await?,
            Self::Issuer(issuers) => issuers.run().await?,
            Self::Login(login) => login.run().await?,
            Self::Logout(logout) => logout.run().await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
