//! Host: the client in a domain.

#![allow(unsafe_code)]

use std::net::SocketAddr;
use std::slice;

use sdrad::{Backend, Buffer, Domain, Handle, Policy, Stats};

use crate::connection::Connection;
use crate::{Client, Error, Protocol, REPLY_LIMIT, Request};

/// Runs libmemcached in a domain that may reach one server and nothing else.
///
/// An operation is one call. If it crashes, the reset closes the socket with whatever
/// reply is on its way, so no later operation can read that.
pub struct Isolated {
    address: SocketAddr,
    protocol: Protocol,
    is_process: bool,
    session: Option<Session>,
    domain: Domain,
}

struct Session {
    connection: Handle<Connection>,
    reply: Buffer,
}

impl Isolated {
    /// A client of the server at `address`.
    pub fn new(address: SocketAddr, protocol: Protocol) -> Result<Isolated, Error> {
        Isolated::on(Backend::Auto, address, protocol)
    }

    /// The same, with a back end of your choice.
    pub fn on(
        backend: Backend,
        address: SocketAddr,
        protocol: Protocol,
    ) -> Result<Isolated, Error> {
        let policy = Policy::deny_all().allow_connect(address);
        let domain = Domain::builder().backend(backend).policy(policy).build()?;
        let is_process = domain.protection()?.backend == Backend::Process;
        Ok(Isolated { address, protocol, is_process, session: None, domain })
    }

    /// The domain's counters.
    pub fn stats(&self) -> Stats {
        self.domain.stats()
    }

    fn connect(&mut self) -> Result<Session, Error> {
        let (address, protocol) = (self.address, self.protocol);
        let connection = self.domain.try_create(|| Connection::new(address, protocol))??;
        Ok(Session { connection, reply: self.domain.buffer(REPLY_LIMIT)? })
    }
}

impl Client for Isolated {
    fn perform(&mut self, request: Request<'_>) -> Result<&[u8], Error> {
        // Only success puts the session back, so the operation after an error reconnects.
        let session = match self.session.take() {
            Some(session) => session,
            None => self.connect()?,
        };
        let space = session.reply.as_mut_ptr();
        let perform = move |connection: &mut Connection, request: Request<'_>| {
            // SAFETY: `connect` made the buffer in this domain, and no view of it outlasts a call.
            connection.perform(request, unsafe { slice::from_raw_parts_mut(space, REPLY_LIMIT) })
        };
        // A key lies at another address each time. A process would fault on it, so that gets a copy.
        let (domain, connection) = (&mut self.domain, &session.connection);
        let length = match request {
            Request::Get(key) if self.is_process => domain
                .call_using((connection, key), move |(it, key)| perform(it, Request::Get(key))),
            Request::Set(key, value) if self.is_process => domain
                .call_using((connection, key, value), move |(it, key, value)| {
                    perform(it, Request::Set(key, value))
                }),
            _ => domain.call_on(connection, move |it| perform(it, request)),
        }??;
        let reply = self.domain.view(&self.session.insert(session).reply)?;
        reply.get(..length).ok_or_else(|| Error::Failed("the reply overruns its buffer".into()))
    }
}
