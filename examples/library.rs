//! Takes one of three databases from Rust, beside any `runlock --name database --slots 3 -- ...`.

use std::time::Duration;

fn main() -> Result<(), runlock::Error> {
    let lock = runlock::Lock::named("database")
        .slots(3)
        .wait(Duration::from_secs(60));
    match lock.acquire() {
        Ok(guard) => {
            println!("using test_db_{}", guard.slot().unwrap_or_default());
            guard.release()
        }
        Err(error) if error.is_busy() => {
            println!("all three are in use");
            Ok(())
        }
        Err(error) => Err(error),
    }
}
