-- Each plan and each apply looks for the claims near its own. This spares it reading every workspace's row.
CREATE INDEX claims_span ON claims (high, low);
