//! pytest_workers
