"""Groups trials into stacks, hands them to workers, and stores what comes back."""
