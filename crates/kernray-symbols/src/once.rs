use std::sync::OnceLock;

/// Like `get_or_init`, for a value that is made in parallel. A thread that waits inside rayon runs
/// other jobs meanwhile, and would wait for itself if one of those asked for the same value.
pub fn racing<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let made = make();
        cell.get_or_init(|| made)
    })
}
