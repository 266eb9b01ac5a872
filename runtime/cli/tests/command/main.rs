//! Runs the `laneway` binary as a user would, on a tiny model with random weights.

mod bench;
mod check;
mod demo;
mod devices;
#[cfg(target_os = "linux")]
mod endings;
mod formats;
#[cfg(feature = "hub")]
mod hub;
mod pictures;
mod plan;
#[cfg(feature = "hub")]
mod real;
mod run;
#[cfg(unix)]
mod serve;
#[cfg(unix)]
mod served;
mod simulate;
mod split;
#[cfg(all(feature = "sycl", feature = "hub"))]
mod sycl;
#[cfg(unix)]
mod tenants;
mod tiny;
mod warnings;
