//! Host: tells an instance's loader where its executable is.
//!
//! The loader works out `$ORIGIN` from `/proc/self/exe`. That is another file if a shared library takes the
//! executable's place, or the program was started as `ld.so ./program`.

use std::os::unix::ffi::OsStrExt;

use super::open::PROGRAM;
use crate::task::{Call, Reply};

/// `None` unless the call is the loader's own question.
pub fn answer(call: &Call<'_>) -> Option<Reply> {
    let path =
        [libc::SYS_readlink, libc::SYS_readlinkat].iter().position(|it| *it == call.number())?;
    let (program, ip) = (call.instance().program, call.task.cpu.registers.ip());
    let (loader, _) = program.locate(program.interpreter.as_ref()?.range.start)?;
    let objects = call.instance().mappings().objects().clone();
    objects.iter().find(|it| it.file == Some(loader) && it.range.contains(&ip))?;
    call.text(path).ok().filter(|it| **it == *PROGRAM)?;
    let target = program.executable.path.as_os_str().as_bytes();
    let target = &target[..target.len().min(call.args[path + 2])];
    Some(call.write_many(call.args[path + 1], target).map(|()| target.len()))
}
