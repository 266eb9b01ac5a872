//! Laneway's scheduling rules, presets and policy language.
