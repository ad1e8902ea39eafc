//! What needs a kernel with netem, or a whole host to spoil. `.ci/run` runs these one at a time
//! under `.ci/stock-kernel`.

mod host_limits;
mod netem;

#[test]
#[ignore = "needs the stock kernel"]
fn a_firewall_drop_is_traced_by_name() {
    crate::lab::lab(|lab| assert_eq!(crate::trace::a_firewall_drop_is_named(lab), 25));
}
