//! Compiler: sets the linker's flags for an add-on.

fn main() {
    napi_build::setup();
}
