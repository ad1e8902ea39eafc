use super::stalls::stalled;
use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The kernel refuses to split data in a send queue into smaller segments. On kernels \
            from June and July 2019, this hangs the connection.",
    fires_when: "TCPWqueueTooBig rises, and from Linux 5.3 on as many segments are resent. \
                 It is also reported when that counter is not zero and a \
                 stalled connection has queued twice the size of its send buffer.",
    remedy: "Update the kernel, and remove any small SO_SNDBUF from the program.",
    detectors: &[&on(Host, on_host)],
    also_in: &[Command::Drops],
    explains: &[Claim::AtSubjects(&[SymptomKind::TimedOut, SymptomKind::Retransmitted])],
    ..Rule::DEFAULT
};

struct NotSplit<'a> {
    /// None if a connection hangs.
    verdict: Option<Verdict>,
    kernel_release: Option<&'a String>,
}

impl Fault for NotSplit<'_> {
    fn harm(&self) -> Harm {
        self.verdict.map_or(Harm::Blocks, Verdict::disturbance)
    }

    fn title(&self) -> String {
        if self.verdict.is_none_or(Verdict::is_active) {
            "the kernel refuses to split queued data, which can hang a connection permanently"
                .into()
        } else {
            "the kernel has refused to split queued data".into()
        }
    }

    fn fixes(&self) -> Vec<Text> {
        let release =
            self.kernel_release.map(|it| format!(" (this host runs {it})")).unwrap_or_default();
        lines![
            format!(
                "Update the kernel if it is from between the SACK fixes of June and July 2019, such \
                 as 4.19.52 to 4.19.61{release}. Those kernels hang connections in this way"
            ),
            "On any kernel, remove or raise the program's small SO_SNDBUF"
        ]
    }
}

fn on_host(window: &Window) -> Known<Option<Finding>> {
    const REFUSALS: &str = "TcpExtTCPWqueueTooBig";
    // A kernel from before the regression has no such counter. A paste may only have left it out.
    if window.now.from_text || window.counter("TcpExtTCPAbortFailed").is_err() {
        window.counter(REFUSALS)?;
    }
    let (refusals, kernel_release) =
        (window.or_zero(REFUSALS), window.now.sysctls.get("kernel.osrelease"));
    let mut stuck =
        window.now.tcp.iter().flat_map(|summary| stalled(window, summary)).collect::<Vec<_>>();
    stuck.retain(|socket| socket.memory.is_some_and(|it| it.send_used / 2 > it.send_limit));
    let is_without_loss = window.counter("TcpRetransSegs").is_ok_and(|resent| {
        if refusals.is_rising() {
            resent.rise() < refusals.rise()
        } else {
            resent.total < refusals.total
        }
    });
    let tolerance = Tolerance { past_share: 0.0, ..Tolerance::NONE };
    let finding = match judge(refusals, window.traffic(&["TcpOutSegs"]), tolerance) {
        // Once the timer has backed off, the counter moves only every minute or two.
        _ if refusals.total > 0 && !stuck.is_empty() => {
            NotSplit { verdict: None, kernel_release }.seen(window.ongoing())
        }
        // On later kernels, a small send buffer raises the counter even when nothing must be resent.
        _ if window.now.kernel_version() >= Some((5, 3)) && is_without_loss => return Ok(None),
        verdict @ Some(it) => it.finding(&NotSplit { verdict, kernel_release }),
        None => return Ok(None),
    };
    let line = |socket: &&Socket| {
        let (peer, memory, backoff) = (socket.peer, socket.memory?, socket.info.as_ref()?.backoff);
        let [queued, size] = [memory.send_used, memory.send_limit].map(show::count);
        Some(format!(
            "the connection to {peer} has {queued} bytes queued, and its send buffer is {size} \
             bytes; its retransmission backoff is {backoff}"
        ))
    };
    let finding = finding
        .evidence(counter_lines(window, &[REFUSALS]))
        .evidence_lines(stuck.iter().take(3).filter_map(line));
    Ok(Some(finding.subjects(stuck.into_iter().map(Subject::socket))))
}
