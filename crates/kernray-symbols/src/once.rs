use std::sync::OnceLock;

/// Like `get_or_init`, for a value that is made in parallel. Two threads may both make it, which
/// avoids a re-entrant deadlock: under rayon a waiting thread runs other jobs, which may ask too.
pub fn racing<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let made = make();
        cell.get_or_init(|| made)
    })
}
