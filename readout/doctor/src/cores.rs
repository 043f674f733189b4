//! The checks of the hot threads' cores: who else uses them, and how near they are to the card.

use super::card::Card;
use super::change::Setting;
use super::host::{Cores, listed};
use super::needs::Needs;
use super::{Finding, Host, Verdict};

const CPU: &str = "/sys/devices/system/cpu";

pub fn examine(host: &Host, needs: &Needs) -> Vec<Finding> {
    let hot = &needs.hot;
    if hot.is_empty() {
        return Vec::new();
    }
    let mut findings = vec![isolation(host, hot)];
    findings.extend(governor(host, hot));
    findings.extend(needs.cables.iter().flat_map(|cable| nearness(host, &cable.card, hot)));
    findings
}

fn isolation(host: &Host, hot: &Cores) -> Finding {
    let shared = hot - &host.cores(&format!("{CPU}/isolated")).unwrap_or_default();
    let all = listed(hot);
    if shared.is_empty() {
        return Finding::good("isolation", format!("the hot threads have core {all} to themselves"));
    }
    Finding::warning("isolation", format!("other work may pause the hot threads on core {}", listed(&shared)))
        .advising(format!(
            "if frames are lost, boot with isolcpus={all} nohz_full={all}, and set CPUAffinity="
        ))
}

/// A virtual machine has none.
fn governor(host: &Host, hot: &Cores) -> Option<Finding> {
    let paths = hot.iter().map(|core| format!("{CPU}/cpu{core}/cpufreq/scaling_governor"));
    let governors: Vec<_> = paths.filter_map(|path| Some((host.read(&path)?, path))).collect();
    let slow = governors.iter().filter(|(governor, _)| governor != "performance");
    let changes: Vec<_> =
        slow.map(|(now, path)| Setting::File(path.clone()).change(now, "performance")).collect();
    (!governors.is_empty()).then(|| match changes.is_empty() {
        true => Finding::good("governor", "the hot cores keep their speed"),
        false => Finding::warning("governor", "the hot cores slow down between spills").fixed_by(changes),
    })
}

fn nearness(host: &Host, card: &Card, hot: &Cores) -> Vec<Finding> {
    let name = &card.name;
    let folder = format!("/sys/class/net/{}", card.name);
    if host.read(&format!("{folder}/address")) != card.mac {
        let text = format!("{name} is not in /sys, which shows another network namespace");
        return vec![
            Finding::new(Verdict::Unknown, "interrupts", text).advising("run this under `ip netns exec`"),
        ];
    }
    // A virtio interface is one level below its PCI device.
    let devices = ["device", "device/.."].map(|device| format!("{folder}/{device}"));
    let Some(device) = devices.iter().find(|device| host.path(&format!("{device}/local_cpulist")).exists())
    else {
        return vec![Finding::good(
            "interrupts",
            format!("{name} is no PCI card, and has no interrupts or NUMA node"),
        )];
    };
    let near = host.cores(&format!("{device}/local_cpulist")).unwrap_or_default();
    let numa = match hot - &near {
        far if far.is_empty() => Finding::good("NUMA", format!("the hot cores are on the node of {name}")),
        far => Finding::warning("NUMA", format!("core {} is not on the node of {name}", listed(&far)))
            .advising(format!("set `core` in the graph, from {}", listed(&near))),
    };
    vec![numa, interrupts(host, name, device, &(&near - hot))]
}

/// The driver's work belongs near the card, and beside the hot threads and not under them.
fn interrupts(host: &Host, name: &str, device: &str, wanted: &Cores) -> Finding {
    let entries = std::fs::read_dir(host.path(&format!("{device}/msi_irqs"))).into_iter().flatten().flatten();
    let mut numbers: Vec<u32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    numbers.sort_unstable();
    let paths = numbers.iter().map(|number| format!("/proc/irq/{number}/smp_affinity_list"));
    let all: Vec<_> = paths.filter_map(|path| Some((host.cores(&path)?, path))).collect();
    let astray: Vec<_> = all.iter().filter(|(cores, _)| !cores.is_subset(wanted)).collect();
    let text = format!("{} of the {} of {name} may come to a hot core or a far one", astray.len(), all.len());
    match () {
        () if all.is_empty() => Finding::new(Verdict::Unknown, "interrupts", format!("{name} shows none"))
            .advising("bring it up, or look in /proc/interrupts"),
        () if astray.is_empty() => {
            Finding::good("interrupts", format!("those of {name} are near it, and off the hot cores"))
        }
        () if wanted.is_empty() => {
            Finding::warning("interrupts", text).advising("leave one core near the card out of the graph")
        }
        () => {
            let steer = |((now, path), core): (&(Cores, String), _)| {
                Setting::File(path.clone()).change(listed(now), core)
            };
            Finding::warning("interrupts", text)
                .fixed_by(astray.into_iter().zip(wanted.iter().cycle()).map(steer))
                .advising("stop irqbalance, if it runs, or it will move them back")
        }
    }
}
