//! Sources of Laneway's GPU kernels.
