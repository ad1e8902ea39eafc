use crate::evidence::dns::NameLookup;
use crate::rules::checked::in_lookup_of;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Programs never ask DNS for this name, though nslookup and dig do.",
    fires_when: "Programs do not get the answer that DNS has, and the hosts line of \
                 nsswitch.conf does not list dns or ends the lookup before dns. mDNS does that \
                 for names in .local.",
    remedy: "Add dns to the hosts line, before any [NOTFOUND=return].",
    detectors: &[
        Detector::Dns(in_lookup),
        Detector::Check(|check| in_lookup_of(check, RuleId::DnsNotConsulted)),
    ],
    ..Rule::DEFAULT
};

fn in_lookup(lookup: &NameLookup) -> Known<Vec<Finding>> {
    let (order, name) = (lookup.name_service.as_ref()?, &lookup.name);
    if order.gate(name).is_some() || !order.asks_dns() && lookup.is_in_hosts() {
        // Only a lookup shows whether the source before DNS has the name.
        lookup.system.as_ref()?;
    }
    let misses_the_answer = lookup.dns_answer().is_some() && !lookup.agrees();
    let (title, fix) = match order.gate(name) {
        _ if lookup.comes_from_hosts() && order.asks_dns() => return Ok(Vec::new()),
        None if !order.asks_dns() && (misses_the_answer || lookup.programs_fail()) => (
            "programs never ask DNS, because nsswitch.conf does not list it".to_owned(),
            text!(
                "In /etc/nsswitch.conf, change the hosts line to {}",
                Text::code(format!("hosts: {} dns", order.line))
            ),
        ),
        Some(gate) if misses_the_answer => (
            if gate.starts_with("mdns") {
                format!("programs ask only mDNS for {name}, and never DNS")
            } else {
                format!("the lookup ends at '{gate}', before DNS is asked")
            },
            text!(
                "In /etc/nsswitch.conf, remove the action in brackets after {gate}, or put dns \
                 before {gate}"
            ),
        ),
        _ => return Ok(Vec::new()),
    };
    let finding = Finding::new(lookup.severity(), Some(true), title)
        .evidence(format!("nsswitch.conf has the line 'hosts: {}'", order.line))
        .evidence(lookup.dns_says());
    Ok(vec![finding.fix(fix)])
}
