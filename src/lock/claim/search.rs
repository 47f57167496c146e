//! Searches every interleaving of three callers through the real code that lists holders, decides and checks a claim.
//! Listing the records, reading one, and judging its processes are separate steps. Between any two steps, a wrapper
//! may be killed, a command may end, or a lease may lapse.

use super::check::{Finding, check};
use crate::lock::admission::contender::Contender;
use crate::lock::admission::decide::{Decision, decide};
use crate::lock::request::nesting::{Ancestry, LeaseHolder};
use crate::lock::store::holders::{Holders, RecordStore};
use crate::record::{
    Capacity, Damage, Expiry, Grant, Header, Id, Judged, Limit, LockSpec, PortRange, Record,
    Resource, Slot, Verdict, WantedPorts,
};
use crate::sys;
use crate::testing::interleave::{ACTORS, Model, Steps, search};
use crate::testing::{header, is_thorough, keys, process};

/// The lease has a record like the actors', and takes no steps.
const LEASE: usize = ACTORS;
const BUDGET: Capacity = Capacity {
    memory_bytes: 4,
    millicpus: 0,
};

#[derive(Clone, Copy)]
struct Caller {
    limit: Limit,
    /// The run or lease that it was started in.
    inside: Option<usize>,
    /// The memory that it needs. Such a caller has a lock of its own, so that only capacity can block it.
    memory: Option<u64>,
    part: Option<Allocated>,
}

/// What a caller's slot stands for, if not for a slot of its lock.
#[derive(Clone, Copy)]
enum Allocated {
    Resource,
    /// A port. The caller has a lock of its own, so that only the port can block it.
    Port,
}

const PROJECT: &str = "project/p/";
const RESOURCE: &str = "project/p/use.db/";

impl Allocated {
    fn put_into(self, header: &mut Header) {
        let number = header.slot.take();
        header.terms.limit = Limit::Exclusive;
        match self {
            Self::Resource => {
                header.terms.keys = keys(&[RESOURCE]);
                header.terms.resources = vec![Resource::new("db".into(), RESOURCE.into(), 2)];
                header
                    .allocation
                    .slots
                    .extend(number.map(|slot| ("db".into(), slot)));
            }
            Self::Port => {
                let range = PortRange { low: 0, high: 1 };
                header.terms.keys = keys(&[&format!("{}/", header.id)]);
                header.terms.ports = Some(WantedPorts::new(vec!["PORT".into()], range));
                header
                    .allocation
                    .ports
                    .extend(number.map(|port| ("PORT".into(), port)));
            }
        }
    }
}

fn lowest_unallocated(holders: &[Contender]) -> Option<Slot> {
    let has = |holder: &Contender, number| {
        holder.allocation.has_port(number) || holder.slot_of(RESOURCE) == Some(number)
    };
    (0..2).find(|&number| !holders.iter().any(|holder| has(holder, number)))
}

struct Cast {
    callers: [Caller; ACTORS],
    checks_claims: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct OnDisk {
    slot: Option<Slot>,
    inside: Option<usize>,
    is_granted: bool,
    is_closing: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct World {
    records: [Option<OnDisk>; ACTORS + 1],
    /// Whether each actor has been killed. The last entry says whether the lease has lapsed.
    is_killed: [bool; ACTORS + 1],
    /// What each running command was admitted as.
    running: [Option<OnDisk>; ACTORS],
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Call {
    List,
    Read(usize),
    IsAlive { whose: usize, knows_command: bool },
    Publish(OnDisk),
    GrantAndStart,
    EndAndClose,
    Leave,
    Remove(usize),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Reply {
    Listed([bool; ACTORS + 1]),
    Read(Option<OnDisk>),
    Flag(bool),
}

fn id(whose: usize) -> Id {
    Id::from_bits(whose as u64)
}

fn whose(wanted: Id) -> usize {
    (0..=LEASE).find(|&whose| id(whose) == wanted).unwrap()
}

/// Repeats `Limit::max_holders`, so that the test does not rely on the code that it checks.
fn most_beside(limit: Limit) -> usize {
    match limit {
        Limit::Exclusive => 1,
        Limit::Slots(count) => count.into(),
        Limit::Shared => ACTORS,
    }
}

impl Cast {
    fn header(&self, whose: usize, on_disk: OnDisk) -> Header {
        let memory = self.callers.get(whose).and_then(|caller| caller.memory);
        let terms = LockSpec {
            limit: self
                .callers
                .get(whose)
                .map_or(Limit::Exclusive, |caller| caller.limit),
            outer: on_disk.inside.map(id).into_iter().collect(),
            holder: (whose == LEASE).then(|| "job".into()),
            ..LockSpec::exclusive(keys(&[
                &memory.map_or(PROJECT.into(), |_| format!("{whose}/"))
            ]))
        };
        let need = memory.map(|memory_bytes| Capacity {
            memory_bytes,
            millicpus: 0,
        });
        let mut header = Header {
            slot: on_disk.slot,
            need,
            ..header(id(whose), terms)
        };
        if let Some(part) = self.callers.get(whose).and_then(|caller| caller.part) {
            part.put_into(&mut header);
        }
        header
    }
}

struct FakeStore<'a> {
    cast: &'a Cast,
    steps: &'a Steps<Cast>,
    me: usize,
    /// The caller's own record. Nobody else changes it while the caller lives, so reading it does not count as a
    /// step.
    own: Option<OnDisk>,
}

impl RecordStore for FakeStore<'_> {
    fn list(&self) -> sys::Result<Vec<Id>> {
        let Reply::Listed(is_there) = self.steps.call(Call::List) else {
            unreachable!()
        };
        Ok((0..=LEASE)
            .filter(|&whose| is_there[whose])
            .map(id)
            .collect())
    }

    fn examine(&self, id: Id) -> sys::Result<Option<Judged>> {
        let whose = whose(id);
        let read = if whose == self.me {
            Reply::Read(self.own)
        } else {
            self.steps.call(Call::Read(whose))
        };
        let Reply::Read(Some(on_disk)) = read else {
            return Ok(None);
        };
        let is_alive = whose == self.me
            || self.steps.call(Call::IsAlive {
                whose,
                knows_command: on_disk.is_granted,
            }) == Reply::Flag(true);
        let grant = match whose {
            LEASE => Grant::Lease {
                expiry: Expiry::default(),
                tied_to: None,
            },
            _ => Grant::Run {
                keeper: process(2),
                command: process(3),
                tmp: None,
            },
        };
        let header = self.cast.header(whose, on_disk);
        let record = Record {
            stands: false,
            header,
            grant: on_disk.is_granted.then_some(grant),
            is_closing: on_disk.is_closing,
            stuck: Vec::new(),
        };
        let verdict = match whose {
            _ if is_alive => Verdict::OUT_OF_SIGHT,
            LEASE => Verdict::Lapsed(0.0),
            _ => Verdict::Gone,
        };
        Ok(Some(Judged {
            id,
            record: Ok(record),
            verdict,
            lease: None,
            is_in_my_domain: true,
            is_in_other_namespace: false,
            file_owner: Some(sys::user::effective()),
            touched: 0.0,
        }))
    }

    fn read_back(&self, me: Id) -> sys::Result<Option<Result<Record, Damage>>> {
        Ok(self.examine(me)?.map(|own| own.record))
    }

    fn clear(&self, over: &Judged) -> sys::Result<bool> {
        self.steps.call(Call::Remove(whose(over.id)));
        Ok(true)
    }
}

impl Model for Cast {
    type World = World;
    type Call = Call;
    type Reply = Reply;

    fn act(&self, me: usize, steps: &Steps<Self>) {
        let Caller { inside, .. } = self.callers[me];
        let holder = (inside == Some(LEASE)).then(|| LeaseHolder {
            name: "job".into(),
            is_required: false,
        });
        let ancestry = Ancestry {
            named_run: inside.map(id),
            holder,
            lineage: Vec::new().into(),
        };
        let mut store = FakeStore {
            cast: self,
            steps,
            me,
            own: None,
        };

        let holders = Holders::look(&store, Some(id(me))).unwrap();
        holders.sweep(&store);
        let inside = ancestry.outer(&holders).unwrap().last().copied().map(whose);
        let mut claim = OnDisk {
            slot: None,
            inside,
            is_granted: false,
            is_closing: false,
        };
        let Decision::Go(slots) = decide(
            Contender::of(&self.header(me, claim)),
            &holders.contenders(),
            &[],
            BUDGET,
        ) else {
            return;
        };
        claim.slot = match self.callers[me].part {
            Some(_) => lowest_unallocated(&holders.contenders()),
            None => slots[0],
        };
        steps.call(Call::Publish(claim));
        store.own = Some(claim);

        let header = self.header(me, claim);
        if !self.checks_claims
            || matches!(
                check(&store, &header, Contender::of(&header), &ancestry, BUDGET),
                Ok(Finding::Stands { .. })
            )
        {
            steps.call(Call::GrantAndStart);
            steps.call(Call::EndAndClose);
            let is_outer = self.callers.iter().any(|caller| caller.inside == Some(me));
            if is_outer
                && Holders::look(&store, Some(id(me)))
                    .unwrap()
                    .running_inside(id(me))
                    .next()
                    .is_some()
            {
                return;
            }
        }
        steps.call(Call::Leave);
    }

    fn is_fresh_start(&self, call: &Call) -> bool {
        matches!(call, Call::Publish(_) | Call::GrantAndStart | Call::Leave)
    }

    fn apply(&self, world: &mut World, me: usize, call: &Call) -> Reply {
        match *call {
            Call::List => return Reply::Listed(world.records.map(|record| record.is_some())),
            Call::Read(whose) => return Reply::Read(world.records[whose]),
            Call::IsAlive {
                whose,
                knows_command,
            } => {
                let has_command =
                    knows_command && world.running.get(whose).is_some_and(Option::is_some);
                return Reply::Flag(!world.is_killed[whose] || has_command);
            }
            Call::Publish(claim) => world.records[me] = Some(claim),
            Call::GrantAndStart => {
                world.running[me] = world.records[me];
                world.records[me]
                    .as_mut()
                    .expect("nobody removes a living claim")
                    .is_granted = true;
            }
            Call::EndAndClose => {
                world.running[me] = None;
                world.records[me]
                    .as_mut()
                    .expect("nobody removes a living holder")
                    .is_closing = true;
            }
            Call::Leave => world.records[me] = None,
            Call::Remove(whose) => world.records[whose] = None,
        }
        Reply::Flag(true)
    }

    fn accidents(&self, world: &World) -> Vec<World> {
        let has_lease = self
            .callers
            .iter()
            .any(|caller| caller.inside == Some(LEASE));
        let next = |whose: usize| {
            let mut world = world.clone();
            if std::mem::replace(&mut world.is_killed[whose], true) {
                world.running.get_mut(whose)?.take()?;
            }
            Some(world)
        };
        let spared = if has_lease && !is_thorough() {
            ACTORS
        } else {
            0
        };
        (spared..ACTORS + usize::from(has_lease))
            .filter_map(next)
            .collect()
    }

    fn can_act(&self, world: &World, actor: usize) -> bool {
        !world.is_killed[actor]
    }

    fn is_overlap(&self, world: &World) -> bool {
        let running: Vec<(usize, OnDisk)> = (0..ACTORS)
            .filter_map(|actor| Some((actor, world.running[actor]?)))
            .collect();
        let needs: Vec<u64> = running
            .iter()
            .filter_map(|&(actor, _)| self.callers[actor].memory)
            .collect();
        if !needs.is_empty() {
            return needs.len() > 1 && needs.iter().sum::<u64>() > BUDGET.memory_bytes;
        }
        // A run and a call inside it count as one holder.
        let innermost = running
            .iter()
            .filter(|(actor, _)| !running.iter().any(|(_, call)| call.inside == Some(*actor)));
        let (seats, mut slots): (Vec<usize>, Vec<Option<Slot>>) = innermost
            .map(|&(actor, call)| (most_beside(self.callers[actor].limit), call.slot))
            .unzip();
        slots.sort();
        let is_lease_ignored = world.records[LEASE].is_some()
            && running
                .iter()
                .any(|&(actor, _)| self.callers[actor].inside.is_none());
        seats.iter().any(|&limit| limit < seats.len())
            || slots
                .windows(2)
                .any(|two| two[0].is_some() && two[0] == two[1])
            || is_lease_ignored
    }
}

fn casts(checks_claims: bool) -> Vec<(&'static str, Cast, World)> {
    let outsider = |limit| Caller {
        limit,
        inside: None,
        memory: None,
        part: None,
    };
    let alone = outsider(Limit::Exclusive);
    let two_slots = outsider(Limit::Slots(2));
    let inside = |outer| Caller {
        inside: Some(outer),
        ..alone
    };
    let wanting = |part| Caller {
        part: Some(part),
        ..two_slots
    };
    let mut leased = World::default();
    leased.records[LEASE] = Some(OnDisk {
        slot: None,
        inside: None,
        is_granted: true,
        is_closing: false,
    });
    [
        ("exclusive", [alone; 3], World::default()),
        ("two slots", [two_slots; 3], World::default()),
        (
            "shared",
            [outsider(Limit::Shared), outsider(Limit::Shared), alone],
            World::default(),
        ),
        (
            "nested and outsider",
            [alone, inside(0), alone],
            World::default(),
        ),
        (
            "a resource and its project",
            [
                wanting(Allocated::Resource),
                wanting(Allocated::Resource),
                alone,
            ],
            World::default(),
        ),
        ("two ports", [wanting(Allocated::Port); 3], World::default()),
        ("siblings", [alone, inside(0), inside(0)], World::default()),
        (
            "capacity",
            [2, 2, 3].map(|memory| Caller {
                memory: Some(memory),
                ..alone
            }),
            World::default(),
        ),
        (
            "lapsing lease",
            [inside(LEASE), inside(LEASE), alone],
            leased,
        ),
    ]
    .into_iter()
    .map(|(name, callers, world)| {
        (
            name,
            Cast {
                callers,
                checks_claims,
            },
            world,
        )
    })
    .collect()
}

#[test]
fn no_interleaving_of_two_claims_overlaps() {
    for (name, cast, mut world) in casts(true) {
        // Killing one caller before its first step leaves a search that is small enough for every test run.
        world.is_killed[1] = true;
        search(&cast, world).unwrap_or_else(|world| panic!("{name}: {world:?}"));
    }
}

#[test]
#[ignore = "slow: searches every interleaving of three callers"]
fn no_interleaving_of_claim_and_withdraw_overlaps() {
    for (name, cast, world) in casts(true) {
        let states = search(&cast, world).unwrap_or_else(|world| panic!("{name}: {world:?}"));
        println!("claim search, {name}: {states} states");
    }
}

#[test]
fn the_search_finds_an_overlap_without_the_second_look() {
    for (name, cast, world) in casts(false) {
        assert!(search(&cast, world).is_err(), "{name}");
    }
}
