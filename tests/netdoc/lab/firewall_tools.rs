//! Debian's ufw, firewalld and fail2ban, each for one host of the lab.
//!
//! They use their usual paths, which the sandbox covers with copies, so a printed command runs as
//! it is, with [`Host::shell`]. A test can start each tool once. It ends with the test.

use std::fs;
use std::process::Stdio;

use nix::mount::{MsFlags, mount};

use super::{Host, Run, wait_until};

const DBUS: &str = r#"<busconfig>
  <listen>unix:path=/run/dbus/system_bus_socket</listen>
  <policy context="default">
    <allow user="*"/><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
  </policy>
</busconfig>"#;

fn cover(path: &str, with: &str) {
    mount(Some(with), path, None::<&str>, MsFlags::MS_BIND, None::<&str>).expect(path);
}

impl Host {
    /// Runs a command line that must succeed, with a shell's quoting, and returns what it printed.
    #[track_caller]
    pub(crate) fn shell(&self, line: &str) -> String {
        let mut command = self.command("sh", "-ec");
        command.arg(line);
        Run::of(command).expect(0).stdout
    }

    /// Covers a tool's settings with a copy, and keeps the tool from the machine's logs, state and
    /// kernel modules.
    fn isolate_tool(&self, settings: &[&str]) {
        assert_eq!(std::process::id(), 1, "a firewall tool may run only in the sandbox");
        if fs::create_dir("/run/tools").is_ok() {
            for folder in ["/var/log", "/var/lib"] {
                mount(Some("tmpfs"), folder, Some("tmpfs"), MsFlags::empty(), None::<&str>)
                    .unwrap();
            }
            if fs::exists("/sbin/modprobe").unwrap() {
                cover("/sbin/modprobe", "/bin/true");
            }
        }
        for path in settings {
            let copy = format!("/run/tools/{}", path.replace('/', "-"));
            self.tool(&format!("cp -r {path} {copy}"));
            cover(path, &copy);
        }
    }

    /// Enables ufw with Debian's defaults: it denies incoming and routed traffic.
    pub(crate) fn ufw(&self) {
        self.isolate_tool(&["/etc/ufw", "/etc/default"]);
        self.shell(
            "sed -i -E 's/^(IPT_SYSCTL|IPT_MODULES)=.*/\\1=/' /etc/default/ufw
             ufw --force enable",
        );
    }

    /// Starts firewalld with Debian's defaults: every interface is in the zone `public`.
    ///
    /// `files` are paths under /etc/firewalld with their text, such as `zones/office.xml`. They
    /// take much less time than `firewall-cmd`.
    pub(crate) fn firewalld(&self, files: &[(&str, &str)]) {
        self.isolate_tool(&["/etc/firewalld"]);
        for (path, text) in files {
            fs::write(format!("/etc/firewalld/{path}"), text).expect(path);
        }
        fs::create_dir("/run/dbus").unwrap();
        fs::write("/run/dbus/lab.conf", DBUS).unwrap();
        self.command("dbus-daemon", "--nofork --config-file=/run/dbus/lab.conf").spawn().unwrap();
        wait_until("D-Bus", || fs::exists("/run/dbus/system_bus_socket").unwrap());
        self.command("firewalld", "--nofork --nopid --log-target console").spawn().unwrap();
        wait_until("firewalld's rules", || self.tool("nft list chains").contains("INPUT_ZONES"));
        wait_until("firewalld", || self.succeeds("firewall-cmd", "--state"));
    }

    /// Starts fail2ban with these jails: the name, the `banaction` and the TCP port of each.
    ///
    /// No log is written for them. Ban with `fail2ban-client set JAIL banip ADDRESS`.
    pub(crate) fn fail2ban(&self, jails: &[(&str, &str, u16)]) {
        self.isolate_tool(&["/etc/fail2ban"]);
        self.shell("rm -f /etc/fail2ban/jail.d/*; mkdir /var/lib/fail2ban /run/fail2ban");
        fs::write("/var/log/lab.log", "").unwrap();
        let jail = |(name, action, port): &(&str, &str, u16)| {
            format!(
                "[{name}]\nenabled = true\nfilter = pam-generic\nbackend = polling\n\
                 logpath = /var/log/lab.log\nbanaction = {action}\nport = {port}\n"
            )
        };
        fs::write("/etc/fail2ban/jail.local", jails.iter().map(jail).collect::<Vec<_>>().concat())
            .unwrap();
        self.command("fail2ban-server", "-f start").stdout(Stdio::null()).spawn().unwrap();
        wait_until("fail2ban's jails", || {
            let log = fs::read_to_string("/var/log/fail2ban.log").unwrap_or_default();
            jails.iter().all(|(name, ..)| log.contains(&format!("Jail '{name}' started")))
        });
    }

    fn succeeds(&self, program: &str, arguments: &str) -> bool {
        Run::of(self.command(program, arguments)).code == Some(0)
    }
}
