//! Checkpoints and architectures: a Laneway back end over any device.
