//! Carries out the actions of a rule that has fired, or says why not.

use std::sync::atomic::Ordering::Relaxed;

use tukwila_rules::{Action, Origin, PartId, Trigger};

use super::{Board, QUERY};
use crate::{Fault, FaultKind, Kind, Policy, State};

/// How often rules may call the optimizer again or reorder the work: far more than a plan of any size needs.
const REPLANS: usize = 256;

/// What a rule asks of the scheduler.
#[derive(Debug, Clone, PartialEq)]
pub enum Order {
    /// With fragments named, those are stopped and planned again too.
    Replan {
        rule: String,
        fragments: Vec<String>,
    },
    /// `stalled` names the source or table whose event fired the rule.
    Reschedule {
        rule: String,
        stalled: String,
    },
    Activate {
        rule: String,
        fragment: String,
    },
    Deactivate {
        rule: String,
        fragment: String,
    },
}

/// A rule, and the event that it has fired on.
pub(super) struct Firing {
    pub rule: String,
    pub origin: Origin,
    pub trigger: Trigger,
    pub subject: PartId,
}

/// Why an action was not carried out.
pub(super) type Refusal = String;

impl Board {
    pub(super) fn act(&mut self, action: Action<PartId>, firing: &Firing) -> Result<(), Refusal> {
        let rule = firing.rule.clone();
        self.decided = true;
        match action {
            Action::Replan(fragments) => {
                let fragments = fragments.iter().map(|id| self.name(*id).to_owned()).collect();
                self.plan_again(Order::Replan { rule, fragments })?;
            }
            Action::Reschedule => {
                let subject = &self[firing.subject];
                let stalled = subject.source.filter(|_| subject.kind != Kind::Table).unwrap_or(firing.subject);
                self.plan_again(Order::Reschedule { rule, stalled: self.name(stalled).to_owned() })?;
            }
            Action::Activate(id) if self[id].kind == Kind::Fragment => {
                self.orders.push(Order::Activate { rule, fragment: self.name(id).to_owned() });
            }
            Action::Deactivate(id) if self[id].kind == Kind::Fragment => {
                self.rules.retract(id);
                self.orders.push(Order::Deactivate { rule, fragment: self.name(id).to_owned() });
            }
            Action::Activate(id) if self.acts_as_member(id) => self.activate_member(id)?,
            Action::Deactivate(id) if self.acts_as_member(id) => {
                if !self.drop_member(id) {
                    self.stop(&format!("rule {rule} deactivated {}, which the answer needs", self.name(id)));
                }
            }
            Action::Activate(id) => self.activate(id, firing)?,
            Action::Deactivate(id) => self.deactivate(id, firing)?,
            Action::Retry(id) => self.retry(id, firing)?,
            Action::SetPolicy(id, policy) => self.set_policy(id, policy, firing)?,
            Action::SetOverflow(id, method) => self[id].overflow = method,
            Action::SetMemory(id, bytes) => {
                let allotment = Some(usize::try_from(bytes).unwrap_or(usize::MAX));
                if std::mem::replace(&mut self[id].allotment, allotment) < allotment {
                    self[id].gauge.relieved.store(true, Relaxed);
                }
            }
            Action::GiveUp(id) => self.give_up(id, &rule)?,
            Action::Warn(text) => self.warn(text),
            Action::Fail(text) => self.stop(&text),
        }
        Ok(())
    }

    fn plan_again(&mut self, order: Order) -> Result<(), Refusal> {
        if !self.options.adaptive {
            return Err("adaptive is off".into());
        }
        if !self[QUERY].children.iter().any(|child| self[*child].kind == Kind::Fragment) {
            return Err("nothing has been planned yet".into());
        }
        // Orders that the scheduler takes together cost it one call of the optimizer.
        if self.orders.is_empty() {
            self.replans += 1;
        }
        if self.replans > REPLANS {
            return Err(format!("the budget of {REPLANS} replans is spent"));
        }
        self.orders.push(order);
        Ok(())
    }

    /// The source and the copy that an action on this part means.
    fn copy_meant(&self, id: PartId) -> Result<(PartId, usize), Refusal> {
        let meant = self[id].source.zip(self.copy_of(id));
        meant.ok_or_else(|| format!("a {} has no source to contact", self[id].kind))
    }

    fn activate(&mut self, id: PartId, firing: &Firing) -> Result<(), Refusal> {
        let ((source, copy), now) = (self.copy_meant(id)?, self.now);
        let copies = &mut self.source(source).copies;
        match firing.trigger {
            Trigger::Timeout(silence) => copies.hedge(copy, silence, now),
            _ => copies.turn_to(copy),
        }
        .then_some(())
        .ok_or_else(|| "it has failed".into())
    }

    fn deactivate(&mut self, id: PartId, firing: &Firing) -> Result<(), Refusal> {
        let (source, copy) = self.copy_meant(id)?;
        let cause = match firing.trigger {
            Trigger::Timeout(silence) if firing.subject == id => format!("silent for {silence:?}, so dropped"),
            _ => "deactivated".to_owned(),
        };
        let mirror = self.source(source).mirrors[copy];
        self[mirror].failure = Some(Fault::permanent(format!("{cause} by rule {}", firing.rule)));
        self.source(source).copies.deactivate(copy);
        self.rest(mirror, State::Inactive);
        Ok(())
    }

    fn retry(&mut self, id: PartId, firing: &Firing) -> Result<(), Refusal> {
        let ((source, first), now) = (self.copy_meant(id)?, self.now);
        let troubled = self.sources[&source].troubled.filter(|_| self[id].kind != Kind::Mirror);
        let copy = troubled.unwrap_or(first);
        let failure = &self[self.sources[&source].mirrors[copy]].failure;
        if firing.trigger == Trigger::Error && failure.as_ref().is_some_and(|fault| fault.kind == FaultKind::Permanent)
        {
            return Err("it would answer the same again".into());
        }
        self.source(source).copies.retry(copy, now)
    }

    fn set_policy(&mut self, id: PartId, policy: Policy, firing: &Firing) -> Result<(), Refusal> {
        let source = match (self.union_of(id), self[id].source) {
            (Some(union), _) if policy.is_for_members() => return self.set_member_policy(union, policy),
            (_, Some(source)) if !policy.is_for_members() => source,
            _ => {
                let why = format!("{policy} is not a policy for {}", self.name(id));
                if firing.origin != Origin::Builtin {
                    self.stop(&format!("rule {}: {why}", firing.rule));
                }
                return Err(why);
            }
        };
        if !self.options.adaptive && policy != Policy::Failover {
            return Err("adaptive is off".into());
        }
        let source = self.source(source);
        if std::mem::replace(&mut source.policy_chosen, true) && firing.origin == Origin::Builtin {
            return Err(format!("{} was chosen before", source.copies.policy));
        }
        source.copies.set_policy(policy);
        Ok(())
    }

    fn give_up(&mut self, id: PartId, rule: &str) -> Result<(), Refusal> {
        let node = &self[id];
        let parts: Vec<_> = match (node.kind, node.source) {
            (Kind::Query, _) => {
                node.children.iter().copied().filter(|child| self[*child].kind == Kind::Source).collect()
            }
            (Kind::Mirror, Some(source)) => vec![source],
            (Kind::Collector | Kind::Member, _) => {
                self.ids().filter(|part| self.is_table_of(*part, self.name(id))).collect()
            }
            (Kind::Fragment | Kind::Join | Kind::Operator, _) => {
                let fragment = node.parent.filter(|_| node.kind != Kind::Fragment).unwrap_or(id);
                let is_open_scan = |part: &PartId| self[*part].kind == Kind::Scan && self[*part].ended.is_none();
                let scans: Vec<_> = self[fragment].children.iter().copied().filter(is_open_scan).collect();
                Some(scans).filter(|scans| !scans.is_empty()).ok_or("its fragment has no open scan")?
            }
            _ => vec![id],
        };
        let open: Vec<_> = parts.into_iter().filter(|part| self[*part].state != State::Closed).collect();
        let first = *open.first().ok_or("it has delivered everything")?;
        if !self.options.allow_partial {
            self.refuse_partial(&format!("rule {rule} gave up {}", self.name(first)));
            return Ok(());
        }
        for part in open {
            self[part].given_up.get_or_insert_with(|| rule.to_owned());
            match (self[part].kind, self[part].source) {
                (Kind::Table, Some(source)) => self.give_up_table(source, part, rule),
                (Kind::Source, _) => {
                    self.open_tables(part).into_iter().for_each(|table| self.give_up_table(part, table, rule))
                }
                _ => {}
            }
        }
        Ok(())
    }
}
