"""From a user's files to a `Case`: the data, the target and the pool that both audits start from."""
