//! Laneway's CUDA device.
