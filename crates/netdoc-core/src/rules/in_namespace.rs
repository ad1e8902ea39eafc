//! Findings about a network namespace that the user's shell is not in.

use super::diagnose;
use super::prelude::*;
use crate::evidence::containers::Identity;
use crate::finding::Diagnosis;
use crate::util::text::shell_word;

/// These programs act on the network namespace that they run in.
const PROGRAMS: [&str; 12] = [
    "conntrack",
    "curl",
    "ethtool",
    "ip",
    "ip6tables",
    "iptables",
    "iptables-save",
    "nft",
    "ss",
    "sysctl",
    "tc",
    "ping",
];
/// Prefixes of the settings under `net.` that only the host has, or that only the host may write.
const HOST_SETTINGS: [&str; 8] = [
    "net.ipv4.neigh.default.",
    "net.ipv4.tcp_max_orphans",
    "net.ipv4.tcp_mem",
    "net.ipv4.udp_mem",
    "net.ipv6.neigh.default.",
    "net.netfilter.nf_conntrack_buckets",
    "net.netfilter.nf_conntrack_max",
    "net.core.",
];
/// If one of these follows a command in a fix, the command is meant for another machine.
const ELSEWHERE: [&str; 4] = [" there", " on th", " on each ", " from "];

/// Diagnoses one of several namespaces. `of_host` has the findings about what the whole host shares.
pub fn diagnose_other_namespace(
    identity: &Identity,
    window: &Window,
    command: Command,
    of_host: &[Finding],
) -> Diagnosis {
    let mut diagnosis = diagnose(window, command);
    let is_own = |id: RuleId| !id.rule().is_of_whole_host();
    diagnosis.findings.retain(|finding| is_own(finding.id));
    diagnosis.skipped.retain(|skipped| is_own(skipped.id));
    diagnosis.checked.retain(|id| is_own(*id));
    diagnosis.checks = diagnosis.checked.len();
    act_in_namespace(&mut diagnosis.findings, &identity.path);
    for finding in
        diagnosis.findings.iter_mut().filter(|finding| finding.id == RuleId::ConnectTimeouts)
    {
        let peer = finding.subjects.first().and_then(|subject| subject.peer);
        let is_cause = |cause: &&Finding| {
            cause.affected.contains(&identity.name)
                && cause.subjects.iter().any(|subject| subject.peer == peer)
        };
        if let Some(cause) = of_host.iter().find(is_cause) {
            finding.evidence.push(format!("the cause is on the host: {}", cause.title));
            finding.fix = vec![format!("See the host's finding {}", cause.id)];
        }
    }
    diagnosis
}

/// Rewrites the printed commands so that they act in the namespace at `path`, which is a shell word.
pub fn act_in_namespace(findings: &mut [Finding], path: &str) {
    for line in
        findings.iter_mut().flat_map(|finding| finding.fix.iter_mut().chain(&mut finding.evidence))
    {
        let parts: Vec<&str> = line.split('`').collect();
        let rewritten = |(index, part): (usize, &&str)| {
            let is_here = |after: &&str| !ELSEWHERE.iter().any(|words| after.starts_with(words));
            let is_command = index % 2 == 1 && parts.get(index + 1).is_some_and(is_here);
            is_command.then(|| in_namespace(part, path)).flatten().unwrap_or((*part).into())
        };
        *line = parts.iter().enumerate().map(rewritten).collect::<Vec<_>>().join("`");
    }
}

/// None if the command must stay as it is.
fn in_namespace(command: &str, path: &str) -> Option<String> {
    let (program, rest) = command.split_once(' ')?;
    let is_of_host = |word: &str| {
        let is_setting = word.contains('.') && !word.starts_with('-');
        is_setting
            && !word.starts_with("net.core.somaxconn")
            && (!word.starts_with("net.")
                || HOST_SETTINGS.iter().any(|start| word.starts_with(start)))
    };
    match program {
        "sudo" => Some(format!("sudo {}", in_namespace(rest, path)?)),
        "netdoc"
            if !rest.starts_with("--netns")
                && !rest.contains("--from")
                && !rest.starts_with("explain") =>
        {
            Some(format!("netdoc --netns {path} {rest}"))
        }
        "sysctl"
            if rest.split(' ').take(2).any(|word| is_of_host(word.trim_start_matches('\''))) =>
        {
            None
        }
        _ if !PROGRAMS.contains(&program.trim_end_matches("-nft").trim_end_matches("-legacy")) => {
            None
        }
        _ if command.contains("$(") || command.contains(" && ") => {
            Some(format!("nsenter --net={path} sh -c {}", shell_word(command)))
        }
        _ => Some(format!("nsenter --net={path} {command}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_commands_for_this_namespace_are_moved_into_it() {
        for (before, after) in [
            (
                "`sysctl -w net.core.somaxconn=9`",
                "`nsenter --net=P sysctl -w net.core.somaxconn=9`",
            ),
            (
                "`sysctl -w net.a=$(sysctl -n net.a)`",
                "`nsenter --net=P sh -c 'sysctl -w net.a=$(sysctl -n net.a)'`",
            ),
            (
                "`netdoc ping x` or `sudo tc qdisc`.",
                "`netdoc --netns P ping x` or `sudo nsenter --net=P tc qdisc`.",
            ),
        ] {
            let mut findings = [Finding::new(Severity::Info, None, "").fix(before)];
            act_in_namespace(&mut findings, "P");
            assert_eq!(findings[0].fix, [after]);
        }
        for same in [
            "`sysctl -w net.core.rmem_max=9`",
            "`sysctl -w fs.nr_open=9`",
            "`netdoc doctor` there",
            "`backlog 9` and `ip a",
        ] {
            let mut findings = [Finding::new(Severity::Info, None, "").fix(same)];
            act_in_namespace(&mut findings, "P");
            assert_eq!(findings[0].fix, [same]);
        }
    }
}
