//! The parent of a hold: the process on whose behalf `runlock hold` takes the lock.

use std::any::Any;
use std::ffi::OsString;
use std::os::fd::RawFd;

use super::protocol;
use super::protocol::{GrantForm, OrderReader};
use super::tags::Tags;
use crate::environment::Variables;
use crate::error::{Error, Result};
use crate::lock::held_lock::HeldLock;
use crate::record::Id;
use crate::supervise::parent::{Orders, Parent};
use crate::sys;
use crate::sys::{Pid, Process, ProcessInfo, descriptors, process};

const STANDARD_INPUT: RawFd = 0;

pub struct HoldParent {
    info: ProcessInfo,
    /// Descendants of the parent that were started before the hold, but belong to the run.
    companions: Vec<Process>,
    words: Vec<OsString>,
    /// The file descriptor from which the keeper reads the parent's orders. If there is none, the lock lasts until the
    /// parent ends.
    orders: Option<RawFd>,
    pub form: GrantForm,
}

impl HoldParent {
    /// Returns the process that started this one. That process gives its orders on standard input.
    ///
    /// If that process has ended, another one such as pid 1 has adopted this orphan. This function then fails, because
    /// a hold for pid 1 would make every call on the machine count as nested inside it.
    pub fn direct() -> Result<Self> {
        let me = ProcessInfo::current()?;
        let has_started_me = |parent: &ProcessInfo| {
            parent.session == me.session || me.session == me.process.pid || parent.is_keeper
        };
        let parent = match Pid::parent() {
            pid if pid.as_raw() > 0 => ProcessInfo::of(pid)?,
            _ => None,
        };
        let Some(info) = parent.filter(has_started_me) else {
            let problem = "the process that started `runlock hold` has ended, or is outside its pid namespace";
            return Err(Error::invalid(problem));
        };
        Ok(Self::new(info, Some(STANDARD_INPUT)))
    }

    /// Returns the process that `--for` names, which must be an ancestor of this process and belong to this user.
    pub fn ancestor(pid: Pid, orders: Option<RawFd>) -> Result<Self> {
        let refusal = |why: &str| Error::invalid(format!("--for {pid}: {why}"));
        let ancestors = process::ancestors()?;
        let info = match ancestors.iter().find(|ancestor| ancestor.pid == pid) {
            Some(ancestor) => ancestor.info()?,
            None => None,
        };
        let Some(info) = info else {
            return Err(refusal(
                "that process is not an ancestor of this call; in a script, use --for $$",
            ));
        };
        if !info.process.is_mine() {
            return Err(refusal("that process belongs to another user"));
        }
        // Include the processes between this one and the ancestor. A shell function in a pipeline runs in a subshell,
        // and whatever that subshell starts later belongs to the script too.
        let between = ancestors.iter().take_while(|ancestor| ancestor.pid != pid);
        Ok(Self {
            companions: between
                .copied()
                .filter(|process| process.is_mine())
                .collect(),
            ..Self::new(info, orders)
        })
    }

    fn new(info: ProcessInfo, orders: Option<RawFd>) -> Self {
        let mut words = info.process.arguments();
        // Drop empty arguments at the end, which a program leaves behind when it sets its process title.
        while words.pop_if(|word| word.is_empty()).is_some() {}
        Self {
            info,
            companions: Vec::new(),
            words,
            orders,
            form: GrantForm::default(),
        }
    }

    /// Adds those of `pids` that are the parent's children to its companions. Other pids are ignored.
    pub fn with_companions(mut self, pids: &[Pid]) -> Result<Self> {
        for &pid in pids {
            if let Some(child) = ProcessInfo::of(pid)?
                && child.parent == self.info.process.pid
            {
                self.companions.push(child.process);
            }
        }
        Ok(self)
    }

    /// Replaces the parent's command line, because a test runner may know it better than the operating system does.
    pub fn with_words(mut self, words: &[OsString]) -> Self {
        if !words.is_empty() {
            self.words = words.to_vec();
        }
        self
    }

    /// Closes inherited file descriptors in the keeper. The keeper outlives the wrapper, and the parent may be waiting
    /// for end of file on one of them.
    fn release_descriptors(&self) {
        match self.orders {
            Some(STANDARD_INPUT) => descriptors::release_input_and_output(),
            // Keep standard output open, because its end tells an adapter that the lock has been released.
            Some(_) => descriptors::release_others(),
            None => {
                // If the parent captures standard error, close that too. The parent waits for its end, as it does for
                // the end of standard output.
                if descriptors::is_error_captured_by(self.info.process) {
                    descriptors::release_error();
                }
                descriptors::release_input_and_output();
                descriptors::release_others();
            }
        }
    }
}

impl Parent for HoldParent {
    fn info(&self) -> &ProcessInfo {
        &self.info
    }

    fn companions(&self) -> &[Process] {
        &self.companions
    }

    fn words(&self) -> &[OsString] {
        &self.words
    }

    fn gives_orders(&self) -> bool {
        self.orders.is_some()
    }

    fn open_orders(&self) -> sys::Result<Option<Box<dyn Orders>>> {
        let reader = self.orders.map(OrderReader::inherited).transpose()?;
        Ok(reader.map(|reader| Box::new(reader) as _))
    }

    /// Only a plain `hold`, which reads its orders from standard input, keeps running until its parent releases the
    /// lock.
    fn is_detached(&self) -> bool {
        self.orders != Some(STANDARD_INPUT)
    }

    fn attach(&self, run: Id) -> Box<dyn Any> {
        self.release_descriptors();
        let processes = [&self.info.process].into_iter().chain(&self.companions);
        Box::new(Tags::put_on(run, processes))
    }

    fn tell_granted(&self, held_lock: &HeldLock, variables: &Variables, has_after: bool) {
        protocol::send_grant(&self.form, held_lock, variables, has_after);
    }

    fn tell_status_heard(&self) {
        protocol::send_status_heard();
    }
}
