//! The memory limit of this process's cgroup.

use std::path::Path;

/// The smallest limit of any group around this process. `groups` is the text of `/proc/self/cgroup`.
///
/// In a container, the mount starts at the container's own group, so the folders that are missing are passed over.
pub fn memory_limit(mount: &Path, groups: &str) -> Option<u64> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (top, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|it| it == "memory") => {
                (mount.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let read = |group: &Path| {
            std::fs::read_to_string(top.join(group).join(file))
                .ok()?
                .trim()
                .parse()
                .ok()
        };
        Path::new(group.trim_start_matches('/'))
            .ancestors()
            .filter_map(read)
            .min()
    };
    groups.lines().filter_map(limit_of).min()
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
            ("memory/memory.limit_in_bytes", "4000\n"),
        ] {
            std::fs::create_dir_all(mount.path().join(file).parent().unwrap()).unwrap();
            std::fs::write(mount.path().join(file), limit).unwrap();
        }
        let limits = [
            "0::/ci/job\n",
            "0::/\n",
            "5:cpu:/ci\n4:memory:/docker/1f\n",
            "5:cpu:/ci\n",
        ];
        assert_eq!(
            limits.map(|groups| memory_limit(mount.path(), groups)),
            [Some(2000), Some(3000), Some(4000), None]
        );
    }
}
