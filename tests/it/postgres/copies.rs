//! What happens to a run's database.

use super::shop::*;

#[test]
fn every_run_starts_from_the_seed_rows_and_its_database_is_dropped_if_it_passes() {
    let Some(shop) = Shop::new() else { return };
    shop.check_out("other");
    let suite = format!("{PRINT_DATABASE}; {ADD_ROW}; {PRINT_ROWS}");
    for worktree in ["main", "main", "other"] {
        let output = printed(shop.run("", &suite).dir(worktree));
        let (name, rows) = output.split_once('\n').unwrap();
        assert_eq!(rows, "seed\ntest");
        shop.await_dropped(name);
    }
    assert_eq!(shop.setups(), 1);
}
