//! Host: the function behind each [`Handler`] of the table.

mod callbacks;
mod clocks;
mod control;
mod data;
mod descriptors;
mod directory;
mod identity;
mod ioctl;
mod limits;
mod locks;
mod mappings;
pub mod open;
pub mod origin;
mod own_proc;
mod own_stack;
pub mod pass_through;
mod scheduling;
mod service;
mod signals;
mod sigwait;
pub mod spawn;
mod threads;
mod timers;
mod transmit;
mod umask;
mod waiting;

use std::sync::Arc;

use sdrad_abi::syscalls::Handler;
use sdrad_base::{Error, os};

use crate::data::RobustList;
use crate::task::{Call, Halt, Reply, Stop};
pub use descriptors::create as create_descriptor;
pub use signals::after_broken_pipe;
pub use waiting::waits_for_futex;

/// Applies the domain's own directory, descriptor numbers and limits to a call's arguments.
pub fn adapt(call: &mut Call<'_>) -> Result<(), Stop> {
    directory::anchor(call)?;
    if call.row.class.takes_path() { Ok(()) } else { limits::enforce(call) }
}

/// `read` and its kin.
#[inline]
fn receive(call: &mut Call<'_>) -> Reply {
    let descriptor = call.hold(call.int(0))?;
    if let Some(reader) = &descriptor.description.signals {
        return sigwait::read_records(call, reader);
    }
    if let Some(view) = descriptor.description.view {
        own_proc::before_read(call, &descriptor, view)?;
    }
    call.forward()
}

#[inline]
pub fn run(handler: Handler, call: &mut Call<'_>) -> Reply {
    match handler {
        Handler::Receive => receive(call),
        Handler::Send => transmit::send(call),
        Handler::SendVector => transmit::send_vector(call),
        Handler::SendMessage => transmit::send_message(call),
        Handler::ReceiveMessage => transmit::receive_message(call),
        Handler::Messages => transmit::several_messages(call),
        Handler::Break => mappings::set_break(call),
        Handler::Map => mappings::map(call),
        Handler::Unmap => mappings::unmap(call),
        Handler::Protect => mappings::protect(call),
        Handler::Remap => mappings::remap(call),
        Handler::Advise => mappings::advise(call),
        Handler::Inspect => mappings::inspect(call),
        Handler::Open => open::open(call),
        Handler::Truncate => open::truncate(call),
        Handler::Close => descriptors::close(call),
        Handler::CloseRange => descriptors::close_range(call),
        Handler::DuplicateTo => descriptors::duplicate_to(call),
        Handler::Pair => descriptors::pair(call),
        Handler::Socket => descriptors::socket(call),
        Handler::Bind => descriptors::bind(call),
        Handler::Accept => descriptors::accept(call),
        Handler::Fcntl => control::fcntl(call),
        Handler::Ioctl => ioctl::ioctl(call),
        Handler::SocketOption => control::socket_option(call),
        Handler::Futex => waiting::futex(call),
        Handler::Poll => waiting::poll(call),
        Handler::Select => waiting::select(call),
        Handler::Epoll => waiting::epoll(call),
        Handler::Watch => waiting::watch(call),
        Handler::Sleep => clocks::sleep(call),
        Handler::Queue => descriptors::open_queue(call),
        Handler::List => own_proc::list(call),
        Handler::Suspend => waiting::suspend(call),
        Handler::SignalAction => signals::action(call),
        Handler::SignalMask => signals::mask(call),
        Handler::SignalsPending => signals::pending(call),
        Handler::SignalStack => signals::alternate_stack(call),
        Handler::SignalReturn => signals::return_from_handler(call),
        Handler::Kill => signals::send(call),
        Handler::SignalWait => sigwait::wait(call),
        Handler::SignalDescriptor => sigwait::open(call),
        Handler::IntervalTimer => timers::interval(call),
        Handler::CpuTime => clocks::read(call),
        Handler::Timer => timers::posix(call),
        Handler::Clone => threads::clone(call),
        Handler::Exit => threads::exit(call),
        Handler::ThreadId => threads::identify(call),
        Handler::ThreadPointer => identity::thread_pointer(call),
        Handler::Prctl => identity::prctl(call),
        Handler::Umask => umask::set(call),
        Handler::Make => umask::make(call),
        Handler::ChangeDirectory => directory::change(call),
        Handler::DirectoryName => directory::name(call),
        Handler::Privileged => identity::privileged(call),
        Handler::Credentials => identity::credentials(call),
        Handler::Limits => limits::swap(call),
        Handler::Affinity => scheduling::affinity(call),
        Handler::Priority => scheduling::priority(call),
        Handler::Scheduler => scheduling::scheduler(call),
        Handler::MemoryPolicy => scheduling::memory_policy(call),
        Handler::Random => identity::random(call),
        Handler::Spawn => spawn::start(call),
        Handler::Wait => spawn::wait(call),
        Handler::Relocate => mappings::relocate(call),
        Handler::Service => service::request(call),
        Handler::Data => data::request(call),
        Handler::Duplicate => descriptors::duplicate(call, 0, false),
        // The kernel's list for the calling thread is the host's.
        Handler::RobustList => {
            // glibc gives the caller's list during the boot, and locks with its other id.
            let is_by_hand = call.task.is_caller() && !call.booting();
            let alias = is_by_hand.then(|| os::pid() as u32);
            call.task.state.robust_list = RobustList { head: call.args[0], alias };
            Ok(0)
        }
        Handler::Child => Arc::clone(&call.task.supervisor).request(call),
        Handler::Ready if call.booting() => Err(Stop::Halt(Halt::Finished)),
        Handler::Ready => Err(Stop::Errno(libc::ENOSYS)),
        Handler::WritableSize => Ok(call.instance().mappings().writable_size()),
        Handler::Panic => Err(Error::panicked(call.instance().message(call.guard)).into()),
        Handler::InvalidValue => {
            let reason = call.instance().message(call.guard);
            Err(Error::invalid(reason.as_deref().unwrap_or("it is malformed")).into())
        }
        Handler::Callback => callbacks::request(call),
    }
}
