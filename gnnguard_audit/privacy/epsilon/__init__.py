"""A lower bound on differential privacy's epsilon, from coins that the audit tosses itself."""
