//! The addresses that stand for names inside a sandbox.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::rc::Rc;

/// Their first two bytes. 198.18.0.0/15 is set aside for benchmarks, and is never routed.
pub const PREFIX: [u8; 2] = [198, 18];
const COUNT: usize = 1 << 16;

/// A name keeps its address until all have been given out. The oldest is then used again.
#[derive(Default)]
pub struct StandIns {
    names: Vec<Rc<str>>,
    indices: HashMap<Rc<str>, usize>,
    next: usize,
}

impl StandIns {
    pub fn address_of(&mut self, name: &str) -> Ipv4Addr {
        let known = self.indices.get(name).copied();
        let index = known.unwrap_or_else(|| self.add(name.into()));
        // The first is 198.18.0.1, as some programs distrust an address that ends in 0.
        let [high, low] = (index as u16).wrapping_add(1).to_be_bytes();
        Ipv4Addr::new(PREFIX[0], PREFIX[1], high, low)
    }

    pub fn name_of(&self, address: Ipv4Addr) -> Option<Rc<str>> {
        let rest = address.octets().strip_prefix(&PREFIX)?.try_into().ok()?;
        let index = u16::from_be_bytes(rest).wrapping_sub(1);
        self.names.get(usize::from(index)).cloned()
    }

    fn add(&mut self, name: Rc<str>) -> usize {
        let index = self.next;
        self.next = (index + 1) % COUNT;
        match self.names.get_mut(index) {
            Some(slot) => drop(self.indices.remove(&std::mem::replace(slot, name.clone()))),
            None => self.names.push(name.clone()),
        }
        self.indices.insert(name, index);
        index
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_address_until_all_are_used_and_the_table_never_grows_past_that() {
        let mut table = StandIns::default();
        let first = table.address_of("first");
        for number in 1..COUNT {
            let name = number.to_string();
            let address = table.address_of(&name);
            assert_eq!(table.name_of(address).as_deref(), Some(&*name));
        }
        assert_eq!(table.address_of("first"), first);
        assert_eq!(table.address_of("one more"), first);
        assert_ne!(table.address_of("first"), first);
        assert_eq!([table.names.len(), table.indices.len()], [COUNT; 2]);
        assert_eq!(table.name_of(Ipv4Addr::new(198, 19, 0, 1)), None);
    }
}
