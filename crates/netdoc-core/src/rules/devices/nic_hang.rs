use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A network card's transmit queue hangs, and the driver resets the card.",
    fires_when: "The kernel logs a transmit timeout, a transmit hang, or a reset of the card.",
    remedy: "Update the driver and the firmware. On Intel's e1000e, turning off segmentation \
             offload often stops the hangs.",
    detectors: &[&on(KernelLog(&[KernelMessage::TransmitHang]), in_log)],
    also_in: &[Command::Drops],
    is_host_wide: true,
    explains: &[Claim::Anywhere(EFFECTS_OF_LOSS)],
    ..Rule::DEFAULT
};

/// With the interface's name.
struct Hang<'a>(Option<&'a str>);

impl Fault for Hang<'_> {
    fn harm(&self) -> Harm {
        Harm::Hurts
    }

    fn title(&self) -> String {
        format!("the transmit queue of {} has hung", self.0.unwrap_or("a network card"))
    }

    fn fixes(&self) -> Vec<Text> {
        let dev = Words::or_blank(self.0, "DEV");
        let versions = look!(Examined, "ethtool -i {}", dev.clone());
        lines![
            text!("Update the card's driver and firmware. {} shows their versions", versions),
            text!(
                "Until then, try {}. It stops the hangs on many e1000e cards, and costs some CPU time",
                change!(Examined, "ethtool -K {} tso off gso off", dev)
            )
        ]
    }
}

fn in_log(all: &Logged<'_>) -> Vec<Finding> {
    let has_names = all.lines.iter().any(|lines| lines.details.interface.is_some());
    let finding = |logged: Logged<'_>| {
        logged
            .finding(&Hang(logged.details().interface.as_deref()), "a transmit timeout or a reset")
            .evidence("nothing is sent until the driver has reset the card, which takes seconds")
    };
    all.each().filter(|it| it.details().interface.is_some() || !has_names).map(finding).collect()
}
