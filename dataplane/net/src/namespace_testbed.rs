//! Private network namespaces joined by veth pairs. The demo, the tests and the benchmarks use them to run a
//! sender and a receiver on one machine. The namespaces have no names, so the kernel removes them when the
//! process exits.

use std::fs::File;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::process::Command;

use nix::sched::{CloneFlags, setns, unshare};

/// The MTU that a VTP uses for UDP.
pub const MTU: usize = 8000;

/// An unnamed network namespace. Creating one needs root.
pub struct Namespace(File);

impl Namespace {
    /// Creates a namespace with only a loopback interface.
    pub fn new() -> io::Result<Self> {
        let namespace = Self(on_new_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            File::open("/proc/thread-self/ns/net")
        })?);
        namespace.ip("link set lo up")?;
        Ok(namespace)
    }

    /// Runs `work` inside the namespace. The sockets, threads and processes that it creates stay in the
    /// namespace.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        on_new_thread(|| Ok(setns(&self.0, CloneFlags::CLONE_NEWNET).map(|()| work())?))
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

/// A virtual Ethernet switch (a Linux bridge). The host on each port is a network namespace.
pub struct Switch(Namespace);

impl Switch {
    /// Creates a switch with no hosts.
    pub fn new() -> io::Result<Self> {
        let namespace = Namespace::new()?;
        namespace.ip("link add switch up type bridge")?;
        Ok(Self(namespace))
    }

    /// Creates a namespace, and connects it to the switch's `port`. Ports count from 1.
    pub fn add_host(&self, port: u8) -> io::Result<Namespace> {
        let host = Namespace::new()?;
        self.0.ip(&format!(
            "link add port{port} master switch up type veth peer name lan netns {}",
            host.path()
        ))?;
        host.ip(&format!("address add {}/24 dev lan", Self::address(port)))?;
        host.ip("link set lan up").map(|_| host)
    }

    /// Disconnects a port from the switch, or reconnects it. The host's own interface stays up.
    pub fn set_connected(&self, port: u8, is_connected: bool) -> io::Result<()> {
        self.0
            .ip(&format!("link set port{port} {}", if is_connected { "master switch" } else { "nomaster" }))
            .map(drop)
    }

    /// The IP address of the host on a port, from a range reserved for documentation.
    pub fn address(port: u8) -> Ipv4Addr {
        Ipv4Addr::new(198, 51, 100, port)
    }
}

/// Runs `work` on a new thread, so that a change of namespace does not affect the calling thread.
fn on_new_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        scope.spawn(work).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// A sending namespace and a receiving namespace, joined by veth pairs.
pub struct Testbed {
    /// The namespace in which the emulator runs.
    pub sender: Namespace,
    /// The namespace in which the appliance runs.
    pub receiver: Namespace,
}

impl Testbed {
    /// Creates the two namespaces and `pairs` veth pairs between them, each with `queues` receive queues.
    pub fn new(pairs: u8, queues: u8) -> io::Result<Self> {
        let testbed = Self { sender: Namespace::new()?, receiver: Namespace::new()? };
        let sender_path = testbed.sender.path();
        for pair in 0..pairs {
            let name = Self::interface(pair);
            let receiver_ip = Self::address(pair);
            let mac = format!("02:00:00:00:00:{pair:02x}");
            let settings = format!("mtu {MTU} numrxqueues {queues} numtxqueues {queues}");
            testbed.receiver.ip(&format!(
                "link add {name} address {mac} {settings} \
                 type veth peer name {name} {settings} netns {sender_path}"
            ))?;
            for (side, address) in [
                (&testbed.receiver, receiver_ip),
                (&testbed.sender, Ipv4Addr::from_bits(receiver_ip.to_bits() + 1)),
            ] {
                side.ip(&format!("address add {address}/30 dev {name}"))?;
                side.ip(&format!("link set {name} up"))?;
            }
            // Add a static ARP entry. Without one, the first packets would overflow the kernel's short queue
            // of packets that are waiting for an ARP reply.
            testbed.sender.ip(&format!("neighbour add {receiver_ip} lladdr {mac} dev {name}"))?;
        }
        Ok(testbed)
    }

    /// The interface name of a veth pair, which is the same in both namespaces.
    pub fn interface(pair: u8) -> String {
        format!("vtp{pair}")
    }

    /// The IP address of a veth pair's receiving end, from a range reserved for documentation.
    pub fn address(pair: u8) -> Ipv4Addr {
        Ipv4Addr::new(192, 0, 2, 4 * pair + 1)
    }
}
