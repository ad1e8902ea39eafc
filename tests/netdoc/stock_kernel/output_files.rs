//! The protections of sticky folders, which are settings of the whole host.

use std::fs;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};

use nix::sys::stat::Mode;

use crate::lab::{Run, lab};

#[test]
#[ignore = "needs the stock kernel"]
fn no_flag_writes_where_the_kernel_refuses_the_shell() {
    super::require_emulated_machine();
    lab(|lab| {
        for kind in ["symlinks", "regular", "fifos"] {
            lab.client.sysctl(&format!("fs.protected_{kind}"), "1");
        }
        fs::create_dir("/run/sticky").unwrap();
        fs::set_permissions("/run/sticky", fs::Permissions::from_mode(0o1777)).unwrap();
        fs::write("/run/own", "kept").unwrap();
        std::env::set_current_dir("/run/sticky").unwrap();
        for (link, to) in [("netdoc.1", "/run/own"), ("dangling", "/run/new"), ("ours", "netdoc.1")]
        {
            symlink(to, link).unwrap();
        }
        fs::write("file", "kept").unwrap();
        nix::unistd::mkfifo("pipe", Mode::S_IRWXU).unwrap();
        for theirs in ["netdoc.1", "dangling", "file", "pipe"] {
            lchown(theirs, Some(1234), None).unwrap();
        }
        for name in ["netdoc.1", "dangling", "ours", "file", "pipe"] {
            let mut shell = lab.client.command("sh", "-c");
            shell.arg(format!("echo > {name}"));
            Run::of(shell).says("Permission denied");
            lab.client.netdoc(&format!("portcalc -o {name}")).expect(2).says("permission denied");
            for command in ["pcap --dev lo --for 50ms", "craft 10.0.2.2:80 syn"] {
                lab.client
                    .netdoc(&format!("{command} --save {name}"))
                    .expect(2)
                    .says("cannot create");
            }
        }
        lab.client.netdoc("man --dir .").expect(2).says("permission denied");
        assert_eq!(["/run/own", "file"].map(|path| fs::read_to_string(path).unwrap()), ["kept"; 2]);
        assert!(!fs::exists("/run/new").unwrap());
    });
}
