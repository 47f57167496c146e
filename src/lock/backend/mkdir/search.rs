//! Searches every interleaving of three contenders through the real `take` and `release`, with kills and breaks at
//! every step. In this model a listing is one step, and every empty folder counts as old enough to take.

use super::protocol;
use super::protocol::{Disk, Item, Name, PRIVATE_NAMES, Renamed};
use super::survey::{Blocker, LockEntry, Script, Survey};
use crate::error::{Error, Result};
use crate::sys;
use crate::testing::interleave::{ACTORS, Model, Steps, search};

/// The step of the protocol that a trial disables. The fake file system always reports success for that step.
#[derive(Clone, Copy, PartialEq)]
enum Without {
    Nothing,
    Take3,
    Take4,
    Release1,
}

struct Trial {
    without: Without,
    has_kills: bool,
    /// The most breaks that one history may contain.
    breaks: u8,
}

const OWNER: u8 = 1;
const LEAVING: u8 = 2;
const BROKEN: u8 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Folder {
    /// For each actor, which kinds of entry it has here.
    entries: [u8; ACTORS],
    pid: Option<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct World {
    /// Each name's inode and contents. An inode is never used again.
    names: [Option<(u8, Folder)>; 1 + PRIVATE_NAMES as usize],
    folders_made: [u8; ACTORS],
    breaks: u8,
    is_killed: [bool; ACTORS],
    is_broken: [bool; ACTORS],
    is_running: [bool; ACTORS],
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Call {
    Make,
    /// The second value is the folder being taken, if this open is a search for abandoned copies.
    Open(Name, Option<u8>),
    Survey(u8),
    /// The second value says whether the actor created the folder.
    AddOwner(u8, bool),
    HasOwner,
    WritePid(u8),
    ReadPid,
    RenameToLeaving,
    Rename(Name, Name),
    RemovePid(u8),
    RemoveEntry(u8, usize, u8),
    RemoveFolder(Name),
    Start(u8),
    End,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Reply {
    Flag(bool),
    Number(Option<u8>),
    Renamed(Renamed),
    Listed {
        is_mine: bool,
        is_blocked: bool,
        dead: [u8; ACTORS],
    },
}

fn index(name: Name) -> usize {
    if let Name::Private(number) = name {
        1 + usize::from(number)
    } else {
        0
    }
}

impl World {
    fn named(&mut self, name: Name) -> Option<&mut Folder> {
        self.names[index(name)].as_mut().map(|(_, folder)| folder)
    }

    fn inode(&mut self, inode: u8) -> Option<&mut Folder> {
        self.names
            .iter_mut()
            .flatten()
            .find(|(number, _)| *number == inode)
            .map(|(_, folder)| folder)
    }

    fn list(&mut self, inode: u8, me: usize, is_blind_once_in: bool) -> Reply {
        let Folder { entries, pid } = self.inode(inode).copied().unwrap_or_default();
        let mut dead: [u8; ACTORS] = std::array::from_fn(|actor| {
            if self.is_killed[actor] {
                entries[actor]
            } else {
                entries[actor] & BROKEN
            }
        });
        let is_scripts = pid
            .map(usize::from)
            .is_some_and(|pid| entries[pid] == 0 && !self.is_killed[pid]);
        let is_mine = entries[me] & !BROKEN != 0;
        let is_blocked = (is_scripts
            || (0..ACTORS).any(|actor| actor != me && entries[actor] != dead[actor]))
            && !(is_blind_once_in && is_mine);
        if is_blocked && !is_mine {
            dead = [0; ACTORS];
        }
        Reply::Listed {
            is_mine,
            is_blocked,
            dead,
        }
    }

    fn rename(&mut self, from: Name, to: Name) -> Renamed {
        let is_replaceable = |folder: &Folder| to != Name::Lock && *folder == Folder::default();
        if self.names[index(from)].is_none() {
            Renamed::Denied
        } else if self.named(to).is_none_or(|folder| is_replaceable(folder)) {
            self.names[index(to)] = self.names[index(from)].take();
            Renamed::Done
        } else {
            Renamed::NameTaken
        }
    }
}

impl Model for Trial {
    type World = World;
    type Call = Call;
    type Reply = Reply;

    fn act(&self, me: usize, steps: &Steps<Self>) {
        let mut disk = FakeDisk {
            me,
            steps,
            is_new: false,
            taking: None,
        };
        if let Ok(Ok(folder)) = protocol::take(&mut disk) {
            steps.call(Call::Start(folder));
            steps.call(Call::End);
            let _ = protocol::release(&mut disk, &folder);
        }
    }

    fn is_fresh_start(&self, call: &Call) -> bool {
        matches!(
            call,
            Call::Make | Call::AddOwner(..) | Call::Open(_, Some(_)) | Call::Start(_)
        )
    }

    fn apply(&self, world: &mut World, me: usize, call: &Call) -> Reply {
        let has_owner = |folder: &&mut Folder| folder.entries[me] & OWNER != 0;
        match *call {
            Call::Make if world.names[0].is_some() => return Reply::Flag(false),
            Call::Make => {
                world.folders_made[me] += 1;
                world.names[0] = Some((
                    world.folders_made[me] * ACTORS as u8 + me as u8,
                    Folder::default(),
                ));
            }
            Call::Open(name, _) => {
                return Reply::Number(world.names[index(name)].map(|(inode, _)| inode));
            }
            Call::Survey(inode) => return world.list(inode, me, self.without == Without::Take3),
            Call::AddOwner(inode, _) => {
                world.is_broken[me] = false;
                return Reply::Flag(
                    world
                        .inode(inode)
                        .map(|folder| folder.entries[me] |= OWNER)
                        .is_some(),
                );
            }
            Call::HasOwner => {
                return Reply::Flag(
                    self.without == Without::Take4
                        || world.named(Name::Lock).filter(has_owner).is_some(),
                );
            }
            Call::WritePid(inode) => {
                return Reply::Flag(
                    world
                        .inode(inode)
                        .map(|folder| folder.pid = Some(me as u8))
                        .is_some(),
                );
            }
            // Reading the pid by path also does the job of take step 4 and release step 1, so disable it with either.
            Call::ReadPid if matches!(self.without, Without::Take4 | Without::Release1) => {
                return Reply::Number(Some(me as u8));
            }
            Call::ReadPid => {
                return Reply::Number(world.named(Name::Lock).and_then(|folder| folder.pid));
            }
            Call::RenameToLeaving => {
                let renamed = world
                    .named(Name::Lock)
                    .filter(has_owner)
                    .map(|folder| folder.entries[me] ^= OWNER | LEAVING);
                return Reply::Flag(renamed.is_some() || self.without == Without::Release1);
            }
            Call::Rename(from, to) => return Reply::Renamed(world.rename(from, to)),
            Call::RemovePid(inode) => {
                if let Some(folder) = world.inode(inode) {
                    folder.pid = None;
                }
            }
            Call::RemoveEntry(inode, whose, kind) => {
                if let Some(folder) = world.inode(inode) {
                    folder.entries[whose] &= !kind;
                }
            }
            Call::RemoveFolder(name) => {
                world.names[index(name)].take_if(|(_, folder)| *folder == Folder::default());
            }
            Call::Start(_) => world.is_running[me] = true,
            Call::End => (world.is_running[me], world.is_broken[me]) = (false, false),
        }
        Reply::Flag(true)
    }

    fn accidents(&self, world: &World) -> Vec<World> {
        let mut after = Vec::new();
        for actor in (0..ACTORS).filter(|&actor| !world.is_killed[actor]) {
            let mut killed = world.clone();
            (
                killed.is_killed[actor],
                killed.is_running[actor],
                killed.is_broken[actor],
            ) = (true, false, false);
            after.extend(self.has_kills.then_some(killed));
            let mut broken = world.clone();
            if let Some(folder) = broken
                .named(Name::Lock)
                .filter(|folder| folder.entries[actor] & OWNER != 0)
                && world.breaks < self.breaks
            {
                folder.entries[actor] = BROKEN;
                broken.breaks += 1;
                broken.is_broken[actor] = true;
                after.push(broken);
            }
        }
        after
    }

    fn can_act(&self, world: &World, actor: usize) -> bool {
        !world.is_killed[actor]
    }

    /// A living holder that was broken does not count, because the user who broke it accepted that overlap. Any other
    /// overlap is a failure.
    fn is_overlap(&self, world: &World) -> bool {
        (0..ACTORS)
            .filter(|&actor| world.is_running[actor] && !world.is_broken[actor])
            .count()
            > 1
    }
}

struct FakeDisk<'a> {
    me: usize,
    steps: &'a Steps<Trial>,
    /// What `take` remembers: whether it made the folder, and which one it has open.
    is_new: bool,
    taking: Option<u8>,
}

impl FakeDisk<'_> {
    fn flag(&self, call: Call) -> bool {
        self.steps.call(call) == Reply::Flag(true)
    }

    fn number(&self, call: Call) -> Option<u8> {
        let Reply::Number(number) = self.steps.call(call) else {
            unreachable!()
        };
        number
    }
}

impl Disk for FakeDisk<'_> {
    type Folder = u8;

    fn make(&mut self) -> Result<bool> {
        (self.is_new, self.taking) = (self.flag(Call::Make), None);
        Ok(self.is_new)
    }

    fn open(&mut self, name: Name) -> Result<Option<u8>> {
        Ok(self.number(Call::Open(name, self.taking)))
    }

    fn survey(&mut self, &folder: &u8) -> sys::Result<Survey> {
        let Reply::Listed {
            is_mine,
            is_blocked,
            dead,
        } = self.steps.call(Call::Survey(folder))
        else {
            unreachable!()
        };
        let all = (0..ACTORS).flat_map(|whose| [OWNER, LEAVING, BROKEN].map(|kind| (whose, kind)));
        let dead = all.filter(|&(whose, kind)| dead[whose] & kind != 0);
        Ok(Survey {
            is_mine,
            others: dead
                .map(|(whose, kind)| LockEntry {
                    name: format!("{whose}{kind}").into(),
                    obstacle: None,
                })
                .collect(),
            script: if is_blocked {
                Script::Present(Blocker::Script(None))
            } else {
                Script::Absent
            },
        })
    }

    fn add_owner(&mut self, &folder: &u8) -> Result<bool> {
        self.taking = Some(folder);
        Ok(self.flag(Call::AddOwner(folder, self.is_new)))
    }

    fn has_owner(&mut self) -> sys::Result<bool> {
        Ok(self.flag(Call::HasOwner))
    }

    fn write_pid_and_read_it_back(&mut self, &folder: &u8) -> Result<()> {
        let is_back =
            self.flag(Call::WritePid(folder)) && self.number(Call::ReadPid) == Some(self.me as u8);
        if is_back {
            Ok(())
        } else {
            Err(Error::invalid("not read back"))
        }
    }

    fn pid_is_anothers(&mut self) -> bool {
        self.number(Call::ReadPid)
            .is_some_and(|pid| usize::from(pid) != self.me)
    }

    fn rename_to_leaving(&mut self) -> sys::Result<bool> {
        self.taking = None;
        Ok(self.flag(Call::RenameToLeaving))
    }

    fn rename(&mut self, from: Name, to: Name) -> sys::Result<Renamed> {
        let Reply::Renamed(renamed) = self.steps.call(Call::Rename(from, to)) else {
            unreachable!()
        };
        Ok(renamed)
    }

    fn remove(&mut self, &folder: &u8, item: Item) -> sys::Result<()> {
        self.steps.call(match item {
            Item::Pid => Call::RemovePid(folder),
            Item::MyOwner => Call::RemoveEntry(folder, self.me, OWNER),
            Item::MyLeaving => Call::RemoveEntry(folder, self.me, LEAVING),
            Item::Named(name) => {
                let digits = name.as_encoded_bytes();
                Call::RemoveEntry(folder, usize::from(digits[0] - b'0'), digits[1] - b'0')
            }
        });
        Ok(())
    }

    fn remove_folder(&mut self, name: Name) {
        self.steps.call(Call::RemoveFolder(name));
    }
}

#[test]
fn no_interleaving_of_two_contenders_overlaps() {
    let trial = Trial {
        without: Without::Nothing,
        has_kills: true,
        breaks: 1,
    };
    // Killing one contender before its first step leaves a search that is small enough for every test run.
    let mut world = World::default();
    world.is_killed[1] = true;
    search(&trial, world).unwrap();
}

#[test]
#[ignore = "slow: searches every interleaving of three contenders"]
fn no_interleaving_of_take_and_release_overlaps() {
    // Each break multiplies the number of states, so more than one is only practical in a manual run.
    let asked =
        std::env::var("TEST_BREAKS").map(|count| count.parse().expect("TEST_BREAKS is a number"));
    let breaks = asked.unwrap_or(u8::from(crate::testing::is_thorough()));
    let states = search(
        &Trial {
            without: Without::Nothing,
            has_kills: true,
            breaks,
        },
        World::default(),
    )
    .unwrap();
    println!("mkdir search: {states} states");
}

#[test]
#[ignore = "slow: searches every interleaving of three contenders"]
fn the_search_finds_an_overlap_without_take_3_take_4_or_release_1() {
    for (without, breaks) in [
        (Without::Take3, 0),
        (Without::Take4, 0),
        (Without::Release1, 1),
    ] {
        assert!(
            search(
                &Trial {
                    without,
                    has_kills: false,
                    breaks
                },
                World::default()
            )
            .is_err()
        );
    }
}
