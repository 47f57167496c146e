//! The memory limit of this process's cgroup.

use std::path::{Path, PathBuf};

/// The memory that the text of `/proc/meminfo` shows. A container may have its own, which sysinfo(2) does not know.
pub fn shown_memory(meminfo: &str) -> Option<u64> {
    let total = meminfo
        .lines()
        .find_map(|line| line.strip_prefix("MemTotal:"))?;
    let kibibytes: u64 = total.trim_end_matches("kB").trim().parse().ok()?;
    kibibytes.checked_mul(1024)
}

/// The smallest limit of any group around this process. `groups` is the text of `/proc/self/cgroup`.
///
/// In a container, the mount starts at the container's own group, so the folders that are missing are passed over.
pub fn memory_limit(mount: &Path, groups: &str) -> Option<u64> {
    let files = groups.lines().flat_map(|line| limit_files(mount, line));
    files.filter_map(read_number).min()
}

/// A line is `ID:CONTROLLERS:GROUP`. That of version 2 names no controller.
fn limit_files(mount: &Path, line: &str) -> Vec<PathBuf> {
    let fields: Vec<&str> = line.splitn(3, ':').collect();
    let [_, controllers, group] = fields[..] else {
        return Vec::new();
    };
    let mut files = Vec::new();
    for group in Path::new(group.trim_start_matches('/')).ancestors() {
        if controllers.is_empty() {
            files.push(mount.join(group).join("memory.max"));
            // Above this, the kernel slows a group down until it all but stands.
            files.push(mount.join(group).join("memory.high"));
        } else if controllers.split(',').any(|name| name == "memory") {
            files.push(
                mount
                    .join("memory")
                    .join(group)
                    .join("memory.limit_in_bytes"),
            );
        }
    }
    files
}

fn read_number(file: PathBuf) -> Option<u64> {
    std::fs::read_to_string(file).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_smallest_limit_on_the_way_up_rules_in_either_version() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("ci/job/memory.max", "max\n"),
            ("ci/memory.max", "2000\n"),
            ("memory.max", "3000\n"),
            ("slow/memory.high", "1000\n"),
            ("memory/memory.limit_in_bytes", "4000\n"),
        ] {
            std::fs::create_dir_all(mount.path().join(file).parent().unwrap()).unwrap();
            std::fs::write(mount.path().join(file), limit).unwrap();
        }
        let limits = [
            "0::/ci/job\n",
            "0::/slow\n",
            "0::/\n",
            "5:cpu:/ci\n4:memory:/docker/1f\n",
            "5:cpu:/ci\n",
        ];
        assert_eq!(
            limits.map(|groups| memory_limit(mount.path(), groups)),
            [Some(2000), Some(1000), Some(3000), Some(4000), None]
        );
        assert_eq!(
            shown_memory("MemTotal:     2 kB\nMemFree:  1 kB\n"),
            Some(2048)
        );
    }
}
