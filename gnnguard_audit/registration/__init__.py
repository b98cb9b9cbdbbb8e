"""`gnnguard register`: the public record that fixes a target, its recipe and its audit before release."""
