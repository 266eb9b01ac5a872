//! One of the soak's callers. It sends request after request, and picks at random how to treat
//! each.

use std::time::Duration;

use fastrand::Rng;
use futures::future::{Either, select};
use futures::{FutureExt, TryStreamExt};
use laneway_core::{Failure, Refusal, Request, Token};
use laneway_engine::{Clock, Engine, Error, Read, SystemClock};

use super::Script;
use super::books::{Books, Fate};

const POLICIES: [&str; 7] = [
    "default",
    "fair",
    "strata",
    "sliced",
    "blocking",
    "chunk_limit(24)\nslice_layers(1)\nretain(20ms)\npriority(displace: park)",
    "queue_limit(4)\ntenant_limit(2)\nmixed_batch(budget: 32)\nexpect preemptions <= 0",
];

pub struct Caller<'a> {
    engine: &'a Engine,
    scripts: &'a [Script],
    books: &'a Books,
    random: Rng,
}

impl<'a> Caller<'a> {
    pub fn new(engine: &'a Engine, scripts: &'a [Script], books: &'a Books, seed: u64) -> Self {
        Self { engine, scripts, books, random: Rng::with_seed(seed) }
    }

    pub async fn run(mut self) {
        while self.books.claim() {
            if self.one_in(30) {
                let policy = self.random.choice(POLICIES).unwrap();
                self.engine.set_policy(laneway_policies::parse(policy).unwrap());
                self.books.count("swapped the policy");
            }
            let (request, alone) = self.random.choice(self.scripts).unwrap();
            let read = loop {
                let request = self.dress(request.clone());
                if let Some(read) = self.submit(request).await {
                    break read;
                }
            };
            let id = read.id();
            let fate = self.consume(read, alone).await;
            self.books.heard(id, fate.unwrap_or_else(|error| Fate::of(&error.into())));
        }
    }

    /// Adds attributes that don't change the answer. About half of the requests get names that are
    /// never used again, so an engine that kept names would leak.
    fn dress(&mut self, mut request: Request) -> Request {
        let names = if self.one_in(2) { 3 } else { u64::MAX };
        let mut name = || Some(self.random.u64(..names).to_string().into());
        [request.tenant, request.conversation, request.cache_salt] = [(); 3].map(|()| name());
        request.timeout = self.one_in(15).then(|| self.up_to(20));
        request.priority(self.random.i32(0..3))
    }

    async fn submit(&mut self, request: Request) -> Option<Read> {
        let result = if self.one_in(4) {
            self.engine.submit(request)
        } else if self.one_in(8) {
            match select(self.engine.submit_waiting(request).boxed(), self.pause(2)).await {
                Either::Left((result, _)) => result,
                Either::Right(_) => Err(Error::Failed(Failure::TimedOut(Duration::ZERO))),
            }
        } else {
            self.engine.submit_waiting(request).await
        };
        self.books.count(match result {
            Ok(read) => return Some(read),
            Err(Error::Refused(Refusal::QueueFull { .. })) => "found the queue full",
            Err(Error::Failed(Failure::TimedOut(_))) => "gave up waiting for room",
            Err(error) => panic!("{error}"),
        });
        None
    }

    /// Takes a request's tokens, and checks that they are a prefix of the answer that it gets
    /// `alone`.
    async fn consume(&mut self, read: Read, alone: &[Token]) -> Result<Fate, Error> {
        if self.one_in(20) {
            read.request_yield();
        }
        let mut decode = match self.random.u32(..20) {
            0 => return Ok(Fate::Unheard),
            1..=3 => match select(read, self.pause(25)).await {
                Either::Left((decode, _)) => decode?,
                Either::Right(_) => return Ok(Fate::Unheard),
            },
            _ => read.await?,
        };
        for wanted in alone {
            match self.random.u32(..100) {
                0..=1 => return Ok(Fate::Unheard),
                2 => {
                    decode.stop();
                    return Ok(Fate::Unheard);
                }
                3..=4 => self.pause(40).await,
                _ => {}
            }
            assert_eq!(decode.try_next().await?.as_ref(), Some(wanted));
        }
        assert_eq!((decode.try_next().await?, decode.finish().is_some()), (None, true));
        Ok(Fate::Finished)
    }

    fn one_in(&mut self, many: u32) -> bool {
        self.random.u32(..many) == 0
    }

    fn up_to(&mut self, millis: u64) -> Duration {
        Duration::from_micros(self.random.u64(..1000 * millis))
    }

    fn pause(&mut self, up_to_millis: u64) -> impl Future<Output = ()> + Unpin + use<> {
        let clock = SystemClock::new();
        clock.sleep_until(clock.now() + self.up_to(up_to_millis))
    }
}
