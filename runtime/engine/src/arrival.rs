//! Tracks a request from when it reaches the service until it is submitted, while it is still being
//! received, parsed or tokenised.

use std::future::poll_fn;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{Either, pending, select};
use laneway_core::{Bytes, Failure, Request, Time};

use crate::budget::{Account, Group};
use crate::footprint::Footprint;
use crate::inbox::Permit;
use crate::{Charge, Engine, Error, Read};

/// How long a request waits for memory while no other request is live or being served.
const PATIENCE: Duration = Duration::from_secs(60);

/// A request that has reached your service, and is still being received, parsed or tokenised.
///
/// From when [`Engine::arrive`] makes an arrival, the request's clock runs, the gauges count the
/// request as waiting, and a drain waits for it. The arrival pays for the memory that this work
/// takes with [`Charge`]s. Drop it once its request has been submitted, or to give up.
///
/// ```
/// use laneway_core::{Bytes, Request};
/// use laneway_engine::{Engine, Error, Read};
///
/// async fn take_in(engine: &Engine, body: &[u8]) -> Result<Read, Error> {
///     let mut arrival = engine.arrive();
///     arrival.reserve(1)?;
///     let for_ids = arrival.charge(Bytes::of(4 * body.len())).await?;
///     let request = Request::new(body.iter().map(|&byte| byte.into()).collect::<Vec<_>>());
///     arrival.prepay(std::slice::from_ref(&request), 1).await?;
///     drop(for_ids);
///     arrival.submit(request)
/// }
/// ```
#[derive(Debug)]
#[must_use = "dropping an arrival gives its request up"]
pub struct Arrival {
    engine: Engine,
    account: Arc<Account>,
    since: Time,
    /// Whether the request arrived before any shutdown began. If so, a shutdown that drains the
    /// engine waits for the request, and lets it be submitted.
    is_before_shutdown: bool,
    group: Group,
    /// The request's timeout, and the time at which that expires.
    timeout: Option<(Duration, Time)>,
    /// Places in the queue that are reserved and not used yet.
    places: usize,
    /// Memory that [`prepay`](Self::prepay) has set aside for the submits.
    prepaid: Charge,
}

impl Arrival {
    pub(crate) fn new(engine: Engine) -> Self {
        let account = Account::open(engine.0.budget.clone());
        Self {
            since: engine.0.clock.now(),
            is_before_shutdown: engine.inbox().begin_arrival(),
            group: Group::default(),
            timeout: None,
            places: 0,
            prepaid: account.empty(None),
            account,
            engine,
        }
    }

    /// How long ago the request arrived.
    pub fn waited(&self) -> Duration {
        self.engine.0.clock.now() - self.since
    }

    /// Copies the tenant, the priority and the timeout of `request`, whose prompt need not be made
    /// yet. Later waits for memory are ordered by that priority, and end at that timeout.
    pub fn describe(&mut self, request: &Request) {
        let passes = |timeout: Duration| self.since + timeout.saturating_sub(request.waited);
        self.timeout = request.timeout.map(|timeout| (timeout, passes(timeout)));
        let hash = |tenant| BuildHasherDefault::<DefaultHasher>::default().hash_one(tenant);
        let tenant = request.tenant.as_deref().map_or(0, hash);
        self.group = Group { priority: request.priority, tenant };
    }

    /// Takes `count` places in the queue. Fails at once, and takes none, if the queue is too full,
    /// the engine has stopped or its back end is lost. Call this before working on a prompt, so
    /// that no work is spent on a request that is then refused.
    pub fn reserve(&mut self, count: usize) -> Result<(), Error> {
        let reserved = self.engine.inbox().reserve(count, self.is_before_shutdown);
        reserved.map(|()| self.places += count).map_err(|error| self.engine.reject(error))
    }

    /// Charges `bytes` to the budget, or fails at once if it has no room.
    pub fn try_charge(&self, bytes: Bytes) -> Result<Charge, Error> {
        self.try_charge_as(bytes, false)
    }

    /// Charges `bytes` to the budget, and waits for room if need be.
    ///
    /// This fails at once if the bytes can never fit, or if the waiting requests already hold an
    /// eighth of the budget and none has a lower priority than this one. It also fails after a
    /// minute in which no request was live and no waiter was served: the memory is then held by
    /// requests that nobody has submitted, or by answers that nobody reads.
    pub async fn charge(&self, bytes: Bytes) -> Result<Charge, Error> {
        self.charge_as(bytes, false).await
    }

    /// Like [`try_charge`](Self::try_charge). If `for_pictures`, the bytes come out of the
    /// pictures' share of the budget.
    #[doc(hidden)]
    pub fn try_charge_as(&self, bytes: Bytes, for_pictures: bool) -> Result<Charge, Error> {
        let mut charge = self.account.empty(for_pictures.then_some(self.group));
        charge.grow_to(bytes).map(|()| charge).map_err(|error| self.engine.reject(error))
    }

    /// Like [`charge`](Self::charge). If `for_pictures`, the bytes come out of the pictures' share
    /// of the budget.
    #[doc(hidden)]
    pub async fn charge_as(&self, bytes: Bytes, for_pictures: bool) -> Result<Charge, Error> {
        let reject = |error| self.engine.reject(error);
        let pictures = for_pictures.then_some(self.group);
        let claim = self.account.ask(bytes, pictures, (self.group.priority, self.since));
        let mut claim = claim.map_err(reject)?;
        let (served, stuck) = (poll_fn(|cx| claim.poll(cx)), pin!(self.stuck()));
        match self.within(select(served, stuck)).await? {
            Either::Left((charge, _)) => charge.map_err(reject),
            Either::Right(_) => Err(reject(self.engine.0.budget.full())),
        }
    }

    /// Whether the budget could grant a charge of `bytes` without waiting.
    #[doc(hidden)]
    pub fn has_room(&self, bytes: Bytes) -> bool {
        self.engine.0.budget.has_room(bytes)
    }

    /// Refuses the request if `bytes` is more than the budget ever grants in one charge.
    #[doc(hidden)]
    pub fn check_size(&self, bytes: Bytes) -> Result<(), Error> {
        self.engine.0.budget.check_size(bytes).map_err(|error| self.engine.reject(error))
    }

    /// Awaits `work`, unless the request's timeout passes or the engine stops first.
    pub async fn within<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        let expiry = async {
            let Some((timeout, passes)) = self.timeout else { return pending().await };
            self.sleep_until(passes).await;
            Error::Failed(Failure::TimedOut(timeout))
        };
        // An `Arrival` that began after a shutdown isn't interrupted here. Its request is refused
        // later, when it is submitted.
        let stop = async {
            match self.is_before_shutdown {
                true => self.engine.stopped().map(|()| self.engine.inbox().why_stopped()).await,
                false => pending().await,
            }
        };
        match select(pin!(work), select(pin!(expiry), pin!(stop))).await {
            Either::Left((done, _)) => Ok(done),
            Either::Right((why, _)) => Err(self.engine.reject(why.factor_first().0)),
        }
    }

    /// Waits for the memory that `copies` copies of each of `requests` will hold in the engine, so
    /// that their submits don't find the budget full. A request that could never run is refused
    /// before the wait.
    pub async fn prepay(&mut self, requests: &[Request], copies: usize) -> Result<(), Error> {
        let each = requests.iter().map(|request| self.engine.check(request).map(Footprint::total));
        let once = each.sum::<Result<Bytes, _>>()?;
        self.prepay_bytes(Bytes(once.0.saturating_mul(copies as u64))).await
    }

    pub(crate) async fn prepay_bytes(&mut self, bytes: Bytes) -> Result<(), Error> {
        self.prepaid.shrink_to(Bytes::ZERO);
        self.prepaid = self.charge(bytes).await?;
        Ok(())
    }

    /// Like [`Engine::submit`], but uses one of the reserved places if any is left. The time since
    /// the arrival counts as time that the request has waited. A drain that began after the arrival
    /// doesn't refuse the request.
    pub fn submit(&mut self, request: Request) -> Result<Read, Error> {
        let footprint = self.engine.check(&request)?;
        self.enter(request, footprint)
    }

    /// Submits a request that [`Engine::check`] has passed.
    pub(crate) fn enter(
        &mut self,
        mut request: Request,
        footprint: Footprint,
    ) -> Result<Read, Error> {
        request.waited = request.waited.saturating_add(self.waited());
        let permit =
            Permit { has_place: self.places > 0, is_before_shutdown: self.is_before_shutdown };
        let read = self.engine.enter(request, footprint, permit, &mut self.prepaid)?;
        self.places = self.places.saturating_sub(1);
        Ok(read)
    }

    /// Takes over the place in the queue that a [`Place`](crate::Place) held.
    pub(crate) fn adopt_place(&mut self) {
        self.places += 1;
    }

    /// Resolves when a whole [`PATIENCE`] has passed in which no request was live, and none that
    /// was waiting for memory got any.
    async fn stuck(&self) {
        let progress = || (self.engine.0.budget.served(), self.engine.inbox().traffic());
        loop {
            let before @ (_, (submitted, ended)) = progress();
            self.sleep_until(self.engine.0.clock.now() + PATIENCE).await;
            if submitted == ended && progress() == before {
                return;
            }
        }
    }

    async fn sleep_until(&self, time: Time) {
        let clock = &self.engine.0.clock;
        while clock.now() < time {
            clock.sleep_until(time).await;
        }
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        self.engine.inbox().end_arrival(self.is_before_shutdown, self.places);
    }
}
