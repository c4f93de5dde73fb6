//! Host or domain: what a domain may ask of the kernel, as its author says it.

use std::fmt;
use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use sdrad_base::Error;

use crate::address::Address;
use crate::record::Record;
use crate::rule::{Access, Rule};
use crate::syscall::Syscall;
use crate::terms::{Base, Lent, Terms};
use crate::{AsDescriptor, Rules, explain, least_rules, number_of};

/// What a domain may ask of the kernel: which files, addresses and system calls.
///
/// Start from [`standard`](Policy::standard) or [`deny_all`](Policy::deny_all), add rules,
/// and give the result to [`Builder::policy`](struct.Builder.html#method.policy). Rules only add, and
/// their order does not matter. What no rule allows fails the call with
/// [`SyscallDenied`](sdrad_base::ErrorKind::SyscallDenied). A bad rule fails `build` with
/// [`InvalidValue`](sdrad_base::ErrorKind::InvalidValue).
///
/// ```
/// use sdrad::{Domain, ErrorKind, Policy};
///
/// let policy = Policy::deny_all().allow_read("/dev/null");
/// let mut domain = Domain::builder().policy(policy).build()?;
/// assert!(domain.call(|| std::fs::File::open("/dev/null").is_ok())?);
///
/// let error = domain.call(|| std::fs::File::open("/dev/zero").is_ok()).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::SyscallDenied);
/// # Ok::<(), sdrad::Error>(())
/// ```
///
/// # Paths
///
/// A rule's path is resolved once, from the current folder and through its links, when the
/// policy first passes `build` or [`check`](Policy::check). Clones share the result, so a
/// link that changes later moves no rule. Adding a rule makes a new policy, which resolves
/// its paths anew. A rule also lets the domain look up each folder and link on its way.
///
/// Clones are cheap. `Display` explains the policy in words that may change between releases.
#[derive(Clone, Default)]
#[must_use]
pub struct Policy(Arc<Inner>);

#[derive(Clone, Default)]
struct Inner {
    terms: Terms,
    compiled: OnceLock<Arc<Rules>>,
}

impl Policy {
    /// Allows ordinary use of files, the network and threads. This is the default.
    ///
    /// Starting a program, and using a descriptor of the host's, still need a rule.
    pub fn standard() -> Policy {
        Policy::default()
    }

    /// Allows only memory management, time, randomness, the descriptors that the domain holds,
    /// and the like: no files, network or threads.
    pub fn deny_all() -> Policy {
        Policy::default().edit(|terms| terms.base = Base::DenyAll)
    }

    /// Allows what [`standard`](Policy::standard) does, and records what domains use of it,
    /// for [`learned`](Policy::learned). Clones share the record.
    ///
    /// Learn only from input that you trust. The record holds 8 MiB. What comes after that
    /// is left out of it, with a warning through `tracing`.
    ///
    /// ```
    /// use sdrad::{Domain, Policy};
    ///
    /// let policy = Policy::learning();
    /// let mut domain = Domain::builder().policy(policy.clone()).build()?;
    /// domain.call(|| std::fs::File::open("/dev/null").is_ok())?;
    /// assert_eq!(policy.learned(), Policy::deny_all().allow_read("/dev/null"));
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    pub fn learning() -> Policy {
        Policy::default().edit(|terms| terms.base = Base::Learning(Record::default()))
    }

    /// The least policy, based on [`deny_all`](Policy::deny_all), that allows what domains
    /// have done so far under this [`learning`](Policy::learning) one. Any other policy has
    /// learned nothing.
    ///
    /// Call it while the run's files are still in place. Making a link, renaming a file, or making
    /// one with a random name becomes a rule to write to its folder. The errno is kept.
    /// Lent descriptors are left out, and so is connecting to port 0.
    pub fn learned(&self) -> Policy {
        Policy::deny_all().edit(|terms| {
            terms.errno = self.0.terms.errno;
            if let Base::Learning(record) = &self.0.terms.base {
                terms.rules = least_rules(record);
            }
        })
    }

    /// Reads the text of a policy file, whose format `docs/policies.md` describes. Relative
    /// paths stay relative to the current folder.
    ///
    /// ```
    /// use sdrad::Policy;
    ///
    /// let policy = Policy::from_toml("version = 1\nread = ['/usr/share']")?;
    /// assert_eq!(policy, Policy::deny_all().allow_read("/usr/share"));
    /// # Ok::<(), sdrad::PolicyError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the text is over 1 MiB, is not TOML, has a key or value that its version does not
    /// know, or has a rule that is bad on any machine. It does not look at the rules' files.
    #[cfg(feature = "file")]
    pub fn from_toml(text: &str) -> Result<Policy, crate::PolicyError> {
        crate::file::parse(text, Path::new("")).map(Policy::with_terms)
    }

    /// Reads a policy file. Relative paths in it start from the file's folder.
    ///
    /// # Errors
    ///
    /// As [`from_toml`](Policy::from_toml), and if it is not a readable, regular file in
    /// UTF-8, or in UTF-16 with a byte order mark.
    #[cfg(feature = "file")]
    pub fn from_file(path: impl AsRef<Path>) -> Result<Policy, crate::PolicyError> {
        crate::file::load(path.as_ref()).map(Policy::with_terms)
    }

    /// The text from which [`from_toml`](Policy::from_toml) gives an equal policy.
    ///
    /// # Errors
    ///
    /// If no file can say it: the policy is learning, lends a descriptor, has a bad rule or
    /// a name that is not UTF-8, or needs more than 1 MiB.
    #[cfg(feature = "file")]
    pub fn to_toml(&self) -> Result<String, crate::PolicyError> {
        crate::file::write(&self.0.terms)
    }

    /// Lets the domain learn whether exactly this path exists, and its metadata, as `stat`,
    /// `access` and `readlink` do.
    ///
    /// The path may be missing. Opening it then fails with `ENOENT`, and is not denied.
    pub fn allow_lookup(self, path: impl AsRef<Path>) -> Policy {
        self.with(Rule::Path(Access::Lookup, path.as_ref().into()))
    }

    /// Lets the domain open one folder and read the names in it. What they name needs rules of its own.
    pub fn allow_list(self, folder: impl AsRef<Path>) -> Policy {
        self.with(Rule::Path(Access::List, folder.as_ref().into()))
    }

    /// Lets the domain read a file, or a folder and all below it. The path must exist.
    pub fn allow_read(self, path: impl AsRef<Path>) -> Policy {
        self.with(Rule::Path(Access::Read, path.as_ref().into()))
    }

    /// Lets the domain read, create, change and remove a file, or a folder and all below it.
    /// The path may be missing if its folder exists.
    ///
    /// Putting a link or a renamed file at a path needs a rule for a folder above it.
    pub fn allow_write(self, path: impl AsRef<Path>) -> Policy {
        self.with(Rule::Path(Access::Write, path.as_ref().into()))
    }

    /// Lets the domain start one program, with any arguments. The file must exist, and `PATH`
    /// is not searched.
    ///
    /// The program runs outside the policy, with all the rights of the process, so a
    /// [hardened](struct.Builder.html#method.hardened) domain refuses this rule. See
    /// [`allow_confined`](Policy::allow_confined) for one that stays under it.
    pub fn allow_exec(self, program: impl AsRef<Path>) -> Policy {
        self.with(Rule::Path(Access::Exec, program.as_ref().into()))
    }

    /// Lets the domain start one program, or any below a folder, under this policy. All that the program
    /// starts in turn stays under it too, and ends with the program. Hardened domains accept this rule.
    ///
    /// ```
    /// use std::process::Command;
    /// use sdrad::{Domain, Policy};
    ///
    /// let policy = Policy::deny_all().allow_read("/dev/null").deny_with_errno(libc::EACCES);
    /// let mut domain = Domain::builder().policy(policy.allow_confined("/bin/cat")).build()?;
    /// let can_read = |file: &str| Command::new("/bin/cat").arg(file).status().unwrap().success();
    /// assert_eq!(domain.call(|| ["/dev/null", "/etc/passwd"].map(can_read))?, [true, false]);
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    pub fn allow_confined(self, program: impl AsRef<Path>) -> Policy {
        self.with(Rule::Path(Access::Confined, program.as_ref().into()))
    }

    /// As [`allow_confined`](Policy::allow_confined), but the program may do only what both this policy and
    /// `narrower` allow. That holds whatever other rules name the program.
    pub fn allow_confined_to(self, program: impl AsRef<Path>, narrower: Policy) -> Policy {
        self.with(Rule::ConfinedTo(program.as_ref().into(), narrower.terms().to_narrower()))
    }

    /// Lets the domain connect, or send datagrams, to exactly this address and port. The
    /// port must not be 0.
    pub fn allow_connect(self, address: SocketAddr) -> Policy {
        self.with(Rule::Connect(Address::internet(address)))
    }

    /// Lets the domain bind to exactly this address and port, and accept any peer there.
    ///
    /// Nothing is a wildcard: port 0 allows asking for port 0, for which the kernel picks one.
    pub fn allow_listen(self, address: SocketAddr) -> Policy {
        self.with(Rule::Listen(Address::internet(address)))
    }

    /// Lets the domain connect, or send datagrams, to a Unix socket, which may be missing.
    /// A name that starts with `@` is abstract.
    pub fn allow_connect_unix(self, path: impl AsRef<Path>) -> Policy {
        self.with(Rule::Connect(Address::unix(path.as_ref())))
    }

    /// Lets the domain listen on a Unix socket, and write to or remove the file at that path.
    /// A name that starts with `@` is abstract.
    ///
    /// Its folder must exist, unless a rule lets the domain make it.
    pub fn allow_listen_unix(self, path: impl AsRef<Path>) -> Policy {
        self.with(Rule::Listen(Address::unix(path.as_ref())))
    }

    /// Lets the domain start threads, and read the kernel's files that glibc consults for
    /// them: the lists of CPUs, and the overcommit setting.
    pub fn allow_threads(self) -> Policy {
        self.with(Rule::Threads)
    }

    /// Lets the domain make any `ioctl` on the files that it holds, as the library of a camera, a GPU
    /// or another device does. Without it, a request that the monitor does not know gives `ENOTTY`.
    ///
    /// Such a domain runs in a [process of its own](enum.Backend.html), where the kernel can reach only
    /// its memory. Protection keys, and hardened and private domains, refuse this rule. The device's
    /// path needs a rule too, unless the policy is the [standard](Policy::standard) one.
    pub fn allow_devices(self) -> Policy {
        self.with(Rule::Devices)
    }

    /// Lets the domain use `io_uring`, under the same terms as [`allow_devices`](Policy::allow_devices).
    ///
    /// The monitor does not see what a ring does, so no rule for paths or addresses holds for that.
    pub fn allow_io_uring(self) -> Policy {
        self.with(Rule::IoUring)
    }

    /// Allows a system call whenever its tests hold, whatever paths or addresses it names.
    ///
    /// No rule opens a call that could harm the host, such as `ptrace`, and naming one fails
    /// `build`. The rules for one call may differ in their values without limit, but may have
    /// only 16 shapes. A shape is the choice of arguments, masks and bounds.
    pub fn allow_syscall(self, call: Syscall) -> Policy {
        self.with(Rule::Syscall(call))
    }

    /// Lets the domain use a descriptor of the host's, under the same number.
    ///
    /// The policy and its domains keep `descriptor` alive. To go on using it in the host,
    /// lend it in an [`Arc`].
    pub fn lend(self, descriptor: impl AsDescriptor + Send + Sync + 'static) -> Policy {
        let number = number_of(&descriptor);
        let lent = Lent { number, _owner: Arc::new(AssertUnwindSafe(Box::new(descriptor))) };
        self.edit(|terms| terms.lent.push(lent))
    }

    /// Makes a system call that lacks a rule fail with `errno`, so that the library goes on and the
    /// domain keeps its state. It is one of Linux's numbers, from 1 to 4095.
    pub fn deny_with_errno(self, errno: i32) -> Policy {
        self.edit(|terms| terms.errno = Some(errno))
    }

    /// Validates the rules and resolves their paths, as `build` does, but starts no domain and
    /// needs no protection keys.
    ///
    /// # Errors
    ///
    /// [`InvalidValue`](sdrad_base::ErrorKind::InvalidValue), naming a bad rule.
    /// [`Unsupported`](sdrad_base::ErrorKind::Unsupported) on a target with no back end.
    pub fn check(&self) -> Result<(), Error> {
        self.compile().map(drop)
    }

    /// The rules in the form that the monitor uses. Clones of a policy share the result.
    #[doc(hidden)]
    pub fn compile(&self) -> Result<Arc<Rules>, Error> {
        if let Some(rules) = self.0.compiled.get() {
            return Ok(Arc::clone(rules));
        }
        let rules = Arc::new(Rules::new(&self.0.terms, None)?);
        Ok(Arc::clone(self.0.compiled.get_or_init(|| rules)))
    }

    /// The rules of a child: what both this policy and its parent's rules allow.
    #[doc(hidden)]
    #[cfg(has_back_end)]
    pub fn within(&self, outer: Option<Arc<Rules>>) -> Result<Rules, Error> {
        Rules::new(&self.0.terms, Some(outer.unwrap_or_default()))
    }

    pub(crate) fn with_terms(terms: Terms) -> Policy {
        Policy(Arc::new(Inner { terms, compiled: OnceLock::new() }))
    }

    pub(crate) fn terms(&self) -> &Terms {
        &self.0.terms
    }

    fn with(self, rule: Rule) -> Policy {
        self.edit(|terms| terms.rules.extend([rule]))
    }

    fn edit(mut self, change: impl FnOnce(&mut Terms)) -> Policy {
        let inner = Arc::make_mut(&mut self.0);
        inner.compiled.take();
        change(&mut inner.terms);
        self
    }
}

/// Policies are equal if they have the same base, errno and descriptors, and the same rules
/// as they were spelt.
impl PartialEq for Policy {
    fn eq(&self, other: &Policy) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.terms == other.0.terms
    }
}

impl Eq for Policy {}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Terms { base, rules, lent, errno } = &self.0.terms;
        f.debug_struct("Policy")
            .field("base", base)
            .field("rules", rules)
            .field("lent", lent)
            .field("errno", errno)
            .finish()
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        explain::explain(&self.0.terms, self.0.compiled.get().map(Arc::as_ref), f)
    }
}
