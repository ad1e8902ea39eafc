//! Reports of mtr, as people misread them.

use netdoc_core::engine::Command;
use netdoc_core::finding::RuleId::*;
use netdoc_core::finding::Severity::{Critical, Info, Warning};
use netdoc_core::parse::paste::Paste;

use super::Case;
use crate::engine::Source;

/// Each hop has the last byte of its address, its loss in percent, and its mean and fastest round trip.
fn report(command: Command, name: &str, hops: &[(u8, u8, u32, u32)]) -> Case {
    let mut paste = Paste::default();
    paste.feed("HOST: web1   Loss%   Snt   Last   Avg  Best  Wrst StDev");
    for (ttl, (host, loss, mean, best)) in (1..).zip(hops) {
        paste.feed(&format!(
            "  {ttl}.|-- 10.0.0.{host}  {loss}.0%  100  {mean}.0  {mean}.0  {best}.0  900.0  1.0"
        ));
    }
    let window = paste.finish().unwrap().window;
    let source = match command {
        Command::Path => Source::Path(&window.now.excerpts.paths[0]),
        _ => Source::Host(&window),
    };
    Case::of(name, source, command)
}

/// `doctor` and `path` conclude the same.
pub(super) fn cases(command: Command) -> Vec<Case> {
    let mtr = |name, hops: &[_]| report(command, name, hops);
    vec![
        mtr(
            "a slow router that limits its answers",
            &[(1, 0, 1, 1), (2, 70, 180, 90), (3, 0, 5, 4)],
        )
        .not([PathLoss, PathLatency, PathRejected, RoutingLoop]),
        mtr(
            "loss behind such a router",
            &[(1, 70, 1, 1), (2, 0, 2, 2), (3, 12, 3, 3), (4, 10, 4, 4)],
        )
        .finds(PathLoss, Warning, ["begins between 10.0.0.2 (hop 2) and 10.0.0.3 (hop 3)"]),
        mtr(
            "loss that such a router hides",
            &[(1, 0, 1, 1), (2, 70, 2, 2), (3, 12, 3, 3), (4, 10, 4, 4)],
        )
        .finds(PathLoss, Warning, ["between 10.0.0.1 (hop 1) and 10.0.0.3 (hop 3)"]),
        mtr("an ocean", &[(1, 0, 1, 1), (2, 0, 81, 80), (3, 0, 83, 82)]).finds(
            PathLatency,
            Info,
            ["rises by 80ms between 10.0.0.1 (hop 1) and 10.0.0.2", "fibre"],
        ),
        mtr(
            "a queue at the first hop",
            &[(1, 0, 70, 1), (2, 0, 140, 2), (3, 0, 150, 9), (4, 0, 240, 30)],
        )
        .finds(PathLatency, Info, ["between the sender and 10.0.0.1", "fq_codel"]),
        mtr("a dead host", &[(1, 0, 1, 1), (2, 0, 2, 2), (2, 60, 3060, 3050)]).finds(
            PathRejected,
            Warning,
            ["the router 10.0.0.2 cannot reach"],
        ),
        mtr("a server behind NAT", &[(1, 0, 1, 1), (2, 0, 2, 2), (2, 0, 2, 2), (2, 0, 3, 2)])
            .not([PathRejected, RoutingLoop]),
        mtr("a loop", &[1, 2, 3, 2, 3, 2, 3].map(|host| (host, 0, 1, 1))).finds(
            RoutingLoop,
            Critical,
            ["through 10.0.0.2 and 10.0.0.3"],
        ),
    ]
}
