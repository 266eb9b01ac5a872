//! A Laneway back end that runs in virtual time.
