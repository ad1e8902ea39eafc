//! netdoc names the cause, the culprit and the fix of Linux network trouble.

mod cli;
mod cmd;
mod failure;
mod render;

use std::process::ExitCode;

use render::Output;

fn main() -> ExitCode {
    let cli = match cli::parse() {
        Ok(cli) => cli,
        Err(error) => return failure::of_arguments(&error),
    };
    let mut out = Output::stdout(cli.format(), cli.color);
    let result = cli.command.run(&mut out);
    match result.and_then(|status| Ok(out.flush().map(|()| status)?)) {
        Ok(status) => status,
        Err(error) => failure::of_command(&error, &mut out),
    }
}
