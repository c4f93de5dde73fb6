//! Host: the programs that a domain has started.

mod children;
mod entrance;
pub mod launch;
mod pidfd;

use libc::pid_t;

pub use children::{Children, Program, Selection};
pub use entrance::{Entrance, Refusal};
pub use pidfd::Change;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Group {
    Hosts,
    Own,
    /// Its own group, in a new session.
    Session,
    /// The group of another of the domain's processes.
    Joins(pid_t),
}
