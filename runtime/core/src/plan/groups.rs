//! How experts are grouped for batched matmuls.
