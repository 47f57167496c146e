//! Tests admission with random arrivals and departures, against rules that are written independently of `decide`.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use super::contender::{Contender, Place};
use super::decide::{Decision, Pool, Refusal, decide, is_admitted};
use super::resources::free_slots;
use crate::record::{
    Allocation, Capacity, Id, Limit, LockSpec, PortRange, Resource, Slot, WantedPorts,
};
use crate::testing::{cases, keys};

const KEYS: [&str; 6] = ["a/", "a/x/", "a/x/1/", "a/y/", "b/", "c/"];
/// Everything that a key can cover.
const POINTS: [&str; 6] = ["a/x/1/", "a/x/2/", "a/y/", "a/z/", "b/", "c/"];

const PROJECT: &str = "project/p/";
const RESOURCES: [&str; 2] = ["project/p/use.db/", "project/p/use.web/"];
const PORTS: PortRange = PortRange { low: 0, high: 2 };

const BUDGET: Capacity = Capacity {
    memory_bytes: 8,
    millicpus: 4,
};

#[derive(Debug)]
struct Call {
    id: Id,
    terms: LockSpec,
    slot: Option<Slot>,
    place: Place,
    need: Option<Capacity>,
    allocation: Allocation,
    /// When it got the lock, and how long ago that is, in microseconds.
    since: Place,
    age: u64,
}

impl Call {
    fn new(number: u64, paths: &[&str], limit: Limit, outer: &[u64]) -> Self {
        let outer = outer.iter().copied().map(Id::from_bits).collect();
        Self {
            id: Id::from_bits(number),
            terms: LockSpec {
                limit,
                outer,
                ..LockSpec::exclusive(keys(paths))
            },
            slot: None,
            place: number,
            need: None,
            allocation: Allocation::default(),
            since: number,
            age: 0,
        }
    }

    fn contender(&self) -> Contender<'_> {
        Contender {
            slot: self.slot,
            place: self.place,
            need: self.need,
            allocation: &self.allocation,
            since: self.since,
            age: Duration::from_micros(self.age),
            ..Contender::new(self.id, &self.terms)
        }
    }

    fn covers(&self, point: &str) -> bool {
        self.terms
            .keys
            .iter()
            .any(|key| point.starts_with(&key.path))
    }

    /// A call for the whole project or for some of its resources, perhaps with a port.
    fn on_project(number: u64, random: &mut Rng) -> Self {
        let paths = random
            .choice([&[PROJECT][..], &RESOURCES[..1], &RESOURCES[1..], &RESOURCES])
            .unwrap();
        let mut call = Self::new(number, paths, Limit::Exclusive, &[]);
        // A call for the whole project has a slot of every resource, or of none.
        let resources = match paths {
            [PROJECT] if random.bool() => &RESOURCES[..],
            [PROJECT] => &[],
            _ => paths,
        };
        for &path in resources {
            call.terms
                .resources
                .push(Resource::new(path.into(), path.into(), random.u16(1..4)));
        }
        let names = vec![format!("PORT{number}")];
        call.terms.ports = random.bool().then(|| WantedPorts::new(names, PORTS));
        call
    }

    /// Gives the call one of the 27 possible allocations, selected by `choice`.
    fn allocate(&mut self, choice: u16) {
        for (resource, slot) in self
            .terms
            .resources
            .iter()
            .zip([choice % 3, choice / 3 % 3])
        {
            self.allocation.slots.insert(resource.name.clone(), slot);
        }
        if let Some(wanted) = &self.terms.ports {
            self.allocation
                .ports
                .insert(wanted.names[0].clone(), choice / 9);
        }
    }

    /// A call for one resource, which has three slots.
    fn using(number: u64, path: &str, outer: &[u64]) -> Self {
        let mut call = Self::new(number, &[path], Limit::Exclusive, outer);
        call.terms.resources = vec![Resource::new(path.into(), path.into(), 3)];
        call
    }

    fn has_only_resource(&self, path: &str) -> bool {
        self.terms.keys.paths().contains(&path.to_owned()) && RESOURCES.contains(&path)
    }

    fn is_in(&self, other: &Call) -> bool {
        self.terms.outer.contains(&other.id)
    }
}

#[derive(Debug, Default)]
struct Machine {
    holders: Vec<Call>,
    waiters: Vec<Call>,
    arrivals: u64,
}

impl Machine {
    fn decide(&self, call: &Call) -> Decision {
        let waiters: Vec<Contender> = self
            .waiters
            .iter()
            .filter(|other| other.id != call.id)
            .map(Call::contender)
            .collect();
        decide(
            call.contender(),
            &self.holders.iter().map(Call::contender).collect::<Vec<_>>(),
            &waiters,
            BUDGET,
        )
    }

    fn arrive(&mut self, random: &mut Rng, may_nest: bool) {
        self.arrivals += 1;
        let paths: Vec<&str> = (0..random.usize(1..3))
            .map(|_| random.choice(KEYS).unwrap())
            .collect();
        let limit = random
            .choice([
                Limit::Exclusive,
                Limit::Shared,
                Limit::Slots(1),
                Limit::Slots(2),
                Limit::Slots(3),
            ])
            .unwrap();
        let mut call = Call::new(self.arrivals, &paths, limit, &[]);
        if random.u8(..3) == 0 {
            call = Call::on_project(self.arrivals, random);
        }
        call.need = random.bool().then(|| Capacity {
            memory_bytes: random.u64(..10),
            millicpus: random.u64(..4),
        });
        if let Some(run) = random
            .choice(&self.holders)
            .filter(|_| may_nest && random.bool())
        {
            call.terms.outer = [&run.terms.outer[..], &[run.id]].concat();
        }
        self.waiters.push(call);
    }

    /// Tries to admit a waiter, and returns whether it left the queue.
    fn serve(&mut self, index: usize) -> bool {
        match self.decide(&self.waiters[index]) {
            Decision::Go(slots) => {
                let mut call = Call {
                    slot: slots[0],
                    since: self.arrivals,
                    ..self.waiters.remove(index)
                };
                // Every allocation that the claim's check would accept must be safe, and at least one must be
                // accepted.
                let holders: Vec<Contender> = self.holders.iter().map(Call::contender).collect();
                let stands = (0..27).any(|choice| {
                    call.allocate(choice);
                    is_admitted(call.contender(), &holders, BUDGET)
                });
                assert!(stands, "{call:?} {self:?}");
                self.holders.push(call);
            }
            Decision::Refuse(_) => drop(self.waiters.remove(index)),
            _ => return false,
        }
        true
    }

    /// A run ends only after the calls in it.
    fn finish(&mut self, index: usize) -> bool {
        let can_end = !self
            .holders
            .iter()
            .chain(&self.waiters)
            .any(|call| call.is_in(&self.holders[index]));
        if can_end {
            self.holders.remove(index);
        }
        can_end
    }

    fn after_random_steps(random: &mut Rng, may_nest: bool, check: impl Fn(&Self)) -> Self {
        let mut machine = Self::default();
        for _ in 0..random.usize(10..60) {
            match random.u8(..7) {
                0..2 => machine.arrive(random, may_nest),
                2..6 if !machine.waiters.is_empty() => {
                    machine.serve(random.usize(..machine.waiters.len()));
                }
                6 if !machine.holders.is_empty() => {
                    machine.finish(random.usize(..machine.holders.len()));
                }
                _ => {}
            }
            check(&machine);
        }
        machine
    }

    /// Returns the calls that hold `point` in their own right, and not from inside another holder of it.
    fn seated(&self, point: &str) -> Vec<&Call> {
        let here: Vec<&Call> = self
            .holders
            .iter()
            .filter(|call| call.covers(point))
            .collect();
        here.iter()
            .copied()
            .filter(|call| !here.iter().any(|outer| call.is_in(outer)))
            .collect()
    }
}

#[test]
fn no_lock_ever_has_more_holders_than_the_smallest_limit() {
    for mut random in cases() {
        Machine::after_random_steps(&mut random, true, |machine| {
            for seated in POINTS.map(|point| machine.seated(point)) {
                let allows = |call: &&Call| match call.terms.limit {
                    Limit::Exclusive => seated.len() == 1,
                    Limit::Slots(count) => seated.len() <= count.into(),
                    Limit::Shared => true,
                };
                assert!(seated.iter().all(allows), "{machine:?}");
            }
        });
    }
}

#[test]
fn no_slot_ever_has_two_owners() {
    for mut random in cases() {
        Machine::after_random_steps(&mut random, true, |machine| {
            for seated in POINTS.map(|point| machine.seated(point)) {
                let slotted = seated
                    .iter()
                    .filter(|call| matches!(call.terms.limit, Limit::Slots(_)));
                let slots: Vec<Slot> = slotted.map(|call| call.slot.unwrap()).collect();
                assert_eq!(
                    slots.iter().collect::<BTreeSet<_>>().len(),
                    slots.len(),
                    "{machine:?}"
                );
            }
        });
    }
}

#[test]
fn no_port_and_no_slot_of_a_resource_has_two_owners_and_no_count_is_exceeded() {
    for mut random in cases() {
        Machine::after_random_steps(&mut random, true, |machine| {
            let ports: Vec<_> = machine
                .holders
                .iter()
                .flat_map(|call| call.allocation.ports.values())
                .collect();
            assert_eq!(
                BTreeSet::from_iter(&ports).len(),
                ports.len(),
                "{machine:?}"
            );
            for path in RESOURCES {
                let seated = machine.seated(path);
                let count = |call: &&Call| {
                    call.terms
                        .resource(path)
                        .map_or(1, |resource| resource.count)
                };
                assert!(
                    seated
                        .iter()
                        .map(count)
                        .all(|count| seated.len() <= count.into()),
                    "{machine:?}"
                );
                let slots: BTreeSet<_> = seated
                    .iter()
                    .map(|call| call.allocation.slots.get(path))
                    .collect();
                assert_eq!(slots.len(), seated.len(), "{machine:?}");
            }
        });
    }
}

#[test]
fn calls_inside_one_run_take_turns_unless_shared() {
    for mut random in cases() {
        Machine::after_random_steps(&mut random, true, |machine| {
            for (point, run) in POINTS.iter().flat_map(|point| {
                machine
                    .seated(point)
                    .into_iter()
                    .map(move |run| (point, run))
            }) {
                let inside: Vec<&Call> = machine
                    .holders
                    .iter()
                    .filter(|call| call.is_in(run) && call.covers(point))
                    .collect();
                for (one, other) in inside
                    .iter()
                    .flat_map(|one| inside.iter().map(move |other| (one, other)))
                {
                    let is_related = one.id == other.id || one.is_in(other) || other.is_in(one);
                    let is_shared = [one.terms.limit, other.terms.limit] == [Limit::Shared; 2];
                    assert!(is_related || is_shared, "{point} {machine:?}");
                }
            }
        });
    }
}

#[test]
fn calls_that_are_not_inside_each_other_never_have_one_slot_of_a_resource() {
    for mut random in cases() {
        Machine::after_random_steps(&mut random, true, |machine| {
            for (index, one) in machine.holders.iter().enumerate() {
                for other in &machine.holders[..index] {
                    let mut slots = one.allocation.slots.iter();
                    let has_same_slot =
                        slots.any(|(name, slot)| other.allocation.slots.get(name) == Some(slot));
                    assert!(
                        !has_same_slot || one.is_in(other) || other.is_in(one),
                        "{machine:?}"
                    );
                }
            }
        });
    }
}

#[test]
fn inside_the_whole_project_calls_run_side_by_side_and_inside_a_resource_they_take_turns() {
    let db = RESOURCES[0];
    for (key, at_once) in [(PROJECT, vec![1, 0, 2]), (db, vec![1])] {
        let mut outer = Call {
            terms: LockSpec {
                keys: keys(&[key]),
                ..Call::using(1, db, &[]).terms
            },
            ..Call::using(1, db, &[])
        };
        outer.allocate(1);
        let mut machine = Machine {
            holders: vec![outer],
            ..Machine::default()
        };
        let mut slots = Vec::new();
        for number in 2..6 {
            let mut call = Call::using(number, db, &[1]);
            let holders: Vec<Contender> = machine.holders.iter().map(Call::contender).collect();
            if matches!(machine.decide(&call), Decision::Go(_)) {
                let slot =
                    free_slots(call.contender(), &call.terms.resources[0], &holders).unwrap()[0];
                slots.push(slot);
                call.allocate(slot);
                machine.holders.push(call);
            }
        }
        assert_eq!(slots, at_once);
    }
}

#[test]
fn a_resource_passes_a_waiter_for_the_project_only_while_a_lasting_holder_keeps_that_out() {
    const SECOND: u64 = 1_000_000;
    for (since, age, passes) in [
        (999, 2, true),
        (1001, 59, false),
        (1001, 61, true),
        (1100, 99, false),
        (1100, 101, true),
    ] {
        let mut server = Call {
            since: since * SECOND,
            age: age * SECOND,
            ..Call::using(1, RESOURCES[1], &[])
        };
        server.allocate(0);
        let machine = Machine {
            holders: vec![server],
            waiters: vec![Call::new(1000 * SECOND, &[PROJECT], Limit::Exclusive, &[])],
            arrivals: 0,
        };
        let decision = machine.decide(&Call::using(2000 * SECOND, RESOURCES[0], &[]));
        assert_eq!(matches!(decision, Decision::Go(_)), passes, "{since} {age}");
    }
}

#[test]
fn no_stream_of_suites_starves_a_waiter_for_the_project() {
    const TICK: u64 = 10_000_000;
    for mut random in cases().take(200) {
        // On every tick, a suite that lasts this many ticks arrives for each resource.
        let length = random.u64(1..30);
        let waiter_comes = random.u64(1..40);
        let mut machine = Machine::default();
        let is_served = (1..=waiter_comes + 4 * length + 10).any(|tick| {
            let now = tick * TICK;
            machine.arrivals = now + 3;
            for holder in &mut machine.holders {
                holder.age = machine.arrivals - holder.since;
            }
            machine.holders.retain(|holder| holder.age < length * TICK);
            if tick == waiter_comes {
                machine
                    .waiters
                    .push(Call::new(now, &[PROJECT], Limit::Exclusive, &[]));
            }
            for (number, path) in (now + 1..).zip(RESOURCES) {
                let is_queued = machine
                    .waiters
                    .iter()
                    .any(|waiter| waiter.has_only_resource(path));
                if !is_queued && random.bool() {
                    machine.waiters.push(Call::using(number, path, &[]));
                }
            }
            while (0..machine.waiters.len()).any(|index| machine.serve(index)) {}
            machine
                .holders
                .iter()
                .any(|holder| holder.terms.resources.is_empty())
        });
        assert!(is_served, "{length} {waiter_comes} {machine:?}");
    }
}

#[test]
fn the_oldest_waiter_is_admitted_once_the_holders_leave() {
    for mut random in cases() {
        let mut machine = Machine::after_random_steps(&mut random, false, |_| {});
        while !machine.waiters.is_empty() {
            machine.holders.clear();
            assert!(
                matches!(machine.decide(&machine.waiters[0]), Decision::Go(_)),
                "{machine:?}"
            );
            machine.waiters.remove(0);
        }
    }
}

#[test]
fn nobody_passes_an_earlier_waiter_that_wants_the_same() {
    for mut random in cases() {
        Machine::after_random_steps(&mut random, false, |machine| {
            for (later, waiter) in machine
                .holders
                .iter()
                .flat_map(|other| machine.waiters.iter().map(move |waiter| (other, waiter)))
            {
                let is_shared = [later.terms.limit, waiter.terms.limit] == [Limit::Shared; 2];
                let mut points = POINTS.iter().chain([&PROJECT]);
                let conflicts =
                    !is_shared && points.any(|point| later.covers(point) && waiter.covers(point));
                assert!(later.place < waiter.place || !conflicts, "{machine:?}");
            }
        });
    }
}

#[test]
fn capacity_is_never_overdrawn_but_by_a_run_that_is_alone() {
    for mut random in cases() {
        Machine::after_random_steps(&mut random, true, |machine| {
            // A call inside a run never waits for capacity.
            let needs: Vec<Capacity> = machine
                .holders
                .iter()
                .filter(|call| call.terms.outer.is_empty())
                .filter_map(|call| call.need)
                .collect();
            let memory: u64 = needs.iter().map(|need| need.memory_bytes).sum();
            let cpus: u64 = needs.iter().map(|need| need.millicpus).sum();
            assert!(needs.len() < 2 || (memory <= 8 && cpus <= 4), "{machine:?}");
        });
    }
}

#[test]
fn a_small_run_waits_behind_a_large_one_only_if_that_lacks_nothing_but_capacity() {
    let needing = |memory_bytes, number, key| Call {
        need: Some(Capacity {
            memory_bytes,
            millicpus: 0,
        }),
        ..Call::new(number, &[key], Limit::Exclusive, &[])
    };
    let with_waiter = |waiter| Machine {
        holders: vec![needing(4, 1, "a/")],
        waiters: vec![waiter],
        arrivals: 0,
    };
    let small = needing(1, 3, "c/");
    assert_eq!(
        with_waiter(needing(6, 2, "b/")).decide(&small),
        Decision::WaitForShare {
            of: Pool::Capacity,
            holders: Vec::new(),
            behind: Some(Id::from_bits(2))
        }
    );
    assert_eq!(
        with_waiter(needing(6, 2, "a/")).decide(&small),
        Decision::Go(vec![None])
    );
}

#[test]
fn every_nested_wait_ends_in_a_run_or_a_refusal() {
    for mut random in cases() {
        let mut machine = Machine::after_random_steps(&mut random, true, |_| {});
        while !machine.waiters.is_empty() {
            let has_moved = (0..machine.waiters.len()).any(|index| machine.serve(index))
                || (0..machine.holders.len()).any(|index| machine.finish(index));
            assert!(has_moved, "{machine:?}");
        }
    }
}

#[test]
fn a_cycle_is_no_deadlock_while_a_slot_can_come_free() {
    let slot = |slot, call| Call {
        slot: Some(slot),
        ..call
    };
    let mut machine = Machine {
        holders: vec![
            Call::new(1, &["b/"], Limit::Exclusive, &[]),
            slot(0, Call::new(2, &["c/"], Limit::Slots(2), &[])),
            slot(1, Call::new(3, &["c/"], Limit::Slots(2), &[])),
        ],
        waiters: vec![Call::new(4, &["b/"], Limit::Exclusive, &[2])],
        arrivals: 0,
    };
    let me = Call::new(6, &["c/"], Limit::Slots(2), &[1]);
    let blockers = [2, 3].map(Id::from_bits).to_vec();
    assert_eq!(
        machine.decide(&me),
        Decision::WaitForHolders(blockers.clone())
    );
    machine
        .waiters
        .push(Call::new(5, &["b/"], Limit::Exclusive, &[3]));
    assert_eq!(
        machine.decide(&me),
        Decision::Refuse(Refusal::Deadlock(blockers))
    );
}

#[test]
fn a_damaged_record_blocks_even_a_nested_call() {
    let outer = Call::new(1, &["a/"], Limit::Shared, &[]);
    let damaged = LockSpec::exclusive(crate::record::Keys::everything());
    let damaged = Contender {
        is_damaged: true,
        ..Contender::new(Id::from_bits(2), &damaged)
    };
    let me = Call::new(3, &["a/"], Limit::Shared, &[1]);
    assert_eq!(
        decide(me.contender(), &[outer.contender(), damaged], &[], BUDGET),
        Decision::WaitForHolders(vec![damaged.id])
    );
}
