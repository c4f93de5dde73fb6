//! The scanner: the byte search, and the survey of ELF files.

mod classes;
mod files;
mod fuzz;
mod layout;
mod search;
mod support;
mod system;
