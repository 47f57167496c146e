//! Tags the parent of a hold. A child inherits its parent's tag, so the keeper can recognise the processes that the
//! parent starts during the hold.

use crate::record::Id;
use crate::sys::{Process, ProcessInfo, process};

/// The processes that a hold has tagged, each with its previous tag. Dropping this value restores the previous tags.
pub struct Tags {
    tag: u64,
    replaced: Vec<(Process, u64)>,
}

impl Tags {
    pub fn put_on<'a>(run: Id, processes: impl Iterator<Item = &'a Process>) -> Self {
        let mut tags = Self {
            tag: run.tag(),
            replaced: Vec::new(),
        };
        for &process in processes {
            if let Some(earlier) = process.tag() {
                process.set_tag(tags.tag);
                tags.replaced.push((process, earlier));
            }
        }
        tags
    }
}

impl Tags {
    /// Gives the outer hold's tag to every process that was started during this hold. A process has only one tag, so
    /// the outer hold could not find these processes otherwise.
    fn hand_back_to(&self, outer: u64) {
        let own_start = ProcessInfo::current().map_or(0, |keeper| keeper.process.start);
        // Repeat, because a process may fork while it is being retagged. The number of rounds is limited in case a tag
        // cannot be set.
        for _ in 0..10 {
            let mut tagged = process::started_since(own_start).unwrap_or_default();
            tagged.retain(|info| info.process.tag() == Some(self.tag));
            if tagged.is_empty() {
                return;
            }
            for info in tagged {
                info.process.set_tag(outer);
            }
        }
    }
}

impl Drop for Tags {
    fn drop(&mut self) {
        for &(process, earlier) in &self.replaced {
            // Restore the tag only if a later hold has not replaced it with its own.
            if process.tag() == Some(self.tag) {
                process.set_tag(earlier);
            }
        }
        if let Some(&(_, outer)) = self
            .replaced
            .iter()
            .find(|(_, earlier)| Id::is_tag(*earlier))
        {
            self.hand_back_to(outer);
        }
    }
}
