//! Runs Laneway's models on SYCL devices.
