//! Reverse names, looked up on threads that nobody waits for.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::thread;

use netdoc_core::evidence::path::Path;

const MOST_LOOKUPS: usize = 512;

#[derive(Default)]
pub(super) struct Names(HashMap<IpAddr, Arc<OnceLock<String>>>);

impl Names {
    pub(super) fn look_up(&mut self, address: IpAddr) {
        if self.0.len() < MOST_LOOKUPS && !self.0.contains_key(&address) {
            let name = self.0.entry(address).or_default().clone();
            let look_up = move || dns_lookup::lookup_addr(&address).map(|found| name.set(found));
            thread::Builder::new().spawn(look_up).ok();
        }
    }

    /// Adds the names whose lookups have finished.
    pub(super) fn add_to(&self, path: &mut Path) {
        let rejecting = path.rejection.iter_mut().map(|rejection| &mut rejection.by);
        for node in path.hops.iter_mut().flat_map(|hop| &mut hop.nodes).chain(rejecting) {
            node.name = node.address.and_then(|address| self.0.get(&address)?.get().cloned());
        }
    }
}
