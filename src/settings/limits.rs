//! Reads how long a call waits, the capacity that it waits for, and the limits on its run.

use std::time::Duration;

use super::flags::CallArgs;
use super::layers::Source;
use super::table::{
    CPUS, FIT, GRACE, IDLE_LIMIT, LEFTOVERS, MEMORY, MEMORY_LIMIT, PRIORITY, PRIVATE_TMP,
    TIME_LIMIT, WAIT, WORKERS,
};
use super::values;
use super::values::Span;
use super::{CallKind, Settings};
use crate::environment::parsed_variable;
use crate::error::{Error, Result};
use crate::record::StopRules;
use crate::sys::{Pid, Process};

pub const CPUS_VARIABLE: &str = "RUNLOCK_MACHINE_CPUS";

impl Settings {
    pub(super) fn read_limits(&mut self, args: &CallArgs, kind: CallKind) -> Result<()> {
        let Self { call, layers, .. } = self;
        call.resource_request.workers = layers.get(&WORKERS)?;
        call.lock.ticket = args.wait.ticket.clone();
        call.sharing.priority = layers.get(&PRIORITY)?.unwrap_or_default();
        call.run.tied_to = args.wait.pid.map(find_process).transpose()?;
        self.call.lock.wait = self.wait(args)?;
        if kind >= CallKind::Hold {
            self.read_capacity()?;
            self.read_limits_of_run()?;
        }
        if kind == CallKind::Run {
            self.call.run.has_private_tmp = self.layers.get(&PRIVATE_TMP)? == Some(true);
        }
        Ok(())
    }

    fn wait(&mut self, args: &CallArgs) -> Result<Option<Duration>> {
        const NO_WAIT: Span = Span(Some(Duration::ZERO));
        if !args.wait.nonblock {
            return Ok(self.layers.get(&WAIT)?.and_then(|Span(wait)| wait));
        }
        let has_flag = args.wait.settings.typed.contains_key(WAIT.key);
        if has_flag && self.layers.get(&WAIT)? != Some(NO_WAIT) {
            return Err(Error::invalid(
                "--nonblock and --wait contradict each other",
            ));
        }
        self.layers.note(WAIT.key, Source::Flag);
        Ok(NO_WAIT.0)
    }

    fn read_limits_of_run(&mut self) -> Result<()> {
        let Self { call, layers, .. } = self;
        call.run.time_limit = layers.get(&TIME_LIMIT)?.and_then(|Span(limit)| limit);
        call.run.memory_limit = layers.get(&MEMORY_LIMIT)?.flatten();
        call.run.idle_limit = layers.get(&IDLE_LIMIT)?.and_then(|Span(limit)| limit);
        let grace = layers.get(&GRACE)?.unwrap_or(StopRules::default().grace());
        call.run.stop_rules = StopRules::new(grace, layers.get(&LEFTOVERS)?.unwrap_or_default());
        Ok(())
    }

    fn read_capacity(&mut self) -> Result<()> {
        let Self { call, layers, .. } = self;
        let fit = layers.get(&FIT)?;
        call.sharing.memory_bytes = layers.get(&MEMORY)?;
        call.sharing.millicpus = layers.get(&CPUS)?;
        call.resource_request.own_millicpus = call.sharing.millicpus;
        // Giving `memory` or `cpus` implies `fit`. The exception is a value from the file when a variable switches
        // `fit` off.
        let is_switched_off =
            fit == Some(false) && matches!(layers.source(FIT.key), Source::Variable(_));
        let implies_fit = |need| match layers.source(need) {
            Source::Default => false,
            Source::File(_) => !is_switched_off,
            Source::Variable(_) | Source::Flag => true,
        };
        call.sharing.waits_for_capacity =
            fit == Some(true) || implies_fit(MEMORY.key) || implies_fit(CPUS.key);
        if call.sharing.waits_for_capacity {
            self.read_machine_size()?;
        }
        Ok(())
    }

    pub(super) fn read_machine_size(&mut self) -> Result<()> {
        let mut read = |key, name, parse: values::Parse<u64>| {
            let value = parsed_variable(name, parse)?;
            if value.is_some() {
                self.layers.note(key, Source::Variable(name));
            }
            Result::Ok(value)
        };
        let sharing = &mut self.call.sharing;
        sharing.machine_memory_bytes =
            read("machine memory", "RUNLOCK_MACHINE_MEMORY", values::size)?;
        sharing.machine_millicpus = read("machine cores", CPUS_VARIABLE, values::millicpus)?;
        Ok(())
    }
}

fn find_process(pid: i32) -> Result<Process> {
    Process::find(Pid::from_raw(pid))?
        .ok_or_else(|| Error::invalid(format!("--pid {pid}: no such process")))
}
