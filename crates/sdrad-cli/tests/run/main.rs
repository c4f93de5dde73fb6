//! Runs `sdrad run` as a user would.

#[allow(dead_code, reason = "the other commands' tests use the rest")]
#[path = "../command/common.rs"]
mod common;
mod escapes;
mod learning;
mod like_env;
mod limits;
mod place;
mod policies;
mod programs;
mod reports;
