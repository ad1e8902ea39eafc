//! The formats that netdoc stores.

pub(crate) mod pairs;
