//! How long the driver holds its executor's thread, and what an idle engine costs.
//!
//! ```sh
//! cargo bench -p laneway --bench driver -- [MODEL]
//! ```
//!
//! It exits with an error if a figure misses its budget.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::future::poll_fn;
use std::num::NonZero;
use std::pin::pin;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::executor::block_on;
use futures::future::{Either, join, select};
use futures::stream::select_all;
use laneway::backend::{Clock, Stage, SystemClock};
use laneway::{
    Backend, Capabilities, DeviceChoice, Engine, Fault, Limits, Loader, Message, Model, Pages,
    Request, Rows, Sampled, Step, Token, Tokens, Worker, async_trait, policies,
};
use rustix::time::{ClockId, clock_gettime};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const SENTENCE: &str = "The harbour master wrote down every ship that came in, and when it left. ";
const STREAMS: u32 = 4;
const POLL_BUDGET: Duration = Duration::from_millis(1);
const IDLE: Duration = Duration::from_secs(2);
/// The most CPU time that the process may use while idle. It is not zero, because the measuring
/// thread uses some to go to sleep and wake up.
const IDLE_BUDGET: Duration = Duration::from_millis(1);

/// How long each poll of a future took.
#[derive(Default)]
struct Polls(RefCell<Vec<Duration>>);

impl Polls {
    async fn time<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        let poll = |cx: &mut std::task::Context<'_>| {
            let start = Instant::now();
            let poll = future.as_mut().poll(cx);
            self.0.borrow_mut().push(start.elapsed());
            poll
        };
        poll_fn(poll).await
    }

    fn take(&self) -> Vec<Duration> {
        self.0.take()
    }

    /// Prints and clears the polls' times. Returns whether their 99th percentile is within budget.
    fn report(&self, whose: &str) -> bool {
        let mut times = self.take();
        times.sort();
        let [median, p99, most] =
            [50, 99, 100].map(|at| times[(times.len() * at).div_ceil(100) - 1]);
        let count = times.len();
        println!(
            "  {whose}: {count} polls, median {median:.0?}, p99 {p99:.0?}, longest {most:.1?}"
        );
        p99 <= POLL_BUDGET
    }
}

/// A back end that takes a millisecond over any step, so that the benchmark can use a longer prompt
/// than a CPU could read.
struct Dummy(Worker<()>);

#[async_trait]
impl Backend for Dummy {
    fn capabilities(&self) -> Capabilities {
        let capabilities = Capabilities::new(1 << 20, Tokens(1 << 17)).slots(16).hidden_buffers(3);
        let capabilities = capabilities.stages([Stage::new(30)]).max_rows(Rows(2048));
        capabilities.page_size(Tokens(64)).pages(Pages(1 << 14)).shared_pages(true)
    }

    async fn run(&self, step: Arc<Step>) -> std::result::Result<Vec<Sampled>, Fault> {
        let work = move |(): &mut ()| {
            thread::sleep(Duration::from_millis(1));
            Ok(step.sampled().map(|_| Ok(Token::new(7, 0.0))).collect())
        };
        self.0.call(work).await
    }
}

/// Tokenises and reads a prompt of half the context beside some streams, all on one thread, and
/// then idles. Returns whether the driver's polls and the idle engine kept to their budgets.
fn measure(model: &Model, backend: impl Backend) -> Result<bool> {
    let (engine, driver) = Engine::builder(backend).policy(policies::load("default")?).build()?;
    let sentences =
        engine.capabilities().context.get() / 2 / model.tokenizer().encode(SENTENCE)?.len();
    let (engine, polls, caller_polls) =
        (model.text_engine(engine), Polls::default(), Polls::default());
    let client = async {
        // Move the engine's handle into this future, so that the driver ends when the future does.
        let (engine, tokens) = (engine, Cell::new(0));
        let streams = (0..STREAMS).map(|id| engine.submit(Request::new([id + 100])));
        let mut streams = select_all(streams.collect::<std::result::Result<Vec<_>, _>>()?);
        streams.by_ref().take(8).count().await;
        let streaming = streams.inspect(|_| tokens.update(|count| count + 1)).count();

        let (text, start) = (SENTENCE.repeat(sentences), Instant::now());
        let long = caller_polls.time(async {
            let request = engine.chat_async([Message::user(text)]).await?;
            let (length, tokenised) = (request.prompt_len(), start.elapsed());
            engine.submit(request.max_tokens(Tokens(1)))?.text().await?;
            let (read, tokens) = (start.elapsed() - tokenised, tokens.get());
            println!("  {length}: tokenised in {tokenised:.0?}, read in {read:.1?}");
            println!("  {STREAMS} streams got {tokens} tokens meanwhile");
            Result::Ok(())
        });
        polls.take();
        match select(pin!(long), streaming).await {
            Either::Left((result, _)) => result?,
            Either::Right(_) => return Err("the streams ended first".into()),
        }
        let is_quick = polls.report("driver");
        caller_polls.report("caller");
        Ok(is_quick & idle(&polls).await)
    };
    block_on(join(client, polls.time(driver))).0
}

/// Waits for the last step to end, and then watches the idle engine. Returns whether the driver was
/// never polled and the process kept within `IDLE_BUDGET`.
async fn idle(polls: &Polls) -> bool {
    let cpu = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    let clock = SystemClock::new();
    clock.sleep_until(clock.now() + IDLE).await;
    let before = cpu();
    polls.take();
    clock.sleep_until(clock.now() + IDLE).await;
    // Leave out one poll: the driver shares a task with this function, so it was polled when the
    // first sleep ended.
    let (used, polls) = (cpu() - before, polls.take().len() - 1);
    println!("  idle for {IDLE:?}: {polls} polls, {used:.0?} of the process's CPU time");
    polls == 0 && used <= IDLE_BUDGET
}

fn main() -> Result<()> {
    let name = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let name = name.as_deref().unwrap_or(MODEL);
    // Leave one core for the executor's thread.
    let threads = NonZero::new(thread::available_parallelism()?.get() - 1).or(NonZero::new(1));
    let model = Loader::new(name).device(DeviceChoice::Cpu).threads(threads).load()?;

    println!("{name} on {}", model.weights().device_name());
    let context = model.weights().config().context().min(Tokens(8192));
    let real = measure(&model, model.weights().backend(Limits::default().context(context))?)?;
    println!("Its tokenizer, and a back end that takes 1 ms for any step");
    let dummy = measure(&model, Dummy(Worker::spawn("dummy", ())?))?;
    if real && dummy { Ok(()) } else { Err("a figure is over its budget".into()) }
}
