//! Takes a flow's first packet and its reply through the hooks, chains and rules, as the kernel would.
//!
//! Where a condition cannot be decided, both outcomes are followed, and whatever is found after it
//! says what it depends on. After a rule that discards the packet, the walk goes on with the next
//! base chain, so that a fix can name every rule that blocks the flow.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::matching::Matcher;
use super::{Host, describe};
use crate::evidence::firewall::{
    Action, BaseChain, Blocker, Family, Hook, Interface, Operand, Packet, Place, Rule, RuleName,
    Ruleset, Step, Table, Tracking, Translation,
};

/// The kernel allows 16 levels in nftables. iptables has no limit but forbids loops.
const DEEPEST_JUMP: usize = 64;
/// Bounds the walk, since a chain is walked once for each uncertain jump that leads to it.
const MOST_RULES: usize = 2_000_000;
const CONNTRACK_PRIORITY: i32 = -200;
const DESTINATION_NAT_PRIORITY: i32 = -100;
const SOURCE_NAT_PRIORITY: i32 = 100;

/// Where the first packet enters this host's firewall.
#[derive(Debug, Clone)]
pub enum Start {
    /// A socket of this host sends it.
    Here,
    /// It arrives on this interface, as from a container.
    Arrives(Interface),
}

#[derive(Debug, Clone, Default)]
pub struct Journey {
    /// In the order in which the first packet and then its reply meet them.
    pub blockers: Vec<Blocker>,
    pub translation: Option<Translation>,
    pub source_nat: Option<RuleName>,
    /// The mark that the first packet has when it is routed, and the rule that set it.
    pub mark: Option<(u32, RuleName)>,
    /// The walk was given up, because the ruleset has too many uncertain jumps.
    pub is_cut_short: bool,
}

/// With `counts_this_flow`, the counters cover a time in which the first packet was sent, so a rule
/// that has counted nothing did not match it.
pub fn follow(
    ruleset: &Ruleset,
    host: Host<'_>,
    first: &Packet,
    start: &Start,
    counts_this_flow: bool,
) -> Journey {
    let mut walk = Walk {
        ruleset,
        host,
        packet: first.clone(),
        journey: Journey::default(),
        counts_this_flow,
        rules_left: MOST_RULES,
        hook: Hook::Output,
        is_before_tracking: false,
        flow_doubt: None,
        maybe_accepted: None,
        translations: Vec::new(),
        jumps: Vec::new(),
    };
    match start {
        Start::Here => walk.send(),
        Start::Arrives(interface) => walk.receive(interface.clone()),
    }
    let request = walk.packet.clone();
    (walk.packet, walk.counts_this_flow) = (request.reply(), false);
    if host.has(request.destination.ip()) {
        walk.send();
    } else if request.output.index != 0 {
        walk.receive(request.output);
    }
    walk.journey
}

/// What reaching a rule depends on. None if it is certain.
type Doubt = Option<String>;

#[derive(PartialEq, Eq)]
enum Flow {
    /// The packet may go on to the next rule.
    Continues,
    /// It returns from the chain.
    Returns,
    /// This base chain has decided.
    Ends,
}

struct Walk<'a> {
    ruleset: &'a Ruleset,
    host: Host<'a>,
    packet: Packet,
    journey: Journey,
    counts_this_flow: bool,
    rules_left: usize,
    hook: Hook,
    is_before_tracking: bool,
    /// Set when the flow may have another destination or state than the one that is followed.
    flow_doubt: Doubt,
    /// Set when an earlier rule under this base chain may have accepted the packet.
    maybe_accepted: Doubt,
    /// The destination NAT rules that may apply under this base chain.
    translations: Vec<(Place, Option<SocketAddr>, Doubt)>,
    jumps: Vec<Place>,
}

impl Walk<'_> {
    fn send(&mut self) {
        if self.route() {
            self.run(Hook::Output);
            self.leave();
        }
    }

    /// NAT or a mark may have changed the route.
    fn leave(&mut self) {
        if !self.route() {
            return;
        }
        self.run(Hook::Postrouting);
        self.run(Hook::Egress);
        if self.host.has(self.packet.destination.ip()) {
            self.packet.owner = None;
            let loopback = std::mem::take(&mut self.packet.output);
            self.receive(loopback);
        }
    }

    fn receive(&mut self, interface: Interface) {
        self.packet.input = interface;
        self.run(Hook::Ingress);
        self.run(Hook::Prerouting);
        if self.host.has(self.packet.destination.ip()) {
            self.run(Hook::Input);
        } else if self.route() {
            self.run(Hook::Forward);
            self.leave();
        }
    }

    fn route(&mut self) -> bool {
        (self.host.route)(&self.packet).map(|output| self.packet.output = output).is_some()
    }

    fn run(&mut self, hook: Hook) {
        let ruleset = self.ruleset;
        let mut chains: Vec<(Place, &BaseChain)> = Vec::new();
        for (table_index, table) in ruleset.tables.iter().enumerate() {
            for (chain_index, chain) in table.chains.iter().enumerate() {
                let base = chain
                    .base
                    .as_ref()
                    .filter(|base| base.hook == hook && self.is_seen_by(table, base));
                chains.extend(base.map(|base| {
                    (Place { table: table_index, chain: chain_index, rule: None }, base)
                }));
            }
        }
        // The kernel runs all NAT chains of a hook at one fixed priority.
        let nat_priority = match hook {
            Hook::Prerouting | Hook::Output => DESTINATION_NAT_PRIORITY,
            _ => SOURCE_NAT_PRIORITY,
        };
        chains.sort_by_key(|(_, base)| {
            (if base.is_nat { nat_priority } else { base.priority }, base.priority)
        });
        for (place, base) in chains {
            let is_translated =
                self.packet.has_destination_nat && nat_priority == DESTINATION_NAT_PRIORITY;
            if base.is_nat && (is_translated || self.packet.tracking != Tracking::New) {
                continue;
            }
            (self.hook, self.maybe_accepted) = (hook, None);
            self.is_before_tracking = hook == Hook::Ingress
                || matches!(hook, Hook::Prerouting | Hook::Output)
                    && !base.is_nat
                    && base.priority <= CONNTRACK_PRIORITY;
            if self.chain(place, &None, 0) != Flow::Ends && base.policy_drops {
                self.block(place, false, &None);
            }
            self.translate();
        }
    }

    fn is_seen_by(&self, table: &Table, base: &BaseChain) -> bool {
        let is_of_family = match table.family {
            Family::Ip => self.packet.source.is_ipv4(),
            Family::Ip6 => self.packet.source.is_ipv6(),
            Family::Inet | Family::Netdev => true,
            Family::Bridge => false,
        };
        is_of_family
            && match base.hook {
                Hook::Ingress => base.devices.contains(&self.packet.input.name),
                Hook::Egress => base.devices.contains(&self.packet.output.name),
                // NAT has dealt with a packet from this host on its way out.
                Hook::Prerouting if base.is_nat => !self.host.has(self.packet.source.ip()),
                _ => true,
            }
    }

    fn chain(&mut self, place: Place, reached: &Doubt, depth: usize) -> Flow {
        let rules = &self.ruleset.tables[place.table].chains[place.chain].rules;
        if depth > DEEPEST_JUMP || rules.len() > self.rules_left {
            self.journey.is_cut_short = true;
            self.maybe_accepted.get_or_insert_with(|| "rules that netdoc did not follow".into());
            return Flow::Returns;
        }
        self.rules_left -= rules.len();
        let mut maybe_returned: Doubt = None;
        for (index, rule) in rules.iter().enumerate() {
            let place = Place { rule: Some(index), ..place };
            let reached = reached.as_ref().or(maybe_returned.as_ref()).cloned();
            match self.rule(place, rule, &reached, depth) {
                (Flow::Returns, Some(doubt)) => maybe_returned = maybe_returned.or(Some(doubt)),
                (Flow::Continues, _) | (Flow::Ends, Some(_)) => {}
                (Flow::Ends, None) if maybe_returned.is_none() => return Flow::Ends,
                (_, None) => break,
            }
        }
        Flow::Returns
    }

    /// What the rule does if it matches, and what its matching depends on.
    fn rule(&mut self, place: Place, rule: &Rule, reached: &Doubt, depth: usize) -> (Flow, Doubt) {
        let has_not_matched = self.counts_this_flow && rule.packets == Some(0);
        let mut doubt: Doubt = None;
        for step in &rule.steps {
            match step {
                Step::If(condition) => match self.matcher().meets(condition) {
                    Ok(true) => {}
                    Err(unknown) if !has_not_matched => doubt = doubt.or(Some(unknown)),
                    _ => break,
                },
                Step::Do(Action::VerdictMap { operands, set }) => {
                    match self.matcher().element(operands, set) {
                        Ok(element) => {
                            let Some(verdict) =
                                element.and_then(|element| element.verdict.as_ref())
                            else {
                                break;
                            };
                            return (
                                self.act(place, verdict, &reached.clone().or(doubt.clone()), depth),
                                doubt,
                            );
                        }
                        Err(unknown) => {
                            let doubt = doubt.or(Some(unknown));
                            let verdicts =
                                set.elements.iter().filter_map(|element| element.verdict.as_ref());
                            let flows: Vec<Flow> = verdicts
                                .map(|verdict| self.act(place, verdict, &doubt, depth))
                                .collect();
                            return (
                                if flows.contains(&Flow::Returns) {
                                    Flow::Returns
                                } else {
                                    Flow::Continues
                                },
                                doubt,
                            );
                        }
                    }
                }
                Step::Do(action) => {
                    match self.act(place, action, &reached.clone().or(doubt.clone()), depth) {
                        Flow::Continues => {}
                        flow => return (flow, doubt),
                    }
                }
            }
        }
        (Flow::Continues, None)
    }

    fn act(&mut self, place: Place, action: &Action, doubt: &Doubt, depth: usize) -> Flow {
        let here = self.packet.destination;
        let with_port = |address: IpAddr, port: Option<u16>| {
            Some(SocketAddr::new(address, port.unwrap_or(here.port())))
        };
        match *action {
            Action::Accept => self.accept(doubt),
            Action::Drop | Action::Reject => {
                self.block(place, matches!(action, Action::Reject), doubt)
            }
            Action::HandOver(ref to) => self.block(place, false, &Some(to.to_string())),
            Action::Return => Flow::Returns,
            Action::Jump(chain) | Action::Goto(chain) => {
                self.jumps.push(place);
                let flow = self.chain(Place { chain, ..place }, doubt, depth + 1);
                self.jumps.pop();
                match flow {
                    Flow::Returns if matches!(action, Action::Jump(_)) => Flow::Continues,
                    flow => flow,
                }
            }
            Action::DestinationNat { address, port } => {
                self.note_nat(place, with_port(address.unwrap_or(here.ip()), port), doubt)
            }
            Action::Redirect { port } => {
                let loopback = if here.is_ipv4() {
                    Ipv4Addr::LOCALHOST.into()
                } else {
                    Ipv6Addr::LOCALHOST.into()
                };
                // An arriving packet goes to the address of its interface, which is not known here.
                self.note_nat(
                    place,
                    with_port(loopback, port).filter(|_| self.hook == Hook::Output),
                    doubt,
                )
            }
            Action::UnknownNat => self.note_nat(place, None, doubt),
            Action::SourceNat(_) => {
                self.journey
                    .source_nat
                    .get_or_insert_with(|| describe::rule_name(self.ruleset, place, &self.packet));
                self.accept(doubt)
            }
            Action::SetMark(ref operand) => {
                self.packet.mark = self.new_mark(operand, self.packet.mark, doubt);
                if !self.packet.is_reply && matches!(self.hook, Hook::Output | Hook::Prerouting) {
                    let rule = || describe::rule_name(self.ruleset, place, &self.packet);
                    self.journey.mark =
                        self.packet.mark.filter(|mark| *mark != 0).map(|mark| (mark, rule()));
                }
                Flow::Continues
            }
            Action::SetConnectionMark(ref operand) => {
                self.packet.connection_mark =
                    self.new_mark(operand, self.packet.connection_mark, doubt);
                Flow::Continues
            }
            Action::NoTrack => {
                match doubt {
                    None => self.packet.tracking = Tracking::Untracked,
                    Some(_) => self.flow_doubt.clone_from(doubt),
                }
                Flow::Continues
            }
            Action::VerdictMap { .. } => Flow::Continues,
        }
    }

    fn matcher(&self) -> Matcher<'_> {
        Matcher {
            packet: &self.packet,
            host: self.host,
            is_before_tracking: self.is_before_tracking,
        }
    }

    fn new_mark(&self, operand: &Operand, old: Option<u32>, doubt: &Doubt) -> Option<u32> {
        let new =
            u32::from_ne_bytes(*self.matcher().value(operand).ok()?.to_be_bytes().first_chunk()?);
        (doubt.is_none() && self.maybe_accepted.is_none() || old == Some(new)).then_some(new)
    }

    fn accept(&mut self, doubt: &Doubt) -> Flow {
        self.maybe_accepted = self.maybe_accepted.take().or_else(|| doubt.clone());
        Flow::Ends
    }

    fn block(&mut self, place: Place, rejects: bool, doubt: &Doubt) -> Flow {
        let depends_on =
            [doubt, &self.maybe_accepted, &self.flow_doubt].into_iter().find_map(Clone::clone);
        let is_same = |known: &&mut Blocker| {
            known.place == place && known.packet.is_reply == self.packet.is_reply
        };
        match self.journey.blockers.iter_mut().find(is_same) {
            Some(known) => known.depends_on = known.depends_on.take().and(depends_on),
            None => self.journey.blockers.push(Blocker {
                place,
                rule: describe::rule_name(self.ruleset, place, &self.packet),
                via: self
                    .jumps
                    .iter()
                    .map(|&jump| describe::rule_name(self.ruleset, jump, &self.packet))
                    .collect(),
                hook: self.hook,
                rejects,
                packet: self.packet.clone(),
                depends_on,
            }),
        }
        Flow::Ends
    }

    fn note_nat(&mut self, place: Place, to: Option<SocketAddr>, doubt: &Doubt) -> Flow {
        self.translations.push((place, to, doubt.clone().or_else(|| self.maybe_accepted.clone())));
        self.accept(doubt)
    }

    /// Of several possible destinations the first is followed, with a doubt on all that comes after.
    fn translate(&mut self) {
        let Some((place, to, doubt)) = self.translations.drain(..).next() else { return };
        let doubt = doubt.or_else(|| to.is_none().then(|| "the address that NAT chooses".into()));
        let rule = describe::rule_name(self.ruleset, place, &self.packet);
        self.journey.translation = Some(Translation { rule, to: to.filter(|_| doubt.is_none()) });
        self.packet.destination = to.unwrap_or(self.packet.destination);
        self.packet.has_destination_nat = true;
        self.flow_doubt = self.flow_doubt.take().or(doubt);
    }
}
