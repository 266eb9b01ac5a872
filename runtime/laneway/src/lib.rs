//! Run language models inside your async service, with a scheduler that you program.
