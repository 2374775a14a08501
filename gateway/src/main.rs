//! The `arq-gateway` program.

fn main() -> std::process::ExitCode {
    #[cfg(target_env = "gnu")]
    tune_allocator();
    arq_gateway::run()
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
