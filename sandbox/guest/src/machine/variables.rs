//! The variables of a process that is about to start: its own, on top of the image's.

use std::collections::BTreeMap;

pub struct Variables<'a>(&'a mut BTreeMap<String, String>);

impl<'a> Variables<'a> {
    /// `own` is what the gateway has sent.
    pub fn new(own: &'a mut BTreeMap<String, String>) -> Self {
        Self(own)
    }

    pub fn get(&self, name: &str) -> Option<String> {
        let own = self.0.get(name).cloned();
        own.or_else(|| std::env::var(name).ok())
    }

    pub fn is_own(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.0.insert(name.into(), value.into());
    }

    /// Sets it unless the profile, the client or the image has.
    pub fn set_default(&mut self, name: &str, value: impl Into<String>) {
        if self.get(name).is_none() {
            self.set(name, value);
        }
    }

    /// Leaves it as the image has it.
    pub fn remove_own(&mut self, name: &str) {
        self.0.remove(name);
    }
}
