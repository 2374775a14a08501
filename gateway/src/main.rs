//! The `arq-gateway` program.

fn main() -> std::process::ExitCode {
    #[cfg(target_env = "gnu")]
    limit_arenas();
    arq_gateway::run()
}

/// By default glibc has eight arenas a core, and each keeps what was freed in it. Every checkpoint
/// runs on new threads, so the gateway would hold one checkpoint's memory many times over.
#[cfg(target_env = "gnu")]
fn limit_arenas() {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let arenas = cores.clamp(2, 8) as libc::c_int;
    // SAFETY: it takes no pointer, and no other thread has started.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, arenas) };
}
