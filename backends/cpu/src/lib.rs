//! Laneway's CPU device.
