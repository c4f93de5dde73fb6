//! Host: a platform that runs no code. A test plays the domain's part, and sees what would have
//! reached the kernel.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_long};
use std::ops::Range;
use std::sync::Arc;

use sdrad_abi::mode::Backend;
use sdrad_base::os::{self, Errno, WRITABLE, page_size};
use sdrad_base::{Access, Error};
use sdrad_platform::arch::Registers;
use sdrad_platform::interrupt::ThreadControl;
use sdrad_platform::mailbox::Sender;
use sdrad_platform::seam::{
    AddressSpace, Context, Features, Parts, Platform, Pointers, Start, Store, Strength,
};
use sdrad_platform::{
    Arena, Cause, CodePolicy, Exit, Fault, Isolation, MemoryGuard, Pages, Secrecy, Source, Space,
    runtime,
};

use crate::instance::{Instance, Shape};
use crate::task::{Call, Halt, Reply, Stop, Supervisor, Task};

thread_local! {
    static FORWARDED: RefCell<Vec<[usize; 7]>> = const { RefCell::new(Vec::new()) };
    /// What the kernel answers to each call.
    pub static ANSWER: Cell<isize> = const { Cell::new(0) };
}

/// The calls that the kernel would have got since the last look, each with its number first.
pub fn forwarded() -> Vec<[usize; 7]> {
    FORWARDED.take()
}

struct Fake;

impl Platform for Fake {
    fn backend(&self) -> Backend {
        Backend::Auto
    }

    fn create(&self, _: Parts) -> Result<Arc<dyn AddressSpace>, Error> {
        Ok(Arc::new(Fake))
    }

    fn strength(&self, _: &Isolation) -> Strength {
        Strength::default()
    }
}

// SAFETY: its contexts run no code, and make no system call.
unsafe impl AddressSpace for Fake {
    fn protect(&self, pages: &Pages<'_>, protection: c_int) -> Result<(), Errno> {
        pages.protect(protection, None)
    }

    fn advise(&self, pages: &Pages<'_>, advice: c_int) -> Result<(), Errno> {
        pages.advise(advice)
    }

    fn clear(&self, pages: &Pages<'_>) -> Result<(), Errno> {
        pages.clear()
    }

    fn map(&self, pages: &Pages<'_>, source: &Source<'_>, protection: c_int) -> Result<(), Errno> {
        pages.map(source, protection, None)
    }

    fn alias(&self, from: &Pages<'_>, to: &Pages<'_>) -> Result<(), Errno> {
        to.alias(from)
    }

    fn new_context(self: Arc<Self>, _: &Arc<ThreadControl>, _: &mut Registers) -> Box<dyn Context> {
        Box::new(Fake)
    }

    fn features(&self) -> Features {
        Features::default()
    }

    fn abandon(&self) {}

    fn close(&self) {}
}

impl Context for Fake {
    fn enter(&mut self, _: &MemoryGuard, _: &mut Registers, _: Start<'_>) -> Result<Exit, Error> {
        Ok(Exit::Returned(0))
    }

    fn resume(&mut self, _: &MemoryGuard, _: &mut Registers, _: Store<'_>) -> Result<Exit, Error> {
        Ok(Exit::Returned(0))
    }

    unsafe fn forward(
        &mut self,
        _: &MemoryGuard,
        call: [usize; 7],
        _: Pointers,
    ) -> Result<isize, Error> {
        FORWARDED.with_borrow_mut(|all| all.push(call));
        Ok(ANSWER.get())
    }
}

/// A domain with no children and no further threads.
impl Supervisor for Fake {
    fn request(&self, _: &mut Call<'_>) -> Reply {
        Err(Stop::Errno(libc::ENOSYS))
    }

    fn has_children(&self) -> bool {
        false
    }

    fn end_children(&self) {}

    fn run_thread(&self, _: Task, _: [usize; 2], _: &Sender<Result<c_int, Error>>) {}
}

/// A thread of an instance that has only `memory` mapped.
pub struct Guest {
    pub task: Task,
    pub memory: Range<usize>,
    pub guard: MemoryGuard,
}

impl Guest {
    pub fn new() -> Guest {
        let isolation = Isolation {
            reaches_kernel: false,
            platform: &Fake,
            code: CodePolicy::Scanned,
            secrecy: Secrecy::Open,
            reads_host: true,
        };
        let shape = Shape {
            isolation,
            stack_size: page_size(),
            address_space: 1 << 30,
            forwards_logs: false,
        };
        let arena = Arena::reserve(shape.address_space, shape.stack_size, 0).unwrap();
        let memory = os::span(arena.usable.start, 4 * page_size());
        let space = Space::new(arena, isolation, 0).unwrap();
        let guard = space.open().unwrap();
        let instance =
            Instance::new(space, shape, &runtime::get().unwrap().program, memory.clone());
        assert!(instance.vm.memory(&guard).map(&memory, WRITABLE, None).is_ok());
        instance.vm.memory(&guard).open_mailbox().unwrap();
        let caller = Arc::clone(&instance.threads.caller);
        Guest { task: Task::new(&guard, instance, caller, Arc::new(Fake)), memory, guard }
    }

    /// Returns what the domain finds in its result register, or why it is rewound.
    pub fn syscall(&mut self, number: c_long, arguments: &[usize]) -> Result<c_long, Error> {
        let arguments = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        self.task.cpu.registers.set_syscall(number, arguments);
        self.stop(Exit::Syscall).map(|()| self.task.cpu.registers.result() as c_long)
    }

    pub fn write_fault(&mut self, address: usize, cause: Cause) -> Result<(), Error> {
        let access = Some(Access::Write);
        self.stop(Exit::Fault(Fault { signal: libc::SIGSEGV, code: 0, address, access, cause }))
    }

    pub fn stop(&mut self, exit: Exit) -> Result<(), Error> {
        let outcome = self.task.serve(&self.guard, exit);
        self.task.cpu.leave();
        match outcome {
            Ok(_) => Ok(()),
            Err(Halt::Failed(error)) => Err(error),
            Err(Halt::Finished | Halt::Parked) => panic!("the thread has ended"),
        }
    }
}
