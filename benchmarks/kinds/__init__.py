"""A benchmark of ownership audits on real data of many kinds."""
