use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A line of resolv.conf has no effect on programs, though nslookup and dig may accept \
            it.",
    fires_when: "glibc skips the line, for example because it has a carriage return, a leading \
                 space or a port number, or because it names a fourth server.",
    remedy: "Correct the line.",
    detectors: &[&on(given::<NameLookup>(), in_lookup)],
    ..Rule::DEFAULT
};

struct Ignored {
    programs_fail: bool,
}

impl Fault for Ignored {
    fn harm(&self) -> Harm {
        Harm::hurts_if(self.programs_fail)
    }

    fn title(&self) -> String {
        "programs ignore part of /etc/resolv.conf".into()
    }

    fn fixes(&self) -> Vec<Text> {
        lines![
            "Correct or remove those lines, and save the file as plain ASCII with Unix line endings"
        ]
    }
}

fn in_lookup(lookup: &NameLookup) -> Option<Finding> {
    let ignored = Some(&lookup.resolv_conf.ignored).filter(|lines| !lines.is_empty())?;
    let finding = Ignored { programs_fail: lookup.programs_fail() }.seen(Some(true));
    Some(finding.evidence_lines(ignored.iter().take(8)))
}
