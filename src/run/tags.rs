//! The tags by which a hold knows the processes that its parent starts.

use crate::record::Id;
use crate::sys::Process;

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

impl Drop for Tags {
    fn drop(&mut self) {
        for &(process, earlier) in &self.replaced {
            // A later hold may have put its own tag there.
            if process.tag() == Some(self.tag) {
                process.set_tag(earlier);
            }
        }
    }
}
