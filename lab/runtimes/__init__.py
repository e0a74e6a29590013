"""A private server for each backend, with the hands that the conformance suite needs."""
