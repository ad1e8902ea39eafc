//! What to do about the rules of Docker, Podman and libvirt.

use super::flow::Flow;
use super::{Remedy, by_hand};
use crate::evidence::firewall::Blocker;
use crate::evidence::firewall::tool::docker_network;
use crate::finding::{Place, Text, Words};
use crate::{change, look, text};

pub(super) const ADMINS_CHAIN: &str = "DOCKER-USER";

pub(super) fn docker(blocker: &Blocker, flow: &Flow, place: Place) -> Remedy {
    let Blocker { rule, packet, .. } = blocker;
    let (to_client, to_server) = if flow.is_reply {
        (&packet.output, &packet.input)
    } else {
        (&packet.input, &packet.output)
    };
    let network = docker_network(&to_server.name)
        .or_else(|| docker_network(rule.value_of("input interface not")?));
    let in_admins_chain = |verdict: &str| {
        let (program, packets) = (by_hand::iptables(rule, flow), by_hand::matches(blocker, flow));
        Remedy::run([change!(place, "{} -I {} {} -j {}", program, ADMINS_CHAIN, packets, verdict)])
            .note(
                "Docker leaves the chain DOCKER-USER to you, and keeps its rules when it restarts. \
                 They are lost at a reboot, so add the rule to your startup configuration too",
            )
    };
    let is_internal = rule.chain == "DOCKER-INTERNAL"
        || rule.chain == "DOCKER-ISOLATION-STAGE-1"
        || rule.comment.as_ref().is_some_and(|comment| comment.starts_with("INTERNAL"));
    if rule.chain == ADMINS_CHAIN {
        // An accept would also skip the isolation between Docker's networks.
        in_admins_chain("RETURN")
    } else if rule.number.is_none() && network.is_none() {
        in_admins_chain("ACCEPT")
    } else if is_internal {
        Remedy::say(text!(
            "Docker lets no traffic into or out of a network that was created with --internal. If \
             this traffic is meant to pass, connect the container to another network too: {}",
            change!(Place::ItsHost, "docker network connect <NETWORK> <CONTAINER>")
        ))
    } else if !to_server.name.is_empty() && to_server.name == to_client.name {
        Remedy::say(text!(
            "This Docker network forbids traffic between its containers, with the option {}. If \
             this traffic is meant to pass, connect both containers to a network without it: {}",
            Text::code("icc=false"),
            change!(Place::ItsHost, "docker network connect <NETWORK> <CONTAINER>")
        ))
    } else if rule.value_of("input interface not") == Some("lo") {
        Remedy::say(
            "Docker has published this port on a loopback address, for this host alone. If other \
             hosts are meant to reach it, publish it on another address",
        )
    } else {
        protected("docker", network)
    }
}

pub(super) fn podman() -> Remedy {
    protected("podman", None)
}

pub(super) fn protected(program: &'static str, network: Option<&str>) -> Remedy {
    Remedy::say(text!(
        "This rule protects a container from traffic that comes from outside its network, so do \
         not add a rule that gets past it. If the client is a container, connect it to the \
         server's network: {}",
        change!(
            Place::ItsHost,
            "{} network connect {} <CLIENT_CONTAINER>",
            program,
            Words::or_blank(network, "NETWORK")
        )
    ))
    .after(Some(text!(
        "For any other client, publish the port with {}, and let the client connect to the host's \
         address",
        Text::code(format!("{program} run -p HOST_PORT:PORT"))
    )))
}

pub(super) fn libvirt() -> Remedy {
    Remedy::say(text!(
        "libvirt writes this rule from the forward mode of a virtual network. The mode nat lets \
         no connection in, and an isolated network lets none in or out. If this traffic is meant \
         to pass, find the network with {}, change its mode with {}, and restart the network",
        look!(Place::ItsHost, "virsh net-list"),
        change!(Place::ItsHost, "virsh net-edit <NETWORK>")
    ))
}
