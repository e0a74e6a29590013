"""Everything that only a firstmate home needs."""
