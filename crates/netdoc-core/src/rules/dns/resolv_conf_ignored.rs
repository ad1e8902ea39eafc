use crate::evidence::dns::NameLookup;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A line of resolv.conf has no effect on programs, though nslookup and dig may accept \
            it.",
    fires_when: "glibc skips the line, for example because it has a carriage return, a leading \
                 space or a port number, or because it names a fourth server.",
    remedy: "Correct the line.",
    detectors: &[Detector::Dns(in_lookup)],
    ..Rule::DEFAULT
};

fn in_lookup(lookup: &NameLookup) -> Known<Vec<Finding>> {
    let ignored = &lookup.resolv_conf.ignored;
    let severity = if lookup.programs_fail() { Severity::Warning } else { Severity::Info };
    let finding = Finding::new(severity, Some(true), "programs ignore part of /etc/resolv.conf")
        .evidence_lines(ignored.iter().take(8).cloned())
        .fix(
            "Correct or remove those lines, and save the file as plain ASCII with Unix line \
             endings",
        );
    Ok((!ignored.is_empty()).then_some(finding).into_iter().collect())
}
