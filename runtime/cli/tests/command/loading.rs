//! `Loader::load_async`: it works on any executor, and dropping it stops the load.

use std::pin::pin;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use futures::FutureExt;
use laneway::{DeviceChoice, Limits, LoadError, LoadProgress, Loader, Rules, Tokens};
use parking_lot::Mutex;

use crate::tiny::Tiny;

const PATIENCE: Duration = Duration::from_secs(60);

/// Where a load is when its future is dropped.
#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    /// It is still in the callback that reported the chosen progress.
    Reporting,
    /// It has gone on from there, to a wait that never ends.
    Stuck,
}

/// Starts a load, and drops its future at the first progress that `is_time` accepts. Then waits for
/// the load's thread to let go of everything, with no further progress.
pub fn cancel_when(loader: Loader, moment: Moment, is_time: impl Fn(&LoadProgress) -> bool) {
    let ((report, reports), (resume, resumed)) = (channel(), channel::<()>());
    let resumed = Mutex::new(resumed);
    // The callback waits for this thread, so the future is dropped at an exact point of the load.
    let watcher = move |progress| drop((report.send(progress), resumed.lock().recv()));
    let mut load = loader.on_progress(watcher).load_async().boxed();
    assert!((&mut load).now_or_never().is_none());
    while !is_time(&reports.recv_timeout(PATIENCE).unwrap()) {
        resume.send(()).unwrap();
    }
    if moment == Moment::Stuck {
        resume.send(()).unwrap();
        assert_eq!(
            reports.recv_timeout(Duration::from_millis(100)),
            Err(RecvTimeoutError::Timeout)
        );
    }
    drop((load, resume));
    assert_eq!(reports.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected));
}

async fn answer(loader: Loader) -> Result<String, LoadError> {
    let model = loader.load_async().await?;
    let (engine, driver) = model.start_async(Rules::default(), Limits::default()).await?;
    let mut answer = engine.submit(engine.complete("hi")?.max_tokens(Tokens(8))).unwrap();
    let text = pin!(answer.text());
    match futures::future::select(text, driver).await {
        futures::future::Either::Left((text, _)) => Ok(text.unwrap()),
        futures::future::Either::Right(_) => panic!("the driver ended"),
    }
}

#[test]
fn any_executor_gets_the_model_that_a_blocking_load_does_or_its_error() {
    let tiny = Tiny::new();
    let loader = || Loader::new(tiny.path()).device(DeviceChoice::Cpu);
    let expected = tiny.laneway("run hi --raw --max-tokens 8").json()["text"].take();
    assert_eq!(futures::executor::block_on(answer(loader())).unwrap(), expected);
    assert_eq!(smol::block_on(smol::spawn(answer(loader()))).unwrap(), expected);
    #[cfg(unix)]
    {
        let tokio = tokio::runtime::Builder::new_current_thread().build().unwrap();
        assert_eq!(tokio.block_on(answer(loader())).unwrap(), expected);
    }
    let absent = smol::block_on(Loader::new(tiny.file("absent.gguf")).load_async());
    assert!(matches!(absent, Err(LoadError::NoFile(_))));
}

#[test]
fn a_dropped_load_lets_go_and_reports_no_more() {
    let tiny = Tiny::new();
    let whole = Loader::new(tiny.path()).device(DeviceChoice::Cpu);
    let split = whole.clone().layer_split("cpu,cpu".parse::<laneway::LayerSplit>().unwrap());
    for loader in [whole, split] {
        cancel_when(loader.clone(), Moment::Reporting, |progress| progress.done.0 == 0);
        cancel_when(loader, Moment::Reporting, |progress| {
            progress.done.0 > progress.total.0 * 2 / 3
        });
    }
}
