//! Runs async tests on tokio.

use std::time::Duration;

use crate::PATIENCE;

/// Runs a test on this thread, where it may also `spawn_local`.
pub fn block_on<T>(test: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    tokio::task::LocalSet::new().block_on(&runtime.enable_all().build().unwrap(), test)
}

/// As [`wait_until`](crate::wait_until), but lets the thread's other tasks run.
pub async fn until(mut is_so: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !is_so().await {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    (tokio::time::timeout(PATIENCE, waiting).await).expect("it never happened");
}
