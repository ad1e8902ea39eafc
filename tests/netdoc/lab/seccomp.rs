//! Makes a system call fail, as it does on an older kernel or in a sandbox.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::libc::{self, sock_filter};

/// The call fails with `errno` if each listed argument, given by its position, has the listed value.
#[expect(clippy::cast_possible_truncation, reason = "the constants are small")]
pub(crate) fn refuse_call(command: &mut Command, call: i64, arguments: &[(u32, i32)], errno: i32) {
    let step =
        |code: u32, k: u32, jf: usize| sock_filter { code: code as u16, jt: 0, jf: jf as u8, k };
    // The offsets are those of `struct seccomp_data`.
    let arguments = arguments.iter().map(|&(position, value)| (16 + 8 * position, value));
    let conditions: Vec<_> = [(0, call as i32)].into_iter().chain(arguments).collect();
    let mut filter = Vec::new();
    for (index, &(offset, value)) in conditions.iter().enumerate() {
        let steps_to_allow = 2 * (conditions.len() - index) - 1;
        filter.push(step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0));
        filter.push(step(libc::BPF_JMP | libc::BPF_JEQ, value.cast_unsigned(), steps_to_allow));
    }
    filter.push(step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | errno.cast_unsigned(), 0));
    filter.push(step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let install = move || {
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        // SAFETY: the program outlives the call, and the kernel copies it.
        let result =
            unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
        Ok(nix::errno::Errno::result(result).map(drop)?)
    };
    // SAFETY: it makes one system call.
    unsafe { command.pre_exec(install) };
}
