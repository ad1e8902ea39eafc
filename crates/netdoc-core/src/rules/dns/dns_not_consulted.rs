use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Programs never ask DNS for this name, though nslookup and dig do.",
    fires_when: "Programs do not get the answer that DNS has, and the hosts line of \
                 nsswitch.conf does not list dns or ends the lookup before dns. mDNS does that \
                 for names in .local.",
    remedy: "Add dns to the hosts line, before any [NOTFOUND=return].",
    detectors: &[&on(given::<NameLookup>(), in_lookup), &on(CheckedLookup, in_lookup)],
    ..Rule::DEFAULT
};

struct NotConsulted<'a> {
    lookup: &'a NameLookup,
    hosts_line: &'a str,
    /// The source that ends the lookup. None if the line does not list DNS.
    gate: Option<&'a str>,
}

impl Fault for NotConsulted<'_> {
    fn harm(&self) -> Harm {
        self.lookup.harm()
    }

    fn title(&self) -> String {
        match self.gate {
            None => "programs never ask DNS, because nsswitch.conf does not list it".into(),
            Some(gate) if gate.starts_with("mdns") => {
                format!("programs ask only mDNS for {}, and never DNS", self.lookup.name)
            }
            Some(gate) => format!("the lookup ends at '{gate}', before DNS is asked"),
        }
    }

    fn fixes(&self) -> Vec<Text> {
        let change = match self.gate {
            None => text!(
                "change the hosts line to {}",
                Text::code(format!("hosts: {} dns", self.hosts_line))
            ),
            Some(gate) => {
                text!("remove the action in brackets after {gate}, or put dns before {gate}")
            }
        };
        lines![text!("In /etc/nsswitch.conf, {}", change)]
    }
}

fn in_lookup(lookup: &NameLookup) -> Known<Option<Finding>> {
    let order = lookup.name_service.as_ref()?;
    let (gate, hosts_line) = (order.gate(&lookup.name), &order.line);
    if gate.is_some() || !order.asks_dns() && lookup.is_in_hosts() {
        // Only a lookup shows whether the source before DNS has the name.
        lookup.system.as_ref()?;
    }
    let misses_the_answer = lookup.dns_answer().is_some() && !lookup.agrees();
    let is_fault = match gate {
        _ if lookup.comes_from_hosts() && order.asks_dns() => false,
        None => !order.asks_dns() && (misses_the_answer || lookup.programs_fail()),
        Some(_) => misses_the_answer,
    };
    let finding = NotConsulted { lookup, hosts_line, gate }
        .seen(Some(true))
        .evidence(format!("nsswitch.conf has the line 'hosts: {hosts_line}'"));
    Ok(is_fault.then_some(finding.evidence(lookup.dns_says())))
}
