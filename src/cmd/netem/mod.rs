mod flags;
mod peers;
mod report;

use std::ffi::OsString;
use std::process::ExitCode;

use netdoc_core::change;
use netdoc_core::finding::Place;
use netdoc_linux::users::Account;
use netdoc_netem::{self as netem, Changes, Done, Holder, Options, Which};

use super::prelude::*;
use crate::failure::Usage;
use crate::render::{Output, remark};
use flags::{New, Settings};
use peers::ResolvedPeer;
use report::{Netem, Verb};

/// Add or remove packet delay, loss and more on an interface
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
    /// The interface [default: the default route's interface; any interface for show or with an ID]
    #[arg(long, global = true, value_name = "IF")]
    dev: Option<String>,
    /// Print the equivalent tc commands and change nothing. This needs no root
    #[arg(long, global = true)]
    dry_run: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Impair all packets of an interface, or only selected packets
    #[command(after_help = "\
Examples:
  netdoc netem add --delay 2ms
  netdoc netem add --dev eth1 --delay 100ms --jitter 10ms --rate 10mbit
  netdoc netem add --peer 10.0.0.5 --port 5432 --loss 5% --burst 4 --for 60s
  netdoc netem add --peer db.example.com --loss 100% --on 2s --off 8s --for 5m

Without --peer, --port or --proto, the impairment affects all traffic on the
interface, including your SSH connection. Without --for, it stays until you run
`netdoc netem del`.")]
    #[command(override_usage = "netdoc netem add [OPTIONS] <IMPAIRMENTS>")]
    Add(New),
    /// Change some values of an impairment and keep the others. 0 turns an effect off
    #[command(after_help = "Examples:\n  netdoc netem change --delay 50ms\n  netdoc netem change \
                            nd2 --loss 0 --for 5m")]
    Change {
        /// The impairment to change, such as nd2. Needed if the interface has several
        id: Option<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the active impairments, including those that other tools made
    #[command(after_help = "Examples:\n  netdoc netem show\n  netdoc netem show --dev eth1 --json")]
    Show,
    /// Remove one impairment, or all that netdoc made on an interface
    #[command(after_help = "Examples:\n  netdoc netem del\n  netdoc netem del nd2\n  netdoc \
                            netem del --dev eth1 --force")]
    Del {
        /// The impairment to remove, such as nd2. `netdoc netem show` lists the IDs
        id: Option<String>,
        /// Also remove a netem qdisc that another tool made
        #[arg(long)]
        force: bool,
    },
    /// Impair packets while a command runs, and exit with the command's status
    #[command(after_help = "\
Examples:
  netdoc netem run --delay 50ms -- curl http://10.0.0.5/
  sudo netdoc netem run --port 5432 --loss 2% --user \"$USER\" -- make test

The impairment also affects the packets of other processes. It is removed when
netdoc ends, even if netdoc is killed.")]
    #[command(override_usage = "netdoc netem run [OPTIONS] <IMPAIRMENTS> -- <COMMAND>...")]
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

impl Action {
    fn settings(&self) -> Option<&Settings> {
        match self {
            Self::Add(new) | Self::Run { new, .. } => Some(&new.settings),
            Self::Change { settings, .. } => Some(settings),
            Self::Show | Self::Del { .. } => None,
        }
    }
}

impl Subcommand for Args {
    const HELP_SECTION: HelpSection = HelpSection::Impairment;
    const RESOLVER: Resolver = Resolver::OnlyForNames;
    const SCHEMA: Schema = Some(|shapes| _ = shapes.report::<Netem<'_>>());

    fn output_kind(&self) -> OutputKind {
        OutputKind::Stream
    }

    fn has_names(&self) -> bool {
        self.action.settings().is_some_and(Settings::has_names)
    }

    fn run(&self, context: &Context, out: &mut Output) -> Outcome {
        let dry_run = self.dry_run;
        let id = match &self.action {
            Action::Change { id, .. } | Action::Del { id, .. } => id.as_deref(),
            _ => None,
        };
        let needs_default = id.is_none() && !matches!(self.action, Action::Show);
        let link = (self.dev.is_some() || needs_default)
            .then(|| netem::device(self.dev.as_deref()))
            .transpose()?;
        let which = id.map(|id| Which::Id(id, link.as_ref())).or(link.as_ref().map(Which::AllOn));
        let (changes, names) =
            self.action.settings().map(Settings::changes).transpose()?.unwrap_or_default();
        if matches!(self.action, Action::Add(_) | Action::Run { .. }) {
            refuse_zeros(&changes)?;
        }
        let (action, done) = match (&self.action, &link, which) {
            (Action::Run { new, user, command }, Some(link), _) if !dry_run => {
                let account = user.as_deref().map(Account::find).transpose()?;
                let holder = Holder::new()?;
                let done = netem::add(link, &changes, new.options(false), Some(&holder))?;
                return run_impaired(context, &holder, (&done, &names), (command, account), out);
            }
            (Action::Add(new) | Action::Run { new, .. }, Some(link), _) => {
                (Verb::Add, netem::add(link, &changes, new.options(dry_run), None)?)
            }
            (Action::Change { settings, .. }, _, Some(which)) => {
                if changes == Changes::default() {
                    return Err(Usage(netdoc_linux::advice!(
                        "name what to change, as in {}",
                        change!(Place::Examined, "netdoc netem change --delay 50ms")
                    ))
                    .into());
                }
                (
                    Verb::Change,
                    netem::change(
                        which,
                        &changes,
                        Options { engine: None, dry_run, force: settings.force },
                    )?,
                )
            }
            (Action::Del { force, .. }, _, Some(which)) => {
                (Verb::Del, netem::delete(which, Options { engine: None, dry_run, force: *force })?)
            }
            _ => (Verb::Show, netem::show(link.as_ref())?),
        };
        let mut print = || -> anyhow::Result<()> {
            let mut active = netem::list()?;
            active.retain(|impairment| self.dev.as_ref().is_none_or(|dev| *dev == impairment.dev));
            let mut report =
                Netem::new(action, dry_run && action != Verb::Show, (&done, &names), &active);
            report.searched =
                link.as_ref().map(|link| link.name.as_str()).filter(|_| action == Verb::Del);
            Ok(out.report(&report).and_then(|()| out.flush())?)
        };
        let Err(error) = print() else { return Ok(ExitCode::SUCCESS) };
        // Exit status 2 promises that nothing was changed, so the change must be undone.
        match (netem::revert(&done), done.applied.filter(|_| !dry_run)) {
            (Err(cause), Some(applied)) => {
                remark(&format!(
                    "error: impairment {} is active. netdoc could not print its report ({error}), \
                     and could not undo the change ({cause}). Remove it with {}",
                    applied.id,
                    netdoc_linux::site::printed(applied.removal())
                ));
                Ok(ExitCode::FAILURE)
            }
            (_, Some(_)) => {
                remark("netdoc could not print its report, so it undid the change.");
                Err(error)
            }
            (_, None) => Err(error),
        }
    }
}

/// In `change`, `--for 0` means no time limit and `--off 0` no pauses. In a new impairment, they
/// would silently make it worse than was meant.
fn refuse_zeros(changes: &Changes) -> Result<(), Usage> {
    if changes.lifetime.is_some_and(|time| time.is_zero()) {
        Err(Usage("--for must be more than 0. Example: --for 60s".into()))
    } else if changes.off.is_some_and(|time| time.is_zero()) {
        Err(Usage("--off must be more than 0. Example: --on 2s --off 8s".into()))
    } else {
        Ok(())
    }
}

/// Runs the command under the impairment. netdoc prints to stderr, unless JSON was asked for.
fn run_impaired(
    context: &Context,
    holder: &Holder,
    (done, names): (&Done, &[ResolvedPeer]),
    (command, account): (&[OsString], Option<Account>),
    out: &mut Output,
) -> Outcome {
    done.removed_overdue
        .iter()
        .for_each(|gone| remark(&report::removal(gone, "Removed the overdue")));
    if out.is_json() {
        out.report(&Netem::new(Verb::Run, false, (done, names), &netem::list()?))?;
        out.flush()?;
    } else if let Some(applied) = &done.applied {
        remark(&report::sentence(applied, "now get"));
        remark(&format!("Engine: {}", report::engine(applied, done)));
        names.iter().map(ResolvedPeer::sentence).for_each(|sentence| remark(&sentence));
        done.notes.iter().for_each(|note| remark(note));
    }
    let mut first_release = None;
    let mut release = || _ = first_release.get_or_insert_with(|| netem::release(holder));
    let status = netdoc_linux::child::run(
        &context.signals,
        (&command[0], &command[1..]),
        account,
        &mut release,
    );
    release();
    // Printed only now, because a write to a blocked stderr would hide a second signal.
    match first_release.transpose() {
        Ok(Some(Some(gone))) => remark(&report::removal(&gone, "Removed")),
        Ok(_) => remark(
            "The impairment ended before the command did, so part of the command ran without it.",
        ),
        Err(error) => remark(&format!("The impairment may still be active: {error}")),
    }
    Ok(status?.into())
}
