//! Private network namespaces joined by veth pairs: a crate, a cable and a node on one machine, for the
//! demo, the tests and the benchmarks. They have no names, so they vanish with the process.

use std::fs::File;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::process::Command;

use nix::sched::{CloneFlags, setns, unshare};

/// The MTU that a VTP uses for UDP.
pub const MTU: usize = 8000;

/// A network namespace that nothing else can see. Making one needs root.
pub struct Namespace(File);

impl Namespace {
    /// A namespace with only a loopback interface.
    pub fn new() -> io::Result<Self> {
        let namespace = Self(on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            File::open("/proc/thread-self/ns/net")
        })?);
        namespace.ip("link set lo up")?;
        Ok(namespace)
    }

    /// Runs `work` inside the namespace. The sockets, threads and processes that it makes stay there.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        on_own_thread(|| Ok(setns(&self.0, CloneFlags::CLONE_NEWNET).map(|()| work())?))
    }

    fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// Runs iproute2's `ip` inside the namespace, and returns what it prints.
    pub fn ip(&self, arguments: &str) -> io::Result<String> {
        let output = self.run(|| Command::new("ip").args(arguments.split(' ')).output())?;
        let output =
            output.map_err(|error| io::Error::other(format!("cannot run `ip` from iproute2: {error}")))?;
        if !output.status.success() {
            return Err(io::Error::other(format!(
                "ip {arguments}: {}",
                String::from_utf8_lossy(&output.stderr).trim()
            )));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// An Ethernet switch, with a namespace on each port.
pub struct Switch(Namespace);

impl Switch {
    /// One with nothing plugged in.
    pub fn new() -> io::Result<Self> {
        let own = Namespace::new()?;
        own.ip("link add switch up type bridge").map(|_| Self(own))
    }

    /// Plugs a new host into a port, from 1.
    pub fn add_host(&self, port: u8) -> io::Result<Namespace> {
        let host = Namespace::new()?;
        self.0.ip(&format!(
            "link add port{port} master switch up type veth peer name lan netns {}",
            host.path()
        ))?;
        host.ip(&format!("address add {}/24 dev lan", Self::address(port)))?;
        host.ip("link set lan up").map(|_| host)
    }

    /// Cuts a port off or joins it again. Its host is not told.
    pub fn set_connected(&self, port: u8, is_connected: bool) -> io::Result<()> {
        self.0
            .ip(&format!("link set port{port} {}", if is_connected { "master switch" } else { "nomaster" }))
            .map(drop)
    }

    /// The address of the host on a port, from a range kept for documentation.
    pub fn address(port: u8) -> Ipv4Addr {
        Ipv4Addr::new(198, 51, 100, port)
    }
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        scope.spawn(work).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// A sender and a receiver, with cables between them.
pub struct Testbed {
    /// Where the emulator runs.
    pub sender: Namespace,
    /// Where the appliance runs.
    pub receiver: Namespace,
}

impl Testbed {
    /// Lays `cables` cables, with `queues` receive queues each.
    pub fn new(cables: u8, queues: u8) -> io::Result<Self> {
        let bed = Self { sender: Namespace::new()?, receiver: Namespace::new()? };
        let far = bed.sender.path();
        for cable in 0..cables {
            let name = Self::interface(cable);
            let near = Self::address(cable);
            let mac = format!("02:00:00:00:00:{cable:02x}");
            let shape = format!("mtu {MTU} numrxqueues {queues} numtxqueues {queues}");
            bed.receiver.ip(&format!(
                "link add {name} address {mac} {shape} type veth peer name {name} {shape} netns {far}"
            ))?;
            for (side, address) in
                [(&bed.receiver, near), (&bed.sender, Ipv4Addr::from_bits(near.to_bits() + 1))]
            {
                side.ip(&format!("address add {address}/30 dev {name}"))?;
                side.ip(&format!("link set {name} up"))?;
            }
            // Otherwise the first frames would overflow the short queue in which they wait for ARP.
            bed.sender.ip(&format!("neighbour add {near} lladdr {mac} dev {name}"))?;
        }
        Ok(bed)
    }

    /// The name of a cable's interface, at either end.
    pub fn interface(cable: u8) -> String {
        format!("vtp{cable}")
    }

    /// The address of a cable's receiving end, from the range kept for documentation.
    pub fn address(cable: u8) -> Ipv4Addr {
        Ipv4Addr::new(192, 0, 2, 4 * cable + 1)
    }
}
