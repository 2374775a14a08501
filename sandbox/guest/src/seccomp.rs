//! Keeps a sandbox from making user namespaces, where the engine's own seccomp filter would let it.
//!
//! In one, any process has the capabilities that reach the kernel's mount and netfilter code.
//! Docker's filter refuses them, and Podman's does not.

use std::io;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, sock_filter,
};

use crate::sys;

/// Offsets in `struct seccomp_data`. The last is the low half of the first argument.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const FLAGS: u32 = 16;
/// Marks a call of the x32 ABI, which has x86-64's numbers for these.
const X32: u32 = 0x4000_0000;
const CLONE3: u32 = 435;

/// `AUDIT_ARCH_*`, and the numbers of `clone` and `unshare`: x86-64, i386, arm64 and arm.
const ABIS: [(u32, u32, u32); 4] = [
    (0xc000_003e, 56, 272),
    (0x4000_0003, 120, 310),
    (0xc000_00b7, 220, 97),
    (0x4000_0028, 120, 337),
];

/// Holds for this process and all that it starts.
pub fn deny_user_namespaces() -> io::Result<()> {
    let mut program = Vec::new();
    for (arch, clone, unshare) in ABIS {
        let rules = [
            step(BPF_LD | BPF_W | BPF_ABS, NUMBER, 0, 0),
            step(BPF_ALU | BPF_AND, !X32, 0, 0),
            // Its flags lie behind a pointer. On this error, C libraries use `clone`.
            step(BPF_JMP | BPF_JEQ, CLONE3, 0, 1),
            refuse(libc::ENOSYS),
            step(BPF_JMP | BPF_JEQ, clone, 1, 0),
            step(BPF_JMP | BPF_JEQ, unshare, 0, 3),
            step(BPF_LD | BPF_W | BPF_ABS, FLAGS, 0, 0),
            step(BPF_JMP | BPF_JSET, libc::CLONE_NEWUSER as u32, 0, 1),
            refuse(libc::EPERM),
            step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
        ];
        program.push(step(BPF_LD | BPF_W | BPF_ABS, ARCH, 0, 0));
        program.push(step(BPF_JMP | BPF_JEQ, arch, 0, rules.len() as u8));
        program.extend(rules);
    }
    program.push(refuse(libc::ENOSYS));
    sys::add_seccomp_filter(&mut program)
}

/// One instruction of classic BPF. A jump skips `jt` instructions if its test holds, and else `jf`.
fn step(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    let code = code as u16;
    sock_filter { code, jt, jf, k }
}

fn refuse(errno: i32) -> sock_filter {
    step(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0, 0)
}
