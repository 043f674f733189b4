//! The topics that this process is sending to. A source that stops at the end must wait for such a topic's
//! run, even if none of it has been sent yet.

use std::sync::Mutex;

use readout_runtime::lock;

use crate::client::Topic;

static TOPICS: Mutex<Vec<Topic>> = Mutex::new(Vec::new());

/// Lists a topic until it is dropped.
pub struct OpenSink(Topic);

impl OpenSink {
    pub fn new(topic: &Topic) -> Self {
        lock(&TOPICS).push(topic.clone());
        Self(topic.clone())
    }

    pub fn exists_for(topic: &Topic) -> bool {
        lock(&TOPICS).contains(topic)
    }
}

impl Drop for OpenSink {
    fn drop(&mut self) {
        let mut topics = lock(&TOPICS);
        if let Some(index) = topics.iter().position(|topic| *topic == self.0) {
            topics.swap_remove(index);
        }
    }
}
