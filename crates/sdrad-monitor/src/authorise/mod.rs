//! Host: holds a domain, or a confined program, to a policy that is narrower than the standard one.
//!
//! Each check looks at the monitor's own copy or descriptor, and the kernel then gets that same
//! copy or descriptor. So another thread cannot change it in between (TOCTOU).

mod asker;
mod files;
mod guards;
mod opening;
mod programs;
mod resolve;
mod sockets;
mod view;

use std::ffi::CString;

use sdrad_abi::syscalls::{Arg, Class};
use sdrad_base::{Error, ErrorKind};
use sdrad_policy::{AccessRequest, Address};

use crate::task::Stop;
pub use asker::{Asker, Held, Opener};
pub use guards::{is_in_proc, is_setting, loaded_file, refuse_loaded, refuse_memory};
pub use opening::{LASTING, known_flags, open};
pub use programs::{locate_program, runnable};
pub use resolve::{Route, real_path, through};
pub use sockets::message;
pub use view::View;

pub type Texts = [Option<CString>; 6];

/// Fails unless the domain's policy allows `call`. It may replace arguments by checked copies.
/// Returns whether the caller must still ask about each path and address that it finds.
#[inline]
pub fn authorise(call: &mut impl Asker) -> Result<bool, Stop> {
    let is_free = matches!(call.row.class, Class::Free | Class::Program) || !call.is_narrow();
    if is_free { Ok(false) } else { by_class(call) }
}

fn by_class(call: &mut impl Asker) -> Result<bool, Stop> {
    if call.is_named(call.number()) {
        let texts = copy_texts(call)?;
        if call.permits(&whole(call, &as_a_rule_sees(call, &texts))) {
            substitute(call, texts);
            return Ok(false);
        }
    }
    match call.row.class {
        Class::Opens | Class::Message => return Ok(true),
        Class::Clone if call.int(0) & libc::CLONE_THREAD != 0 => {
            require(call, &AccessRequest::Threads)
        }
        Class::Free | Class::Program | Class::Clone => Ok(()),
        Class::Whole => as_a_whole(call),
        Class::Object(operand, need, links) => files::on_object(call, operand, need, links),
        Class::ReadLink(operand) => files::read_link(call, operand),
        Class::Attribute => files::on_descriptor(call),
        Class::Make(operand) => files::make(call, operand),
        Class::Remove(operand) => files::remove(call, operand),
        Class::Symlink(operand) => files::symlink(call, operand),
        Class::Rename(from, to) => files::rename(call, from, to),
        Class::Link(from, to) => files::link(call, from, to),
        Class::Socket => sockets::create(call),
        Class::Bind => sockets::bind(call),
        Class::Connect => sockets::connect(call),
        Class::Destination => sockets::destination(call),
        Class::Listen => sockets::listen(call),
        Class::SetOption => sockets::set_option(call),
    }
    .map(|()| false)
}

fn copy_texts(call: &impl Asker) -> Result<Texts, Stop> {
    let mut texts = Texts::default();
    for (index, _) in call.row.args.iter().enumerate().filter(|(_, arg)| **arg == Arg::Text) {
        texts[index] = (call.args[index] != 0).then(|| call.text(index)).transpose()?;
    }
    Ok(texts)
}

/// A rule for a relative path means one from the host's directory, and from no other.
fn as_a_rule_sees(call: &impl Asker, texts: &Texts) -> Texts {
    let mut texts = texts.clone();
    if call.has_moved() {
        let paths = texts
            .iter_mut()
            .enumerate()
            .filter(|(index, _)| call.row.class.may_have_path_at(*index));
        for text in paths
            .filter_map(|(_, text)| text.as_mut())
            .filter(|it| !it.as_bytes().starts_with(b"/"))
        {
            *text = resolve::c_string([b"/proc/self/cwd/", text.as_bytes()].concat());
        }
    }
    texts
}

fn whole<'a>(call: &'a impl Asker, texts: &'a Texts) -> AccessRequest<'a> {
    AccessRequest::Syscall { number: call.number(), args: &call.args, texts }
}

fn substitute(call: &mut impl Asker, texts: Texts) {
    for (index, text) in texts.into_iter().enumerate() {
        if let Some(text) = text {
            call.substitute_text(index, text, None);
        }
    }
}

/// The strings that a rule for the whole call tests. The call uses the same copies from now on.
pub fn pin_texts(call: &mut impl Asker) -> Result<Texts, Stop> {
    let texts = copy_texts(call)?;
    let seen = as_a_rule_sees(call, &texts);
    substitute(call, texts);
    Ok(seen)
}

/// Needs a rule for the system call itself, since no rule for a path or address can describe it.
fn as_a_whole(call: &mut impl Asker) -> Result<(), Stop> {
    let texts = pin_texts(call)?;
    require(call, &whole(call, &texts))
}

/// As [`as_a_whole`], for one step of a call. The domain may have changed the strings since that
/// step read them, so the rule does not see them.
fn require_whole(call: &impl Asker) -> Result<(), Stop> {
    require(call, &whole(call, &Texts::default()))
}

/// Stops the call, unless the domain's policy permits `request`.
pub fn require(call: &impl Asker, request: &AccessRequest<'_>) -> Result<(), Stop> {
    if call.permits(request) { Ok(()) } else { Err(denial(call, request)) }
}

#[cold]
fn denial<A: Asker>(call: &A, request: &AccessRequest<'_>) -> Stop {
    if let Some(errno) = call.errno() {
        return Stop::Errno(errno);
    }
    let (name, [asker, code, learning]) = (call.row.name, A::WORDS);
    let what = format!(
        "{asker} tried to call {name}{}, which its policy does not allow\n  rule: {}",
        argument(request),
        request.rule()
    );
    let or = match request {
        AccessRequest::Lookup(_) | AccessRequest::Write(_) => {
            ", or for a temporary name allow writing its folder"
        }
        _ => "",
    };
    let help = format!(
        "if the {code} should do this, add that rule{or}; {learning} finds all rules at once"
    );
    Error::new(ErrorKind::SyscallDenied, what).help(help).into()
}

/// The domain chooses paths and names, so they are shown escaped.
fn argument(request: &AccessRequest<'_>) -> String {
    match request {
        AccessRequest::Lookup(path)
        | AccessRequest::List(path)
        | AccessRequest::Read(path)
        | AccessRequest::Write(path)
        | AccessRequest::Replace(path)
        | AccessRequest::Exec(path)
        | AccessRequest::Confined(path) => format!(" on {path:?}"),
        AccessRequest::Connect(address) | AccessRequest::Listen(address) => match address {
            Address::Internet(address) => format!(" with {address}"),
            Address::Unix(path) => format!(" with {path:?}"),
            Address::Abstract(name) => format!(" with \"@{}\"", name.escape_ascii()),
        },
        AccessRequest::Socket(libc::AF_UNIX) => " for a Unix socket".to_owned(),
        AccessRequest::Socket(libc::AF_INET) => " for IPv4".to_owned(),
        AccessRequest::Socket(_) => " for IPv6".to_owned(),
        AccessRequest::Threads => " to start a thread".to_owned(),
        AccessRequest::Syscall { args, texts, .. } => match texts.iter().flatten().next() {
            Some(text) => format!(" with {text:?}"),
            None => {
                let show = |value: usize| match i32::try_from(value as isize) {
                    Ok(small) => small.to_string(),
                    Err(_) => format!("{value:#x}"),
                };
                format!("({}, {}, {}, ..)", show(args[0]), show(args[1]), show(args[2]))
            }
        },
    }
}
