//! Records how each request ended, according to the engine and to its caller, to compare the two.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use laneway_core::{Ending, Event, Failure, RequestId, Tokens};

/// The situations that must all arise, for the soak to have tested anything.
const SITUATIONS: [&str; 14] = [
    "finished",
    "timed out",
    "refused by a rule",
    "cancelled in the queue",
    "cancelled while reading",
    "cancelled while decoding",
    "cancelled in a step",
    "stalled",
    "parked",
    "preempted",
    "found a cached prefix",
    "found the queue full",
    "gave up waiting for room",
    "swapped the policy",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// The caller left before the ending.
    Unheard,
    Finished,
    Cancelled,
    TimedOut,
    Refused,
}

impl Fate {
    pub fn of(ending: &Ending) -> Self {
        match ending {
            Ending::Finished(_) => Self::Finished,
            Ending::Cancelled => Self::Cancelled,
            Ending::Failed(Failure::TimedOut(_)) => Self::TimedOut,
            Ending::Refused(_) => Self::Refused,
            Ending::Failed(failure) => panic!("nothing here should fail so: {failure}"),
        }
    }
}

pub struct Books {
    /// How many requests are still to be made.
    left: AtomicUsize,
    entries: Mutex<Entries>,
}

/// The records that the soak test keeps. They are allocated in full at the start, so that they
/// don't look like a leak.
struct Entries {
    /// How each request ended, by id: according to the engine, and according to its caller.
    fates: Vec<[Option<Fate>; 2]>,
    counts: BTreeMap<&'static str, u64>,
    /// The process's resident memory in KiB, after each tenth of the requests.
    resident: Vec<u64>,
}

impl Books {
    pub fn new(requests: usize) -> Self {
        let (fates, counts) = (vec![[None; 2]; requests], SITUATIONS.map(|it| (it, 0)).into());
        let entries = Mutex::new(Entries { fates, counts, resident: Vec::new() });
        Self { left: AtomicUsize::new(requests), entries }
    }

    /// Claims one of the requests that the soak test has yet to make. Returns false if none is
    /// left.
    pub fn claim(&self) -> bool {
        let less = |left: usize| left.checked_sub(1);
        self.left.try_update(Ordering::Relaxed, Ordering::Relaxed, less).is_ok()
    }

    pub fn count(&self, situation: &'static str) {
        *self.entries.lock().unwrap().counts.get_mut(situation).unwrap() += 1;
    }

    pub fn hear(&self, event: &Event<'_>) {
        match *event {
            Event::Ended { job, ending, .. } => {
                let fate = Fate::of(ending);
                self.enter(job.id, 0, fate);
                self.count(match fate {
                    Fate::Finished => "finished",
                    Fate::TimedOut => "timed out",
                    Fate::Refused => "refused by a rule",
                    _ if job.slot.is_none() => "cancelled in the queue",
                    _ if job.first_token.is_none() => "cancelled while reading",
                    _ => "cancelled while decoding",
                });
                if fate == Fate::Cancelled && job.in_flight {
                    self.count("cancelled in a step");
                }
            }
            Event::Arrived(job) => self.weigh(job.id),
            Event::Stalled(_) => self.count("stalled"),
            Event::Parked(_) => self.count("parked"),
            Event::Preempted(_) => self.count("preempted"),
            Event::Started(job) if job.cached > Tokens::ZERO => self.count("found a cached prefix"),
            _ => {}
        }
    }

    /// Records how request `id` ended, according to its caller.
    pub fn heard(&self, id: RequestId, fate: Fate) {
        self.enter(id, 1, fate);
    }

    fn enter(&self, id: RequestId, column: usize, fate: Fate) {
        let earlier = self.entries.lock().unwrap().fates[id.0 as usize][column].replace(fate);
        assert_eq!(earlier, None, "{id} has ended twice");
    }

    fn weigh(&self, id: RequestId) {
        let mut entries = self.entries.lock().unwrap();
        if (id.0 as usize + 1).is_multiple_of(entries.fates.len() / 10) {
            let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
            let size = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
            entries.resident.extend(
                size.and_then(|it| it.trim_matches([' ', '\t', 'k', 'B']).parse::<u64>().ok()),
            );
        }
    }

    pub fn resident(&self) -> Vec<u64> {
        self.entries.lock().unwrap().resident.clone()
    }

    /// Checks that every request has ended, and that each caller that stayed heard the same ending.
    pub fn audit(&self) {
        let entries = self.entries.lock().unwrap();
        for (id, &[ended, heard]) in entries.fates.iter().enumerate() {
            let agree = ended.is_some() && (heard == ended || heard == Some(Fate::Unheard));
            assert!(agree, "request {id} ended as {ended:?}, and its caller heard {heard:?}");
        }
    }

    /// The entries of `SITUATIONS` that never arose in this run.
    pub fn missed(&self) -> Vec<&'static str> {
        let entries = self.entries.lock().unwrap();
        SITUATIONS.into_iter().filter(|it| entries.counts[it] == 0).collect()
    }
}

impl fmt::Display for Books {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.entries.lock().unwrap();
        SITUATIONS.iter().try_for_each(|it| writeln!(f, "{:>7} {it}", entries.counts[it]))?;
        write!(f, "resident after each tenth: {:?} KiB", entries.resident)
    }
}
