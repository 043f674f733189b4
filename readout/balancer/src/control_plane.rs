//! The three gRPC calls that a receiver makes, of the service `loadbalancer.LoadBalancer`.

use std::time::Duration;

use prost::Message;
use tonic::client::Grpc;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};

use crate::Uri;

/// A call that takes longer has failed. The balancer stops sending to a receiver after 2 s without its state.
const TIMEOUT: Duration = Duration::from_secs(1);
/// Registering may take longer, since the server looks up the receiver's MAC address.
const REGISTER_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Message)]
pub struct Registration {
    #[prost(string, tag = "2")]
    pub balancer_id: String,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(float, tag = "4")]
    pub weight: f32,
    #[prost(string, tag = "5")]
    pub address: String,
    #[prost(uint32, tag = "6")]
    pub first_port: u32,
    /// The base 2 logarithm of the number of ports.
    #[prost(uint32, tag = "7")]
    pub port_bits: u32,
    /// The least share that the receiver may get, as a multiple of an even share.
    #[prost(float, tag = "8")]
    pub min_factor: f32,
    /// The same for the greatest share, or 0 for no limit.
    #[prost(float, tag = "9")]
    pub max_factor: f32,
}

/// The reply to a [`Registration`].
#[derive(Message)]
#[prost(skip_debug)]
pub struct Session {
    #[prost(string, tag = "1")]
    pub token: String,
    #[prost(string, tag = "2")]
    pub id: String,
}

#[derive(Message)]
pub struct Timestamp {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}

/// A receiver's state. The balancer's *events* are records.
#[derive(Message)]
pub struct State {
    #[prost(string, tag = "2")]
    pub session_id: String,
    #[prost(string, tag = "3")]
    pub balancer_id: String,
    #[prost(message, tag = "4")]
    pub time: Option<Timestamp>,
    #[prost(float, tag = "5")]
    pub fill: f32,
    #[prost(bool, tag = "7")]
    pub is_ready: bool,
    #[prost(uint64, tag = "8")]
    pub records_seen: u64,
    #[prost(uint64, tag = "9")]
    pub records_reassembled: u64,
    #[prost(uint64, tag = "10")]
    pub records_incomplete: u64,
    #[prost(uint64, tag = "11")]
    pub records_dequeued: u64,
    #[prost(uint64, tag = "12")]
    pub dropped_when_full: u64,
    #[prost(uint64, tag = "13")]
    pub bytes: u64,
}

#[derive(Message)]
struct Deregistration {
    #[prost(string, tag = "2")]
    balancer_id: String,
    #[prost(string, tag = "3")]
    session_id: String,
}

/// A client that connects when it is used, and again after any call that gets no answer.
pub struct ControlPlane {
    endpoint: Endpoint,
    client: Option<Grpc<Channel>>,
    balancer_id: String,
}

impl ControlPlane {
    pub fn new(uri: &Uri) -> anyhow::Result<Self> {
        let scheme = if uri.has_tls { "https" } else { "http" };
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{}", uri.server))?;
        if uri.has_tls {
            endpoint = endpoint.tls_config(ClientTlsConfig::new().with_native_roots())?;
        }
        Ok(Self { endpoint, client: None, balancer_id: uri.balancer_id.clone() })
    }

    pub async fn register(&mut self, token: &str, registration: &Registration) -> Result<Session, Status> {
        let message = Registration { balancer_id: self.balancer_id.clone(), ..registration.clone() };
        self.call("/loadbalancer.LoadBalancer/Register", token, message, REGISTER_TIMEOUT).await
    }

    pub async fn send_state(&mut self, session: &Session, state: State) -> Result<(), Status> {
        let message =
            State { session_id: session.id.clone(), balancer_id: self.balancer_id.clone(), ..state };
        self.call("/loadbalancer.LoadBalancer/SendState", &session.token, message, TIMEOUT).await
    }

    pub async fn deregister(&mut self, session: &Session) -> Result<(), Status> {
        let message =
            Deregistration { balancer_id: self.balancer_id.clone(), session_id: session.id.clone() };
        self.call("/loadbalancer.LoadBalancer/Deregister", &session.token, message, TIMEOUT).await
    }

    async fn call<Reply: Message + Default + 'static>(
        &mut self,
        path: &'static str,
        token: &str,
        message: impl Message + 'static,
        limit: Duration,
    ) -> Result<Reply, Status> {
        let mut request = Request::new(message);
        let bearer = format!("Bearer {token}").parse();
        let bearer = bearer.map_err(|_| Status::unauthenticated("the token is not printable ASCII"))?;
        request.metadata_mut().insert("authorization", bearer);
        let client = self.client.get_or_insert_with(|| Grpc::new(self.endpoint.connect_lazy()));
        let call = async {
            client.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
            let path = path.try_into().map_err(|_| Status::internal("the path is malformed"))?;
            client.unary(request, path, tonic_prost::ProstCodec::default()).await
        };
        let Ok(result) = tokio::time::timeout(limit, call).await else {
            // The server's host may have lost power, and would then never close the connection.
            self.client = None;
            return Err(Status::deadline_exceeded("it does not answer"));
        };
        result.map(tonic::Response::into_inner)
    }
}
