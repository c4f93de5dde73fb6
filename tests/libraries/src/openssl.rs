//! Runs on the host and inside a domain: OpenSSL, through the `openssl` crate.

use std::ptr;

use openssl::hash::{MessageDigest, hash};
use openssl::pkey::{Id, PKey};
use openssl::sign::{Signer, Verifier};
use openssl::symm::{Cipher, decrypt_aead, encrypt_aead};
use openssl_sys as sys;

/// Returns `input` hashed, encrypted and signed, having checked the last two.
pub fn round_trip(input: &[u8]) -> Vec<u8> {
    let digest = hash(MessageDigest::sha256(), input).unwrap();

    let (cipher, nonce) = (Cipher::aes_256_gcm(), Some(&[7; 12][..]));
    let mut tag = [0; 16];
    let sealed = encrypt_aead(cipher, &digest, nonce, &[], input, &mut tag).unwrap();
    assert!(decrypt_aead(cipher, &digest, nonce, &[], &sealed, &tag).unwrap() == input);

    let key = PKey::private_key_from_raw_bytes(&digest, Id::ED25519).unwrap();
    let mut signer = Signer::new_without_digest(&key).unwrap();
    let signature = signer.sign_oneshot_to_vec(input).unwrap();
    let mut verifier = Verifier::new_without_digest(&key).unwrap();
    assert!(verifier.verify_oneshot(&signature, input).unwrap());

    [&digest[..], &sealed, &tag, &signature].concat()
}

/// Returns bytes from OpenSSL's own generator.
pub fn random() -> [u8; 32] {
    let mut bytes = [0; 32];
    openssl::rand::rand_bytes(&mut bytes).unwrap();
    bytes
}

/// Encrypts into `target`.
///
/// # Safety
///
/// Outside a domain, `target` must point to [`crate::TARGET_SIZE`] writable bytes.
pub unsafe fn write_to(target: *mut u8) {
    let (key, input) = ([1; 16], [2; 4096]);
    // SAFETY: the key has the cipher's length, and the caller vouches for `target`.
    unsafe {
        let context = sys::EVP_CIPHER_CTX_new();
        let cipher = sys::EVP_aes_128_ecb();
        sys::EVP_EncryptInit_ex(context, cipher, ptr::null_mut(), key.as_ptr(), ptr::null());
        sys::EVP_EncryptUpdate(context, target, &mut 0, input.as_ptr(), input.len() as _);
        sys::EVP_CIPHER_CTX_free(context);
    }
}
