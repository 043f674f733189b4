//! The source's use of a load balancer, which needs the `ejfat` feature.

use readout_api::{Context, SettingError, SourceLoad};
use readout_net::Endpoint;
use readout_runtime::{Result, Stop};

/// A source's membership of a balancer, which lasts until this is dropped.
pub struct Balancer {
    pub load: SourceLoad,
    /// Takes the place of the graph's stop: it is set once the balancer sends no more.
    pub stop: Stop,
    #[cfg(feature = "ejfat")]
    _membership: readout_balancer::Membership,
}

#[cfg(feature = "ejfat")]
impl Balancer {
    pub fn check(uri: &str, endpoints: &[Endpoint]) -> std::result::Result<(), SettingError> {
        uri.parse::<readout_balancer::Uri>().map_err(|why| SettingError::new("balancer", why))?;
        readout_balancer::check_endpoints(endpoints).map_err(|why| SettingError::new("listen", why))
    }

    /// Starts to register `endpoint`, whose ports are bound.
    pub fn join(uri: &str, endpoint: &Endpoint, weight: f32, context: &Context) -> Result<Self> {
        let load = SourceLoad::default();
        let membership =
            readout_balancer::Membership::start(&uri.parse()?, endpoint, weight, load.clone(), context)
                .map_err(|error| format!("{error:#}"))?;
        Ok(Self { load, stop: membership.has_left(), _membership: membership })
    }
}

#[cfg(not(feature = "ejfat"))]
impl Balancer {
    const ABSENT: &str = "this program was built without the ejfat feature";

    pub fn check(_: &str, _: &[Endpoint]) -> std::result::Result<(), SettingError> {
        Err(SettingError::new("balancer", Self::ABSENT))
    }

    pub fn join(_: &str, _: &Endpoint, _: f32, _: &Context) -> Result<Self> {
        Err(Self::ABSENT.into())
    }
}
