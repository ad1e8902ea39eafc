//! The file that describes one impairment of the kernel engine. netem's helpers send the same [`Spec`].

use std::time::Duration;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Format;
use super::convert::{Nullable, Stored, stored};
use crate::evidence::impairment;
use crate::util::units::{Percent, PortSet};

const FORMAT: Format = Format { name: "netem state", version_field: "version", migrations: &[] };

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct State {
    version: u64,
    pub link_index: u32,
    pub complete: bool,
    #[serde(flatten)]
    pub spec: Spec,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Spec {
    pub effects: Effects,
    pub direction: Direction,
    pub aim: Aim,
    pub lease: Lease,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Lease {
    pub deadline: Option<Duration>,
    pub holder: Option<String>,
}

stored! {
    struct Effects for impairment::Effects {
        delay: Duration, jitter: Duration, distribution: Distribution, loss: Percent,
        burst_packets: f64, loss_model: bool, duplicate: Percent, corrupt: Percent,
        reorder: Percent, rate_bytes_per_s: u64, limit_packets: u32,
    }
    struct Aim for impairment::Aim {
        #[schemars(with = "Vec<String>")] peers: Vec<IpNet>,
        #[schemars(with = "Nullable<String>")] ports: Nullable<PortSet>,
        protocol: Nullable<AimedProtocol>,
    }
}

stored! {
    #[serde(rename_all = "lowercase")]
    enum Direction for impairment::Direction { Egress, Ingress, Both }
    #[serde(rename_all = "lowercase")]
    enum Distribution for impairment::Distribution { Uniform, Normal }
    #[serde(rename_all = "lowercase")]
    enum AimedProtocol for impairment::Protocol { Tcp, Udp, Icmp }
}

impl State {
    pub fn new(link_index: u32, complete: bool, spec: Spec) -> Self {
        Self { version: FORMAT.version(), link_index, complete, spec }
    }

    pub fn open(bytes: &[u8]) -> Option<Self> {
        let mut value = serde_json::from_slice(bytes).ok()?;
        FORMAT.migrate(&mut value).ok()?;
        serde_json::from_value(value).ok()
    }
}
