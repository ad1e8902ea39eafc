mod flags;
mod report;

use std::ffi::OsString;
use std::process::ExitCode;

use netdoc_linux::users::Account;
use netdoc_netem::{self as netem, Changes, Done, Holder, Options, Which};

use super::prelude::*;
use crate::failure::Usage;
use crate::render::{Output, remark};
use flags::{New, Settings};
use report::Netem;

/// Add delay, loss and more to an interface, and take it away again
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc netem add --delay 2ms
  netdoc netem add --peer 10.0.0.5 --port 5432 --loss 5% --for 60s
  netdoc netem run --delay 50ms --direction both -- ./load-test
  netdoc netem show
  netdoc netem del")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    /// The interface [default: that of the default route; for show or an ID, any]
    #[arg(long, global = true, value_name = "IF")]
    dev: Option<String>,
    /// Print the equivalent tc commands and change nothing; needs no rights
    #[arg(long, global = true)]
    dry_run: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Impair the packets of an interface, or some of them
    #[command(after_help = "\
Examples:
  netdoc netem add --delay 2ms
  netdoc netem add --dev eth1 --delay 100ms --jitter 10ms --rate 10mbit
  netdoc netem add --peer 10.0.0.5 --port 5432 --loss 5% --burst 4 --for 60s

Without an aim it covers all traffic on the interface, your SSH connection too.
Without --for it stays until `netdoc netem del`.")]
    Add(New),
    /// Alter the values named and keep the rest; 0 clears one
    #[command(after_help = "Examples:\n  netdoc netem change --delay 50ms\n  netdoc netem change \
                            nd2 --loss 0 --for 5m")]
    Change {
        /// Which one, if the interface has several
        id: Option<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the impairments in force, those of other tools too
    #[command(after_help = "Examples:\n  netdoc netem show\n  netdoc netem show --dev eth1 --json")]
    Show,
    /// Remove an impairment, or all of netdoc's from an interface
    #[command(after_help = "Examples:\n  netdoc netem del\n  netdoc netem del nd2\n  netdoc \
                            netem del --dev eth1 --force")]
    Del {
        /// As `show` lists it
        id: Option<String>,
        /// Remove a netem that another tool made, too
        #[arg(long)]
        force: bool,
    },
    /// Hold an impairment while a command runs, and exit with its status
    #[command(after_help = "\
Examples:
  netdoc netem run --delay 50ms -- curl http://10.0.0.5/
  sudo netdoc netem run --port 5432 --loss 2% --user \"$USER\" -- make test

The impairment covers other processes' packets too. It goes however netdoc ends.")]
    Run {
        #[command(flatten)]
        new: New,
        /// Run the command as this user, by name or number
        #[arg(long, value_name = "USER")]
        user: Option<String>,
        /// The command and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
}

impl Subcommand for Args {
    const HELP_SECTION: HelpSection = HelpSection::Impairment;
    const RESOLVER: Resolver = Resolver::Unused;
    const SCHEMA: Schema = Some(|shapes| _ = shapes.report::<Netem<'_>>());

    fn output_kind(&self) -> OutputKind {
        OutputKind::Stream
    }

    fn run(&self, context: &Context, out: &mut Output) -> Outcome {
        let (dry_run, netdoc) = (self.dry_run, &context.own_command());
        let id = match &self.action {
            Action::Change { id, .. } | Action::Del { id, .. } => id.as_deref(),
            _ => None,
        };
        let needs_default = id.is_none() && !matches!(self.action, Action::Show);
        let link = (self.dev.is_some() || needs_default)
            .then(|| netem::device(self.dev.as_deref()))
            .transpose()?;
        let which = id.map(|id| Which::Id(id, link.as_ref())).or(link.as_ref().map(Which::AllOn));
        let (action, mut done) = match (&self.action, &link, which) {
            (Action::Run { new, user, command }, Some(link), _) if !dry_run => {
                let account = user.as_deref().map(Account::find).transpose()?;
                let holder = Holder::new()?;
                let done =
                    netem::add(link, &changes_of(new)?, new.options(false, netdoc), Some(&holder))?;
                return hold(context, &holder, &done, (command, account), out);
            }
            (Action::Add(new) | Action::Run { new, .. }, Some(link), _) => {
                ("add", netem::add(link, &changes_of(new)?, new.options(dry_run, netdoc), None)?)
            }
            (Action::Change { settings, .. }, _, Some(which)) => {
                let changes = settings.changes();
                if changes == Changes::default() {
                    return Err(Usage(
                        "name what to change, as in `netdoc netem change --delay 50ms`".into(),
                    )
                    .into());
                }
                (
                    "change",
                    netem::change(
                        which,
                        &changes,
                        Options { netdoc, engine: None, dry_run, force: settings.force },
                    )?,
                )
            }
            (Action::Del { force, .. }, _, Some(which)) => (
                "del",
                netem::delete(which, Options { netdoc, engine: None, dry_run, force: *force })?,
            ),
            _ => ("show", Done::default()),
        };
        if let Some(namespace) = &context.namespace {
            for command in done.commands.apply.iter_mut().chain(&mut done.commands.undo) {
                command.insert_str(0, &format!("nsenter --net={} ", namespace.shell_word()));
            }
        }
        let mut print = || -> anyhow::Result<()> {
            let mut in_force = netem::list(netdoc)?;
            in_force
                .retain(|impairment| self.dev.as_ref().is_none_or(|dev| *dev == impairment.dev));
            let mut report = Netem::new(action, dry_run && action != "show", &done, &in_force);
            report.searched =
                link.as_ref().map(|link| link.name.as_str()).filter(|_| action == "del");
            Ok(out.report(&report).and_then(|()| out.flush())?)
        };
        let Err(error) = print() else { return Ok(ExitCode::SUCCESS) };
        // Exit 2 says that nothing was changed.
        match (netem::revert(&done, netdoc), done.applied.filter(|_| !dry_run)) {
            (Err(cause), Some(applied)) => {
                remark(&format!(
                    "error: {} is in force, but could be neither reported ({error}) nor taken back ({cause}). `{}` removes it",
                    applied.id, applied.undo
                ));
                Ok(ExitCode::FAILURE)
            }
            (_, Some(_)) => {
                remark("The change could not be reported, so it was taken back.");
                Err(error)
            }
            (_, None) => Err(error),
        }
    }
}

/// To `change`, 0 means no end. Here it would turn a safeguard into its opposite.
fn changes_of(new: &New) -> Result<Changes, Usage> {
    match new.settings.lifetime {
        Some(lifetime) if lifetime.is_zero() => {
            Err(Usage("--for must be more than 0. Example: --for 60s".into()))
        }
        _ => Ok(new.settings.changes()),
    }
}

/// Standard output is the command's, unless JSON was asked for.
fn hold(
    context: &Context,
    holder: &Holder,
    done: &Done,
    (command, account): (&[OsString], Option<Account>),
    out: &mut Output,
) -> Outcome {
    let netdoc = &context.own_command();
    done.removed_overdue
        .iter()
        .for_each(|gone| remark(&report::removal(gone, "Removed the overdue")));
    if out.is_json() {
        out.report(&Netem::new("run", false, done, &netem::list(netdoc)?))?;
        out.flush()?;
    } else if let Some(applied) = &done.applied {
        remark(&report::sentence(applied, "now get"));
        remark(&format!("Engine: {}", report::engine(applied, done)));
        done.notes.iter().for_each(|note| remark(note));
    }
    let mut first_release = None;
    let mut release = || _ = first_release.get_or_insert_with(|| netem::release(holder, netdoc));
    let status = netdoc_linux::child::run(
        &context.signals,
        (&command[0], &command[1..]),
        account,
        &mut release,
    );
    release();
    // Not before now: a blocked stderr must not keep a second signal from being seen.
    match first_release.transpose() {
        Ok(Some(Some(gone))) => remark(&report::removal(&gone, "Removed")),
        Ok(_) => remark(
            "The impairment ended before the command did, so part of the command ran without it.",
        ),
        Err(error) => remark(&format!("The impairment may still be in force: {error}")),
    }
    Ok(status?.into())
}
