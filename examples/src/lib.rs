//! Programs that use Laneway's public API.
