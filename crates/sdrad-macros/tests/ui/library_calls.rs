#[sdrad::library(Library)]
mod bindings {
    pub type Text = *const u8;
    pub type Handler = Option<unsafe extern "C" fn()>;

    #[repr(C)]
    pub struct Holder {
        pub texts: [Text; 2],
    }

    unsafe extern "C" {
        pub fn by_alias(text: Text);
        pub fn by_struct(holder: Holder);
        pub fn by_function(handler: Handler);
        pub fn by_unknown(unknown: crate::Elsewhere);
        pub fn variadic(count: i32, ...);
        pub fn handler() -> Handler;
    }
}

type Elsewhere = i32;

fn pointers(library: &mut bindings::Library, holder: bindings::Holder) {
    let _ = library.by_alias(holder.texts[0]);
    let _ = library.by_struct(holder);
    let _ = library.by_function(None);
    let _ = library.by_unknown(0);
}

fn omitted(library: &mut bindings::Library) {
    let _ = library.variadic(0);
    let _ = library.handler();
}

fn main() {}
