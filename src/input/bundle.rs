//! A folder or an archive of evidence: a sosreport, a copy of /proc, or a few saved outputs.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use netdoc_core::evidence::capture::Capture;
use netdoc_core::util::units::show;
use netdoc_linux::collect::SYSCTLS;

use super::paste::{MixedText, Sockets};
use super::text::Input;
use super::{archive, file};
use crate::failure::Unreadable;

const PROC_FILES: [&str; 17] = [
    "net/snmp",
    "net/snmp6",
    "net/netstat",
    "net/softnet_stat",
    "net/stat/nf_conntrack",
    "net/sockstat",
    "net/sockstat6",
    "net/dev",
    "net/tcp",
    "net/tcp6",
    "net/udp",
    "net/udp6",
    "stat",
    "softirqs",
    "interrupts",
    "meminfo",
    "uptime",
];
const SOS_FOLDERS: [&str; 4] = ["networking", "kernel", "firewall_tables", "conntrack"];
/// The files for the host's namespace. Those for other namespaces begin with `ip_netns` or are in
/// subfolders.
const SOS_COMMANDS: [&str; 12] = [
    "netstat_-s",
    "netstat_-W_-neopa",
    "netstat_-neopa",
    "nstat_",
    "ss_",
    "ethtool_-S_",
    "sysctl_-a",
    "ip_-s_",
    "tc_-s_qdisc_show",
    "nft_list_ruleset",
    "iptables_-vnxL",
    "conntrack_-S",
];
const MOST_FILES: usize = 500;
const LARGEST_SETTING_BYTES: u64 = 1 << 16;
/// An archive's loose files are kept in memory, up to this size, until it is clear whether the
/// archive is a sosreport.
const MOST_WAITING_BYTES: u64 = 64 << 20;

enum Role {
    /// The output of this command.
    Output(String),
    Setting(&'static str),
    /// Any other file at the top. In a sosreport those repeat its other files, or are not about the network.
    Loose,
}

/// `name` is the path inside the bundle.
fn role_of(name: &str) -> Option<Role> {
    let in_proc = name.strip_prefix("proc/").unwrap_or(name);
    let setting =
        || SYSCTLS.iter().find(|key| in_proc.strip_prefix("sys/") == Some(&key.replace('.', "/")));
    match name.split('/').collect::<Vec<_>>()[..] {
        ["sos_commands", folder, file] if SOS_FOLDERS.contains(&folder) => {
            let is_wanted =
                file == "dmesg" || SOS_COMMANDS.iter().any(|start| file.starts_with(start));
            is_wanted.then(|| Role::Output(command_of(file)))
        }
        _ if PROC_FILES.contains(&in_proc) => Some(Role::Output(format!("cat /proc/{in_proc}"))),
        [_] => Some(Role::Loose),
        _ => setting().map(|key| Role::Setting(key)),
    }
}

/// sos names a file after its command. The name of an interface may have `_` in it.
fn command_of(file: &str) -> String {
    file.replacen('_', " ", if file.starts_with("ethtool") { 2 } else { usize::MAX })
}

struct Bundle {
    text: MixedText,
    notes: Vec<String>,
    /// True for a sosreport or a copy of /proc. False for a few saved outputs.
    is_structured: bool,
}

impl Bundle {
    fn new(sockets: Sockets) -> Self {
        Self { text: MixedText::new(sockets), notes: Vec::new(), is_structured: false }
    }

    fn add(&mut self, name: &str, role: Role, content: &mut dyn Read) {
        let read = archive::decompressed(content).map_err(Into::into).and_then(|content| {
            let input = Input::of(Path::new(name), content);
            match role {
                Role::Setting(key) => {
                    let value = input.whole(LARGEST_SETTING_BYTES)?;
                    self.text
                        .feed(&format!("{key} = {}", value.lines().next().unwrap_or_default()));
                }
                Role::Output(command) if command.ends_with("/meminfo") => {
                    let text = input.whole(LARGEST_SETTING_BYTES)?;
                    text.lines()
                        .filter(|line| line.starts_with("MemAvailable"))
                        .for_each(|line| self.text.feed(line));
                }
                Role::Output(command) if command.ends_with("/uptime") => {
                    let seconds = input
                        .whole(LARGEST_SETTING_BYTES)?
                        .split(' ')
                        .next()
                        .and_then(|word| word.parse().ok());
                    if let Some(seconds) = seconds.filter(|seconds| (0.0..1e10).contains(seconds)) {
                        self.text.paste.set_uptime(Duration::from_secs_f64(seconds));
                    }
                }
                Role::Output(command) => {
                    self.text.paste.begin(&command);
                    self.text.feed_all(input)?;
                }
                Role::Loose => {
                    self.text.paste.begin(&command_of(name));
                    self.text.feed_all(input)?;
                }
            }
            anyhow::Ok(())
        });
        if self.notes.len() < MOST_FILES {
            self.notes.extend(read.err().map(|error| format!("A file was left out: {error}.")));
        }
    }

    fn finish(mut self, path: &Path) -> anyhow::Result<Capture> {
        if self.is_structured {
            self.text.paste.expect_repeats();
        }
        let mut capture = self.text.finish(path)?;
        capture.notes.append(&mut self.notes);
        Ok(capture)
    }
}

fn shows_structure(name: &str) -> bool {
    ["sos_commands/", "proc/sys/", "sys/net/"].iter().any(|folder| name.starts_with(folder))
}

fn too_many_files(path: &Path) -> anyhow::Error {
    Unreadable::new(path, format!("it has more than the limit of {MOST_FILES} files")).into()
}

pub(super) fn read_archive(
    path: &Path,
    source: (archive::Kind, Box<dyn Read>),
    sockets: Sockets,
) -> anyhow::Result<Capture> {
    let (mut bundle, mut loose, mut free_bytes) =
        (Bundle::new(sockets), Vec::new(), MOST_WAITING_BYTES);
    archive::each_file(path, source, |name, content| {
        let name = name.trim_start_matches("./").trim_start_matches('/');
        // An archive usually has all its files in one folder.
        let inner = name
            .split_once('/')
            .filter(|(top, _)| !["proc", "net", "sys", "sos_commands"].contains(top));
        let name = inner.map_or(name, |(_, inner)| inner);
        bundle.is_structured |= shows_structure(name);
        match role_of(name) {
            Some(Role::Loose)
                if !bundle.is_structured && loose.len() <= MOST_FILES && !name.starts_with('.') =>
            {
                let mut bytes = Vec::new();
                free_bytes = free_bytes.saturating_sub(
                    content.take(free_bytes).read_to_end(&mut bytes).unwrap_or(0) as u64,
                );
                loose.push((name.to_owned(), bytes));
            }
            Some(Role::Loose) | None => {}
            Some(role) => bundle.add(name, role, content),
        }
    })?;
    match &loose[..] {
        _ if bundle.is_structured => {}
        _ if loose.len() > MOST_FILES => return Err(too_many_files(path)),
        _ if free_bytes == 0 => {
            return Err(Unreadable::new(
                path,
                format!(
                    "its files are larger than the limit of {}. Unpack it, and give the folder",
                    show::bytes(MOST_WAITING_BYTES)
                ),
            )
            .into());
        }
        [(_, only)] if file::may_be_snapshot(&String::from_utf8_lossy(only)) => {
            return file::read(path, &only[..], sockets);
        }
        _ => loose.iter().for_each(|(name, bytes)| bundle.add(name, Role::Loose, &mut &bytes[..])),
    }
    bundle.finish(path)
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let found = fs::read_dir(folder).into_iter().flatten().flatten().take(MOST_FILES * 20);
    let mut paths: Vec<PathBuf> = found.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The files of a folder that has two snapshots or more.
pub(crate) fn snapshots_in(folder: &Path) -> Option<Vec<PathBuf>> {
    let is_snapshot = |path: &PathBuf| {
        path.is_file()
            && Input::open(path)
                .and_then(|mut input| input.start())
                .is_ok_and(|start| start.starts_with('{') && file::may_be_snapshot(&start))
    };
    let files = if folder.join("sos_commands").is_dir() || folder.join("self").is_symlink() {
        Vec::new()
    } else {
        entries(folder)
    };
    Some(files.into_iter().take(MOST_FILES).filter(is_snapshot).collect::<Vec<_>>())
        .filter(|snapshots| snapshots.len() > 1)
}

pub(super) fn read_folder(given: &Path, sockets: Sockets) -> anyhow::Result<Capture> {
    if snapshots_in(given).is_some() {
        return Err(Unreadable::new(
            given,
            "it has several snapshots. Give one of them, or compare them with `netdoc doctor --from`",
        )
        .into());
    }
    // An archive unpacks into one folder.
    let root = match &entries(given)[..] {
        [only]
            if only.is_dir()
                && !only.is_symlink()
                && !["proc", "net", "sos_commands"].iter().any(|name| only.ends_with(name)) =>
        {
            only.clone()
        }
        _ => given.to_owned(),
    };
    // A link in a bundle may point at this machine's own /proc.
    let real_root = fs::canonicalize(&root)?;
    let is_inside = |path: &PathBuf| {
        fs::canonicalize(path).is_ok_and(|real| real.starts_with(&real_root) && real.is_file())
    };
    let proc = if root.join("proc").is_dir() { root.join("proc") } else { root.clone() };
    let settings = SYSCTLS.iter().map(|key| proc.join("sys").join(key.replace('.', "/")));
    let commands =
        SOS_FOLDERS.iter().flat_map(|folder| entries(&root.join("sos_commands").join(folder)));
    let mut bundle = Bundle::new(sockets);
    let mut paths: Vec<PathBuf> = PROC_FILES
        .iter()
        .map(|file| proc.join(file))
        .chain(commands)
        .chain(settings)
        .filter(is_inside)
        .collect();
    bundle.is_structured =
        !paths.is_empty() && (root.join("sos_commands").is_dir() || proc.join("sys").is_dir());
    if !bundle.is_structured {
        let loose: Vec<_> = entries(&root)
            .into_iter()
            .filter(|path| is_inside(path) && !paths.contains(path))
            .collect();
        match &loose[..] {
            [only] if paths.is_empty() => return super::capture::read_one(only, sockets),
            _ if loose.len() > MOST_FILES => return Err(too_many_files(given)),
            _ => paths.extend(loose),
        }
    }
    for path in paths {
        let name = path.strip_prefix(&root).unwrap_or(&path).to_string_lossy();
        match (role_of(&name), File::open(&path)) {
            (Some(role), Ok(mut file)) => bundle.add(&name, role, &mut file),
            (Some(_), Err(error)) => bundle
                .notes
                .push(format!("A file was left out: cannot read {name}: {}.", error.kind())),
            (None, _) => {}
        }
    }
    bundle.finish(given)
}
