//! Host: answers the hypercalls by which a domain drives its child domains. Nothing in a request is
//! trusted.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::mem::{self, offset_of};
use std::ops::Range;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sdrad_abi::mode::Access;
use sdrad_abi::nesting::{ChildRequest, FAILED};
use sdrad_abi::protocol::{INLINE, Input, Mailbox, status};
use sdrad_abi::transfer::{self, Transfer};
use sdrad_base::{Error, os};
use sdrad_platform::mailbox::Sender;
use sdrad_policy::Options;

use crate::instance::Instance;
use crate::runner::Purpose;
use crate::sandbox::child::Child;
use crate::sandbox::{Brake, Sandbox, lineage};
use crate::task::{Call, FAULT, INVALID, Phase, Reply, Stop, Supervisor, Task};

/// Room for the largest policy.
const MAX_OPTIONS: usize = 2 << 20;

/// The inner error is the child's, which its parent gets to handle.
type Outcome = Result<Result<usize, Error>, Stop>;

/// The children of one instance, by number.
#[derive(Default)]
pub struct Tree(Mutex<BTreeMap<usize, Branch>>);

struct Branch {
    child: Arc<Mutex<Child>>,
    /// It is needed while another thread has the child's lock.
    brake: Arc<Brake>,
}

impl Supervisor for Tree {
    fn request(&self, call: &mut Call<'_>) -> Reply {
        if call.task.phase != Phase::Normal {
            return Err(Stop::Errno(libc::EPERM));
        }
        let request = ChildRequest::from_number(call.args[0]).ok_or(INVALID)?;
        let (id, words): (_, [usize; 6]) = (call.args[1], call.read(call.args[2])?);
        let outcome = match request {
            ChildRequest::Create => self.create(call, words[0], words[1])?,
            ChildRequest::Fetch => {
                let answer = call.task.state.answer.get(..words[1]).ok_or(INVALID)?;
                return call.write_many(words[0], answer).map(|()| 0);
            }
            ChildRequest::Cancel => {
                let brake = os::lock(&self.0).get(&id).map(|it| Arc::clone(&it.brake));
                return brake.map(|it| it.cancel(words[0] != 0)).map(|()| 0).ok_or(INVALID);
            }
            _ => {
                let child = os::lock(&self.0).get(&id).map(|it| Arc::clone(&it.child));
                let child = child.ok_or(INVALID)?;
                let child = &mut *child.try_lock().map_err(|_| Stop::Errno(libc::EBUSY))?;
                if request == ChildRequest::Drop {
                    os::lock(&self.0).remove(&id);
                }
                if request == ChildRequest::Release {
                    child.sandbox.release_brake();
                    let brake = child.sandbox.brake(false);
                    os::lock(&self.0).entry(id).and_modify(|it| it.brake = brake);
                }
                carry_out(call, child, request, words)?
            }
        };
        outcome.or_else(|error| match error.pass_outward() {
            Ok(error) => Err(error.into()),
            Err(error) => Ok(answer(call, &error)? | FAILED),
        })
    }

    fn has_children(&self) -> bool {
        !os::lock(&self.0).is_empty()
    }

    fn end_children(&self) {
        let children = mem::take(&mut *os::lock(&self.0));
        drop(children);
    }

    fn run_thread(&self, task: Task, words: [usize; 2], started: &Sender<Result<c_int, Error>>) {
        crate::run::thread::run(task, words, started);
    }
}

impl Tree {
    pub fn supervisor() -> Arc<dyn Supervisor> {
        Arc::new(Tree::default())
    }

    fn create(&self, call: &mut Call<'_>, start: usize, length: usize) -> Outcome {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(1);
        if length > MAX_OPTIONS {
            return Err(INVALID);
        }
        let options =
            Options::from_bytes(&call.read_many(start, length)?, call.instance()).ok_or(INVALID)?;
        Ok(lineage::child_of(call.task, options).map(|mut sandbox| {
            let id = NEXT_ID.fetch_add(1, Relaxed);
            let brake = sandbox.brake(false);
            let child = Arc::new(Mutex::new(Child::new(sandbox)));
            os::lock(&self.0).insert(id, Branch { child, brake });
            id
        }))
    }
}

/// Leaves `value` for the domain to fetch, and returns its length.
fn answer(call: &mut Call<'_>, value: &impl Transfer) -> Reply {
    call.task.state.answer = transfer::to_bytes(value).map_err(Error::invalid_input)?;
    Ok(call.task.state.answer.len())
}

fn carry_out(
    call: &mut Call<'_>,
    child: &mut Child,
    request: ChildRequest,
    words: [usize; 6],
) -> Outcome {
    Ok(match request {
        ChildRequest::Create | ChildRequest::Fetch | ChildRequest::Cancel => return Err(INVALID),
        ChildRequest::Release => Ok(0),
        ChildRequest::Deadline => {
            let left = (words[0] != usize::MAX).then(|| Duration::from_nanos(words[0] as u64));
            child.sandbox.set_deadline(left.and_then(|left| Instant::now().checked_add(left)));
            Ok(0)
        }
        ChildRequest::Call | ChildRequest::Destroy | ChildRequest::Proceed => {
            return step(call, child, request, words);
        }
        ChildRequest::SetUp => {
            let [address, size, function, ..] = words;
            let is_parents = size == 0 || call.instance().arena().owns(&os::span(address, size));
            let (function, input) =
                (function.wrapping_sub(call.space().shift), Input { address, size, wire: [0; 2] });
            (is_parents && child.add_step(function, input)).then_some(Ok(0)).ok_or(INVALID)?
        }
        ChildRequest::Drop => child.when_idle(call.task, Sandbox::close),
        ChildRequest::Reset => child.when_idle(call.task, Sandbox::reset),
        ChildRequest::Checkpoint => child.when_idle(call.task, Sandbox::checkpoint),
        ChildRequest::Start => child.sandbox.start().map(usize::from),
        ChildRequest::Reject => {
            Err(child.fail(Error::invalid("its parent has refused what it sent")))
        }
        ChildRequest::Size => Ok(child.instance().map_or(0, |it| it.mappings().writable_size())),
        ChildRequest::Status => Ok(answer(call, &child.status())?),
        ChildRequest::Copy => {
            let from = os::span(words[0], words[1]);
            let holder = child.holder_of(&from).ok_or(FAULT)?;
            Ok(if words[2] == 0 { 0 } else { copy_up(call, holder, &from, words[2])? })
        }
        ChildRequest::Grant => {
            let access =
                *[Access::None, Access::Read, Access::Write].get(words[1]).ok_or(INVALID)?;
            let (from, region) =
                (words[0] as u64, call.instance().grantee.region(words[0] as u64, Access::None)?);
            match child
                .sandbox
                .grantee()
                .and_then(|grantee| region.grant(grantee, access, Some(from)))
            {
                Ok((id, range)) => Ok(answer(call, &(id, range.start))?),
                Err(error) => Err(error),
            }
        }
    })
}

fn step(
    call: &mut Call<'_>,
    child: &mut Child,
    request: ChildRequest,
    words: [usize; 6],
) -> Outcome {
    let [address, size, start, end, mailbox, function] = words;
    let is_parents = |range: Range<usize>| range.is_empty() || call.instance().arena().owns(&range);
    if start > end || !is_parents(os::span(address, size)) || !is_parents(start..end) {
        return Err(FAULT);
    }
    let in_host = ptr::without_provenance(function.wrapping_sub(call.space().shift));
    let purpose =
        if request == ChildRequest::Destroy { Purpose::Destructor } else { Purpose::Call };
    let function = (request != ChildRequest::Proceed).then_some((in_host, purpose));
    let input = Input { address, size, wire: [start, end] };
    let stepped = child
        .sandbox
        .start()
        .and_then(|_| child.under(call.task, |child| child.step(function, &input)));
    if let (Ok(status), Some(instance)) = (&stepped, child.instance()) {
        let length = offset_of!(Mailbox, inline) + (status >> status::BITS).min(INLINE);
        copy_up(call, instance, &os::span(instance.arena().mailbox().start, length), mailbox)?;
    }
    // No real result is so long that its status could have the `FAILED` bit.
    Ok(stepped.map(|status| status & (FAILED - 1)))
}

/// Copies from a child to its parent.
fn copy_up(call: &Call<'_>, child: &Instance, from: &Range<usize>, to: usize) -> Reply {
    if to == 0 {
        return Err(FAULT);
    }
    call.target(to, from.len())?;
    let _childs_guard = child.space().open()?;
    (from.is_empty() || call.space().copy_in(call.guard, from, to)).then_some(0).ok_or(FAULT)
}
