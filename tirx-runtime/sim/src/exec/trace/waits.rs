//! Finds the longest chain of clusters that wait for each other, as for a semaphore or a lock.
//!
//! A cluster that polls an address again has waited for the first write to it since its last poll.
//! It is then one link further along than the cluster that wrote.

use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Waits {
    /// By address: the clusters that have polled it since it was last written.
    waiters: FxHashMap<u64, Vec<u64>>,
    /// By address and cluster: the links that its next poll gives it, once there has been a write.
    offers: FxHashMap<(u64, u64), Option<u64>>,
    /// By cluster.
    links: FxHashMap<u64, u64>,
}

impl Waits {
    pub fn poll(&mut self, cluster: u64, address: u64) {
        match self.offers.insert((address, cluster), None) {
            Some(None) => return,
            Some(Some(offer)) => {
                let links = self.links.entry(cluster).or_default();
                *links = offer.max(*links);
            }
            None => {}
        }
        self.waiters.entry(address).or_default().push(cluster);
    }

    pub fn write(&mut self, cluster: u64, address: u64) {
        let links = self.links.get(&cluster).copied().unwrap_or_default();
        for waiter in self.waiters.remove(&address).unwrap_or_default() {
            self.offers.insert((address, waiter), Some(links + u64::from(waiter != cluster)));
        }
    }

    pub fn longest_chain(&self) -> u64 {
        self.links.values().copied().max().unwrap_or_default()
    }
}
