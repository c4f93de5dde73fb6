//! Compiler: the macros. They are documented here, where their examples can run.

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
/// Packed structs work.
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
/// | `&mut T`, at most one | Copied in, and written back only on success. |
///
/// Type parameters get the `Transfer` bounds that they need. In the body, the function's
/// name means the body itself: recursion stays in one domain, and returns no `Result`.
///
/// No state lasts from call to call, and a `static` is the domain's own. To keep state
/// or set limits, use [`Domain::call`](crate::Domain::call).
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
pub use sdrad_macros::library;
