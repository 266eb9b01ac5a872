//! Tool calls and reasoning, through an engine whose model follows a script.

mod calls;
mod constrained;
mod families;
mod prompts;
mod published;
mod reasoning;
mod rig;
