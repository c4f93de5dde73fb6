//! The planted over-read, aimed at the very addresses of the keys.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::sync::mpsc;

use openssl::pkey::PKey;
use openssl::ssl::{Ssl, SslContext, SslMethod};
use sdrad_https_server::harness::{Client, Files, Server, body};

use crate::memory::{Sighting, search};
use crate::{echo, from_hex, get, start};

/// The private key from its file: the scalar as OpenSSL holds it, as DER has it, and in base 64.
fn key_forms(files: &Files) -> Vec<Vec<u8>> {
    let pem = fs::read_to_string(files.path("key.pem")).unwrap();
    let key = PKey::private_key_from_pem(pem.as_bytes()).unwrap().ec_key().unwrap();
    let scalar = key.private_key().to_vec_padded(32).unwrap();
    // The scalar starts at the 49th character.
    let text = pem.lines().nth(1).unwrap()[48..].into();
    vec![scalar.iter().rev().copied().collect(), scalar, text]
}

/// A client that knows where the server keeps its requests, and so can name any address.
struct Reader {
    client: Client,
    body_at: u64,
}

impl Reader {
    fn new(server: &Server) -> Reader {
        let (mut client, mut random) = (Client::connect(server), [0; 16]);
        client.stream().ssl().client_random(&mut random);
        // It comes in two records, with another client served between them. So it is whole only
        // in the connection's own buffer.
        let request = get("/1k", &format!("Mark: {:032x}\r\n", u128::from_ne_bytes(random)));
        client.send(&request[..60]);
        Client::connect(server).get("/1k");
        assert_eq!(client.ask(&request[60..]).unwrap().status, 200);
        let [Sighting { address, .. }] = search(server.id(), &[request.into()])[..] else {
            panic!("the request is not in exactly one place");
        };
        let mut reader = Reader { client, body_at: address + echo("", 0, 0).len() as u64 };
        assert_eq!(reader.read(address, 10).unwrap(), b"POST /echo", "the over-read works");
        reader
    }

    fn read(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
        let first = address.wrapping_sub(self.body_at);
        Some(self.client.ask(echo("", first, first + length as u64 - 1))?.body)
    }
}

/// Every copy of the private key in a server that has used it, and of a live session's secrets.
fn with_secrets(files: &Files, server: &Server, check: impl FnOnce(&[Vec<u8>], Vec<Sighting>)) {
    let (sender, lines) = mpsc::channel();
    let mut context = SslContext::builder(SslMethod::tls_client()).unwrap();
    context.set_keylog_callback(move |_, line| sender.send(line.to_owned()).unwrap());
    let mut session = Ssl::new(&context.build()).unwrap().connect(server.connect()).unwrap();
    session.write_all(get("/1k", "").as_bytes()).unwrap();
    session.ssl_read(&mut [0]).unwrap();

    let mut secrets = key_forms(files);
    let traffic = lines.try_iter().filter(|line| line.contains("TRAFFIC_SECRET_0"));
    secrets.extend(traffic.map(|line| from_hex(line.rsplit(' ').next().unwrap())));
    let sightings = search(server.id(), &secrets);
    let found: BTreeSet<usize> = sightings.iter().map(|it| it.needle).collect();
    assert!(found.is_superset(&[0, 3, 4].into()), "the search misses a secret: {sightings:x?}");
    check(&secrets, sightings);
}

#[test]
fn over_read_gets_the_keys_of_the_unprotected_server() {
    let (files, server) = start("--plant-bugs --unprotected");
    let mut reader = Reader::new(&server);
    with_secrets(&files, &server, |secrets, sightings| {
        // Other copies may lie in freed memory, which the next request can take.
        for needle in [0, 3, 4] {
            let secret = &secrets[needle];
            let mut copies = sightings.iter().filter(|it| it.needle == needle);
            assert!(copies.any(|it| reader.read(it.address, secret.len()).unwrap() == *secret));
        }
    });
}

#[test]
fn over_read_gets_no_copy_of_any_key() {
    let (files, server) = start("--plant-bugs");
    let mut other = Client::connect(&server);
    with_secrets(&files, &server, |secrets, sightings| {
        for it in &sightings {
            let stolen = Reader::new(&server).read(it.address, secrets[it.needle].len());
            assert_eq!(stolen, None, "{it:x?}");
        }
        assert_eq!(other.stats(["parser_crashes", "tls_crashes"]), [sightings.len() as u64, 0]);
    });
    assert_eq!(other.get("/1k"), body(1024));
}

#[test]
fn host_can_read_no_copy_of_any_key_even_after_a_tls_crash() {
    let (files, server) = start("--plant-bugs --parser-in-host");
    assert!(Client::connect_to(&server, "crash.invalid").is_none());
    let mut reader = Reader::new(&server);
    with_secrets(&files, &server, |_, sightings| {
        // Rights go by protection key, so the one read that the host lives to try speaks for all.
        assert!(sightings.iter().all(|it| it.key == sightings[0].key), "{sightings:x?}");
        assert_eq!(reader.read(sightings[0].address, 16), None);
    });
    assert_eq!(server.stop().0.signal(), Some(libc::SIGSEGV));
}
