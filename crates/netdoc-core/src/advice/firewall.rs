//! The phrases and commands for a firewall rule that blocks a flow.

use super::flow::{Address, Flow};
use super::nft;
use crate::evidence::firewall::{Blocker, Frontend, RuleName, TCP, Tracking};
use crate::finding::{Place, ShellCommand, Text, Words};
use crate::{change, look, text, words};

/// Programs that manage firewall rules, with the prefixes of their chain or table names.
const MANAGERS: [(&str, &[&str]); 8] = [
    ("ufw", &["ufw-", "ufw6-"]),
    ("firewalld", &["firewalld"]),
    ("Docker", &["DOCKER-ISOLATION", "DOCKER-FORWARD", "DOCKER-INTERNAL", "docker-bridges"]),
    ("Calico", &["cali-"]),
    ("Cilium", &["CILIUM_"]),
    ("Kubernetes", &["KUBE-", "kube-proxy"]),
    ("fail2ban", &["f2b-"]),
    ("libvirt", &["LIBVIRT_", "libvirt_"]),
];

/// `rule 2 of chain INPUT drops the reply`
pub(crate) fn effect(blocker: &Blocker) -> String {
    let what = match (blocker.packet.is_reply, blocker.packet.protocol) {
        (true, _) => "the reply",
        (false, TCP) if blocker.packet.tracking != Tracking::Established => "the SYN",
        (false, _) => "the request",
    };
    format!("{} {} {what}", blocker.rule, if blocker.rejects { "rejects" } else { "drops" })
}

/// The fixes for a rule of the firewall in this place.
pub(crate) fn fixes(blocker: &Blocker, place: Place) -> Vec<Text> {
    fixes_by(blocker, accept(blocker, place), [])
}

/// `further` are the commands for the rules that would drop the same traffic next.
pub(crate) fn fixes_by(
    blocker: &Blocker,
    accept: ShellCommand,
    further: impl IntoIterator<Item = ShellCommand>,
) -> Vec<Text> {
    if let Some(command) = service_without_endpoints(&blocker.rule) {
        return vec![text!(
            "This Kubernetes service has no ready pod, and the rule is removed when a pod \
             becomes ready. {} shows its pods",
            command
        )];
    }
    let rule = &blocker.rule;
    let is_named = |start: &&str| rule.chain.starts_with(start) || rule.table.starts_with(start);
    let lasting = match MANAGERS.iter().find(|(_, starts)| starts.iter().any(is_named)) {
        Some((manager, _)) => format!(
            "{manager} manages this chain and can remove a rule that is added by hand, so make \
             the permanent change in {manager}"
        ),
        None => "A rule that is added by hand is lost when the firewall is reloaded, so add it \
                 to the firewall's configuration too"
            .to_owned(),
    };
    let allow = text!("If this traffic is meant to pass, allow it: {}", accept);
    let further = further.into_iter().map(|command| text!("Also run: {}", command));
    [allow].into_iter().chain(further).chain([lasting.into()]).collect()
}

/// kube-proxy's comment is `NAMESPACE/NAME:PORT has no endpoints`.
fn service_without_endpoints(rule: &RuleName) -> Option<ShellCommand> {
    if rule.table == "kube-proxy" && rule.chain == "reject-chain" {
        return Some(look!(Place::ItsHost, "kubectl get endpointslices --all-namespaces"));
    }
    let (namespace, service) =
        rule.comment.as_ref()?.strip_suffix(" has no endpoints")?.split_once('/')?;
    Some(look!(
        Place::ItsHost,
        "kubectl get endpointslices -n {} -l kubernetes.io/service-name={}",
        namespace,
        service.split(':').next()?
    ))
}

impl Flow {
    /// The new rule goes at the start of the blocking rule's own chain. In nftables, an accept in
    /// another table would not stop that rule.
    fn accept(&self, rule: &RuleName, place: Place) -> ShellCommand {
        if rule.frontend == Frontend::Nft {
            return change!(place, "{}", nft::accept(rule, self));
        }
        // A saved file could name any program, so only the choice between these is taken from it.
        let plain = if self.is_ipv6 { "ip6tables" } else { "iptables" };
        let variant = match rule.frontend {
            _ if rule.program == plain => "",
            Frontend::IptablesLegacy => "-legacy",
            _ => "-nft",
        };
        change!(
            place,
            "{} {} -I {} {} -d {} -p {} --{} {} {} -j ACCEPT",
            format!("{plain}{variant}"),
            if rule.table == "filter" { Words::default() } else { words!("-t {}", &rule.table) },
            &rule.chain,
            self.source.map(|source| words!("-s {}", source.word())).unwrap_or_default(),
            self.destination.word(),
            self.protocol,
            self.port.0,
            self.port.1,
            if self.is_tcp_reply { words!("! --syn") } else { Words::default() }
        )
    }
}

/// Accepts this flow alone.
pub(crate) fn accept(blocker: &Blocker, place: Place) -> ShellCommand {
    Flow::of(blocker).accept(&blocker.rule, place)
}

/// Like [`accept`], with a blank for the client's address.
pub(crate) fn accept_some_client(blocker: &Blocker, place: Place) -> ShellCommand {
    let mut flow = Flow::of(blocker);
    if blocker.packet.is_reply {
        flow.destination = Address::AnyClient;
    } else {
        flow.source = flow.source.and(Some(Address::AnyClient));
    }
    flow.accept(&blocker.rule, place)
}
