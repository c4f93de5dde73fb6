//! Host: answers an instance's loader where the monitor has loaded something other than the kernel did.

use std::os::unix::ffi::OsStrExt;

use sdrad_abi::arch::numbers;
use sdrad_base::os::{self, FileId, objects};
use sdrad_platform::program::Root;

use crate::files::links::PROGRAM;
use crate::task::{Call, Reply};

/// `None` for any other call of the boot.
pub fn answer(call: &mut Call<'_>) -> Option<Reply> {
    match call.number() {
        numbers::SYS_readlink => name_root(call, 0),
        libc::SYS_readlinkat => name_root(call, 1),
        libc::SYS_mmap | libc::SYS_mprotect => place_runtime(call).map(Ok),
        _ => None,
    }
}

/// The loader works out `$ORIGIN` from `/proc/self/exe`. That is another file if a shared library takes the
/// executable's place, or the program was started as `ld.so ./program`.
fn name_root(call: &Call<'_>, path: usize) -> Option<Reply> {
    let (program, ip) = (call.instance().program, call.task.cpu.registers.ip());
    let (loader, _) = program.locate(program.interpreter.as_ref()?.range.start)?;
    let objects = call.instance().mappings().objects().clone();
    objects.iter().find(|it| it.file == Some(loader) && it.range.contains(&ip))?;
    call.text(path).ok().filter(|it| **it == *PROGRAM)?;
    let target = program.locate_root(0).0.path.as_os_str().as_bytes();
    let target = &target[..target.len().min(call.args[path + 2])];
    Some(call.write_many(call.args[path + 1], target).map(|()| target.len()))
}

/// The library that holds the runtime is mapped already, where the monitor expects it.
fn place_runtime(call: &mut Call<'_>) -> Option<usize> {
    let (program, flags) = (call.instance().program, call.int(3));
    let image = matches!(program.root, Root::Host(_)).then_some(&program.executable)?;
    let start = image.range.start;
    let own = os::span(start.wrapping_add(call.space().shift), image.range.len());
    // The loader closes all between the first and the last segment, and then maps those in between.
    if call.number() == libc::SYS_mprotect {
        return (call.int(2) == libc::PROT_NONE && own.contains(&call.args[0])).then_some(0);
    }
    // Since glibc 2.35, the loader first reserves room in which to align a library.
    if flags & libc::MAP_DENYWRITE == 0 {
        let last = objects::segments(&image.headers).last()?;
        let room = (last.p_vaddr + last.p_memsz) as usize + image.alignment();
        return (call.int(2) == libc::PROT_NONE && call.args[1] == room).then_some(own.start);
    }
    let file = FileId::of(&os::status(call.hold(call.int(4)).ok()?.number()).ok()?);
    let address = if flags & libc::MAP_FIXED == 0 { own.start } else { call.args[0] };
    (program.locate(start)?.0 == file && own.contains(&address)).then_some(address)
}
