//! Functions on IP networks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bigdecimal::ToPrimitive;
use ipnet::IpNet;

use super::definition::{ANY_NUMBER, Arguments, Function, function};
use crate::hcl::{Number, Result, Value};

pub const FUNCTIONS: &[Function] = &[
    function("cidrcontains", 2..=2, cidrcontains),
    function("cidrhost", 2..=2, cidrhost),
    function("cidrnetmask", 1..=1, cidrnetmask),
    function("cidrsubnet", 3..=3, cidrsubnet),
    function("cidrsubnets", 1..=ANY_NUMBER, cidrsubnets),
];

fn network(a: &Arguments<'_>, index: usize) -> Result<IpNet> {
    let text = a.text(index)?;
    let parsed =
        text.split_once('/').and_then(|(start, length)| IpNet::new(address(start)?, length.parse().ok()?).ok());
    parsed.map(|network| network.trunc()).ok_or_else(|| a.invalid(index, "It must look like 10.0.0.0/16."))
}

/// Terraform reads leading zeros as decimal, where the standard library refuses them.
fn address(text: &str) -> Option<IpAddr> {
    let octets = || text.split('.').map(|octet| octet.parse().ok()).collect::<Option<Vec<u8>>>();
    text.parse().ok().or_else(|| <[u8; 4]>::try_from(octets()?).ok().map(IpAddr::from))
}

/// The highest offset in a block with this prefix length.
fn last_offset(network: IpNet, length: u8) -> u128 {
    u128::MAX.checked_shr(u32::from(128 - network.max_prefix_len() + length)).unwrap_or(0)
}

/// `offset` must lie within the network.
fn at_offset(network: IpNet, offset: u128) -> IpAddr {
    match network.network() {
        IpAddr::V4(start) => Ipv4Addr::from_bits(start.to_bits() | offset as u32).into(),
        IpAddr::V6(start) => Ipv6Addr::from_bits(start.to_bits() | offset).into(),
    }
}

fn longer_prefix(a: &Arguments<'_>, network: IpNet, index: usize) -> Result<u8> {
    let length = u8::try_from(a.natural(index)?).ok().and_then(|more| more.checked_add(network.prefix_len()));
    length
        .filter(|length| *length <= network.max_prefix_len())
        .ok_or_else(|| a.invalid(index, "The prefix gets too long."))
}

fn magnitude(number: &Number) -> Option<u128> {
    if number.is_whole() { number.decimal().abs().to_u128() } else { None }
}

fn cidrcontains(a: &Arguments<'_>) -> Result<Value> {
    let outer = network(a, 0)?;
    let inner = address(&a.text(1)?).map_or_else(|| network(a, 1), |address| Ok(address.into()))?;
    if outer.max_prefix_len() != inner.max_prefix_len() {
        return Err(a.failed("One is IPv4 and the other is IPv6."));
    }
    Ok(outer.contains(&inner).into())
}

fn cidrhost(a: &Arguments<'_>) -> Result<Value> {
    let network = network(a, 0)?;
    let number = a.number(1)?;
    let last = last_offset(network, network.prefix_len());
    let offset = magnitude(&number).and_then(|n| if number < Number::ZERO { last.checked_sub(n - 1) } else { Some(n) });
    let offset =
        offset.filter(|offset| *offset <= last).ok_or_else(|| a.invalid(1, "The network has no such host."))?;
    Ok(at_offset(network, offset).to_string().into())
}

fn cidrnetmask(a: &Arguments<'_>) -> Result<Value> {
    match network(a, 0)? {
        IpNet::V4(network) => Ok(network.netmask().to_string().into()),
        IpNet::V6(_) => Err(a.invalid(0, "Only an IPv4 network has a netmask.")),
    }
}

fn cidrsubnet(a: &Arguments<'_>) -> Result<Value> {
    let network = network(a, 0)?;
    let number = a.number(2)?;
    let length = longer_prefix(a, network, 1)?;
    let subnet = if number >= Number::ZERO { magnitude(&number) } else { None };
    let offset = subnet
        .and_then(|number| number.checked_mul(last_offset(network, length).saturating_add(1)))
        .filter(|offset| *offset <= last_offset(network, network.prefix_len()))
        .ok_or_else(|| a.invalid(2, "The network has no such subnet."))?;
    Ok(format!("{}/{length}", at_offset(network, offset)).into())
}

fn cidrsubnets(a: &Arguments<'_>) -> Result<Value> {
    let network = network(a, 0)?;
    let mut free = Some(0u128);
    let mut subnets = Vec::new();
    for index in 1..a.len() {
        let length = longer_prefix(a, network, index)?;
        if length == network.prefix_len() {
            return Err(a.invalid(index, "It must be at least 1."));
        }
        let size = last_offset(network, length) + 1;
        let offset = free
            .and_then(|free| free.checked_next_multiple_of(size))
            .filter(|offset| *offset <= last_offset(network, network.prefix_len()))
            .ok_or_else(|| a.invalid(index, "The network has no room left for this subnet."))?;
        subnets.push(format!("{}/{length}", at_offset(network, offset)));
        free = offset.checked_add(size);
    }
    Ok(Value::strings(subnets))
}
