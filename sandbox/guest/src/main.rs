//! The `arq-guest` program.

fn main() -> std::process::ExitCode {
    arq_guest::run()
}
