//! Host: runs a new instance to its `main`, and takes its first snapshot.

use std::ffi::c_int;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use sdrad_base::Error;
use sdrad_base::os::{self, Errno};
use sdrad_platform::runtime::{self, stack};
use sdrad_platform::{Entry, Exit, MemoryGuard, arch};

use crate::audit::hooks;
use crate::instance::{Config, Shape};
use crate::loader::{self, StartUp};
use crate::runner::coverage::Coverage;
use crate::runner::setup::Setup;
use crate::runner::surroundings::Surroundings;
use crate::runner::{Executable, Purpose, Runner};
use crate::task::{Baseline, Halt, Phase, Supervisor, Task};

/// Room below `main` for the `exit` that follows a `pthread_exit` of the calling thread.
const EXIT_FRAMES: usize = 512;

impl Runner {
    pub(super) fn boot(
        shape: Shape,
        supervisor: Arc<dyn Supervisor>,
    ) -> Result<Box<Runner>, Error> {
        let program = &runtime::get()?.program;
        let surroundings = Arc::new(Surroundings::now(&MemoryGuard::host()?));
        let start_up =
            StartUp::new(program, shape.isolation.reads_host, surroundings.variables.clone());
        let instance = loader::reserve(shape, program, &start_up)?;
        let space = Arc::clone(instance.space());
        let guard = space.open().inspect_err(|_| space.close())?;
        let (caller, range) = (Arc::clone(&instance.threads.caller), &program.executable.range);
        // From here on, dropping the runner cleans up.
        let mut runner = Box::new(Runner {
            task: Task::new(&guard, instance, caller, supervisor),
            entry: Entry::default(),
            executable: Executable {
                host: range.start,
                shift: space.shift,
                size: range.len(),
                direct_size: 0,
            },
            mailbox: space.arena.mailbox().start,
            config: Config::bare(shape),
            baseline: Baseline::default(),
            calls: 0,
            calls_at_reset: 0,
            misses_before: 0,
            is_dirty: false,
            is_broken: false,
            purpose: Purpose::Call,
            setup: Setup::new(surroundings),
            start_up,
            coverage: Coverage::default(),
            has_checkpoint: false,
            errno: 0,
            copies_input: false,
            reply_at: 0,
        });
        runner.run_to_main(&guard).map(|()| runner)
    }

    /// Boots the instance again, at the same addresses and with its buffers and grants. It must
    /// have been reset.
    pub(super) fn boot_again(&mut self) -> Result<(), Error> {
        let (config, guard) = (self.config.clone(), self.space().open()?);
        self.is_broken = true;
        self.configure(&Config::bare(config.shape))?;
        self.instance().vm.memory(&guard).start_over().map_err(Error::no_mapping)?;
        *self.instance().probes() = Default::default();
        Baseline::forget(&mut self.task);
        stack::with_room(|| self.run_to_main(&guard))??;
        self.configure(&config).map(|()| self.is_broken = false)
    }

    fn run_to_main(&mut self, guard: &MemoryGuard) -> Result<(), Error> {
        let task = &mut self.task;
        task.cpu.control().begin_call(guard.thread().tid());
        task.phase = Phase::Boot;
        let (ip, sp) = loader::load(&task.instance, guard, &mut self.start_up)?;
        let registers = &mut task.cpu.registers;
        registers.set_ip(ip);
        registers.set_sp(sp);
        registers.set_thread_pointer(0).map_err(Error::no_mapping)?;
        let outcome = task.serve(guard, Exit::Interrupted);
        task.leave();
        let parked = match outcome {
            Err(Halt::Failed(error)) => Err(error),
            Err(Halt::Finished | Halt::Parked) => {
                task.await_idle_threads(crate::task::PATIENCE);
                task.park_threads()
            }
            Ok(_) => Err(Error::invalid("it left the gate")),
        };
        match parked {
            Ok(parked) => task.keep_threads(parked),
            Err(_) if task.is_starved() => return Err(Error::no_mapping(Errno(libc::ENOMEM))),
            Err(error) => return Err(error.during_boot(task.instance.process().last_words.take())),
        }
        task.phase = Phase::Normal;
        let (instance, registers) = (&task.instance, &task.cpu.registers);
        let stack_top = os::page_down(registers.sp().wrapping_sub(EXIT_FRAMES));
        let gate_sp = loader::facts(instance) + offset_of!(sdrad_sys::Instance, gate_sp);
        instance
            .vm
            .memory(guard)
            .write(gate_sp, &stack_top.wrapping_sub(arch::CALL_FRAME).to_ne_bytes())?;
        self.coverage = Coverage::start(instance, guard)?;
        instance.vm.memory(guard).take_snapshot().map_err(Error::no_mapping)?;
        if !instance.process().entropy.is_seeded() {
            instance.vm.memory(guard).note_boot();
        }
        hooks::lull_all(instance.subject(guard)).map_err(Error::no_mapping)?;
        instance.needs_audit.store(false, Relaxed);
        task.cpu.control().end_call();
        self.entry = Entry {
            call: instance.relocate(sdrad_sys::sdrad_instance_call as *const ()),
            stack: *instance.stack_top.get_or_init(|| stack_top),
            thread_pointer: registers.thread_pointer(),
        };
        // The hypercall that ends the boot passes the address of `errno`.
        let errno = registers.syscall_argument(0);
        self.errno =
            if instance.arena().owns(&os::span(errno, size_of::<c_int>())) { errno } else { 0 };
        instance.resources().descriptors.keep_open_files();
        self.baseline = Baseline::take(&mut self.task);
        self.setup.note_boot(&self.start_up);
        Ok(())
    }
}
