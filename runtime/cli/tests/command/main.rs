//! Runs the `laneway` binary as a user would, on a tiny model with random weights.

mod bench;
mod capacity;
mod chat;
mod check;
mod demo;
mod devices;
#[cfg(target_os = "linux")]
mod endings;
mod estimates;
mod explaining;
mod formats;
#[cfg(feature = "hub")]
mod hub;
mod loading;
#[cfg(unix)]
mod operating;
mod pictures;
mod plan;
#[cfg(feature = "hub")]
mod real;
#[cfg(unix)]
mod recording;
mod run;
#[cfg(unix)]
mod serve;
#[cfg(unix)]
mod served;
mod show;
mod simulate;
mod split;
#[cfg(all(feature = "sycl", feature = "hub"))]
mod sycl;
mod templates;
#[cfg(unix)]
mod tenants;
#[cfg(unix)]
mod terminal;
mod tiny;
mod traces;
mod warnings;
mod whole_pictures;
