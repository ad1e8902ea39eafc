//! What a process's cgroups and mounts say about its container.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// With the pod's id.
    Pod,
    /// With its id of 64 digits.
    Container,
    /// Of LXC or systemd-nspawn, with its name.
    Machine,
}

fn container_id(path: &str) -> Option<&str> {
    path.split(|c: char| !c.is_ascii_hexdigit()).find(|digits| digits.len() == 64)
}

/// From `/proc/PID/cgroup`.
pub fn of_cgroups(text: &str) -> Option<(Kind, String)> {
    text.lines().find_map(|line| {
        let path = line.splitn(3, ':').nth(2)?;
        let after = |mark: &str| path.rsplit_once(mark)?.1.split(['/', '.']).next();
        let machine = after("/lxc.payload.").or(after("/lxc/")).or(after("machine.slice/machine-"));
        let (kind, name) =
            match (after("pod").filter(|_| path.contains("kubepods")), container_id(path)) {
                (Some(pod), _) => (Kind::Pod, pod),
                (None, Some(id)) => (Kind::Container, id),
                (None, None) => (Kind::Machine, machine?),
            };
        Some((kind, name.replace(r"\x2d", "-")))
    })
}

/// From `/proc/PID/mountinfo`. A runtime mounts these files from a folder that has the id in its name.
pub fn of_mounts(text: &str) -> Option<(Kind, String)> {
    text.lines().find_map(|line| {
        let mut paths = line.split(' ').skip(3);
        let (source, target) = (paths.next()?, paths.next()?);
        if !["/etc/hostname", "/etc/hosts", "/etc/resolv.conf"].contains(&target) {
            return None;
        }
        let pod = source.split_once("/pods/").and_then(|(_, rest)| rest.split('/').next());
        let found =
            pod.map(|id| (Kind::Pod, id)).or(container_id(source).map(|id| (Kind::Container, id)));
        found.map(|(kind, id)| (kind, id.into()))
    })
}

/// From Docker's `config.v2.json`.
pub fn docker_name(text: &str) -> Option<String> {
    let settings: serde_json::Value = serde_json::from_str(text).ok()?;
    Some(settings["Name"].as_str()?.trim_start_matches('/').into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runtime_is_recognised() {
        let id = "3f".repeat(32);
        let container = Some((Kind::Container, id.clone()));
        for (path, expected) in [
            (format!("/system.slice/docker-{id}.scope"), container.clone()),
            (format!("/docker/{id}"), container.clone()),
            (format!("/machine.slice/libpod-{id}.scope/container"), container.clone()),
            (format!("/kubepods/burstable/pod1a-2b/{id}"), Some((Kind::Pod, "1a-2b".into()))),
            (
                format!("/kubepods.slice/kubepods-pod1a_2b.slice/crio-{id}.scope"),
                Some((Kind::Pod, "1a_2b".into())),
            ),
            ("/lxc.payload.web/init.scope".into(), Some((Kind::Machine, "web".into()))),
            (
                r"/machine.slice/machine-my\x2ddb.scope".into(),
                Some((Kind::Machine, "my-db".into())),
            ),
            ("/user.slice/session-3.scope".into(), None),
        ] {
            assert_eq!(of_cgroups(&format!("0::{path}\n")), expected, "{path}");
        }
        assert_eq!(
            of_mounts(&format!("1 2 8:1 /var/lib/docker/containers/{id}/hosts /etc/hosts rw")),
            container
        );
        assert_eq!(of_mounts(&format!("1 2 8:1 / /var/lib/docker/overlay2/{id}/merged rw")), None);
    }
}
