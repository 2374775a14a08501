//! Builds the guest as a static program for the gateway to carry, also under `cargo install`.
//!
//! `ARQ_GUEST` names a guest that is built already, such as one for another architecture.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=ARQ_GUEST");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let guest = match env::var("ARQ_GUEST") {
        Ok(path) => {
            println!("cargo::rerun-if-changed={path}");
            path.into()
        }
        Err(_) => build(&out)?,
    };
    fs::copy(guest, out.join("arq-guest"))?;
    Ok(())
}

fn build(out: &Path) -> Result<PathBuf, Box<dyn Error>> {
    for input in [
        "sandbox/files",
        "sandbox/guest",
        "sandbox/wire",
        "Cargo.toml",
        "Cargo.lock",
    ] {
        println!("cargo::rerun-if-changed=../{input}");
    }
    let target = env::var("TARGET")?;
    // OUT_DIR is TARGET_DIR/PROFILE/build/PACKAGE/out. Every profile, and clippy, shares one guest.
    let folder = out.ancestors().nth(4).unwrap_or(out).join("guest");
    let status = Command::new(env::var("CARGO")?)
        .args([
            "build",
            "--locked",
            "--manifest-path",
            "../sandbox/guest/Cargo.toml",
            "--profile",
            "guest",
            "--target",
            &target,
        ])
        .arg("--target-dir")
        .arg(&folder)
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err(
            "the guest did not build; it needs a static C library (libc6-dev, or glibc-static)"
                .into(),
        );
    }
    Ok(folder.join(target).join("guest/arq-guest"))
}
