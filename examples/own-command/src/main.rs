//! A program with a rule of its own, and all of `laneway`'s subcommands.
//!
//! ```sh
//! cargo run --release -p own-command -- check examples/own-command/mine.lane
//! ```

use std::process::ExitCode;

use laneway::policies::Registry;
use laneway::{Admit, Job, Policy, Tokens, View};

/// Keeps a request waiting while its tenant's running prompts add up to this many tokens or more,
/// so that one tenant's documents can't fill the KV pool. In text: `tenant_tokens(most: 20_000)`.
struct TenantTokens(Tokens);

impl Policy for TenantTokens {
    fn admit(&self, view: &View, job: &Job) -> Option<Admit> {
        let tenant = job.request.tenant.as_ref()?;
        // A stalled stream doesn't count, because its caller may never come back.
        let others = view.running().filter(|other| other.id != job.id && !other.stalled);
        let own = others.filter(|other| other.request.tenant.as_ref() == Some(tenant));
        let held: Tokens = own.map(|other| other.prompt).sum();
        (held > Tokens::ZERO && held >= self.0).then(Admit::defer)
    }
}

fn main() -> ExitCode {
    let registry = Registry::default()
        .rule("tenant_tokens", |arguments| Ok(TenantTokens(arguments.required("most")?)));
    laneway_cli::main(registry)
}
