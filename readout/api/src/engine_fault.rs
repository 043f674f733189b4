//! Faults that last, such as a server that cannot be reached. Each is an alarm for as long as it holds.
//!
//! Setting a fault locks and allocates, so it is for cold threads only.

use std::sync::{Arc, Mutex, Weak};

use readout_console::log::Level;
use readout_runtime::lock;

type TextListener = dyn Fn(Level, &str) + Send + Sync;

/// One of an engine's possible faults. It ends when this is dropped.
pub struct Fault {
    state: Arc<Mutex<FaultState>>,
    on_new_text: Box<TextListener>,
}

/// A fault that holds, or has held since the faults were last read.
#[derive(Clone)]
pub struct FaultReport {
    /// The id of the fault's alarm.
    pub id: String,
    /// How serious the fault is.
    pub level: Level,
    /// What is wrong.
    pub text: String,
}

struct FaultState {
    /// The latest report, which is kept after the fault has ended.
    report: FaultReport,
    is_active: bool,
    is_unread: bool,
}

impl Fault {
    /// Begins the fault, or changes its text.
    pub fn set(&self, level: Level, text: String) {
        let state = &mut *lock(&self.state);
        if state.report.text != text {
            (self.on_new_text)(level, &text);
        }
        state.report.level = level;
        state.report.text = text;
        state.is_active = true;
        state.is_unread = true;
    }

    /// Ends the fault, if it holds.
    pub fn clear(&self) {
        lock(&self.state).is_active = false;
    }
}

/// The faults of one graph's engines.
#[derive(Default)]
pub(crate) struct Faults(Mutex<Vec<Weak<Mutex<FaultState>>>>);

impl Faults {
    pub fn add(&self, id: String, on_new_text: impl Fn(Level, &str) + Send + Sync + 'static) -> Fault {
        let report = FaultReport { id, level: Level::Info, text: String::new() };
        let state = Arc::new(Mutex::new(FaultState { report, is_active: false, is_unread: false }));
        let mut all = lock(&self.0);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&state));
        Fault { state, on_new_text: Box::new(on_new_text) }
    }

    pub fn read(&self) -> Vec<FaultReport> {
        let read = |state: Arc<Mutex<FaultState>>| {
            let state = &mut *lock(&state);
            (std::mem::take(&mut state.is_unread) || state.is_active).then(|| state.report.clone())
        };
        lock(&self.0).iter().filter_map(Weak::upgrade).filter_map(read).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_brief_fault_is_read_once_and_a_lasting_one_until_its_engine_is_gone() {
        let faults = Faults::default();
        let fault = faults.add("et:out".to_owned(), |_, _| {});
        let counts = || [faults.read().len(), faults.read().len()];
        assert_eq!(counts(), [0, 0]);
        fault.set(Level::Alarm, "full".to_owned());
        fault.clear();
        assert_eq!(counts(), [1, 0]);
        fault.set(Level::Alarm, "full".to_owned());
        assert_eq!(counts(), [1, 1]);
        drop(fault);
        assert_eq!(counts(), [0, 0]);
    }
}
