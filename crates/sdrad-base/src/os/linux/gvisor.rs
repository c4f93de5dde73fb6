//! Host: recognises gVisor.

/// Whether gVisor stands in for the kernel. It gives every sandbox the same date of build.
pub fn is_gvisor() -> bool {
    nix::sys::utsname::uname().is_ok_and(|it| it.version() == "#1 SMP Sun Jan 10 15:06:54 PST 2016")
}
