use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A network card's transmit queue hangs, and the driver resets the card.",
    fires_when: "The kernel logs a transmit timeout, a transmit hang, or a reset of the card.",
    remedy: "Update the driver and the firmware. On Intel's e1000e, turning off segmentation \
             offload often stops the hangs.",
    detectors: &[Detector::KernelLog(&[Command::Drops], in_kernel_log)],
    is_host_wide: true,
    ..Rule::DEFAULT
};

fn in_kernel_log(window: &Window) -> Vec<Finding> {
    let Some(all) = Logged::by_kernel(window, &[KernelMessage::TransmitHang]) else {
        return Vec::new();
    };
    let has_names = all.lines.iter().any(|lines| lines.details.interface.is_some());
    let finding = |logged: Logged<'_>| {
        let name = logged.details().interface.as_deref();
        let dev = Words::or_blank(name, "DEV");
        let finding = logged
            .finding(
                Severity::Warning,
                format!("the transmit queue of {} has hung", name.unwrap_or("a network card")),
                "a transmit timeout or a reset",
            )
            .evidence(
                "nothing is sent until the driver has reset the card, which takes seconds"
                    .to_owned(),
            )
            .fix(text!("Update the card's driver and firmware. {} shows their versions", look!(Examined, "ethtool -i {}", dev.clone())))
            .fix(text!("Until then, try {}. It stops the hangs on many e1000e cards, and costs some CPU time", change!(Examined, "ethtool -K {} tso off gso off", dev)));
        (name.is_some() || !has_names).then_some(finding)
    };
    all.each().filter_map(finding).collect()
}
