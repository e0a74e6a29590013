"""Commands on a whole fleet."""
