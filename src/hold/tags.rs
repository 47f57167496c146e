//! The tags by which a hold knows the processes that its parent starts.

use crate::record::Id;
use crate::sys::{Process, ProcessInfo, process};

/// The processes that a hold has tagged, with the tags that they had. Dropping this gives those back.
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
    /// A process has one tag, so what was started during this hold would be hidden from a hold around it.
    fn hand_back_to(&self, outer: u64) {
        let own_start = ProcessInfo::current().map_or(0, |keeper| keeper.process.start);
        // One that is being retagged may fork meanwhile. The bound is for a tag that cannot be set.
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
            // A later hold may have put its own tag there.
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
