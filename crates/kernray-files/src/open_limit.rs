/// Lets this process hold as many files open as the system allows. Returns whether that is more.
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
