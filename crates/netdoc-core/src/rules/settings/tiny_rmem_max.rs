use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "net.core.rmem_max is so low that every program that sets SO_RCVBUF gets a very small \
            receive buffer.",
    fires_when: "net.core.rmem_max is under 100,000 bytes.",
    remedy: "Restore the usual value. A low value saves little memory: the setting is only an \
             upper limit, and an idle connection uses no buffer.",
    detectors: &[&on(Host, on_host)],
    also_in: &[Command::Limits],
    ..Rule::DEFAULT
};

/// No kernel has had a lower default.
const TINY_BYTES: u64 = 100_000;
const KEY: &str = "net.core.rmem_max";

struct Tiny(u64);

impl Fault for Tiny {
    fn harm(&self) -> Harm {
        Harm::Imminent
    }

    fn title(&self) -> String {
        format!("{KEY} is only {} bytes", self.0)
    }

    fn fixes(&self) -> Vec<Text> {
        lines![text!("Restore the usual value: {}", sysctl::set(KEY, 212_992))]
    }
}

fn on_host(window: &Window) -> Known<Option<Finding>> {
    let bytes = window.now.sysctl(KEY)?;
    let effect = "a program that sets SO_RCVBUF gets only a very small receive buffer";
    Ok((bytes < TINY_BYTES).then(|| Tiny(bytes).seen(Some(true)).evidence(effect)))
}
