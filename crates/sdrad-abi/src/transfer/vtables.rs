//! Host or domain: finds the instance's counterpart of one of the host's vtables.

use std::{any, mem, ptr};

use super::translate;

/// Inside a domain, turns a captured `&dyn Trait` into a reference to the same value, whose
/// methods are the domain's own copies.
///
/// A captured trait object leads to the *host's* code, which uses the host's globals and
/// allocator, and so faults when it writes them.
///
/// ```
/// let render: Box<dyn Fn(usize) -> String> = Box::new(|width| "-".repeat(width));
/// let line = sdrad::Domain::new().call(|| sdrad::translate_dyn(&*render).map(|f| f(3)))?;
/// assert_eq!(line.as_deref(), Some("---"));
/// # Ok::<(), sdrad::Error>(())
/// ```
///
/// For a `Box`, an `Rc` or an `Arc`, pass `&*pointer`. The value stays in the host, and is
/// read-only. Trait objects and function pointers *within* it need translating too.
///
/// Returns `None` if the domain has no copy, because the host loaded the type's library with
/// `dlopen`. In the host, and for an object that is the domain's already, it returns its argument.
///
/// # Panics
/// If `T` is unsized but no `dyn` type, such as a slice. A sized `T` does not compile.
pub fn translate_dyn<T: ?Sized>(object: &T) -> Option<&T> {
    const {
        assert!(
            size_of::<&T>() == size_of::<[usize; 2]>(),
            "`translate_dyn` takes a `&dyn Trait`; for a `Box`, an `Rc` or an `Arc`, pass `&*pointer`"
        );
    }
    // Stable Rust has no other way to tell a vtable from a length.
    let name = any::type_name::<T>();
    assert!(
        name.trim_start_matches('(').starts_with("dyn "),
        "`translate_dyn` takes a `&dyn Trait`, and not a `&{name}`"
    );
    // SAFETY: the sizes agree, and a reference has no padding.
    let mut words: [*const (); 2] = unsafe { mem::transmute_copy(&object) };
    // The order of the two words is not specified.
    let vtable = usize::from(words[0] == ptr::from_ref(object).cast());
    words[vtable] = translate(words[vtable])?;
    // SAFETY: the counterpart is the vtable of the same type and trait, in another mapping of the
    // same file.
    Some(unsafe { mem::transmute_copy(&words) })
}
