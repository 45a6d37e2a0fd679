//! The `tukwila` command.

mod arguments;
mod cache;
mod demo;
mod failure;
mod print;
mod repl;
mod rules;
mod serve;
mod shell;
mod terminal;
mod users;
mod worker;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::CommandFactory;
use tokio::signal::unix::SignalKind;

use crate::arguments::{Arguments, Command, Input, Options};
use crate::failure::{Failure, Result};
use crate::shell::{Shell, unless};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// As much as Linux gives the main thread, so that a deep plan that one thread can take, all can.
const STACK_SIZE: usize = 8 << 20;

/// How long the exit waits for work that cannot be interrupted, such as a read of standard input.
const GRACE: Duration = Duration::from_millis(100);

fn main() -> ExitCode {
    let (arguments, inputs) = Arguments::read();
    let outcome = match arguments.command {
        None if inputs.is_empty() && io::stdin().is_terminal() => block_on(repl::run(&arguments.options)),
        None => block_on(query(&arguments.options, &inputs)),
        Some(Command::Demo) => block_on(unless(SignalKind::interrupt(), demo::run())),
        Some(Command::Rules(command)) => command.run(arguments.options.session.catalog),
        Some(Command::Serve(serve)) => block_on(serve.run()),
        Some(Command::Worker(worker)) => block_on(worker.run()),
        Some(Command::Users(users)) => users.run(),
        Some(Command::Cache(cache)) => block_on(cache.run(&arguments.options)),
        Some(Command::Completions { shell }) => emit(|out| {
            clap_complete::generate(shell, &mut Arguments::command(), "tukwila", out);
            Ok(())
        }),
        Some(Command::Man) => emit(|out| clap_mangen::Man::new(Arguments::command()).render(out)),
    };
    outcome.unwrap_or_else(|failure| {
        failure.report();
        failure.status()
    })
}

async fn query(options: &Options, inputs: &[Input]) -> Result<ExitCode> {
    let mut shell = Shell::open(options)?;
    let inputs = if inputs.is_empty() { &[Input::Stdin] } else { inputs };
    let run = async {
        for (at, input) in inputs.iter().enumerate() {
            shell.read(input, at + 1 == inputs.len()).await?;
        }
        Ok(())
    };
    let outcome = unless(SignalKind::interrupt(), unless(SignalKind::terminate(), run)).await;
    let status = shell.close().await;
    match outcome {
        Ok(()) | Err(Failure::Done) => Ok(status),
        Err(failure) => Err(failure),
    }
}

fn block_on(work: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_SIZE).build();
    let runtime = runtime.map_err(Failure::io("start threads"))?;
    let outcome = runtime.block_on(work);
    // Dropping the tasks is what removes a file that COPY has not finished.
    runtime.shutdown_timeout(GRACE);
    outcome
}

/// Prints a generated document.
fn emit(generate: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> Result<ExitCode> {
    let mut document = vec![];
    generate(&mut document).and_then(|()| io::stdout().write_all(&document)).map_err(Failure::writing)?;
    Ok(ExitCode::SUCCESS)
}
