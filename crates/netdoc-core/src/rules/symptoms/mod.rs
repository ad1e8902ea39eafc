pub(super) mod idle_close_race;
pub(super) mod unexplained_failures;
