use crate::evidence::socket::Socket;
use crate::rules::prelude::*;
use crate::rules::stalls::stalled;

pub(crate) static RULE: Rule = Rule {
    cause: "The kernel refuses to split data in a send queue into smaller segments. On kernels \
            from June and July 2019, this hangs the connection.",
    fires_when: "TCPWqueueTooBig rises. It is also reported when that counter is not zero and a \
                 stalled connection has queued twice the size of its send buffer.",
    remedy: "Update the kernel, and remove any small SO_SNDBUF from the program.",
    detectors: &[Detector::Host(&[Command::Drops], on_host)],
    ..Rule::DEFAULT
};

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    const REFUSALS: &str = "TcpExtTCPWqueueTooBig";
    // A kernel from before the regression has no such counter. A paste may only have left it out.
    if window.now.from_text || window.counter("TcpExtTCPAbortFailed").is_err() {
        window.counter(REFUSALS)?;
    }
    let refusals = window.or_zero(REFUSALS);
    let over_its_buffer = |socket: &&Socket| {
        socket.memory.is_some_and(|memory| memory.send_used / 2 > memory.send_limit)
    };
    let stuck: Vec<&Socket> = window
        .now
        .tcp
        .iter()
        .flat_map(|summary| stalled(window, summary))
        .filter(over_its_buffer)
        .collect();
    let tolerance = Tolerance { past_share: 0.0, worst: Severity::Warning, ..Tolerance::NONE };
    let title = "the kernel refuses to split queued data, which can hang a connection permanently";
    let finding = match judge(refusals, window.traffic(&["TcpOutSegs"]), tolerance) {
        // Once the timer has backed off, the counter moves only every minute or two.
        _ if refusals.total > 0 && !stuck.is_empty() => {
            Finding::new(Severity::Critical, window.ongoing(), title)
        }
        Some(verdict) => verdict.finding(title, "the kernel has refused to split queued data"),
        None => return Ok(Vec::new()),
    };
    let line = |socket: &&Socket| {
        let (memory, backoff) = (socket.memory?, socket.info.as_ref()?.backoff);
        Some(format!(
            "the connection to {} has {} bytes queued, and its send buffer is {} bytes; its \
             retransmission backoff is {backoff}",
            socket.peer,
            show::count(memory.send_used),
            show::count(memory.send_limit)
        ))
    };
    let release = window
        .now
        .sysctl::<String>("kernel.osrelease")
        .map(|release| format!(" (this host runs {release})"))
        .unwrap_or_default();
    let finding = finding
        .evidence_lines(counter_lines(window, &[REFUSALS]))
        .evidence_lines(stuck.iter().take(3).filter_map(line))
        .subjects(stuck.iter().map(|socket| Subject::socket(socket)))
        .fix(format!(
            "Update the kernel if it is from between the SACK fixes of June and July 2019, such \
             as 4.19.52 to 4.19.61{release}. Those kernels hang connections in this way"
        ))
        .fix("On any kernel, remove or raise the program's small SO_SNDBUF");
    Ok(vec![finding])
}
