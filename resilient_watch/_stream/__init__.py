"""What both `ResilientWatch` classes have in common. No I/O."""
