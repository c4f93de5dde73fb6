//! Runs the code in the README and the manual as doctests.
//!
//! Each page has an item of its own, so that a failure names the right file and line.

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guide.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/bindings.md")]
struct Bindings;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/setup.md")]
struct Setup;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/production.md")]
struct Production;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/policies.md")]
struct Policies;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/security.md")]
struct Security;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/compartments.md")]
struct Compartments;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/debugging.md")]
struct Debugging;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/platforms.md")]
struct Platforms;
