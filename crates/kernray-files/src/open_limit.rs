/// Raises the soft limit on open files to the hard limit. Returns whether it rose.
#[cfg(unix)]
pub fn raise_open_limit() -> bool {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    current != maximum && setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).is_ok()
}

#[cfg(not(unix))]
pub fn raise_open_limit() -> bool {
    false
}
