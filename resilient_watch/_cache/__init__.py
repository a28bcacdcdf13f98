"""What a consumer knows of a collection: compressed entries, a position, and differences."""
