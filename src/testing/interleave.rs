//! A model checker that runs real code. It tries every order in which three actors can take their steps.
//!
//! An actor must be a deterministic function of the replies to its calls. To learn an actor's next call, the search
//! runs it from the start with the replies so far, and unwinds it when the replies run out. This needs no threads.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::Hash;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use siphasher::sip128::{Hasher128, SipHasher13};

pub const ACTORS: usize = 3;

/// Describes the actors, and the shared state (the *world*) that they act on.
pub trait Model {
    type World: Clone + Eq + Hash + std::fmt::Debug;
    type Call: Clone + Eq + Hash + Send + 'static;
    type Reply: Clone + Eq + Hash;

    /// Runs the actor's whole program, which must touch the world only through `steps`.
    fn act(&self, actor: usize, steps: &Steps<Self>);
    /// Whether the rest of the program depends only on this call, and not on how the actor reached it. The search
    /// merges such points, which keeps loops finite.
    fn is_fresh_start(&self, call: &Self::Call) -> bool;
    /// Performs one call as an atomic step.
    fn apply(&self, world: &mut Self::World, actor: usize, call: &Self::Call) -> Self::Reply;
    /// Returns the worlds that an outside event, such as a crash, could produce between any two steps.
    fn accidents(&self, world: &Self::World) -> Vec<Self::World>;
    /// Whether the actor can still take steps. Once this is false, the actor never runs again.
    fn can_act(&self, world: &Self::World, actor: usize) -> bool;
    /// Whether the world shows the fault that the search looks for: holders that should exclude each other run at once.
    fn is_overlap(&self, world: &Self::World) -> bool;
}

/// The recorded replies that an actor is replayed with.
pub struct Steps<M: Model + ?Sized>(RefCell<std::vec::IntoIter<M::Reply>>);

impl<M: Model + ?Sized> Steps<M> {
    /// Returns the next recorded reply. If there is none, this unwinds the actor and hands `call` to the search.
    pub fn call(&self, call: M::Call) -> M::Reply {
        let reply = self.0.borrow_mut().next();
        reply.unwrap_or_else(|| resume_unwind(Box::new(call)))
    }
}

/// A point in an actor's program, identified by the replies that led there.
struct Point<M: Model> {
    replies: Vec<M::Reply>,
    call: M::Call,
    next: HashMap<M::Reply, Option<usize>>,
}

struct Programs<'a, M: Model> {
    model: &'a M,
    points: Vec<Point<M>>,
    fresh_starts: HashMap<(usize, M::Call), usize>,
}

impl<M: Model> Programs<'_, M> {
    /// Replays an actor with `replies`, and returns the index of the point that it reaches. Returns `None` if the actor
    /// finishes.
    fn point_after(&mut self, actor: usize, replies: Vec<M::Reply>) -> Option<usize> {
        let steps = Steps::<M>(RefCell::new(replies.clone().into_iter()));
        let unwound = catch_unwind(AssertUnwindSafe(|| self.model.act(actor, &steps))).err()?;
        let call: M::Call = *unwound
            .downcast()
            .unwrap_or_else(|real_panic| resume_unwind(real_panic));
        let mut index = self.points.len();
        if self.model.is_fresh_start(&call) {
            index = *self
                .fresh_starts
                .entry((actor, call.clone()))
                .or_insert(index);
        }
        if index == self.points.len() {
            self.points.push(Point {
                replies,
                call,
                next: HashMap::new(),
            });
        }
        Some(index)
    }

    fn step(&mut self, world: &mut M::World, actor: usize, from: usize) -> Option<usize> {
        let reply = self.model.apply(world, actor, &self.points[from].call);
        self.points[from]
            .next
            .get(&reply)
            .copied()
            .unwrap_or_else(|| {
                let next = self.point_after(
                    actor,
                    [&self.points[from].replies[..], std::slice::from_ref(&reply)].concat(),
                );
                self.points[from].next.insert(reply, next);
                next
            })
    }
}

/// Explores every reachable state. Returns the number of states, or the first world that has an overlap.
pub fn search<M: Model>(model: &M, start: M::World) -> Result<usize, M::World> {
    let mut programs = Programs {
        model,
        points: Vec::new(),
        fresh_starts: HashMap::new(),
    };
    let first: [Option<usize>; ACTORS] =
        std::array::from_fn(|actor| programs.point_after(actor, Vec::new()));
    let mut seen = HashSet::new();
    let mut pending = VecDeque::from([(start, first)]);
    while let Some((world, at)) = pending.pop_front() {
        if model.is_overlap(&world) {
            return Err(world);
        }
        let mut visit = |world: M::World, at: [Option<usize>; ACTORS]| {
            let at =
                std::array::from_fn(|actor| at[actor].filter(|_| model.can_act(&world, actor)));
            // Store a 128-bit hash in place of each state, so that millions of states fit in little memory.
            let mut hasher = SipHasher13::new();
            (&world, at).hash(&mut hasher);
            if seen.insert(hasher.finish128().as_u128()) {
                pending.push_back((world, at));
            }
        };
        for world in model.accidents(&world) {
            visit(world, at);
        }
        for (actor, from) in at
            .into_iter()
            .enumerate()
            .filter_map(|(actor, point)| Some((actor, point?)))
        {
            let mut world = world.clone();
            let mut at = at;
            at[actor] = programs.step(&mut world, actor, from);
            visit(world, at);
        }
    }
    Ok(seen.len())
}
