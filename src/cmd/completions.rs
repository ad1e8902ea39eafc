use std::process::ExitCode;

use clap_complete::Shell;

use super::Outcome;
use crate::render::Output;

/// Print a shell's completion script
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc completions bash > ~/.local/share/bash-completion/completions/netdoc
  netdoc completions zsh > ~/.zfunc/_netdoc
  netdoc completions fish > ~/.config/fish/completions/netdoc.fish")]
pub(crate) struct Args {
    /// The shell that will read it
    shell: Shell,
}

pub(super) fn run(args: &Args, mut netdoc: clap::Command, out: &mut Output) -> Outcome {
    // clap_complete panics on a failed write, which a closed pipe would be.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut netdoc, "netdoc", &mut script);
    out.verbatim(&script)?;
    Ok(ExitCode::SUCCESS)
}
