//! How to lift a ban of fail2ban.

use super::Remedy;
use super::flow::Address;
use crate::evidence::firewall::{Blocker, Hook, RuleName};
use crate::finding::{Place, Text, Words};
use crate::{change, look, text};

pub(super) fn remedy(rule: &RuleName, source: Option<Address>, place: Place) -> Remedy {
    // A ban of a whole network is lifted only by the name of that network.
    let network = rule.value_of("source").filter(|value| value.contains('/')).map(Words::from);
    let banned = network.unwrap_or_else(|| source.unwrap_or(Address::AnyClient).word());
    unban(rule.section.as_deref(), banned, place)
}

pub(super) fn unban(jail: Option<&str>, banned: Words, place: Place) -> Remedy {
    let command = match jail {
        Some(jail) => {
            change!(place.clone(), "fail2ban-client set {} unbanip {}", jail, banned.clone())
        }
        None => change!(place.clone(), "fail2ban-client unban {}", banned.clone()),
    };
    Remedy::say(text!(
        "fail2ban has banned this address. If you trust it, lift the ban: {}",
        command
    ))
    .note(text!(
        "{} lists every jail that bans it",
        look!(place, "fail2ban-client banned {}", banned)
    ))
    .note(text!(
        "fail2ban bans the address again if its logins or requests keep failing. Correct \
             those, or add the address to {} in /etc/fail2ban/jail.local",
        Text::code("ignoreip")
    ))
}

/// fail2ban can ban through ufw or firewalld. In the kernel, such a ban looks like any other rule
/// against one address.
pub(super) fn perhaps(blocker: &Blocker, place: Place) -> Option<Text> {
    let (rule, source) = (&blocker.rule, blocker.packet.source.ip());
    let is_like_a_ban = blocker.hook == Hook::Input
        && rule.value_of("source") == Some(&source.to_string())
        && (blocker.rejects || rule.value_of("destination").is_none());
    is_like_a_ban.then(|| {
        text!(
            "If this host runs fail2ban, this rule may be one of its bans. If {} names a jail, \
             lift the ban with {}, and add no rule",
            look!(place.clone(), "fail2ban-client banned {}", source),
            change!(place, "fail2ban-client unban {}", source)
        )
    })
}
