//! The phrases and commands for a firewall rule that blocks a flow.

use crate::evidence::firewall::{Blocker, Frontend, Hook, RuleName, TCP, Tracking};
use crate::util::text::shell_word;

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

/// `drops the reply`
pub(super) fn effect(blocker: &Blocker) -> String {
    let what = match (blocker.packet.is_reply, blocker.packet.protocol) {
        (true, _) => "the reply",
        (false, TCP) if blocker.packet.tracking != Tracking::Established => "the SYN",
        (false, _) => "the request",
    };
    format!("{} {what}", if blocker.rejects { "rejects" } else { "drops" })
}

/// `printed` puts a command in backticks, in the right namespace.
pub(super) fn fixes(blocker: &Blocker, printed: impl Fn(&str) -> String) -> Vec<String> {
    fixes_with_further(blocker, printed, [])
}

/// `further` are the printed commands for the rules that would drop the same traffic next.
pub(super) fn fixes_with_further(
    blocker: &Blocker,
    printed: impl Fn(&str) -> String,
    further: impl IntoIterator<Item = String>,
) -> Vec<String> {
    if let Some(command) = service_without_endpoints(&blocker.rule) {
        return vec![format!(
            "This Kubernetes service has no ready pod, and the rule is removed when a pod \
             becomes ready. `{command}` shows its pods"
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
    let allow = format!(
        "If this traffic is meant to pass, allow it: {}",
        printed(&accept_command(blocker))
    );
    let further = further.into_iter().map(|command| format!("Also run: {command}"));
    [allow].into_iter().chain(further).chain([lasting]).collect()
}

/// kube-proxy's comment is `NAMESPACE/NAME:PORT has no endpoints`.
fn service_without_endpoints(rule: &RuleName) -> Option<String> {
    if rule.table == "kube-proxy" && rule.chain == "reject-chain" {
        return Some("kubectl get endpointslices --all-namespaces".into());
    }
    let (namespace, service) =
        rule.comment.as_ref()?.strip_suffix(" has no endpoints")?.split_once('/')?;
    let label = format!("kubernetes.io/service-name={}", service.split(':').next()?);
    Some(format!(
        "kubectl get endpointslices -n {} -l {}",
        shell_word(namespace),
        shell_word(&label)
    ))
}

/// Accepts this flow alone, at the start of the rule's own chain. In nftables, an accept in another
/// table would not stop the rule.
pub(super) fn accept_command(blocker: &Blocker) -> String {
    let Blocker { rule, packet, .. } = blocker;
    let is_sent_here = blocker.hook == Hook::Output;
    let source = (packet.is_reply || !is_sent_here).then_some(packet.source.ip());
    let destination = packet.destination.ip();
    let protocol = if packet.protocol == TCP { "tcp" } else { "udp" };
    let (end, port) = if packet.is_reply {
        ("sport", packet.source.port())
    } else {
        ("dport", packet.destination.port())
    };
    // Without it, the server could open connections to any port by sending from its own.
    let is_tcp_reply = packet.is_reply && packet.protocol == TCP;
    let (table, chain) = (shell_word(&rule.table), shell_word(&rule.chain));
    if rule.frontend == Frontend::Nft {
        let ip = if destination.is_ipv4() { "ip" } else { "ip6" };
        let source = source.map(|source| format!("{ip} saddr {source} ")).unwrap_or_default();
        let flags = if is_tcp_reply { " tcp flags ack" } else { "" };
        format!(
            "nft insert rule {} {} {} {source}{ip} daddr {destination} {protocol} {end} \
             {port}{flags} accept",
            rule.family.name(),
            nft_name(&rule.table),
            nft_name(&rule.chain)
        )
    } else {
        let table = if table == "filter" { String::new() } else { format!(" -t {table}") };
        let source = source.map(|source| format!(" -s {source}")).unwrap_or_default();
        let flags = if is_tcp_reply { " ! --syn" } else { "" };
        format!(
            "{}{table} -I {chain}{source} -d {destination} -p {protocol} --{end} {port}{flags} \
             -j ACCEPT",
            rule.program
        )
    }
}

/// nft joins its arguments and parses them again, so a name with a space or a semicolon needs its own quotes.
fn nft_name(name: &str) -> String {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    if is_plain {
        name.to_owned()
    } else {
        shell_word(&format!("\"{}\"", name.replace('"', "?"))).into_owned()
    }
}
