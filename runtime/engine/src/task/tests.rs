//! A task fed notices by hand, including those that no sound scheduler would cause.

use std::sync::Arc;

use futures::executor::block_on;
use futures::future::join;
use futures::{FutureExt, StreamExt, TryStreamExt};
use laneway_core::{Bytes, Change, Ending, Failure, Finish, Request, RequestId, Token, Tokens};
use metrics::Gauge;

use super::Task;
use crate::budget::{Account, Budget};
use crate::inbox::{Command, Inbox};
use crate::notice::{Notice, Outcome, PlainToken, Reply, Run, StepKind};
use crate::output::{Receiver, Sender};
use crate::{Adapter, Decode, Engine, Error, ReadHandle};

const ADMITTED: Notice = Notice::Moved(Change::Admitted);
const READ: Notice = Notice::Launched(StepKind::Read);
const DECODE: Notice = Notice::Launched(StepKind::Decode);

/// The fence of a step that gave the tokens `ids`.
fn fenced(ids: &[u32]) -> Notice {
    let mut accepted: Vec<_> = ids.iter().map(|&id| Token::new(id, 0.0)).collect();
    let run = accepted.pop().map(|last| Run { accepted, last });
    Notice::Fenced(
        Outcome { cached: Tokens::ZERO, read: Tokens(1), scores: Vec::new(), run }.into(),
    )
}

/// Gives a new task `notices` and then a normal ending. Returns what its caller gets, and the
/// failures that it asked the scheduler for.
fn life(notices: Vec<Notice>) -> (Vec<Result<u32, Error>>, Vec<Failure>) {
    let account = Account::open(Arc::new(Budget::new(Bytes::MAX, Gauge::noop())));
    let sender = Sender::new(&Request::new([1]), 8, account.empty(None), account.empty(None));
    let (output, inbox) = (sender.output().clone(), Arc::new(Inbox::new(1, 1, Gauge::noop())));
    let receiver = Receiver(ReadHandle { id: RequestId(0), output, inbox });
    let (mut task, mut failures) = (Task::new(sender, None, None), Vec::new());
    for notice in notices.into_iter().chain([Notice::Ended(Ending::Finished(Finish::Stop).into())])
    {
        for reply in task.notify(notice) {
            if let Reply::Fail(failure) = reply {
                failures.push(failure);
            }
        }
    }
    let answer = Decode::new(receiver).map(|token| token.map(|token| token.id)).collect();
    (FutureExt::now_or_never(answer).unwrap(), failures)
}

#[test]
fn a_request_encodes_gives_way_is_parked_and_preempted_and_keeps_its_answer() {
    let [gave_way, resumed, parked, preempted] =
        [Change::GaveWay, Change::Resumed, Change::Parked, Change::Preempted]
            .map(|it| move || Notice::Moved(it));
    let stages = [
        vec![ADMITTED, Notice::Launched(StepKind::Encode), fenced(&[]), READ, fenced(&[])],
        vec![gave_way(), gave_way(), parked(), ADMITTED, resumed(), READ, fenced(&[1])],
        vec![
            DECODE,
            fenced(&[2, 3, 4]),
            parked(),
            ADMITTED,
            DECODE,
            Notice::Token(PlainToken::new(5, 0.0)),
        ],
        vec![parked(), preempted(), ADMITTED, READ, fenced(&[6]), DECODE, fenced(&[7, 8])],
        vec![preempted(), Notice::Drained, ADMITTED, READ, fenced(&[9])],
    ];
    assert_eq!(life(stages.into_iter().flatten().collect()), ((1..=9).map(Ok).collect(), vec![]));
}

#[test]
fn an_unexpected_notice_fails_the_request_and_says_why() {
    let cases = [
        (vec![READ], 0, "admission, but was told Launched(Read)"),
        (vec![ADMITTED, DECODE], 0, "a step of its read, but was told Launched(Decode)"),
        (vec![ADMITTED, READ, Notice::Moved(Change::Preempted)], 0, "its step's fence"),
        (vec![ADMITTED, Notice::Moved(Change::GaveWay), READ], 0, "its read to resume"),
        (
            vec![ADMITTED, READ, fenced(&[1]), fenced(&[2]), DECODE],
            1,
            "a decode step, but was told Fenced",
        ),
        (vec![ADMITTED, READ, fenced(&[1]), DECODE, fenced(&[])], 1, "a token"),
        (vec![ADMITTED, READ, fenced(&[1; 8]), DECODE], 8, "its caller"),
    ];
    for (notices, tokens, awaited) in cases {
        let (answer, failures) = life(notices);
        let [failure] = &failures[..] else { panic!("{awaited}: {failures:?}") };
        assert!(failure.to_string().contains(&format!("was waiting for {awaited}")), "{failure}");
        assert_eq!(answer[tokens..], [Err(Error::Failed(failure.clone()))]);
    }
}

#[test]
fn a_request_that_fails_on_a_notice_frees_its_slot_for_the_next() {
    let forward = |(): &mut (), _: &[u32]| Ok(vec![0.0, 1.0]);
    let backend = Adapter::new(2, Tokens(1 << 20)).slots(1).spawn(forward).unwrap();
    let (engine, driver) = Engine::builder(backend).buffer(1 << 20).build().unwrap();
    let client = async move {
        let first = engine.submit(Request::new([1])).unwrap().await.unwrap();
        let second = engine.submit(Request::new([1]).max_tokens(Tokens(3))).unwrap();
        // The first request's buffer was never full, so its task doesn't expect `Drained`.
        engine.inbox().send(Command::Drained(first.id()));
        let error = first.try_collect::<Vec<_>>().await.unwrap_err();
        assert!(error.to_string().ends_with("but was told Drained"), "{error}");
        assert_eq!(second.await.unwrap().try_collect::<Vec<_>>().await.unwrap().len(), 3);
    };
    block_on(join(client, driver));
}
