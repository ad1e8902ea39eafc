use crate::evidence::host::Process;
use crate::evidence::probes::LoadResult;
use crate::rules::prelude::*;
use crate::rules::side_effects::same_process;

pub(crate) static RULE: Rule = Rule {
    cause: "A process with sockets in this namespace is at or near its limit of open files.",
    fires_when: "The number of open file descriptors is at least 90% of the process's soft \
                 RLIMIT_NOFILE. No kernel counter shows this fault. It is also reported when a log \
                 says that there are too many open files.",
    remedy: "Check first that the process is not leaking descriptors. Then raise the limit with \
             prlimit, and in the process's systemd unit.",
    detectors: &[
        Detector::Host(&[], on_host),
        Detector::Load(in_load),
        Detector::Pasted(&[], in_program_log),
        Detector::KernelLog(&[], in_kernel_log),
    ],
    caused_by: &[(RuleId::CloseWaitLeak, leak_fills_the_table)],
    not_checked: Some(unseen_processes),
    ..Rule::DEFAULT
};

const NEAR_THE_FILE_LIMIT: f64 = 0.9;
/// `FD_SETSIZE`
const MOST_FOR_SELECT: u64 = 1024;

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let judge_process = |process: &Process| {
        let ((soft, hard), open, owner) =
            (process.file_limits?, process.open_files, &process.owner);
        if (open as f64) < NEAR_THE_FILE_LIMIT * soft as f64 {
            return None;
        }
        let (severity, how) =
            if open >= soft { (Severity::Critical, "at") } else { (Severity::Warning, "near") };
        // Staying within the hard limit needs no privilege, if that leaves headroom.
        let wanted = if hard / 2 >= soft {
            hard.min(with_headroom(soft, 65_536))
        } else {
            with_headroom(soft, 0)
        };
        let wanted = window.now.sysctl::<u64>("fs.nr_open").map_or(wanted, |most| wanted.min(most));
        let listeners = window
            .now
            .tcp
            .iter()
            .flat_map(|summary| &summary.services.listeners)
            .map(|listener| &listener.socket);
        let own = listeners
            .filter(|socket| socket.owner.as_ref() == Some(owner))
            .map(Subject::socket)
            .collect::<Vec<_>>();
        let finding = Finding::new(
            severity,
            window.ongoing(),
            format!("{owner} is {how} its limit of {} open files", show::count(soft)),
        )
        .evidence(format!(
            "it has {} open; its soft limit is {soft}, and its hard limit is {hard}",
            show::plural(open, "file")
        ))
        .subjects(if own.is_empty() { vec![Subject::process(Some(owner))] } else { own })
        .fix_if(
            wanted > soft,
            text!("Raise the limit without a restart: {}{}", change!(ItsHost, "prlimit --pid {} --nofile={}:{}", owner.pid, wanted, hard.max(wanted)), if soft <= MOST_FOR_SELECT && wanted > MOST_FOR_SELECT {
                    ". Do not do this to a program that uses select(), which fails with more \
                     than 1,024 files"
                } else {
                    ""
                }),
        )
        .fix_if(
            wanted <= soft,
            format!(
                "Raise fs.nr_open first. It is {wanted}, and no process can have a higher limit"
            ),
        )
        .fixes(own_setting(Some(owner), Setting::OpenFiles, wanted))
        .fix(match &process.systemd_unit {
            Some(unit) => text!("To keep the new limit after a restart, run {} and add {} under [Service]", change!(ItsHost, "systemctl edit {}", unit), Text::code(format!("LimitNOFILE={wanted}"))),
            None => text!("To keep the new limit after a restart, set {} where the program is started, or set \
             LimitNOFILE in its systemd unit", Text::code(format!("ulimit -n {wanted}"))),
        });
        Some(finding)
    };
    Ok(window.now.processes.as_ref()?.visible.iter().filter_map(judge_process).collect())
}

fn unseen_processes(window: &Window) -> Option<String> {
    let summary = window.now.tcp.as_ref().ok()?;
    let listeners = summary
        .services
        .listeners
        .iter()
        .filter(|listener| listener.socket.owner.is_none())
        .count();
    let (hidden, ownerless) =
        (window.now.processes.as_ref().ok()?.hidden, summary.ownerless + listeners as u64);
    match (hidden, listeners) {
        (0, 0) => None,
        _ if summary.has_only_some_owners => (hidden > 0).then(|| {
            "other users' processes were not checked; run as root, with CAP_SYS_PTRACE".into()
        }),
        (0, _) => Some(
            "some listeners belong to the kernel, or to processes outside this PID namespace"
                .into(),
        ),
        _ => (ownerless > 0).then(|| {
            format!(
                "other users' processes hold {}; run as root, with CAP_SYS_PTRACE, to check and \
                 name them",
                show::plural(ownerless, "socket")
            )
        }),
    }
}

fn in_load(load: &LoadResult) -> Option<Finding> {
    let title = format!(
        "the load stopped at {}, at its limit of {} open files",
        show::plural(load.connected, "connection"),
        show::count(load.file_limit_reached?)
    );
    let processes = match load.processes {
        1 => "its one process".into(),
        count => format!("{count} processes"),
    };
    let finding = Finding::new(Severity::Critical, Some(true), title)
        .evidence(format!("opening a socket failed with EMFILE, in {processes}"));
    Some(finding.fix(text!(
        "Raise {}, or leave out --processes so that netdoc chooses the number of processes",
        Text::code("ulimit -n")
    )))
}

fn leak_fills_the_table(window: &Window, cause: &Finding, effect: &Finding) -> bool {
    let pid = effect.subjects.first().and_then(|subject| subject.pid);
    let leaked = window
        .now
        .tcp
        .iter()
        .flat_map(crate::evidence::tcp_summary::TcpSummary::groups)
        .filter(|(group, _)| group.pid == pid);
    let leaked: u64 = leaked.map(|(_, tally)| u64::from(tally.close_wait)).sum();
    let mut processes = window.now.processes.iter().flat_map(|processes| &processes.visible);
    same_process(cause, effect)
        && processes
            .any(|process| Some(process.owner.pid) == pid && leaked * 2 > process.open_files)
}

fn in_program_log(window: &Window) -> Option<Vec<Finding>> {
    let of_process = program_errors(window, &[ProgramError::OutOfFiles]).map(|logged| {
        let owner = logged.details().owner.as_ref();
        let pid = Words::or_blank(owner.map(|owner| owner.pid), "PID");
        logged
            .finding(
                Severity::Warning,
                format!("{} has reached its limit on open files", who(owner)),
                "'too many open files'",
            )
            .fix(text!("Check whether the program leaks files, with {} on that host or {}. If it does, a \
             higher limit only delays the failure", look!(Examined, "netdoc doctor"), look!(ItsHost, "ls -l /proc/{}/fd", pid.clone())))
            .fix(text!("If the program needs that many files, see its limit with {}, and raise it where the \
             program starts: {}, or LimitNOFILE in its systemd unit", look!(ItsHost, "prlimit --nofile --pid {}", pid), Text::code("ulimit -n")))
            .fixes(owner.filter(|owner| &*owner.name == "nginx").map(|_| {
                "In nginx, set worker_rlimit_nofile to at least twice worker_connections"
            }))
    });
    let of_host = program_errors(window, &[ProgramError::SystemOutOfFiles])
        .map(|logged| whole_host(&logged, "'too many open files in system'"));
    Some(of_process.into_iter().chain(of_host).collect::<Vec<_>>())
        .filter(|findings| !findings.is_empty())
}

fn in_kernel_log(window: &Window) -> Vec<Finding> {
    Logged::by_kernel(window, &[KernelMessage::FileMaxReached])
        .iter()
        .map(|logged| whole_host(logged, "'file-max limit reached'"))
        .collect()
}

fn whole_host(logged: &Logged<'_>, message: &str) -> Finding {
    logged
        .finding(
            Severity::Warning,
            "the host has reached its limit on open files, for all processes together",
            message,
        )
        .fix(text!(
            "Run {} to find the process that holds the files. If the workload needs that many, \
             run {}",
            look!(Examined, "netdoc doctor"),
            raise("fs.file-max", None)
        ))
}
