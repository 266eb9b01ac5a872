//! The routes, over a model that is a plain `forward` function, or that follows a script.

mod answers;
mod callers;
mod chats;
mod clients;
mod cors;
mod cross_site;
mod disconnects;
mod failures;
mod intake;
mod keys;
mod limits;
mod messages;
mod pictures;
mod prompts;
mod protocols;
mod refusals;
mod request_ids;
mod responses;
mod rig;
mod scoring;
mod script;
mod streams;
mod tokens;
