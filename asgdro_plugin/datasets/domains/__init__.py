"""Data sets of domains, under DomainBed's protocol."""
