//! Where the packets of an interface can be intercepted.

use netdoc_core::evidence::device::Link;
use netdoc_core::util::text::shell_word;
use netdoc_linux::link_stack;

use crate::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// As IP packets, where they are routed.
    Routing,
    /// As Ethernet frames, on the interface itself.
    Frames,
}

/// Why some packets of an interface are not routed there, and which interface to impair instead.
pub(super) struct RoutedElsewhere {
    pub(super) reason: String,
    pub(super) advice: String,
}

pub(super) fn routed_elsewhere(link: &Link) -> Result<Option<RoutedElsewhere>> {
    let links = link_stack::links()?;
    let find = |index: u32| links.iter().find(|other| other.index == index);
    let master =
        find(link.index).and_then(|own| find(own.master?)).filter(|master| master.kind != "vrf");
    let child = links.iter().find(|other| other.parent == Some(link.index));
    let reason = match (master, child) {
        (Some(master), _) => format!("it is a port of {}", master.name),
        (_, Some(child)) => format!("it carries the {} {}", child.kind, child.name),
        _ if link.kind.as_deref() != Some("bridge")
            && link_stack::receives_for_others(link.index) =>
        {
            "it carries a macvlan of another namespace".into()
        }
        _ => return Ok(None),
    };
    let advice =
        master.or(child).map_or("Impair that macvlan instead, with --netns".into(), |other| {
            format!("Use `--dev {}`", shell_word(&other.name))
        });
    Ok(Some(RoutedElsewhere { reason, advice }))
}
