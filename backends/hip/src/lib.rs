//! Runs Laneway's models on AMD GPUs.
