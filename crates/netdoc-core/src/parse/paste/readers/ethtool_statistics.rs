use crate::evidence::device::driver_stat;
use crate::parse::paste::prelude::*;

pub(crate) static TOOL: Tool =
    Tool { name: "ethtool -S", collect: "ethtool -S eth0", reader: || Box::<Ethtool>::default() };

#[derive(Default)]
struct Ethtool {
    /// The interface that the command named.
    card: Option<String>,
}

impl Reader for Ethtool {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        if line.text == "NIC statistics:" {
            return Some(Claim::Understood);
        }
        let (name, value) = line.text.rsplit_once(':')?;
        let value: u64 = value.trim().parse().ok()?;
        if driver_stat(name).is_some() {
            let card = found.link(self.card.as_deref().unwrap_or("the card"))?;
            card.driver_counters.insert(name.to_owned(), value);
            found.snapshot.driver_statistics = Ok(());
            return Some(Claim::Evidence);
        }
        let is_indented = line.block.is_some_and(|block| line.indent > block.indent);
        let is_usual_name = name.contains('_') && !name.starts_with(char::is_uppercase);
        (is_indented || line.is_under_heading() && is_usual_name).then_some(Claim::Evidence)
    }

    fn begin(&mut self, command: &str, _: &mut Found) -> bool {
        let rest = command.split_once("ethtool -S ").map(|(_, rest)| rest);
        self.card = rest.and_then(|rest| rest.split_whitespace().next()).map(str::to_owned);
        self.card.is_some()
    }
}
