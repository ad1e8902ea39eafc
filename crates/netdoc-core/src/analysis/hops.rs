//! Finds routing loops in a list of hops.

/// Paths of different lengths can show one router at two hops, but not at three.
const FEWEST_REPEATS: usize = 3;

/// The routers of a loop, in the order in which a packet meets them. Empty if there is none.
pub(crate) fn repeating<T: PartialEq + Clone>(hops: &[Option<T>]) -> Vec<T> {
    let mut routers = Vec::new();
    for router in hops.iter().flatten() {
        if !routers.contains(router)
            && hops.iter().flatten().filter(|other| *other == router).count() >= FEWEST_REPEATS
        {
            routers.push(router.clone());
        }
    }
    routers
}
