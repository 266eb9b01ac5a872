//! The engine on the simulated back end, as a host sees it.

mod broken_policies;
mod dropping;
mod executors;
mod handles;
mod scenarios;

use futures::TryStreamExt;
use laneway_engine::{Capabilities, Error, Pages, Read, Request, Stage, TokenId, Tokens};

/// Three slots, four layers, and a pool of 96 positions.
fn small() -> Capabilities {
    let capabilities = Capabilities::new(1000, Tokens(4096)).slots(3).stages([Stage::new(4)]);
    capabilities.carries(2).page_size(Tokens(4)).pages(Pages(24)).shared_pages(true)
}

/// A request that shares no prefix with one of another `text`.
fn request(text: u32, prompt: u32, answer: u32) -> Request {
    let ids: Vec<_> = (0..prompt).map(|position| (text * 37 + position) % 1000).collect();
    Request::new(ids).max_tokens(Tokens(answer))
}

async fn answer(read: Read) -> Result<Vec<TokenId>, Error> {
    read.await?.map_ok(|token| token.id).try_collect().await
}
