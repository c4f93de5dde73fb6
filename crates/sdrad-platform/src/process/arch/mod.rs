//! Host: the part of the process platform that depends on the CPU.

cfg_select! {
    target_arch = "x86_64" => {
        mod x86_64;
        pub use x86_64::*;
    }
    target_arch = "aarch64" => {
        mod aarch64;
        pub use aarch64::*;
    }
}
