//! Reads the memory limits and usage of this process's cgroups, in version 1 or 2. Nothing here changes a cgroup.

use std::path::{Path, PathBuf};

/// The file names in one version of cgroups. See the kernel's cgroup-v2.rst and cgroup-v1/memory.rst.
struct FileNames {
    /// The files that hold a limit. `memory.high` counts, because above it the kernel slows a group almost to a halt.
    limits: &'static [&'static str],
    usage: &'static str,
    /// The line of `memory.stat` for the page cache that the kernel reclaims first.
    spare_cache: &'static str,
    /// The file that has the line `oom_kill`.
    events: &'static str,
}

const VERSION_2: FileNames = FileNames {
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    spare_cache: "inactive_file ",
    events: "memory.events",
};
const VERSION_1: FileNames = FileNames {
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    spare_cache: "total_inactive_file ",
    events: "memory.oom_control",
};

pub struct MemoryGroup {
    folder: PathBuf,
    names: &'static FileNames,
}

/// Returns the number on the line that starts with `label`.
fn figure(text: &str, label: &str) -> Option<u64> {
    let line = text.lines().find_map(|line| line.strip_prefix(label))?;
    line.split_whitespace().next()?.parse().ok()
}

/// Returns a value from `/proc/meminfo`, in bytes. A container may have its own version of that file, with limits that
/// sysinfo(2) does not report.
pub fn shown_memory(label: &str) -> Option<u64> {
    figure(&std::fs::read_to_string("/proc/meminfo").ok()?, label)?.checked_mul(1024)
}

pub fn own_groups() -> Vec<MemoryGroup> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    groups_in(Path::new("/sys/fs/cgroup"), &groups)
}

/// Lists the process's own memory cgroup and then its ancestors. `groups` has lines of the form `ID:CONTROLLERS:GROUP`.
fn groups_in(mount: &Path, groups: &str) -> Vec<MemoryGroup> {
    let mut found = Vec::new();
    for line in groups.lines() {
        let fields: Vec<&str> = line.splitn(3, ':').collect();
        let (top, names, group) = match fields[..] {
            [_, "", group] => (mount.to_owned(), &VERSION_2, group),
            [_, controllers, group] if controllers.split(',').any(|name| name == "memory") => {
                (mount.join("memory"), &VERSION_1, group)
            }
            _ => continue,
        };
        let around = Path::new(group.trim_start_matches('/')).ancestors();
        found.extend(around.map(|group| MemoryGroup {
            folder: top.join(group),
            names,
        }));
    }
    found
}

impl MemoryGroup {
    fn read(&self, file: &str, label: &str) -> Option<u64> {
        figure(
            &std::fs::read_to_string(self.folder.join(file)).ok()?,
            label,
        )
    }

    pub fn limit(&self) -> Option<u64> {
        self.names
            .limits
            .iter()
            .filter_map(|file| self.read(file, ""))
            .min()
    }

    pub fn available(&self) -> Option<u64> {
        let limit = self.limit()?;
        let spare_cache = self
            .read("memory.stat", self.names.spare_cache)
            .unwrap_or(0);
        Some(limit.saturating_sub(self.read(self.names.usage, "")?.saturating_sub(spare_cache)))
    }
}

/// Returns the count of out-of-memory kills from the innermost group that has one. Folders may be missing, because in a
/// container the mount starts at the container's own group.
pub fn memory_kills(groups: &[MemoryGroup]) -> Option<u64> {
    groups
        .iter()
        .find_map(|group| group.read(group.names.events, "oom_kill "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_group_on_the_way_up_rules_in_either_version() {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("ci/job/memory.max", "max\n"),
            ("ci/job/memory.events", "oom 9\noom_kill 1\n"),
            ("ci/memory.max", "2000\n"),
            ("ci/memory.current", "1500\n"),
            ("ci/memory.stat", "active_file 9\ninactive_file 200\n"),
            ("ci/memory.events", "oom_kill 5\n"),
            ("memory.max", "3000\n"),
            ("slow/memory.high", "1000\n"),
            ("slow/memory.events", "oom_kill many\n"),
            ("memory/memory.limit_in_bytes", "4000\n"),
            ("memory/memory.usage_in_bytes", "1000\n"),
            (
                "memory/memory.oom_control",
                "oom_kill_disable 0\nunder_oom 0\noom_kill 3\n",
            ),
        ] {
            std::fs::create_dir_all(mount.path().join(file).parent().unwrap()).unwrap();
            std::fs::write(mount.path().join(file), text).unwrap();
        }
        for (line, limit, available, kills) in [
            ("0::/ci/job\n", Some(2000), Some(700), Some(1)),
            ("0::/slow\n", Some(1000), None, None),
            (
                "5:cpu:/ci\n4:memory:/docker/1f\n",
                Some(4000),
                Some(3000),
                Some(3),
            ),
            ("5:cpu:/ci\n", None, None, None),
        ] {
            let groups = groups_in(mount.path(), line);
            assert_eq!(groups.iter().filter_map(MemoryGroup::limit).min(), limit);
            assert_eq!(
                groups.iter().filter_map(MemoryGroup::available).min(),
                available
            );
            assert_eq!(memory_kills(&groups), kills);
        }
    }
}
