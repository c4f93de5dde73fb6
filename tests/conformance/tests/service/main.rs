//! What a service needs around its calls.

mod arguments;
mod asynchronous;
mod callbacks;
mod cancel;
mod macros;
mod pool;
mod streams;
mod values;
