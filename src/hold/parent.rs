//! The process that a `runlock hold` is for.

use std::any::Any;
use std::ffi::OsString;
use std::os::fd::RawFd;

use super::protocol;
use super::protocol::{GrantForm, OrderReader};
use super::tags::Tags;
use crate::environment::Variables;
use crate::error::{Error, Result};
use crate::record::{Header, Id};
use crate::supervise::parent::{Orders, Parent};
use crate::sys;
use crate::sys::{Pid, Process, ProcessInfo, descriptors, process};

const STANDARD_INPUT: RawFd = 0;

pub struct HoldParent {
    info: ProcessInfo,
    /// Its descendants that are the run's although they are running already.
    companions: Vec<Process>,
    words: Vec<OsString>,
    /// The keeper reads the parent's orders from this. Without any, the lock lasts until the parent ends.
    orders: Option<RawFd>,
    pub form: GrantForm,
}

impl HoldParent {
    /// The process that started this one, which gives its orders on the standard input.
    ///
    /// One that has only adopted this orphan, such as pid 1, must never be taken for it: every call on the machine
    /// would count as nested in it.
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

    pub fn ancestor(pid: Pid, orders: Option<RawFd>) -> Result<Self> {
        let refusal = |why: &str| Error::invalid(format!("--for {pid}: {why}"));
        let ancestors = process::ancestors()?;
        let info = match ancestors.iter().find(|ancestor| ancestor.pid == pid) {
            Some(ancestor) => ancestor.info()?,
            None => None,
        };
        let Some(info) = info else {
            return Err(refusal(
                "that process is no ancestor of this call; in a script, give --for $$",
            ));
        };
        if !info.process.is_mine() {
            return Err(refusal("that process is another user's"));
        }
        // A function in a pipeline runs in a subshell, and what that goes on to start is the script's too.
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
        // A program that sets its title leaves the rest of its arguments empty.
        while words.pop_if(|word| word.is_empty()).is_some() {}
        Self {
            info,
            companions: Vec::new(),
            words,
            orders,
            form: GrantForm::default(),
        }
    }

    /// Of `pids`, only its children count.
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

    /// A runner may know its command line better than the system does.
    pub fn with_words(mut self, words: &[OsString]) -> Self {
        if !words.is_empty() {
            self.words = words.to_vec();
        }
        self
    }

    /// The keeper outlives the wrapper, so it lets go of whatever the parent may be waiting to see closed.
    fn release_descriptors(&self) {
        match self.orders {
            Some(STANDARD_INPUT) => descriptors::release_input_and_output(),
            // An adapter learns by the end of the output that the lock has been given back.
            Some(_) => descriptors::release_others(),
            None => {
                // Whoever has captured the messages of `hold` waits for their end, as for that of its output.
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

    /// Only a plain `hold`, which takes its orders on the standard input, stays until its parent lets go.
    fn is_detached(&self) -> bool {
        self.orders != Some(STANDARD_INPUT)
    }

    fn attach(&self, run: Id) -> Box<dyn Any> {
        self.release_descriptors();
        let processes = [&self.info.process].into_iter().chain(&self.companions);
        Box::new(Tags::put_on(run, processes))
    }

    fn tell_granted(&self, header: &Header, variables: &Variables, has_after: bool) {
        protocol::send_grant(&self.form, header, variables, has_after);
    }

    fn tell_status_heard(&self) {
        protocol::send_status_heard();
    }
}
