//! A thin client for Consul KV.
