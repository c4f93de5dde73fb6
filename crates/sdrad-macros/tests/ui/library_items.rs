#[sdrad::library]
mod unnamed {}

#[sdrad::library(Library)]
fn function() {}

macro_rules! computed {
    () => {
        "/dev/null"
    };
}

#[sdrad::library(Library)]
mod hidden_path {
    include!(computed!());
}

#[sdrad::library(Library, link = "z")]
mod unknown_option {}

#[sdrad::library(Library, load = "libz.so.1")]
mod loaded {
    unsafe extern "C" {
        pub static VERSION: i32;
    }
}

fn address() -> *const i32 {
    (&raw const loaded::VERSION).cast()
}

fn main() {}
