//! Compiler: the macros. They are documented here, where their examples can run.

#[cfg_attr(not(has_back_end), path = "portable_loader.rs")]
mod loader;
pub mod loading;
pub mod support;

/// Implements [`Transfer`](trait@crate::Transfer) for a struct or an enum.
///
/// ```
/// #[derive(Debug, PartialEq, sdrad::Transfer)]
/// enum Tree<T> {
///     Leaf(T),
///     Branch(Vec<Tree<T>>),
/// }
///
/// let grow = || Tree::Branch(vec![Tree::Leaf(1), Tree::Leaf(2)]);
/// assert_eq!(sdrad::Domain::new().call(grow)?, grow());
/// # Ok::<(), sdrad::Error>(())
/// ```
///
/// Each field must implement `Transfer`, so none can be a reference or a union.
/// Packed structs work. With the `serde` feature, a field that has `#[transfer(serde)]` crosses
/// as in `Serde`, and needs only `Serialize` and `Deserialize`. With `#[transfer(serde(whole))]` it
/// crosses as in `WholeSerde`, so that it can be part of a `&mut` argument.
///
/// # Enums
/// The host only ever builds a real variant. A tag that C has overwritten gives
/// [`InvalidValue`](crate::ErrorKind::InvalidValue) if the enum has no fields, or has a
/// `repr` such as `C` or `u8`. In any other enum only the compiler knows where the tag
/// is, and a bad one may arrive as some valid variant.
///
/// # Invariants
/// A domain can put any valid value in each field. So a type with a field that is not
/// `pub`, or that implements `Drop`, needs a promise from its author:
///
/// ```
/// #[derive(sdrad::Transfer)]
/// // SAFETY: no unsafe code relies on `start <= end`.
/// #[transfer(unsafe(no_invariants))]
/// pub struct Span {
///     start: usize,
///     end: usize,
/// }
/// ```
///
/// It says that any values of the fields make a value that is sound to use and to drop,
/// on each side. That is false of a type that follows or frees a pointer that it holds.
pub use sdrad_macros::Transfer;

/// Runs each call of a function in a new [`Domain`](crate::Domain).
///
/// The function then returns `Result<_, sdrad::Error>`.
///
/// ```
/// #[sdrad::isolate]
/// fn unpack(packed: &[u8], repeat: usize, output: &mut Vec<u8>) -> usize {
///     output.extend(packed.repeat(repeat));
///     output.len() / repeat
/// }
///
/// let mut output = Vec::new();
/// assert_eq!(unpack(b"ab", 2, &mut output)?, 2);
/// assert_eq!(unpack(b"cd", 0, &mut output).unwrap_err().kind(), sdrad::ErrorKind::Panic);
/// assert_eq!(output, b"abab");
/// # Ok::<(), sdrad::Error>(())
/// ```
///
/// | Argument | How it is passed |
/// |---|---|
/// | `&T`, `Option<&T>` | Read in place. `T` can be any type but a `dyn Trait`. |
/// | `T` | Copied in by [`Transfer`](trait@crate::Transfer). The host drops the original. |
/// | `&mut T` | Copied in. All are written back on success, and none otherwise. |
///
/// Type parameters get the `Transfer` bounds that they need. In the body, the function's
/// name means the body itself: recursion stays in one domain, and returns no `Result`.
///
/// No state lasts from call to call, and a `static` is the domain's own. To keep state, use
/// [`Domain::call`](crate::Domain::call).
///
/// # Limits and policies
/// Each `name = value` in the attribute calls that method of [`Builder`](crate::Builder). The
/// values are evaluated at each call, and may use the function's arguments.
///
/// ```
/// use std::time::Duration;
///
/// #[sdrad::isolate(timeout = patience, memory_limit = 64 << 20, policy = sdrad::Policy::deny_all())]
/// fn nap(length: Duration, patience: Duration) {
///     std::thread::sleep(length);
/// }
///
/// let error = nap(Duration::from_secs(60), Duration::from_millis(20)).unwrap_err();
/// assert_eq!(error.kind(), sdrad::ErrorKind::Timeout);
/// ```
///
/// If the attribute sets [`host_access`](crate::Builder::host_access), each `&T` is copied in too.
///
/// # Methods
/// In an inherent `impl`, `&self`, `&mut self` and `self` are passed as other arguments are.
///
/// ```
/// #[derive(sdrad::Transfer)]
/// struct Tally {
///     pub total: u8,
/// }
///
/// impl Tally {
///     #[sdrad::isolate]
///     fn add(&mut self, text: &str) {
///         self.total += 1;
///         self.total += text.parse::<u8>().unwrap();
///     }
/// }
///
/// let mut tally = Tally { total: 0 };
/// assert!(tally.add("6").is_ok() && tally.add("six").is_err());
/// assert_eq!(tally.total, 7);
/// ```
///
/// The body becomes a hidden method, for which an `impl` of a trait has no room. A method that calls
/// itself gets a `Result`, from a child domain.
pub use sdrad_macros::isolate;

/// Adds to C bindings a struct that calls each of their functions in a domain.
///
/// It goes on an `extern` block, or on an inline module that holds such blocks.
///
/// ```
/// use std::ffi::{c_char, c_int};
///
/// #[sdrad::library(Libc)]
/// unsafe extern "C" {
///     fn toupper(letter: c_int) -> c_int;
///     fn strlen(text: *const c_char) -> usize;
///     fn printf(format: *const c_char, ...) -> c_int;
/// }
///
/// let mut libc = Libc::new();
/// assert_eq!(libc.toupper(97)?, 65);
/// assert!(unsafe { libc.strlen(std::ptr::dangling()) }.is_err());
/// assert_eq!(unsafe { libc.strlen(c"alive".as_ptr()) }?, 5);
/// assert_eq!(Libc::OMITTED, [("printf", "it is variadic")]);
/// # Ok::<(), sdrad::Error>(())
/// ```
///
/// The module may `include!` bindgen's output, by a path made of strings, `concat!` and
/// `env!`. Lints about the names and style of such code are turned off.
///
/// ```text
/// #[sdrad::library(Png)]
/// mod png {
///     include!(concat!(env!("OUT_DIR"), "/png.rs"));
/// }
/// ```
///
/// # The struct
/// It stands beside the functions, as `png::Png`, and all other items stay. It has `new`,
/// `Default`, `Debug` and, for limits, `From<Domain>`. It dereferences to its
/// [`Domain`](crate::Domain).
///
/// A C function named as a method of `Domain` hides that method: write
/// `Domain::reset(&mut library)`. The method for a C function named `new` is `new_`.
///
/// # The methods
/// Each takes `&mut self` and the function's arguments, and returns
/// `Result<_, sdrad::Error>`. For `-> !` the `Ok` type is `Infallible`.
///
/// - A method is `unsafe` if an argument is or holds a pointer, unless the function is
///   declared `safe`. A type that is defined outside the module is taken to hold one.
/// - C can read the host's memory through a pointer, but write only the domain's.
/// - An argument that is a function pointer goes through [`translate`](crate::translate).
///   One within a struct, or whose type is defined outside the module, does not.
/// - The module's structs and enums get [`Transfer`](trait@crate::Transfer) if all their
///   fields are `pub` and are known to have it.
///
/// A function has no method if it is variadic, if it is in a nested module, or if its
/// result cannot cross, as a function pointer or a union cannot. The struct's
/// documentation and its `OMITTED: &[(&str, &str)]` give each name with the reason. Call
/// such a function inside [`Domain::call`](crate::Domain::call).
///
/// # A library that is never in the host
/// A linked library's constructors and destructors run in the host, unprotected. With `load`,
/// nothing is linked, and only the domain loads the library. The value is a constant `&str`, which
/// is a name or a path as `dlopen` takes it.
///
/// ```
/// use std::ffi::{c_uint, c_ulong};
///
/// #[sdrad::library(Zlib, load = "libz.so.1")]
/// unsafe extern "C" {
///     #[link_name = "crc32"]
///     fn checksum(start: c_ulong, bytes: *const u8, length: c_uint) -> c_ulong;
/// }
///
/// let mut zlib = Zlib::new();
/// assert_eq!(unsafe { zlib.checksum(0, b"abc".as_ptr(), 3) }?, 0x3524_41c2);
/// assert_eq!(zlib.call(|| unsafe { checksum(0, b"abc".as_ptr(), 3) })?, 0x3524_41c2);
/// # Ok::<(), sdrad::Error>(())
/// ```
///
/// - Loading is a step of the domain's set-up, as in [`Builder::init`](crate::Builder::init), so
///   a reset does not repeat it. It runs under the domain's policy, which must allow the loader's
///   search and the files that it reads.
/// - If the library or the function is missing, the method fails with
///   [`Unsupported`](crate::ErrorKind::Unsupported), and the domain keeps its state.
/// - The plain functions work inside any domain, variadic ones too, and load the library if need
///   be. If something is missing they panic. In the host they always do, which aborts the program
///   unless the function is variadic or `"C-unwind"`.
/// - A `static` becomes a constant, whose `as_ptr()` gives the variable's address inside a domain.
/// - `#[link]` attributes are dropped. The build script must not link the library either.
pub use sdrad_macros::library;
