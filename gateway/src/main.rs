//! The `arq-gateway` program.

fn main() -> std::process::ExitCode {
    arq_gateway::run()
}
