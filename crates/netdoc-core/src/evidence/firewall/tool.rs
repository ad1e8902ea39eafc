//! The programs that write firewall rules, and the names by which they are known.

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Tool {
    Ufw,
    Firewalld,
    Fail2ban,
    Docker,
    Podman,
    KubeProxy,
    KubeRouter,
    Calico,
    Cilium,
    Antrea,
    Weave,
    NetworkPolicies,
    Libvirt,
}

const TABLES: [(&str, Tool); 8] = [
    ("firewalld", Tool::Firewalld),
    ("f2b-table", Tool::Fail2ban),
    ("docker-bridges", Tool::Docker),
    ("netavark", Tool::Podman),
    ("kube-proxy", Tool::KubeProxy),
    ("calico", Tool::Calico),
    ("kube-network-policies", Tool::NetworkPolicies),
    ("libvirt_network", Tool::Libvirt),
];

/// The first prefix that fits decides.
const CHAIN_PREFIXES: [(&str, Tool); 15] = [
    ("ufw-", Tool::Ufw),
    ("ufw6-", Tool::Ufw),
    ("f2b-", Tool::Fail2ban),
    ("DOCKER-", Tool::Docker),
    ("NETAVARK", Tool::Podman),
    ("CNI-ISOLATION", Tool::Podman),
    ("KUBE-ROUTER-", Tool::KubeRouter),
    ("KUBE-POD-FW-", Tool::KubeRouter),
    ("KUBE-NWPLCY-", Tool::KubeRouter),
    ("KUBE-", Tool::KubeProxy),
    ("cali-", Tool::Calico),
    ("CILIUM_", Tool::Cilium),
    ("ANTREA-", Tool::Antrea),
    ("WEAVE-", Tool::Weave),
    ("LIBVIRT_", Tool::Libvirt),
];

impl Tool {
    /// The tool that makes a table or a chain of this name.
    pub(crate) fn named(table: &str, chain: &str) -> Option<Self> {
        let by_table = TABLES.iter().find(|(name, _)| table == *name);
        let by_chain = || CHAIN_PREFIXES.iter().find(|(prefix, _)| chain.starts_with(prefix));
        let found = by_table.or_else(by_chain).map(|(_, tool)| *tool);
        found.or((chain == "DOCKER").then_some(Self::Docker))
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Ufw => "ufw",
            Self::Firewalld => "firewalld",
            Self::Fail2ban => "fail2ban",
            Self::Docker => "Docker",
            Self::Podman => "Podman",
            Self::KubeProxy => "kube-proxy",
            Self::KubeRouter => "kube-router",
            Self::Calico => "Calico",
            Self::Cilium => "Cilium",
            Self::Antrea => "Antrea",
            Self::Weave => "Weave Net",
            Self::NetworkPolicies => "kube-network-policies",
            Self::Libvirt => "libvirt",
        }
    }
}

/// firewalld puts this before the name of a policy in the names of its chains.
pub(crate) const FIREWALLD_POLICY: &str = "policy_";

/// The part of a name such as `filter_IN_public` that names the zone or the policy.
pub(crate) fn firewalld_section(chain: &str) -> Option<&str> {
    let (direction, section) = chain.strip_prefix("filter_").unwrap_or(chain).split_once('_')?;
    ["IN", "OUT", "FWD", "FWDI"].contains(&direction).then_some(section)
}

/// The name by which `docker network` knows the network of a bridge that Docker has named.
pub(crate) fn docker_network(bridge: &str) -> Option<&str> {
    let is_id = |id: &&str| id.len() == 12 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    bridge.strip_prefix("br-").filter(is_id).or((bridge == "docker0").then_some("bridge"))
}
