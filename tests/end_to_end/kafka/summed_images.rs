//! Imagers that share a topic's partitions, and the graph that sums their images.

use super::*;

impl Cluster {
    /// Images some partitions of `topic` into the topic `name`, with an imager that has these settings.
    fn start_imager(&self, name: &str, topic: &str, partitions: &str, settings: &str) -> Process {
        let more = format!("partitions = {partitions}, group = '{name}', stop_at_end = true");
        let imager = format!("actors.imager = {{ engine = 'imager', inputs = 'uv', {settings} }}");
        let sink = self.actor("out", "sink", name, "inputs = 'imager'");
        self.start(name, &[&self.actor("uv", "source", topic, &more), &imager, &sink])
    }

    fn image_partitions(&self, name: &str, partitions: &str) {
        self.start_imager(name, "uv", partitions, GEOMETRY).exits(0);
    }

    /// Sums the images of the topics `a` and `b`.
    fn start_summing(&self, is_job: bool) -> Process {
        let more = format!("gives = 'images', stop_at_end = {is_job}");
        let [a, b] = ["a", "b"].map(|name| self.actor(name, "source", name, &more));
        let file = "actors.file = { engine = 'image-file', inputs = ['a', 'b'], path = 'out.fits' }";
        self.start("sum", &[&a, &b, file])
    }
}

#[test]
fn imagers_share_the_partitions_and_one_that_is_killed_adds_nothing_twice() {
    let cluster = Cluster::with_observation();
    let messages = cluster.observation();
    let settings = format!("{GEOMETRY}, refresh_visibilities = 20000");
    let start_imager = |name: &str, partitions: &str| cluster.start_imager(name, "uv", partitions, &settings);
    let sum = cluster.start_summing(true);

    cluster.put("uv", &messages[..12]);
    let [a, b] = [start_imager("a", "[0, 3]"), start_imager("b", "[1, 2]")];
    cluster.mock.create_topic("a", PARTITIONS, 1).ok();
    eventually("the first partial image is whole", || cluster.messages("a").len() == 2);
    drop(a);
    let a = start_imager("a", "[0, 3]");
    cluster.put("uv", &messages[12..]);
    for process in [a, b, sum] {
        process.exits(0);
    }
    cluster.assert_image_is_local();
    assert_eq!(cluster.count("sum", "a", "repeats"), 1);
}

#[test]
fn a_service_that_sums_two_topics_keeps_the_image_of_every_run() {
    let cluster = Cluster::with_observation();
    let dir = &cluster.dir;
    let send = |more: &str| {
        cluster.start_sending("uv", more).exits(0);
        cluster.image_partitions("a", "[0, 3]");
        cluster.image_partitions("b", "[1, 2]");
    };
    for more in [&["", "channels = '3'"][..], &["channels = '4'"]] {
        let mut sum = cluster.start_summing(false);
        for more in more {
            send(more);
            sum.wait_for("wrote out.fits");
        }
        eventually("the place is stored", || {
            ["a", "b"].into_iter().all(|topic| cluster.is_taken(topic, &format!("readout-{topic}")))
        });
        stop(sum, 0);
    }
    for (name, more) in [("out.fits", "--channels 4"), ("out.2.fits", "--channels 3"), ("out.1.fits", "")] {
        dir.run(&format!("readout image data --size 400 --cell 1arcsec {more} -o local.fits"));
        std::fs::rename(dir.path(name), dir.path("out.fits")).unwrap();
        cluster.assert_image_is_local();
    }
}

#[test]
fn a_sum_waits_for_an_imager_that_is_a_run_behind() {
    let cluster = Cluster::with_observation();
    cluster.start_sending("uv", "channels = '3'").exits(0);
    cluster.image_partitions("a", "[0, 3]");
    cluster.start_sending("uv", "").exits(0);
    cluster.image_partitions("b", "[1, 2]");
    let [sent_a, sent_b] = ["a", "b"].map(|topic| cluster.messages(topic));
    let more = "gives = 'images', stop_at_end = true";
    let [a, b] = ["a", "b"].map(|name| cluster.actor(name, "source", &format!("late-{name}"), more));
    let file = "actors.file = { engine = 'image-file', inputs = ['a', 'b'], path = 'out.fits' }";
    let mut sum = cluster.start("sum", &[&a, &b, file]);
    cluster.put("late-b", &sent_b);
    sum.wait_for("reads late-b from");
    eventually("both runs have begun", || cluster.actors("sum")["b"]["kafka"]["runs"] == 2);
    cluster.put("late-a", &sent_a);
    sum.wait_for("wrote out.fits");
    cluster.image_partitions("a", "[0, 3]");
    let mut second = cluster.messages("a");
    second.retain(|message| !sent_a.contains(message));
    cluster.put("late-a", &second);
    sum.exits(0);
    cluster.assert_image_is_local();
}

#[test]
fn a_sum_that_ends_while_it_waits_for_an_imager_takes_the_run_again() {
    for (is_job, is_killed) in [(true, false), (false, false), (false, true)] {
        let cluster = Cluster::with_observation();
        let dir = &cluster.dir;
        dir.run("cp local.fits out.fits");
        cluster.start_sending("uv", "").exits(0);
        cluster.image_partitions("a", "[0, 3]");
        let mut sum = cluster.start_summing(is_job);
        sum.wait_for("reads a from");
        let sent = cluster.messages("a").len() as u64;
        eventually("the first topic is read", || cluster.actors("sum")["a"]["kafka"]["messages"] == sent);
        if is_killed {
            drop(sum);
        } else {
            let ended = stop(sum, if is_job { 3 } else { 0 });
            ended.logged("only the partitions [0, 3] of 4").logged("stopped before the end");
            assert_eq!(cluster.count("sum", "a", "abandoned"), 1);
            let [earlier, half] =
                if is_job { ["out.fits", "out.partial.fits"] } else { ["out.1.fits", "out.fits"] };
            assert!(dir.read(earlier) == dir.read("local.fits") && cluster.dir.is_partial(half));
        }
        cluster.image_partitions("b", "[1, 2]");
        cluster.start_summing(true).exits(0);
        cluster.assert_image_is_local();
    }
}

#[test]
fn images_are_summed_only_if_they_have_each_partition_of_one_run_once() {
    let cluster = Cluster::with_observation();
    for topic in ["uv", "other"] {
        cluster.start_sending(topic, "").exits(0);
    }
    cluster.start_sending("other-stokes", "stokes = 'RR'").exits(0);
    let parts = [
        ("a", "uv", "0, 1"),
        ("b", "uv", "1, 2, 3"),
        ("c", "uv", "2"),
        ("d", "other", "2, 3"),
        ("e", "other-stokes", "2, 3"),
    ];
    for (name, topic, partitions) in parts {
        cluster.start_imager(name, topic, &format!("[{partitions}]"), "size = 16, cell = '1arcsec'").exits(0);
    }
    let sum = |other: &str| {
        let [one, two] = [("one", "a"), ("two", other)].map(|(name, topic)| {
            let more = format!("gives = 'images', group = '{name}-{other}', stop_at_end = true");
            cluster.actor(name, "source", topic, &more)
        });
        let file = "actors.file = { engine = 'image-file', inputs = ['one', 'two'], path = 'out.fits' }";
        cluster.start("sum", &[&one, &two, file])
    };
    sum("b").exits(1).logged("the groups a and b both image partition 1");
    for other in ["d", "e"] {
        sum(other).exits(1).logged("parts of different runs");
    }
    for _ in 0..2 {
        let ended = sum("c").exits(3);
        ended.logged("only the partitions [0, 1, 2] of 4");
        assert!(!ended.err.contains("2 runs"), "{}", ended.err);
    }
}

#[test]
fn a_sum_is_whole_though_a_run_is_too_short_to_reach_an_imager() {
    let cluster = Cluster::with_observation();
    cluster.start_sending("uv", "channels = '3'").exits(0);
    assert!(cluster.messages("uv").len() <= 3 + PARTITIONS as usize);
    cluster.image_partitions("a", "[0, 1, 2]");
    cluster.image_partitions("b", "[3]");
    cluster.start_summing(true).exits(0);
    cluster.dir.run("readout image data --size 400 --cell 1arcsec --channels 3 -o local.fits");
    cluster.assert_image_is_local();
}

#[test]
fn a_sum_is_partial_if_an_imager_has_lost_batches_and_replaces_no_earlier_image() {
    // Partition 3 loses one batch, and then all of them.
    for loses_all in [false, true] {
        let cluster = Cluster::with_observation();
        cluster.dir.run("cp local.fits out.fits");
        let mut messages = cluster.observation();
        let end = messages.iter().rfind(|message| message.1 == 3).unwrap().0;
        messages.retain(|&(at, partition, _)| partition != 3 || at >= if loses_all { end } else { 1 });
        cluster.put("uv", &messages);
        cluster.image_partitions("a", "[0, 1, 2]");
        cluster.start_imager("b", "uv", "[3]", GEOMETRY).exits(3);
        cluster.start_summing(true).exits(0).logged("out.fits is left as it was");
        cluster.assert_image_is_local();
        assert!(cluster.dir.is_partial("out.partial.fits"));
    }
}
