//! Maps the rule names that a policy's text can use to the rules' constructors.

use std::collections::BTreeMap;
use std::sync::Arc;

use laneway_core::Rules;

use super::reach::Topic;
use super::{Arguments, Mistake, builtins};

/// The rules that a policy's text can use. The default has the built-in ones.
///
/// ```
/// use laneway_core::{Job, Tokens, View};
/// use laneway_policies::{Registry, Source, order_by};
///
/// let registry = Registry::default().rule("nearest_to", |arguments| {
///     let Tokens(length) = arguments.required("length")?;
///     Ok(order_by(move |_: &View, job: &Job| job.prompt.0.abs_diff(length).into()))
/// });
/// let policy = registry.build(&Source::new("mine", "nearest_to(length: 512)"))?;
/// # Ok::<(), laneway_policies::LoadError>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("{:?}", rules.keys())]
pub struct Registry {
    pub(super) rules: BTreeMap<String, Entry>,
}

type Make = dyn Fn(&mut Arguments<'_>) -> Result<Rules, Mistake> + Send + Sync;

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) make: Arc<Make>,
    /// The topic on which the rule always has an opinion, if there is one. Used to find later rules
    /// that can never be reached.
    pub(super) settles: Option<Topic>,
}

impl Default for Registry {
    fn default() -> Self {
        builtins::add_to(Self { rules: BTreeMap::new() })
    }
}

impl Registry {
    /// Adds a rule called `name`, replacing any other of that name. `make` is called once for each
    /// use of the rule in a policy.
    ///
    /// To be usable in text, the name must consist of ASCII letters, digits and underscores.
    #[must_use]
    pub fn rule<R: Into<Rules>>(
        self,
        name: &str,
        make: impl Fn(&mut Arguments<'_>) -> Result<R, Mistake> + Send + Sync + 'static,
    ) -> Self {
        self.settling(None, name, make)
    }

    pub(super) fn settling<R: Into<Rules>>(
        mut self,
        topic: impl Into<Option<Topic>>,
        name: &str,
        make: impl Fn(&mut Arguments<'_>) -> Result<R, Mistake> + Send + Sync + 'static,
    ) -> Self {
        let make = Arc::new(move |arguments: &mut Arguments<'_>| make(arguments).map(R::into));
        self.rules.insert(name.into(), Entry { make, settles: topic.into() });
        self
    }

    /// The names of the registered rules, in alphabetical order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.rules.keys().map(String::as_str)
    }
}
