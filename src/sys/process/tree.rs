//! Walking from a process to its ancestors and to its descendants.

use std::collections::{HashMap, HashSet};

use crate::sys::{Life, Pid, Process, ProcessInfo, Result, os};

/// This process and its ancestors, the nearest first.
pub fn lineage() -> Result<Vec<Process>> {
    let mut lineage = ancestors()?;
    lineage.insert(0, ProcessInfo::current()?.process);
    Ok(lineage)
}

/// This process's parent, that one's parent, and so on.
pub fn ancestors() -> Result<Vec<Process>> {
    let mut ancestors = walk_up()?;
    // An ancestor that ends during a walk breaks it off. The next walk goes round the gap.
    if ancestors.last().is_none_or(|top| top.pid.as_raw() != 1) {
        ancestors.extend(walk_up()?);
    }
    Ok(ancestors)
}

fn walk_up() -> Result<Vec<Process>> {
    let mut ancestors = Vec::new();
    let mut pid = Pid::parent();
    while pid.as_raw() > 0
        && let Some(found) = ProcessInfo::of(pid)?
        && !ancestors.contains(&found.process)
    {
        ancestors.push(found.process);
        pid = found.parent;
    }
    Ok(ancestors)
}

fn all() -> Result<Vec<ProcessInfo>> {
    os::pids()?
        .into_iter()
        .filter_map(|pid| ProcessInfo::of(pid).transpose())
        .collect()
}

/// The living processes that started no earlier than `since`. This looks at every process on the machine.
pub fn started_since(since: u64) -> Result<Vec<ProcessInfo>> {
    let mut found = all()?;
    found.retain(|info| info.life != Life::Ended && info.process.start >= since);
    Ok(found)
}

/// `roots` and all that hangs below them, each once. A child comes after its parent, unless it is a root.
pub fn with_descendants(roots: Vec<ProcessInfo>) -> Result<Vec<ProcessInfo>> {
    let mut seen = HashSet::new();
    let mut found = Vec::new();
    for root in roots {
        if seen.insert(root.process.pid) {
            found.push(root);
        }
    }
    let mut children = Children::default();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        for pid in children.of(parent)? {
            let Some(child) = ProcessInfo::of(pid)? else {
                continue;
            };
            // The parent is checked in case the pid was reused since the listing. An orphan may have moved up.
            if seen.contains(&child.parent) && !seen.contains(&pid) {
                seen.insert(pid);
                found.push(child);
            }
        }
        next += 1;
    }
    Ok(found)
}

/// Where the system keeps no list of a process's children, all processes are listed, once.
#[derive(Default)]
struct Children {
    by_parent: Option<HashMap<Pid, Vec<Pid>>>,
}

impl Children {
    fn of(&mut self, parent: &ProcessInfo) -> Result<Vec<Pid>> {
        if let Some(children) = os::children(parent)? {
            return Ok(children);
        }
        let by_parent = match &mut self.by_parent {
            Some(known) => known,
            None => self.by_parent.insert(all_by_parent()?),
        };
        Ok(by_parent.remove(&parent.process.pid).unwrap_or_default())
    }
}

fn all_by_parent() -> Result<HashMap<Pid, Vec<Pid>>> {
    let mut by_parent: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for info in all()? {
        by_parent
            .entry(info.parent)
            .or_default()
            .push(info.process.pid);
    }
    Ok(by_parent)
}
