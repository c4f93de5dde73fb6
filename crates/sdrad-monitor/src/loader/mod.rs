//! Host: loads the program into an instance, as the kernel loads a program.

mod library;
mod start_up;

use std::ffi::c_int;
use std::fs::File;
use std::mem::offset_of;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use sdrad_base::os::{self, WRITABLE, objects};
use sdrad_base::{Error, ErrorKind};
use sdrad_guest::life;
use sdrad_platform::code::loaded;
use sdrad_platform::program::{Image, Program, Root};
use sdrad_platform::{Arena, MemoryGuard, Source, Space, arch};

use crate::instance::{Instance, Shape};
use crate::vm::{Library, Memory, Refusal};
pub use library::host_symbol_at;
pub use start_up::StartUp;

/// Room for the frames of `main`, which stay below the arguments.
const MAIN_FRAMES: usize = 8 << 10;

/// Keeps a write that runs off the stack's top away from the program.
const GAP: usize = 1 << 20;

/// Makes an instance with nothing mapped.
pub fn reserve(
    shape: Shape,
    program: &'static Program,
    start_up: &StartUp,
) -> Result<Arc<Instance>, Error> {
    let arena =
        Arena::reserve(shape.address_space, shape.stack_size, shape.isolation.platform.annex())?;
    let stack_size: usize =
        [shape.stack_size, MAIN_FRAMES, start_up.size()].map(os::page_up).iter().sum();
    let stack = os::span(arena.usable.start, stack_size);
    let base = (stack.end + GAP).next_multiple_of(program.executable.alignment());
    let space =
        Space::new(arena, shape.isolation, base.wrapping_sub(program.executable.range.start))?;
    Ok(Instance::new(space, shape, program, stack))
}

/// The address of the instance's `sdrad_instance`.
pub fn facts(instance: &Instance) -> usize {
    instance.relocate(&raw const sdrad_sys::sdrad_instance)
}

/// Maps the program and its stack. Returns the first instruction and stack pointer.
pub fn load(
    instance: &Instance,
    guard: &MemoryGuard,
    start_up: &mut StartUp,
) -> Result<(usize, usize), Error> {
    os::random_bytes(&mut start_up.random).map_err(|errno| {
        Error::new(ErrorKind::Unsupported, format!("getrandom failed: {errno}"))
            .help("allow the call in any seccomp filter")
    })?;
    let (program, stack) = (instance.program, &instance.stack);
    let relocate = |address: usize| address.wrapping_add(instance.space().shift);
    let base = relocate(program.executable.range.start);
    let open = |image: &Image| -> Result<File, Error> {
        let file = program.open(&image.name, false);
        file.unwrap_or_else(|| Err(sdrad_platform::program::outside_executable())).map(File::from)
    };
    let executable = open(&program.executable)?;
    let (root, roots_shift) = program.locate_root(instance.space().shift);
    let host = matches!(program.root, Root::Host(_)).then(|| open(root)).transpose()?;
    let interpreter = program.interpreter.as_ref().map(open).transpose()?;
    let entry = relocate((sdrad_sys::sdrad_instance_start as *const ()).addr());
    let constructor = match program.root {
        Root::Own => 0,
        _ => relocate((sdrad_sys::sdrad_library_start as *const ()).addr()),
    };

    let memory = &mut instance.vm.memory(guard);
    let mut map = || -> Result<(usize, usize), Refusal> {
        memory.open_mailbox()?;
        memory.map(stack, WRITABLE, None)?;
        map_image(memory, &program.executable, &executable, base)?;
        let roots_base = root.range.start.wrapping_add(roots_shift);
        host.iter().try_for_each(|file| map_image(memory, root, file, roots_base))?;
        let appendix = library::append(memory, program, root, roots_base)?;
        memory.start_heap(appendix.end + GAP);
        let (mut first, mut interpreter_base) = (entry, 0);
        if let Some((image, file)) = program.interpreter.as_ref().zip(interpreter.as_ref()) {
            interpreter_base = memory.find_room(image.range.len())?.start;
            map_image(memory, image, file, interpreter_base)?;
            first = interpreter_base + image.entry;
        }

        for (offset, value) in [
            (offset_of!(sdrad_sys::Instance, main), relocate((life::main as *const ()).addr())),
            (
                offset_of!(sdrad_sys::Instance, finalise),
                relocate((life::finalise as *const ()).addr()),
            ),
            (
                offset_of!(sdrad_sys::Instance, unwound),
                relocate((life::unwound as *const ()).addr()),
            ),
            (offset_of!(sdrad_sys::Instance, start), instance.arena().whole.start),
            (offset_of!(sdrad_sys::Instance, end), instance.arena().buffers.end),
            (offset_of!(sdrad_sys::Instance, mailbox), instance.arena().mailbox().start),
            (offset_of!(sdrad_sys::Instance, inbox), instance.arena().inbox.start),
            (offset_of!(sdrad_sys::Instance, library_path), appendix.path),
            (offset_of!(sdrad_sys::Instance, constructor), constructor),
        ] {
            memory.write(facts(instance) + offset, &value.to_ne_bytes())?;
        }

        let sp = (stack.end - start_up.size()) & !(arch::STACK_ALIGNMENT - 1);
        let placed: [(u64, usize); 4] = [
            (libc::AT_PHDR, appendix.headers.start),
            (libc::AT_PHNUM, appendix.headers.len() / size_of::<libc::Elf64_Phdr>()),
            (libc::AT_BASE, interpreter_base),
            (libc::AT_ENTRY, entry),
        ];
        memory.write(sp, &start_up.lay_out(sp, &placed))?;
        Ok((first, sp))
    };
    map().map_err(Error::from)
}

fn map_image(
    memory: &mut Memory<'_>,
    image: &Image,
    file: &File,
    base: usize,
) -> Result<(), Refusal> {
    // Holes between the segments are taken too, as the loader would take them.
    memory.map(&os::span(base, image.range.len()), libc::PROT_NONE, None)?;
    for header in objects::segments(&image.headers) {
        let start = base + header.p_vaddr as usize;
        let (file_end, end) = (start + header.p_filesz as usize, start + header.p_memsz as usize);
        let mut zeros = os::page_down(start)..os::page_up(end);
        if header.p_filesz > 0 {
            let offset = os::page_down(header.p_offset as usize);
            let source = Source::file(libc::MAP_PRIVATE, file.as_raw_fd(), offset);
            zeros.start = os::page_up(file_end);
            let pages = os::page_down(start)..zeros.start;
            let executable = header.p_flags & libc::PF_X != 0;
            match executable.then(|| Library::of(file, memory.code_policy)).transpose()?.flatten() {
                Some(library) => {
                    memory.map_library(&pages, protection(header), &source, &library)?
                }
                None => memory.map(&pages, protection(header), Some(&source))?,
            }
            if end > file_end && header.p_flags & libc::PF_W != 0 {
                memory.write(file_end, &vec![0; zeros.start - file_end])?;
            }
        }
        if !zeros.is_empty() {
            memory.map(&zeros, protection(header), None)?;
        }
    }
    memory.add_object(loaded::describe(file.as_raw_fd(), os::span(base, image.range.len()))?);
    Ok(())
}

fn protection(header: &libc::Elf64_Phdr) -> c_int {
    [(libc::PF_R, libc::PROT_READ), (libc::PF_W, libc::PROT_WRITE), (libc::PF_X, libc::PROT_EXEC)]
        .into_iter()
        .filter(|(flag, _)| header.p_flags & flag != 0)
        .fold(0, |all, (_, right)| all | right)
}
