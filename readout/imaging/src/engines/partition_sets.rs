//! Which partitions of a Kafka topic some visibilities came from. Images keep this, so that a sum of several
//! imagers' images can be checked for having each partition of a run exactly once.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// The partitions that one consumer group takes of one run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PartitionSet {
    /// The run's name in the topic.
    pub run: String,
    /// The consumer group.
    pub group: String,
    /// The numbers of the partitions.
    pub partitions: BTreeSet<u32>,
    /// How many partitions the run has.
    pub of: u32,
}

/// Fails if two of the sets have a partition of the same run.
pub(super) fn check_disjoint(sets: &BTreeSet<PartitionSet>) -> Result<(), String> {
    let mut groups = BTreeMap::new();
    for PartitionSet { run, group, partitions, .. } in sets {
        for partition in partitions {
            match groups.insert((run, partition), group) {
                None => {}
                Some(other) if other == group => {
                    return Err(format!(
                        "the group {group} has changed its `partitions` in mid-run; \
                         give it a new `group`, and a new topic for its images"
                    ));
                }
                Some(other) => {
                    return Err(format!("the groups {other} and {group} both image partition {partition}"));
                }
            }
        }
    }
    Ok(())
}

/// Says which partitions are missing, if any are. Fails if the sets are then of several runs, since they
/// have been paired wrongly. They must be disjoint.
pub(super) fn missing(sets: &BTreeSet<PartitionSet>) -> Result<Option<String>, String> {
    let mut runs = BTreeMap::<_, (BTreeSet<u32>, u32)>::new();
    for set in sets {
        runs.entry(&set.run).or_insert((BTreeSet::new(), set.of)).0.extend(&set.partitions);
    }
    match runs.values().find(|(partitions, of)| partitions.len() < *of as usize) {
        None => Ok(None),
        Some(_) if runs.len() > 1 => Err("its inputs have parts of different runs, since one topic has a \
                                          run that another lacks; image the run again, into new topics"
            .to_owned()),
        Some((partitions, of)) => {
            Ok(Some(format!("the image has only the partitions {:?} of {of}", Vec::from_iter(partitions))))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sets(list: &[(&str, &str, &[u32])]) -> BTreeSet<PartitionSet> {
        let set = |&(run, group, partitions): &(&str, &str, &[u32])| PartitionSet {
            run: run.into(),
            group: group.into(),
            partitions: partitions.iter().copied().collect(),
            of: 3,
        };
        list.iter().map(set).collect()
    }

    #[test]
    fn each_partition_of_each_run_is_needed_once() {
        let whole = sets(&[("x", "a", &[0, 2]), ("x", "b", &[1]), ("y", "a", &[0, 1, 2])]);
        assert_eq!((check_disjoint(&whole), missing(&whole)), (Ok(()), Ok(None)));
        let error = |list| check_disjoint(&sets(list)).unwrap_err();
        assert!(error(&[("x", "a", &[0, 1]), ("x", "b", &[1, 2])]).contains("both image partition 1"));
        assert!(error(&[("x", "a", &[2]), ("x", "a", &[1, 2])]).contains("changed its `partitions`"));
        assert!(missing(&sets(&[("x", "a", &[0, 2])])).unwrap().unwrap().ends_with("[0, 2] of 3"));
        assert!(missing(&sets(&[("x", "a", &[0, 2]), ("y", "b", &[1])])).is_err());
    }
}
