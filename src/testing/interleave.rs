//! Searches every order in which three actors can take their steps through real code.
//!
//! An actor is a deterministic function of the replies that its calls get. To learn its next call, it is run
//! from the start on the replies so far, and unwound when they run out. So no threads are needed.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::Hash;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use siphasher::sip128::{Hasher128, SipHasher13};

pub const ACTORS: usize = 3;

pub trait Model {
    type World: Clone + Eq + Hash + std::fmt::Debug;
    type Call: Clone + Eq + Hash + Send + 'static;
    type Reply: Clone + Eq + Hash;

    /// The actor's whole program. It touches the world only through `steps`.
    fn act(&self, actor: usize, steps: &Steps<Self>);
    /// Whether the rest of the program depends only on this call, however the actor came to make it.
    fn is_fresh_start(&self, call: &Self::Call) -> bool;
    /// One atomic step.
    fn apply(&self, world: &mut Self::World, actor: usize, call: &Self::Call) -> Self::Reply;
    /// What may befall the world between any two steps.
    fn accidents(&self, world: &Self::World) -> Vec<Self::World>;
    fn can_act(&self, world: &Self::World, actor: usize) -> bool;
    fn is_overlap(&self, world: &Self::World) -> bool;
}

pub struct Steps<M: Model + ?Sized>(RefCell<std::vec::IntoIter<M::Reply>>);

impl<M: Model + ?Sized> Steps<M> {
    pub fn call(&self, call: M::Call) -> M::Reply {
        let reply = self.0.borrow_mut().next();
        reply.unwrap_or_else(|| resume_unwind(Box::new(call)))
    }
}

/// A point in an actor's program, known by the replies that led there.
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
    /// `None` if the actor is done.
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

/// The number of states reached, or a world with an overlap.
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
            // 128-bit digests in place of states keep millions of them in little memory.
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
