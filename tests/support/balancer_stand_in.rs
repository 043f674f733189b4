//! A stand-in for an EJFAT load balancer: the gRPC calls of its control plane, read field by field, and a
//! data plane that deals datagrams by a table of 512 slots, which is reshuffled for each epoch.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use hyper::http::{HeaderMap, Request, Response};
use nix::sys::socket::{setsockopt, sockopt};

pub const TOKEN: &str = "reservation-7f3a9c1e";
pub const SESSION_TOKEN_PREFIX: &str = "session-b42d";
const BALANCER_ID: &[u8] = b"36";
/// An epoch's table is fixed one epoch before its first tick, so a change takes up to half a second.
const EPOCH_TICKS: u64 = 4096;
const PERMISSION_DENIED: u32 = 7;

/// A protobuf message's fields by number. A varint is given as its eight little-endian bytes.
#[derive(Clone, Default)]
pub struct Fields(BTreeMap<u64, Vec<u8>>);

impl Fields {
    fn parse(mut bytes: &[u8]) -> Self {
        fn varint(bytes: &mut &[u8]) -> u64 {
            let length = bytes.iter().position(|byte| byte & 0x80 == 0).unwrap() + 1;
            bytes.split_off(..length).unwrap().iter().rfold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f))
        }
        let mut fields = BTreeMap::new();
        while !bytes.is_empty() {
            let key = varint(&mut bytes);
            let value = match key & 7 {
                0 => varint(&mut bytes).to_le_bytes().to_vec(),
                wire_type => {
                    let length = if wire_type == 5 { 4 } else { varint(&mut bytes) as usize };
                    bytes.split_off(..length).unwrap().to_vec()
                }
            };
            fields.insert(key >> 3, value);
        }
        Self(fields)
    }

    fn bytes(&self, field: u64) -> &[u8] {
        self.0.get(&field).map_or(&[], |value| value)
    }

    pub fn text(&self, field: u64) -> &str {
        str::from_utf8(self.bytes(field)).unwrap()
    }

    pub fn integer(&self, field: u64) -> u64 {
        self.0.get(&field).map_or(0, |value| u64::from_le_bytes(value[..].try_into().unwrap()))
    }

    pub fn float(&self, field: u64) -> f32 {
        self.0.get(&field).map_or(0.0, |value| f32::from_le_bytes(value[..].try_into().unwrap()))
    }
}

pub struct Member {
    pub registration: Fields,
    /// The last state that it has sent.
    pub state: Option<Fields>,
}

impl Member {
    fn is_ready(&self) -> bool {
        let is_recent = |state: &Fields| {
            UNIX_EPOCH.elapsed().unwrap().as_secs() <= Fields::parse(state.bytes(4)).integer(1) + 2
        };
        self.state.as_ref().is_none_or(|state| state.integer(7) == 1 && is_recent(state))
    }
}

#[derive(Default)]
pub struct State {
    /// The members by their session ids.
    pub members: BTreeMap<String, Member>,
    pub registrations: u32,
    pub refuses_token: bool,
    pub is_silent: bool,
    /// The ticks whose datagrams are lost.
    pub lost_ticks: BTreeSet<u64>,
    /// The ticks whose links each go to another member.
    pub split_ticks: BTreeSet<u64>,
    /// For each epoch, a session id for each unit of weight.
    epochs: BTreeMap<u64, Vec<String>>,
    connections: Vec<tokio::task::AbortHandle>,
}

impl State {
    /// Forgets every member, and closes every connection.
    pub fn restart(&mut self) {
        self.members.clear();
        self.connections.drain(..).for_each(|connection| connection.abort());
    }

    /// Returns a call's reply, or its gRPC status.
    fn call(&mut self, path: &str, token: &str, fields: Fields) -> Result<Vec<u8>, u32> {
        let (balancer_field, session_field) = match path.strip_prefix("/loadbalancer.LoadBalancer/").unwrap()
        {
            "Register" if token != TOKEN || self.refuses_token => return Err(PERMISSION_DENIED),
            "Register" => {
                let is_name = |c: char| c.is_ascii_alphanumeric() || ".:/_-".contains(c);
                assert!(fields.bytes(2) == BALANCER_ID && fields.text(3).chars().all(is_name));
                self.registrations += 1;
                let id = self.registrations.to_string();
                let reply = [(0x0a, format!("{SESSION_TOKEN_PREFIX}{id}")), (0x12, id.clone())];
                self.members.insert(id, Member { registration: fields, state: None });
                return Ok(reply
                    .map(|(key, text)| [&[key, text.len() as u8], text.as_bytes()].concat())
                    .concat());
            }
            "SendState" => (3, 2),
            "Deregister" => (2, 3),
            other => panic!("the call {other}"),
        };
        assert_eq!(fields.bytes(balancer_field), BALANCER_ID);
        let id = fields.text(session_field).to_owned();
        let member = self.members.get_mut(&id).filter(|_| token == format!("{SESSION_TOKEN_PREFIX}{id}"));
        member.ok_or(PERMISSION_DENIED)?.state = Some(fields);
        if path.ends_with("Deregister") {
            self.members.remove(&id);
        }
        Ok(Vec::new())
    }

    /// Chooses a datagram's member. One that has deregistered gets nothing, even if its slots remain.
    fn destination(&mut self, tick: u64, data_id: u16) -> Option<SocketAddr> {
        // A control event has tick 0, and goes to one member of the newest table.
        let epoch =
            if tick == 0 { self.epochs.keys().next_back().copied().unwrap_or(0) } else { tick / EPOCH_TICKS };
        if tick == 1 {
            self.epochs.clear();
        }
        for epoch in [epoch, epoch + u64::from(tick > 0)] {
            let ready = self.members.iter().filter(|(_, member)| member.is_ready());
            let units =
                ready.flat_map(|(id, member)| vec![id.clone(); member.registration.float(4) as usize]);
            self.epochs.entry(epoch).or_insert_with(|| units.collect());
        }
        let table = &self.epochs[&epoch];
        let shuffled = (tick % 512 + 512 * epoch).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        let index = if self.split_ticks.contains(&tick) { u64::from(data_id >> 12) } else { shuffled };
        let Member { registration, .. } =
            self.members.get(&table[index.checked_rem(table.len() as u64)? as usize])?;
        let address =
            (registration.text(5).parse::<std::net::IpAddr>().unwrap(), registration.integer(6) as u16);
        (!self.lost_ticks.contains(&tick)).then_some(address.into())
    }
}

pub struct Balancer {
    /// The URI, with its token.
    pub uri: String,
    /// Where the crates send.
    pub data_url: String,
    state: Arc<Mutex<State>>,
}

impl Balancer {
    pub fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let data = UdpSocket::bind("127.0.0.1:0").unwrap();
        let _ = setsockopt(&data, sockopt::RcvBufForce, &(128 << 20));
        let control = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let [data_address, control_address] = [data.local_addr(), control.local_addr()].map(Result::unwrap);
        let [for_data, for_control] = [(); 2].map(|()| Arc::clone(&state));
        thread::spawn(move || deal(&data, &for_data));
        thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(accept(control, for_control));
        });
        Self {
            uri: format!("ejfat://{TOKEN}@{control_address}/lb/36?sync=127.0.0.1:19531&data={data_address}"),
            data_url: format!("udp://{data_address}"),
            state,
        }
    }

    /// Panics if a member has broken the protocol.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

fn deal(socket: &UdpSocket, state: &Mutex<State>) {
    let mut buffer = [0; 9000];
    while let Ok(length) = socket.recv(&mut buffer) {
        let (header, rest) = buffer[..length].split_at(16);
        assert_eq!(header[..4], *b"LB\x02\x01");
        let tick = u64::from_be_bytes(header[8..].try_into().unwrap());
        if let Some(to) = state.lock().unwrap().destination(tick, u16::from_be_bytes([rest[2], rest[3]])) {
            socket.send_to(rest, to).unwrap();
        }
    }
}

async fn accept(listener: std::net::TcpListener, state: Arc<Mutex<State>>) {
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    while let Ok((stream, _)) = listener.accept().await {
        let own = Arc::clone(&state);
        let connection = tokio::spawn(async move {
            let Ok(mut connection) = h2::server::handshake(stream).await else { return };
            while let Some(Ok((request, respond))) = connection.accept().await {
                tokio::spawn(answer(request, respond, Arc::clone(&own)));
            }
        });
        state.lock().unwrap().connections.push(connection.abort_handle());
    }
}

async fn answer(
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
    state: Arc<Mutex<State>>,
) -> Option<()> {
    let (head, mut body) = request.into_parts();
    let mut message = Vec::new();
    while let Some(data) = body.data().await {
        let data = data.ok()?;
        body.flow_control().release_capacity(data.len()).ok()?;
        message.extend(data);
    }
    if state.lock().unwrap().is_silent {
        tokio::time::sleep(Duration::from_secs(60)).await;
        return None;
    }
    let token = head.headers["authorization"].to_str().ok()?.strip_prefix("Bearer ")?;
    let result = state.lock().unwrap().call(head.uri.path(), token, Fields::parse(&message[5..]));
    let response = Response::builder().header("content-type", "application/grpc").body(()).ok()?;
    let mut stream = respond.send_response(response, false).ok()?;
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", result.as_ref().err().copied().unwrap_or(0).into());
    match result {
        Ok(reply) => {
            stream.send_data([&[0, 0, 0, 0, reply.len() as u8][..], &reply].concat().into(), false).ok()?
        }
        // A careless server might quote the token.
        Err(_) => drop(trailers.insert("grpc-message", format!("{token} may not").parse().ok()?)),
    }
    stream.send_trailers(trailers).ok()
}
