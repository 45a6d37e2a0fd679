//! Chooses which members of an overlapping table are read.
//!
//! The engine plans a query over the tables that are chosen now. When the choice changes the query is *recast*: it
//! starts again. Once a row has reached its client, it does so only after a failure.

use tukwila_rules::PartId;

use super::actions::Refusal;
use super::{Board, QUERY};
use crate::{Kind, Policy, State};

/// How often rules may change the choice. Failures are not counted, since each member fails only once.
const RECASTS: usize = 8;

/// One member of an overlapping table.
#[derive(Debug, Clone)]
pub struct Member {
    pub name: String,
    /// The positions of the members that can stand for all of it.
    pub covers: Vec<usize>,
}

/// The collector of an overlapping table.
pub(super) struct Union {
    pub part: PartId,
    pub policy: Policy,
    pub seats: Vec<Seat>,
}

pub(super) struct Seat {
    member: Member,
    /// What its name binds while none of its tables is open.
    part: PartId,
    standing: Standing,
    /// Whether the query, as it was last cast, reads it.
    called: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Standing {
    /// Read if the policy says so.
    Listed,
    Activated,
    /// It has failed, was deactivated or was given up.
    Out,
}

impl Union {
    /// Which members the answer needs. One that is out stays among them unless another can stand for it, so that the
    /// query fails on it or is labelled for it.
    fn needed(&self) -> Vec<bool> {
        let mut needed = vec![true; self.seats.len()];
        // From the last, so that of two members that cover each other the first is kept.
        for (at, seat) in self.seats.iter().enumerate().rev() {
            let optional = match seat.standing {
                Standing::Listed => self.policy == Policy::Cover,
                Standing::Activated => false,
                Standing::Out => true,
            };
            needed[at] = !(optional && self.is_covered(at, &needed));
        }
        needed
    }

    /// Whether a member that is up and needed covers this one, directly or through others.
    fn is_covered(&self, member: usize, needed: &[bool]) -> bool {
        let (mut reached, mut next) = (vec![member], 0);
        while let Some(&at) = reached.get(next) {
            let new: Vec<_> = self.seats[at].member.covers.iter().filter(|cover| !reached.contains(cover)).collect();
            reached.extend(new);
            next += 1;
        }
        reached[1..].iter().any(|cover| needed[*cover] && self.seats[*cover].standing != Standing::Out)
    }

    pub fn healthy(&self) -> usize {
        self.seats.iter().filter(|seat| seat.standing != Standing::Out).count()
    }

    /// The first member that is up and not being read.
    pub fn next(&self) -> Option<PartId> {
        let idle =
            self.seats.iter().zip(self.needed()).find(|(seat, needed)| !needed && seat.standing != Standing::Out);
        idle.map(|(seat, _)| seat.part)
    }
}

impl Board {
    /// Which members to read. The first call for a name opens its collector.
    pub fn cast(&mut self, name: &str, members: Vec<Member>, policy: Policy) -> Vec<bool> {
        let known = self.unions.iter().position(|union| self.name(union.part) == name);
        let at = known.unwrap_or_else(|| {
            let part = self.add(Kind::Collector, name, Some(QUERY));
            let seat = |member: Member| {
                let part = self.add(Kind::Member, &member.name, Some(part));
                Seat { member, part, standing: Standing::Listed, called: false }
            };
            let seats = members.into_iter().map(seat).collect();
            self.unions.push(Union { part, policy, seats });
            self.open(part);
            self.unions.len() - 1
        });
        let needed = self.unions[at].needed();
        for (seat, called) in self.unions[at].seats.iter_mut().zip(&needed) {
            seat.called = *called;
            self.nodes[seat.part.0].state = if *called { State::Waiting } else { State::Inactive };
        }
        needed
    }

    pub fn has_stand_ins(&self) -> bool {
        let mut seats = self.unions.iter().flat_map(|union| &union.seats);
        !self.guards.is_empty() || seats.any(|seat| !seat.member.covers.is_empty())
    }

    /// Each place, as a union and a seat in it, of this member or of a member that reads this table.
    fn seats(&self, id: PartId) -> impl Iterator<Item = (usize, usize)> {
        let is_its = move |seat: &Seat| seat.part == id || self.is_table_of(id, &seat.member.name);
        self.unions.iter().enumerate().filter_map(move |(at, union)| Some((at, union.seats.iter().position(is_its)?)))
    }

    /// The overlapping table that this part is the collector of, or a member of.
    pub(super) fn union_of(&self, id: PartId) -> Option<usize> {
        self.unions.iter().position(|union| union.part == id).or_else(|| Some(self.seats(id).next()?.0))
    }

    /// Whether `activate` and `deactivate` mean a member here. A table that is its own source stands for its first copy.
    pub(super) fn acts_as_member(&self, id: PartId) -> bool {
        self.seats(id).next().is_some() && self[id].source.is_none_or(|source| self.name(source) != self.name(id))
    }

    pub(super) fn set_member_policy(&mut self, union: usize, policy: Policy) -> Result<(), Refusal> {
        self.choose(|board| board.unions[union].policy = policy)
    }

    pub(super) fn activate_member(&mut self, id: PartId) -> Result<(), Refusal> {
        if self.seats(id).any(|(union, seat)| self.unions[union].seats[seat].standing == Standing::Out) {
            return Err("it is out of use".into());
        }
        self.choose(|board| board.set_standing(id, Standing::Activated))
    }

    /// Lets a rule change the choice of members, within the budget.
    fn choose(&mut self, change: impl FnOnce(&mut Self)) -> Result<(), Refusal> {
        if self.recasts >= RECASTS {
            return Err(format!("the budget of {RECASTS} changes of members is spent"));
        }
        change(self);
        self.recasts += usize::from(self.recast_if_changed());
        Ok(())
    }

    /// Takes out the member that this part is or belongs to, if any. Says whether others can stand for it.
    pub(super) fn drop_member(&mut self, id: PartId) -> bool {
        self.set_standing(id, Standing::Out);
        let needed: Vec<_> = self.seats(id).map(|(union, seat)| self.unions[union].needed()[seat]).collect();
        let spared = !needed.is_empty() && !needed.contains(&true);
        // Otherwise the query is about to fail, and those that it covered would be contacted in vain.
        if spared || self.given_up(id).is_some() {
            self.recast_if_changed();
        }
        spared
    }

    fn set_standing(&mut self, id: PartId, standing: Standing) {
        for (union, seat) in self.seats(id).collect::<Vec<_>>() {
            self.unions[union].seats[seat].standing = standing;
        }
    }

    fn recast_if_changed(&mut self) -> bool {
        let is_cast = |union: &&Union| union.seats.iter().any(|seat| seat.called);
        let differs = |union: &Union| !union.needed().into_iter().eq(union.seats.iter().map(|seat| seat.called));
        let changed = self.unions.iter().filter(is_cast).any(differs);
        self.recast |= changed;
        self.decided |= changed;
        changed
    }
}
