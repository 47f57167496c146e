//! node_workers
