//! The host logic that Laneway's CUDA and HIP devices share.
