//! Host: the files in `/proc/self` that tell of what the monitor keeps for a domain.
//!
//! The domain gets a file in memory, which is written afresh for each read from its start. For a
//! folder it gets the real one, and the monitor answers the calls that list it.

use std::ffi::{CStr, CString, c_int};
use std::fs::{self, File};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;

use nix::unistd::{Whence, lseek};
use sdrad_abi::arch::numbers;
use sdrad_base::os::{self, Errno};

use super::{limits, own_stack};
use crate::authorise;
use crate::files::links;
use crate::files::{Description, Descriptor, View};
use crate::signals::bit;
use crate::task::{Call, INVALID, Reply, Stop};

const FOLDERS: [&str; 3] = ["fd", "fdinfo", "task"];
const GONE: Stop = Stop::Errno(libc::ESRCH);

/// The path to use instead, if this one holds the id of a domain's thread or descriptor, or starts
/// from one of [`FOLDERS`]. `directory` is the domain's number.
pub fn redirect(call: &mut Call<'_>, directory: RawFd, path: &CStr) -> Option<CString> {
    let path = path.to_bytes();
    let rest = match path {
        [] => return None,
        [b'/', ..] => match path.strip_prefix(b"/proc/thread-self/") {
            Some(rest) => rest.starts_with(b"fd").then_some(rest)?.to_vec(),
            None => links::in_process(path)?.to_vec(),
        },
        _ if directory < 0 => return None,
        _ => match call.hold(directory).ok()?.description.view? {
            View::Folder(folder) => [folder.as_bytes(), b"/", path].concat(),
            _ => return None,
        },
    };
    let mut steps: Vec<String> = str::from_utf8(&rest).ok()?.split('/').map(Into::into).collect();
    let number = steps.get(1)?.parse().ok()?;
    // No file has a negative number as its name.
    let real = match &*steps[0] {
        "task" => call.instance().threads.find(number).map_or(number, |it| it.control.host_tid()),
        "fdinfo" => call.hold(number).map_or(-1, |it| it.number()),
        "fd" => number,
        _ => return None,
    };
    steps[1] = real.to_string();
    CString::new(format!("/proc/self/{}", steps.join("/"))).ok()
}

/// What the domain gets for a file that it has opened to read.
pub fn replace(
    call: &Call<'_>,
    opened: Descriptor,
    status: &libc::stat,
    flags: c_int,
) -> Result<Descriptor, Stop> {
    static DEVICE: LazyLock<Option<u64>> =
        LazyLock::new(|| fs::metadata("/proc/self").ok().map(|it| it.dev()));
    let is_in_proc = flags & libc::O_PATH == 0 && Some(status.st_dev) == *DEVICE;
    let view = match is_in_proc.then(|| view_of(call, &opened)).flatten() {
        Some(view) => view,
        None => return Ok(opened),
    };
    let file = match view {
        View::Folder(_) => os::duplicate(opened.number(), 0)?,
        _ => {
            let file = os::memory_file(c"proc")?;
            fill(call, &file, view).map(|()| file.into())?
        }
    };
    Ok(Descriptor::new(file, Description { view: Some(view), ..Description::default() }))
}

fn view_of(call: &Call<'_>, opened: &Descriptor) -> Option<View> {
    let path = authorise::real_path(opened.number()).ok()??;
    let rest = str::from_utf8(links::in_process(path.as_os_str().as_bytes())?).ok()?;
    let threads = &call.instance().threads;
    let (thread, name) = match rest.strip_prefix("task/").and_then(|it| it.split_once('/')) {
        Some((tid, name)) => {
            let tid: c_int = tid.parse().ok()?;
            (threads.all().into_iter().find(|it| it.control.host_tid() == tid)?, name)
        }
        None => (threads.caller.clone(), rest),
    };
    match name {
        "maps" => Some(View::Maps),
        "limits" => Some(View::Limits),
        "status" => Some(View::Status(thread.tid.load(SeqCst))),
        "comm" if thread.name().is_some() => Some(View::Name),
        _ => FOLDERS.into_iter().find(|it| *it == name).map(View::Folder),
    }
}

/// Call this before the kernel gets a read of `descriptor`.
#[cold]
pub fn before_read(call: &Call<'_>, descriptor: &Descriptor, view: View) -> Result<(), Stop> {
    let Some(file) = descriptor.file() else { return Ok(()) };
    let offset = match call.number() {
        libc::SYS_read | libc::SYS_readv => os::offset(descriptor.number())? as usize,
        _ => call.args[3],
    };
    if offset == 0 { fill(call, file, view) } else { Ok(()) }
}

fn fill(call: &Call<'_>, file: &File, view: View) -> Result<(), Stop> {
    let text = match view {
        View::Maps => own_stack::maps(call.instance())?,
        View::Limits => limits(call)?.into_bytes(),
        View::Status(tid) => status(call, tid)?.into_bytes(),
        View::Name => {
            let name = call.instance().threads.caller.name().clone().unwrap_or_default();
            [name.as_bytes(), b"\n"].concat()
        }
        View::Folder(_) => return Ok(()),
    };
    os::check_file_size(text.len() as u64)?;
    let written = file.write_all_at(&text, 0).and_then(|()| file.set_len(text.len() as u64));
    Ok(written.map_err(Errno::from)?)
}

fn read_text(path: &str) -> Result<String, Errno> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}

/// After its heading the file has a line for each resource, in columns of fixed widths.
fn limits(call: &Call<'_>) -> Result<String, Stop> {
    let hosts = read_text("/proc/self/limits")?;
    let mut lines = hosts.split_inclusive('\n');
    let mut text = lines.next().unwrap_or_default().to_owned();
    for (resource, line) in (0..).zip(lines) {
        let show =
            |it| if it == libc::RLIM_INFINITY { "unlimited".into() } else { format!("{it}") };
        let [soft, hard] = limits::get(call, resource)?.map(show);
        let (name, unit) = line.get(..26).zip(line.get(68..)).ok_or(Errno(libc::EIO))?;
        text += &format!("{name}{soft:20} {hard:20} {unit}");
    }
    Ok(text)
}

fn status(call: &Call<'_>, tid: c_int) -> Result<String, Stop> {
    let instance = call.instance();
    let thread = instance.threads.find(tid).ok_or(GONE)?;
    let real = read_text(&format!("/proc/self/task/{}/status", thread.control.host_tid()))
        .or_else(|_| read_text("/proc/self/status"))?;
    let is_caller = tid == instance.threads.caller.tid.load(SeqCst);
    let (actions, umask) = {
        let actions = instance.process().actions.clone();
        (actions, call.task.resources().settings.umask)
    };
    let ignores_pipe = actions.get(libc::SIGPIPE).ignores(libc::SIGPIPE);
    let (sizes, size) =
        (instance.mappings().sizes(), |it: usize| Some(format!("{:8} kB", it >> 10)));
    let set = |signals: u64| Some(format!("{signals:016x}"));
    let own = |field: &str| match field {
        "Name" => thread.name().as_ref().map(|name| name.to_string_lossy().into_owned()),
        "Umask" => umask.map(|mask| format!("{mask:04o}")),
        "Pid" => Some(if is_caller { os::pid() } else { tid }.to_string()),
        "Threads" => Some(instance.threads.ids().len().to_string()),
        "VmSize" => size(sizes.mapped),
        "VmData" => size(sizes.data.saturating_sub(instance.stack.len())),
        "SigPnd" => set(thread.pending.load(SeqCst) & !instance.shared_signals()),
        "ShdPnd" => set(instance.shared_signals()),
        "SigBlk" => set(thread.blocked.load(SeqCst)),
        "SigIgn" => set(actions.ignored() | (u64::from(ignores_pipe) * bit(libc::SIGPIPE))),
        "SigCgt" => set(actions.caught()),
        _ => None,
    };
    let line = |line: &str| match line.split_once(':').and_then(|it| Some((it.0, own(it.0)?))) {
        Some((field, value)) => format!("{field}:\t{value}\n"),
        None => line.to_owned(),
    };
    Ok(real.split_inclusive('\n').map(line).collect())
}

/// `getdents64` and `getdents`. As in the kernel's `fd`, the offset of an entry is its number plus 2.
pub fn list(call: &mut Call<'_>) -> Reply {
    let descriptor = call.hold(call.int(0))?;
    let (Some(View::Folder(folder)), Some(file)) = (descriptor.description.view, descriptor.file())
    else {
        return call.forward();
    };
    let numbers = match folder {
        "task" => call.instance().threads.ids(),
        _ => call.task.resources().descriptors.numbers(),
    };
    let kind = match folder {
        "task" => libc::DT_DIR,
        "fd" => libc::DT_LNK,
        _ => libc::DT_REG,
    };
    let dots = [(0, ".".into(), libc::DT_DIR), (1, "..".into(), libc::DT_DIR)];
    let named = numbers.into_iter().map(|it| (i64::from(it) + 2, it.to_string(), kind));
    let (mut bytes, mut next) = (Vec::new(), os::offset(file.as_raw_fd())?);
    for (offset, name, kind) in dots.into_iter().chain(named) {
        if offset < next {
            continue;
        }
        let entry = entry(offset + 1, &name, kind, call.number() == numbers::SYS_getdents);
        if bytes.len() + entry.len() > call.args[2] as u32 as usize {
            if bytes.is_empty() {
                return Err(INVALID);
            }
            break;
        }
        bytes.extend(entry);
        next = offset + 1;
    }
    call.write_many(call.args[1], &bytes)?;
    lseek(file, next, Whence::SeekSet).map_err(Errno::from)?;
    Ok(bytes.len())
}

/// A `linux_dirent64`, or the old form, which has the kind in its last byte.
fn entry(next: i64, name: &str, kind: u8, is_old: bool) -> Vec<u8> {
    let length = (20 + name.len()).next_multiple_of(8);
    let mut entry = [next.to_ne_bytes(); 2].concat();
    entry.extend((length as u16).to_ne_bytes());
    entry.extend((!is_old).then_some(kind).iter().chain(name.as_bytes()));
    entry.resize(length, 0);
    entry[length - 1] = if is_old { kind } else { 0 };
    entry
}
