use crate::detect::prelude::*;
use crate::evidence::impairment::Impairment;

pub(crate) static RULE: Rule = Rule {
    cause: "Someone has added delay or loss on purpose.",
    fires_when: "An interface has a netem qdisc, or a helper process of netdoc's userspace \
                 engine is running.",
    remedy: "Remove the impairment when the test is over.",
    detectors: &[&on(Host, on_host)],
    also_in: &[Command::Drops],
    is_deliberate: true,
    explains: &[
        Claim::Reasons("QDISC_* FQ_* CAKE_* IpOutDiscards TcpExtTCPRetransFail"),
        Claim::Anywhere(EFFECTS_OF_LOSS),
    ],
    ..Rule::DEFAULT
};

impl Fault for Impairment {
    /// It is deliberate, but it may have been forgotten, and users get its delay and loss.
    fn harm(&self) -> Harm {
        Harm::Hurts
    }

    fn title(&self) -> String {
        let purpose = if self.overdue { ", which is overdue for removal" } else { " on purpose" };
        format!(
            "{} adds {}{purpose}{}",
            self.dev,
            self.effects.describe(),
            if self.overdue { String::new() } else { self.describe_cycle() }
        )
    }

    fn fixes(&self) -> Vec<Text> {
        lines![text!("If the test is over, remove the impairment: {}", self.removal())]
    }
}

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let finding = |impairment: &Impairment| {
        let Impairment { id, effects, dropped_packets, .. } = impairment;
        let overflowed = *dropped_packets > impairment.memory_drops.unwrap_or(0)
            && effects.loss.is_zero()
            && !effects.loss_model;
        let maker = if impairment.managed { "netdoc" } else { "another tool" };
        let (engine, traffic) = (impairment.engine.name(), impairment.traffic());
        let [sent, limit] = [impairment.sent_packets, impairment.limit_packets.into()]
            .map(|count| show::plural(count, "packet"));
        impairment
            .seen(window.ongoing())
            .evidence(format!(
                "the impairment {id} was added by {maker}, runs on the {engine} engine, and applies \
                 to {traffic}"
            ))
            .evidence_if(
                impairment.unattended,
                "its watchdog process has died, so the impairment will not be removed automatically",
            )
            .evidence(impairment.cycle.map(|cycle| {
                format!("it is in its {} phase at this moment", if cycle.is_on { "on" } else { "off" })
            }))
            .evidence(format!("it has sent {sent} and dropped {}", show::count(*dropped_packets)))
            .evidence_if(
                overflowed,
                format!("no loss was configured, so the drops mean that its queue of {limit} overflowed"),
            )
            .evidence(impairment.memory_drops_sentence())
            .subject(Subject::interface(&impairment.dev))
    };
    Ok(window.now.impairments.as_ref()?.iter().map(finding).collect())
}
