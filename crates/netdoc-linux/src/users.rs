//! Acting as another user.

use std::ffi::CString;
use std::path::PathBuf;

use nix::unistd::{self, Gid, Uid, User};

use crate::{Context, Errno, Error, Result};

#[derive(Debug, Clone)]
pub struct Account {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
    /// None for a number that no account has, as is usual in containers.
    pub(crate) name_and_home: Option<(String, PathBuf)>,
}

impl Account {
    pub fn find(name_or_uid: &str) -> Result<Self> {
        let (action, uid) = (format!("run as {name_or_uid}"), name_or_uid.parse().ok());
        // To the kernel, the largest number means "do not change it".
        let uid = uid.filter(|&uid| uid != u32::MAX).map(Uid::from_raw);
        let user = uid.map_or_else(|| User::from_name(name_or_uid), User::from_uid).ok().flatten();
        match (user, uid) {
            (Some(User { name, uid, gid, dir, .. }), _) => {
                let in_c = CString::new(name.as_str()).unwrap_or_default();
                let groups = unistd::getgrouplist(&in_c, gid).doing(action)?;
                Ok(Self { uid, gid, groups, name_and_home: Some((name, dir)) })
            }
            (None, Some(uid)) => {
                Ok(Self { uid, gid: uid.as_raw().into(), groups: Vec::new(), name_and_home: None })
            }
            (None, None) => Err(Error::new(action, Errno::ESRCH).because("there is no such user")),
        }
    }

    /// Switches to this user permanently. It only makes system calls, so it is safe after a fork.
    pub(crate) fn adopt(&self) -> nix::Result<()> {
        if self.uid != unistd::geteuid() {
            unistd::setgroups(&self.groups)?;
            unistd::setgid(self.gid)?;
        }
        unistd::setuid(self.uid)
    }
}

/// Files and sockets that `open` creates belong to this user and group, if this process may act for
/// them.
pub fn on_behalf_of<T>((uid, gid): (u32, u32), open: impl FnOnce() -> T) -> T {
    let (own_group, own_user) = (unistd::setfsgid(gid.into()), unistd::setfsuid(uid.into()));
    let opened = open();
    unistd::setfsuid(own_user);
    unistd::setfsgid(own_group);
    opened
}
