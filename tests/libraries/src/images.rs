//! Runs on the host and inside a domain: libpng and libjpeg, whose shims have one shape.

macro_rules! codec {
    ($encode:ident, $decode:ident) => {
        use crate::{Bytes, IMAGE_SIDE, IMAGE_SIZE};

        unsafe extern "C" {
            fn $encode(rgb: *const u8, width: u32, height: u32) -> Bytes;
            fn $decode(
                data: *const u8,
                size: usize,
                rgb: *mut u8,
                capacity: usize,
                recover: bool,
            ) -> bool;
        }

        /// Encodes [`IMAGE_SIZE`] bytes of pixels.
        pub fn encode(rgb: &[u8]) -> Vec<u8> {
            assert_eq!(rgb.len(), IMAGE_SIZE);
            // SAFETY: the assertion has checked the length.
            let file = unsafe { $encode(rgb.as_ptr(), IMAGE_SIDE, IMAGE_SIDE) };
            file.into_vec().expect("an encoded image")
        }

        /// Decodes an image. An error comes back by `longjmp`, and gives `None`.
        pub fn decode(file: &[u8]) -> Option<Vec<u8>> {
            decode_with(file, true)
        }

        /// Decodes an image with the library's default error handling, which ends the process.
        pub fn decode_or_die(file: &[u8]) -> Option<Vec<u8>> {
            decode_with(file, false)
        }

        /// Returns the encoded image, followed by its decoded pixels.
        pub fn round_trip(rgb: &[u8]) -> Vec<u8> {
            let file = encode(rgb);
            let pixels = decode(&file).expect("a valid image");
            [file, pixels].concat()
        }

        /// Decodes into `target`.
        ///
        /// # Safety
        ///
        /// Outside a domain, `target` must point to [`crate::TARGET_SIZE`] writable bytes.
        pub unsafe fn write_to(target: *mut u8) {
            let file = encode(&crate::text(0, IMAGE_SIZE));
            // SAFETY: the caller vouches for `target`.
            unsafe { $decode(file.as_ptr(), file.len(), target, IMAGE_SIZE, true) };
        }

        fn decode_with(file: &[u8], recover: bool) -> Option<Vec<u8>> {
            let mut rgb = vec![0; IMAGE_SIZE];
            // SAFETY: each buffer comes with its own length.
            unsafe { $decode(file.as_ptr(), file.len(), rgb.as_mut_ptr(), rgb.len(), recover) }
                .then_some(rgb)
        }
    };
}

/// libpng, which by default aborts on an error.
pub mod png {
    codec!(shim_png_encode, shim_png_decode);
}

/// libjpeg, which by default exits on an error.
pub mod jpeg {
    codec!(shim_jpeg_encode, shim_jpeg_decode);
}
