"""The cost of a finished run and a finished sweep, beside DomainBed's scripts."""
