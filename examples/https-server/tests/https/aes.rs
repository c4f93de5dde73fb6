//! AES-256-GCM through a private domain.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use openssl::symm::{Cipher, encrypt_aead};
use sdrad_https_server::harness::{body, output_of};
use sdrad_https_server::vault::{Key, TAG, Vault};
use tempfile::TempDir;

use crate::from_hex;
use crate::memory::search;

#[test]
fn ciphertext_and_tag_equal_the_direct_calls() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("key");
    let mut vault = Vault::private(Key::SavedAs(&path), 64 << 10).unwrap();
    let key = fs::read(&path).unwrap();
    let sizes = (4..=16).flat_map(|power| [(1 << power) - 1, 1 << power]);
    for (count, size) in sizes.chain([0]).enumerate() {
        let (message, associated, nonce) = (body(size), body(count), [count as u8; 12]);
        let (cipher, mut tag) = (Cipher::aes_256_gcm(), [0; TAG]);
        let text = encrypt_aead(cipher, &key, Some(&nonce), &associated, &message, &mut tag);
        let sealed = [&text.unwrap()[..], &tag].concat();
        assert!(vault.seal(&nonce, &associated, &message).unwrap() == sealed, "{size}");
        assert!(vault.open(&nonce, &associated, &sealed).unwrap() == message, "{size}");
    }
    assert!(vault.seal(&[0xff; 12], &[], &body((64 << 10) + 1)).is_err());
}

/// Test case 16 of McGrew and Viega's specification of GCM. Go's `crypto/cipher` agrees.
#[test]
fn published_vector_is_met_and_no_changed_byte_passes() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("key");
    fs::write(&path, from_hex("feffe9928665731c6d6a8f9467308308").repeat(2)).unwrap();
    let nonce = from_hex("cafebabefacedbaddecaf888").try_into().unwrap();
    let associated = from_hex("feedfacedeadbeeffeedfacedeadbeefabaddad2");
    let message = from_hex(
        "d9313225f88406e5a55909c5aff5269a 86a7a9531534f7da2e4c303d8a318a72
         1c3c0c95956809532fcf0e2449a6b525 b16aedf5aa0de657ba637b39",
    );
    let sealed = from_hex(
        "522dc1f099567d07f47f37a32a84427d 643a8cdcbfe5c0c97598a2bd2555d1aa
         8cb08e48590dbb3da7b08b1056828838 c5f61e6393ba7a0abcc9f662
         76fc6ece0f4e1768cddf8853bb2d551b",
    );
    let mut vault = Vault::private(Key::From(&path), message.len()).unwrap();
    for at in 0..sealed.len() {
        let mut changed = sealed.clone();
        changed[at] ^= 1;
        assert!(vault.open(&nonce, &associated, &changed).is_err());
        assert!(vault.open(&nonce, &associated, &sealed[..at]).is_err());
    }
    assert!(vault.open(&nonce, &[], &sealed).is_err());
    assert_eq!(vault.seal(&nonce, &associated, &message).unwrap(), sealed);
}

#[test]
fn each_vault_makes_another_key() {
    let seal = || Vault::private(Key::Fresh, 0).unwrap().seal(&[0; 12], &[], &[]).unwrap().to_vec();
    assert_ne!(seal(), seal());
}

#[test]
fn program_seals_and_opens_with_a_key_that_is_not_in_its_host() {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name);
    let run = |verb: &str, input: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_aes-gcm"));
        command.args([verb, "key"]).current_dir(&folder).stdin(File::open(path(input)).unwrap());
        command
    };
    // More than a pipe holds, so that the program waits with its key loaded.
    let message = body(1 << 20);
    fs::write(path("message"), &message).unwrap();
    output_of(&mut run("new", "message"));
    let key = fs::read(path("key")).unwrap();
    assert_eq!(fs::metadata(path("key")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!run("new", "message").output().unwrap().status.success());

    let mut child = run("seal", "message").stdout(Stdio::piped()).spawn().unwrap();
    let mut sealed = vec![0; 12];
    child.stdout.as_mut().unwrap().read_exact(&mut sealed).unwrap();
    let sightings = search(child.id(), &[key[..16].into(), key[16..].into()]);
    sealed.extend(child.wait_with_output().unwrap().stdout);
    assert!(!sightings.is_empty() && sightings.iter().all(|it| it.key != 0), "{sightings:x?}");

    fs::write(path("sealed"), &sealed).unwrap();
    assert!(output_of(&mut run("open", "sealed")) == message);
    let refusal = run("open", "message").output().unwrap();
    assert!(refusal.status.code() == Some(1) && refusal.stdout.is_empty());
}
