//! Safe wrappers for sysctl and libproc.

use std::ffi::{CStr, OsStr, OsString, c_int};
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::Pid;

use super::calls;

// These are from <sys/sysctl.h>, <sys/proc.h> and <sys/resource.h>.
const CTL_KERN: c_int = 1;
const KERN_PROC: c_int = 14;
const KERN_PROC_PID: c_int = 1;
const KERN_PROCARGS2: c_int = 49;
const RUSAGE_INFO_V1: c_int = 1;
const P_EXEC: u32 = 0x4000;
/// The names of the strings that the kernel appends to a new program's environment, in `exec_add_apple_strings`. They
/// look like variables, so they must be filtered out.
const APPLES_NAMES: &str = "executable_path pfz stack_guard malloc_entropy ptr_munge main_stack executable_file \
    dyld_file executable_cdhash executable_boothash arm64e_abi th_port MallocNanoZone dyld_flags subsystem_root_path \
    vm_force_4k_pages security_config hardened_heap has_sec_transition dyld_hw_tpro HardenedRuntime \
    ptrauth_disabled MallocExperiment";
pub const STOPPED: u8 = 4;
pub const ZOMBIE: u8 = 5;

/// `struct kinfo_proc`, which libc lacks, with names for the fields that are read.
#[repr(C)]
pub struct KernelInfo {
    start_seconds: i64,
    start_fraction: i32,
    _unread_1: [u8; 20],
    flags: u32,
    pub status: u8,
    pid: i32,
    _unread_2: [u8; 188],
    pub ignored_signals: u32,
    _unread_priorities: [u8; 7],
    name: [u8; 17],
    _unread_3: [u8; 160],
    pub user: u32,
    _unread_4: [u8; 136],
    pub parent: i32,
    _unread_5: [u8; 12],
    pub foreground_group: i32,
    _unread_6: [u8; 68],
}

const _: () = assert!(
    size_of::<KernelInfo>() == 648
        && offset_of!(KernelInfo, flags) == 32
        && offset_of!(KernelInfo, status) == 36
        && offset_of!(KernelInfo, ignored_signals) == 232
        && offset_of!(KernelInfo, name) == 243
        && offset_of!(KernelInfo, user) == 420
        && offset_of!(KernelInfo, parent) == 560
        && offset_of!(KernelInfo, foreground_group) == 576
);

impl KernelInfo {
    pub fn start_microseconds(&self) -> u64 {
        self.start_seconds as u64 * 1_000_000 + self.start_fraction as u64
    }

    pub fn has_called_exec(&self) -> bool {
        self.flags & P_EXEC != 0
    }

    pub fn name(&self) -> String {
        CStr::from_bytes_until_nul(&self.name)
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }
}

/// Reads a sysctl value of up to 64 bytes by its name.
pub fn value(name: &CStr) -> nix::Result<Vec<u8>> {
    let mut bytes = [0u8; 64];
    let mut length = bytes.len();
    // SAFETY: The call writes at most `length` bytes to `bytes`.
    Errno::result(unsafe {
        calls::sysctlbyname(
            name.as_ptr(),
            bytes.as_mut_ptr().cast(),
            &mut length,
            null_mut(),
            0,
        )
    })?;
    Ok(bytes[..length].to_vec())
}

/// Runs a sysctl query, and returns the answer's length. With an empty buffer, this only asks for the length.
fn ask(query: &mut [c_int], answer: &mut [u8]) -> nix::Result<usize> {
    let mut length = answer.len();
    let parts = query.len() as u32;
    let into = if answer.is_empty() {
        null_mut()
    } else {
        answer.as_mut_ptr().cast()
    };
    // SAFETY: The call reads `parts` integers, and writes at most `length` bytes to `into`.
    Errno::result(unsafe {
        calls::sysctl(query.as_mut_ptr(), parts, into, &mut length, null_mut(), 0)
    })?;
    Ok(length)
}

/// Looks up a process with sysctl. Unlike libproc, that works for zombies, for other users' processes, and across
/// coding agents' sandboxes.
pub fn process(pid: Pid) -> nix::Result<Option<KernelInfo>> {
    let mut bytes = [0; size_of::<KernelInfo>()];
    let length = ask(
        &mut [CTL_KERN, KERN_PROC, KERN_PROC_PID, pid.as_raw()],
        &mut bytes,
    )?;
    // SAFETY: The struct holds only integers, so any bytes are valid for it.
    let info: KernelInfo = unsafe { std::mem::transmute(bytes) };
    Ok((length > 0 && info.pid == pid.as_raw()).then_some(info))
}

/// Returns a process's arguments and its environment variables.
///
/// The kernel's answer holds the number of arguments, the program's path, some NULs, the arguments and then the
/// variables.
pub fn arguments_and_environment(pid: Pid) -> Option<(Vec<OsString>, Vec<OsString>)> {
    let mut query = [CTL_KERN, KERN_PROCARGS2, pid.as_raw()];
    // Allocate extra space. If the buffer has exactly the size that the kernel asked for, it omits the start of the
    // answer.
    let mut bytes = vec![0; ask(&mut query, &mut []).ok()? + 4096];
    let length = ask(&mut query, &mut bytes).ok()?;
    let (count, rest) = bytes.get(..length)?.split_first_chunk()?;
    let strings = rest
        .split(|&byte| byte == 0)
        .skip(1)
        .skip_while(|text| text.is_empty());
    let mut strings = strings.map(|text| OsStr::from_bytes(text).to_owned());
    Some((
        strings
            .by_ref()
            .take(i32::from_ne_bytes(*count) as usize)
            .collect(),
        // Drop the kernel's own strings, and the empty strings that come from the NULs at the end.
        strings
            .filter(|text| !text.is_empty() && !is_apples(text))
            .collect(),
    ))
}

fn is_apples(text: &OsStr) -> bool {
    let name = text.as_bytes().split(|&byte| byte == b'=').next();
    APPLES_NAMES
        .split_whitespace()
        .any(|apples| Some(apples.as_bytes()) == name)
}

/// Lists the children of `parent`, or every process if `parent` is `None`.
pub fn pids(parent: Option<Pid>) -> nix::Result<Vec<Pid>> {
    let mut pids = vec![0 as libc::pid_t; 256];
    loop {
        let into = pids.as_mut_ptr().cast();
        let size = size_of_val(pids.as_slice()) as c_int;
        // libproc returns 0 both for an empty list and for a failure, and only errno tells them apart.
        Errno::clear();
        // SAFETY: Either call writes at most `size` bytes to `into`.
        let count = unsafe {
            match parent {
                Some(parent) => calls::proc_listchildpids(parent.as_raw(), into, size),
                None => calls::proc_listallpids(into, size),
            }
        };
        if count <= 0 && Errno::last_raw() != 0 {
            return Err(Errno::last());
        } else if (count as usize) < pids.len() {
            return Ok(pids[..count as usize]
                .iter()
                .filter(|&&pid| pid > 0)
                .map(|&pid| Pid::from_raw(pid))
                .collect());
        }
        pids.resize(pids.len() * 4, 0);
    }
}

/// Returns the processor time of a process and its reaped children, and the memory that is charged to the process.
pub fn usage(pid: Pid) -> Option<(Duration, u64)> {
    // `struct rusage_info_v1` is a UUID and sixteen counters.
    let mut info = [0u64; 18];
    // SAFETY: The call writes one such struct.
    Errno::result(unsafe {
        calls::proc_pid_rusage(pid.as_raw(), RUSAGE_INFO_V1, info.as_mut_ptr().cast())
    })
    .ok()?;
    let [
        _,
        _,
        user,
        system,
        _,
        _,
        _,
        _,
        _,
        footprint,
        _,
        _,
        childrens_user,
        childrens_system,
        ..,
    ] = info;
    let ratio = nanoseconds_per_tick();
    let ticks = user + system + childrens_user + childrens_system;
    Some((
        Duration::from_nanos(ticks * u64::from(ratio[0]) / u64::from(ratio[1].max(1))),
        footprint,
    ))
}

/// Returns the length of a tick as a numerator and a denominator. Under Rosetta the time base reads 1/1, although the
/// kernel still counts in the ticks of Apple's processors.
fn nanoseconds_per_tick() -> [u32; 2] {
    const ON_APPLE_PROCESSORS: [u32; 2] = [125, 3];
    if value(c"sysctl.proc_translated").is_ok_and(|bytes| bytes == 1i32.to_ne_bytes()) {
        return ON_APPLE_PROCESSORS;
    }
    let mut ratio = [1, 1];
    calls::mach_timebase_info(&mut ratio);
    ratio
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_own_strings_are_not_taken_for_variables() {
        for text in [
            "dyld_hw_tpro=1",
            "HardenedRuntime=0x1",
            "ptrauth_disabled=1",
            "MallocExperiment=0x1",
        ] {
            assert!(is_apples(text.as_ref()), "{text}");
        }
        assert!(!is_apples("MallocStackLogging=1".as_ref()));
    }
}
