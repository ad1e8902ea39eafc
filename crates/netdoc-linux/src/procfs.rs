//! Files under /proc, for the network namespace of the calling thread.

use std::collections::BTreeMap;
use std::fs;

use netdoc_core::{Known, Missing};

use crate::{Context, Result};

pub fn read(path: &str) -> Result<String> {
    let bytes = fs::read(path).doing(format!("read {path}"))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// `/proc/net` itself is the main thread's, which may be in another namespace.
pub fn read_net(name: &str) -> Result<String> {
    let bytes = fs::read(format!("/proc/thread-self/net/{name}"))
        .doing(format!("read /proc/net/{name}"))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Reads `/proc/net/NAME` with one of the core's readers.
pub fn net<T>(name: &str, reader: fn(&str) -> Known<T>) -> Known<T> {
    reader(&read_net(name)?).map_err(|problem| {
        Missing::new(format!("cannot make sense of /proc/net/{name}: {problem}"))
    })
}

/// A value, with tabs turned into blanks. As in sysctl(8), a `/` in a key stands for a dot.
pub fn sysctl(key: &str) -> Result<String> {
    let swap = |c: char| match c {
        '.' => '/',
        '/' => '.',
        other => other,
    };
    let value = read(&format!("/proc/sys/{}", key.chars().map(swap).collect::<String>()))?;
    Ok(value.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// Those of the keys that exist here: a namespace hides some, and old kernels lack some.
pub fn sysctls<K: AsRef<str>>(keys: impl IntoIterator<Item = K>) -> BTreeMap<String, String> {
    keys.into_iter()
        .filter_map(|key| Some((key.as_ref().to_owned(), sysctl(key.as_ref()).ok()?)))
        .collect()
}

/// The values that an environment variable has in this process and its ancestors, where they can be read.
/// sudo and su hide variables from their child, but keep their own.
pub fn inherited_values(variable: &str) -> Vec<String> {
    let parent = |pid: &u32| {
        let status = read(&format!("/proc/{pid}/status")).ok()?;
        status
            .lines()
            .find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
            .filter(|&pid| pid > 0)
    };
    let value = |pid| {
        let environment = read(&format!("/proc/{pid}/environ")).ok()?;
        environment
            .split('\0')
            .find_map(|entry| Some(entry.strip_prefix(variable)?.strip_prefix('=')?.to_owned()))
    };
    let ancestors =
        std::iter::successors(Some(std::os::unix::process::parent_id()), parent).take(64);
    let mut values: Vec<String> =
        std::env::var(variable).into_iter().chain(ancestors.filter_map(value)).collect();
    values.dedup();
    values
}
