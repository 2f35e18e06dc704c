"""A trial, typed and checked: what the configuration becomes, and what training starts from."""
