//! Tells public addresses from the rest, by IANA's registries of special-purpose addresses.

use std::net::IpAddr;
use std::sync::LazyLock;

use ipnet::IpNet;

const SPECIAL: [&str; 21] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.88.99.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",
    // Azure's platform address.
    "168.63.129.16/32",
    // GKE's default range for Services, which leads into the cluster.
    "34.118.224.0/20",
    // Protocol assignments with Teredo, documentation, and 6to4, which wraps any IPv4 address.
    "2001::/23",
    "2001:db8::/32",
    "3fff::/20",
    "2002::/16",
    "2620:4f:8000::/48",
];

pub fn is_public(address: IpAddr) -> bool {
    static NETWORKS: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
        SPECIAL
            .iter()
            .filter_map(|network| network.parse().ok())
            .collect()
    });
    match destination(address) {
        // Only 2000::/3 is global unicast.
        IpAddr::V6(address) if address.segments()[0] >> 13 != 1 => false,
        address => !NETWORKS.iter().any(|network| network.contains(&address)),
    }
}

/// Whether it is in 198.18.0.0/15, from which some VPNs answer every name.
pub fn is_placeholder(address: IpAddr) -> bool {
    matches!(address, IpAddr::V4(address) if matches!(address.octets(), [198, 18 | 19, ..]))
}

/// Whether `address`, or the IPv4 address that it stands for, is in `range`.
pub fn leads_into(address: IpAddr, range: &IpNet) -> bool {
    range.contains(&address) || range.contains(&destination(address))
}

/// The IPv4 address that an IPv6 address stands for, if any, or else the address itself.
fn destination(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        // NAT64's well-known prefix, by which a host with only IPv6 reaches IPv4.
        IpAddr::V6(wrapped) if wrapped.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            IpAddr::from((wrapped.to_bits() as u32).to_be_bytes())
        }
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_addresses_are_public() {
        let special = "0.0.0.0 10.1.2.3 100.100.100.200 127.9.9.9 169.254.169.254 172.31.255.255 \
            192.0.0.192 192.168.0.1 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 ::7f00:1 \
            ::ffff:10.0.0.1 ::ffff:0:a00:1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 100::1 2001::1 \
            2002:7f00:1:: fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1";
        for address in special.split_whitespace() {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in [
            "9.255.255.255",
            "100.128.0.0",
            "172.32.0.0",
            "223.255.255.255",
            "::ffff:11.0.0.1",
            "64:ff9b::b00:1",
            "2600::1",
        ] {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
        for network in SPECIAL {
            assert!(
                !is_public(network.parse::<IpNet>().unwrap().broadcast()),
                "{network}"
            );
        }
    }
}
