//! The Kubernetes object from which kube-proxy or a network plugin wrote a rule.

use super::{Remedy, for_invalid_packets};
use crate::evidence::firewall::Tool;
use crate::finding::Place::ItsHost;
use crate::finding::Text;
use crate::{look, text};

/// With iptables, kube-proxy's comment is `NAMESPACE/NAME:PORT` and the reason.
pub(super) fn proxy(chain: &str, comment: Option<&str>) -> Remedy {
    let (name, reason) = comment.and_then(|it| it.split_once(' ')).unwrap_or_default();
    let service = name.split(':').next().and_then(|name| name.split_once('/'));
    let (pods, settings) = match service {
        Some((namespace, name)) => (
            look!(
                ItsHost,
                "kubectl get endpointslices -n {} -l kubernetes.io/service-name={}",
                namespace,
                name
            ),
            look!(ItsHost, "kubectl describe service -n {} {}", namespace, name),
        ),
        None => (
            look!(ItsHost, "kubectl get endpointslices --all-namespaces"),
            look!(ItsHost, "kubectl get services --all-namespaces"),
        ),
    };
    Remedy::say(if reason == "has no endpoints" || chain == "reject-chain" {
        text!(
            "This Kubernetes service has no ready pod, and the rule is removed when a pod becomes \
             ready. {} shows its pods",
            pods
        )
    } else if reason == "has no local endpoints" || chain.ends_with("endpoints-check") {
        text!(
            "This Kubernetes service has the traffic policy Local, and no ready pod on this node. \
             Connect to a node that has one, or set the policy to Cluster. {} shows its pods",
            pods
        )
    } else if chain == "KUBE-PROXY-FIREWALL" || chain.starts_with("firewall-") {
        text!(
            "This Kubernetes service accepts only the clients in its {}. If this client is meant \
             to pass, add it there. {} shows the service",
            Text::code("loadBalancerSourceRanges"),
            settings
        )
    } else if chain == "cluster-ips-check" {
        text!(
            "No Kubernetes service has this address and port. {} lists those that exist",
            settings
        )
    } else if chain == "KUBE-FORWARD" {
        return for_invalid_packets(Tool::KubeProxy);
    } else if chain == "KUBE-FIREWALL" {
        "Kubernetes keeps other hosts from this node's loopback addresses, so do not add a rule \
         that gets past it. Connect to another address of the node"
            .into()
    } else {
        text!(
            "kube-proxy writes this rule from a Kubernetes service, and removes rules that are \
             added by hand. Change the service: {} shows it",
            settings
        )
    })
}

pub(super) fn network_policy(plugin: Tool) -> Remedy {
    let name = plugin.name();
    let remedy = Remedy::say(text!(
        "{name} writes these rules from the cluster's network policies, and removes rules that \
         are added by hand. If this traffic is meant to pass, allow it in a NetworkPolicy: as \
         egress of the client's pod, and as ingress of the server's. {} lists the policies",
        look!(ItsHost, "kubectl get networkpolicies --all-namespaces")
    ));
    let own_kinds = match plugin {
        Tool::Calico => {
            "networkpolicies.crd.projectcalico.org,globalnetworkpolicies.crd.projectcalico.org"
        }
        Tool::Cilium => "ciliumnetworkpolicies,ciliumclusterwidenetworkpolicies",
        _ => return remedy,
    };
    let list = look!(ItsHost, "kubectl get {} --all-namespaces", own_kinds);
    remedy.note(text!("{name} also has its own kinds of policy: {}", list))
}
