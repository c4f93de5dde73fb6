//! Host: a client that sends whatever bytes it is given, and holds its connection.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use openssl::ssl::{Ssl, SslContext, SslMethod, SslStream};
use sdrad_servers::number_after;

use super::Server;

/// One connection. It does not check the certificate.
pub struct Client(BufReader<SslStream<TcpStream>>);

/// A reply.
#[derive(Debug, PartialEq)]
pub struct Response {
    /// Such as 200.
    pub status: u16,
    /// The status line and the fields.
    pub head: String,
    /// As many bytes as the head announced.
    pub body: Vec<u8>,
}

impl Client {
    /// Returns after the handshake.
    pub fn connect(server: &Server) -> Client {
        Client::connect_to(server, "localhost").expect("the handshake succeeds")
    }

    /// Asks for the server `name` in the handshake. Returns nothing if that fails.
    pub fn connect_to(server: &Server, name: &str) -> Option<Client> {
        let ssl = SslContext::builder(SslMethod::tls_client())
            .and_then(|context| Ssl::new(&context.build()))
            .and_then(|mut ssl| ssl.set_hostname(name).map(|()| ssl))
            .expect("OpenSSL works");
        ssl.connect(server.connect()).ok().map(BufReader::new).map(Client)
    }

    /// The connection itself.
    pub fn stream(&mut self) -> &mut SslStream<TcpStream> {
        self.0.get_mut()
    }

    /// Sends `bytes`, starting a new TLS record. If the server has hung up, `receive` tells.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        let _ = self.stream().write_all(bytes.as_ref());
    }

    /// The head of the next reply, or nothing if the server has hung up.
    pub fn receive_head(&mut self) -> Option<String> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            match self.0.read_line(&mut head) {
                Ok(1..) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    panic!("the server is stuck")
                }
                _ if head.is_empty() => return None,
                _ => panic!("the reply ends early: {head:?}"),
            }
        }
        Some(head)
    }

    /// The next reply, or nothing if the server has hung up.
    pub fn receive(&mut self) -> Option<Response> {
        let head = self.receive_head()?;
        let mut body: Vec<u8> = vec![0; number_after(&head, "Content-Length: ") as usize];
        self.0.read_exact(&mut body).expect("the body is complete");
        Some(Response { status: number_after(&head, "HTTP/1.1 ") as u16, head, body })
    }

    /// Sends a request, and receives its reply.
    pub fn ask(&mut self, request: impl AsRef<[u8]>) -> Option<Response> {
        self.send(request);
        self.receive()
    }

    /// The body at `path`, which must exist.
    pub fn get(&mut self, path: &str) -> Vec<u8> {
        let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n");
        let response = self.ask(request).expect("the connection is open");
        assert_eq!(response.status, 200, "{path}");
        response.body
    }

    /// Numbers from `/stats`, all from one instant.
    pub fn stats<const N: usize>(&mut self, names: [&str; N]) -> [u64; N] {
        let text = String::from_utf8(self.get("/stats")).expect("it is text");
        names.map(|name| number_after(&text, name))
    }

    /// Returns once the server has answered so many more requests from other clients.
    pub fn wait_for_others(&mut self, requests: u64) {
        let [before] = self.stats(["requests"]);
        for own in 1..=12_000 {
            std::thread::sleep(Duration::from_millis(5));
            if self.stats(["requests"])[0] >= before + own + requests {
                return;
            }
        }
        panic!("other clients made fewer than {requests} requests in a minute");
    }
}
