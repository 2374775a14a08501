//! The `arq-gateway` program.

fn main() -> std::process::ExitCode {
    #[cfg(all(target_env = "gnu", target_arch = "x86_64"))]
    avoid_slow_copies();
    #[cfg(target_env = "gnu")]
    tune_allocator();
    arq_gateway::run()
}

/// Starts the server again with a setting that glibc reads only at a start.
///
/// On AMD's Zen 3, `rep movsb` is many times slower when its target lies just past its
/// source, modulo a page. That is how two buffers for a full SSH packet lie, and Debian 12's
/// glibc copies with it: a quarter of an upload's time.
#[cfg(all(target_env = "gnu", target_arch = "x86_64"))]
fn avoid_slow_copies() {
    use std::env;
    use std::os::unix::process::CommandExt;

    // A mark of our own, since glibc drops its variable for a program that has file capabilities.
    const MARK: &str = "ARQ_GLIBC_TUNED";
    let is_set = |name| env::var_os(name).is_some();
    let is_server = env::args_os().nth(1).is_some_and(|it| it == "serve");
    if is_server
        && !is_set(MARK)
        && !is_set("GLIBC_TUNABLES")
        && let Ok(program) = env::current_exe()
    {
        let _ = std::process::Command::new(program)
            .args(env::args_os().skip(1))
            .env(MARK, "1")
            .env(
                "GLIBC_TUNABLES",
                "glibc.cpu.x86_rep_movsb_threshold=1000000",
            )
            .exec();
    }
}

#[cfg(target_env = "gnu")]
fn tune_allocator() {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    for (setting, value) in [
        // By default glibc has eight arenas a core, and each keeps what was freed in it. Every
        // checkpoint runs on new threads, so the gateway would hold one's memory many times over.
        (libc::M_ARENA_MAX, cores.clamp(2, 8) as libc::c_int),
        // With less, each buffer of a transfer would get new pages from the kernel.
        (libc::M_MMAP_THRESHOLD, 1 << 20),
        (libc::M_TRIM_THRESHOLD, 4 << 20),
    ] {
        // SAFETY: it takes no pointer, and no other thread has started.
        unsafe { libc::mallopt(setting, value) };
    }
}
