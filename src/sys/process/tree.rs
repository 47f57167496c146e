//! Finds a process's ancestors and descendants.

use std::collections::{HashMap, HashSet};

use crate::sys::{Life, Pid, Process, ProcessInfo, Result, os};

/// Returns this process and its ancestors, nearest first.
pub fn lineage() -> Result<Vec<Process>> {
    let mut lineage = ancestors()?;
    lineage.insert(0, ProcessInfo::current()?.process);
    Ok(lineage)
}

/// Returns this process's parent, its grandparent, and so on. An ancestor may be listed twice.
pub fn ancestors() -> Result<Vec<Process>> {
    let mut ancestors = walk_up()?;
    // Walk again if the first walk did not reach pid 1. An ancestor that ends during a walk cuts it short, and by the
    // second walk its children have a new parent.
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

/// Returns the living processes that started at or after `since`. This reads every process on the machine.
pub fn started_since(since: u64) -> Result<Vec<ProcessInfo>> {
    let mut found = all()?;
    found.retain(|info| info.life != Life::Ended && info.process.start >= since);
    Ok(found)
}

/// Returns `roots` and all of their descendants, each once. A child comes after its parent, unless the child is a root.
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
            // Check the parent, in case the pid has been reused since the listing. Any process seen so far will do,
            // because an orphan may have been adopted by an ancestor.
            if seen.contains(&child.parent) && !seen.contains(&pid) {
                seen.insert(pid);
                found.push(child);
            }
        }
        next += 1;
    }
    Ok(found)
}

/// Looks up children. If the system keeps no list of a process's children, this lists all processes once and caches the
/// result.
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
