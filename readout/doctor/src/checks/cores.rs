//! Checks the cores of the hot threads, which carry the live data: isolation, frequency governor, NUMA node,
//! and the network card's interrupts.

use super::interrupts;
use crate::finding::{Finding, Verdict};
use crate::graph_requirements::{InputInterface, Requirements};
use crate::host_access::{Cores, Host, format_cores};
use crate::setting_change::Setting;

const CPU: &str = "/sys/devices/system/cpu";

pub fn examine(host: &Host, requirements: &Requirements) -> Vec<Finding> {
    let hot_cores = &requirements.hot_cores;
    if hot_cores.is_empty() {
        return Vec::new();
    }
    let mut findings = vec![isolation(host, hot_cores)];
    findings.extend(governor(host, hot_cores));
    findings.extend(requirements.interfaces.iter().flat_map(|input| locality(host, input, hot_cores)));
    findings
}

/// Checks that the kernel keeps other work off the cores that carry live data.
fn isolation(host: &Host, hot_cores: &Cores) -> Finding {
    let shared = hot_cores - &host.read_cores(&format!("{CPU}/isolated")).unwrap_or_default();
    let all = format_cores(hot_cores);
    if shared.is_empty() {
        return Finding::good("isolation", format!("the hot threads have core {all} to themselves"));
    }
    Finding::warning(
        "isolation",
        format!("other work may pause the hot threads on core {}", format_cores(&shared)),
    )
    .with_advice(format!(
        "if frames are lost, boot with isolcpus={all} nohz_full={all}, and set CPUAffinity="
    ))
}

/// Checks that the cores that carry live data use the `performance` frequency governor. Returns `None` if the
/// cores have no governor, as in a virtual machine.
fn governor(host: &Host, hot_cores: &Cores) -> Option<Finding> {
    let paths = hot_cores.iter().map(|core| format!("{CPU}/cpu{core}/cpufreq/scaling_governor"));
    let governors: Vec<_> = paths.filter_map(|path| Some((host.read(&path)?, path))).collect();
    let slow = governors.iter().filter(|(governor, _)| governor != "performance");
    let changes: Vec<_> =
        slow.map(|(current, path)| Setting::File(path.clone()).change(current, "performance")).collect();
    (!governors.is_empty()).then(|| match changes.is_empty() {
        true => Finding::good("governor", "the hot cores keep their speed"),
        false => Finding::warning("governor", "the hot cores slow down between spills").with_fix(changes),
    })
}

/// Checks that the cores that carry live data are on the network card's NUMA node, and that the card's
/// interrupts go to other cores of that node.
fn locality(host: &Host, input: &InputInterface, hot_cores: &Cores) -> Vec<Finding> {
    let interface = &input.interface;
    let name = &interface.name;
    let folder = format!("/sys/class/net/{}", interface.name);
    if host.read(&format!("{folder}/address")) != interface.mac {
        let text = format!("{name} is not in /sys, which shows another network namespace");
        return vec![
            Finding::new(Verdict::Unknown, "interrupts", text).with_advice("run this under `ip netns exec`"),
        ];
    }
    // The PCI device is `device` in /sys, except for a virtio interface, where it is the parent of `device`.
    let devices = ["device", "device/.."].map(|device| format!("{folder}/{device}"));
    let Some(device) = devices.iter().find(|device| host.path(&format!("{device}/local_cpulist")).exists())
    else {
        return vec![Finding::good(
            "interrupts",
            format!("{name} is no PCI card, and has no interrupts or NUMA node"),
        )];
    };
    let near = host.read_cores(&format!("{device}/local_cpulist")).unwrap_or_default();
    let numa = match hot_cores - &near {
        far if far.is_empty() => Finding::good("NUMA", format!("the hot cores are on the node of {name}")),
        far => Finding::warning("NUMA", format!("core {} is not on the node of {name}", format_cores(&far)))
            .with_advice(format!(
                "set `core` and `receive_cores` in the graph, from {}",
                format_cores(&near)
            )),
    };
    vec![numa, interrupts::examine(host, input, device, &(&near - hot_cores))]
}
