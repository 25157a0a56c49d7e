"""The shipped profiles, one folder each."""
